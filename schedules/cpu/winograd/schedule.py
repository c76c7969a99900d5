"""The `winograd` schedule, for 3×3 and 5×5 convolution: its search space and default rule.

```text
for each block of mc Winograd tiles:                    # nest.py
    V = Bᵀ·d·B for each tile                            # input transform
    for each block of nc filters:
        for each point of a tile:  M[point] = V[point] @ U[point]       # a GEMM, m0 by n0
        output = epilogue(Aᵀ·M·A) for each tile         # output transform
```

U, the transformed weights, is packed. The key `side` is the size of a tile of outputs.
"""

from collections.abc import Sequence
from math import prod

import numpy as np

from tilewright.ops.base.summing import MAX_WINOGRAD_TERMS
from tilewright.schedules.analysis import Computation, Factor, Int
from tilewright.schedules.analysis.contraction import Contraction
from tilewright.schedules.analysis.extents import most, typical
from tilewright.schedules.analysis.winograd import Direction, directions
from tilewright.schedules.builder.integers import round_up
from tilewright.schedules.builder.winograd import (
    FIVE_TAP_TRANSFORMS,
    HALF_FIVE_TAP_TRANSFORMS,
    HALF_TRANSFORMS,
    INTEGER_TRANSFORMS,
    STRIDED_TRANSFORMS,
    TRANSFORMS,
    Transforms,
    exact_range,
)
from tilewright.schedules.cpu.base import CpuSchedule
from tilewright.schedules.cpu.gemm.cost import default_k0, tile_waste, typical_m
from tilewright.schedules.cpu.gemm.nest import Blocking
from tilewright.schedules.cpu.gemm.schedule import CpuContraction
from tilewright.schedules.cpu.mac import baseline_mac, choose_mac
from tilewright.schedules.cpu.winograd.cost import direct_cycles, winograd_cycles
from tilewright.schedules.cpu.winograd.nest import WinogradNest
from tilewright.schedules.program import Program
from tilewright.schedules.schedule import Knobs, Pinned, Settings, candidates
from tilewright.targets import Target


def _directions(problem: Contraction) -> Sequence[Direction]:
    return directions(problem, 3) or directions(problem, 5) or ()


def _transforms(problem: Contraction) -> dict[int, Transforms]:
    """By the size of an output tile. Those for integers are exact, whatever the tensors hold."""
    ways = _directions(problem)
    if not ways:
        return {}
    is_float, is_half = problem.dtype != "int32", problem.dtype == "float16"
    if ways[0].tap.extent == 5:
        five = HALF_FIVE_TAP_TRANSFORMS if is_half else FIVE_TAP_TRANSFORMS
        return {2: five} if ways[0].stride == 1 and is_float else {}
    if ways[0].stride == 2:
        return {2: STRIDED_TRANSFORMS}
    if is_float:
        return HALF_TRANSFORMS if is_half else TRANSFORMS
    largest = problem.tap_count * problem.k * _bound(problem.lhs) * _bound(problem.rhs)
    return {side: t for side, t in INTEGER_TRANSFORMS.items() if largest < exact_range(t.divisor)}


def _bound(factor: Factor) -> int:
    limits = np.iinfo(factor.access.memory.dtype)
    return max(limits.max - factor.zero_point, factor.zero_point - limits.min)


class CpuWinograd(CpuSchedule[Contraction]):
    """3×3 and 5×5 convolution with fewer multiplications.

    | Window | `side` | Multiplications saved | Weights' growth | 8-bit types |
    |---|---|---|---|---|
    | 3×3, stride 1, any dilation | 2 | 2.25× | 2.3, or 1.8 in 8 bits | Up to 917 channels |
    | 3×3, stride 1, any dilation | 4 | 4× | 4.6, or 4 in 8 bits | Up to 57 channels |
    | 3×3, stride 2 | 2 | 1.44× | 1.8 | Yes |
    | 5×5, stride 1, any dilation | 2 | 2.78× | 2.2 | No |

    The rule picks it where an estimate that includes fetching the packed weights is below direct
    convolution's: by 5% on Arm, where they come from memory in every run, and by 13% on x86. In
    floats, its error is up to about ten times direct convolution's and within the same bound. An
    [exact](operators.md#decisions) kernel is not offered it.

    Each tile of floats is tested, and computed again by direct convolution if a result is not
    finite or, with a `side` of 4, if a quarter of its inputs has under 1/512 of the whole's energy.
    So NaN, infinities and no-data values stay in their windows, and a window of zeros gives exactly
    the bias. An outlier that passes the test raises its neighbours' rounding error about sixfold.
    The tests cost 0.3 to 2.6% of the modelled NEON cycles, and 5% with under 20 filters. Where
    every tile fails, a layer takes up to three times as long as `contraction`.

    With `accumulate = "float16"` its weights, transforms and sums are all in half, at the points 0,
    ±√½, ±√2 and ∞, and in parts of 64 channels. Its relative error on random data is then under
    6e-3 with a `side` of 4 or a 5×5 window, and otherwise under 2.2e-3. A tile is computed directly
    if a quarter's largest magnitude is under 1/24 of the whole's, or if the transforms overflow,
    which they can from inputs of about 2,000.

    In 8-bit types it is exact, and its weights are packed as int16. A `side` is offered only where
    no input can overflow it, which depends on the zero points: the limits about double for weights
    whose zero point is in the middle of their range, and again for such an input. The rule leaves
    CPUs with a dot product of bytes to `contraction`.

    - `side`: the Winograd tile: `side`×`side` outputs.
    - `m0`, `n0`: the register tile, in Winograd tiles and filters.
    - `mc`, `nc`: Winograd tiles and filters in a block that stays in cache, in the workspace.
    """

    name = "winograd"

    def __init__(self, computation: Computation, target: Target) -> None:
        super().__init__(computation, target)
        self._directions, self._transforms = _directions(self.problem), _transforms(self.problem)
        self._mac = baseline_mac(self.problem, self.backend)
        self._k0 = default_k0(self._mac, self.cpu)

    @staticmethod
    def match(computation: Computation) -> Contraction | None:
        """The convolution, if some transform suits it."""
        problem = Contraction.of_stage(computation.unmerged) if computation.weights else None
        is_suited = problem and min(problem.k, problem.n) > 1 and _transforms(problem)
        return problem if is_suited else None

    def is_preferred(self) -> bool:
        problem, direct = self.problem, CpuContraction(self.computation, self.target)
        if choose_mac(problem, self.backend).k > self._mac.k:
            return False  # a dot product of bytes gains as much, with an eighth of the weights
        if self._mac.dtype == "float16" and problem.k < self._mac.columns:
            return False  # the transforms' vectors would be partly empty, and `stencil`'s are not
        to_beat = direct_cycles(problem, direct.default_cycles(), self.cpu)
        return self._cycles(self.default({})) * self.cpu.core.winograd_margin < to_beat

    def regroups_products(self) -> bool:
        """The integer transforms are exact."""
        return self.problem.dtype != "int32"

    def knobs(self) -> Knobs:
        return {
            "side": tuple(self._transforms),
            "m0": tuple(range(1, 15)),
            "n0": tuple(self._mac.columns * count for count in (1, 2, 3, 4, 6)),
            "mc": (8, 16, 32, 64, 128),
            "nc": (32, 64, 128, 256),
        }

    def default(self, pinned: Pinned) -> Settings:
        # Larger blocks gain nothing that can be measured, and take megabytes of the workspace.
        configs = candidates(self.knobs() | {"mc": (8, 16, 32, 64), "nc": (64,)}, pinned)
        return min(configs, key=lambda config: (bool(self.waste(config)), self._cycles(config)))

    def waste(self, config: Settings) -> str | None:
        tiles = most(self._tile_count(config))
        return tile_waste(self._mac, self.cpu, tiles, self.problem.n, config | {"k0": self._k0})

    def build(self, config: Settings) -> Program:
        transforms, blocking = self._transforms[config["side"]], self._blocking(config)
        return WinogradNest(
            self.problem, self._directions, transforms, self._mac, self.backend, blocking
        ).program()

    def _tile_count(self, config: Settings) -> Int:
        return prod(direction.tile_count(config["side"]) for direction in self._directions)

    def _blocking(self, config: Settings) -> Blocking:
        m0, n0 = config["m0"], config["n0"]
        mc = round_up(min(config["mc"], max(most(self._tile_count(config)), 1)), m0)
        nc = round_up(min(config["nc"], self.problem.n), n0)
        return Blocking(m0, n0, self._k0, mc, nc, 0, MAX_WINOGRAD_TERMS)

    def _cycles(self, config: Settings) -> float:
        transforms, blocking = self._transforms[config["side"]], self._blocking(config)
        tiles = typical(self._tile_count(config), typical_m(self.problem) // config["side"] ** 2)
        return winograd_cycles(self.problem, transforms, tiles, self._mac, blocking, self.cpu)
