"""What operators that copy several tensors into one have in common."""

from abc import abstractmethod
from collections.abc import Callable, Sequence

from tvm import te

from tilewright.ir import Shape, TensorType
from tilewright.ir.fields import ALL_TYPES
from tilewright.ir.operator import Operator
from tilewright.ir.stages import Axes, Index, Store, stage_by_index

MAX_COUNT = 64
"""OpenCL promises 1024 bytes of kernel arguments: a pointer and an offset for each of 64."""


class JoiningOperator(Operator):
    dtypes = ALL_TYPES

    @abstractmethod
    def input_shapes(self) -> Sequence[Shape]: ...

    def inputs(self) -> tuple[TensorType, ...]:
        shapes = enumerate(self.input_shapes())
        return tuple(TensorType(f"input{i}", shape, self.dtype) for i, shape in shapes)


def copied(
    tensor: te.Tensor, axes: Axes, place: Callable[..., Sequence[Index]], *rest: int
) -> Store:
    """Stores the elements over `axes`, which `rest` completes to an index of the tensor."""
    values = stage_by_index(axes, lambda *index: tensor(*index, *rest))
    return Store(values, lambda *index: place(*index, *rest))
