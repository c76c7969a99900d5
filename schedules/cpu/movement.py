"""The `movement` schedule, for all that has no reduction: copies, gathers and pointwise operators.

```text
for the outer axes that all stages have:
    for each group of stages that share their axes:
        for each tile, in the output's order:       # a transpose goes in strips
            load vectors, compute, shuffle if the layouts differ, and store
```
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import takewhile
from math import prod
from typing import Any

from tilewright.artifact.dtypes import DTYPES
from tilewright.schedules.analysis import Access, Axis, Computation, Stage, Term
from tilewright.schedules.analysis.computation import Weights
from tilewright.schedules.analysis.gathers import with_gathers
from tilewright.schedules.builder.epilogue import MAX_UNROLLED_OPERATIONS
from tilewright.schedules.builder.formula import has_polynomial
from tilewright.schedules.builder.integers import power_of_two
from tilewright.schedules.builder.ir_builder import IRBuilder
from tilewright.schedules.builder.loops import (
    Origin,
    Tile,
    blocks,
    bordered_tiles,
    interior,
    loop_nest,
    moving_guards,
    nested,
    tiles,
)
from tilewright.schedules.builder.movement import (
    MAX_STREAMS,
    Tiling,
    in_output_order,
    is_movement,
    move_tile,
    moved_types,
    shared_steps,
    stage_groups,
    tiling,
)
from tilewright.schedules.builder.site import Site
from tilewright.schedules.builder.transfer import MAX_STRIDE
from tilewright.schedules.cpu.backend import CpuBackend, backend_of
from tilewright.schedules.program import Function, Program, Window
from tilewright.schedules.schedule import Knobs, Schedule, Settings
from tilewright.targets.cpus import LINE_BYTES, Cpu

_SHUFFLED_BYTES = 16
"""x86's zips work within each 16 bytes of a register, so wider transposes cost more shuffles."""


class CpuMovement(Schedule):
    """Copies, gathers, resizes and pointwise operators.

    The narrowest type fills a register, and wider ones take several. Axes shorter than a vector,
    such as three channels, share vectors with the next axis. A table of 256 bytes is looked up with
    `tbl` or `pshufb`, as short runs that share their patterns: a SiLU then takes 10 operations on
    NEON, and a change of scale 6, where a whole table takes 18. A resize by a whole number has
    constant offsets along each row and, in 8 bits, blends in int16; other scales read positions
    from tables.

    - `vectors`, `vector_bytes`: how many vectors one iteration moves, and how wide they are. A
      transpose moves square tiles, in strips `vectors` tiles wide.
    """

    name = "movement"

    @classmethod
    def accepts(cls, computation: Computation) -> bool:
        return is_movement(computation)

    def knobs(self) -> Knobs:
        return {"vectors": (1, 2, 4, 8), "vector_bytes": (8, 16, 32, 64)}

    def default(self, pinned: Mapping[str, Any]) -> Settings:
        """About eight registers a tile hide the loop's overhead without running out of them."""
        group, width = stage_groups(self.computation.stages)[0], self.target.cpu.vector_bytes
        stage, narrowest = group[0], DTYPES[moved_types(group[0])[0]].bytes
        if across := tiling(stage, width // narrowest).across:
            is_wide = _copies_whole_lines(stage, across, self.target.cpu)
            return {"vectors": 8, "vector_bytes": width if is_wide else _SHUFFLED_BYTES}
        if narrowest == 1 and sum(_is_scattered(read, stage) for read in stage.reads) > 1:
            return {"vectors": 1, "vector_bytes": _SHUFFLED_BYTES}
        terms = _vector_terms(stage)
        widest = max([DTYPES[term.dtype].bytes for term in terms], default=narrowest)
        registers = 2 if len(terms) > MAX_UNROLLED_OPERATIONS else 8
        if has_polynomial(stage.value):
            registers = max(registers, backend_of(self.target.cpu).interleaved_vectors)
        is_interleaved = bool(stage.axes) and stage.output.step(stage.axes[-1]) != 1
        registers //= power_of_two(len(group)) if is_interleaved else 1
        vectors = registers * narrowest // max(widest, narrowest)
        return {"vectors": max(vectors, 1), "vector_bytes": width}

    def canonical(self, config: Settings) -> Settings:
        return config | {"vector_bytes": min(config["vector_bytes"], self.target.cpu.vector_bytes)}

    def build(self, config: Settings) -> Program:
        config, backend = self.canonical(config), backend_of(self.target.cpu)
        groups, vectors = stage_groups(self.computation.stages), config["vectors"]
        groups = [[with_gathers(s, config["vector_bytes"]) for s in group] for group in groups]
        plans = [_tiling(group[0], config["vector_bytes"], vectors) for group in groups]
        ib = IRBuilder(backend)
        window = Window.over(shared_steps(groups, plans), backend.index_dtype)
        for outer in loop_nest(ib, _shared_outer_axes(groups, plans), window=window):
            for group, plan in zip(groups, plans, strict=True):
                _move(Site(ib, outer), group, plan, vectors, window)
        return Program(window, run=(ib.function("run"),))


def _copies_whole_lines(stage: Stage, across: Axis, cpu: Cpu) -> bool:
    """Whether a transpose should move tiles whose sides are cache lines, and so touch each once.

    AVX-512 permutes any words of two registers at once. Within L1, on Zen 4, zips are quicker.
    """
    is_words = stage.value.op == "read" and DTYPES[stage.value.dtype].bytes == 4
    is_large = 4 * prod(axis.longest for axis in stage.axes) > cpu.l1_bytes
    are_long = all(a.is_fixed and 4 * a.longest >= LINE_BYTES for a in (across, stage.axes[-1]))
    return cpu.vector_bytes == LINE_BYTES and is_words and is_large and are_long


def _shared_outer_axes(groups: Sequence[Sequence[Stage]], plans: Sequence[Tiling]) -> list[Axis]:
    """The loops around all the groups, so that a pad's borders find their lines in the cache."""
    sources = {read.memory for group in groups for stage in group for read in stage.reads}
    if len(groups) == 1 or max(len(sources), *map(len, groups)) >= MAX_STREAMS:
        return []
    guards = (guard for group in groups for s in group for a in s.accesses() for guard in a.guards)
    own = {axis for plan in plans for axis in plan.steps}.union(*(g.axes() for g in guards))
    levels = zip(*(group[0].axes for group in groups), strict=False)
    shared = takewhile(lambda axes: len({*axes}) == 1 and axes[0] not in own, levels)
    return [axes[0] for axes in shared]


def _is_scattered(read: Access, stage: Stage) -> bool:
    """Whether a vector of it is put together piece by piece, so that a wider one is no quicker."""
    steps = [read.step(axis) for axis in stage.axes[-1:]]
    return any(step is None or abs(step) > MAX_STRIDE for step in steps)


def _vector_terms(stage: Stage) -> list[Term]:
    """Its operations. Where all lanes gather from one place, finding that is work for scalars."""
    terms, lanes = [term for term in stage.value.nodes() if term.args], {*stage.axes[-1:]}
    gathers = [term for term in terms if term.op == "gather"]
    if not gathers or any(lanes & term.args[0].axes() for term in gathers):
        return terms
    return [term for term in terms if lanes & term.axes() and term.dtype != "int64"]


def copy_function(stage: Stage, backend: CpuBackend) -> Function:
    """The function that packs weights by a plain copy."""
    ib, stage = IRBuilder(backend), in_output_order(stage)
    plan = _tiling(stage, _SHUFFLED_BYTES, 4)
    _move(Site(ib, {}), [stage], plan, 4, Window(backend.index_dtype))
    return ib.function("pack")


def copying_program(
    weights: Weights, backend: CpuBackend, window: Window, run: Function, scratch_bytes: int = 0
) -> Program:
    """For a function that reads plain weights, whose packing is therefore a dense copy."""
    return Program(
        window,
        run=(run.called_with(weights.as_packed),),
        pack=(copy_function(weights.copy, backend),),
        run_unpacked=(run,),
        packed_bytes=weights.size * DTYPES[weights.copy.output.memory.dtype].bytes,
        scratch_bytes=scratch_bytes,
    )


def _tiling(stage: Stage, vector_bytes: int, vectors: int) -> Tiling:
    """The narrowest type fills a register, so wider ones take several."""
    lanes = vector_bytes // DTYPES[moved_types(stage)[0]].bytes
    if _gathers_short_pixels(stage, lanes):
        *_, pixel, channel = stage.axes
        if channel.longest > MAX_STRIDE:
            return Tiling(lanes, {channel: channel.longest}, (channel,))
        return Tiling(lanes, {channel: channel.longest, pixel: lanes}, (pixel,))
    return tiling(stage, lanes, vectors)


def _gathers_short_pixels(stage: Stage, lanes: int) -> bool:
    """Whether a pixel has too few channels to fill a vector, and is read from a computed place.

    To compute that once, a vector holds one pixel or, with few channels, one channel of several.
    """
    if len(stage.axes) < 2 or not stage.axes[-1].is_fixed:
        return False
    *_, pixel, channel = stage.axes
    moving = [term.args[0].axes() for term in stage.value.nodes() if term.op == "gather"]
    is_short = channel.longest < lanes
    return is_short and bool(moving) and all(pixel in a and channel not in a for a in moving)


def loops_over(
    ib: IRBuilder,
    stage: Stage,
    order: Sequence[Axis],
    steps: Mapping[Axis, int],
    window: Window,
    overlapping: Sequence[Axis] = (),
) -> Iterator[Origin]:
    """A stage's tiles, with those that no guard can fail in apart from the others.

    Along the axes in `overlapping`, a run-time tail has no code of its own.
    """

    def loop(axis: Axis) -> Iterator[Tile]:
        step = steps.get(axis, 1)
        if not axis.is_fixed:
            guards, may_overlap = moving_guards(axis, stage.accesses()), axis in overlapping
            if guards or may_overlap:
                return bordered_tiles(ib, axis, step, window.span(axis), guards, may_overlap)
        cuts = interior(axis, step, stage.accesses(), stage.all_axes())
        return tiles(ib, axis, step, window.span(axis), cuts)

    return nested(order, loop)


def _move(site: Site, group: Sequence[Stage], plan: Tiling, vectors: int, window: Window) -> None:
    """A transpose goes down its input in strips of `vectors` tiles, so that the cache lines of a
    strip's rows are used up while they are still held."""
    ib, stage, axes = site.ib, group[0], group[0].axes[len(site.origin) :]
    if plan.across is None or plan.across in plan.line:
        for origin in loops_over(ib, stage, axes, plan.steps, window):
            move_tile(site.at(origin), group, plan)
        return
    along, place = plan.line[0], axes.index(plan.across)
    for outer in loops_over(ib, stage, axes[:place], plan.steps, window):
        for strip in blocks(ib, along, plan.steps[along] * vectors, window.span(along)):
            narrowed = replace(window, spans=window.spans | {along: strip})
            for inner in loops_over(ib, stage, axes[place:], plan.steps, narrowed):
                move_tile(site.at({**outer, **inner}), group, plan)
