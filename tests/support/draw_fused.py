"""A generator for `fused`: any head, then steps that do not magnify its rounding errors."""

from support.chance import between, flip, pick, qparams
from support.draw import draw_operator

from tilewright.ir.fields import BYTES, FLOATS
from tilewright.ops import OPERATORS
from tilewright.ops.fused import Step, step_table


def _head(rng, dtype):
    """Half of them have weights, as in a model."""
    heads = [op for op, kind in OPERATORS.items() if op != "fused" and dtype in kind.dtypes]
    heads = [op for op in heads if OPERATORS[op].takes_epilogue]
    heads = [op for op in heads if OPERATORS[op].weights] if flip(rng) else heads
    op = pick(rng, *heads)
    while True:
        head = draw_operator(rng, op, dtype)
        if not head.size_names() and not any(t.on_host for t in head.inputs()):
            return head


def _binary(rng, shape, function):
    """With a residual of the whole shape, or with something to broadcast."""
    other = shape if flip(rng, 0.7) else [size if flip(rng) else 1 for size in shape]
    return "binary", {"a": shape, "b": other, "function": function}


def _after_floats(rng, shape, dtype):
    return pick(
        rng,
        [_binary(rng, shape, "add")],
        [_binary(rng, shape, "add"), ("unary", {"function": "relu"})],
        [_binary(rng, shape, pick(rng, "multiply", "maximum", "prelu"))],
        [("unary", {"function": pick(rng, "abs", "silu", "gelu")})],
        [("unary", {"function": "tanh"}), ("cast", {"to": FLOATS[dtype == "float32"]})],
    )


def _after_bytes(rng, shape, dtype):
    def quant(*names, **types):
        types = dict.fromkeys(names, dtype) | types
        return {name: qparams(rng, t, rng.uniform(0.03, 0.1), 40) for name, t in types.items()}

    op, add = _binary(rng, shape, pick(rng, "add", "add", "multiply"))
    add |= {"quant": quant("input", "other", "output"), "requantize": pick(rng, "double", "float")}
    to = pick(rng, *BYTES)
    return pick(
        rng,
        [(op, add)],
        [(op, add | {"activation": "relu6"})],
        [("unary", {"function": "sigmoid", "quant": quant("input", "output")})],
        [("quantize", {"to": to, "quant": quant("input", output=to)})],
        [("dequantize", {"to": pick(rng, *FLOATS), "quant": quant("input")})],
        [("cast", {"to": pick(rng, "int32", "int64", "bool")})],
    )


def _after_others(rng, shape, dtype):
    return pick(rng, [_binary(rng, shape, "equal")], [("cast", {"to": "float32"})])


def _fused(rng, dtype):
    head = _head(rng, dtype)
    steps = [Step(head, tuple(tensor.name for tensor in head.inputs()))]
    for _ in range(between(rng, 1, 2)):
        shape, dtype = head.output().shape, steps[-1].operator.output().dtype
        after = (
            _after_floats if dtype in FLOATS else _after_bytes if dtype in BYTES else _after_others
        )
        for op, keys in after(rng, shape, dtype):
            last = len(steps) - 1
            keys, reads = (
                (keys, (last, f"extra{last}"))
                if "a" in keys
                else (keys | {"input": shape}, (last,))
            )
            steps.append(Step(OPERATORS[op](dtype=dtype, **keys), reads))
    return {"dtype": "float32", "steps": [*map(step_table, steps)]}


KEYS = {"fused": _fused}
