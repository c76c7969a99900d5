"""A library's kernels and models, as functions that take and return NumPy arrays."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import chain
from numbers import Integral
from typing import Any

import numpy as np

from tilewright.artifact.manifest import KernelRecord, LayerRecord, ModelRecord
from tilewright.artifact.sizes import lowest, ranges_of, resolved
from tilewright.artifact.tensors import TensorType
from tilewright.errors import Error
from tilewright.runtime.arrays import ArrayType, as_array, infer_sizes, output_arrays
from tilewright.runtime.runner import Callee, ModelCall, Packed, Runner, Sizes, probe_of, probed
from tilewright.runtime.state import State


class Entry:
    _kind: str

    def __init__(
        self,
        name: str,
        record: KernelRecord | ModelRecord,
        index: int,
        runner: Callable[[Callee], Runner],
    ) -> None:
        self.record, self._name, self._subject = record, name, f"{self._kind} {name!r}"
        self.runner = runner(Callee(self._subject, record, index))
        self._accepted: tuple[object, Sizes, list[ArrayType]] = None, (), []

    def _prepare(
        self, inputs: Sequence[Any], out: object, named: Mapping[str, Any], state: State | None
    ) -> tuple[Sizes, Sequence[Any], Sequence[np.ndarray]]:
        """A call's sizes, inputs and outputs."""
        # Checking takes longer than a small kernel, so arguments like the last ones skip it.
        known, sizes, types = self._accepted
        try:
            is_known = not named and known == _signature(inputs, state)
        except AttributeError:
            is_known = False
        if not is_known:
            inputs, given = self._check(inputs, named)
            found = self._sizes(inputs, given, state)
            if missing := [name for name in self.record.sizes if name not in found]:
                raise self._error(
                    f"no input shows the size {missing[0]}; give it as {missing[0]}=N"
                )
            sizes = tuple(found[name] for name in self.record.sizes)
            types = [(self._shape(t, found), np.dtype(t.dtype)) for t in self.record.outputs]
            self._accepted = None if given else _signature(inputs, state), sizes, types
        return sizes, inputs, output_arrays(self._subject, out, types)

    def _check(
        self, values: Sequence[Any], named: Mapping[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, int]]:
        """The inputs in order, and the run-time sizes that are given by name."""
        if len(values) == 1 and isinstance(values[0], Mapping):
            return self._check((), {**values[0], **named})
        tensors = self.record.inputs
        names = [tensor.name for tensor in tensors]
        rest = names[len(values) :]
        given = {n: named[n] for n in self.record.sizes if n in named and n not in names}
        if len(values) > len(names) or named.keys() != {*rest, *given}:
            got = " and ".join([f"{len(values)} arguments", *map(repr, named)])
            raise self._error(f"got {got}; accepted: {', '.join(map(repr, names))}")
        for name, size in given.items():
            if not (isinstance(size, Integral) and 0 <= int(size) < 2**31):
                raise self._error(f"{name} is {size!r}; accepted: an integer from 0 to 2^31 - 1")
        arrays = tuple(map(self._convert, tensors, [*values, *(named[name] for name in rest)]))
        return arrays, {name: int(size) for name, size in given.items()}

    def _sizes(
        self, arrays: Sequence[Any], given: Mapping[str, int], state: State | None
    ) -> dict[str, int]:
        return infer_sizes(self._subject, self.record.inputs, [x.shape for x in arrays], given)

    def _shape(self, output: TensorType, sizes: Mapping[str, int]) -> tuple[int, ...]:
        return output.resolve(sizes)

    def _convert(self, tensor: TensorType, value: object) -> np.ndarray | Packed:
        if not isinstance(value, Packed):
            return as_array(self._subject, tensor, value)
        if value.runner is not self.runner or tensor.name != self.record.weights:
            raise self._error(f"{tensor.name} was not packed as such by this {self._kind}")
        return value

    def _error(self, message: str) -> Error:
        return Error(f"{self._subject}: {message}")

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{t.name}: {t.dtype}{t.shape_text}" for t in tensors)
            for tensors in (self.record.inputs, self.record.outputs)
        )
        return f"<{self._kind.title()} {self._name}({inputs}) -> {outputs}>"


class KernelEntry(Entry):
    _kind = "kernel"
    record: KernelRecord

    def __call__(self, /, *inputs: Any, out: Any = None, **named: Any) -> Any:  # noqa: ANN401
        """Runs it, and returns its output, or a tuple of them: `out`, or new arrays."""
        sizes, arrays, outputs = self._prepare(inputs, out, named, None)
        self.runner.run(sizes, arrays, outputs)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def pack(self, weights: np.ndarray) -> Packed:
        """Prepares constant weights, so that calls need not rearrange them each time."""
        tensor = next((t for t in self.record.inputs if t.name == self.record.weights), None)
        if tensor is None:
            raise self._error(f"{self.record.op} has no weights to pack")
        array = self._convert(tensor, weights)
        if isinstance(array, Packed):
            return array
        found = infer_sizes(self._subject, [tensor], [array.shape])
        sizes = tuple(found.get(name, 0) for name in self.record.sizes)
        return Packed(self.runner, self.runner.pack(sizes, array), array.shape, array.dtype)


class ModelEntry(Entry):
    _kind = "model"
    record: ModelRecord

    state: State | None = None
    """The library's own, for calls that are given none."""

    def __call__(self, /, *inputs: Any, out: Any = None, **named: Any) -> Any:  # noqa: ANN401
        """Runs it, and returns its output, or a tuple of them: `out`, or new arrays. With `state`,
        it uses that in place of the library's own."""
        if out is not None and self.record.found_sizes:
            raise self._error("its outputs' shapes depend on the data, so it takes no out")
        if self.state is None:
            self.runner.run_model(call := ModelCall(*self._prepare(inputs, out, named, None), None))
        else:
            with self._calling(inputs, out, named) as call:
                self.runner.run_model(call)
        outputs = (
            [*map(np.copy, call.results(self.record))] if self.record.found_sizes else call.outputs
        )
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def layer_results(self, /, *inputs: Any, **named: Any) -> list[tuple[LayerRecord, np.ndarray]]:  # noqa: ANN401
        """Runs the model a layer at a time, and returns the result of each that has one."""
        with self._calling(inputs, None, named) as call:
            if self.record.found_sizes:  # the probes need them
                trial = replace(call, state=call.state and call.state.copy())
                self.runner.run_model(trial)
                call.sizes = trial.sizes
            sizes, layers = call.named_sizes(self.record), enumerate(self.record.layers, 1)
            found = [(end, x, x.result.at(sizes)) for end, x in layers if x.result]
            copies = self.runner.probe(call, [probe_of(end, result) for end, _, result in found])
        return [
            (x, probed(result, copy)) for (_, x, result), copy in zip(found, copies, strict=True)
        ]

    @contextmanager
    def _calling(
        self, inputs: Sequence[Any], out: object, named: dict[str, Any]
    ) -> Iterator[ModelCall]:
        """Holds the state during a run, and then notes the shapes that the run has left there."""
        if self.state is None:
            yield ModelCall(*self._prepare(inputs, out, named, None), None)
            return
        state = named.pop("state") if isinstance(named.get("state"), State) else self.state
        if state.layout is not self.state.layout:
            raise self._error("that state is another library's; make one with `new_state`")
        with state.lock:
            yield (call := ModelCall(*self._prepare(inputs, out, named, state), state))
            sizes = call.named_sizes(self.record)
            for tensor, names in self._written.items():
                state.shapes |= dict.fromkeys(names, tensor.resolve(sizes))

    def _shape(self, output: TensorType, sizes: Mapping[str, int]) -> tuple[int, ...]:
        if self.record.found_sizes:
            return (resolved(self.record.room(output), sizes),)
        return output.resolve(sizes)

    @cached_property
    def _written(self) -> dict[TensorType, list[str]]:
        """Each shape that it leaves in the state, with the tensors that have it."""
        groups = defaultdict(list)
        for name, result in zip(self.record.state_written, self.record.state_outputs, strict=True):
            groups[TensorType("", result.shape, "")].append(name)
        return groups

    def _sizes(
        self, arrays: Sequence[Any], given: Mapping[str, int], state: State | None
    ) -> dict[str, int]:
        """Unwritten state suits the inputs, but a cache is as short as can be."""
        record, known = self.record, state.shapes if state else {}
        shapes = {tensor: array.shape for tensor, array in zip(record.inputs, arrays, strict=True)}
        alike = {(x.shape, known[x.name]): x for x in record.state_inputs if x.name in known}
        shapes |= {
            TensorType(f"the state's {x.name}", x.shape, x.dtype): known[x.name]
            for x in alike.values()
        }
        least = record.padded({})
        following = {name: new.shape for new, names in self._written.items() for name in names}
        fresh = [x for x in record.state_inputs if x.name not in known]
        axes = (zip(x.shape, following.get(x.name, x.shape), strict=True) for x in fresh)
        for old in dict.fromkeys(old for old, new in chain(*axes) if old != new):
            names = ranges_of([old]).keys()
            if lowest(record.bounded(old)) >= 0:
                given = {**{name: least[name] for name in names}, **given}
            elif not names <= given.keys():  # a difference, which many sizes make 0
                shapes[TensorType("a new state's cache", (old,), "")] = (0,)
        sizes = infer_sizes(self._subject, [*shapes], [*shapes.values()], given)
        sizes = record.padded(sizes)
        if refusal := record.refusal(sizes):
            raise self._error(refusal)
        return sizes


def _signature(inputs: Sequence[Any], state: State | None) -> list[object]:
    types: list[object] = [
        (x.runner if type(x) is Packed else type(x), x.shape, x.dtype) for x in inputs
    ]
    return types if state is None else [*types, *state.shapes.items()]
