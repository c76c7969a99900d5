"""Scaling int32 sums down to 8 bits, with the same result on every target."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from tvm import ir, te, tirx

from tilewright.ir.fields import AnyCase
from tilewright.ir.rounding import rounded as rounded_float
from tilewright.ops.arithmetic.nearest import correction, fitted

Rule = Annotated[Literal["double", "single", "nearest", "float"], AnyCase]

MAX_SCALE = 2**16
"""The largest factor from a sum to the output. From 256 on, any sum but 0 saturates already."""

LIFTED_BITS = 17
"""A right shift is stored as this less its length: the left shift that leaves twice its result in
the upper half of an int32, which is how NEON does it."""


def high_product(a: ir.Expr, q: ir.Expr | int, rounded: bool) -> ir.Expr:
    """(a·q + rounded·2^30) >> 31 in 64 bits, for 0 <= q < 2^31: NEON's sqrdmulh or sqdmulh."""
    return tirx.call_pure_extern("int32", "high_product", a, q, int(rounded))


def short(number: int) -> ir.Expr:
    return tirx.const(number, "int16")


def short_product(a: ir.Expr, q: ir.Expr) -> ir.Expr:
    """(a·q + 2^14) >> 15 of int16, which are not both -2^15: NEON's sqrdmulh."""
    return tirx.call_pure_extern("int16", "short_product", a, q)


def rounding_shift(x: ir.Expr, n: ir.Expr | int) -> ir.Expr:
    """(x + 2^(n-1)) >> n without overflow, for 0 <= n <= 31, and x for n = 0: NEON's srshl."""
    return tirx.call_pure_extern("int32", "rounding_shift", x, n)


def fixed_point(scales: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The q in [2^30, 2^31) and n for which q·2^(-31-n) is nearest to each scale."""
    fraction, exponent = np.frexp(scales)
    q = np.floor(fraction * 2**31 + 0.5).astype(np.int64)
    carry = q >> 31
    return q >> carry, -(exponent + carry)


def saturate(x: ir.Expr, bounds: tuple[int, int], dtype: str) -> ir.Expr:
    return te.min(te.max(x, bounds[0]), bounds[1]).astype(dtype)


@dataclass(frozen=True)
class Requantizer:
    """Multiplies by input·weights/output under a rounding rule. Scales are float32 arrays."""

    rule: str
    input: np.ndarray
    weights: np.ndarray
    output: np.ndarray
    offsets: np.ndarray | None = None
    """Steps that the rule "float" adds before it rounds."""

    def factors(self) -> np.ndarray:
        return self.input.astype(np.float64) * self.weights / self.output

    def line(self) -> tuple[np.ndarray, np.ndarray]:
        """The slope and the intercept that the rule rounds, for each channel that has its own."""
        is_float = self.rule == "float"
        slopes = self.constants()["scales"].astype(np.float64) if is_float else self.factors()
        offsets = np.zeros(1) if self.offsets is None else self.offsets.astype(np.float64)
        slopes, offsets = np.broadcast_arrays(slopes, offsets)
        count = len(slopes) if self.tables() else 1
        return slopes[:count], offsets[:count]

    @np.errstate(over="ignore")
    def results(self, sums: np.ndarray) -> np.ndarray:
        """What `apply` gives, up to where that saturates. `sums` has a row for each of `line`."""
        slopes, offsets = (values[:, None] for values in self.line())
        if self.rule == "float":
            product = sums.astype(np.float32) * slopes.astype(np.float32)
            return np.rint(product + offsets.astype(np.float32))
        if self.rule == "nearest":
            fractions, wholes = np.modf(sums * slopes)
            return wholes + np.trunc(2 * fractions)
        q, n = fixed_point(slopes)
        q, n = np.where(n > 31, 0, q), np.minimum(n, 31)
        nudged = sums * q + (1 << 30 + n)
        if self.rule == "double":
            nudged += np.where(sums < 0, -(2**30), 2**30) * (n > 0)
        return nudged >> 31 + n

    def constants(self) -> dict[str, np.ndarray]:
        """What the rule needs, with the scales along the last axis."""
        if self.rule == "float":
            offsets = {} if self.offsets is None else {"offsets": self.offsets}
            return {"scales": self.input * self.weights / self.output, **offsets}
        q, n = fixed_point(self.factors())
        constants = {"multipliers": q}
        if self.rule == "nearest":
            constants |= fitted(tuple(zip(q, n, self.factors(), strict=True)))
        # Below 2^-32, every int32 rounds to 0.
        constants["multipliers"] = np.where(n > 31, 0, constants["multipliers"])
        # The rules that round once do so in the shift, so they need one of at least a bit.
        shifts = np.clip(n, int(self.rule != "double"), 31)
        constants["shifts"] = LIFTED_BITS - shifts
        if (n < 1).any():
            # A factor of a half or more. Sums that are sure to saturate are cut off first, so that
            # neither the left shift nor the zero point's addition overflows.
            constants["lifts"] = np.maximum(shifts - n, 0)
            constants["caps"] = np.where(n < 1, 2**29 >> constants["lifts"], 2**31 - 1)
        return {name: values.astype(np.int32) for name, values in constants.items() if values.size}

    def tables(self) -> dict[str, np.ndarray]:
        """The constants that differ between channels."""
        constants = self.constants().items()
        return {name: values.ravel() for name, values in constants if np.ptp(values, -1).any()}

    def apply(
        self,
        total: ir.Expr,
        look_up: Callable[[str, int], ir.Expr] | None = None,
        is_rectified: bool = False,
    ) -> ir.Expr:
        """The scaled sum, within ±2^30. `look_up` reads a table, so far past the sum's channel.

        `is_rectified` says that the caller treats every result below 0 as 0.
        """
        constants, tables = self.constants(), self.tables()

        def read(name: str, start: int = 0) -> ir.Expr:
            values = constants[name]
            if name in tables:
                assert look_up is not None
                return look_up(name, start)
            return tirx.const(values.item(start), str(values.dtype))

        value = {name: read(name) for name in constants}
        if self.rule == "float":
            scaled = total.astype("float32") * value["scales"]
            scaled = rounded_float(scaled) + value["offsets"] if "offsets" in value else scaled
            # Past ±256, a result saturates whatever the zero point.
            return tirx.nearbyint(te.min(te.max(scaled, -256.0), 256.0)).astype("int32")
        shift, is_shifted = LIFTED_BITS - value["shifts"], constants["shifts"] != LIFTED_BITS
        starts = range(0, np.size(constants.get("limits", ())), len(self.factors()))
        missed = correction(total, [read("limits", start) for start in starts]) if starts else 0
        if "caps" in value:
            total = te.min(te.max(total, -1 - value["caps"]), value["caps"]) << value["lifts"]
        product = high_product(total, value["multipliers"], rounded=self.rule == "double")
        if "remainders" in value:
            low = high_product(total, value["remainders"], rounded=False).astype("int64")
            whole = total.astype("int64") * value["multipliers"].astype("int64") + low
            product = (whole >> 31).astype("int32")
        if self.rule == "double" and is_shifted.any() and not is_rectified:
            # One less for a negative product makes ties go away from zero. Where nothing is
            # shifted out there are no ties, and the mask's sign bit is clear.
            signed = product if is_shifted.all() else product & (0 - shift)
            product += signed >> 31
        return rounding_shift(product, shift) + missed
