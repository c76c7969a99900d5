"""Proves that an index is a multiple of a vector's length, and divides it by that."""

from math import gcd

from tvm import ir, tirx

_LARGEST = 16  # elements in OpenCL's longest vector


class Alignment:
    def __init__(self) -> None:
        self._values: dict[str, ir.Expr] = {}
        self._known: dict[str, int] = {}

    def define(self, variable: ir.Var, value: ir.Expr) -> None:
        self._values[variable.name] = value

    def of(self, index: ir.Expr) -> int:
        """A power of two that always divides the index."""
        if isinstance(index, tirx.IntImm):
            return gcd(index.value, _LARGEST)
        if isinstance(index, tirx.Add | tirx.Sub | tirx.Min | tirx.Max):
            return gcd(self.of(index.a), self.of(index.b))
        if isinstance(index, tirx.Mul):
            return gcd(self.of(index.a) * self.of(index.b), _LARGEST)
        if isinstance(index, tirx.Mod):
            return gcd(self.of(index.a), self.of(index.b))
        if not isinstance(index, ir.Var) or index.name not in self._values:
            return 1
        if index.name not in self._known:
            self._known[index.name] = self.of(self._values[index.name])
        return self._known[index.name]

    def divided(self, index: ir.Expr, lanes: int) -> ir.Expr:
        """A constant term stays apart, so that it can become part of the instruction."""
        if isinstance(index, tirx.IntImm):
            return tirx.const(index.value // lanes, "int32")
        if isinstance(index, tirx.Add) and isinstance(index.b, tirx.IntImm):
            return self.divided(index.a, lanes) + index.b.value // lanes
        if isinstance(index, tirx.Mul) and isinstance(index.b, tirx.IntImm):
            times, rest = divmod(index.b.value, lanes)
            if not rest:
                return index.a * times
        return index >> (lanes.bit_length() - 1)
