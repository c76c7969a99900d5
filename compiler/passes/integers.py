"""Turns dequantize, a float operator, quantize into one int8 operator.

An operator that has no int8 form stays in floats, which gives the same answer.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from math import inf

import numpy as np

from tilewright.errors import Error
from tilewright.ir import Graph, Value, apply
from tilewright.ir.quantization import QuantParams
from tilewright.ops import (
    Binary,
    Concat,
    Dequantize,
    LayerNorm,
    Operator,
    Pad,
    Quantize,
    Reduce,
    Resize,
    Unary,
)
from tilewright.ops.base.pooled import Pool
from tilewright.ops.base.viewing import ViewOperator
from tilewright.ops.base.weighted import WeightedOperator
from tilewright.ops.depth_space import DepthSpaceOperator
from tilewright.ops.gather import GatherOperator
from tilewright.passes.integer_weights import weighted_in_integers

# The int8 q stands for the uint8 q + 128.
_SIGNED, _UNSIGNED = QuantParams(scale=1.0, zero_point=-128), QuantParams(scale=1.0)


def to_integers(graph: Graph) -> Graph:
    """Dequantized constants that no operator takes are left for `fold_constants`."""
    if not any(isinstance(value.operator, Quantize | Dequantize) for value in graph.values):
        return graph
    decoded_late = _in_int8(graph).rewritten(lambda value, _: _decoded_later(value))
    return decoded_late.rewritten(lambda value, old: _encoded_earlier(value, old, decoded_late))


def _in_int8(graph: Graph) -> Graph:
    """Quantizes to int8 and dequantizes from it, so that uint8 is left only at the edges."""

    @cache
    def signed(value: Value) -> Value:
        if _is_shift(value):
            return value.inputs[0]
        return _requantized(value, _UNSIGNED, _SIGNED, "int8")

    def rule(value: Value, _: Value) -> Value | None:
        operator = value.operator
        if isinstance(operator, Dequantize) and operator.dtype == "uint8":
            quant = {"input": _lowered(operator.qparams("input"))}
            decoder = operator.changed(dtype="int8", quant=quant)
            return apply(decoder, signed(value.inputs[0]), folds=False)
        if _is_encoder(value) and value.dtype == "uint8":
            assert operator is not None
            encoder = operator.changed(to="int8", quant={"output": _lowered(_qparams(value))})
            # `verify` allows for the 128.
            encoded = replace(apply(encoder, *value.inputs), label=value.label)
            return _requantized(encoded, _SIGNED, _UNSIGNED, "uint8")
        sources = _moved_inputs(value)
        if sources and all(map(_is_shift, sources)):
            moved = _moved(value, [source.inputs[0] for source in sources], _SIGNED)
            return _requantized(moved, _SIGNED, _UNSIGNED, "uint8")
        return None

    return graph.rewritten(rule)


def _decoded_later(value: Value) -> Value | None:
    """Moves the integers, and then dequantizes them."""
    sources = _moved_inputs(value)
    if not sources or not all(isinstance(source.operator, Dequantize) for source in sources):
        return None
    if len(all_qparams := set(map(_qparams, sources))) > 1:
        return None
    moved = _moved(value, [source.inputs[0] for source in sources], qparams := all_qparams.pop())
    return apply(Dequantize, moved, quant={"input": qparams}, to=value.dtype, folds=False)


def _encoded_earlier(value: Value, original: Value, graph: Graph) -> Value | None:
    """Quantizes in the operator that computes the values, ahead of any moves and clamps."""
    if not _is_encoder(value):
        return None
    output, moves, bounds = _qparams(value), [], (-inf, inf)
    (source,), (original,) = value.inputs, original.inputs
    while not isinstance(source.operator, Dequantize):
        if len(graph.users[original]) > 1:
            return None
        if len(_moved_inputs(source)) == 1 and not isinstance(source.operator, Pad):
            moves.append(source)
        elif bounds == (-inf, inf) and (clamp := _clamp(source)):
            bounds = clamp
        else:
            break
        source, original = source.inputs[0], original.inputs[0]
    with suppress(Error):
        if result := _in_integers(source, output, _activation(bounds, output)):
            for move in reversed(moves):
                result = _moved(move, [result], output)
            return result
    return None


def _in_integers(value: Value, output: QuantParams, activation: dict[str, object]) -> Value | None:
    operator = value.operator
    if operator is None or getattr(operator, "activation", "none") != "none":
        return None
    if isinstance(operator, WeightedOperator):
        return weighted_in_integers(value, output, activation)
    decoded: Sequence[Value] = [value] if isinstance(operator, Dequantize) else value.inputs
    decoded = decoded[:1] if isinstance(operator, LayerNorm) else decoded
    if not all(isinstance(source.operator, Dequantize) for source in decoded):
        return None
    sources, all_qparams = [v.inputs[0] for v in decoded], [_qparams(v) for v in decoded]
    quant = {"input": all_qparams[0], "output": output}
    if isinstance(operator, Binary):
        quant["other"] = all_qparams[1]
        operator = operator.changed(dtype="int8", quant=quant, requantize="float", **activation)
    elif isinstance(operator, Dequantize) and activation:
        keys = {"function": "clamp", "clamp": activation["clamp"], "requantize": "float"}
        operator = Unary(input=operator.input, dtype="int8", quant=quant, **keys)
    elif activation:
        return None
    elif isinstance(operator, Dequantize | Concat):
        parts = [
            _requantized(*pair, output, "int8") for pair in zip(sources, all_qparams, strict=True)
        ]
        return _moved(value, parts, output) if isinstance(operator, Concat) else parts[0]
    elif isinstance(operator, Unary):
        operator = operator.changed(dtype="int8", quant=quant, requantize="float")
    elif isinstance(operator, Pool | Reduce | Resize):
        operator = operator.changed(dtype="int8", quant=quant, ties="even")
    elif isinstance(operator, LayerNorm) and operator.centred:
        operator = operator.changed(dtype="int8", quant=quant)
        sources += value.inputs[1:]
    else:
        return None
    return apply(operator, *sources, is_scalar=not value.shape, folds=False)


def _moved_inputs(value: Value) -> Sequence[Value]:
    """The inputs, if any, among whose elements an operator only chooses, or else writes 0."""
    operator = value.operator
    if operator is None or operator.quant is not None:
        return ()
    is_move = (
        isinstance(operator, ViewOperator | Concat | GatherOperator | DepthSpaceOperator)
        or (isinstance(operator, Pad) and operator.value in (None, 0))
        or (isinstance(operator, Pool) and operator.kind == "max")
        or (isinstance(operator, Resize) and operator.mode == "nearest")
    )
    return value.inputs[: None if isinstance(operator, Concat) else int(is_move)]


def _moved(value: Value, sources: Sequence[Value], qparams: QuantParams) -> Value:
    """The move that makes `value`, made on int8."""
    assert value.operator is not None
    keys = {"value": None} if isinstance(value.operator, Pad) else {}
    operator = value.operator.changed(dtype="int8", quant={"input": qparams}, **keys)
    inputs = *sources, *value.inputs[len(sources) :]
    return apply(operator, *inputs, is_scalar=not value.shape, folds=False)


def _clamp(value: Value) -> tuple[float, float] | None:
    return value.operator.curve.bounds() if isinstance(value.operator, Unary) else None


@np.errstate(over="ignore")
def _activation(bounds: tuple[float, float], output: QuantParams) -> dict[str, object]:
    """Keys for a clamp. Its ends are put on steps, as kernels would round a tie the other way."""
    widest = np.array([-128, 127]) - output.zero_point
    steps = np.rint(np.array(bounds, np.float32) / output.scales).clip(*widest)
    if (steps == widest).all():
        return {}
    return {"activation": "clamp", "clamp": steps * output.scales}


def _requantized(value: Value, old: QuantParams, new: QuantParams, dtype: str) -> Value:
    if (old, value.dtype) == (new, dtype):
        return value
    return apply(Quantize, value, to=dtype, quant={"input": old, "output": new}, rounding="even")


def _is_encoder(value: Value) -> bool:
    operator = value.operator
    return isinstance(operator, Quantize) and not operator.quantized and operator.rounding == "even"


def _is_shift(value: Value) -> bool:
    operator = value.operator
    if not isinstance(operator, Quantize) or (operator.dtype, value.dtype) != ("int8", "uint8"):
        return False
    return (operator.qparams("input"), operator.qparams("output")) == (_SIGNED, _UNSIGNED)


def _qparams(value: Value) -> QuantParams:
    """Of the integers that a quantize gives, or that a dequantize takes."""
    operator: Operator | None = value.operator
    assert operator is not None
    return operator.qparams("output" if isinstance(operator, Quantize) else "input")


def _lowered(qparams: QuantParams) -> QuantParams:
    return QuantParams(scale=qparams.scale, zero_point=qparams.zero_point - 128)
