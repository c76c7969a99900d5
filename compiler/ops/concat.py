"""Joining tensors along an axis that they have."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Annotated, Any

import numpy as np
from pydantic import Field, StrictInt

from tilewright.ir import Dim, Shape, TensorType, Value, apply
from tilewright.ir.conditions import Precondition, agreed, differ, equal_sizes
from tilewright.ir.dim import known
from tilewright.ir.fields import Dimensions, axis_of, refuse
from tilewright.ir.stages import Index, Store, Tensors, numbered
from tilewright.ops.base.joining import MAX_COUNT, JoiningOperator, copied
from tilewright.ops.references import numeric

# Output rows this short are written a column at a time, since schedules weave the columns of many
# rows into whole vectors.
_MOST_COLUMNS = 4


class Concat(JoiningOperator):
    """Joins tensors along an existing axis, as `numpy.concatenate` does.

    Arguments: `input0`, `input1` and so on.
    """

    op = "concat"

    shapes: Annotated[tuple[Dimensions, ...], Field(min_length=1, max_length=MAX_COUNT)]
    """Each input's shape. They may differ only along `axis`."""
    axis: StrictInt = 0
    """Negative ones count from the end."""

    @classmethod
    def shape_keys(cls, shapes: Sequence[Shape], keys: Mapping[str, Any]) -> dict[str, object]:
        return {"shapes": shapes}

    def check(self) -> None:
        super().check()
        axis = self.position
        if not can_join(self.shapes, axis):
            reason = f"they differ other than along axis {axis}"
            refuse("shapes", self.shapes, reason, "equal sizes along the other axes")

    def conditions(self) -> list[Precondition]:
        axis, whole = self.position, self.output().shape
        parts = ((*shape[:axis], whole[axis], *shape[axis + 1 :]) for shape in self.shapes)
        return [need for shape in parts for need in equal_sizes(shape, whole)]

    @property
    def position(self) -> int:
        """`axis`, counted from the front."""
        return axis_of("axis", self.axis, len(self.shapes[0]))

    def starts(self) -> list[Dim]:
        """Where along the axis each input begins, then where the last one ends."""
        return [*accumulate((shape[self.position] for shape in self.shapes), initial=0)]

    def input_shapes(self) -> Sequence[Shape]:
        return self.shapes

    def output(self) -> TensorType:
        return TensorType("output", joined_shape(self.shapes, self.position), self.dtype)

    def define(self, tensors: Tensors) -> Sequence[Store]:
        axis, starts = self.position, self.starts()
        is_narrow = all(isinstance(start, int) and start <= _MOST_COLUMNS for start in starts)

        def stores(number: int, shape: Shape) -> list[Store]:
            def place(*index: Index) -> Sequence[Index]:
                return *index[:axis], index[axis] + starts[number], *index[axis + 1 :]

            tensor, outer = tensors[f"input{number}"], numbered(shape[:axis])
            if 0 < axis == len(shape) - 1 and is_narrow:
                columns = range(known(shape[axis]))
                return [copied(tensor, outer, place, column) for column in columns]
            # Axes that only inputs of one size share can merge, whatever the other inputs do.
            part = shape[axis] if isinstance(shape[axis], int) else f"_{number}"
            inner = {f"part{part}_{i}": size for i, size in enumerate(shape[axis:])}
            return [copied(tensor, {**outer, **inner}, place)]

        return [store for pair in enumerate(self.shapes) for store in stores(*pair)]

    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        return numeric.widened(np.concatenate(arrays, self.axis))


def can_join(shapes: Sequence[Shape], axis: int) -> bool:
    if len({len(shape) for shape in shapes}) > 1:
        return False
    others = (sizes for i, sizes in enumerate(zip(*shapes, strict=True)) if i != axis)
    return not any(differ(size, agreed(sizes)) for sizes in map(set, others) for size in sizes)


def joined_shape(shapes: Sequence[Shape], axis: int) -> Shape:
    columns = enumerate(zip(*shapes, strict=True))
    return tuple(sum(sizes) if i == axis else agreed(sizes) for i, sizes in columns)


def concatenated(values: Sequence[Value], axis: int) -> Value:
    """Any number of values."""
    if len(values) > MAX_COUNT:
        starts = range(0, len(values), MAX_COUNT)
        return concatenated([concatenated(values[i : i + MAX_COUNT], axis) for i in starts], axis)
    return apply(Concat, *values, axis=axis) if len(values) > 1 else values[0]
