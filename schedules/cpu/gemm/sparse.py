"""The `sparse` schedule, for a model's GEMM or 1×1 convolution with pruned float weights.

`sparse_nest.py` has its loops.
"""

from tilewright.artifact.dtypes import DTYPES
from tilewright.schedules.analysis import Computation
from tilewright.schedules.analysis.contraction import Contraction
from tilewright.schedules.builder.integers import ceil_divide
from tilewright.schedules.builder.ir_builder import IRBuilder
from tilewright.schedules.cpu.base import CpuSchedule
from tilewright.schedules.cpu.gemm.schedule import CpuContraction
from tilewright.schedules.cpu.gemm.sparse_nest import SparseNest
from tilewright.schedules.cpu.gemm.sparse_weights import MAX_K, SparseWeights
from tilewright.schedules.program import Program, Window
from tilewright.schedules.schedule import Knobs, Pinned, Settings, candidates

# Threads that share out the columns each transpose all of A, so only few blocks are cut that way.
_FEW_BLOCKS = 8


class CpuSparse(CpuSchedule[Contraction]):
    """A model's GEMM or 1×1 convolution with pruned floats.

    Where at least half of a layer's constant weights are 0, in any pattern, only the others are
    stored and multiplied. Blocks of A are transposed into the workspace, so that vectors run along
    M. A block that holds a NaN or an infinity is multiplied by the zeros too, slowly, and so gives
    what a dense product would.

    The rule picks it where its estimate is 9% below `contraction`'s, or 29% on x86. On Cortex-A55
    that is seldom. Such a layer is not tuned.

    - `m0`: rows in a block, which are all in registers for one column.
    - `n0`: columns that are transposed back together.
    """

    name = "sparse"

    @staticmethod
    def match(computation: Computation) -> Contraction | None:
        problem = Contraction.of(computation) if computation.nonzero_weights else None
        if problem is None or not problem.is_plain_gemm or problem.weight_groups:
            return None
        is_alike = all(f.access.memory.dtype == problem.dtype for f in (problem.lhs, problem.rhs))
        return problem if is_alike and problem.m and problem.k <= MAX_K else None

    @property
    def _lanes(self) -> int:
        return self.backend.max_lanes(self.backend.arithmetic_type(self.problem.dtype))

    def is_preferred(self) -> bool:
        config, dense = self.default({}), CpuContraction(self.computation, self.target)
        is_faster = self._cycles(config) * self.cpu.core.sparse_margin < dense.default_cycles()
        return is_faster and not self.refusal(config)

    def knobs(self) -> Knobs:
        return {
            "m0": tuple(self._lanes * count for count in range(1, 17)),
            "n0": tuple(self._lanes * count for count in (1, 2, 4)),
        }

    def default(self, pinned: Pinned) -> Settings:
        configs = candidates(self.knobs() | {"n0": (max(self._lanes, 8),)}, pinned)
        return min(configs, key=lambda config: (bool(self.waste(config)), self._cycles(config)))

    def refusal(self, config: Settings) -> str | None:
        if self.backend.arithmetic_type(self.problem.dtype) != self.problem.dtype:
            return "config.schedule = 'sparse' needs float16 arithmetic; accepted: contraction"
        return None

    def waste(self, config: Settings) -> str | None:
        is_large = config["m0"] // self._lanes + 2 > self.cpu.registers
        return "the tile does not fit the registers" if is_large else None

    def build(self, config: Settings) -> Program:
        problem, backend, m0, n0 = self.problem, self.backend, config["m0"], config["n0"]
        steps = {**dict.fromkeys(problem.outer, 1), problem.rows: m0}
        if problem.rows.extent < _FEW_BLOCKS * m0:
            steps[problem.columns] = n0
        window = Window.over(steps, backend.index_dtype)
        weights = SparseWeights(problem, self.computation.nonzero_weights)
        nest = SparseNest(IRBuilder(backend), problem, weights, m0, n0)
        return Program(
            window,
            run=(nest.function(window),),
            pack=(weights.pack(IRBuilder(backend)),),
            packed_bytes=weights.size_bytes,
            scratch_bytes=nest.scratch_bytes,
        )

    def _cycles(self, config: Settings) -> float:
        problem, cpu, core, m0 = self.problem, self.cpu, self.cpu.core, config["m0"]
        vectors = m0 // self._lanes
        # Each product loads its own vector, and each entry its k and its value.
        entry = 3 * vectors + 8.0 if core.loads_stall else (vectors + 2) / core.load_pipes
        if problem.k * m0 * DTYPES[problem.dtype].bytes > cpu.l1_bytes:
            entry = max(entry, vectors * cpu.vector_bytes / core.l2_bytes_per_cycle)
        block = self.computation.nonzero_weights * max(entry, core.latency)
        block += problem.n * core.tile_cycles
        # A transpose takes a shuffle for each doubling of the lanes.
        moves = self._lanes.bit_length() - 1 + core.sparse_vector_operations
        block += (problem.k + problem.n) * vectors * moves / core.pipes
        return block * ceil_divide(problem.rows.extent, m0)
