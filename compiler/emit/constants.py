"""Joins the constants of a library's plans, so that what several have is stored once."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise

from tilewright.planning.plan import Plan

Moves = dict[int, int]
"""By where a block starts in a plan's constants, how much later it starts in the library's."""


def joined_constants(plans: Sequence[Plan]) -> tuple[list[memoryview], list[Moves]]:
    """Views of the plans' own, in the library's order, and each plan's moves."""
    first, *further = plans
    pieces, size = [memoryview(first.constants)], len(first.constants)
    stored = {key: start for start, key in _blocks(first)} if further else {}
    moves: list[Moves] = [{}]
    for plan in further:
        moves.append({})
        for start, key in _blocks(plan):
            if key not in stored:
                stored[key] = size
                pieces.append(key[0])
                size += len(key[0])
            moves[-1][start] = stored[key] - start
    return pieces, moves


def _blocks(plan: Plan) -> Iterator[tuple[int, tuple[memoryview, int]]]:
    """Each one's start, its bytes, and which it is of any equal ones that the plan keeps apart."""
    seen = Counter[memoryview]()
    for start, end in pairwise([*plan.constant_starts, len(plan.constants)]):
        seen[block := memoryview(plan.constants)[start:end]] += 1
        yield start, (block, seen[block])
