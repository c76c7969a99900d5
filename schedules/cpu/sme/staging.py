"""Makes A the operand of a product with compressed weights. It is transposed first, so that each
lane has a row, and no step combines lanes.

```text
for each block of K:
    peak = max |a|                                  # if it quantizes
    for each 8 elements:
        staged = round(a * 127 / peak): as bytes in the order of the weights', or times peak / 127
```
"""

from functools import reduce

from tvm import ir, tirx

from tilewright.ir.fields import BYTES
from tilewright.ops.arithmetic.float_form import ROUNDER
from tilewright.ops.compressed_gemm import LEAST_PEAK
from tilewright.schedules.analysis import Axis, Int
from tilewright.schedules.analysis.computation import Panels as Product
from tilewright.schedules.builder.loops import Span
from tilewright.schedules.builder.panels import NIBBLE_ORDER
from tilewright.schedules.builder.site import Site
from tilewright.schedules.cpu.sme.panels import Panels, per_word
from tilewright.schedules.cpu.sme.streaming import byte_sums, viewed
from tilewright.schedules.cpu.sme.transposing import Rows
from tilewright.schedules.cpu.sme.za import WORDS, ZaBuilder, filled

_STEP = len(NIBBLE_ORDER)


class StagedRows:
    def __init__(self, ib: ZaBuilder, product: Product, as_floats: bool, rows: int) -> None:
        self._ib, self._product, self._as_floats = ib, product, as_floats
        dtype, depth = product.a.memory.dtype, product.k.longest
        self._per_word = per_word(dtype)
        self._is_plain = dtype == "float32" and not product.quantizes
        operand, words = ("float32", depth) if as_floats else ("int8", depth // 4)
        self._source = Panels.in_scratch(ib, dtype, depth // self._per_word, 1)
        self.panels = Panels.in_scratch(ib, operand, words, rows)
        self._scales, self._totals = (
            Panels.in_scratch(ib, kind, product.block.longest, rows)
            for kind in ("float32", "int32")
        )

    def scale(self, line: Int, block: Int) -> ir.Expr:
        return self._scales.scalar(self._ib, line, block)

    def total(self, line: Int, block: Int) -> ir.Expr:
        """The sum of a block's bytes, where the weights have zero points."""
        return self._totals.scalar(self._ib, line, block)

    def stage(self, site: Site, axis: Axis, span: Span) -> None:
        ib, product = self._ib, self._product
        rows = Rows(product.a, product.k, product.length, product.length)
        if self._is_plain:
            rows.pack(ib, site, axis, span, self.panels)
            return
        for line, count in ib.parts("panel", span[1] - span[0], ib.side):
            top = ib.bind(span[0] + line)
            rows.pack_tile(ib, site, axis, (top, top + count), self._source.address(ib, 0))
            self._pad()
            with ib.loop("block", 0, product.block.longest) as block:
                self._stage_block(line, block)

    def _pad(self) -> None:
        """With what stands for 0."""
        ib, source = self._ib, self._source
        whole, tail = divmod(self._product.length, self._per_word)
        fill = 0x80808080 * (source.dtype == "uint8")
        if tail and fill:
            last = source.load(ib, 0, whole, "uint32")
            source.store(ib, 0, whole, last | filled(fill >> 8 * tail << 8 * tail, "uint32"))
        with ib.loop("word", whole + bool(tail), self._product.k.longest // self._per_word) as word:
            source.store(ib, 0, word, filled(fill, "uint32"))

    def _stage_block(self, line: Int, block: Int) -> None:
        ib, product, size = self._ib, self._product, self._product.block_size // _STEP
        steps, scale, factor = (block * size, (block + 1) * size), None, None
        if product.quantizes:
            peak = self._peak(steps)
            scale, factor = ib.bind(peak * (1 / 127)), ib.bind(filled(127) / peak)
            self._scales.store(ib, line, block, scale)
        total = ib.accumulator("int32", WORDS)
        with ib.loop("k", *steps) as step:
            staged = self._staged(step, scale, factor)
            for i, word in enumerate(staged):
                self.panels.store(ib, line, step * len(staged) + i, word)
                if product.zero_point and not self._as_floats:
                    total.set(byte_sums(total.get(), viewed(word, "int8")))
        if product.zero_point and not self._as_floats:
            self._totals.store(ib, line, block, total.get())

    def _floats(self, step: Int) -> list[ir.Expr]:
        count = _STEP // self._per_word
        words = (self._source.elements(self._ib, 0, step * count + i) for i in range(count))
        return [self._ib.bind(self._ib.backend.cast(x, "float32")) for word in words for x in word]

    def _peak(self, steps: Span) -> ir.Expr:
        """Magnitudes are in the order of their bits, where NaN is the largest."""
        largest = self._ib.accumulator("int32", WORDS)
        largest.set(viewed(filled(LEAST_PEAK), "int32"))
        with self._ib.loop("k", *steps) as step:
            magnitudes = (viewed(x, "int32") & (2**31 - 1) for x in self._floats(step))
            largest.set(tirx.Max(largest.get(), reduce(tirx.Max, magnitudes)))
        return self._ib.bind(viewed(largest.get(), "float32"))

    def _staged(self, step: Int, scale: ir.Expr | None, factor: ir.Expr | None) -> list[ir.Expr]:
        ib, source = self._ib, self._source
        if source.dtype in BYTES:
            flip = filled(0x80808080 * (source.dtype == "uint8"), "uint32")
            return [ib.bind(source.load(ib, 0, step * 2 + i, "uint32") ^ flip) for i in (0, 1)]
        if factor is None:
            return self._floats(step)
        rounder = filled(ROUNDER)
        moved = [ib.bind(ib.backend.fence(x * factor) + rounder) for x in self._floats(step)]
        if self._as_floats:
            return [ib.bind((x - rounder) * scale) for x in moved]
        order = NIBBLE_ORDER if self._product.b_dtype == "uint4" else range(_STEP)
        fields = [(viewed(moved[k], "int32") & 255) << 8 * (i % 4) for i, k in enumerate(order)]
        return [ib.bind(reduce(tirx.BitwiseOr, fields[i : i + 4])) for i in (0, 4)]
