"""The processors that `--target` can name.

Where a core is sold with a choice of cache sizes, the table has a small, common one: blocking for
too small a cache costs less than blocking for too large a one.
"""

from dataclasses import replace

from tilewright.targets.model import Cpu, Gpu

KB = 1024

ARMV8_2 = frozenset({"dotprod", "fullfp16"})
ARMV8_6 = ARMV8_2 | {"fp16fml", "i8mm"}
X86_V2 = frozenset({"sse3", "ssse3", "sse4.1", "sse4.2"})
X86_V3 = X86_V2 | {"avx", "avx2", "fma", "f16c"}
X86_V4 = X86_V3 | {"avx512f", "avx512bw", "avx512dq", "avx512vl"}
X86_VNNI = X86_V4 | {"avx512vnni"}


def _arm(core: str, features: frozenset[str], l1: int, l2: int) -> Cpu:
    return Cpu(f"aarch64:{core}", "aarch64", features, core, l1 * KB, l2 * KB)


def _x86(core: str, features: frozenset[str], l1: int, l2: int) -> Cpu:
    return Cpu(f"x86-64:{core}", "x86_64", features, core, l1 * KB, l2 * KB)


CPUS = {
    cpu.name: cpu
    for cpu in (
        Cpu("aarch64", "aarch64", frozenset(), "generic", 32 * KB, 256 * KB),
        replace(_arm("cortex-a53", frozenset(), 32, 256), loads_stall=True),
        replace(_arm("cortex-a55", ARMV8_2, 32, 128), loads_stall=True),
        _arm("cortex-a72", frozenset(), 32, 512),
        _arm("cortex-a73", frozenset(), 32, 512),
        _arm("cortex-a76", ARMV8_2, 64, 256),
        _arm("cortex-a78", ARMV8_2, 32, 256),
        _arm("cortex-a510", ARMV8_6, 32, 128),
        _arm("cortex-a710", ARMV8_6, 32, 256),
        _arm("cortex-x1", ARMV8_2, 64, 512),
        _arm("neoverse-n1", ARMV8_2, 64, 1024),
        _arm("neoverse-n2", ARMV8_6, 64, 512),
        _arm("neoverse-v1", ARMV8_6, 64, 1024),
        _arm("neoverse-v2", ARMV8_6, 64, 1024),
        Cpu("x86-64", "x86_64", frozenset(), "generic", 32 * KB, 256 * KB),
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


def _mobile(name: str, units: int, items_per_unit: int) -> Gpu:
    """From published figures, unmeasured. A Mali work-item has at most 64 registers."""
    return Gpu(f"opencl:{name}", 256, 32 * KB, False, units * items_per_unit, 64, 64, units, False)


GPUS = {
    gpu.name: gpu
    for gpu in (
        # Limits that every current device meets.
        Gpu("opencl", 128, 16 * KB, False, 4096, 64, 64, 8, False),
        replace(_mobile("mali-g76", 10, 384), packs_lhs=True),
        _mobile("mali-g77", 9, 512),
        _mobile("mali-g78", 14, 512),
        _mobile("mali-g710", 10, 1024),
        _mobile("adreno", 4, 2048),
        # An H100. Its driver allows larger groups, but not always to a kernel with many registers.
        Gpu("opencl:nvidia", 256, 48 * KB, True, 132 * 512, 255, 128, 132, True),
    )
}
