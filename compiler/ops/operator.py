"""What every operator provides: parameters, shapes, a TE definition and a NumPy reference."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from pydantic import BaseModel, ConfigDict
from tvm import ir, te

from tilewright.graph import RuntimeSize, TensorType
from tilewright.ops.fields import DType

Tensors = Mapping[str, te.Tensor]


@dataclass(frozen=True)
class Store:
    """Puts `values[i, j, ...]` at `output[place(i, j, ...)]`.

    `values` has the axes that suit the maths, and `place` is the layout. Schedules can tile any
    axis that all indices are affine in. To read past a tensor's edge, write
    `if_then_else(comparisons joined by and, tensor[...], constant)`; inside a reduction, that
    constant must leave the total as it is.
    """

    values: te.Tensor
    place: Callable[..., Sequence[ir.Expr | int]] = lambda *index: index


@dataclass(frozen=True)
class Requirement:
    """A condition on run-time sizes and `on_host` tensors that the wrapper checks."""

    condition: ir.Expr
    message: str


class Operator(BaseModel, ABC):
    """An operator's fields are its keys in a spec."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    op: ClassVar[str]
    weights: ClassVar[str | None] = None
    """The input that can be packed once and reused."""

    dtype: DType = "float32"

    @abstractmethod
    def inputs(self) -> tuple[TensorType, ...]:
        """The arguments, in the order that callers pass them."""

    @abstractmethod
    def output(self) -> TensorType: ...

    @abstractmethod
    def define(self, tensors: Tensors) -> Sequence[Store]:
        """The TE definition, given a placeholder for each input and for `output`.

        The stores write each element of the output once between them. One that has a reduction
        stands alone.
        """

    @abstractmethod
    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        """The result by NumPy, sharing no logic with `define`: float64, or exact integers."""

    def requirements(self, tensors: Tensors) -> Sequence[Requirement]:
        return ()

    def multiply_adds(self, sizes: Mapping[str, int]) -> int:
        return 0

    def tensors(self) -> tuple[TensorType, ...]:
        return (*self.inputs(), self.output())

    def size_names(self) -> tuple[str, ...]:
        """The run-time sizes, in the order that they first appear."""
        sizes = (size for tensor in self.tensors() for size in tensor.shape)
        return tuple(dict.fromkeys(s.name for s in sizes if isinstance(s, RuntimeSize)))

    def sample_sizes(self, about: int) -> dict[str, int]:
        """Valid run-time sizes, each `about` or the next that the operator accepts."""
        return dict.fromkeys(self.size_names(), about)

    def sample_inputs(self, rng: np.random.Generator, sizes: Mapping[str, int]) -> list[np.ndarray]:
        """Random, valid arguments."""
        return [rng.uniform(-1, 1, t.resolve(sizes)).astype(t.dtype) for t in self.inputs()]
