"""Arithmetic on sizes and positions, which are never negative, computed now when they are known."""

from collections.abc import Iterable
from functools import reduce
from typing import TypeAlias

from tvm import ir, tirx

from tilewright.schedules.analysis import Int
from tilewright.schedules.analysis.extents import larger as larger
from tilewright.schedules.analysis.extents import smaller as smaller

Condition: TypeAlias = bool | ir.Expr


def divide(a: Int, b: Int) -> Int:
    return a // b if isinstance(a, int) and isinstance(b, int) else tirx.truncdiv(a, b)


def remainder(a: Int, b: Int) -> Int:
    if isinstance(b, int) and (isinstance(a, int) or b == 1):
        return a % b if isinstance(a, int) else 0
    return tirx.truncmod(a, b)


def ceil_divide(a: Int, b: int) -> Int:
    return divide(a + (b - 1), b)


def round_up(a: Int, b: int) -> Int:
    return ceil_divide(a, b) * b


def all_of(conditions: Iterable[Condition]) -> Condition:
    open_ones = [condition for condition in conditions if condition is not True]
    if any(condition is False for condition in open_ones):
        return False
    return reduce(tirx.And, open_ones) if open_ones else True


def floor_power_of_two(at_most: int) -> int:
    return 1 << at_most.bit_length() - 1


def power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()
