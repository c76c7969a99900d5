"""The functions of the `contraction` schedule: to pack weights, and to run with or without that."""

from dataclasses import replace
from math import gcd

from tilewright.artifact.dtypes import DTYPES
from tilewright.ir.dim import as_dim
from tilewright.ops.base.packing import Packing
from tilewright.schedules.analysis.computation import Weights
from tilewright.schedules.analysis.contraction import Contraction
from tilewright.schedules.analysis.extents import is_bounded, least
from tilewright.schedules.builder.integers import ceil_divide, larger, round_up
from tilewright.schedules.builder.ir_builder import IRBuilder
from tilewright.schedules.cpu.backend import CpuBackend
from tilewright.schedules.cpu.gemm.cost import typical_m
from tilewright.schedules.cpu.gemm.nest import Blocking, GemmNest
from tilewright.schedules.cpu.gemm.packing import OnTheFlyWeights, PackedWeights
from tilewright.schedules.cpu.gemm.prefetch import Prefetcher
from tilewright.schedules.cpu.mac import Mac, choose_mac
from tilewright.schedules.cpu.movement import copying_program
from tilewright.schedules.gemm_variants import lhs_packing, rhs_packing
from tilewright.schedules.program import Program, Window
from tilewright.schedules.schedule import Settings

# Enough rows to share evenly between eight threads.
_MANY_ROWS = 192
# So many tiles of rows fetch a block with one prefetch an iteration. A second costs 3% on Zen 3.
_SHARING_TILES = 6


def can_be_native(problem: Contraction) -> bool:
    """Packed weights also hold the terms for zero points, and the row that stands for padding."""
    return problem.dtype != "int32" and not problem.lhs.access.guards


class GemmProgram:
    def __init__(
        self, problem: Contraction, backend: CpuBackend, mac: Mac, blocking: Blocking
    ) -> None:
        self._problem, self._backend, self._mac, self._blocking = problem, backend, mac, blocking

    def program(self, config: Settings, weights: Weights) -> Program:
        problem, backend, mac, blocking = self._problem, self._backend, self._mac, self._blocking
        k = problem.k_axis.extent
        depth = k if isinstance(k, int) else round_up(k, blocking.k0)
        packing, lhs = rhs_packing(config, depth), lhs_packing(config, blocking.kc or depth)
        steps = {**dict.fromkeys(problem.outer, 1), problem.rows: blocking.m0}
        # Threads that share out the columns would each pack all of A, or sum its rows.
        if not (lhs or mac.b.zero_point) or least(problem.rows.extent) < max(problem.n, _MANY_ROWS):
            steps[problem.columns] = blocking.n0
        window = Window.over(steps, backend.index_dtype)
        if packing is None:
            nest = GemmNest(IRBuilder(backend), problem, mac, blocking)
            return copying_program(weights, backend, window, nest.function("run", window))
        packed = PackedWeights(problem, mac, packing, config["narrow_rhs"])
        prefetcher = self._prefetcher(packed)
        nest = GemmNest(IRBuilder(backend), problem, mac, blocking, packed, lhs, prefetcher)
        is_wanted, unpacked = problem.rows.extent <= backend.cpu.core.pack_rhs_rows, None
        has_many_rows = typical_m(problem) > backend.cpu.core.pack_rhs_rows
        if problem.weight_groups and has_many_rows and is_bounded(problem.rows.extent):
            is_wanted = False
        if can_be_native(problem) and as_dim(is_wanted):
            unpacked = self._in_place()
        elif can_be_native(problem) and problem.weight_groups:
            is_wanted, unpacked = True, self._packing_on_the_fly(packing, lhs)
        return Program(
            window,
            run=(nest.function("run", window),),
            pack=(packed.pack(IRBuilder(backend)),),
            run_unpacked=(unpacked.function("unpacked", window),) if unpacked else (),
            unpacked_when=is_wanted,
            packed_bytes=packed.size_bytes,
            scratch_bytes=larger(nest.scratch_bytes, unpacked.scratch_bytes if unpacked else 0),
        )

    def _packing_on_the_fly(self, packing: Packing, lhs: Packing | None) -> GemmNest:
        """Each thread packs the matrices of a batch that it uses, while they are in its cache."""
        problem, mac, blocking = self._problem, self._mac, self._blocking
        column_bytes = problem.k * problem.tap_count * DTYPES[mac.b.dtype].bytes
        # The columns that fill a quarter of L2.
        room = max(self._backend.cpu.l2_bytes // 4 // column_bytes, 1)
        blocking = replace(blocking, nc=round_up(min(room, problem.n), blocking.n0))
        weights = OnTheFlyWeights(problem, mac, packing, blocking.nc)
        return GemmNest(IRBuilder(self._backend), problem, mac, blocking, weights, lhs)

    def _prefetcher(self, weights: PackedWeights) -> Prefetcher | None:
        problem, blocking = self._problem, self._blocking
        rows, core = typical_m(problem), self._backend.cpu.core
        has_blocks = blocking.nc or blocking.kc or blocking.mc > blocking.m0
        is_streamed = blocking.m0 < rows <= core.streaming_rows
        is_regular = weights.packing.group == 1 and problem.has_fixed_weights
        if not (has_blocks and is_streamed and is_regular):
            return None
        if least(problem.rows.extent) <= 2 * blocking.m0 and not problem.rows.is_fixed:
            rows = max(rows, min(problem.rows.longest, _SHARING_TILES * blocking.m0))
            return Prefetcher(
                weights, blocking.m0, blocking.k0, ceil_divide(rows, blocking.m0), may_be_few=True
            )
        if weights.padding_terms:  # the first and last rows of the image skip some of a block
            rows = max(rows - 2 * problem.row_axes[-1].extent, 1)
        return Prefetcher(weights, blocking.m0, blocking.k0, ceil_divide(rows, blocking.m0))

    def _in_place(self) -> GemmNest | None:
        """Reads plain weights, within the window of the function that reads packed ones."""
        problem, backend, mac, blocking = self._problem, self._backend, self._mac, self._blocking
        if problem.has_k_contiguous_weights and not mac.is_dot:
            if problem.lhs.access.step(problem.k_axis) != 1:
                return None
            # Eight dot products at a time, in tiles that divide the others.
            mac, m0 = choose_mac(problem, backend, dot_lanes=mac.columns), gcd(blocking.m0, 2)
            blocking = Blocking(m0, gcd(blocking.n0, 8 // m0), mac.k, m0, 0, 0)
        elif mac.is_dot and not problem.has_k_contiguous_weights:
            return None
        return GemmNest(IRBuilder(backend), problem, mac, blocking)
