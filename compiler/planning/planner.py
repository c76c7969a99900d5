"""Turns compiled steps into a plan: chains them, places their blocks, and lists every launch."""

from collections.abc import Iterator, Mapping, Sequence

from tilewright.artifact.dtypes import DTYPES
from tilewright.artifact.tensors import Result
from tilewright.errors import Error
from tilewright.ir import ALIGNMENT, Dim, Graph, TensorType, Value
from tilewright.ir.dim import known
from tilewright.ir.fields import MAX_SIZE
from tilewright.ir.kernel import Call
from tilewright.ops import Fused
from tilewright.planning.addresses import Addresses, band_buffers
from tilewright.planning.depth_first import Chain, chains, row_axis
from tilewright.planning.kernels import BoundStep
from tilewright.planning.plan import BandImage, Bound, Flag, Given, Launch, Layer, Plan, Range
from tilewright.planning.sharing import Cut, cuts
from tilewright.targets import Target


def plan_steps(graph: Graph, steps: Sequence[BoundStep], target: Target) -> Plan:
    grouped = [Chain((step,)) for step in steps] if target.gpu else chains(steps, target.cpu)
    addresses = Addresses(grouped, is_opencl=target.gpu is not None)
    shared = zip(grouped, cuts(grouped, target.cpu), strict=True)
    layers = tuple(layer for chain, cut in shared for layer in _layers(chain, cut, addresses))
    if target.gpu and (size := max(addresses.arena.size, len(addresses.constants))) > MAX_SIZE:
        raise Error(f"the model needs a buffer of {size} bytes; accepted on OpenCL: {MAX_SIZE}")
    return Plan(
        inputs=_ports(graph.inputs),
        outputs=_ports(graph.outputs),
        layers=layers,
        constants=bytes(addresses.constants),
        constant_starts=tuple(addresses.constant_starts.values()),
        arena_bytes=addresses.arena.size,
        live_bytes=addresses.arena.live,
        scratch_bytes=0 if target.gpu else max(band_buffers(chain)[-1] for chain in grouped),
        faults=tuple(graph.checks.values()),
        precision=graph.precision,
    )


def _layers(chain: Chain, cut: Cut, addresses: Addresses) -> Iterator[Layer]:
    last, compiled = chain.steps[-1], chain.steps[-1].compiled
    label = last.step.value.label
    name = label.name if label else last.node.name
    if compiled.pack:
        pack = _launches(last, compiled.pack, addresses, {})
        yield Layer(name, f"{last.node.name}: pack", 0, 2 * known(compiled.packed_bytes), pack)
    summary = "; ".join(map(_summary, chain.steps))
    if chain.links:
        summary += f", in {len(chain.bands)} bands"
        launches = _band(chain, addresses)
    else:
        bounds = {axis: i for i, axis in enumerate(cut.axes)}
        launches = _launches(last, compiled.run, addresses, _window(last.window, bounds))
    if flag := _flag(last, addresses):
        summary += ", for bad data"
    operators = [step.node.operator for step in chain.steps]
    yield Layer(
        name,
        summary,
        sum(operator.multiply_adds({}) for operator in operators),
        sum(operator.bytes_moved({}) for operator in operators),
        launches,
        cut.window,
        _result(last, addresses),
        addresses.describe(chain),
        flag,
        cut.repeated_work,
        chain.links,
        chain.band_rows,
        len(chain.steps),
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
            return known(argument)
        return given[argument] if argument in given else addresses.argument(step, argument)

    return tuple(
        Launch(c.symbol, tuple(value(a.value) for a in c.arguments), known(c.groups), c.group_size)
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
    shape = "x".join(map(str, output.shape))
    return f"{step.node.name}: {' + '.join(words)} -> {output.dtype} {shape}"


def _result(step: BoundStep, addresses: Addresses) -> Result | None:
    value, place = step.step.value, step.step.operands[-1]
    if value.label is None:
        return None
    shape, view = value.shape or (1,), place.view
    axes = value.label.axes or range(len(shape))
    return Result(
        value.label.name,
        value.dtype,
        tuple(shape[axis] for axis in axes),
        tuple(view.strides[axis] for axis in axes),
        addresses.place(place.block, view.offset * DTYPES[value.dtype].bytes),
    )


def _flag(step: BoundStep, addresses: Addresses) -> Flag | None:
    block, offset = step.step.operands[-1].block, step.step.operands[-1].view.offset
    if not block.holds_flags:
        return None
    return Flag(offset // ALIGNMENT, addresses.place(block, offset).offset)


def _ports(values: dict[str, Value]) -> tuple[TensorType, ...]:
    return tuple(TensorType(name, value.shape, value.dtype) for name, value in values.items())
