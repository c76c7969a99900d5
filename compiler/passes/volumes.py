"""Turns a 3-D convolution into a 2-D one, where that has schedules with fewer products."""

from tilewright.artifact.sizes import highest, ranges_of
from tilewright.ir import Graph, Value, apply
from tilewright.ir.fields import MAX_SIZE
from tilewright.ops import Conv2d, Conv3d, Im2Col
from tilewright.ops.reshape import reshaped
from tilewright.ops.transpose import transposed

_GEOMETRY = {"input", "kernel", "stride", "dilation", "padding"}


def flatten_volumes(graph: Graph) -> Graph:
    return graph.rewritten(lambda value, _: _flattened(value))


def _flattened(value: Value) -> Value | None:
    """The planes that a window spans become channels. Copying them costs far less than Winograd
    saves, and a window of one plane needs no copy."""
    operator = value.operator
    if not isinstance(operator, Conv3d) or operator.groups > 1:
        return None
    (volume, weights, *bias), (depth, plane, _) = value.inputs, (s.window for s in operator.sides())
    (batch, planes, height, width, channels), taps = volume.shape, operator.kernel[0]
    margins = *depth.margins(1), *plane.margins(0), *plane.margins(1)
    suits_winograd = (
        volume.is_float
        and not operator.is_exact
        and (plane.kernel, plane.stride) == ((3, 3), (1, 1))
    )
    if ranges_of(margins) or highest(volume.size) * (taps + sum(margins[:2])) > MAX_SIZE:
        return None
    if (taps, depth.stride[1], *margins[:2]) != (1, 1, 0, 0):
        if not suits_winograd:
            return None
        keys = {key: getattr(depth, key)[::-1] for key in ("kernel", "stride", "dilation")}
        columns = reshaped(volume, (batch, planes, height * width, channels))
        volume = apply(Im2Col, columns, padding=(*margins[:2], 0, 0), **keys)
    images = reshaped(volume, (batch * value.shape[1], height, width, taps * channels))
    weights = reshaped(
        transposed(weights, (0, 2, 3, 1, 4)), (operator.filters, *plane.kernel, taps * channels)
    )
    keys = operator.model_dump(exclude=_GEOMETRY, exclude_defaults=True)
    keys |= {"stride": plane.stride, "dilation": plane.dilation, "padding": margins[2:]}
    return reshaped(apply(Conv2d, images, weights, *bias, **keys), value.shape)
