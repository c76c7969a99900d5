"""3×3 convolution on a CPU with up to 4 times fewer multiplications: the space and the rule."""

from collections.abc import Mapping
from itertools import product
from math import prod
from typing import Any

from tilewright.schedules.analysis import Computation
from tilewright.schedules.analysis.contraction import Contraction
from tilewright.schedules.cpu.dialect import dialect_of
from tilewright.schedules.cpu.matmul import Tiling
from tilewright.schedules.cpu.tile_cost import PIPES, cycles, tile_waste
from tilewright.schedules.cpu.units import choose_unit
from tilewright.schedules.cpu.winograd_nest import WinogradNest
from tilewright.schedules.program import Program
from tilewright.schedules.schedule import Knobs, Schedule, Settings
from tilewright.schedules.tiles.integers import ceil_divide, round_up
from tilewright.targets import Target

K0 = 4

# Transforming one vector of a square, in cycles for each of its points.
TRANSFORM_CYCLES = 4

# Weights that outgrow L2 arrive about this fast on a phone, and are up to 4 times as many here.
MEMORY_BYTES_A_CYCLE = 6

# The estimate is rough, and a direct sum rounds less.
MARGIN = 1.2


def _problem(computation: Computation) -> Contraction | None:
    """The convolution, if its window is 3×3 and moves a tap at a time."""
    problem = Contraction.of_stage(computation.unmerged) if computation.weights else None
    if problem is None or problem.dtype != "float32" or len(problem.row_axes) != 2:
        return None
    reach = problem.lhs.access.reach
    taps = [(tap.extent, reach(tap)) for tap in problem.taps]
    is_3x3 = taps == [(3, reach(axis)) for axis in problem.row_axes]
    return problem if is_3x3 and min(problem.k, problem.n) > 1 else None


class CpuWinograd(Schedule):
    name = "winograd"

    def __init__(self, computation: Computation, target: Target) -> None:
        super().__init__(computation, target)
        problem = _problem(computation)
        assert problem is not None
        self._problem, self._dialect = problem, dialect_of(target.cpu)
        self._unit = choose_unit(problem, self._dialect)

    @classmethod
    def accepts(cls, computation: Computation) -> bool:
        return _problem(computation) is not None

    def is_preferred(self) -> bool:
        problem = self._problem
        weights = 9 * problem.k * problem.n
        direct = problem.rows.extent * weights / (self._unit.columns * PIPES)
        return self._cycles(self.default({})) * MARGIN < direct + self._streaming(weights, 1)

    def knobs(self) -> Knobs:
        return {
            "side": (2, 4),
            "m0": tuple(range(1, 15)),
            "n0": tuple(self._unit.columns * count for count in (1, 2, 3, 4, 6)),
            "mc": (8, 16, 32, 64, 128),
            "nc": (32, 64, 128, 256),
        }

    def default(self, pinned: Mapping[str, Any]) -> Settings:
        knobs = self.knobs() | {"nc": (64,)} | {key: (value,) for key, value in pinned.items()}
        configs = (dict(zip(knobs, values, strict=True)) for values in product(*knobs.values()))
        return min(configs, key=lambda config: (bool(self.waste(config)), self._cycles(config)))

    def waste(self, config: Settings) -> str | None:
        sizes, tile = (self._squares(config), self._problem.n), (config["m0"], config["n0"], K0)
        return tile_waste(self._unit, self._dialect, sizes, tile)

    def build(self, config: Settings) -> Program:
        return WinogradNest(
            self._problem, self._dialect, config["side"], self._tiling(config)
        ).program()

    def _squares(self, config: Settings) -> int:
        return prod(ceil_divide(axis.extent, config["side"]) for axis in self._problem.row_axes)

    def _tiling(self, config: Settings) -> Tiling:
        m0, n0 = config["m0"], config["n0"]
        mc = round_up(min(config["mc"], self._squares(config)), m0)
        return Tiling(m0, n0, K0, mc, round_up(min(config["nc"], self._problem.n), n0), 0)

    def _streaming(self, floats: int, times: int) -> float:
        return (
            4 * floats * times / MEMORY_BYTES_A_CYCLE * (4 * floats > self.target.cpu.l2_bytes // 2)
        )

    def _cycles(self, config: Settings) -> float:
        problem, tiling, squares = self._problem, self._tiling(config), self._squares(config)
        points, lanes = (config["side"] + 2) ** 2, self._unit.columns
        sizes = squares, problem.n, problem.k
        multiply = cycles(self._unit, self._dialect, sizes, tiling.m0, tiling.n0)
        vectors = ceil_divide(problem.k, lanes) + ceil_divide(problem.n, lanes)
        # A vector of channels is gathered a lane at a time where they lie apart.
        gather = 1 if problem.lhs.access.step(problem.depth) == 1 else lanes / 2
        transforms = squares * vectors * TRANSFORM_CYCLES * gather
        blocks = ceil_divide(squares, tiling.mc)
        weights = self._streaming(points * problem.k * problem.n, blocks)
        scratch = self._streaming(points * tiling.mc * (problem.k + tiling.nc), 2 * blocks)
        return points * (multiply + transforms) + weights + scratch
