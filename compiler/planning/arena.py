"""Packs blocks into one arena, where those that are never live together may overlap."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from tilewright.ir import ALIGNMENT
from tilewright.planning.blocks import Block

_GOOD_ENOUGH = 1.02
_ROUNDS = 4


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

    The best packing is NP-hard to find. Each try below is greedy, and the smallest result wins.
    """
    spans: dict[Block, tuple[int, int]] = {}
    for time, blocks in enumerate(uses):
        for block in blocks:
            spans[block] = spans.get(block, (time,))[0], time
    if not spans:
        return Arena({}, 0, 0)
    sizes = np.array([aligned(block.nbytes) for block in spans])
    first, last = np.array([*spans.values()]).T
    load = np.zeros(len(uses) + 1, np.int64)
    np.add.at(load, first, sizes)
    np.subtract.at(load, last + 1, sizes)
    load = load.cumsum()
    crowding = np.array([load[start : end + 1].max() for start, end in spans.values()])
    live, length = int(load.max()), last - first
    orders = (  # the last key decides first
        [-sizes],
        [-sizes, -length, -crowding],
        [-sizes, -crowding],
        [-sizes, -length],
        [first],
    )
    best = Arena({}, int(sizes.sum()) + 1, live)
    for keys, top in product(orders, (0, live)):
        order = np.lexsort(keys)
        for _ in range(_ROUNDS):
            offsets = _place(order, sizes, first, last, top)
            if (size := int((offsets + sizes).max())) < best.size:
                best = Arena(dict(zip(spans, offsets.tolist(), strict=True)), size, live)
            if best.size <= live * _GOOD_ENOUGH:
                return best
            # Those that stuck out choose first next time.
            order = order[
                np.argsort((offsets + sizes)[order] <= live * _GOOD_ENOUGH, kind="stable")
            ]
    return best


def _place(
    order: np.ndarray, sizes: np.ndarray, first: np.ndarray, last: np.ndarray, top: int
) -> np.ndarray:
    """Puts each block in the lowest gap that holds it or, once the bottom is taken, against `top`
    if that is free. Filled from both ends, an arena has no waste for a chain of layers."""
    offsets = np.full(len(sizes), -1)
    for block in order:
        (others,) = np.nonzero((offsets >= 0) & (first <= last[block]) & (last >= first[block]))
        others = others[offsets[others].argsort()]
        floors = np.maximum.accumulate(np.append(0, offsets[others] + sizes[others]))
        fits = np.append(offsets[others] - floors[:-1] >= sizes[block], True)
        offset = floors[fits.argmax()]
        offsets[block] = (
            top - sizes[block] if offset and floors[-1] + sizes[block] <= top else offset
        )
    return offsets
