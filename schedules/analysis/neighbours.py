"""Finds the reads that lie a constant apart, as the bytes of a pixel do."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

from tilewright.schedules.analysis.access import Access, Axis, Index, Product, Term


def neighbouring(reads: Iterable[Access], along: Sequence[Axis]) -> list[list[Access]]:
    """Groups them. A read with guards is alone, since its neighbour's may differ. So is one that is
    contiguous `along` an axis, which is quicker to load again than to shuffle."""
    groups: dict[Hashable, list[Access]] = defaultdict(list)
    for read in dict.fromkeys(reads):
        is_alone = read.guards or any(read.step(axis) in (1, -1) for axis in along)
        groups[read if is_alone else (read.memory, _moving(read.offset))].append(read)
    return list(groups.values())


def _moving(index: Index) -> Hashable:
    """Equal for indices that are written alike, but for their constants."""
    axes = frozenset((axis, c) for axis, c in index.coefficients.items() if c)
    return axes, tuple((c, _written(part)) for c, part in index.parts)


def _written(part: Term | Product) -> Hashable:
    if isinstance(part, Product):
        return _moving(part.index), part.index.constant, str(part.stride)
    if part.op == "read" and not (read := part.value).guards:
        return read.memory, _moving(read.offset), read.offset.constant
    is_plain = part.op in ("const", "axis") or part.value is None
    return (part.op, part.dtype, part.value, *map(_written, part.args)) if is_plain else part
