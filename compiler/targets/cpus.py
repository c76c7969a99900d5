"""The CPUs that `--target` can name, and the facts about each that schedules use.

Where a core is sold with a choice of cache sizes, the table has a small, common one: blocking for
too small a cache costs less than blocking for too large a one. Where cores share an L2, as Apple's
and Qualcomm's do, it has the least that falls to each. Features are those of LLVM's processors.
"""

from dataclasses import dataclass
from typing import Literal

from tilewright.targets.cores import (
    AVX2,
    AVX512,
    NEON,
    NEON_IN_ORDER,
    NEON_IN_ORDER_V9,
    NEON_WIDE,
    SSE,
    Core,
)
from tilewright.targets.matrix_units import APPLE, APPLE_TWO_CLUSTERS, ARM, MatrixUnit

KB = 1024

LINE_BYTES = 64
"""Of a cache line, on every CPU below but Apple's, where it is 128."""

ARMV8_2 = frozenset({"dotprod", "fullfp16"})
ARMV8_6 = ARMV8_2 | {"bf16", "fp16fml", "i8mm"}
SME = ARMV8_6 | {"sme"}
SME2 = SME | {"sme2"}
X86_V2 = frozenset({"sse3", "ssse3", "sse4.1", "sse4.2"})
X86_V3 = X86_V2 | {"avx", "avx2", "fma", "f16c"}
X86_V4 = X86_V3 | {"avx512f", "avx512bw", "avx512dq", "avx512vl"}
X86_VNNI = X86_V4 | {"avx512vnni"}


@dataclass(frozen=True)
class Cpu:
    name: str
    """As `--target` takes it."""
    arch: Literal["aarch64", "x86_64"]
    features: frozenset[str]
    """LLVM's names for all that generated code may use beyond Armv8.0 NEON or SSE2."""
    tune: str
    """The LLVM processor that instructions are ordered for. It enables no instruction."""
    l1_bytes: int
    l2_bytes: int
    core: Core
    matrix_unit: MatrixUnit = ARM
    """Only counts with the feature `sme`."""

    @property
    def vector_bytes(self) -> int:
        return 64 if "avx512f" in self.features else 32 if "avx2" in self.features else 16

    @property
    def registers(self) -> int:
        return 32 if self.arch == "aarch64" or "avx512f" in self.features else 16


def _arm(
    name: str,
    features: frozenset[str],
    l1: int,
    l2: int,
    core: Core = NEON,
    tune: str = "",
    unit: MatrixUnit = ARM,
) -> Cpu:
    return Cpu(f"aarch64:{name}", "aarch64", features, tune or name, l1 * KB, l2 * KB, core, unit)


def _x86(name: str, features: frozenset[str], l1: int, l2: int) -> Cpu:
    core = AVX512 if "avx512f" in features else AVX2 if "avx2" in features else SSE
    return Cpu(f"x86-64:{name}", "x86_64", features, name, l1 * KB, l2 * KB, core)


CPUS = {
    cpu.name: cpu
    for cpu in (
        Cpu("aarch64", "aarch64", frozenset(), "generic", 32 * KB, 256 * KB, NEON),
        _arm("cortex-a53", frozenset(), 32, 256, NEON_IN_ORDER),
        _arm("cortex-a55", ARMV8_2, 32, 128, NEON_IN_ORDER),
        _arm("cortex-a72", frozenset(), 32, 512),
        _arm("cortex-a73", frozenset(), 32, 512),
        _arm("cortex-a75", frozenset({"fullfp16"}), 64, 256),  # the dot product came with r2
        _arm("cortex-a76", ARMV8_2, 64, 256),
        _arm("cortex-a77", ARMV8_2, 64, 256),
        _arm("cortex-a78", ARMV8_2, 32, 256),
        _arm("cortex-a510", ARMV8_6, 32, 128, NEON_IN_ORDER_V9),
        _arm("cortex-a520", ARMV8_6, 32, 128, NEON_IN_ORDER_V9),
        _arm("cortex-a710", ARMV8_6, 32, 256),
        _arm("cortex-a715", ARMV8_6, 32, 256),
        _arm("cortex-a720", ARMV8_6, 32, 256),
        _arm("cortex-a725", ARMV8_6, 32, 256),
        _arm("cortex-x1", ARMV8_2, 64, 512, NEON_WIDE),
        _arm("cortex-x2", ARMV8_6, 64, 512, NEON_WIDE),
        _arm("cortex-x3", ARMV8_6, 64, 512, NEON_WIDE),
        _arm("cortex-x4", ARMV8_6, 64, 1024, NEON_WIDE),
        _arm("cortex-x925", ARMV8_6, 64, 2048, NEON_WIDE),
        _arm("c1-pro", SME2, 32, 256),
        _arm("c1-premium", SME2, 64, 1024, NEON_WIDE),
        _arm("c1-ultra", SME2, 128, 2048, NEON_WIDE),
        _arm("neoverse-n1", ARMV8_2, 64, 1024),
        _arm("neoverse-n2", ARMV8_6, 64, 512),
        _arm("neoverse-n3", ARMV8_6, 32, 512),
        _arm("neoverse-v1", ARMV8_6, 64, 1024, NEON_WIDE),
        _arm("neoverse-v2", ARMV8_6, 64, 1024, NEON_WIDE),
        _arm("neoverse-v3", ARMV8_6, 64, 2048, NEON_WIDE),
        # LLVM's tuning for Oryon also turns on instructions that no feature here stands for.
        _arm("oryon", ARMV8_6, 96, 2048, NEON_WIDE, tune="neoverse-v2"),
        _arm("oryon-3", SME, 96, 2048, NEON_WIDE, tune="neoverse-v2"),
        _arm("apple-m1", ARMV8_6 - {"bf16", "i8mm"}, 128, 3072, NEON_WIDE, tune="apple-a14"),
        _arm("apple-m2", ARMV8_6, 128, 4096, NEON_WIDE, tune="apple-a15"),
        _arm("apple-m3", ARMV8_6, 128, 2560, NEON_WIDE, tune="apple-a16"),
        _arm("apple-m4", SME2, 128, 2560, NEON_WIDE, unit=APPLE),
        _arm("apple-m4-pro", SME2, 128, 2560, NEON_WIDE, "apple-m4", APPLE_TWO_CLUSTERS),
        _arm("apple-m5", SME2, 128, 2560, NEON_WIDE, "apple-m4", APPLE),
        Cpu("x86-64", "x86_64", frozenset(), "generic", 32 * KB, 256 * KB, SSE),
        _x86("x86-64-v2", X86_V2, 32, 256),
        _x86("x86-64-v3", X86_V3, 32, 256),
        _x86("x86-64-v4", X86_V4, 32, 1024),
        _x86("haswell", X86_V3, 32, 256),
        _x86("skylake", X86_V3, 32, 256),
        _x86("alderlake", X86_V3 | {"avxvnni"}, 48, 1280),
        _x86("skylake-avx512", X86_V4, 32, 1024),
        _x86("icelake-server", X86_VNNI, 48, 1280),
        _x86("sapphirerapids", X86_VNNI, 48, 2048),
        _x86("znver2", X86_V3, 32, 512),
        _x86("znver3", X86_V3, 32, 512),
        _x86("znver4", X86_VNNI, 32, 1024),
        _x86("znver5", X86_VNNI, 48, 1024),
    )
}
