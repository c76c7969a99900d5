"""Gives each value a place in a block of memory, so that as few as possible need a copy."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tilewright.artifact.sizes import Symbolic, highest, ranges_of
from tilewright.ir import ALIGNMENT, Dim, Graph, Shape, Value, View, constant, dense
from tilewright.ir.control import Carried, LoopResult, Row
from tilewright.ir.regions import Body, Branching, Looping
from tilewright.ir.tensor import is_contiguous
from tilewright.ops import Concat, Conv2d, Gemm, Operator, Reshape, Transpose
from tilewright.ops.base.pointwise import Pointwise
from tilewright.ops.base.viewing import ViewOperator
from tilewright.ops.fused import head_of
from tilewright.planning.blocks import Block, Location
from tilewright.planning.state import State

# A convolution of so few channels reads its input one element at a time, whatever the layout.
_FEW_CHANNELS = 4


@dataclass(frozen=True, eq=False)
class Scope:
    """A branch, or a loop's body. The fields are those of a `Span`."""

    flag: Location | None
    is_else: bool = False
    counter: str | None = None
    trips: Dim = 1


@dataclass(frozen=True)
class Step:
    """One kernel's work."""

    operator: Operator
    operands: tuple[Location, ...]
    """Its inputs, then its output."""
    value: Value
    """What it computes, or copies."""
    scopes: tuple[Scope, ...] = ()
    """Those that it is in, outermost first."""


def extents(steps: Sequence[Step]) -> dict[Scope, tuple[int, int]]:
    """Each scope's first step, and the one after its last. It comes before those that it holds."""
    found: dict[Scope, tuple[int, int]] = {}
    for number, step in enumerate(steps):
        found |= {scope: (found.get(scope, (number,))[0], number + 1) for scope in step.scopes}
    return found


def arrange(graph: Graph, state: State | None = None) -> list[Step]:
    """`state` is the library's, which by default has only this graph."""
    places = (state or State([graph])).places
    staged: set[Block] = set()
    while (arranger := _Arranger(graph, places, staged)).overwritten - staged:
        staged |= arranger.overwritten
    return arranger.steps


class _Arranger:
    def __init__(
        self, graph: Graph, state: Mapping[str, Location], staged: Collection[Block]
    ) -> None:
        """The state's next values are computed in place, but for those of the `staged` blocks."""
        self._graph, self._users = graph, graph.users
        self._scopes: tuple[Scope, ...] = ()
        self._held: dict[tuple[type, int, int], Location] = {}
        """The loops' variables and results, by the keys of the operators that stand for them."""
        self._counters: dict[int, Dim] = {}
        self._places = {v: _tidy(v, state[n]) for n, v in graph.inputs.items() if n in graph.state}
        self.steps: list[Step] = []
        self._old = set(self._places)  # the values that lie in the state before it is updated
        self._updated: set[Block] = set()
        self.overwritten: set[Block] = set()
        """Those of the state whose old value a step would read too late."""
        updates = [
            (value, _tidy(value, state[name]))
            for name, output in graph.state.items()
            if (value := graph.outputs.get(output))
        ]
        for value, place in updates:
            if value.operator is not None and place.block not in staged:
                self._places.setdefault(value, place)
        self._growing = {place.block for value, place in updates if self._appends(value, place)}
        ports = [value for part in graph.ports for value in part.values()]
        places = [_whole(value, port) for port, value in enumerate(ports)]
        for value, place in zip(ports, places, strict=True):
            if value.data is None:
                self._places.setdefault(value, place)
        flags = Block(ALIGNMENT * len(graph.checks), holds_flags=True)
        for number, failed in enumerate(graph.checks):
            self._places[failed] = Location(
                flags, View(dense(failed.shape).strides, ALIGNMENT * number)
            )
        self._arrange(graph.body)
        for value, place in zip(ports, places, strict=True):
            self._copy(value, place)
        self._update(updates)
        if not self.steps:  # every output is empty, but the wrapper's tables in C cannot be
            self._compute(byte := constant(np.zeros(1, np.uint8)))
            self._copy(byte, Location(Block(1), dense(byte.shape)))

    def _arrange(self, body: Body) -> None:
        for item in reversed(body):
            if isinstance(item, Value):
                self._claim_inputs(item)
        for item in body:
            if isinstance(item, Branching):
                self._branch(item)
            elif isinstance(item, Looping):
                self._loop(item)
            else:
                self._compute(item)
            made = item.choices if isinstance(item, Branching) else [item]
            for size, holder in self._graph.measured.items():
                if holder in made:
                    block = Block(holder.nbytes, holds_size=str(size))
                    self._copy(holder, Location(block, dense(holder.shape)))

    @cached_property
    def _known_sizes(self) -> dict[Value, set[str]]:
        """For each value, the sizes that are sure to have been found before it is computed."""
        known: dict[Value, set[str]] = {}
        for value in self._graph.values:
            own = value.operator.size_names() if value.operator else ()
            known[value] = set(own).union(*(known[source] for source in value.inputs))
        return known

    def _within(self, scope: Scope, body: Body, results: Sequence[tuple[Value, Location]]) -> None:
        """Enters a scope, and has its body put some results in their places."""
        self._scopes += (scope,)
        for value, place in results:
            if value in body:
                self._claim(value, place)
        self._arrange(body)
        for value, place in results:
            self._copy(value, place)

    def _branch(self, item: Branching) -> None:
        condition, places = item.choices[0].inputs[0], [*map(_whole, item.choices)]
        flag = self._places[condition]
        if not flag.block.is_in_arena or not isinstance(flag.view.offset, int):
            self._copy(condition, flag := _in_arena((), "bool"))
        for number, body in enumerate(item.bodies, 1):
            results = [choice.inputs[number] for choice in item.choices]
            self._within(
                Scope(flag, is_else=number == 2), body, [*zip(results, places, strict=True)]
            )
            self._scopes = self._scopes[:-1]
        for choice, place in zip(item.choices, places, strict=True):
            self._lies_at(choice, place)

    def _loop(self, item: Looping) -> None:
        loop, (initial, following, rows) = item.operator, item.operands
        variables = [_in_arena(value.shape, value.dtype) for value in initial]
        stacks = [_in_arena((loop.trips, *row.shape), row.dtype) for row in rows]
        for place, value, variable in zip(loop.places, initial, variables, strict=True):
            self._copy(value, variable)
            self._held[Carried, loop.number, place] = variable
        self._held |= {(LoopResult, loop.number, i): x for i, x in enumerate(variables + stacks)}
        name = f"iteration{len(self._scopes)}"
        while name in self._graph.sizes:
            name += "_"
        counter = Symbolic.named(name, (0, max(highest(loop.trips) - 1, 1)))
        self._counters[loop.number] = counter
        scope = Scope(variables[0] if loop.has_condition else None, counter=name, trips=loop.trips)
        places = [_row(row, stack, counter) for row, stack in zip(rows, stacks, strict=True)]
        self._within(scope, item.body, [*zip(rows, places, strict=True)])
        self._update([*zip(following, variables, strict=True)])
        self._scopes = self._scopes[:-1]

    def _lies_at(self, value: Value, held: Location) -> None:
        """For a value that no kernel computes. It is copied if it has to be elsewhere."""
        place = self._places.get(value)
        if place is None and not self._is_readable(value, held.view):
            place = _whole(value)
        self._places[value] = held
        self._copy(value, place or held)
        self._places[value] = place or held

    def _appends(self, value: Value, place: Location) -> bool:
        """Whether a state's next value only adds to what is there."""
        if not isinstance(value.operator, Concat) or self._places.get(value) != place:
            return False
        return self._places.get(value.inputs[0]) == _parts(value, place)[0]

    def _update(self, updates: Sequence[tuple[Value, Location]]) -> None:
        """Copies the next values of the state, or of a loop's variables, that are not in place. One
        that another would overwrite goes by way of a spare block."""
        pending = [(v, place) for v, place in updates if self._places[v] != place]
        for value, _ in pending:
            if self._places[value].block in [place.block for _, place in pending]:
                self._copy(value, spare := _whole(value))
                self._places[value] = spare
        for value, place in pending:
            self._copy(value, place)

    def _add(self, step: Step, reads: Sequence[Value]) -> None:
        if step.operands[-1].block not in self._growing:
            self._updated.add(step.operands[-1].block)
        stale = {self._places[value].block for value in reads if value in self._old}
        self.overwritten |= {b for b in stale & self._updated if b.state_start is not None}
        self.steps.append(replace(step, scopes=self._scopes))

    def _claim_inputs(self, value: Value) -> None:
        """Has a value's inputs computed straight into its own memory."""
        operator, place = value.operator, self._places.get(value)
        if isinstance(operator, Concat):
            place = self._places.setdefault(value, _whole(value))
            for source, part in zip(value.inputs, _parts(value, place), strict=True):
                self._claim(source, part, value)
        elif isinstance(operator, Transpose) and (place or self._blocks_reshape(operator, value)):
            place = place or _whole(value)
            strides = tuple(
                s for _, s in sorted(zip(operator.axes, place.view.strides, strict=True))
            )
            self._claim(
                value.inputs[0], Location(place.block, View(strides, place.view.offset)), value
            )
        elif isinstance(operator, Reshape) and place:
            inverse = operator.changed(input=operator.shape, shape=operator.input)
            if view := inverse.view(place.view):
                self._claim(value.inputs[0], Location(place.block, view), value)

    def _blocks_reshape(self, transpose: Transpose, value: Value) -> bool:
        """Whether a reshape of it would need a copy, were its input dense."""
        view = transpose.view(dense(transpose.input))
        users = (user.operator for user in self._users[value] if user)
        return any(isinstance(user, Reshape) and not (view and user.view(view)) for user in users)

    def _claim(self, value: Value, place: Location, user: Value | None = None) -> None:
        """A `user` can claim only what is in the same branches and loops as itself."""
        is_near = user is None or self._graph.paths[user] == self._graph.paths[value]
        used = ranges_of([*place.view.strides, place.view.offset])
        found = {str(size) for size in self._graph.measured} & used.keys()
        if found and not found <= self._known_sizes[value]:
            return
        if value.operator is not None and is_near and is_contiguous(value.shape, place.view):
            self._places.setdefault(value, _tidy(value, place))

    def _compute(self, value: Value) -> None:
        operator, place = value.operator, self._places.get(value)
        if isinstance(operator, Carried | LoopResult):
            self._lies_at(value, self._held[type(operator), operator.number, operator.place])
            return
        sources = [self._places[source] for source in value.inputs]
        if isinstance(operator, Row):
            self._old.update([value] * (value.inputs[0] in self._old))
            self._lies_at(value, _row(value, sources[0], self._counters[operator.number]))
            return
        if isinstance(operator, ViewOperator) and (view := operator.view(sources[0].view)):
            seen = _tidy(value, Location(sources[0].block, view))
            if seen == place or (place is None and self._is_readable(value, view)):
                self._places[value] = seen
                self._old.update([value] * (value.inputs[0] in self._old))
                return
        place = self._places.setdefault(value, _whole(value))
        if isinstance(operator, Concat):
            for source, part in zip(value.inputs, _parts(value, place), strict=True):
                self._copy(source, part)
        elif operator is not None:
            self._add(Step(operator, (*sources, place), value), value.inputs)

    def _copy(self, value: Value, place: Location) -> None:
        if (source := self._places.get(value, place)) != place and value.size != 0:
            shape = value.shape or (1,)
            operator = Reshape(input=shape, shape=shape, dtype=value.dtype)
            self._add(Step(operator, (source, place), value), [value])

    def _is_readable(self, value: Value, view: View) -> bool:
        """Whether every user is about as quick with this view as with a dense copy."""
        if is_contiguous(value.shape, view):
            return True
        users = self._users[value]
        return len(users) == 1 and users[0] is not None and _takes_any_order(users[0], value, view)


def _takes_any_order(user: Value, value: Value, view: View) -> bool:
    operator = user.operator and head_of(user.operator)
    if isinstance(operator, Conv2d):
        return value is user.inputs[0] and operator.channels <= _FEW_CHANNELS
    if isinstance(operator, Gemm):
        return value in user.inputs[:2] and 1 in view.strides[-2:]
    return isinstance(operator, ViewOperator | Pointwise | Concat)


def _whole(value: Value, port: int | None = None) -> Location:
    block = Block(value.nbytes, port, value.data if port is None else None)
    return Location(block, dense(value.shape))


def _in_arena(shape: Shape, dtype: str) -> Location:
    return _whole(Value(shape, dtype))


def _tidy(value: Value, place: Location) -> Location:
    """An axis of size 1 gets its dense stride, so that equal places compare equal."""
    axes = zip(value.shape or (1,), place.view.strides, dense(value.shape).strides, strict=True)
    strides = tuple(usual if size == 1 else stride for size, stride, usual in axes)
    return Location(place.block, View(strides, place.view.offset))


def _row(value: Value, whole: Location, index: Dim) -> Location:
    """The place of `value`, which is one row of a tensor."""
    step, *strides = whole.view.strides
    view = View(tuple(strides) or (1,), whole.view.offset + index * step)
    return _tidy(value, Location(whole.block, view))


def _parts(value: Value, place: Location) -> Sequence[Location]:
    """Where each input of a concatenation lies within it."""
    assert isinstance(value.operator, Concat)
    axis, (strides, offset) = value.operator.axis, (place.view.strides, place.view.offset)
    parts = []
    for source in value.inputs:
        parts.append(_tidy(source, Location(place.block, View(strides, offset))))
        offset += (source.shape or (1,))[axis] * strides[axis]
    return parts
