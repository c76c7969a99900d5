"""Copies rows of A to the scratch as a `Dot` takes them, and quantizes them on the way.

```text
for each block of the row:
    peak = max |a|                                    # if it quantizes
    for each segment of the block:
        staged = round(a * 127 / peak), in the order of the weights' bytes
        coefficients = what its products start from, and what scales them
```
"""

from functools import reduce

from tvm import ir, tirx

from tilewright.ops.arithmetic.approximations import INFINITY_BITS
from tilewright.ops.arithmetic.float_form import ROUNDER
from tilewright.ops.compressed_gemm import LEAST_PEAK
from tilewright.schedules.analysis.access import Int
from tilewright.schedules.analysis.computation import Panels
from tilewright.schedules.builder.backend import broadcast, lane_count
from tilewright.schedules.builder.integers import divide, remainder
from tilewright.schedules.builder.loops import Tile, segments
from tilewright.schedules.builder.panels import segments_of
from tilewright.schedules.builder.patch import points
from tilewright.schedules.builder.site import Site
from tilewright.schedules.builder.vectors import in_vectors
from tilewright.schedules.cpu.backend.base import across_lanes, filled_like
from tilewright.schedules.cpu.panels.dots import Dot, seen_as
from tilewright.schedules.cpu.scratch import Scratch

ROUNDER_BITS = 0x4B400000
"""An integer within ±2^22 that is added to these bits is added to `ROUNDER`."""

START, SCALE, ADDEND = range(3)
"""A segment's coefficients. Its sum starts from the first, which takes off the weights' zero point.
With fused multiply-adds that includes `ROUNDER_BITS`, so the sum is a float already, and
`sum * SCALE + ADDEND` both converts and scales it. A scale of 22 bits keeps that exact."""

HEADROOM = 2.0**17
"""A quantized row's scales, and so its totals, are this much too small. `ADDEND` then stays finite
for the largest float, and `SCALE` normal for `LEAST_PEAK`."""

DIGITS = 3
"""Floats that may not be quantized can still use the integer instructions: as three bytes, which
hold a segment's largest element to about its last bit. Each digit is staged as a row."""


def magnitudes(values: list[ir.Expr]) -> ir.Expr:
    """The largest in each lane, as bits, in whose order NaN comes last."""
    return reduce(tirx.Max, (seen_as("int32", x) & (2**31 - 1) for x in values))


def _largest(bits: ir.Expr) -> ir.Expr:
    least = seen_as("int32", tirx.const(LEAST_PEAK, "float32"))
    return seen_as("float32", tirx.Max(across_lanes("smax", bits), least))


class StagedRows:
    def __init__(self, scratch: Scratch, panels: Panels, dot: Dot, rows: int, segment: int) -> None:
        self.ib, self.panels, self.dot, self.segment = scratch.ib, panels, dot, segment
        cpu, depth, groups = dot.backend.cpu, panels.k.longest, -(-rows // dot.rows)
        self.zero_point = dot.offset + (0 if panels.zero_point else panels.usual_zero_point)
        """Of the dot's operands, besides any that the weights have in memory."""
        self.has_zero_point = bool(self.zero_point or panels.zero_point)
        self.is_scaled = dot.is_integer and panels.dtype == "float32"
        self.sums_are_floats = cpu.arch == "aarch64" or "fma" in cpu.features
        self.copies = 1 if cpu.vector_bytes > 16 else 4
        """Of a coefficient. Only AVX broadcasts from memory without a vector pipe."""
        words = depth // dot.step, dot.rows**2
        self.words = scratch.array("int32" if dot.is_integer else "float32", groups, *words)
        if self.is_scaled:
            self.coefficients = scratch.array("int32", groups, depth // segment, 3, self.copies)
        elif dot.is_integer:
            self.sums = scratch.array("int32", 1, rows)
        self.splits = dot.is_integer and not panels.is_integer
        if self.splits:
            self.losses = scratch.array("float32", 1, rows // DIGITS)
            """For each row, a bound on the norm of what its digits leave out."""

    def stage(self, site: Site, row: Int) -> None:
        """The site is at the start of a row of A."""
        ib, panels = self.ib, self.panels
        keeps_sum = panels.dtype == "int32" and self.has_zero_point
        row_sum = ib.accumulator("int32", 1)
        worst, lost = ib.accumulators(2, "float32", 1, 0)
        for part in segments(panels.length, panels.block_size):
            with ib.loop("block", part.first, part.stop) as block:
                start = ib.bind(block * panels.block_size)
                peak = self._peak(site, start) if panels.quantizes else None
                for tile in segments_of(ib, panels, start, self.segment):
                    values = self._read(site, tile)
                    if not self.dot.is_integer:
                        for i, value in enumerate(values):
                            self.words.store((row, tile.start + i * lane_count(value)), value)
                        continue
                    parts = self._in_bytes(values, peak)
                    if self.splits:
                        largest = seen_as("float32", across_lanes("smax", magnitudes(values)))
                        loss = ib.bind(tirx.Min(parts[0][1], largest))  # zeros lose nothing
                        worst.set(tirx.Max(worst.get(), loss))
                        lost.set(lost.get() + loss)
                    for own, (octets, scale) in enumerate(parts):
                        place = row * len(parts) + own
                        total = self._store_bytes(octets, place, tile.start)
                        if self.is_scaled:
                            self._store_coefficients(total, scale, place, tile.start)
                        elif keeps_sum:
                            row_sum.set(row_sum.get() + total)
        if keeps_sum:
            self.sums.store((0, row), row_sum.get())
        if self.splits:  # squares would overflow
            roots = (ib.backend.operate(ib, "sqrt", "float32", [x.get()]) for x in (worst, lost))
            self.losses.store((0, row), reduce(tirx.Mul, roots) * self.segment**0.5)

    def _read(self, site: Site, tile: Tile) -> list[ir.Expr]:
        """float32 or int8."""
        ib, k, a = self.ib, self.panels.k, self.panels.a
        at, is_float = site.at({k: tile}), "float" in a.memory.dtype
        vectors = in_vectors(points(at.origin, [k]), self.dot.lanes if is_float else 16)
        values = [broadcast(at.read(a, lanes), len(lanes)) for lanes in vectors]
        if a.memory.dtype == "uint8":
            values = [seen_as("int8", value ^ filled_like(value, 128)) for value in values]
        return [ib.bind(ib.backend.cast(x, "float32") if is_float else x) for x in values]

    def _peak(self, site: Site, start: Int) -> ir.Expr:
        largest = self.ib.accumulator("int32", self.dot.lanes)
        for tile in segments_of(self.ib, self.panels, start, self.segment):
            largest.set(tirx.Max(largest.get(), magnitudes(self._read(site, tile))))
        return self.ib.bind(_largest(largest.get()))

    def _in_bytes(
        self, values: list[ir.Expr], peak: ir.Expr | None
    ) -> list[tuple[ir.Expr, ir.Expr]]:
        """A segment as a sum of int8 vectors, each with its scale."""
        ib, backend, one = self.ib, self.ib.backend, tirx.const(1, "float32")
        x = ib.pick([(value, lane) for value in values for lane in range(lane_count(value))])
        if peak is not None:
            moved = backend.fence(x * ib.bind(one * 127 / peak)) + filled_like(x, ROUNDER)
            scale = peak * (1 / 127 / HEADROOM)
            return [(ib.bind(backend.cast(seen_as("int32", moved), "int8")), scale)]
        if self.panels.is_integer:
            return [(x, one)]
        # Three signed digits reach a little under 2^23. A power of two scales without rounding.
        bits = seen_as("int32", _largest(magnitudes(values)) * (1 + 2**-7))
        power = ib.bind(seen_as("float32", bits & INFINITY_BITS))
        whole = backend.operate(ib, "nearbyint", "float32", [ib.bind(x * (one * 2**22 / power))])
        digits = ib.bind(
            backend.add(backend.cast(whole, "int32"), tirx.const(0x808080, "int32")) ^ 0x808080
        )
        return [
            (ib.bind(backend.cast(digits >> 8 * i, "int8")), power * 2.0 ** (8 * i - 22))
            for i in range(DIGITS)
        ]

    def _store_bytes(self, octets: ir.Expr, row: Int, k: Int) -> ir.Expr:
        """Returns their sum."""
        ib, dot, backend = self.ib, self.dot, self.ib.backend
        order = [unit + i for unit in range(0, self.segment, dot.unit) for i in dot.order]
        ordered = ib.pick([(octets, i) for i in order])
        ordered = ordered ^ filled_like(ordered, -128) if dot.has_starts else ordered
        words = ib.bind(seen_as("int32", backend.cast(ordered, dot.a_dtype)))
        count = lane_count(words) if dot.rows == 1 else dot.rows
        for first in range(0, lane_count(words), count):
            step = divide(k, dot.step) + first // dot.rows
            index = divide(row, dot.rows), step, remainder(row, dot.rows) * dot.rows
            self.words.store(index, ib.pick([(words, first + i) for i in range(count)]))
        # x86 has an instruction only for the sum of unsigned bytes.
        unsigned = backend.cast(seen_as("uint8", octets ^ filled_like(octets, -128)), "int32")
        return ib.bind(across_lanes("add", unsigned) - 128 * self.segment)

    def _store_coefficients(self, total: ir.Expr, scale: ir.Expr, row: Int, k: Int) -> None:
        ib, rows, at = self.ib, self.dot.rows, divide(k, self.segment)
        start = total * -(1 if self.panels.zero_point else self.zero_point)
        if self.sums_are_floats and not self.panels.zero_point:
            start += ROUNDER_BITS
        bits = ib.bind(seen_as("int32", scale) & -4)
        addend = seen_as("int32", seen_as("float32", bits) * -ROUNDER)
        count = max(self.copies // rows, 1)
        for kind, value in enumerate((start, bits, addend)):
            index = divide(row, rows), at, kind, remainder(row, rows) * count
            self.coefficients.store(index, broadcast(ib.bind(value), count))

    def coefficient(self, group: Int, segment: Int, kind: int) -> ir.Expr:
        """For each lane of an accumulator. NEON loads it for each use, which spares registers."""
        ib, array = self.ib, self.coefficients
        index = ib.index(array.offset((group, segment, kind)))
        backend = ib.backend
        value = (
            None if backend.loads_stall else backend.reload(ib, array.memory, index, self.copies)
        )
        value = ib.load(array.memory, index, self.copies) if value is None else ib.bind(value)
        value = broadcast(value, self.dot.lanes)
        return ib.bind(value if kind == START else seen_as("float32", value))
