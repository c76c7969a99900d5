"""A product with one row, by SME2's instructions on groups of four of ZA's vectors, at 512 bits.

An outer product would use one row of its tile, and A would have to be packed.

```text
for columns by 4 panels:
    for each tap, and 4 words of K:
        a[0:4] = those words of A, each in every lane
        for each panel:  ZA[panel, 0:4] += B[panel, those words] * a[0:4]   # fmla, fdot or sdot
    sums[panel] = ZA[panel, 0] + ... + ZA[panel, 3]
```
"""

from functools import reduce
from typing import cast

from tvm import ir, tirx

from tilewright.schedules.analysis import Int
from tilewright.schedules.analysis.contraction import Contraction
from tilewright.schedules.analysis.tensors import ordinal
from tilewright.schedules.builder.backend import element_type
from tilewright.schedules.builder.integers import ceil_divide, divide, smaller
from tilewright.schedules.builder.loops import loop_nest, tiles
from tilewright.schedules.builder.site import Site
from tilewright.schedules.cpu.backend import intrinsic
from tilewright.schedules.cpu.gemm.packing import offset_at
from tilewright.schedules.cpu.mac import Mac
from tilewright.schedules.cpu.sme.microkernel import Lines
from tilewright.schedules.cpu.sme.panels import address_at, outer_product, tap_words
from tilewright.schedules.cpu.sme.streaming import joined, lanes_of, register_bytes, split, viewed
from tilewright.schedules.cpu.sme.za import SIDE, SIGNS, VECTOR_BYTES, WORDS, ZaBuilder, filled
from tilewright.targets import Cpu

GROUP = 4
"""Registers in an operand, and panels that share one of A."""


def suits_single_row(problem: Contraction, cpu: Cpu) -> bool:
    """A is read in place, and has no sum taken."""
    a = problem.lhs.access
    is_plain = a.step(problem.k_axis) == 1 and not a.guards
    return "sme2" in cpu.features and is_plain and not outer_product(problem).b.zero_point


def row_sums(site: Site, problem: Contraction, mac: Mac, b: Lines, count: Int) -> ir.Expr:
    """Of `count` columns, from the first of `b`'s lines on."""
    ib = cast(ZaBuilder, site.ib)
    # The last panel stands in for any that are missing.
    lines = (b.first + smaller(SIDE * i, (count - 1) & -SIDE) for i in range(GROUP))
    panels = [ib.memory_at(b.panels.address(ib, line), "uint8") for line in lines]
    ib.zero()
    for tap in map(site.at, loop_nest(ib, problem.taps)):
        first = offset_at(tap, b.panels.memory, ordinal(problem.taps) * tap_words(problem))
        for step in tiles(ib, problem.k_axis, SIDE * mac.k):
            address = address_at(tap.at({problem.k_axis: step}), problem.lhs.access)
            a = ib.backend.load_first(ib, address, mac.a.dtype, lanes_of(mac.a.dtype), step.size)
            start, words = first + divide(step.start, mac.k), ceil_divide(step.size, mac.k)
            for word in range(0, words, GROUP):
                repeated = [_repeated(ib, a, word + i) for i in range(GROUP)]
                offset = start * VECTOR_BYTES + register_bytes() * word
                size = min(words - word, GROUP) * SIDE * mac.k
                for place, panel in enumerate(panels):
                    address, lanes = ib.address(panel, offset), lanes_of(mac.b.dtype, GROUP)
                    weights = ib.backend.load_first(ib, address, mac.b.dtype, lanes, size)
                    _add_products(ib, place, repeated, split(ib, weights))
    return ib.bind(joined([_total(ib, place, mac.dtype) for place in range(GROUP)]))


def _repeated(ib: ZaBuilder, words: ir.Expr, lane: int) -> ir.Expr:
    index = filled(lane, "int32")
    value = intrinsic("int32", WORDS, "aarch64.sve.tbl", viewed(words, "int32"), index)
    return ib.bind(viewed(value, element_type(words)))


def _add_products(ib: ZaBuilder, place: int, a: list[ir.Expr], b: list[ir.Expr]) -> None:
    if element_type(a[0]) == "int8":  # of mixed signs, the unsigned factor must come first
        a, b = b, a
    dtypes = element_type(a[0]), element_type(b[0])
    name = "fmla" if dtypes[0] == "float32" else f"{SIGNS.get(dtypes, 'f')}dot.za32"
    ib.do_wrapped(f"{name}.vg1x4", tirx.const(place, "int32"), *a, *b)


def _total(ib: ZaBuilder, place: int, dtype: str) -> ir.Expr:
    group = ib.backend.wrapped_intrinsic(
        "sme.read.vg1x4", [tirx.const(place, "int32")], dtype, GROUP
    )
    return ib.bind(reduce(ib.backend.add, split(ib, group)))
