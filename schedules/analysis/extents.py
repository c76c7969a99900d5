"""What is known at build time of an extent that is given at run time.

Code may rely on `least`, `most`, `same` and `common_divisor`. `typical` is only for rules.
"""

from functools import lru_cache
from math import gcd
from typing import TypeAlias

from tvm import ir, tirx

from tilewright.artifact.sizes import Dim, at_typical_sizes, highest, lowest, ranges_of
from tilewright.ir.dim import as_dim, is_size
from tilewright.ir.fields import MAX_SIZE

Int: TypeAlias = int | ir.Expr
"""An integer known now, or only at run time."""

TYPICAL_EXTENT = 256
"""What rules take an extent without bounds to be, unless they have a figure of their own."""


def dim_of(extent: Int) -> Dim:
    return extent if isinstance(extent, int) else _dim_of(extent)


_dim_of = lru_cache(4096, typed=True)(as_dim)


def least(extent: Int) -> int:
    return extent if isinstance(extent, int) else max(lowest(dim_of(extent)), 0)


def most(extent: Int) -> int:
    return extent if isinstance(extent, int) else min(highest(dim_of(extent)), MAX_SIZE)


def is_bounded(extent: Int) -> bool:
    """Whether each size in it has a range."""
    return all(high < MAX_SIZE for _, high in ranges_of([dim_of(extent)]).values())


def typical(extent: Int, unbounded: int = TYPICAL_EXTENT) -> int:
    """At least 1."""
    if isinstance(extent, int):
        return extent
    return max(at_typical_sizes(dim_of(extent)), 1) if is_bounded(extent) else unbounded


def same(a: Int, b: Int) -> bool:
    """Whether they are equal at every size."""
    return dim_of(a) == dim_of(b)


def common_divisor(extent: Int, n: int) -> int:
    """The greatest divisor of `n` that always divides the extent."""
    dim = dim_of(extent)
    return gcd(n, dim) if isinstance(dim, int) else gcd(n, *dim.terms.values())


def divides(n: int, extent: Int) -> bool:
    return common_divisor(extent, n) == n


def smaller(a: Int, b: Int) -> Int:
    return min(a, b) if isinstance(a, int) and isinstance(b, int) else tirx.min(a, b)


def larger(a: Int, b: Int) -> Int:
    return max(a, b) if isinstance(a, int) and isinstance(b, int) else tirx.max(a, b)


def is_extent(value: Int) -> bool:
    """Whether it is arithmetic on sizes alone, as the functions above need."""
    if isinstance(value, int | tirx.IntImm):
        return True
    if isinstance(value, tirx.Cast):
        return is_extent(value.value)
    operations = (
        tirx.Add | tirx.Sub | tirx.Mul | tirx.FloorDiv | tirx.FloorMod | tirx.Min | tirx.Max
    )
    if isinstance(value, operations):
        return is_extent(value.a) and is_extent(value.b)
    return is_size(value)
