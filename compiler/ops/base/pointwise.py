"""Operators whose every output element follows from the inputs' elements at the same place."""

from abc import abstractmethod
from collections.abc import Sequence

from tvm import ir, te, tirx

from tilewright.ir import TensorType
from tilewright.ir.conditions import Precondition, broadcast_conditions, broadcast_shapes
from tilewright.ir.fields import ALL_TYPES, refuse
from tilewright.ir.operator import Operator
from tilewright.ir.stages import Index, Store, Tensors, numbered, stage_by_index


class Pointwise(Operator):
    """Inputs are broadcast as in NumPy. Each input's shape is the key that has its name."""

    computes = True
    dtypes = ALL_TYPES
    takes_scalars = True

    @abstractmethod
    def element(self, elements: Sequence[ir.Expr], tables: Tensors) -> ir.Expr:
        """The output's element, in the output's type, from one element of each input."""

    def output_dtype(self) -> str:
        return self.dtype

    def check(self) -> None:
        super().check()
        if self.quant is not None and self.quant.weights is not None:
            weights = self.quant.weights.model_dump()
            refuse("quant.weights", weights, f"{self.op} has no weights", "no quant.weights")
        try:
            self.output()
        except ValueError:
            *others, last = self.inputs()
            shapes = " and ".join(str(list(tensor.shape)) for tensor in others)
            refuse(
                last.name, last.shape, f"it does not broadcast with {shapes}", "equal sizes or 1"
            )

    def require_function(self, function: str, accepted: Sequence[str]) -> None:
        if function not in accepted:
            kind = f"quantized {self.dtype}" if self.quant else self.dtype
            listed = ", ".join(f'"{name}"' for name in accepted)
            refuse("function", function, f"it is not defined for {kind}", listed)

    def output(self) -> TensorType:
        shape = broadcast_shapes(*(tensor.shape for tensor in self.inputs()))
        return TensorType("output", shape, self.output_dtype())

    def conditions(self) -> list[Precondition]:
        whole = self.output().shape
        return [n for tensor in self.inputs() for n in broadcast_conditions(tensor.shape, whole)]

    def define(self, tensors: Tensors) -> Sequence[Store]:
        def result(*index: Index) -> ir.Expr:
            return self.element([spread(tensors[t.name], index) for t in self.inputs()], tensors)

        return [Store(stage_by_index(numbered(tensors["output"].shape), result))]


def spread(tensor: te.Tensor, index: Sequence[Index]) -> ir.Expr:
    """The element that broadcasting puts at an index of the output."""
    own = zip(tensor.shape, index[len(index) - len(tensor.shape) :], strict=True)
    return tensor(
        *(0 if isinstance(size, int | tirx.IntImm) and int(size) == 1 else i for size, i in own)
    )
