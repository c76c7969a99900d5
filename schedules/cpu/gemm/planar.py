"""The `planar` schedule: 1×1 convolution of NCHW floats, as the GEMM weights @ image.

```text
for each block of nc pixels:
    pack the block of the image, as B
    for filters by m0:  for the block's pixels by n0:
        acc[m0, n0] = weights[m0, :] @ B[:, n0]     # vectors lie along the pixels, as in memory
```
"""

from tilewright.ops.base.packing import Packing
from tilewright.schedules.analysis import Computation
from tilewright.schedules.analysis.contraction import Contraction
from tilewright.schedules.builder.integers import round_up
from tilewright.schedules.builder.ir_builder import IRBuilder
from tilewright.schedules.cpu.base import CpuSchedule
from tilewright.schedules.cpu.gemm.cost import gemm_cycles, tile_waste
from tilewright.schedules.cpu.gemm.nest import Blocking, GemmNest
from tilewright.schedules.cpu.gemm.packing import OnTheFlyWeights
from tilewright.schedules.cpu.gemm.schedule import largest_block
from tilewright.schedules.cpu.mac import choose_mac
from tilewright.schedules.cpu.movement import copying_program
from tilewright.schedules.program import Program, Window
from tilewright.schedules.schedule import Knobs, Pinned, Settings, candidates
from tilewright.targets import Target

K0 = 4  # 16 bytes of each row of weights, as `contraction` takes of A

# With fewer, too much of the last vector is wasted, and transposing the results costs less.
MIN_PIXELS = 32


class CpuPlanar(CpuSchedule[Contraction]):
    """1×1 convolution in NCHW and `float32`.

    Vectors run along the pixels, so no result is transposed. The weights are read in place, and the
    image is packed into the workspace a block at a time. It is the default on x86, from 32 pixels.

    - `m0`, `n0`: the register tile, in filters and pixels.
    - `nc`: pixels in a block.
    """

    name = "planar"

    def __init__(self, computation: Computation, target: Target) -> None:
        super().__init__(computation, target)
        self._mac = choose_mac(self.problem, self.backend)

    @staticmethod
    def match(computation: Computation) -> Contraction | None:
        """The image and the output must both be contiguous along the pixels."""
        problem = Contraction.of(computation)
        if problem is None or problem.taps or problem.lhs.access.guards or problem.m is None:
            return None
        pixels, accesses = problem.row_axes[-1], (problem.lhs.access, problem.stage.output)
        is_planar = all(access.step(pixels) == 1 for access in accesses)
        is_float = problem.lhs.access.memory.dtype == "float32"
        return problem.transposed() if is_planar and is_float and problem.n > 1 else None

    def is_preferred(self) -> bool:
        return self.problem.n >= MIN_PIXELS and not self.cpu.core.transposes_cheaply

    def knobs(self) -> Knobs:
        return {
            "m0": tuple(range(1, 13)),
            "n0": tuple(self._mac.columns * count for count in (1, 2, 3, 4, 6)),
            "nc": (32, 64, 128, 256, 512),
        }

    def default(self, pinned: Pinned) -> Settings:
        problem, knobs = self.problem, self.knobs()
        # A packed block of the image fills half of L1.
        nc = largest_block(knobs["nc"], self.cpu.l1_bytes // 2 // (4 * problem.k))
        sizes = problem.rows.extent, problem.n, problem.k

        def rank(config: Settings) -> tuple[bool, float]:
            cycles = gemm_cycles(self._mac, self.cpu, *sizes, config | {"k0": K0})
            return bool(self.waste(config)), cycles

        return min(candidates(knobs | {"nc": (nc,)}, pinned), key=rank)

    def waste(self, config: Settings) -> str | None:
        return tile_waste(self._mac, self.cpu, self.problem.m, self.problem.n, config | {"k0": K0})

    def build(self, config: Settings) -> Program:
        problem, backend, weights = self.problem, self.backend, self.computation.weights
        assert weights is not None
        m0, n0 = config["m0"], config["n0"]
        blocking = Blocking(m0, n0, K0, m0, round_up(min(config["nc"], problem.n), n0), 0)
        steps = {**dict.fromkeys(problem.outer, 1), problem.columns: n0, problem.rows: m0}
        window = Window.over(steps, backend.index_dtype)
        packing = Packing.rhs(problem.k, n0, K0, 1, interleave=False, transpose=False)
        image = OnTheFlyWeights(problem, self._mac, packing, blocking.nc)
        nest = GemmNest(IRBuilder(backend), problem, self._mac, blocking, image)
        run = nest.function("run", window)
        return copying_program(weights, backend, window, run, nest.scratch_bytes)
