"""Rearranges lanes on a CPU. LLVM does well with two sources at a time, and badly with more."""

from collections.abc import Sequence

from tvm import ir, tirx

from tilewright.artifact.dtypes import DTYPES
from tilewright.schedules.builder.backend import Lane, element_type, lane_count, vector_type

_INTERLEAVED_COUNTS = (4, 8, 16, 32, 64)


def shuffle(lanes: Sequence[Lane]) -> ir.Expr:
    starts: dict[ir.Expr, int] = {}
    for value, _ in lanes:
        if value not in starts:
            starts[value] = sum(map(lane_count, starts))
    indices = [starts[value] + lane for value, lane in lanes]
    sources, dtype = list(starts), element_type(lanes[0][0])
    available, width, count = sum(map(lane_count, sources)), len(lanes), len(sources)
    # Dot products by lane, and broadcasts from memory, are matched only on 32-bit lanes.
    group = max(4 // DTYPES[dtype].bytes, 1)
    word = list(range(indices[0], indices[0] + group))
    is_aligned = count == 1 and indices[0] % group == available % group == 0
    if is_aligned and width > group > 1 and indices == word * (width // group):
        words = tirx.reinterpret(vector_type("int32", available // group), sources[0])
        one = words if available == group else tirx.Shuffle([words], [indices[0] // group])
        return tirx.reinterpret(vector_type(dtype, width), tirx.Broadcast(one, width // group))
    own = lane_count(sources[0])
    is_regular = all(lane_count(source) == own for source in sources) and own > 1
    is_word = (
        own * DTYPES[dtype].bytes in (2, 4, 8) and own < count == width and count.bit_count() == 1
    )
    if is_regular and is_word and indices == list(range(indices[0], available, own)):
        return _deinterleaved(_side_by_side(sources, own), indices[0])
    if is_regular and count in _INTERLEAVED_COUNTS and own.bit_count() == width.bit_count() == 1:
        first = indices[0] * count
        interleaved = [i % count * own + i // count for i in range(first, first + width)]
        if indices == interleaved and first % width == 0:
            return _interleaved(sources, first, width)
        if own == width and indices == list(range(indices[0], available, count)):
            return _deinterleaved(sources, indices[0])
    is_even = is_regular and own == width and count == 6 and indices[0] < count
    if is_even and indices == list(range(indices[0], available, count)):  # every third, then unzip
        thirds = range(indices[0] % 3, 3 * own, 3)
        halves = [tirx.Shuffle(part, [*thirds]) for part in (sources[:3], sources[3:])]
        return _deinterleaved(halves, indices[0] // 3)
    # TVM wants at least as many lanes to choose from as are chosen.
    return tirx.Shuffle(sources * -(-width // available), indices)


def _side_by_side(sources: Sequence[ir.Expr], count: int) -> list[ir.Expr]:
    """Joins vectors of a few bytes into `count` longer ones. As integers, each is one insertion."""
    dtype, each = element_type(sources[0]), len(sources) // count
    bits = lane_count(sources[0]) * DTYPES[dtype].bits
    words = [tirx.reinterpret(f"int{bits}", source) for source in sources]
    parts = (tirx.Shuffle(words[i * each :][:each], [*range(each)]) for i in range(count))
    return [tirx.reinterpret(vector_type(dtype, len(sources)), part) for part in parts]


def _interleaved(sources: Sequence[ir.Expr], first: int, width: int) -> ir.Expr:
    """Part of the interleaving of the sources, as zips that LLVM shares between vectors."""
    total = len(sources) * lane_count(sources[0])
    if len(sources) == 1:
        return (
            sources[0] if width == total else tirx.Shuffle(sources, [*range(first, first + width)])
        )
    half = min(width, total // 2)
    whole, start = first // 2 // half * half, first // 2 % half
    halves = [_interleaved(sources[parity::2], whole, half) for parity in (0, 1)]
    return tirx.Shuffle(halves, [i % 2 * half + start + i // 2 for i in range(width)])


def _deinterleaved(sources: Sequence[ir.Expr], phase: int) -> ir.Expr:
    """Every nth lane of n sources, from lane `phase`, as unzips that LLVM shares likewise."""
    if len(sources) == 1:
        return sources[0]
    half = len(sources) // 2
    halves = [_deinterleaved(part, phase % half) for part in (sources[:half], sources[half:])]
    return tirx.Shuffle(halves, list(range(phase // half, 2 * lane_count(sources[0]), 2)))
