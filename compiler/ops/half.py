"""Each operator's 16-bit forms, for `--precision`."""

from math import prod
from typing import TypeGuard

from tilewright.artifact.sizes import highest
from tilewright.ir.operator import Operator
from tilewright.ops.attention import Attention
from tilewright.ops.base.formulas import FormulaOperator
from tilewright.ops.base.recurrent import RecurrentOperator
from tilewright.ops.base.summing import (
    MAX_HALF_PARTS,
    MAX_HALF_TERMS,
    MAX_WINOGRAD_TERMS,
    SummingOperator,
)
from tilewright.ops.base.weighted import WeightedOperator
from tilewright.ops.conv2d import Conv2d
from tilewright.ops.decisions import decision_of
from tilewright.ops.fused import Fused
from tilewright.ops.pool2d import Pool2d
from tilewright.ops.reduce import Reduce
from tilewright.ops.user import UserOperator

# Their results outgrow their inputs, and float16 ends at 65504.
_GROWING_OPS = ("cumulative_sum", "fft")
_GROWING_FUNCTIONS = (
    *("exp", "expm1", "sinh", "cosh", "tan", "power", "squared_difference"),
    *("sum", "product", "sum_square", "l1"),
)
# An angle of 1000 would be off by a quarter of a radian.
_PERIODIC_FUNCTIONS = ("sin", "cos")

# float16 holds no fraction of a position from 1024 on, and has other random numbers.
_PLACING_OPS = ("grid_sample", "roi_align", "random")

# Winograd over 64 channels is off by 4.9e-3, as a running sum of 2,000 terms is.
_WINOGRAD_GROWTH = 32


def in_half(operator: Operator, dtype: str = "float16") -> Operator | None:
    """The fastest accurate 16-bit form of a float32 operator. None if it must stay float32."""
    if isinstance(operator, UserOperator) or dtype not in operator.dtypes:
        return None
    function = getattr(operator, "function", None)
    if operator.op in _GROWING_OPS or function in _GROWING_FUNCTIONS + _PERIODIC_FUNCTIONS:
        return None
    if operator.op in _PLACING_OPS or getattr(operator, "keep_bits", False):
        return None
    if _is_global_average(operator):
        axes = (1, 2) if operator.layout == "NHWC" else (2, 3)
        operator = Reduce(input=operator.input, axes=axes, function="mean")
    has_products = isinstance(operator, WeightedOperator | Attention | RecurrentOperator)
    keys = {"accumulate": "float16"} if has_products else {}
    if isinstance(operator, Attention) and operator.mask:  # float16 would make -3.4e38 infinite
        keys["mask_dtype"] = operator.mask_dtype or "float32"
    if isinstance(operator, FormulaOperator):
        keys["compute"] = "float16"
    if dtype == "bfloat16":  # it is only stored, and multiplied into float32
        keys = {key: given for key, given in keys.items() if key == "mask_dtype"}
    return operator.changed(dtype=dtype, **keys)


def allows_half(operator: Operator) -> bool:
    """Whether its keys let a GPU compute in float16, in which a denormal may count as 0."""
    steps = (
        [step.operator for step in operator.steps] if isinstance(operator, Fused) else [operator]
    )
    if any(step.is_exact or decision_of(step) for step in steps):
        return False
    return any(
        (isinstance(step, FormulaOperator) and step.compute == "float16")
        or (isinstance(step, SummingOperator) and step.accumulate == "float16")
        or (isinstance(step, Pool2d) and (step.kind, step.dtype) == ("max", "float16"))
        for step in steps
    )


def half_additions(operator: Operator) -> int:
    """The length of a running float16 sum that has about the error of this operator's."""
    if isinstance(operator, SummingOperator) and operator.accumulate == "float16":
        terms = operator.terms()
        if _suits_winograd(operator):
            return _WINOGRAD_GROWTH * min(terms // prod(operator.kernel), MAX_WINOGRAD_TERMS)
        return min(terms, MAX_HALF_TERMS + min(terms // MAX_HALF_TERMS, MAX_HALF_PARTS))
    return 0


def bare_sums(operator: Operator) -> Operator | None:
    """It without the activation or the factor that would hide its sums' size, if it has those."""
    if not isinstance(operator, WeightedOperator):
        return None
    keys = {"activation", "clamp", "negative_slope", "alpha"}
    given = operator.model_dump(include=keys, exclude_defaults=True)
    fields = type(operator).model_fields
    return operator.changed(**{key: fields[key].default for key in given}) if given else None


def _is_global_average(operator: Operator) -> TypeGuard[Pool2d]:
    """As a mean, it has half arithmetic that cannot overflow."""
    if not isinstance(operator, Pool2d) or operator.kind != "average" or operator.is_exact:
        return False
    return operator.taps() == operator.plane and not any(operator.margins(0) + operator.margins(1))


def _suits_winograd(operator: Operator) -> TypeGuard[Conv2d]:
    """Whether a CPU's rule is likely to take the transforms of 6 points."""
    if not isinstance(operator, Conv2d) or operator.is_exact or operator.stride != (1, 1):
        return False
    is_large = (
        min(map(highest, operator.output_plane())) >= 7
        and operator.channels // operator.groups >= 8
    )
    return is_large and operator.kernel in ((3, 3), (5, 5))
