"""Converters of If, Loop and Scan. Their graphs arrive as functions that read them."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from tilewright.artifact.sizes import greater
from tilewright.errors import Error
from tilewright.frontends.algebra import binary, position, scalar, sliced, transposed
from tilewright.frontends.control import Iteration, LoopLimits, branched, looped
from tilewright.frontends.shape_tensors import as_dims
from tilewright.ir import Value
from tilewright.ir.conditions import equal_sizes, require
from tilewright.ir.fields import MAX_SIZE
from tilewright.ops.reshape import reshaped

Subgraph = Callable[[Sequence[Value]], list[Value]]


class Context(NamedTuple):
    outer: Sequence[Value]
    """What the graphs can read besides their inputs."""
    opset: int
    loop_limits: LoopLimits


def _if(
    context: Context, condition: Value, *, then_branch: Subgraph, else_branch: Subgraph
) -> list[Value]:
    return branched(condition, [partial(then_branch, []), partial(else_branch, [])], context.outer)


def _loop(
    context: Context, count: Value | None, condition: Value | None, *given: Value, body: Subgraph
) -> list[Value]:
    """Its variables are whether to go on, the iteration's number, and then the model's own."""
    if not all(given):
        raise Error("an input is missing")
    count = count and reshaped(count, ())
    trips = None if count is None or (dims := as_dims(count)) is None else greater(dims.item(), 0)
    limit = count if trips is None else None
    if isinstance(trips, int) and trips >= MAX_SIZE:  # as exporters write a while loop
        trips = None

    def allowed(wanted: Value | None, done: Value) -> Value:
        is_wanted = reshaped(wanted, ()) if wanted else scalar(True, "bool")
        return binary("and", is_wanted, binary("less", done, limit)) if limit else is_wanted

    def step(variables: Sequence[Value], _: Sequence[Value]) -> Iteration:
        done, *own = variables[1:]
        wanted, *results = body([done, scalar(True, "bool"), *own])
        done = binary("add", done, 1)
        return Iteration([allowed(wanted, done), done, *results[: len(own)]], results[len(own) :])

    first = [allowed(condition, none := scalar(0, "int64")), none, *given]
    variables, stacks = looped(step, first, context.outer, trips, (), context.loop_limits, hidden=2)
    return [*variables, *stacks]


def _scan(
    context: Context,
    *inputs: Value | None,
    body: Subgraph,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Value]:
    given = [value for value in inputs[context.opset < 9 :] if value]
    if context.opset < 9 and inputs[0]:
        raise Error("input sequence_lens")
    if not 1 <= num_scan_inputs <= len(given):
        raise Error(f"num_scan_inputs = {num_scan_inputs}; accepted: 1 to {len(given)}")
    count = len(given) - num_scan_inputs

    def step(variables: Sequence[Value], rows: Sequence[Value]) -> Iteration:
        results = body([*variables, *rows])
        return Iteration(results[:count], results[count:])

    def scanned(values: Sequence[Value]) -> list[Value]:
        sequences = [
            _flipped(
                _moved(x, _at(scan_input_axes, i), 0), _at(directions or scan_input_directions, i)
            )
            for i, x in enumerate(values[count:])
        ]
        variables, stacks = _along(step, values[:count], sequences, context)
        ordered = (_flipped(x, _at(scan_output_directions, i)) for i, x in enumerate(stacks))
        return [
            *variables,
            *(_moved(x, 0, _at(scan_output_axes, i)) for i, x in enumerate(ordered)),
        ]

    if context.opset >= 9:
        return scanned(given)
    return [*_along(lambda _, rows: Iteration([], scanned(rows)), [], given, context).rows]


def _along(
    step: Callable[[Sequence[Value], Sequence[Value]], Iteration],
    variables: Sequence[Value],
    sequences: Sequence[Value],
    context: Context,
) -> Iteration:
    lengths = [sequence.shape[0] for sequence in sequences]
    require(equal_sizes(lengths, lengths[:1] * len(lengths)))
    return looped(step, variables, context.outer, lengths[0], sequences)


def _at(values: Sequence[int], place: int) -> int:
    return values[place] if values else 0


def _flipped(x: Value, direction: int) -> Value:
    return sliced(x, {0: slice(None, None, -1)}) if direction else x


def _moved(x: Value, source: int, destination: int) -> Value:
    """As `numpy.moveaxis`."""
    axes = [*range(rank := len(x.shape))]
    axes.insert(position(destination, rank), axes.pop(position(source, rank)))
    return transposed(x, axes)


CONVERTERS: dict[str, Callable[..., list[Value]]] = {"If": _if, "Loop": _loop, "Scan": _scan}
