"""Cuts work for the matrix units that cores share, and leaves few rows to each core's NEON."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import ClassVar

from tilewright.schedules.analysis import Axis
from tilewright.schedules.analysis.extents import least
from tilewright.schedules.builder.integers import ceil_divide, larger, round_up, smaller
from tilewright.schedules.builder.ir_builder import IRBuilder
from tilewright.schedules.cpu.base import CpuSchedule
from tilewright.schedules.cpu.sme.za import ZaBuilder
from tilewright.schedules.program import Program, Window
from tilewright.schedules.schedule import Knobs, Pinned, Problem, Settings, candidates

_NEON_ROWS = (0, 2, 4, 8, 16, 32, 64, 128)


def unit_shares(steps: Mapping[Axis, int], units: int) -> dict[Axis, int]:
    """A window's steps: the first of these axes that is long enough, in a part for each unit.
    Further threads would only take turns at the units."""
    for axis, step in steps.items():
        if axis.is_fixed and axis.extent >= step * units:
            return {axis: round_up(ceil_divide(axis.extent, units), step)}
    return {}


class SmeOrNeon(CpuSchedule[Problem]):
    """For operators whose NEON schedule reads the same memory, so that a call can choose."""

    cpu_features = frozenset({"sme"})
    own_knobs: ClassVar[Knobs]

    @property
    @abstractmethod
    def rows(self) -> Axis: ...

    @property
    @abstractmethod
    def steps(self) -> dict[Axis, int]:
        """The axes along which both can be split, the best first."""

    @abstractmethod
    def cycles(self, rows: int, config: Settings) -> float: ...

    @abstractmethod
    def neon_cycles(self, rows: int) -> float: ...

    @abstractmethod
    def emit(self, ib: ZaBuilder, config: Settings, window: Window) -> None: ...

    @abstractmethod
    def emit_neon(self, ib: IRBuilder, window: Window) -> int:
        """Returns its bytes of scratch."""

    @property
    def _many_rows(self) -> int:
        """What the rule is for: a call with few goes to NEON anyway."""
        return (
            self.rows.longest if self.rows.is_fixed else min(self.rows.longest, 2 * _NEON_ROWS[-1])
        )

    def _gains(self, rows: int, config: Settings) -> bool:
        return self.cycles(rows, config) * self.cpu.matrix_unit.margin < self.neon_cycles(rows)

    def is_preferred(self) -> bool:
        return self._gains(self._many_rows, self.default({}))

    def knobs(self) -> Knobs:
        return self.own_knobs | {"neon_rows": _NEON_ROWS}

    def best(self, knobs: Knobs, pinned: Pinned) -> Settings:
        config = min(candidates(knobs, pinned), key=lambda c: self.cycles(self._many_rows, c))
        losing = (rows for rows in _NEON_ROWS if not self._gains(max(rows, 1), config))
        return self.canonical(config | {"neon_rows": max(losing, default=0)})

    def canonical(self, config: Settings) -> Settings:
        can_choose = least(self.rows.extent) <= config["neon_rows"] < self.rows.longest
        return config if can_choose else config | {"neon_rows": 0}

    def build(self, config: Settings) -> Program:
        ib, most = ZaBuilder(self.cpu), self.canonical(config)["neon_rows"]
        shares, index_dtype = unit_shares(self.steps, self.cpu.matrix_unit.count), "int64"
        window = own = Window.over(shares, index_dtype)
        if most and shares:
            window, own = self._parts(most, *next(iter(shares.items())))
        scratch_bytes = 0
        for is_few in ib.either(most > 0 and self.rows.extent <= most):
            if is_few:
                with ib.using(self.backend):
                    scratch_bytes = self.emit_neon(ib, own)
                continue
            with ib.streaming():
                self.emit(ib, config, own)
        return Program(
            window, (ib.function("run"),), scratch_bytes=max(scratch_bytes, ib.scratch_bytes)
        )

    def _parts(self, most: int, axis: Axis, share: int) -> tuple[Window, Window]:
        """A window with a step for each unit or, with few rows, for each of the axis's own. The
        second is the same window, as a span of that axis."""
        step, is_few = self.steps[axis], smaller(larger(most + 1 - self.rows.extent, 0), 1)
        fine, coarse = (ceil_divide(axis.longest, size) for size in (step, share))
        parts = (
            Axis("part", coarse + (fine - coarse) * is_few) if fine > coarse else Axis("part", fine)
        )
        window, size = Window.over({parts: 1}, "int64"), share + (step - share) * is_few
        begin, end = window.span(parts)
        return window, Window(
            "int64", spans={axis: (begin * size, smaller(end * size, axis.extent))}
        )
