"""Skips the products of an 8-bit window that lie in the padding.

```text
for each row of the window:
    if it is outside the image for the whole tile:  acc += what padding gives, from a table
    else for each tap across:
        if the tile's first or last pixel is outside:  the same for that pixel's accumulators
        acc += the other pixels' products
```

That is 31% of a 3×3 convolution's products on a 4×4 image, and up to 9% on a 14×14 one.
"""

from collections.abc import Iterator

import numpy as np
from tvm import tirx

from tilewright.schedules.analysis import Access, Index
from tilewright.schedules.analysis.contraction import Contraction
from tilewright.schedules.analysis.sliding import moving
from tilewright.schedules.builder.integers import Condition, all_of
from tilewright.schedules.builder.site import Site
from tilewright.schedules.cpu.mac import Mac

# On a taller image, under 2% of the rows are padding.
_MAX_HEIGHT = 32
# With fewer products to a result in a row of the window, the test costs more than it saves.
_MIN_PRODUCTS = 48
# Single pixels take two more loops, and a table of 4 bytes for each tap's K weights. Within these
# limits they save 3% or more, and the table adds at most 6%.
_MAX_WIDTH, _MIN_ENDS_K = 20, 64
# Fewer rows would wait for their loads of the weights.
_MIN_ENDS_ROWS = 4


def row_tests(problem: Contraction) -> list[Access]:
    """Each has one of the guards for the image's top and bottom. Empty unless skipping pays."""
    lhs, (y, *others) = problem.lhs.access, problem.row_axes
    if problem.dtype != "int32" or not others or not problem.taps or problem.gate.guards:
        return []
    tap = problem.taps[0]
    if problem.m is None:
        return []
    if y.extent > _MAX_HEIGHT or problem.k * problem.tap_count < _MIN_PRODUCTS * tap.extent:
        return []
    guards = (g for g in lhs.guards if not g.parts and moving(g.axes()) == {y, tap})
    return [Access(lhs.memory, Index(), (guard,)) for guard in guards]


def meets_image(site: Site, problem: Contraction, tests: list[Access]) -> Condition:
    """A guard is affine, so it fails for the whole tile if it does for the pixels at both ends."""
    row, conditions = problem.row_axes[-1], []
    for test in tests:
        ends = (site.element(test, {row: i}) for i in (0, site.origin[row].size - 1))
        holds = [end.row.condition for end in ends if end]
        if not any(condition is True for condition in holds):
            conditions.append(tirx.any(*holds) if holds else False)
    return all_of(conditions)


def skips_ends(problem: Contraction, mac: Mac) -> bool:
    """Whether the loop along K has copies without a tile's first pixel, and without its last."""
    if not row_tests(problem) or mac.rows > 1 or len(problem.taps) != 2:
        return False
    return problem.k >= _MIN_ENDS_K and problem.row_axes[1].extent <= _MAX_WIDTH


def each_part(site: Site, problem: Contraction) -> Iterator[range]:
    """Builds a branch for each run of the tile's rows that may need products at the site's tap."""
    ib, row = site.ib, problem.row_axes[-1]
    size = site.origin[row].size
    if size < _MIN_ENDS_ROWS:
        yield range(size)
        return
    ends = (site.element(problem.lhs.access, {row: i}) for i in (0, size - 1))
    first, last = (end is not None and end.row.condition for end in ends)
    for has_first in ib.either(first):
        for has_last in ib.either(last if has_first else True):
            yield range(not has_first, size - (not has_last))


def skipped_share(problem: Contraction, mac: Mac, m0: int) -> float:
    """Of all the products, with tiles of so many pixels."""
    if not (tests := row_tests(problem)):
        return 0
    (y, x), pixels, taps = problem.row_axes, problem.rows.extent, problem.taps
    firsts = np.arange(0, pixels, m0)
    sizes = np.minimum(pixels - firsts, m0)
    places = np.indices([tap.extent for tap in taps]).reshape(len(taps), -1, 1)

    def fails(guard: Index, pixel: np.ndarray) -> np.ndarray:
        at_taps = sum(guard[tap] * place for tap, place in zip(taps, places, strict=True))
        return (
            at_taps + guard[y] * (pixel // x.extent) + guard[x] * (pixel % x.extent)
            < -guard.constant
        )

    ends = firsts, firsts + sizes - 1
    whole = np.any([np.all([fails(t.guards[0], end) for end in ends], 0) for t in tests], 0)
    one = np.any([fails(guard, end) for guard in problem.lhs.access.guards for end in ends], 0)
    one &= (sizes >= _MIN_ENDS_ROWS) & skips_ends(problem, mac)
    return float(np.where(whole, sizes, one).mean(0).sum() / pixels)
