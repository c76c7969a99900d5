"""The OpenCL devices that `--target` can name, and the facts about each that schedules use."""

from dataclasses import dataclass, replace

from tilewright.targets.gpu_costs import (
    ADRENO_660,
    ADRENO_740,
    BIFROST,
    FIFTH_GENERATION,
    VALHALL_32,
    VALHALL_64,
    GpuCosts,
    GpuPipes,
    GpuThresholds,
)

KB = 1024


@dataclass(frozen=True, kw_only=True)
class Gpu:
    """Only the two limits decide what can run. The other facts guide the choice of code."""

    name: str
    """As `--target` takes it."""
    max_group_size: int = 256
    local_bytes: int = 32 * KB
    """The most local memory of a work-group."""
    units: int
    """Compute units: the cores that work-groups are dealt out to."""
    resident_items: int
    """About how many work-items it takes to keep the whole device busy."""
    warp_size: int
    pipes: GpuPipes | None = None
    """For the rules of a GPU that multiplies straight from global memory."""

    # These defaults describe a phone's GPU. None has been measured.
    is_mobile: bool = True
    """Whether `--device model` has a GPU like it."""
    safe_group_size: int = 128
    """The largest work-group that a kernel can have whatever its registers, and so the largest in a
    default config. It is Mesa's limit on a Mali-G57 for a kernel with over 32."""
    registers: int = 64
    """The 32-bit registers that one work-item can have."""
    usual_group: int = 64
    """The size of a work-group whose items share nothing."""
    cache_line_bytes: int = 64
    """What the first cache serves in one step."""
    sector_bytes: int = 64
    """The part of a line that moves as one. A write of less must be merged with what is there."""
    max_unrolled_taps: int = 27
    """The largest window that a stencil unrolls by default: here 3×3×3."""
    local_memory_beats_cache: bool = False
    """Whether a GEMM gains by staging operands in local memory. Mali's is ordinary cached memory.
    Having dedicated local memory, as Adreno does, is necessary but not enough."""
    coalesces_scalars: bool = False
    """Whether neighbouring work-items' scalar accesses are as fast as one work-item's vector."""
    needs_alignment: bool = False
    """Whether a vector that is not known to be aligned is moved one element at a time."""
    has_byte_permute: bool = False
    """Whether one instruction picks any four bytes of two words, as PTX's `prmt` does."""
    has_fast_integers: bool = False
    """Whether shifts, logic and products of integers are so fast that none is worth avoiding."""
    has_fast_fma: bool = False
    """Whether `fma`, which rounds once, beats a product of integers. Adreno emulates it."""
    has_half: bool = True
    """Whether it has `cl_khr_fp16`, at twice the rate of float32."""
    has_textures: bool = True
    """Whether images are read through a pipe of their own, beside that for loads and stores."""
    has_signed_dot: bool = True
    """Whether both operands of its dot product of bytes can be signed. Else only one can."""

    # These defaults are NVIDIA's. Elsewhere they only rank configs of the `local` schedule, which
    # is no default there, and place a few thresholds.
    local_banks: int = 32
    """Of local memory, each a word wide."""
    costs: GpuCosts = GpuCosts()  # noqa: RUF009 (frozen)
    thresholds: GpuThresholds = GpuThresholds()  # noqa: RUF009 (frozen)


def _mali(model: str, units: int, warp_size: int, pipes: GpuPipes) -> Gpu:
    """`units` is a typical chip's. A kernel with over 32 registers has half the work-items."""
    return Gpu(
        name=f"opencl:mali-{model}",
        units=units,
        resident_items=units * pipes.items // 2,
        warp_size=warp_size,
        pipes=pipes,
        has_fast_fma=True,
    )


def _adreno(name: str, processors: int, pipes: GpuPipes) -> Gpu:
    """From Mesa's `freedreno_devices.py` and `ir3`. A unit is half of a shader processor."""
    return Gpu(
        name=f"opencl:{name}",
        units=2 * processors,
        resident_items=processors * pipes.items,
        warp_size=64,
        pipes=pipes,
        registers=192,  # 48 vectors of 4
        has_signed_dot=False,  # until the 750
    )


# Limits that every current device meets, and the size of a phone's GPU.
_GENERIC = replace(
    _mali("g57", 8, 16, VALHALL_32),
    name="opencl",
    max_group_size=128,
    local_bytes=16 * KB,
    has_fast_fma=False,
    has_half=False,
    has_textures=False,
)

_H100 = Gpu(
    name="opencl:nvidia",
    max_group_size=256,  # the driver allows more, but not always to a kernel with many registers
    local_bytes=48 * KB,
    units=132,
    resident_items=132 * 512,  # what a unit's registers hold, if each work-item has 128
    is_mobile=False,
    warp_size=32,
    safe_group_size=256,
    registers=255,
    cache_line_bytes=128,
    sector_bytes=32,
    usual_group=128,
    max_unrolled_taps=49,  # 7×7
    local_memory_beats_cache=True,
    coalesces_scalars=True,
    needs_alignment=True,
    has_byte_permute=True,
    has_fast_integers=True,
    has_half=False,
    has_textures=False,
)

GPUS = {
    gpu.name: gpu
    for gpu in (
        _GENERIC,
        _mali("g52", 2, 8, BIFROST),
        _mali("g57", 4, 16, VALHALL_32),
        _mali("g76", 10, 8, BIFROST),
        _mali("g77", 9, 16, VALHALL_32),
        _mali("g78", 14, 16, VALHALL_32),
        _mali("g610", 4, 16, VALHALL_64),
        _mali("g710", 10, 16, VALHALL_64),
        _mali("g720", 7, 16, FIFTH_GENERATION),
        _adreno("adreno", 3, ADRENO_660),  # any Adreno: the smaller of the two
        _adreno("adreno-660", 3, ADRENO_660),
        _adreno("adreno-740", 6, ADRENO_740),
        _H100,
    )
}
