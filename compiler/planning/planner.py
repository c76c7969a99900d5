"""Turns compiled steps into a plan: chains them, places their blocks, and lists every launch."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from math import prod

from tilewright.artifact.dtypes import DTYPES
from tilewright.artifact.sizes import Bounds, compared, ranges_of
from tilewright.artifact.tensors import Result
from tilewright.errors import Error
from tilewright.ir import ALIGNMENT, Dim, Graph, Label, TensorType, Value
from tilewright.ir.conditions import Precondition
from tilewright.ir.dim import known
from tilewright.ir.fields import MAX_SIZE
from tilewright.ir.kernel import Call
from tilewright.ops import Fused
from tilewright.planning.addresses import Addresses, band_buffers
from tilewright.planning.blocks import Location
from tilewright.planning.constants import Constants
from tilewright.planning.depth_first import Chain, chains, row_axis
from tilewright.planning.kernels import BoundStep
from tilewright.planning.plan import (
    BandImage,
    Bound,
    Flag,
    Found,
    Given,
    Launch,
    Layer,
    Plan,
    Range,
    Span,
)
from tilewright.planning.sharing import Cut, cuts
from tilewright.planning.state import State
from tilewright.planning.storage import Step, extents
from tilewright.planning.work import bytes_moved, multiply_adds
from tilewright.targets import Target

_MOST_SHOWN = 2  # conditions in a message


def plan_graphs(
    graphs: Mapping[str, Graph],
    steps: Mapping[str, Sequence[BoundStep]],
    state: State,
    target: Target,
    may_change: bool = False,
) -> list[Plan]:
    """Each of a library's entries. They share their constants, which a new file may change."""
    constants = Constants(may_change)
    plans = [_plan(n, graph, steps[n], state, constants, target) for n, graph in graphs.items()]
    data = constants.data
    size = max(len(data), state.nbytes, *(plan.arena_bytes for plan in plans))
    if target.gpu and size > MAX_SIZE:
        raise Error(f"the model needs a buffer of {size} bytes; accepted on OpenCL: {MAX_SIZE}")
    return [replace(plan, constants=data, constant_starts=constants.starts) for plan in plans]


def _plan(
    name: str,
    graph: Graph,
    steps: Sequence[BoundStep],
    state: State,
    constants: Constants,
    target: Target,
) -> Plan:
    grouped = [Chain((step,)) for step in steps] if target.gpu else chains(steps, target.cpu)
    addresses = Addresses(grouped, constants, is_opencl=target.gpu is not None)
    shared = zip(grouped, cuts(grouped, target.cpu), strict=True)
    made = [(layer, c.steps[0].step) for c, cut in shared for layer in _layers(c, cut, addresses)]

    def in_state(
        values: Mapping[str, Value], pairs: Iterable[tuple[str, str]]
    ) -> tuple[Result, ...]:
        found = ((own, values[own], state.places[key]) for own, key in pairs if own in values)
        results = ((v, _result(v, Label(own), place, addresses)) for own, v, place in found)
        return tuple(r if v.shape else replace(r, shape=(), strides=()) for v, r in results)

    inputs, outputs = graph.ports
    plan = Plan(
        inputs=_ports(inputs),
        outputs=_ports(outputs),
        layers=tuple(layer for layer, _ in made),
        spans=tuple(_spans([step for _, step in made], addresses)),
        constants=b"",
        constant_starts=(),
        arena_bytes=addresses.arena.size,
        live_bytes=addresses.arena.live,
        side_bytes=addresses.sides.sizes,
        scratch_bytes=0
        if target.gpu
        else max([0, *(band_buffers(chain)[-1] for chain in grouped)]),
        faults=tuple(graph.checks.values()),
        precision=graph.precision,
        name=name,
        ranges=ranges_of(graph.sizes.values()),
        conditions=graph.conditions,
        state_inputs=in_state(graph.inputs, ((key, key) for key in graph.state)),
        state_outputs=in_state(graph.outputs, ((own, key) for key, own in graph.state.items())),
        state=graph.state,
        state_tensors=tuple(state.tensors),
        state_bytes=state.nbytes,
    )
    return _with_found_sizes(plan, ranges_of(graph.measured))


def _with_found_sizes(plan: Plan, ranges: Mapping[str, Bounds]) -> Plan:
    """Each condition is tested as soon as all its sizes are known."""
    known, faults, layers = dict(plan.ranges), [*plan.faults], [*plan.layers]

    def testable() -> list[Precondition]:
        return [x for x in plan.conditions if ranges_of([x.condition]).keys() <= known.keys()]

    at_start = testable()
    for index, layer in enumerate(layers):
        if found := layer.found:
            low, high = known[found.name] = ranges[found.name]
            needs = [x for x in testable() if found.name in ranges_of([x.condition])]
            condition = prod(need.condition for need in needs)
            layers[index] = replace(
                layer, found=replace(found, fault=len(faults), condition=condition)
            )
            bounds = f"{found.name}, a size that comes from the data, must be from {low} to {high}"
            faults.append(", and ".join([bounds, *(need.message for need in needs[:_MOST_SHOWN])]))
    return replace(
        plan,
        layers=tuple(layers),
        faults=tuple(faults),
        ranges=known,
        conditions=tuple(at_start),
        found_sizes=tuple(known)[len(plan.ranges) :],
    )


def _spans(steps: Sequence[Step], addresses: Addresses) -> Iterator[Span]:
    """`steps` has one for each layer."""
    for scope, (first, end) in extents(steps).items():
        place = scope.flag and addresses.place(scope.flag.block, scope.flag.view.offset)
        flag = known(place.offset) if place else None
        yield Span(first, end, flag, scope.is_else, scope.counter, scope.trips)


def _layers(chain: Chain, cut: Cut, addresses: Addresses) -> Iterator[Layer]:
    last, compiled = chain.steps[-1], chain.steps[-1].compiled
    value, label = last.step.value, last.step.value.label
    place = last.step.operands[-1]
    is_visible = place.block not in addresses.sides.numbers and not last.step.scopes
    runs_if = compared(value.size, ">", 0)
    name = label.name if label else last.node.name
    if compiled.pack:
        pack = _launches(last, compiled.pack, addresses, {})
        moved = 2 * last.node.named(compiled.packed_bytes)
        yield Layer(name, f"{last.node.name}: pack", 0, moved, pack, runs_if=runs_if)
    summary = "; ".join(map(_summary, chain.steps))
    if chain.links:
        summary += f", in {len(chain.bands)} bands"
        launches = _band(chain, addresses)
    else:
        bounds = {axis: i for i, axis in enumerate(cut.axes)}
        launches = _launches(last, compiled.run, addresses, _window(last.window, bounds))
    if flag := _flag(last, addresses):
        summary += ", for bad data"
    found = None
    if size := place.block.holds_size:
        found = Found(size, known(addresses.place(place.block, 0).offset), value.nbytes)
        summary += f", which the host reads as {size}"
    operators = [step.node.operator for step in chain.steps]
    yield Layer(
        name,
        summary,
        sum(map(multiply_adds, operators)),
        sum(map(bytes_moved, operators)),
        launches,
        cut.window,
        _result(value, label, place, addresses) if label and is_visible else None,
        addresses.describe(chain),
        flag,
        cut.repeated_work,
        chain.links,
        chain.band_rows,
        len(chain.steps),
        runs_if,
        found,
    )


def _band(chain: Chain, addresses: Addresses) -> tuple[Launch, ...]:
    images = [BandImage(*each) for each in enumerate(band_buffers(chain)[:-1])]
    launches: tuple[Launch, ...] = ()
    for i, (step, source, result) in enumerate(
        zip(chain.steps, [None, *images], [*images, None], strict=True)
    ):
        given = _window(step.window, {row_axis(step) or 0: i})
        given |= {name: at for name, at in (("input", source), ("output", result)) if at}
        launches += _launches(step, step.compiled.run, addresses, given)
    return launches


def _window(window: Sequence[Range], bounds: Mapping[int, int]) -> dict[str, Given]:
    """A kernel's window: whole, but for the axes that `bounds` maps to a piece's."""
    given: dict[str, Given] = {}
    for i, axis in enumerate(window):
        given[f"begin{i}"] = Bound(bounds[i], False) if i in bounds else 0
        given[f"end{i}"] = Bound(bounds[i], True) if i in bounds else axis.extent
    return given


def _launches(
    step: BoundStep,
    calls: Sequence[Call],
    addresses: Addresses,
    given: Mapping[str, Given],
) -> tuple[Launch, ...]:
    def value(argument: str | Dim) -> Given:
        if not isinstance(argument, str):
            return step.node.named(argument)
        return given[argument] if argument in given else addresses.argument(step, argument)

    return tuple(
        Launch(
            c.symbol,
            tuple(value(a.value) for a in c.arguments),
            step.node.named(c.groups),
            c.group_size,
        )
        for c in calls
    )


def _summary(step: BoundStep) -> str:
    operator = step.node.operator
    parts = [s.operator for s in operator.steps] if isinstance(operator, Fused) else [operator]
    words = []
    for part in parts:
        words.append(getattr(part, "function", part.op))
        words += {getattr(part, "activation", "none")} - {"none"}
    output = operator.output()
    shape = "x".join(str(n) if isinstance(n, int) else f"({n})" for n in output.shape)
    return f"{step.node.name}: {' + '.join(words)} -> {output.dtype} {shape}"


def _result(value: Value, label: Label, place: Location, addresses: Addresses) -> Result:
    shape, view = value.shape or (1,), place.view
    axes = label.axes or range(len(shape))
    return Result(
        label.name,
        value.dtype,
        tuple(shape[axis] for axis in axes),
        tuple(view.strides[axis] for axis in axes),
        addresses.place(place.block, view.offset * DTYPES[value.dtype].bytes),
    )


def _flag(step: BoundStep, addresses: Addresses) -> Flag | None:
    block, offset = step.step.operands[-1].block, step.step.operands[-1].view.offset
    if not block.holds_flags:
        return None
    return Flag(known(offset) // ALIGNMENT, known(addresses.place(block, offset).offset))


def _ports(values: dict[str, Value]) -> tuple[TensorType, ...]:
    return tuple(TensorType(name, value.shape, value.dtype) for name, value in values.items())
