"""The `sme` schedule, for GEMM and convolution: its search space and default rule.

```text
for each block of rows:  pack A's block through ZA
    for each grid of ZA's tiles:  ZA += outer products of A's and B's panels;  epilogue
```

nest.py has the whole loop nest.
"""

from dataclasses import replace

from tilewright.ir.fields import BYTES, FLOATS
from tilewright.schedules.analysis import Computation
from tilewright.schedules.analysis.contraction import Contraction
from tilewright.schedules.builder.integers import ceil_divide
from tilewright.schedules.builder.ir_builder import IRBuilder
from tilewright.schedules.cpu.base import CpuSchedule
from tilewright.schedules.cpu.gemm.cost import typical_m
from tilewright.schedules.cpu.gemm.schedule import CpuContraction, largest_block
from tilewright.schedules.cpu.requantizing import with_float_requantization
from tilewright.schedules.cpu.sme.cost import neon_stencil_cycles, operation_count, sme_cycles
from tilewright.schedules.cpu.sme.epilogue import lies_along
from tilewright.schedules.cpu.sme.grids import GRIDS
from tilewright.schedules.cpu.sme.lhs import has_contiguous_rows, is_transposed_in_za
from tilewright.schedules.cpu.sme.nest import Blocking, SmeNest
from tilewright.schedules.cpu.sme.panels import WeightPanels, outer_product, tap_words
from tilewright.schedules.cpu.sme.sharing import unit_shares
from tilewright.schedules.cpu.sme.za import SIDE, TILES
from tilewright.schedules.program import Program, Window
from tilewright.schedules.schedule import Knobs, Pinned, Settings, candidates


class CpuSme(CpuSchedule[Contraction]):
    """Products on Armv9's matrix unit.

    [Armv9](armv9.md) says which targets have it.

    - `grid`: ZA's four tiles, as rows by columns.
    - `unroll`: words of 32 bits along K in an iteration.
    - `block`: rows of A that are packed at a time.
    """

    name = "sme"
    cpu_features = frozenset({"sme"})

    @staticmethod
    def match(computation: Computation) -> Contraction | None:
        problem = Contraction.of(computation)
        if problem is None or not problem.suits_tiles or problem.rhs.access.guards:
            return None
        a, b = (factor.access.memory.dtype for factor in (problem.lhs, problem.rhs))
        fixed = problem.columns, problem.k_axis, *problem.taps
        if a != b or a not in (*FLOATS, *BYTES) or not all(axis.is_fixed for axis in fixed):
            return None
        is_read = is_transposed_in_za(problem) or has_contiguous_rows(problem)
        is_written = any(
            lies_along(problem.stage, x) for x in ([problem.columns], problem.row_axes)
        )
        return problem if is_read and is_written else None

    def is_preferred(self) -> bool:
        problem, unit = self.problem, self.cpu.matrix_unit
        vectors = typical_m(problem) * ceil_divide(problem.n, 4)
        direct = CpuContraction(self.computation, self.target)
        neon = direct.default_cycles()
        if not direct.is_preferred():
            neon = min(neon, neon_stencil_cycles(problem, self.cpu))
        neon += vectors * operation_count(problem.stage.value) / self.cpu.core.pipes
        return self._cycles(self.default({})) * unit.margin < neon

    def knobs(self) -> Knobs:
        return {"grid": tuple(GRIDS), "unroll": (4, 8, 16, 32), "block": (64, 128, 256, 512)}

    def default(self, pinned: Pinned) -> Settings:
        problem, knobs, half = self.problem, self.knobs(), self.cpu.l2_bytes // 2
        line_bytes = 4 * problem.tap_count * tap_words(problem)
        # B is read once for each block. That costs little if it stays in L2, and otherwise A takes
        # as much of L2 as it may.
        room = 0 if line_bytes * problem.n <= half else half // line_bytes
        # The offsets in a load of one register reach 8 words, and in a load of four 32.
        unroll = 16 if "sme2" in self.cpu.features else 8
        fixed = {"unroll": (unroll,), "block": (largest_block(knobs["block"], room),)}
        return min(candidates(knobs | fixed, pinned), key=self._cycles)

    def canonical(self, config: Settings) -> Settings:
        problem, knobs = self.problem, self.knobs()
        enough = (size for size in knobs["block"] if problem.m and int(size) >= problem.m)
        grid = "2x2" if problem.n <= SIDE * min(GRIDS[config["grid"]], 2) else config["grid"]
        return config | {"grid": grid, "block": min(config["block"], next(enough, config["block"]))}

    def build(self, config: Settings) -> Program:
        stage = with_float_requantization(self.problem.stage, self.computation, self.cpu)
        problem, blocking = replace(self.problem, stage=stage), self._blocking(config)
        mac, window = outer_product(problem), self._window(blocking)
        weights = WeightPanels(problem, mac)
        nest = SmeNest(self.cpu, problem, mac, weights, blocking)
        pack = weights.pack(IRBuilder(self.backend))
        return replace(nest.program(window), pack=(pack,), packed_bytes=weights.size_bytes)

    def _window(self, blocking: Blocking) -> Window:
        """Columns come last, since each part of those packs all of A."""
        problem = self.problem
        steps = {**dict.fromkeys(problem.outer, 1), problem.rows: TILES * SIDE}
        steps[problem.columns] = SIDE * blocking.columns
        return Window.over(unit_shares(steps, self.cpu.matrix_unit.count), self.backend.index_dtype)

    def _blocking(self, config: Settings) -> Blocking:
        return Blocking(GRIDS[config["grid"]], config["unroll"], config["block"])

    def _cycles(self, config: Settings) -> float:
        return sme_cycles(self.problem, self.cpu, self._blocking(config))
