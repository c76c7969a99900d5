"""The modelled cycles of a launch: a fixed cost, and the longest of the bounds on its work."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from math import ceil, prod
from statistics import fmean

from tilewright.errors import Error
from tilewright.measure.simulator.gpu import nir
from tilewright.measure.simulator.gpu.interpreter import TEXTURE_READS, Access, Interpreter
from tilewright.measure.simulator.gpu.mesa import compile_source
from tilewright.measure.simulator.gpu.recorder import Launch, Memory
from tilewright.measure.simulator.gpu.sampling import BLOCK_BYTES, SAMPLED_ITEMS, Sample
from tilewright.measure.simulator.gpu.shaders import Shader
from tilewright.targets.cpus import LINE_BYTES
from tilewright.targets.simulated_gpus import SimulatedGpu

_NARROW_TEXEL_BYTES = 8
_SPILL_BYTES = 8  # for a lane, on average: they are of one to four registers
# Where the driver picks the group, it is taken to pick the best of these.
_GROUPS = ((64, 1), (16, 4), (4, 16), (1, 64))


class GroupTooLarge(Error):
    """A device would refuse the launch."""


@dataclass(frozen=True)
class Timing:
    shader: Shader
    overhead: float
    bounds: dict[str, float]
    """Cycles for each pipe of the busiest core, for its warps' `latency`, and for `bandwidth`."""

    @property
    def bound(self) -> str:
        return max(self.bounds, key=self.bounds.__getitem__)

    @property
    def cycles(self) -> float:
        return self.overhead + self.bounds[self.bound]


def time_regions(
    regions: Sequence[Sequence[Launch]], gpu: SimulatedGpu, sampled_items: int = SAMPLED_ITEMS
) -> list[list[Timing]]:
    """A launch in which many warps leave early needs more `sampled_items` than most."""
    launches, kernels = [launch for region in regions for launch in region], defaultdict(set)
    for launch in launches:
        kernels[launch.source].add(launch.kernel)
    timings: dict[Launch, Timing] = {}
    for launch in dict.fromkeys(launches):
        only = tuple(sorted(kernels[launch.source]))
        shader = compile_source(gpu, launch.source, launch.options, only)[launch.kernel]
        groups = [launch.group] if launch.group else _GROUPS
        choices = (_time(replace(launch, group=x), shader, gpu, sampled_items) for x in groups)
        timings[launch] = min(choices, key=lambda timing: timing.cycles)
    return [[timings[launch] for launch in region] for region in regions]


def _time(launch: Launch, shader: Shader, gpu: SimulatedGpu, sampled_items: int) -> Timing:
    if prod(launch.group) > shader.group_limit:
        raise GroupTooLarge(
            f"{shader.name} asks for groups of {prod(launch.group)}, but with its "
            f"{shader.registers} registers {gpu.name} takes at most {shader.group_limit}"
        )
    sample = Sample(launch, gpu.lanes, shader.function.offsets, shader.pushed_at, sampled_items)
    run, warps = Interpreter(shader.function, sample), sample.groups * sample.group_warps
    counts: dict[str, float] = defaultdict(float)  # of an average warp
    for block, own in shader.blocks.items():
        for key, number in own.items():
            counts[key] += number * run.runs[block]
    images = [x for x in launch.arguments if isinstance(x, Memory) and x.texel_bytes]
    pipes = {
        "fma": counts["fma"] * gpu.lanes / gpu.pipes.multiply_adds,
        "cvt": counts["cvt"] * gpu.lanes / gpu.pipes.multiply_adds,
        "sfu": counts["sfu"] * gpu.lanes / gpu.sfu_per_cycle,
        "load/store": _lines(run, counts["memory"], gpu.lanes),
        "texture": _texels(shader, run, images) * gpu.lanes / gpu.pipes.texels,
    }
    core_warps = ceil(sample.groups / gpu.cores) * sample.group_warps
    rounds = max(core_warps * gpu.lanes / (gpu.pipes.items * shader.occupancy), 1)
    latency = counts["instructions"] * gpu.pipes.issue + counts["waits"] * gpu.pipes.wait
    moved = _footprint(run, warps * gpu.lanes) + _image_footprint(run, set(images))
    bounds = {pipe: cycles * core_warps for pipe, cycles in pipes.items()}
    bounds["latency"] = rounds * latency
    bounds["bandwidth"] = moved * gpu.hertz / gpu.memory_bytes_per_second
    return Timing(shader, gpu.launch_seconds * gpu.hertz, bounds)


def _lines(run: Interpreter, accesses: float, lanes: int) -> float:
    """An access takes a cycle for each line that its warp touches, or that its data would fill.
    The machine code's further accesses are spills."""

    def lines(access: Access) -> float:
        return max(fmean(access.lines or [0]), access.bytes * lanes / LINE_BYTES)

    known = [(run.runs[access.block], lines(access)) for access in run.accesses.values()]
    spills = max(accesses - sum(times for times, _ in known), 0)
    return sum(times * each for times, each in known) + spills * _SPILL_BYTES * lanes / LINE_BYTES


def _texels(shader: Shader, run: Interpreter, images: Iterable[Memory]) -> float:
    """A work-item's reads, of which those of narrow texels count half."""
    widest = max((image.texel_bytes for image in images), default=0)
    return sum(
        run.runs[block.number] * (1 if min(widest, read.bits // 2) > _NARROW_TEXEL_BYTES else 0.5)
        for block, _ in nir.blocks(shader.function.body)
        for read in block.instructions
        if read.op in TEXTURE_READS
    )


def _image_footprint(run: Interpreter, images: Collection[Memory]) -> float:
    """All of each image, or of a lone one the box around the texels that are read."""
    whole = sum(image.bytes for image in images)
    if len(images) != 1 or not run.texel_ranges:
        return whole
    (image,) = images
    return min(whole, prod(map(len, run.texel_ranges.values())) * image.texel_bytes)


def _footprint(run: Interpreter, items: int) -> float:
    """The bytes of buffers that come from memory or go there, each once. Accesses whose ranges
    overlap cover those ranges, or what they move if that is less."""
    total, start, end, moved = 0.0, 0, 0, 0.0
    for access in sorted(run.accesses.values(), key=lambda access: access.low):
        if not BLOCK_BYTES <= access.low < access.high:
            continue
        if access.low > end:
            total, start, moved = total + min(end - start, moved), access.low, 0
        end, moved = max(end, access.high), moved + run.runs[access.block] * access.bytes * items
    return total + min(end - start, moved)
