"""The operations in which a float's last bit can decide the result, and those that can move it.

A decision jumps, or has an unbounded slope, at values that data often holds exactly: 0, a whole
number, or the value of a neighbour.
"""

from typing import NamedTuple

from tilewright.ir.fields import FLOATS
from tilewright.ir.operator import Operator
from tilewright.ops.base.weighted import WeightedOperator
from tilewright.ops.references.litert import COMPARISONS
from tilewright.ops.user import UserOperator


class Decision(NamedTuple):
    name: str
    """To follow "it feeds"."""
    inputs: tuple[int, ...] = (0,)
    """Those of the operator's inputs that decide."""


_BY_FUNCTION = {
    **dict.fromkeys(COMPARISONS, Decision("a comparison", (0, 1))),
    **dict.fromkeys(("floor", "ceil", "round"), Decision("a rounding to whole numbers")),
    **dict.fromkeys(("sqrt", "rsqrt"), Decision("a square root")),
    **dict.fromkeys(("log", "log_sum"), Decision("a logarithm")),
    "floor_divide": Decision("a rounding to whole numbers", (0, 1)),
    **dict.fromkeys(("modulo", "floor_modulo"), Decision("a remainder", (0, 1))),
    **dict.fromkeys(("asin", "acos", "acosh", "atanh", "log1p"), Decision("a bounded function")),
    "atan2": Decision("an angle", (0, 1)),
    "sign": Decision("a sign"),
    "divide": Decision("a divisor", (1,)),
    "reciprocal": Decision("a divisor"),
    "power": Decision("a power", (0, 1)),  # a negative base needs a whole exponent
}
_BY_OP = {
    "arg_max": Decision("an arg-max"),
    "arg_max_pool2d": Decision("an arg-max"),
    "roi_align": Decision("a choice of samples", (1,)),
    "top_k": Decision("a ranking"),
    "non_max_suppression": Decision("a choice of boxes", (0, 1)),
    "quantize": Decision("a quantization"),
    "quantize_by": Decision("a quantization", (0, 1)),
    "layer_norm": Decision("a normalization's divisor"),
    "batch_norm": Decision("a normalization's divisor", (4,)),
}
_SHORTCUTS = {
    "hard_sigmoid": "a fused multiply-add",
    "power": "a logarithm for whole exponents",
}


def decision_of(operator: Operator) -> Decision | None:
    if isinstance(operator, UserOperator):
        inputs = operator.deciding_inputs()
        return Decision(f"a decision in {operator.op}", inputs) if inputs else None
    if operator.dtype not in FLOATS:
        return None
    if operator.op == "cast" and (dtype := operator.output().dtype) not in FLOATS:
        return Decision(f"a cast to {dtype}")
    if operator.op == "grid_sample" and getattr(operator, "mode", None) == "nearest":
        return Decision("a choice of pixels", (1,))
    return _BY_OP.get(operator.op) or _BY_FUNCTION.get(getattr(operator, "function", ""))


def shortcut_of(operator: Operator) -> str | None:
    """What the key `exact` would make it forgo, if anything."""
    if operator.dtype not in FLOATS:
        return None
    if isinstance(operator, WeightedOperator | UserOperator) and operator.weights:
        return "regrouping its sums"
    if isinstance(operator, UserOperator) and operator.has_multiply_add():
        return "a fused multiply-add"
    if operator.op == "cumulative_sum":
        return "regrouping its sums"
    if operator.op in ("pool2d", "pool3d") and getattr(operator, "kind", None) != "max":
        return "multiplying by a reciprocal"
    return _SHORTCUTS.get(getattr(operator, "function", ""))
