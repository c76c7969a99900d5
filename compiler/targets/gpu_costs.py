"""The constants of the OpenCL cost models and default rules, and where each came from."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class GpuCosts:
    """For `opencl.gemm.local_cost` and `opencl.winograd.cost`. Times are in cycles.

    The defaults are an H100's. Those from `local_read` to `partial_sum` are a least-squares fit to
    3000 timings of 166 shapes, which it met to about 9%. Neither the timings nor the script were
    kept. `benchmarks/gpu_costs.py` makes such a fit to the pools of `benchmarks/tuning/data`, which
    have too few shapes to replace these values.
    """

    # A compute unit, by NVIDIA's figures for compute capability 9.0.
    unit_lanes: int = 128
    """Work-items for which it issues an instruction in a cycle."""
    unit_registers: int = 65536
    unit_local_bytes: int = 227 * 1024
    reserved_local_bytes: int = 1024
    """What the driver keeps of that for each work-group."""

    launch: float = 8400
    """4.6 µs. The device spends 2.2 µs on a launch, and the host's driver about twice that."""

    # Instructions that a work-item issues, where a multiply-add is 1.
    local_read: float = 2
    global_load: float = 9.5
    padded_load: float = 15
    """More for a load from a padded image, which tests its bounds."""
    slice_sum: float = 7.7
    """For each accumulator, if the slices must be added up."""
    epilogue: float = 30
    """For each accumulator."""
    scalar_epilogue: float = 85
    """The same, where N does not allow vector stores."""
    dot: float = 1.6
    """More for a dot product of bytes than for a multiply-add."""
    second_buffer: float = 0.1
    """The share that double buffering adds: its addresses cost more than the barrier it saves."""

    # The latency of a work-group that has a unit to itself.
    instruction_latency: float = 0.75
    iteration_latency: float = 430
    slice_latency: float = 60

    # What a unit waits for global memory.
    staged_element: float = 0.136
    unused_element: float = 0.033
    """For one that shares a cache line with those staged."""
    partial_sum: float = 0.19
    """For each that split-K's second launch adds."""

    # Winograd. The rates are an H100's, and the test's share an H200's. The timings were not kept.
    transform_bytes: float = 17
    """What a unit moves in a cycle in a transform."""
    gemm_bytes: float = 10
    """What it moves in a cycle for the batched GEMM."""
    outlier_test: float = 0.1
    """The share that the test for outliers adds to the transforms' time."""


@dataclass(frozen=True)
class GpuPipes:
    """One unit of a phone's GPU, for the rules and the simulator. It reads a cache line a cycle."""

    multiply_adds: int
    """Of 32 bits, in a cycle. A dot product of four bytes counts as one."""
    slow_operations: int
    """Shifts, logic and products of integers, in a cycle."""
    items: int
    """The work-items that it holds, if each has at most `few_registers`."""
    few_registers: int
    memory_bytes: float
    """Its share of what memory moves in a cycle: an estimate, from typical chips."""
    texels: float = 4
    """Of 16 bytes, in a cycle: half of Mesa's rate for narrow ones, which is an estimate."""
    pairs_halves: bool = True
    """Whether an instruction takes two halves from one register. Adreno unpacks a loaded word into
    two short registers, and issues an instruction for each."""
    register_step: int = 32
    """A work-item's registers are rounded up to a multiple of this."""
    shares_pipe: bool = False
    """Whether all arithmetic takes slots from the multiply-adds. Else it runs beside them."""

    # Estimates, the same for all.
    launch: int = 9000
    """About 10 µs."""
    issue: int = 4
    """Cycles between two instructions of a warp."""
    wait: int = 100
    """Cycles for which a warp waits for a load."""


# Multiply-adds are from Mesa's `pan_model.c`, and the quarter rate from `bifrost_compile.c`. Mesa
# has no rate for Bifrost, which is taken as three engines of 8 lanes. The work-items are estimates.
BIFROST = GpuPipes(24, 24, items=768, few_registers=32, memory_bytes=4, texels=1, shares_pipe=True)
VALHALL_32 = GpuPipes(32, 8, items=1024, few_registers=32, memory_bytes=3.5, texels=2)
VALHALL_64 = GpuPipes(64, 16, items=2048, few_registers=32, memory_bytes=6)
FIFTH_GENERATION = GpuPipes(128, 32, items=2048, few_registers=32, memory_bytes=6)

# Mesa's `freedreno_devices.py` gives 16 waves, and 64 or 96 vectors of registers for each two.
ADRENO_660 = GpuPipes(
    128,
    128,
    items=1024,
    few_registers=32,
    memory_bytes=7,
    register_step=4,
    pairs_halves=False,
    shares_pipe=True,
)
ADRENO_740 = replace(ADRENO_660, few_registers=48, memory_bytes=6)


@dataclass(frozen=True)
class GpuThresholds:
    """Where the default rules change their choice. No derivation of these was recorded.
    `max_streamed_tiles` and `dot_outputs` are known to have been chosen on an H100."""

    max_unpacked_rows: int = 256
    """Up to this M, B is read too few times to repay a launch that packs it."""
    max_streamed_tiles: int = 4
    """Rows of tiles, each of which reads B again, beyond which `local` beats `registers`."""
    stem_outputs: int = 16
    """Outputs for each resident work-item from which `stencil` beats a GEMM over few channels."""
    dot_outputs: int = 8
    """Outputs for each resident work-item from which a stencil's dot products pay."""
    wide_transform_bytes: int = 16 << 20
    """Winograd's scratch, beyond which the transforms have work-items to spare for vectors."""
    min_shared_taps: int = 32
    """Below it, a work-item's own loop over a window ends sooner than two barriers would."""
    launch_taps: int = 48
    """Taps of one work-item's reduction that take about as long as a second launch."""
    launch_scan_iterations: int = 8
    """Iterations of a scan that take about as long as a second launch."""
