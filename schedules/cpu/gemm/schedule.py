"""The `contraction` schedule, for GEMM and convolution: its search space and default rule.

```text
for each block of B, kc by nc:              # cache blocking: nest.py
    for each register tile, m0 by n0:       # microkernel.py
        for each tap, and k in the block by k0:
            acc[m0, n0] += A[m0, k0] @ B[k0, n0]
```

A convolution is an implicit GEMM: M is its pixels, N its filters, and K its channels at each tap.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from statistics import fmean
from typing import Any

from tilewright.artifact.dtypes import DTYPES
from tilewright.ir.fields import BYTES
from tilewright.schedules.analysis import Axis, Computation
from tilewright.schedules.analysis.contraction import Contraction
from tilewright.schedules.analysis.extents import least
from tilewright.schedules.builder.integers import ceil_divide, power_of_two, round_up
from tilewright.schedules.cpu.base import CpuSchedule
from tilewright.schedules.cpu.gemm import cost
from tilewright.schedules.cpu.gemm.nest import Blocking
from tilewright.schedules.cpu.gemm.padded_rows import skipped_share
from tilewright.schedules.cpu.gemm.program import GemmProgram, can_be_native
from tilewright.schedules.cpu.mac import Mac, choose_mac, paired_mac
from tilewright.schedules.cpu.requantizing import with_float_requantization
from tilewright.schedules.gemm_variants import (
    LAYOUT_KNOBS,
    LHS_LAYOUT,
    RHS_LAYOUT,
    VARIANTS,
    canonical_layout,
)
from tilewright.schedules.program import Program
from tilewright.schedules.schedule import SWITCH, Knobs, Pinned, Settings, candidates

# With so few channels and filters in NCHW, `stencil` is up to 3 times faster.
_FEW_NCHW_CHANNELS = 32

# With so few channels in float16, `stencil` is up to 1.7 times faster on a modelled N1. It does not
# sum in parts, so it takes no more terms than a 3×3 window has.
_FEW_HALF_CHANNELS, _BRIEF_SUM = 16, 144

# A shorter block of K spends too long on setting up each tap and on its partial results.
_MIN_KC = 128

# Beyond this N, each row of A is used often enough to repay packing.
_PACK_LHS_COLUMNS = 32


def largest_block(sizes: Sequence[Any], room: int) -> int:
    """The largest of these block sizes that fits the room, or else the smallest."""
    sizes = [size for size in sizes if size]
    return max(size for size in sizes if size <= max(room, min(sizes)))


class CpuContraction(CpuSchedule[Contraction]):
    """GEMM and convolution.

    A convolution is an implicit GEMM. K is its channels or, for large patches of a planar photo, a
    patch's row. Its rows are pixels, each read in place through one pointer for each tap, and a
    pixel in the padding points at a row of zeros in the packed weights. So `native` is not offered
    where there is padding, nor for 8-bit types. A transposed convolution is one such product for
    each phase of its output, so no zeros are inserted in the input. It has [GEMM's
    keys](#gemms-variants), and these:

    - `nc`, `kc`: the N and K of the block of B that stays in L2. 0 is all of them. Only a float
      output of the accumulators' type can be blocked by `kc`.
    - `mc`: with 0, each tile of A stays in L1 and meets a whole block of B. Otherwise each tile of
      B meets so many rows. The rule does that where B outgrows half of L2, and A has at most 256
      rows or is packed.
    - `narrow_rhs`: packed weights keep their 8 or 16 bits where the instruction takes wider ones,
      and are widened as they are loaded. The default for up to 64 rows on x86. On NEON, for 8 rows
      of bytes, or 2 of float16 unless the core is in order.

    With at most 256 rows, the next block of weights is prefetched while this one is multiplied.

    A transposed RHS multiplies along K, as dot products. That is the default for N = 1, for a few
    long columns that would leave lanes empty, and for a transposed B with M of up to 3, which is
    then read in place. Called with plain weights and at most 24 rows, a float kernel usually reads
    them in place rather than packing them first. With more rows, each thread of a batched GEMM
    packs the matrices that it uses, a block at a time.

    - 8-bit types use `sdot` or `udot` on Armv8.2, `smmla` or `ummla` on Armv8.6, and on x86
      `vpdpbusd` or else `pmaddwd`. Armv8.0 uses `smull` and `sadalp`, or `smlal` in order or where
      weights have a zero point.
    - `float16` is computed as `float32`, or by `fmlal` on Armv8.6. With `accumulate = "float16"` it
      uses an 8-lane `fmla` from Armv8.2 on.
    - `bfloat16` uses `bfmmla` on Armv8.6, or `bfdot` for one row. They flush denormals, so an
      `exact` kernel is computed as `float32`, as on other CPUs.

    8-bit weights are always packed in the order that the instruction reads them. No instruction
    that could saturate is used. On images of up to 32 rows, an 8-bit tile skips most products that
    lie in the padding. Accumulating `float16` in `float32`, the default, takes twice the
    instructions that `accumulate = "float16"` does from Armv8.2 on.

    #### Sums in float16

    With `accumulate = "float16"`, a sum of over 128 terms is made in parts of up to 128, each from
    0. Up to 64 parts are added up in float16, and more in float32: on a Neoverse N1, widening a
    part takes six times as long as adding it.

    | Terms in a part | 32 | 64 | 128 | 256 | All |
    |---|---|---|---|---|---|
    | Relative error | 1.1e-3 | 1.1e-3 | 1.3e-3 | 1.6e-3 | 3.7e-3 |
    | Further vector operations | 3.1% | 1.6% | 0.8% | 0.4% | |

    The error is NumPy's, for 1,152 products of normal weights and rectified normal inputs.
    """

    name = "contraction"

    @staticmethod
    def match(computation: Computation) -> Contraction | None:
        problem = Contraction.of(computation, any_size=True)
        return problem.along_patch_rows() if problem and problem.suits_tiles else None

    @cached_property
    def _outer_mac(self) -> Mac:
        """The intrinsic of every config that does not use dot products."""
        return paired_mac(self.problem, self.backend) or choose_mac(self.problem, self.backend)

    @property
    def _is_float(self) -> bool:
        return self.problem.dtype != "int32"

    def is_preferred(self) -> bool:
        problem = self.problem
        has_window = problem.taps or len(problem.row_axes) > 1
        # A few channels suit `stencil`, unless one instruction multiplies them all at once.
        is_shallow = problem.k <= 4 and min(problem.k, self._outer_mac.k) == 1
        is_small = self._is_float and max(problem.k, problem.n) <= _FEW_NCHW_CHANNELS
        # In float16, finding a row of A at each tap takes about as long as its few products do.
        is_brief = problem.k <= _FEW_HALF_CHANNELS and problem.k * problem.tap_count <= _BRIEF_SUM
        is_shallow |= is_brief and self._outer_mac.dtype == "float16" and bool(problem.taps)
        suits_stencil = is_shallow or problem.n == 1 or (is_small and self._is_padded_nchw)
        return not (has_window and suits_stencil)

    @property
    def _is_padded_nchw(self) -> bool:
        """There, each tap of each row of A needs a pointer and a stride."""
        lhs = self.problem.lhs.access
        return bool(lhs.guards) and lhs.step(self.problem.k_axis) != 1

    def knobs(self) -> Knobs:
        vectors = (self._outer_mac.columns * count for count in (1, 2, 3, 4, 5, 6, 8, 12, 16))
        return {
            "variant": VARIANTS if can_be_native(self.problem) else VARIANTS[1:],
            "m0": (*range(1, 11), 12, 14, 16),
            "n0": tuple(sorted({1, 2, 3, 4, 8, 12, 16, *vectors})),
            "k0": (1, 2, 3, 4, 8, 16, 32),
            **LAYOUT_KNOBS,
            "narrow_rhs": SWITCH,
            "mc": (0, 32, 64, 128, 256),
            "nc": (0, 32, 64, 128, 256, 512, 1024, 2048),
            "kc": (0, 32, 64, 128, 256, 512, 1024),
        }

    def default(self, pinned: Pinned) -> Settings:
        problem, knobs = self.problem, self.knobs()
        is_dot = not self._is_float or cost.prefers_dot_products(problem, self._outer_mac, self.cpu)
        config = {"variant": self._default_variant(), **LHS_LAYOUT, **RHS_LAYOUT}
        config |= {"transpose_rhs": is_dot} | dict(pinned)
        config = {"k0": self._default_k0(config)} | config
        tiles = candidates({key: knobs[key] for key in ("m0", "n0")}, pinned)
        config = min((config | tile for tile in tiles), key=self._rank)
        core = self.cpu.core
        most = core.narrow_half_rhs_rows if self._is_float else core.narrow_rhs_rows
        is_narrow = cost.typical_m(problem) <= most
        config |= {"narrow_rhs": is_narrow and self._can_narrow(config)} | dict(pinned)
        config |= self._default_blocks(config, pinned)
        return {key: config[key] for key in knobs} | dict(pinned)

    def refusal(self, config: Settings) -> str | None:
        if config["k0"] % (k := self._outer_mac.k) and not self._outer_mac.is_paired:
            return f"config.k0 = {config['k0']}; accepted: a multiple of {k}, for this dtype"
        if self._mac(config).is_dot and config["n0"] > 16:
            return f"config.n0 = {config['n0']}; accepted: at most 16, with a transposed RHS"
        return None

    def waste(self, config: Settings) -> str | None:
        rows = self.problem.rows.longest
        return cost.tile_waste(self._mac(config), self.cpu, rows, self.problem.n, config)

    def canonical(self, config: Settings) -> Settings:
        problem = self.problem
        has_row_terms = bool(self._mac(config).b.zero_point)
        is_one_tile = config["m0"] >= problem.rows.longest
        layout = canonical_layout(config)
        return layout | {
            "mc": 0 if has_row_terms or is_one_tile else config["mc"],
            "transpose_rhs": layout["transpose_rhs"] or not self._is_float,
            "narrow_rhs": config["narrow_rhs"] and self._can_narrow(config),
            "nc": config["nc"] * (config["nc"] < problem.columns.longest),
            "kc": config["kc"]
            * (config["kc"] < problem.k_axis.longest and self._can_block_k(config)),
        }

    def build(self, config: Settings) -> Program:
        config, weights = self.canonical(config), self.computation.weights
        assert weights is not None
        mac, blocking = self._mac(config), self._blocking(config)
        stage = with_float_requantization(self.problem.stage, self.computation, self.cpu)
        problem = replace(self.problem, stage=stage)
        return GemmProgram(problem, self.backend, mac, blocking).program(config, weights)

    def microkernel(self, config: Settings) -> tuple[Mac, Blocking]:
        """For a schedule that has this product among its stages."""
        return self._mac(config), self._blocking(config)

    def _mac(self, config: Settings) -> Mac:
        if self._outer_mac.is_paired and config["k0"] % self._outer_mac.k == 0:
            return self._outer_mac
        is_native = config["variant"] == "native"
        is_dot = self.problem.has_k_contiguous_weights if is_native else config["transpose_rhs"]
        lanes = power_of_two(config["k0"]) if is_dot and config["k0"] > 1 else None
        return choose_mac(self.problem, self.backend, lanes)

    def _can_narrow(self, config: Settings) -> bool:
        return config["variant"] != "native" and self._mac(config).b.is_widened

    def _can_block_k(self, config: Settings) -> bool:
        """Between blocks of K, accumulators wait in the output, which must have their type."""
        mac = self._mac(config)
        is_own_type = mac.dtype == self.problem.stage.output.memory.dtype
        has_block = least(self.problem.k_axis.extent) > 0
        return self._is_float and is_own_type and has_block and not mac.is_dot

    def _blocking(self, config: Settings) -> Blocking:
        m0, n0, k0 = config["m0"], config["n0"], config["k0"]

        def even(axis: Axis, block: int, step: int) -> int:
            """Blocks of at most about `block`, all of nearly one size."""
            extent = axis.extent if axis.is_fixed else block
            return block and round_up(ceil_divide(extent, ceil_divide(extent, block)), step)

        nc = even(self.problem.columns, config["nc"], n0)
        kc = even(self.problem.k_axis, config["kc"], k0)
        return Blocking(m0, n0, k0, round_up(config["mc"], m0) or m0, nc, kc)

    def _default_variant(self) -> str:
        problem, mac = self.problem, self._outer_mac
        if (
            can_be_native(problem)
            and problem.has_k_contiguous_weights
            and problem.rows.longest <= 3
        ):
            return "native"
        # A is packed once for all of B's tiles if it must be converted, which a broadcast from
        # memory cannot do, or if each element takes a pointer and a stride, or a shuffle.
        is_reused = problem.n > _PACK_LHS_COLUMNS or (self._is_padded_nchw and not self._is_float)
        if mac.a.is_converted and (is_reused or not self.cpu.core.multiplies_by_lane):
            return "reshaped"
        is_scattered = mac.rows > 1 or self._is_padded_nchw
        is_ragged = problem.taps and problem.k < mac.k * 2
        return "reshaped" if (is_scattered and is_reused) or is_ragged else "reshaped_rhs"

    def _default_k0(self, config: Settings) -> int:
        mac = self._mac(config | {"k0": self.knobs()["k0"][-1]})  # with the widest dot product
        if mac.is_dot or mac.rows > 1:
            return mac.k
        k0, k = cost.default_k0(mac, self.cpu), self.problem.k
        if k <= k0 // 2:
            return max(power_of_two(k), mac.k)
        # A short K is better as a loop of half iterations than as whole ones and a tail.
        return k0 // 2 if k0 == 16 and k < 64 and k % 16 == 8 else k0

    def _default_blocks(self, config: Settings, pinned: Pinned) -> Settings:
        problem, cpu, mac = self.problem, self.cpu, self._mac(config)
        rows, knobs, half = cost.typical_m(problem), self.knobs(), cpu.l2_bytes // 2
        a_bytes, b_bytes = (DTYPES[o.dtype].bytes * problem.tap_count for o in (mac.a, mac.b))
        if problem.rows.longest <= config["m0"]:
            return {"mc": 0, "nc": 0, "kc": 0}

        def block(key: str, room: int, extent: int) -> int:
            return pinned.get(key, 0 if extent <= room else largest_block(knobs[key], room))

        def k_block(room: int) -> int:
            return block("kc", room, problem.k) if self._can_block_k(config) else 0

        is_large = problem.k * problem.n * b_bytes > half
        is_packed = config["variant"] == "reshaped"
        if is_large and (rows <= cpu.core.streaming_rows or is_packed) and not mac.b.zero_point:
            # A stays in half of L2, where it is packed only once, and B passes it a tile at a time.
            # In place, its taps overlap. Blocks for the most rows cost fewer ones nothing.
            rows = max(rows, min(problem.rows.longest, cpu.core.streaming_rows))
            if not is_packed:
                a_bytes = DTYPES[mac.a.dtype].bytes * min(problem.tap_count, 2)
                if cpu.core.unpacked_lhs_rows:
                    rows, half = min(rows, cpu.core.unpacked_lhs_rows), half // 2
            room = half // (min(rows, cpu.core.streaming_rows) * a_bytes)
            if not cpu.core.streams_rhs_from_l2:
                room = min(room, cpu.l1_bytes // 2 // (config["n0"] * b_bytes))
            kc = k_block(max(room, _MIN_KC))
            most = min(half // ((kc or problem.k) * a_bytes), power_of_two(rows))
            return {"mc": largest_block(knobs["mc"], most), "nc": 0, "kc": kc}
        # A tile of A, m0 by kc, stays in half of L1 while a block of B, kc by nc, streams past it
        # from half of L2.
        kc = k_block(max(cpu.l1_bytes // 2 // (config["m0"] * a_bytes), _MIN_KC))
        nc = block("nc", half // ((kc or problem.k) * b_bytes), problem.n)
        return {"mc": 0, "nc": nc, "kc": kc}

    def default_cycles(self) -> float:
        """The estimate that Winograd has to beat."""
        problem, cycles = self.problem, self._cycles(self.default({}))
        return cost.with_nchw_reads(problem, self.cpu, cycles) if self._is_padded_nchw else cycles

    def _cycles(self, config: Settings) -> float:
        """At the typical M, by the mean cost of a row."""
        problem, mac, rows = self.problem, self._mac(config), cost.typical_m(self.problem)
        sizes = problem.n, problem.k * problem.tap_count
        samples, counts = cost.sampled_m(problem), [cost.gemm_cycles]
        if problem.has_fixed_weights and len(samples) > 1:
            counts.append(cost.waiting_cycles)
        return fmean(
            sum(count(mac, self.cpu, m, *sizes, config) for count in counts) * (rows / m)
            for m in samples
        )

    @cached_property
    def _epilogue_registers(self) -> int:
        """For requantization's constants and results, and more for any steps after it."""
        value = self.problem.stage.value
        is_fused = any(term.dtype in BYTES for term in value.nodes() if term is not value)
        return 16 if is_fused else 12

    def _rank(self, config: Settings) -> tuple[bool, bool, float]:
        cycles, tile = self._cycles(config), (self.problem, self.cpu, config["n0"])
        if not self._is_float:
            cycles *= 1 - skipped_share(self.problem, self._mac(config), config["m0"])
            cycles += cost.requantize_cycles(*tile) + cost.pointer_cycles(*tile)
            cycles += cost.spill_cycles(*tile, config["m0"], self._epilogue_registers)
        return bool(self.refusal(config)), bool(self.waste(config)), cycles
