"""Makes branches and loops from functions that read their bodies."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple

import numpy as np

from tilewright.artifact.sizes import highest, lesser
from tilewright.errors import Error
from tilewright.frontends.algebra import (
    binary,
    concatenated,
    gathered_unchecked,
    scalar,
    sliced,
    with_axes,
)
from tilewright.frontends.data_sizes import counted, without_data_sizes
from tilewright.frontends.inputs import ITERATIONS
from tilewright.frontends.models import MAX_NODES
from tilewright.ir import Check, Dim, Value, ValueType, apply, constant
from tilewright.ir.control import Carried, Choice, Control, Loop, LoopResult, Row
from tilewright.ir.fields import checked_bounds
from tilewright.ir.graph import compute
from tilewright.ir.order import in_order
from tilewright.ops import Reshape
from tilewright.ops.reshape import reshaped
from tilewright.options import Ranges

_USUAL_ITERATIONS = 0, 10_000
_MOST_COUNTED = 1 << 21  # elements that are computed to find when loops end: a few seconds
_COST_OF_A_VALUE = 32  # in those elements

_numbers = count()

Faults = dict[str, Value]
"""For each kind of bad data, a bool that says whether there was any."""


class Iteration(NamedTuple):
    variables: Sequence[Value]
    rows: Sequence[Value] = ()
    """Which are stacked along a new first axis."""


Body = Callable[[Sequence[Value], Sequence[Value]], Iteration]
"""From the variables, and a row of each sequence."""


class LoopLimits:
    """Of one model's loops that have a condition."""

    def __init__(self, ranges: Ranges) -> None:
        self.iterations = checked_bounds(ITERATIONS, ranges.get(ITERATIONS, _USUAL_ITERATIONS))[1]
        self.overrun = (
            f"a loop has not ended after {self.iterations} iterations; see --range {ITERATIONS}"
        )
        self.elements_left = _MOST_COUNTED


def branched(
    condition: Value, branches: Sequence[Callable[[], Sequence[Value]]], outer: Iterable[Value]
) -> list[Value]:
    """The results of the first branch, or else of the second. `outer` has what they read."""
    with without_data_sizes():
        first, second = (branch() for branch in branches)
    number, before, no = next(_numbers), _with_sources(outer), scalar(False, "bool")
    condition = _truth(condition)
    if len(first) != len(second):
        raise Error(f"its branches have {len(first)} and {len(second)} results")

    def chosen(a: Value, b: Value) -> Value:
        if a.type != b.type:
            given = " and ".join(f"{x.dtype} {list(x.shape)}" for x in (a, b))
            raise Error(
                f"its branches give {given}; accepted: the same, or a --fix that decides it"
            )
        return a if a is b else _made(Choice, number, a.type, condition, a, b)

    found = [_taken_checks(results, before) for results in (first, second)]
    faults = {f: chosen(*(each.get(f, no) for each in found)) for f in found[0] | found[1]}
    return [_with_checks(chosen(a, b), faults) for a, b in zip(first, second, strict=True)]


def looped(
    body: Body,
    variables: Sequence[Value],
    outer: Iterable[Value],
    trips: Dim | None,
    sequences: Sequence[Value] = (),
    limits: LoopLimits | None = None,
    hidden: int = 0,
) -> Iteration:
    """The last values of the variables, but for the first `hidden`, and the stacks.

    With `limits`, the first variable says whether to go on, and they stand in for `trips` if need
    be. To pass them is bad data.
    """
    overrun = None
    if limits:
        variables = [_truth(variables[0]), *variables[1:]]
        trips, overrun = (limits.iterations, limits.overrun) if trips is None else (trips, None)
    assert trips is not None
    loop = _Loop(body, variables, trips, sequences, limits, overrun, hidden)
    if trips == 1 and (once := loop.unrolled()):
        return once
    try:
        return loop.rolled(_with_sources([*outer, *variables, *sequences]))
    except Error:  # as when a shape follows from the counter
        if each := loop.unrolled():
            return each
        raise


class _Loop(NamedTuple):
    body: Body
    initial: Sequence[Value]
    trips: Dim
    sequences: Sequence[Value]
    limits: LoopLimits | None
    overrun: str | None
    hidden: int

    def unrolled(self) -> Iteration | None:
        """With the body read once for each iteration, if constants say how many there are."""
        variables, rows = self.initial, list[Sequence[Value]]()
        if not isinstance(self.trips, int):
            return None
        while len(rows) < self.trips or self.overrun:
            is_on = variables[0].data if self.limits else np.array(True)
            if is_on is not None and not is_on.item():
                break
            if is_on is None or len(rows) == min(self.trips, MAX_NODES):
                return None
            index = scalar(len(rows), "int64")
            given = [gathered_unchecked(sequence, index, 0) for sequence in self.sequences]
            variables, own = self._step(variables, given)
            rows.append(own)
        stacks = ([with_axes(row, [0]) for row in stack] for stack in zip(*rows, strict=True))
        joined = [concatenated(stack, 0) for stack in stacks]
        return Iteration(variables[self.hidden :], joined) if rows else None

    def _step(self, variables: Sequence[Value], rows: Sequence[Value]) -> Iteration:
        following, own = self.body(variables, rows)
        if len(following) != len(variables):
            raise Error(f"its body gives {len(following)} of its {len(variables)} variables")
        first = [_truth(following[0])] if self.limits else following[:1]
        return Iteration([*first, *following[1:]], own)

    def rolled(self, before: set[Value]) -> Iteration:
        number, initial = next(_numbers), dict(enumerate(self.initial))
        changing, (following, rows) = self._traced(number)
        trips, has_condition, overrun = self.trips, bool(self.limits), self.overrun
        limits = self.limits
        known = _trip_count(number, initial, following, highest(trips), limits) if limits else None
        if known is not None:
            overrun = overrun if known > highest(trips) else None
            trips, has_condition = lesser(trips, known), False
        found = _taken_checks([*following, *rows], before)
        wanted = {*range(self.hidden, len(initial)), *[0] * bool(has_condition or overrun)}
        needed = _needed(number, following, wanted, [*rows, *found.values()])[0]
        nexts = {p: following[p] for p in sorted(needed) if p in changing or p < has_condition}

        def tally(function: str, term: Value) -> int:
            """Adds a variable that starts at 0."""
            initial[place := len(initial)] = scalar(0, term.dtype)
            nexts[place] = binary(function, _made(Carried, number, term.type, place=place), term)
            return place

        flags = {fault: tally("or", failed) for fault, failed in found.items()}
        counter = tally("add", scalar(1, "int32")) if has_condition and rows else None
        places = [*nexts]
        operands = *(initial[place] for place in places), *nexts.values(), *rows
        keys = {"places": places, "trips": trips, "has_condition": has_condition}
        loop = _made(Loop, number, ValueType((), "bool"), *operands, **keys)

        def last(place: int) -> Value:
            if place not in nexts:
                return initial[place]
            return _made(LoopResult, number, initial[place].type, loop, place=places.index(place))

        faults = {fault: last(place) for fault, place in flags.items()}
        faults |= {overrun: last(0)} if overrun else {}
        stacks = (
            _made(LoopResult, number, ValueType((trips, *row.shape), row.dtype), loop, place=i)
            for i, row in enumerate(rows, len(places))
        )
        if counter is not None:
            taken = slice(0, counted(_with_checks(last(counter), faults), highest(trips)))
            stacks = (sliced(stack, {0: taken}) for stack in [*stacks])
        results = map(last, range(self.hidden, len(self.initial))), stacks
        return Iteration(*([_with_checks(x, faults) for x in part] for part in results))

    def _traced(self, number: int) -> tuple[list[int], Iteration]:
        """The variables that change, and the body. It is given the others as they start, since
        those may be its weights."""
        rows = [_made(Row, number, ValueType(x.shape[1:], x.dtype), x) for x in self.sequences]
        changing = [*range(len(self.initial))]
        while True:
            given = [
                _made(Carried, number, value.type, place=place) if place in changing else value
                for place, value in enumerate(self.initial)
            ]
            with without_data_sizes():
                iteration = self._step(given, rows)
            for old, new in zip(given, iteration.variables, strict=True):
                if old.type != new.type:
                    types = " to ".join(f"{x.dtype} {list(x.shape)}" for x in (old, new))
                    raise Error(f"an iteration changes a variable from {types}")
            left = [
                place
                for place in changing
                if not _is_kept(iteration.variables[place], given[place], self.initial[place])
            ]
            if left == changing:
                return changing, iteration
            changing = left


def _is_kept(new: Value, old: Value, first: Value) -> bool:
    if new.data is not None and first.data is not None:
        return new.data.tobytes() == first.data.tobytes()
    return new is first or (isinstance(new.operator, Carried) and new.operator == old.operator)


def _place_of(value: Value, number: int) -> int | None:
    """Which of a loop's variables it is."""
    operator = value.operator
    return operator.place if isinstance(operator, Carried) and operator.number == number else None


def _needed(
    number: int, following: Sequence[Value], places: set[int], others: Sequence[Value] = ()
) -> tuple[set[int], list[Value]]:
    """The variables and the values that some variables, and other values, depend on."""
    while True:
        values = in_order([*(following[place] for place in places), *others], lambda v: v.inputs)
        read = {place for value in values if (place := _place_of(value, number)) is not None}
        if read <= places:
            return places, values
        places = places | read


def _trip_count(
    number: int,
    initial: dict[int, Value],
    following: Sequence[Value],
    most: int,
    limits: LoopLimits,
) -> int | None:
    """How many iterations the condition allows, if constants decide. It gives up at `most` + 1."""
    places, values = _needed(number, following, {0})
    state = {place: initial[place].data for place in places}
    steps = [value for value in values if value.data is None and _place_of(value, number) is None]
    is_plain = all(v.operator and v.operator.folds and not v.operator.size_names() for v in steps)
    if not is_plain or any(array is None for array in state.values()):
        return None
    if following[0].data is not None and following[0].data and state[0]:
        return most + 1
    cost = sum(highest(value.size) + _COST_OF_A_VALUE for value in values)
    for done in range(limits.elements_left // cost):
        limits.elements_left -= cost
        if done > most or not state[0]:
            return done
        found = {v: v.data if (p := _place_of(v, number)) is None else state[p] for v in values}
        for value in steps:
            found[value] = compute(value, [np.asarray(found[source]) for source in value.inputs])
        state = {place: found[following[place]] for place in places}
    return None


def _made(kind: type[Control], number: int, of: ValueType, *inputs: Value, **keys: object) -> Value:
    if 0 in of.shape and kind is not Loop:
        return constant(np.empty([*map(highest, of.shape)], of.dtype))
    return Value(*of, kind(number=number, result=tuple(of), **keys), inputs)


def _truth(condition: Value) -> Value:
    if condition.dtype != "bool" or condition.size != 1:
        given = f"{condition.dtype} {list(condition.shape)}"
        raise Error(f"its condition is {given}; accepted: one bool")
    return reshaped(condition, ())


def _with_sources(values: Iterable[Value]) -> set[Value]:
    return {*in_order(values, lambda value: value.inputs)}


def _taken_checks(results: Iterable[Value], before: set[Value]) -> Faults:
    """Takes the checks off a body's values: they count only if and when it runs."""
    faults: Faults = {}
    for value in in_order(results, lambda value: () if value in before else value.inputs):
        if (check := value.check) and value not in before:
            failed, earlier = reshaped(check.failed, ()), faults.get(check.fault)
            faults[check.fault] = binary("or", earlier, failed) if earlier else failed
            object.__setattr__(value, "check", None)  # a copy would be computed twice
    return faults


def _with_checks(value: Value, faults: Faults) -> Value:
    for fault, failed in faults.items() if value.size else ():
        view = apply(Reshape, value, shape=value.shape or (1,), folds=False)
        value = replace(view, shape=value.shape, check=Check(failed, failed, fault))
    return value
