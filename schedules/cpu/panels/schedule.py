"""The `panels` schedule on a CPU. `nest.py` shows its loops."""

from tilewright.ir.stages import PANEL
from tilewright.schedules.analysis import Computation
from tilewright.schedules.analysis.computation import Panels
from tilewright.schedules.analysis.extents import least
from tilewright.schedules.builder.ir_builder import IRBuilder
from tilewright.schedules.builder.loops import loop_nest
from tilewright.schedules.cpu.base import CpuSchedule
from tilewright.schedules.cpu.panels.dots import ByteMatrices, Bytes, choose_dot
from tilewright.schedules.cpu.panels.nest import PanelNest
from tilewright.schedules.program import Program, Window
from tilewright.schedules.schedule import SWITCH, Knobs, Pinned, Settings


class CpuPanels(CpuSchedule[Panels]):
    """A product with compressed weights.

    - `m0`: the rows of a register tile, which has 16 columns.
    - `mc`: the rows that share one unpacking of the weights.
    - `few`: with up to so many rows, weights are unpacked in registers, as in a decoder's step.
    - `split`: whether a float `a` is multiplied as three 8-bit digits, which is as accurate for its
      largest elements. Few rows always are, unless the kernel is `exact`.
    """

    name = "panels"

    @staticmethod
    def match(computation: Computation) -> Panels | None:
        return computation.stages[0].panels

    @property
    def _may_split(self) -> bool:
        panels, is_exact = self.problem, self.computation.stages[0].is_exact
        return "int" in panels.b_dtype and not panels.is_integer and not is_exact

    def knobs(self) -> Knobs:
        return {
            "m0": (1, 2, 3, 4, 5, 6, 8, 12),
            "mc": (16, 32, 64, 128, 256),
            "few": (0, 1, 2, 4, 8, 16),
            "split": SWITCH,
        }

    def default(self, pinned: Pinned) -> Settings:
        """Half of the registers are accumulators, or with AVX2's floats three quarters. Unpacking
        costs as much as two to five rows, so a block of rows is long."""
        cpu, dot = self.cpu, choose_dot(self.backend, self.problem, False, splits=True)
        is_quick = isinstance(dot, Bytes | ByteMatrices)
        splits = self._may_split and pinned.get("split", is_quick)
        dot = choose_dot(self.backend, self.problem, False, splits)
        m0 = cpu.registers // 2 * dot.lanes // PANEL
        if cpu.vector_bytes == 32 and not dot.is_integer:
            m0 = 6
        elif dot.has_starts:  # which holds three vectors for each of the columns'
            m0 = max(m0 // 2, 1)
        elif cpu.arch == "aarch64" and dot.run:  # whose 16-bit sums take two registers
            m0 = 2
        fits = 256 * self.problem.k.longest <= cpu.l2_bytes or not dot.is_integer
        few = 4 if dot.rows > 1 or not self.problem.is_integer else 8
        mc = (128 if fits else 64) // (4 if splits else 1)
        return self.canonical({"m0": min(m0, 8), "mc": mc, "few": few, "split": splits})

    def canonical(self, config: Settings) -> Settings:
        rows = self.computation.stages[0].axes[-2]
        config = config | {"split": config["split"] and self._may_split}
        if rows.longest <= config["few"]:
            return config | {"mc": 16, "few": 16, "split": self._may_split}
        return config | {"few": 0} if least(rows.extent) > config["few"] else config

    def waste(self, config: Settings) -> str | None:
        count = config["m0"] * PANEL // self.backend.max_lanes("int32")
        return (
            "the accumulators do not fit the registers" if count > self.cpu.registers - 4 else None
        )

    def build(self, config: Settings) -> Program:
        ib, (*outer, rows, columns) = IRBuilder(self.backend), self.computation.stages[0].axes
        steps = dict.fromkeys(outer, 1) | {rows: config["m0"], columns: PANEL}
        window = Window.over(steps, self.backend.index_dtype)
        scratch_bytes = self.emit(ib, config, window)
        return Program(window, (ib.function("run"),), scratch_bytes=scratch_bytes)

    def emit(self, ib: IRBuilder, config: Settings, window: Window) -> int:
        """Returns its bytes of scratch."""
        config, stage, scratch_bytes = self.canonical(config), self.computation.stages[0], 0
        (*outer, rows, columns), few = stage.axes, config["few"]
        for is_few in ib.either(few > 0 and (rows.longest <= few or rows.extent <= few)):
            nest = PanelNest(
                ib,
                stage,
                choose_dot(
                    self.backend,
                    self.problem,
                    is_few,
                    self._may_split if is_few else config["split"],
                ),
                config,
                is_few,
            )
            for origin in loop_nest(ib, outer, window=window):
                nest.build(origin, window.span(rows), window.span(columns))
            scratch_bytes = max(scratch_bytes, nest.scratch.size_bytes)
        return scratch_bytes
