"""Makes every image NHWC. Transposes move towards the outputs, and cancel where they meet."""

from collections.abc import Sequence

from tilewright.ir import Graph, Shape, Value, dense, reapply
from tilewright.ops import (
    ArgMax,
    ArgMaxPool2d,
    Concat,
    Conv2d,
    DepthToSpace,
    DepthwiseConv2d,
    Operator,
    Pad,
    Pool2d,
    Pool3d,
    Reduce,
    Resample,
    Reshape,
    Resize,
    Slice,
    Softmax,
    SpaceToDepth,
    Split,
    Transpose,
    TransposedConv2d,
)
from tilewright.ops.base.image import ImageOperator
from tilewright.ops.base.pointwise import Pointwise
from tilewright.ops.reshape import reshaped
from tilewright.ops.transpose import transposed

_TO_NHWC, _TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)
_TO_NDHWC = (0, 2, 3, 4, 1)
_AT_HOME_IN_NCHW = (ArgMaxPool2d, DepthToSpace, Pool2d, Resize, SpaceToDepth)
"""These gain less from NHWC than a transpose costs, so they only follow an input that has it."""
_WEIGHT_AXES = {Conv2d: _TO_NHWC, DepthwiseConv2d: (1, 2, 0)}


def to_channels_last(graph: Graph) -> Graph:
    return graph.rewritten(lambda value, _: _converted(value) or _sunk(value))


def _converted(value: Value) -> Value | None:
    operator = value.operator
    if isinstance(operator, Pool3d):
        return _pooled_by_channel(operator, value)
    if not isinstance(operator, ImageOperator) or operator.layout == "NHWC":
        return None
    image, *others = value.inputs
    if isinstance(operator, _AT_HOME_IN_NCHW) and not isinstance(image.operator, Transpose):
        return None
    if isinstance(operator, TransposedConv2d):
        grouped = reshaped(
            others[0],
            (operator.groups, operator.channels // operator.groups, *others[0].shape[1:]),
        )
        weights = _permuted(grouped, (0, 2, 3, 4, 1))
        others[0] = reshaped(weights, (operator.filters, *weights.shape[2:]))
    elif axes := _WEIGHT_AXES.get(type(operator)):
        others[0] = _permuted(others[0], axes)
    result = reapply(operator, _permuted(image, _TO_NHWC), *others, layout="NHWC")
    return transposed(result, _TO_NCHW)


def _pooled_by_channel(operator: Pool3d, value: Value) -> Value | None:
    """A volume that is stored channels first stays so: each channel is a volume of its own."""
    (volume,) = value.inputs
    if not isinstance(volume.operator, Transpose) or volume.operator.axes != _TO_NDHWC:
        return None
    batch, channels, *sides = volume.inputs[0].shape
    pooled = reapply(operator, reshaped(volume.inputs[0], (batch * channels, *sides, 1)))
    return transposed(reshaped(pooled, (batch, channels, *value.shape[1:4])), _TO_NDHWC)


def _sunk(value: Value) -> Value | None:
    """The operator applied before its inputs' transpose."""
    operator, rank = value.operator, len(value.shape)
    if isinstance(operator, Transpose):
        return _permuted(value.inputs[0], operator.axes)
    if isinstance(operator, Reshape):
        return _with_other_units(value.inputs[0], value.shape)
    orders = [
        source.operator.axes
        for source in value.inputs
        if isinstance(source.operator, Transpose) and len(source.shape) == rank
    ]
    if not orders or operator is None:
        return None
    back = tuple(map(orders[0].index, range(rank)))
    if (keys := _axis_keys(operator, back)) is None:
        return None
    inputs = [
        _permuted(reshaped(v, (1,) * (rank - len(v.shape)) + v.shape), back) for v in value.inputs
    ]
    return transposed(reapply(operator, *inputs, **keys), orders[0])


def _with_other_units(source: Value, shape: Shape) -> Value | None:
    """For a reshape that only adds and drops axes of size 1, as around a 1-D convolution. Such an
    axis is stored just outside the one that follows it, and the first ones stay first."""
    if not isinstance(transpose := source.operator, Transpose):
        return None
    stored = [axis for axis in transpose.axes if transpose.input[axis] != 1]
    if [transpose.input[axis] for axis in stored] != [size for size in shape if size != 1]:
        return None

    def place(axis: int) -> int:
        passed = sum(size != 1 for size in shape[:axis])
        is_first = shape[axis] == 1 and not passed
        return -1 if is_first else [*stored, len(transpose.axes)][passed]

    order = sorted(range(len(shape)), key=place)
    moved = reshaped(source.inputs[0], [shape[axis] for axis in order])
    return transposed(moved, [*map(order.index, range(len(shape)))])


def _axis_keys(operator: Operator, axes: Sequence[int]) -> dict[str, object] | None:
    """Its keys for inputs whose axis i was axis `axes[i]`, if it can take those."""

    def reordered(items: Sequence[object] | None) -> object:
        return items and [items[axis] for axis in axes]

    def renumbered(axis: int) -> int:
        return axes.index(axis % len(axes))

    match operator:
        case Concat() | Split() | ArgMax() | Softmax() | Resample():
            return {"axis": renumbered(operator.axis)}
        case Reduce():
            return {"axes": sorted(map(renumbered, operator.axes))}
        case Pad():
            return {"padding": reordered(operator.padding)}
        case Slice():
            return {key: reordered(getattr(operator, key)) for key in ("start", "stop", "step")}
    return {} if isinstance(operator, Pointwise) else None


def _permuted(value: Value, axes: Sequence[int]) -> Value:
    """`transposed`, merged with any transpose that came before."""
    if isinstance(value.operator, Transpose):
        return transposed(value.inputs[0], [value.operator.axes[axis] for axis in axes])
    return _undone(value, axes) or transposed(value, axes)


def _undone(value: Value, axes: Sequence[int]) -> Value | None:
    """One reshape for a transpose, a reshape and the transpose back, as from patches to tokens."""
    if not isinstance(reshape := value.operator, Reshape) or not value.shape:
        return None
    if not isinstance(first := value.inputs[0].operator, Transpose):
        return None
    view = first.view(dense(first.input))
    if not (view := view and reshape.view(view)):
        return None
    shape = [value.shape[axis] for axis in axes]
    strides = zip(shape, axes, dense(shape).strides, strict=True)
    is_dense = all(size == 1 or view.strides[axis] == stride for size, axis, stride in strides)
    return reshaped(value.inputs[0].inputs[0], shape) if is_dense else None
