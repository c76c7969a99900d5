"""Builds small networks by hand, with seeded weights."""

import numpy as np

from tilewright.ir import Graph, Label, Module, Value, apply, constant
from tilewright.ir.fields import FLOATS
from tilewright.ops import OPERATORS, Fused
from tilewright.pipeline import build_module


class Maker:
    def __init__(self, seed=0):
        self.rng = np.random.default_rng(seed)
        self.inputs = {}

    def input(self, *shape, dtype="float32"):
        name = f"x{len(self.inputs)}"
        self.inputs[name] = Value(shape, dtype, label=Label(name))
        return self.inputs[name]

    def weights(self, *shape, low=-1.0):
        return constant(self.rng.uniform(low, 1, shape).astype(np.float32))

    def like(self, dtype, shape):
        """A constant, whose floats are far from 0."""
        data = (
            self.rng.uniform(0.5, 1, shape) if dtype in FLOATS else self.rng.integers(0, 2, shape)
        )
        return constant(np.asarray(data if dtype in (*FLOATS, "bool") else 77 * data + 3, dtype))

    def op(self, op, *values, **keys):
        """Shapes are taken from `values`, and the inputs after those are random constants."""
        kind = OPERATORS[op]
        if op == "concat":
            keys["shapes"] = [value.shape for value in values]
        elif op == "binary":
            keys |= {"a": values[0].shape, "b": values[1].shape}
        elif op != "gemm":
            keys["input"] = values[0].shape
        operator = kind(dtype=values[0].dtype, **keys)
        others = operator.sample_inputs(self.rng, operator.sample_sizes(1))[len(values) :]
        return apply(operator, *values, *map(constant, others))

    def unary(self, function, x):
        return self.op("unary", x, function=function)

    def binary(self, function, a, b):
        a, b = (v if isinstance(v, Value) else constant(np.float32([v])) for v in (a, b))
        return self.op("binary", a, b, function=function)

    def network(self, *outputs):
        return Graph(self.inputs, {f"y{i}": value for i, value in enumerate(outputs)})


def sample(network, seed=1):
    rng = np.random.default_rng(seed)
    return [
        rng.uniform(-1, 1, v.shape).astype(v.dtype)
        if v.dtype.startswith("float")
        else rng.integers(0, 2 if v.dtype == "bool" else 256, v.shape).astype(v.dtype)
        for v in network.inputs.values()
    ]


def outputs(network, arrays):
    known = network.evaluate(*arrays)
    return [known[value] for value in network.outputs.values()]


def tolerance(network):
    """Each float16 operator may be off by a rounding, and these networks are a dozen deep."""
    return 5e-3 if any(value.dtype == "float16" for value in network.values) else 2e-5


def assert_close(results, expected, tolerance=2e-5):
    assert [(r.shape, r.dtype) for r in results] == [(e.shape, e.dtype) for e in expected]
    for result, wanted in zip(results, expected, strict=True):
        if wanted.dtype.kind == "f":
            is_finite = np.isfinite(wanted)
            np.testing.assert_array_equal(result[~is_finite], wanted[~is_finite])
            exact = wanted[is_finite].astype(np.float64)
            assert np.linalg.norm(result[is_finite] - exact) <= tolerance * np.linalg.norm(exact)
        else:
            np.testing.assert_array_equal(result, wanted)


def kinds(network):
    """Each operator's name, with + between those that are fused."""
    operators = [value.operator for value in network.values if value.operator]
    steps = [[s.operator for s in o.steps] if isinstance(o, Fused) else [o] for o in operators]
    return ["+".join(getattr(o, "function", o.op) for o in group) for group in steps]


def build_graph(graph, target, out, records=None, richer=(), file=None):
    return build_module(Module.of_graph("net", graph, file), [target, *richer], out, records)
