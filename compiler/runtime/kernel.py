"""A kernel that takes and returns NumPy arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np

from tilewright.errors import Error
from tilewright.graph import RuntimeSize, TensorType
from tilewright.runtime.manifest import KernelRecord

Sizes = tuple[int, ...]
"""The run-time sizes, in the order of the record's names."""


class Runner(Protocol):
    """Runs a kernel somewhere. Shapes and types have been checked."""

    def pack(self, sizes: Sizes, weights: np.ndarray) -> object: ...

    def run(self, sizes: Sizes, inputs: Sequence[Any], out: np.ndarray) -> None:
        """Each input is an array, or `Packed`."""


@dataclass(frozen=True, eq=False)
class Packed:
    """Weights that `kernel.pack` has copied and rearranged. Pass it in their place."""

    runner: Runner = field(repr=False)
    data: Any = field(repr=False)
    shape: tuple[int, ...]
    dtype: np.dtype


class Kernel:
    def __init__(self, record: KernelRecord, runner: Runner) -> None:
        self.record = record
        self._runner = runner
        *self._inputs, self._output = record.tensors
        self._dtype = np.dtype(self._output.dtype)
        self._accepted: tuple[object, Sizes, tuple[int, ...]] = None, (), ()

    def __call__(self, *inputs: Any, out: np.ndarray | None = None) -> np.ndarray:  # noqa: ANN401
        """Runs the kernel, and returns `out` or a new array."""
        # Checking takes longer than a small kernel, so arguments like the last ones skip it.
        known, sizes, shape = self._accepted
        try:
            is_known = known == _signature(inputs)
        except AttributeError:
            is_known = False
        if not is_known:
            inputs, sizes, shape = self._check(inputs)
            self._accepted = _signature(inputs), sizes, shape
        if out is None:
            out = np.empty(shape, self._dtype)
        else:
            self._check_out(out, shape)
        if out.size:
            self._runner.run(sizes, inputs, out)
        return out

    def pack(self, weights: np.ndarray) -> Packed:
        """Prepares constant weights, so that calls need not rearrange them each time."""
        tensor = next((t for t in self._inputs if t.name == self.record.weights), None)
        if tensor is None:
            raise self._error(f"{self.record.op} has no weights to pack")
        array = self._convert(tensor, weights)
        if isinstance(array, Packed):
            return array
        named = self._infer_sizes([tensor], [array])
        sizes = tuple(named.get(name, 0) for name in self.record.sizes)
        return Packed(self._runner, self._runner.pack(sizes, array), array.shape, array.dtype)

    def _check(self, values: Sequence[object]) -> tuple[tuple[Any, ...], Sizes, tuple[int, ...]]:
        if len(values) != len(self._inputs):
            names = ", ".join(tensor.name for tensor in self._inputs)
            raise self._error(f"got {len(values)} arguments; accepted: {names}")
        arrays = tuple(map(self._convert, self._inputs, values))
        named = self._infer_sizes(self._inputs, arrays)
        return arrays, tuple(named[name] for name in self.record.sizes), self._output.resolve(named)

    def _convert(self, tensor: TensorType, value: object) -> np.ndarray | Packed:
        if isinstance(value, Packed):
            if value.runner is not self._runner or tensor.name != self.record.weights:
                raise self._error(f"{tensor.name} was not packed as such by this kernel")
            return value
        try:
            array = np.asarray(value)
        except (TypeError, ValueError) as error:
            raise self._error(f"{tensor.name} is not an array: {error}") from None
        # A list has no dtype of its own, so it takes the tensor's, if that holds its values.
        is_list = isinstance(value, list | tuple)
        if is_list and array.dtype.kind in "iuf" and np.dtype(tensor.dtype).kind == "f":
            array = array.astype(tensor.dtype)
        elif (is_list or tensor.on_host) and array.dtype.kind in "iu":
            narrowed = array.astype(tensor.dtype)
            array = narrowed if np.array_equal(narrowed, array) else array
        if array.dtype != tensor.dtype:
            raise self._error(f"{tensor.name} has dtype {array.dtype}; accepted: {tensor.dtype}")
        return array

    def _infer_sizes(
        self, tensors: Sequence[TensorType], arrays: Sequence[np.ndarray | Packed]
    ) -> dict[str, int]:
        """The run-time sizes that the arrays' shapes agree on."""
        axes = [
            (size, extent)
            for tensor, array in zip(tensors, arrays, strict=True)
            for size, extent in zip(tensor.shape, array.shape, strict=False)
            if isinstance(size, RuntimeSize)
        ]
        named: dict[str, int] = {}
        for size, extent in sorted(axes, key=lambda axis: axis[0].over):  # exact ones first
            named.setdefault(size.name, extent * size.over // size.times)
        for tensor, array in zip(tensors, arrays, strict=True):
            if len(array.shape) != len(tensor.shape) or array.shape != tensor.resolve(named):
                used = {s.name for s in tensor.shape if isinstance(s, RuntimeSize)} & named.keys()
                raise self._error(
                    f"{tensor.name} has shape {list(array.shape)}; accepted: {_shape(tensor)}"
                    + "".join(f", with {name} = {named[name]}" for name in sorted(used))
                )
        return named

    def _check_out(self, out: object, shape: tuple[int, ...]) -> None:
        if not isinstance(out, np.ndarray):
            raise self._error(f"out is a {type(out).__name__}; accepted: a NumPy array")
        if out.shape != shape or out.dtype != self._dtype:
            raise self._error(
                f"out is {out.dtype} {list(out.shape)}; accepted: {self._dtype} {list(shape)}"
            )
        if not out.flags.writeable:
            raise self._error("out is read-only")

    def _error(self, message: str) -> Error:
        return Error(f"kernel {self.record.name!r}: {message}")

    def __repr__(self) -> str:
        inputs = ", ".join(f"{t.name}: {t.dtype}{_shape(t)}" for t in self._inputs)
        return f"<Kernel {self.record.name}({inputs}) -> {self._dtype}{_shape(self._output)}>"


def _signature(inputs: Sequence[Any]) -> list[object]:
    return [(x.runner if type(x) is Packed else type(x), x.shape, x.dtype) for x in inputs]


def _shape(tensor: TensorType) -> str:
    return f"[{', '.join(map(str, tensor.shape))}]"
