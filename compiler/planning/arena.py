"""Packs blocks into one arena, where those that are never live together may overlap."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from tilewright.planning.plan import ALIGNMENT
from tilewright.planning.storage import Block


class _Life(NamedTuple):
    block: Block
    size: int
    first: int
    last: int


@dataclass(frozen=True)
class Arena:
    offsets: dict[Block, int]
    size: int
    live: int
    """The most bytes that are live at once."""


def aligned(size: int, alignment: int = ALIGNMENT) -> int:
    return -(-size // alignment) * alignment


def plan_arena(uses: Sequence[Iterable[Block]]) -> Arena:
    """`uses` lists the blocks that each layer touches.

    The best packing is NP-hard to find. Each order below is greedy, and the smallest result wins.
    """
    spans: dict[Block, tuple[int, int]] = {}
    for time, blocks in enumerate(uses):
        for block in blocks:
            spans[block] = spans.get(block, (time,))[0], time
    lives = [_Life(block, aligned(block.nbytes), *span) for block, span in spans.items()]
    changes = [0] * (len(uses) + 1)
    for life in lives:
        changes[life.first] += life.size
        changes[life.last + 1] -= life.size
    load = list(accumulate(changes))
    orders = (
        lambda life: -life.size,
        lambda life: (-max(load[life.first : life.last + 1]), life.first - life.last, -life.size),
        lambda life: (-max(load[life.first : life.last + 1]), -life.size),
        lambda life: (life.first - life.last, -life.size),
        lambda life: life.first,
    )
    packings = [
        _place(sorted(lives, key=order), max(load), len(uses), from_both_ends)
        for order in orders
        for from_both_ends in (False, True)
    ]
    return min(packings, key=lambda arena: arena.size)


def _place(lives: Sequence[_Life], live: int, times: int, from_both_ends: bool) -> Arena:
    """Puts each block in the lowest gap that holds it or, from both ends, against the top of an
    arena of `live` bytes once the bottom is taken: a chain of layers then needs no more."""
    taken: list[list[tuple[int, int]]] = [[] for _ in range(times)]
    offsets, size = {}, 0
    for life in lives:
        during = taken[life.first : life.last + 1]
        others = sorted({span for spans in during for span in spans})
        offset = 0
        for start, end in others:
            if start - offset >= life.size:
                break
            offset = max(offset, end)
        if from_both_ends and offset and max(end for _, end in others) <= live - life.size:
            offset = live - life.size
        for spans in during:
            spans.append((offset, offset + life.size))
        offsets[life.block], size = offset, max(size, offset + life.size)
    return Arena(offsets, size, live)
