"""An operator of several kernels as one schedule.

    for part in parts:
        run the part's own program over its whole window

The scratch holds the tensors that pass between parts, then what the running part needs for itself.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from math import prod

from tvm import ir

from tilewright.ir import ALIGNMENT, Node
from tilewright.ir.dim import as_dim, known, substituted
from tilewright.ir.operator import Part
from tilewright.schedules.analysis import Int
from tilewright.schedules.analysis.tensors import joined_tables
from tilewright.schedules.builder.integers import round_up
from tilewright.schedules.program import Function, Program, Window
from tilewright.schedules.schedule import Knobs, Pinned, Schedule, Settings
from tilewright.targets import Target

_REGION_BYTES = 256  # what `scratch_offset` is a multiple of
_MAX_COMBINATIONS = 32  # the tuner tries each, and its usual budget is a few times this

Overrides = dict[str, Int | str]


def part_nodes(node: Node, target: Target) -> Iterator[Node]:
    """As layers, since on OpenCL those can lie anywhere in a buffer. A layer is given its tables,
    which on a CPU only a kernel's own code can hold."""
    for part in node.operator.parts():
        strided = frozenset(own for own, name in part.names().items() if name in node.strided)
        is_layer = bool(target.gpu) or not part.operator.tables()
        yield Node(node.name, part.operator, strided, is_layer=is_layer)


def combinations(choices: Sequence[Sequence[Schedule]]) -> list[tuple[Schedule, ...]]:
    """A schedule for each part, the defaults first. If those are many, only one part departs."""
    if prod(map(len, choices)) <= _MAX_COMBINATIONS:
        return [*product(*choices)]
    usual = tuple(schedules[0] for schedules in choices)
    others = ((i, other) for i, schedules in enumerate(choices) for other in schedules[1:])
    return [usual, *((*usual[:i], other, *usual[i + 1 :]) for i, other in others)]


class InSequence(Schedule):
    """Its name joins its parts' schedules with "+". Their keys start with part0_, part1_, ..."""

    def __init__(self, node: Node, schedules: Sequence[Schedule], target: Target) -> None:
        self._operator, self._schedules = node.operator, schedules
        self._parts = node.operator.parts()
        self.name = "+".join(schedule.name for schedule in schedules)  # type: ignore[misc]
        super().__init__(replace(schedules[-1].computation, borders=self._borders()), target)

    def _borders(self) -> dict[str, tuple[tuple[int, int], ...]]:
        borders = {t.name: ((0, 0),) * len(t.shape) for t in self._operator.inputs()}
        for part, schedule in zip(self._parts, self._schedules, strict=True):
            for own, name in part.names().items():
                if name in borders:
                    pairs = zip(borders[name], schedule.computation.borders[own], strict=True)
                    borders[name] = tuple((max(a[0], b[0]), max(a[1], b[1])) for a, b in pairs)
        return borders

    def _each(self, config: Pinned) -> Iterator[tuple[str, Schedule, Settings]]:
        """Each part's prefix, schedule and own keys."""
        for number, schedule in enumerate(self._schedules):
            prefix = f"part{number}_"
            own = {k.removeprefix(prefix): v for k, v in config.items() if k.startswith(prefix)}
            yield prefix, schedule, own

    def regroups_products(self) -> bool:
        return any(schedule.regroups_products() for schedule in self._schedules)

    def knobs(self) -> Knobs:
        return {p + k: v for p, s, _ in self._each({}) for k, v in s.knobs().items()}

    def default(self, pinned: Pinned) -> Settings:
        return {p + k: v for p, s, own in self._each(pinned) for k, v in s.default(own).items()}

    def canonical(self, config: Settings) -> Settings:
        return {p + k: v for p, s, own in self._each(config) for k, v in s.canonical(own).items()}

    def refusal(self, config: Settings) -> str | None:
        reasons = ((p, s.refusal(own)) for p, s, own in self._each(config))
        return next((f"in {p.rstrip('_')}, {reason}" for p, reason in reasons if reason), None)

    def waste(self, config: Settings) -> str | None:
        return next(filter(None, (s.waste(own) for _, s, own in self._each(config))), None)

    def build(self, config: Settings) -> Program:
        places, shared_bytes = self._intermediates()
        whole = Program(Window.over({}, self.computation.index_dtype), ())
        run: list[Function] = []
        run_unpacked: list[Function] = []
        for part, (prefix, schedule, own) in zip(self._parts, self._each(config), strict=True):
            program = schedule.build(own)
            values = self._tensors(part, places) | program.window.whole()
            values |= self._in_scratch("scratch", shared_bytes)
            end = shared_bytes + round_up(known(as_dim(program.scratch_bytes)), _REGION_BYTES)
            reads_plain = bool(program.run_unpacked and as_dim(program.unpacked_when))
            if (
                part.operator.weights
                and part.names()[part.operator.weights] == self._operator.weights
            ):
                values |= {"packed_block": 0}
                pack = called(program.pack, prefix, values)
                whole = replace(whole, pack=pack, packed_bytes=program.packed_bytes)
                whole = replace(whole, unpacked_when=reads_plain)
                run += called(program.run, prefix, values)
                run_unpacked += called(program.run_unpacked, prefix, values)
            else:
                values |= self._in_scratch("packed", end)
                end += 0 if reads_plain else known(as_dim(program.packed_bytes))
                functions = program.run_unpacked if reads_plain else (*program.pack, *program.run)
                run += (calls := called(functions, prefix, values))
                run_unpacked += calls
            whole = replace(whole, scratch_bytes=max(whole.scratch_bytes, end))
        has_unpacked = whole.pack and whole.unpacked_when
        return replace(whole, run=(*run,), run_unpacked=(*run_unpacked,) if has_unpacked else ())

    def _intermediates(self) -> tuple[dict[str, int], int]:
        """Where each starts in the scratch, and the bytes of all. Each takes the first free gap."""
        outputs = {tensor.name for tensor in self._operator.outputs()}
        last_reads = {name: i for i, part in enumerate(self._parts) for name in part.reads}
        spans: dict[str, tuple[int, int]] = {}
        for number, part in enumerate(self._parts):
            if part.writes not in outputs:
                start, size = 0, round_up(part.operator.output().nbytes({}), _REGION_BYTES)
                for low, high in sorted(s for n, s in spans.items() if last_reads[n] >= number):
                    start = start if start + size <= low else max(start, high)
                spans[part.writes] = start, start + size
        total = max((end for _, end in spans.values()), default=0)
        return {name: start for name, (start, _) in spans.items()}, total

    def _tensors(self, part: Part, places: Mapping[str, int]) -> Overrides:
        """The wrapper's variables for a part's own."""
        values: Overrides = {}
        for tensor, name in zip(part.operator.tensors(), part.names().values(), strict=True):
            own = tensor.name
            if name in places:
                values |= self._in_scratch(own, places[name])
            else:
                suffixes = "", "_offset", *(f"_stride{axis}" for axis in range(len(tensor.shape)))
                values |= {own + suffix: name + suffix for suffix in suffixes}
                values[f"{own}_block"] = 0
        starts = joined_tables(self._operator)[1]
        for name in part.operator.tables() if self.target.gpu else ():
            values |= {name: "tables", f"{name}_block": starts[name] // ALIGNMENT}
        return values

    def _in_scratch(self, name: str, start: int) -> Overrides:
        if not self.target.gpu:
            return {name: f"scratch + {start}"}
        offset = ir.Var("scratch_offset", self.computation.index_dtype) + start
        return {name: "scratch", f"{name}_block": offset // ALIGNMENT, f"{name}_offset": offset}


def called(functions: Sequence[Function], prefix: str, values: Overrides) -> tuple[Function, ...]:
    """With `values` for their variables, after the overrides that they have already."""
    numbers = {name: value for name, value in values.items() if not isinstance(value, str)}

    def given(value: Int | str) -> Int | str:
        if isinstance(value, str):
            return values.get(value, value)
        return value if isinstance(value, int) else substituted(value, numbers)

    return tuple(
        replace(
            function,
            name=prefix + function.name,
            groups=given(function.groups),
            overrides={
                v.name: given(function.overrides.get(v.name, v.name)) for v in function.arguments
            },
        )
        for function in functions
    )
