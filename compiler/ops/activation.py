"""Activations, which are fused into the kernel that produces their input."""

from math import inf, isfinite
from typing import Annotated, Literal

import numpy as np
from pydantic import PlainSerializer
from tvm import ir, te, tirx

from tilewright.ops import approximations
from tilewright.ops.fields import MAX_FLOAT, AnyCase, Real, refuse
from tilewright.ops.operator import Operator

Activation = Annotated[
    Literal[
        "none",
        "relu",
        "relu6",
        "clamp",
        "leaky_relu",
        "sigmoid",
        "tanh",
        "hard_swish",
        "silu",
        "gelu",
    ],
    AnyCase,
]
# JSON has no infinity, so an open end is written as the text "inf", which reads back as a float.
Bound = Annotated[float, PlainSerializer(lambda x: x if isfinite(x) else str(x), when_used="json")]


class ActivatedOperator(Operator):
    activation: Activation = "none"
    """See [Activations](#activations)."""
    clamp: tuple[Bound, Bound] | None = None
    """`[low, high]`, for `activation = "clamp"`. Either end may be infinite."""
    negative_slope: Real = 0.01
    """For `activation = "leaky_relu"`."""

    def check(self) -> None:
        super().check()
        if self.activation != "leaky_relu":
            self.require_default("negative_slope", 'activation is not "leaky_relu"')
        if self.activation != "clamp":
            self.require_default("clamp", 'activation is not "clamp"')
        elif self.clamp is None:
            refuse("clamp", None, 'activation is "clamp"', "[low, high]")
        elif not max(self.clamp[0], -MAX_FLOAT) <= min(self.clamp[1], MAX_FLOAT):
            refuse("clamp", self.clamp, "no number lies between", "[low, high] with low <= high")
        if self.quantized and self._bounds() is None:
            refuse(
                "activation",
                self.activation,
                f"it has no exact form in {self.dtype} arithmetic",
                '"none", "relu", "relu6" or "clamp"',
            )

    def _bounds(self) -> tuple[float, float] | None:
        """The ends of an activation that only clamps."""
        ranges = {"none": (-inf, inf), "relu": (0.0, inf), "relu6": (0.0, 6.0), "clamp": self.clamp}
        return ranges.get(self.activation)

    def activate(self, x: ir.Expr) -> ir.Expr:
        """The activation of a float32."""
        if bounds := self._bounds():
            x = te.max(x, bounds[0]) if bounds[0] >= -MAX_FLOAT else x
            return te.min(x, bounds[1]) if bounds[1] <= MAX_FLOAT else x
        if self.activation == "leaky_relu":
            return tirx.Select(x < 0.0, x * self.negative_slope, x)
        if self.activation == "hard_swish":
            bounded = te.max(x, -3.0)
            return bounded * te.min((bounded + 3.0) * (1 / 6), 1.0)
        return getattr(approximations, self.activation)(x)

    def quantized_bounds(self) -> tuple[int, int]:
        """The lowest and highest integer that the activation lets through."""
        output, limits = self.encoding("output"), np.iinfo(self.dtype)
        with np.errstate(over="ignore"):
            steps = (np.array(self._bounds(), np.float32) / output.scales).astype(np.float64)
        rounded = np.trunc(steps + np.copysign(0.5, steps))
        low, high = np.clip(rounded + output.zero_point, limits.min, limits.max)
        return int(low), int(high)
