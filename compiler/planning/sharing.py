"""Chooses the axes along which threads share each layer.

The library numbers a layer's steps along one or two axes, and gives each thread a run of them.
Reading what another core has just written is slow, so the first axis is the one that lets a thread
keep most of its data from layer to layer: usually rows, and channels where rows are few. The
choice suits typical run-time sizes.
"""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from tilewright.artifact.dtypes import DTYPES
from tilewright.artifact.sizes import Dim, at_typical_sizes, highest
from tilewright.ops import DepthwiseConv2d
from tilewright.ops.fused import head_of
from tilewright.planning.depth_first import Chain
from tilewright.planning.kernels import BoundStep
from tilewright.planning.plan import Range
from tilewright.planning.work import bytes_moved, tensor_bytes
from tilewright.targets import Cpu
from tilewright.targets.cpus import LINE_BYTES

_THREADS = 4  # what a phone has of big cores: the cut must suit any count, but is chosen for this
_ENOUGH_STEPS = 16 * _THREADS
_MOST_STEPS = 1024  # along an axis, so that the steps of two can be numbered in 16 bits
_BYTE_WORK = 2  # multiply-adds that reading a byte again costs, where arithmetic hides most of it


class Cut(NamedTuple):
    window: tuple[Range, ...] = ()
    repeated_work: Dim = 0
    axes: tuple[int, ...] = ()
    """Which of the kernel's own those of `window` are."""
    is_by_channel: bool = False


def cuts(chains: Sequence[Chain], cpu: Cpu) -> list[Cut]:
    found, reader = [], None  # the next step, if it keeps to its own channels
    for chain in reversed(chains):
        step = chain.steps[-1]
        is_read = reader is not None and reader.step.operands[0] == step.step.operands[-1]
        found.append(_chain_cut(chain, cpu) if chain.links else _step_cut(step, is_read))
        reader = step if found[-1].is_by_channel and _is_depthwise(step) else None
    return found[::-1]


def _step_cut(step: BoundStep, is_read_by_channel: bool) -> Cut:
    window, operator = [*step.window], step.node.operator
    axes = [i for i, axis in enumerate(window) if highest(axis.extent) > axis.step]
    weights = sum(tensor_bytes(t) for t in operator.inputs() if t.name == operator.weights)
    channels = [i for i in axes if _is_channels(step, i)][-1:]
    is_fed = bool(operator.inputs())
    if (
        channels
        and is_fed
        and _prefers_channels(step, at_typical_sizes(weights), is_read_by_channel)
    ):
        reread = 0 if _is_depthwise(step) else tensor_bytes(operator.inputs()[0])
        window[channels[0]] = _in_whole_lines(window[channels[0]], step)
        axes = [*channels, *(i for i in axes if i not in channels)]
    else:
        reread, channels = weights, []
        # Such as the phases of a transposed convolution, whose outputs interleave.
        if any(_steps(window[i]) >= _ENOUGH_STEPS for i in axes):
            axes = [i for i in axes if _steps(window[i]) >= _THREADS]
    axes = axes[: 1 if axes and _steps(window[axes[0]]) >= _ENOUGH_STEPS else 2]
    limits = [_ENOUGH_STEPS - 1, _MOST_STEPS][-len(axes) :]
    ranges = tuple(_coarsened(window[i], most) for i, most in zip(axes, limits, strict=False))
    return Cut(ranges, _BYTE_WORK * reread, tuple(axes), bool(channels))


def _prefers_channels(step: BoundStep, weights: int, is_read_by_channel: bool) -> bool:
    operator, value = step.node.operator, step.step.value
    head = head_of(operator)
    if step.compiled.window[0].name == "tile":  # Winograd's: each thread would transform them all
        return False
    if isinstance(head, DepthwiseConv2d):
        # Cut by rows, half of its input or more would be the rows that neighbours share.
        height, channels = map(at_typical_sizes, (head.plane[0], value.shape[-1]))
        is_short = height <= 2 * _THREADS * (head.span(0) - head.stride[0])
        return is_short and channels >= 2 * _THREADS * _per_line(step)
    read, written = map(
        at_typical_sizes, map(tensor_bytes, (operator.inputs()[0], operator.output()))
    )
    is_expansion = is_read_by_channel and read < written
    return is_expansion or 2 * weights > at_typical_sizes(bytes_moved(operator))


def _per_line(step: BoundStep) -> int:
    """Elements of its output."""
    return LINE_BYTES * 8 // DTYPES[step.step.value.dtype].bits


def _in_whole_lines(channels: Range, step: BoundStep) -> Range:
    """Threads that write to one line take it from each other again and again."""
    whole = channels.step * -(-_per_line(step) // channels.step)
    count, rest = divmod(at_typical_sizes(channels.extent), whole)
    is_even = count >= 2 * _THREADS or (count > 0 and not 0 < 2 * rest < whole)
    return Range(channels.extent, whole) if is_even else channels


def _is_depthwise(step: BoundStep) -> bool:
    return isinstance(head_of(step.node.operator), DepthwiseConv2d)


def _is_channels(step: BoundStep, axis: int) -> bool:
    is_spatial = step.compiled.window[axis].name in ("y", "x", "y_x")
    return not is_spatial and (step.window[axis].extent,) == step.step.value.shape[-1:]


def _chain_cut(chain: Chain, cpu: Cpu) -> Cut:
    """A further piece computes again the rows that it shares with the piece before."""
    tops = range(chain.band_rows, min(2 * chain.band_rows, chain.height), chain.rows.step)
    pairs = [(chain.band(top - chain.band_rows), chain.band(top)) for top in tops]
    work = sum(
        fmean(max(above[i].end - below[i].begin, 0) for above, below in pairs)
        * chain.position_work(i, cpu)
        for i in range(len(chain.links))
    )
    return Cut((_coarsened(chain.rows),), round(work))


def _steps(axis: Range) -> int:
    return -(-at_typical_sizes(axis.extent) // axis.step)


def _coarsened(axis: Range, most: int = _MOST_STEPS) -> Range:
    return Range(axis.extent, axis.step * max(-(-highest(axis.extent) // (axis.step * most)), 1))
