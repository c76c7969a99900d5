"""Pinned OpenCL configs that between them take every path, and a way to check them."""

from tilewright.graph import Node
from tilewright.measure.candidates import Case, measure
from tilewright.ops import OPERATORS
from tilewright.schedules import Space
from tilewright.targets import resolve_target

TARGET = resolve_target("opencl:nvidia")

_TILE = {"m0": 4, "n0": 4, "k0": 4, "group_m": 2, "group_n": 2, "slices": 1, "split_k": 1}
_RHS = {"h0": 2, "interleave_rhs": True, "transpose_rhs": True}
_LHS = {"v0": 3, "interleave_lhs": True, "transpose_lhs": True, "transpose_rhs": False}
_SPLIT = {"k0": 2, "slices": 2, "split_k": 2}

# In each, a work-group has 8 by 8 outputs, and the depth goes 4 or 8 at a time.
PRODUCTS = {
    "native": {"schedule": "registers", "variant": "native", **_TILE},
    "reshaped_rhs": {"schedule": "registers", "variant": "reshaped_rhs", **_TILE, **_RHS},
    "reshaped": {"schedule": "registers", "variant": "reshaped", **_TILE, **_LHS, **_SPLIT},
    "local": {"schedule": "local", **_TILE, "buffers": 2},
    "local_split": {"schedule": "local", **_TILE, **_SPLIT, "buffers": 1},
}
STENCIL = {"schedule": "stencil", "tile_y": 2, "tile_x": 4, "lanes": 4, "group": 8}
REDUCTION = {"schedule": "reduction", "outputs": 2, "slices": 4}
MOVEMENT = {"schedule": "movement", "lanes": 4, "group": 8}


def quantized(dtype, channels=None):
    """The keys of an 8-bit operator. With `channels` it has weights, and int8 a scale for each."""
    middle = 128 * (dtype == "uint8")
    quant = {"input": {"scale": 0.02, "zero_point": middle - 7}}
    if channels:
        scale = [0.002 + 0.001 * (c % 5) for c in range(channels)] if dtype == "int8" else 0.003
        quant["weights"] = {"scale": scale, "zero_point": 120 * (dtype == "uint8")}
        quant["output"] = {"scale": 0.04, "zero_point": middle + 3}
    return {"dtype": dtype, "quant": quant}


def case(op, config, sizes=None, is_strided=False, inputs=None, **keys):
    operator = OPERATORS[op].model_validate(keys)
    strided = frozenset(t.name for t in operator.tensors() if is_strided and not t.on_host)
    node = Node("kernel", operator, strided)
    return Case(node, Space(node, TARGET).complete(config), sizes or {}, inputs)


def assert_all_right(cases, device=None, target=TARGET):
    results = zip(cases, measure(cases, target, device), strict=True)
    failures = [
        f"{c.node.operator!r} {c.sizes} {c.config}: {r.status}: {r.message}"
        for c, r in results
        if r.status != "ok"
    ]
    assert not failures, "\n".join(failures)
