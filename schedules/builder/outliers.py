"""Keeps each output of a float Winograd convolution a function of its own window.

The transforms rely on terms that cancel. An infinity never does, a sum can overflow on the way,
and a value far larger than its neighbours leaves its rounding error behind. So each tile is tested,
and those that fail are computed again by direct convolution:

```text
transform the inputs
if some window has far less energy than the tile:   # `Energies`, `has_outlier`
    make the transformed inputs NaN                 # `poison`
multiply, and transform back
if an output is NaN, infinite or huge:              # `OverflowCheck`
    compute the tile by direct convolution          # `direct_convolution`
```
"""

from collections.abc import Callable, Mapping, Sequence
from itertools import product
from math import inf, nan

from tvm import ir, tirx

from tilewright.schedules.analysis import Access, Axis, Int
from tilewright.schedules.analysis.contraction import Contraction
from tilewright.schedules.analysis.winograd import Direction
from tilewright.schedules.builder.backend import element_type, lane_count
from tilewright.schedules.builder.integers import all_of
from tilewright.schedules.builder.ir_builder import IRBuilder, Register, values_of
from tilewright.schedules.builder.loops import Tile, loop_nest
from tilewright.schedules.builder.patch import Point, points
from tilewright.schedules.builder.site import Lanes, Site
from tilewright.schedules.builder.transfer import scatter
from tilewright.schedules.builder.vectors import reduce_lanes
from tilewright.schedules.builder.winograd import Transforms

# A tile may have this many times the energy of its weakest quarter. Even data has 8, so rounding
# errors grow up to about √(512 / 8) = 8 times. On ten images, plain and letterboxed, the hidden
# layers of ResNet-18, ResNet-8 and PP-OCRv4's detector reached 146.
MAX_ENERGY_RATIO = 512

# In float16 it may have this many times the largest magnitude of any quarter: about √512.
MAX_PEAK_RATIO = 24

# Squares below 1e-38 may be flushed to 0. This is more than all of a tile's could add up to.
MIN_ENERGY = 1e-30

_QUARTERS = tuple(product(range(2), repeat=2))


class Energies:
    """Sums of squares over the channels of a 6×6 tile of inputs, for 4×4 outputs.

    . r r r r .     Each 2×2 quarter of the middle lies in the windows of the 2×2 outputs of
    r 0 0 1 1 r     that quarter, so its energy is a lower bound on theirs.
    r 0 0 1 1 r
    r 2 2 3 3 r     The rim `r` only adds to the tile's energy. A corner reaches no output but
    r 2 2 3 3 r     the one whose window holds it, and is left out.
    . r r r r .

    Squares leave the range of float16, so there the largest magnitudes are compared instead.
    """

    def __init__(self, ib: IRBuilder, lanes: int, dtype: str = "float32") -> None:
        self._ib, self._is_half = ib, dtype == "float16"
        self._rim = ib.accumulator(dtype, lanes)
        self._quarters = {quarter: ib.accumulator(dtype, lanes) for quarter in _QUARTERS}

    def add(self, i: int, j: int, value: ir.Expr) -> None:
        if i not in (0, 5) or j not in (0, 5):
            quarter = (i - 1) // 2, (j - 1) // 2
            take = _keep_largest if self._is_half else _add_square
            take(self._quarters.get(quarter, self._rim), value)

    def margins(self) -> ir.Expr:
        """A lane for each quarter: its energy, less the least that it may have.

        Those of separate channels can be added up. A NaN or an overflow leaves none positive.
        """
        ib, quarters = self._ib, values_of(self._quarters.values())
        if self._is_half:
            return self._margins_of_peaks(quarters)
        total = ib.bind(sum(quarters, self._rim.get()))
        share = ib.backend.splat(-1 / MAX_ENERGY_RATIO, "float32", lane_count(total))
        margins = [ib.bind(ib.backend.multiply_add(total, share, own)) for own in quarters]
        return ib.pick(reduce_lanes(ib, margins, "add"))

    def _margins_of_peaks(self, quarters: Sequence[ir.Expr]) -> ir.Expr:
        ib, whole = self._ib, self._rim.get()
        for quarter in quarters:
            whole = ib.bind(ib.backend.operate(ib, "max", "float16", [whole, quarter]))
        own, largest = (
            ib.pick(reduce_lanes(ib, v, "max") * n) for v, n in ((quarters, 1), ([whole], 4))
        )
        ratio = ib.backend.splat(MAX_PEAK_RATIO, "float16", 4)
        return ib.bind(ib.backend.cast(ib.bind(own * ratio - largest), "float32"))


def has_outlier(tile: Site, directions: Sequence[Direction], margins: ir.Expr) -> ir.Expr:
    """Whether a quarter has too little energy, of those with an output inside the image."""
    ib, tests = tile.ib, []
    for lane, quarter in enumerate(_QUARTERS):
        exists = all_of(
            tile.position(way.axis, {way.axis: 2 * way.dilation}) < way.axis.extent
            for way, half in zip(directions, quarter, strict=True)
            if half
        )
        if exists is not False:
            is_enough = ib.pick([(margins, lane)]) > ib.backend.constant(MIN_ENERGY, "float32")
            tests.append(is_enough if exists is True else tirx.Or(is_enough, tirx.Not(exists)))
    return tirx.Not(all_of(tests))


def poison(site: Site, transformed: Access, lanes: Lanes) -> None:
    """Makes these transformed inputs NaN, which fails the `OverflowCheck` of every filter.

    Zeros stay, because a tile of nothing else fails the test too, yet gives exact results.
    """
    ib, dtype = site.ib, site.ib.backend.arithmetic_type(transformed.memory.dtype)
    value = ib.bind(ib.backend.cast(site.read(transformed, lanes), dtype))
    zero, poisoned = (ib.backend.splat(number, dtype, len(lanes)) for number in (0, nan))
    result = ib.backend.operate(ib, "select", dtype, [tirx.EQ(value, zero), zero, poisoned])
    scatter(ib, site.elements(transformed, lanes), ib.bind(result))


class OverflowCheck:
    """The sum of the squares of a tile's corner outputs, for each filter.

    Every product reaches a corner. Squares overflow long before any other output could. In float16
    ordinary ones would too, so there it sums 0 times every output, which is NaN if that overflowed.
    """

    def __init__(
        self, ib: IRBuilder, transforms: Transforms, lanes: int, dtype: str = "float32"
    ) -> None:
        self._edges, self.level = (0, transforms.output_size - 1), ib.accumulator(dtype, lanes)

    def add(self, i: int, j: int, value: ir.Expr) -> None:
        ib, dtype = self.level.ib, self.level.element_type
        if dtype == "float16":
            zero = ib.backend.splat(0, dtype, lane_count(value))
            self.level.set(ib.backend.multiply_add(value, zero, self.level.get()))
        elif i in self._edges and j in self._edges:
            _add_square(self.level, value)


def has_overflowed(ib: IRBuilder, level: ir.Expr) -> ir.Expr:
    total = ib.pick(reduce_lanes(ib, [level], "add"))
    return tirx.Not(total < ib.backend.constant(inf, element_type(total)))


def direct_convolution(
    site: Site,
    problem: Contraction,
    transforms: Transforms,
    image: Access,
    weights: Callable[[Site, Int], ir.Expr],
    accumulators: Sequence[tuple[Point, Register]],
    unrolled: Mapping[Axis, int],
) -> None:
    """Computes in each accumulator the output at its point, for a vector of filters.

    `weights` reads that vector from a matrix, at the site's channel. `unrolled` says how many taps
    or channels one iteration takes.
    """
    ib, axes = site.ib, (*problem.taps, problem.k_axis)
    for _, register in accumulators:
        register.set(ib.backend.constant(0, "float32"))
    for block in loop_nest(ib, axes, unrolled):
        here, terms = site.at(block), points(block, axes)
        reader = here.reader(image, lambda value: ib.backend.cast(value, "float32"))
        pixels = [
            here.elements(image, [{**point, **term} for point, _ in accumulators]) for term in terms
        ]
        if ib.backend.multiplies_by_lane and problem.k_axis in unrolled:
            reader.preload(element for row in pixels for element in row)
        for term, row in zip(terms, pixels, strict=True):
            y, x, channel = (here.position(axis, term) for axis in axes)
            matrix = _matrix_of_tap(ib, transforms, y * transforms.taps + x)
            weight = weights(site.at({problem.k_axis: Tile(channel)}), matrix)
            for element, (_, register) in zip(row, accumulators, strict=True):
                pixel = reader.vector([element] * lane_count(weight))
                register.set(ib.backend.multiply_add(pixel, weight, register.get()))


def _matrix_of_tap(ib: IRBuilder, transforms: Transforms, number: Int) -> Int:
    """At run time, `Transforms.tap_matrices` is the tap's number plus a few steps."""
    if isinstance(number, int):
        return transforms.tap_matrices[number]
    matrix, lead = number, 0
    for first, place in enumerate(transforms.tap_matrices):
        if place - first != lead:
            matrix += (number >= first).astype(ib.backend.index_dtype) * (place - first - lead)
            lead = place - first
    return ib.bind(matrix)


def _keep_largest(largest: Register, value: ir.Expr) -> None:
    ib, dtype = largest.ib, largest.element_type
    size = ib.bind(ib.backend.operate(ib, "fabs", dtype, [value]))
    largest.set(ib.backend.operate(ib, "max", dtype, [largest.get(), size]))


def _add_square(total: Register, value: ir.Expr) -> None:
    total.set(total.ib.backend.multiply_add(value, value, total.get()))
