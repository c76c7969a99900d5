"""Keeps the intermediates of an operator on 16-bit floats in float32, where it is composed.

The casts cost little: each is pointwise, so it is fused into the kernel next to it.
"""

from collections.abc import Callable, Sequence

from tilewright.frontends.algebra import cast
from tilewright.ir import Shape, Value, apply, reapply
from tilewright.ir.fields import HALVES
from tilewright.ops import Binary, Cast, Reduce, Unary
from tilewright.ops.base.reducing import ReducingOperator
from tilewright.ops.reshape import reshaped


def widened(x: Value) -> Value:
    """In float32, if it is a narrower float."""
    return cast(x, "float32") if x.dtype in HALVES else x


def apply_to_rows(
    kind: type[ReducingOperator], x: Value, shape: Shape, *others: Value, **keys: object
) -> Value:
    """`apply`, to x in that shape. A widened x is read as it was, so that no copy is made."""
    if isinstance(x.operator, Cast) and x.operator.dtype in HALVES and x.dtype == "float32":
        keys, x = keys | {"dtype": "float32", "input_dtype": x.operator.dtype}, x.inputs[0]
    return apply(kind, reshaped(x, shape), *others, **keys)


def wide_reduced(function: str, x: Value, axes: Sequence[int]) -> Value:
    """As `algebra.reduced`, for an x that may be widened."""
    return apply_to_rows(Reduce, x, x.shape, axes=axes, function=function)


def in_float32(
    compose: Callable[[list[Value | None]], Sequence[Value | None]],
    inputs: Sequence[Value | None],
    dtype: str,
) -> list[Value | None]:
    """`compose` on widened inputs, with each result rounded once, to `dtype`."""
    wide = [value and widened(value) for value in inputs]
    narrow = {new: old for new, old in zip(wide, inputs, strict=True) if new and old}

    def rounded(result: Value) -> Value:
        # A lone operator computes in float32 as it is, and passes look for it without casts.
        operands = [narrow.get(source, source) for source in result.inputs]
        is_lone = result not in narrow and all(x.dtype == dtype for x in operands)
        if is_lone and isinstance(result.operator, Binary | Unary):
            return reapply(result.operator, *operands, dtype=dtype)
        return cast(narrow.get(result, result), dtype)

    return [result and rounded(result) for result in compose(wide)]
