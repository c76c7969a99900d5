"""A whole model: values, each computed from earlier ones by an operator."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Any, NamedTuple, overload

import numpy as np

from tilewright.artifact.dtypes import DTYPES
from tilewright.artifact.manifest import PrecisionRecord
from tilewright.artifact.sizes import (
    Dim,
    Symbolic,
    highest,
    ranges_of,
    replaced,
    resolved,
    size_refusal,
    solved,
)
from tilewright.errors import Error
from tilewright.ir.conditions import Precondition
from tilewright.ir.control import Carried, LoopResult, Row
from tilewright.ir.dim import known_shape
from tilewright.ir.operator import Operator
from tilewright.ir.order import in_order
from tilewright.ir.regions import Body, Branching, Looping, Region, find_paths, nested
from tilewright.ir.tensor import Label, Shape, ValueType

# Folding may make a constant of this many elements from smaller ones. Beyond it, a kernel does the
# work, so that a small file cannot ask for gigabytes.
MAX_FOLDED_GROWTH = 1 << 20
MAX_FOLDED_STEPS = 1 << 28  # about a second
_MAX_SHOWN_NAME = 200  # characters, so that a message always fits a C99 string


class Check(NamedTuple):
    """A test for bad data, on which the model's own runtime would stop."""

    tested: Value
    failed: Value
    """One bool, computed from `tested`."""
    fault: str
    """What is wrong if that is true. Checks of one value with the same fault are the same."""


@dataclass(frozen=True, eq=False)
class Value:
    """An input, a constant or an operator's result. Operators see the shape () as (1,)."""

    shape: Shape
    dtype: str
    operator: Operator | None = None
    inputs: tuple[Value, ...] = field(default=(), repr=False)
    data: np.ndarray | None = field(default=None, repr=False)
    label: Label | None = None
    check: Check | None = field(default=None, repr=False)
    """A reader's test of the operator's inputs. A graph gathers these into its `checks`."""

    @property
    def type(self) -> ValueType:
        return ValueType(self.shape, self.dtype)

    @property
    def is_float(self) -> bool:
        return "float" in self.dtype

    @property
    def size(self) -> Dim:
        return prod(self.shape)

    @property
    def nbytes(self) -> int:
        """The most, at any run-time sizes. A constant may have a type that no operator takes."""
        if self.data is not None:
            return self.data.nbytes
        return DTYPES[self.dtype].nbytes(highest(self.size))

    @property
    def title(self) -> str:
        """What to call a result in a message."""
        assert self.operator is not None
        return self.label.name if self.label else self.operator.op

    def named(self, name: str) -> Value:
        """A copy that has this label. Use it in place of the original."""
        return replace(self, label=Label(name))


def constant(data: np.ndarray) -> Value:
    return Value(data.shape, data.dtype.name, data=data)


@overload
def apply(operator: type[Operator], *inputs: Value, **keys: Any) -> Value: ...  # noqa: ANN401
@overload
def apply(
    operator: Operator, *inputs: Value, is_scalar: bool | None = None, folds: bool = True
) -> Value: ...


def apply(
    operator: Operator | type[Operator],
    *inputs: Value,
    is_scalar: bool | None = None,
    folds: bool = True,
    **keys: object,
) -> Value:
    """The operator's result, which is a constant if its inputs all are.

    A class takes its shapes and type from the inputs, as in `apply(Softmax, x, axis=1)`.
    """
    if isinstance(operator, type):
        operator = operator.infer([value.type for value in inputs], **keys)
    given = [(value.dtype, value.shape or (1,)) for value in inputs]
    needed = [(tensor.dtype, tensor.shape) for tensor in operator.inputs()]
    if given != needed:
        raise Error(f"{operator.op} is given {_listed(given)}; accepted: {_listed(needed)}")
    if is_scalar is None:
        is_scalar = operator.takes_scalars and not any(value.shape for value in inputs)
    output = operator.output()
    value = Value(() if is_scalar else output.shape, output.dtype, operator, inputs)
    return folded(value) if folds else value


def reapply(operator: Operator, *inputs: Value, **keys: object) -> Value:
    """`apply`, to inputs of other shapes than the operator was made for."""
    return apply(operator.with_shapes([value.shape for value in inputs], **keys), *inputs)


def folded(value: Value) -> Value:
    arrays = [source.data for source in value.inputs if source.data is not None]
    if value.operator is None or len(arrays) < len(value.inputs):
        return value
    if value.operator.size_names() or not value.operator.folds:
        return value
    is_large = value.size > max(MAX_FOLDED_GROWTH, sum(array.size for array in arrays))
    if is_large or value.operator.reference_steps() > MAX_FOLDED_STEPS:
        return value
    view = value.operator.viewed(*map(np.atleast_1d, arrays))
    data = compute(value, arrays) if view is None else view.reshape(known_shape(value.shape))
    return replace(constant(data), label=value.label)


@np.errstate(all="ignore")
def compute(
    value: Value, arrays: Sequence[np.ndarray], sizes: Mapping[str, int] | None = None
) -> np.ndarray:
    """A result by its operator's NumPy reference."""
    assert value.operator is not None
    shape = [resolved(size, sizes or {}) for size in value.shape]
    if 0 in shape:
        return np.empty(shape, value.dtype)
    operator = value.operator.at(sizes) if sizes else value.operator
    result = operator.reference(*map(np.atleast_1d, arrays))
    return np.asarray(result).astype(value.dtype).reshape(shape)


class Origin(NamedTuple):
    """How a graph was read, so that it can be read again."""

    path: Path
    data_files: frozenset[Path]
    options: dict[str, Any]
    """The keys of a spec's table, as JSON data."""


@dataclass(frozen=True)
class Graph:
    inputs: dict[str, Value]
    outputs: dict[str, Value]
    data_files: frozenset[Path] = frozenset()
    """Those that its reader took weights from, besides the model's own."""
    checks: dict[Value, str] = field(default_factory=dict)
    """Results besides the outputs: bools, each with the message of a run that makes it true.
    By default, those of the values that the outputs depend on."""
    precision: PrecisionRecord | None = None
    warnings: tuple[str, ...] = ()
    """What its reader has to tell the user."""
    assumed: tuple[Precondition, ...] = ()
    """What its reader, and the operators that it made, need of the run-time sizes."""
    state: dict[str, str] = field(default_factory=dict)
    """For an input, the output that is its value in the next run."""
    encodings: dict[str, tuple[float, int]] = field(default_factory=dict)
    """The scale and zero point of each quantized input."""
    initial_state: dict[str, np.ndarray] = field(default_factory=dict)
    """What those inputs are in the first run, if not zeros. Each broadcasts to its shape."""
    measured: dict[Symbolic, Value] = field(default_factory=dict)
    """The named sizes that come from data, each with the one integer that holds it. That is a
    result besides the outputs, and depends on no later one of them."""

    shared_weights: frozenset[int] = frozenset()
    """The checksums of the matrices that its library's other entries use too."""
    origin: Origin | None = None
    file_inputs: dict[str, Value] = field(default_factory=dict)
    """What each input of the model's file is, in terms of the graph's own."""

    def __post_init__(self) -> None:
        if not self.checks:
            results = {str(size): value for size, value in self.measured.items()} | self.outputs
            object.__setattr__(self, "checks", _gathered_checks(results))

    @cached_property
    def values(self) -> list[Value]:
        """What the outputs and the checks depend on, each after its inputs.

        A check comes as soon as it can, and so before the operator that it guards. What holds a
        size comes before all that uses the size.
        """
        results = *self.measured.values(), *self.outputs.values()
        places = {value: i for i, value in enumerate(_in_order(results))}
        holders = {str(size): value for size, value in self.measured.items()}
        for value in _in_order(self.checks):
            if value not in places:
                names = value.operator.size_names() if holders and value.operator else ()
                sources = *value.inputs, *(holders[name] for name in names if name in holders)
                places[value] = max((places[source] for source in sources), default=-1)
        return sorted(places, key=places.__getitem__)

    @property
    def ports(self) -> tuple[dict[str, Value], dict[str, Value]]:
        """The inputs and the outputs that are not state."""
        inputs = {n: value for n, value in self.inputs.items() if n not in self.state}
        return inputs, {n: v for n, v in self.outputs.items() if n not in self.state.values()}

    @cached_property
    def paths(self) -> dict[Value, tuple[Region, ...]]:
        """The branches and loops that each value is in."""
        return find_paths(self.values, (v for v, users in self.users.items() if None in users))

    @cached_property
    def body(self) -> Body:
        """`values`, with each branching and loop as one item."""
        return nested(self.values, self.paths)

    @cached_property
    def sizes(self) -> dict[str, Symbolic]:
        """The named run-time sizes, in the order that they first appear in the inputs' shapes."""
        ranges = ranges_of(size for value in self.inputs.values() for size in value.shape)
        return {name: Symbolic.named(name, bounds) for name, bounds in ranges.items()}

    @cached_property
    def conditions(self) -> tuple[Precondition, ...]:
        """All that a run needs of its sizes, besides their ranges."""
        has_sizes = self.sizes or self.measured
        operators = (value.operator for value in self.values if has_sizes and value.operator)
        distinct: dict[Dim, Precondition] = {}
        for need in *self.assumed, *(need for op in operators for need in op.conditions()):
            distinct.setdefault(need.condition, need)
        return tuple(distinct.values())

    def sizes_of(self, shapes: Sequence[Sequence[int]]) -> dict[str, int]:
        """The run-time sizes of inputs that have these shapes. It refuses those that it cannot
        take."""
        if not self.sizes:
            return {}
        pairs = list(zip(self.inputs.items(), shapes, strict=True))
        sizes = solved(p for (_, v), shape in pairs for p in zip(v.shape, shape, strict=False))
        for (name, value), shape in pairs:
            own = [replaced(size, sizes) for size in value.shape]
            if own != list(shape):
                raise Error(f"{name!r} has shape {list(shape)}; accepted: {list(value.shape)}")
        self._check_sizes(sizes)
        return sizes

    def _check_sizes(self, sizes: Mapping[str, int]) -> None:
        """Those that come from data may be missing."""
        ranges = ranges_of([*self.sizes.values(), *self.measured])
        conditions = (
            (need.condition, need.message)
            for need in self.conditions
            if ranges_of([need.condition]).keys() <= sizes.keys()
        )
        if refusal := size_refusal({name: ranges[name] for name in sizes}, conditions, sizes):
            raise Error(refusal)

    def at(self, sizes: Mapping[str, int]) -> Graph:
        """The same values with fixed sizes. Some may be empty."""
        if not self.sizes and not self.measured:
            return self
        new: dict[Value, Value] = {}
        for value in *self.inputs.values(), *self.values:
            shape = tuple(resolved(size, sizes) for size in value.shape)
            operator, inputs = value.operator, tuple(new[source] for source in value.inputs)
            operator = operator and operator.at(sizes)
            made = replace(value, shape=shape, operator=operator, inputs=inputs, check=None)
            new.setdefault(value, made)
        return replace(
            self,
            inputs={name: new[value] for name, value in self.inputs.items()},
            outputs={name: new[value] for name, value in self.outputs.items()},
            checks={new[failed]: message for failed, message in self.checks.items()},
            assumed=(),
            measured={},
        )

    @cached_property
    def users(self) -> dict[Value, list[Value | None]]:
        """Who reads each value, once for each time. None is the caller, for outputs and checks."""
        users: dict[Value, list[Value | None]] = defaultdict(list)
        for value in self.values:
            for source in value.inputs:
                users[source].append(value)
        for value in *self.outputs.values(), *self.checks, *self.measured.values():
            users[value].append(None)
        return users

    def rewritten(self, rule: Callable[[Value, Value], Value | None]) -> Graph:
        """Rebuilds the graph from its inputs on.

        `rule(value, original)` gets each result with its inputs already rewritten, and as it is in
        this graph. It returns an equal value to use instead, which takes over the label, or None.
        """
        new: dict[Value, Value] = {}
        for original in self.values:
            value = original
            if original.operator is not None:
                inputs = tuple(new[source] for source in original.inputs)
                value = replace(original, inputs=inputs, check=None)
                value = _standing_in(rule(value, original) or value, original)
            new[original] = value
        outputs = {name: new[value] for name, value in self.outputs.items()}
        checks = _undecided({new[failed]: message for failed, message in self.checks.items()})
        measured = {size: new[value] for size, value in self.measured.items()}
        return replace(
            self, outputs=outputs, checks=checks, assumed=self.conditions, measured=measured
        )

    def evaluate(self, *arrays: np.ndarray) -> dict[Value, np.ndarray]:
        """Every value, by the operators' NumPy references."""
        sizes = self.sizes_of([array.shape for array in arrays])

        def measure(value: Value, array: np.ndarray) -> None:
            for size in (size for size, holder in self.measured.items() if holder is value):
                sizes[str(size)] = array.item()
                self._check_sizes(sizes)

        evaluation = _Evaluation(
            dict(zip(self.inputs.values(), arrays, strict=True)), sizes, measure
        )
        evaluation.run(self.body)
        for value in self.values:
            if value not in evaluation.found:  # its loop had no iteration
                shape = [resolved(size, sizes) for size in value.shape]
                evaluation.found[value] = np.zeros(shape, value.dtype)
        return evaluation.found


class _Evaluation:
    """It computes both sides of a branch. A value in a loop is left as it last was."""

    def __init__(
        self,
        inputs: dict[Value, np.ndarray],
        sizes: Mapping[str, int],
        notify: Callable[[Value, np.ndarray], None],
    ) -> None:
        """`notify` is given each value as it is found, and may add to `sizes`."""
        self.found, self._sizes, self._notify = inputs, sizes, notify
        self._iterations: dict[int, int] = {}
        self._variables: dict[int, dict[int, np.ndarray]] = {}
        self._results: dict[int, list[np.ndarray]] = {}

    def run(self, body: Body) -> None:
        for item in body:
            if isinstance(item, Branching):
                self.run([*item.bodies[0], *item.bodies[1], *item.choices])
            elif isinstance(item, Looping):
                self._loop(item)
            else:
                if item.data is not None:
                    self.found[item] = item.data
                elif item.operator is not None:
                    self.found[item] = self._result(item, [self.found[v] for v in item.inputs])
                self._notify(item, self.found[item])

    def _result(self, value: Value, arrays: Sequence[np.ndarray]) -> np.ndarray:
        match value.operator:
            case Carried(number=number, place=place):
                return self._variables[number][place]
            case Row(number=number):
                return arrays[0][self._iterations[number], ...]
            case LoopResult(number=number, place=place):
                shape = [resolved(size, self._sizes) for size in value.shape]
                return self._results[number][place].astype(value.dtype).reshape(shape)
        return compute(value, arrays, self._sizes)

    def _loop(self, item: Looping) -> None:
        loop, (initial, following, rows) = item.operator, item.operands
        variables, stacks = [self.found[v] for v in initial], [list[np.ndarray]() for _ in rows]
        for iteration in range(resolved(loop.trips, self._sizes)):
            if loop.has_condition and not variables[0].item():
                break
            self._iterations[loop.number] = iteration
            self._variables[loop.number] = dict(zip(loop.places, variables, strict=True))
            self.run(item.body)
            variables = [self.found[value] for value in following]
            for stack, row in zip(stacks, rows, strict=True):
                stack.append(self.found[row])
        self._results[loop.number] = [*variables, *map(np.array, stacks)]
        self.found[item.loop] = np.array(False)


def _in_order(results: Iterable[Value]) -> list[Value]:
    return in_order(results, lambda value: value.inputs)


def _gathered_checks(outputs: dict[str, Value]) -> dict[Value, str]:
    """A message names the first of the model's tensors that is, or is made from, the checked value:
    a reader may make several operators of one layer."""
    values = _in_order(outputs.values())
    names = {value: name for name, value in outputs.items()}
    for value in reversed(values):
        if value.label:
            names[value] = value.label.name
        names.update(dict.fromkeys(value.inputs, names[value]))
    distinct: dict[tuple[Value, str], tuple[Value, str]] = {}
    for value in values:
        if check := value.check:
            message = f"layer {names[value][:_MAX_SHOWN_NAME]!r}: {check.fault}"
            distinct.setdefault((check.tested, check.fault), (check.failed, message))
    return dict(distinct.values())


def _undecided(checks: dict[Value, str]) -> dict[Value, str]:
    """Those that folding has not made constants. One that every run would fail is refused."""
    for failed, message in checks.items():
        if failed.data is not None and failed.data.any():
            raise Error(message)
    return {failed: message for failed, message in checks.items() if failed.data is None}


def _standing_in(value: Value, original: Value) -> Value:
    assert (value.shape, value.dtype) == (original.shape, original.dtype), (value, original)
    _pass_label(value, original.label)
    return value


def _pass_label(value: Value, label: Label | None) -> None:
    """Labels a value and, since views come and go, what it is a view of."""
    while label and value.operator:
        if value.label is None:
            object.__setattr__(value, "label", label)  # a copy would be computed twice
        if label := value.operator.input_label(label):
            value = value.inputs[0]


def _listed(types: Sequence[tuple[str, Sequence[object]]]) -> str:
    return ", ".join(f"{dtype} {list(shape)}" for dtype, shape in types)
