"""Attention as exporters write it becomes one operator, and gives what the model's runtime does."""

from collections import Counter

import numpy as np
import onnx
import pytest
from support import tflite_models
from support.onnx_models import Builder, assert_same, by_runtime, evaluated, read

from tilewright.frontends import algebra
from tilewright.frontends.onnx import read_onnx
from tilewright.frontends.tflite import read_tflite
from tilewright.ir import Graph, Value
from tilewright.ops import Attention
from tilewright.ops.fused import head_of
from tilewright.ops.reshape import reshaped
from tilewright.ops.transpose import transposed
from tilewright.passes import optimise
from tilewright.passes.attention.layouts import Layout
from tilewright.planning.storage import arrange

LOWEST = float(np.finfo(np.float32).min)
BATCH, HEADS, QUERIES, KEYS, DEPTH = 2, 4, 3, 5, 8
CAUSAL = np.tril(np.ones((QUERIES, KEYS), bool), KEYS - QUERIES)


class Maker(Builder):
    def heads(self, tokens, count=HEADS, order=(0, 2, 1, 3)):
        x = self.input(2 * self.floats(BATCH, tokens, count * DEPTH))
        return self.Transpose(self.Reshape(x, [0, 0, count, DEPTH]), perm=order)

    def scores(self):
        return self.Div(self.MatMul(self.heads(QUERIES), self.heads(KEYS, order=(0, 2, 3, 1))), 3.0)

    def merged(self, x):
        return self.Reshape(self.Transpose(x, perm=[0, 2, 1, 3]), [0, 0, -1])

    def mixed(self, scores, guard=lambda shares: shares):
        return self.merged(self.MatMul(guard(self.Softmax(scores)), self.heads(KEYS)))

    def padding(self):
        """The second sequence has no keys."""
        return self.Unsqueeze(self.input(np.array([[0, 1, 1, 1, 0], [0] * 5], bool)), [1, 2])

    def expanded(self, mask):
        return self.Expand(mask, [BATCH, 1, QUERIES, KEYS])

    def without_nan(self, shares):
        return self.Where(self.IsNaN(shares), 0.0, shares)


def added(visible, fill):
    return np.where(visible, 0, fill).astype(np.float32)


def bert(b):
    mask = b.Mul(b.Sub(1.0, b.Cast(b.expanded(b.padding()), to=1)), LOWEST)
    return b.mixed(b.Add(b.scores(), mask))


def safe_softmax(b):
    mask = b.Where(b.And(b.padding(), CAUSAL), 0.0, -np.inf)
    return b.mixed(b.Add(b.scores(), mask), b.without_nan)


def gpt2(b):
    return b.mixed(b.Add(b.Where(CAUSAL, b.scores(), LOWEST), b.Where(b.padding(), 0.0, LOWEST)))


def batch_and_heads_merged(b):
    q, k, v = (b.Reshape(b.heads(n), [-1, n, DEPTH]) for n in (QUERIES, KEYS, KEYS))
    mask = b.Expand(b.Where(b.padding(), 0.0, -1e9), [BATCH, HEADS, 1, KEYS])
    scores = b.MatMul(b.Mul(q, 0.3), b.Transpose(k, perm=[0, 2, 1]))
    shares = b.Softmax(b.Add(b.Reshape(mask, [-1, 1, KEYS]), scores))
    return b.merged(b.Reshape(b.MatMul(shares, v), [BATCH, HEADS, QUERIES, DEPTH]))


def repeated_heads(b):
    def repeated():
        copies = b.Expand(b.Unsqueeze(b.heads(KEYS, 2), [2]), [BATCH, 2, 2, KEYS, DEPTH])
        return b.Reshape(copies, [BATCH, HEADS, KEYS, DEPTH])

    k = b.Transpose(b.Reshape(repeated(), [-1, KEYS, DEPTH]), perm=[0, 2, 1])
    k = b.Mul(b.Reshape(k, [BATCH, HEADS, DEPTH, KEYS]), 0.6)
    scores = b.Add(b.MatMul(b.Mul(b.heads(QUERIES), 0.6), k), added(CAUSAL, LOWEST))
    return b.merged(b.MatMul(b.Softmax(scores), repeated()))


def tiled_heads(b):
    """Heads 0 and 2 share their keys, and those are not neighbours."""
    k, v = (b.Tile(b.heads(KEYS, 2), [1, 2, 1, 1]) for _ in "kv")
    return b.MatMul(b.Softmax(b.MatMul(b.heads(QUERIES), b.Transpose(k, perm=[0, 1, 3, 2]))), v)


def heads_as_rows(b):
    q = b.Reshape(b.heads(QUERIES), [BATCH, 2, -1, DEPTH])
    scores = b.Reshape(b.MatMul(q, b.heads(KEYS, 2, (0, 2, 3, 1))), [BATCH, HEADS, QUERIES, KEYS])
    shares = b.Softmax(b.Add(scores, added(CAUSAL, -np.inf)))
    return b.MatMul(b.Reshape(shares, [BATCH, 2, -1, KEYS]), b.heads(KEYS, 2))


def channels_first(b):
    shares = b.Transpose(b.Softmax(b.scores()), perm=[0, 1, 3, 2])
    return b.MatMul(b.heads(KEYS, order=(0, 2, 3, 1)), shares)


def matrices(b):
    q, k, v = (b.input(b.floats(n, DEPTH)) for n in (QUERIES, KEYS, KEYS))
    return b.MatMul(b.Softmax(b.Gemm(q, k, transB=1, alpha=0.7)), v)


def standard(b):
    b.opset = 23
    q, k, v = b.heads(QUERIES), b.heads(QUERIES, 2), b.heads(QUERIES, 2)
    past = (b.input(b.floats(BATCH, 2, KEYS - QUERIES, DEPTH)) for _ in "kv")
    mask = b.expanded(b.padding())
    return b.Attention(q, k, v, mask, *past, is_causal=1, softcap=2.0, outputs=3)[0]


WINDOW = CAUSAL & ~np.tril(CAUSAL, 0)
LATE = np.tril(CAUSAL, -1)
PADDING = BATCH, 1, 1, KEYS
GROUPED = BATCH, 2, KEYS, DEPTH
CASES = {
    "plain": (lambda b: b.mixed(b.scores()), {"mask": None, "zero_rows": "none"}),
    "bert": (bert, {"mask": PADDING, "mask_dtype": None}),
    "safe softmax": (safe_softmax, {"mask": PADDING, "causal": True, "zero_rows": "undefined"}),
    "no keys": (
        lambda b: b.mixed(b.Where(b.padding(), b.scores(), -np.inf)),
        {"mask_dtype": "bool", "fill": None},
    ),
    "filled": (
        lambda b: b.mixed(b.Where(b.Not(b.expanded(b.padding())), -50.0, b.scores())),
        {"mask": PADDING, "fill": -50.0},
    ),
    "gpt2": (gpt2, {"causal": False}),
    "filled twice": (
        lambda b: b.mixed(b.Where(b.padding(), b.Where(CAUSAL, b.scores(), LOWEST), LOWEST)),
        {"causal": False},
    ),
    "filled after causal": (
        lambda b: b.mixed(b.Where(b.padding(), b.Where(CAUSAL, b.scores(), -np.inf), LOWEST)),
        {"causal": False},
    ),
    "window": (
        lambda b: b.mixed(b.Add(b.scores(), added(WINDOW, LOWEST))),
        {"mask": None, "causal": True, "window": 2},
    ),
    "a row sees nothing": (
        lambda b: b.mixed(b.Add(b.scores(), added(LATE, LOWEST))),
        {"causal": False, "fill": LOWEST},
    ),
    "a row has no result": (
        lambda b: b.mixed(b.Add(b.scores(), added(LATE, -np.inf))),
        {"mask": None, "offset": -1},
    ),
    "softly causal": (lambda b: b.mixed(b.Add(b.scores(), added(CAUSAL, -9))), {"causal": False}),
    "bias and mask": (
        lambda b: b.mixed(b.Sub(b.Add(b.scores(), b.floats(HEADS, QUERIES, KEYS)), b.floats(KEYS))),
        {"mask": (1, HEADS, QUERIES, KEYS)},
    ),
    "softcap": (lambda b: b.mixed(b.Mul(b.Tanh(b.Div(b.scores(), 2.0)), 2.0)), {"softcap": 2.0}),
    "batch and heads merged": (batch_and_heads_merged, {"mask": PADDING}),
    "repeated heads": (repeated_heads, {"k": GROUPED, "causal": True, "mask": None}),
    "tiled heads": (tiled_heads, {"kv_heads": HEADS}),
    "heads as rows": (heads_as_rows, {"k": GROUPED, "heads": HEADS, "causal": True}),
    "channels first": (channels_first, {}),
    "matrices": (matrices, {}),
    "standard": (standard, {"k": GROUPED, "mask": PADDING, "causal": True, "zero_rows": "empty"}),
}


def optimised(make, folder):
    outputs = make(b := Maker())
    model = b.model(*([outputs] if isinstance(outputs, str) else outputs))
    graph = optimise(read(model, folder))
    assert_same(evaluated(graph, b.feeds), by_runtime(model, b.feeds))
    return graph


def kernels(graph):
    return Counter(head_of(step.operator).op for step in arrange(graph))


def attention_in(graph):
    heads = (head_of(value.operator) for value in graph.values if value.operator)
    (found,) = (head for head in heads if isinstance(head, Attention))
    return found


@pytest.mark.parametrize("name", CASES)
def test_exported_forms(name, tmp_path):
    make, keys = CASES[name]
    graph = optimised(make, tmp_path)
    assert {key: getattr(attention_in(graph), key) for key in keys} == keys
    assert not {"gemm", "softmax"} & {*kernels(graph)}


@pytest.mark.parametrize("name", ["plain", "repeated heads", "window"])
def test_nothing_is_copied(name, tmp_path):
    assert kernels(optimised(CASES[name][0], tmp_path)) == {"attention": 1}


def test_a_float16_cache_is_not_widened(tmp_path):
    b = Maker(opset=23)
    shapes = (1, HEADS, QUERIES, DEPTH), *[(1, 2, KEYS, DEPTH)] * 2
    model = b.model(b.Attention(*(b.input(np.float16(b.floats(*shape))) for shape in shapes)))
    graph = optimise(read(model, tmp_path))
    assert kernels(graph) == {"attention": 1}
    np.testing.assert_allclose(evaluated(graph, b.feeds), by_runtime(model, b.feeds), atol=2e-3)


def sliding(b, queries, keys):
    is_near = b.Greater(keys, b.Sub(queries, 3))
    return b.Where(b.And(b.And([True], is_near), b.LessOrEqual(keys, queries)), 0.0, -np.inf)


def by_triangle(b, queries, keys):
    lowest = b.Expand(LOWEST, b.Shape(b.Add(queries, keys)))
    return b.Mul(b.Trilu(lowest, 1), b.Cast(b.Greater(keys, queries), to=1))


def from_a_table(b, queries, keys):
    past, total = b.Shape("x1", start=2, end=3), b.Shape(keys)
    starts, ends = b.Concat(past, [0], axis=0), b.Concat(total, total, axis=0)
    return b.Slice(added(np.tri(20, dtype=bool), LOWEST), starts, ends)


def by_less(shift):
    return lambda b, queries, keys: b.Where(b.Less(b.Add(queries, shift), keys), LOWEST, 0.0)


@pytest.mark.parametrize(
    ("make", "keys"),
    [
        (by_less(0), {"causal": True, "mask": None}),
        (by_less(-1), {"causal": False}),
        (sliding, {"causal": True, "window": 3, "mask": None}),
        (from_a_table, {"causal": True, "mask": None}),
        (by_triangle, {}),
    ],
)
def test_masks_of_run_time_sizes(make, keys, tmp_path):
    """`make` gets the positions of the queries, as a column, and of the keys."""
    b = Maker()
    new, past = (b.input(b.floats(1, 2, length, DEPTH)) for length in (1, 0))
    cache = b.Concat(past, new, axis=2)
    first, total = (b.Gather(b.Shape(x), 2) for x in (past, cache))
    mask = make(b, b.Unsqueeze(b.Range(first, total, 1), [1]), b.Range(0, total, 1))
    scores = b.Add(b.MatMul(new, b.Transpose(cache, perm=[0, 1, 3, 2])), mask)
    model = b.model(b.MatMul(b.Softmax(scores), cache))
    for info, name in zip(model.graph.input, ("new", "past"), strict=True):
        info.type.tensor_type.shape.dim[2].dim_param = name
    onnx.save(model, path := tmp_path / "model.onnx")
    graph = optimise(read_onnx(path, {}, {"new": (1, 8), "past": (0, 12)}))
    assert {key: getattr(attention_in(graph), key) for key in keys} == keys
    for lengths in (1, 0), (5, 0), (1, 12), (8, 3):
        feeds = {name: b.floats(1, 2, n, DEPTH) for name, n in zip(b.feeds, lengths, strict=True)}
        assert_same(evaluated(graph, feeds), by_runtime(model, feeds))


def test_a_layout_has_the_elements_of_its_chain():
    rng = np.random.default_rng(0)
    for _ in range(200):
        value = root = Value((2, 3, 4), "float32")
        for kind in rng.integers(0, 3, 5):
            if kind == 0:
                value = transposed(value, rng.permutation(len(value.shape)).tolist())
            elif kind == 1 and value.size < 100:
                value = algebra.broadcast(value, [2 if n == 1 else n for n in value.shape])
            else:
                first = int(rng.choice([n for n in (1, 2, 3, 4, 6) if value.size % n == 0]))
                shape = rng.permutation([first, 1, value.size // first]).tolist()
                value = reshaped(value, shape)
        graph = Graph({"x": root}, {"chain": value, "layout": Layout.of(value).value()})
        np.testing.assert_array_equal(*evaluated(graph, {"x": np.arange(24.0).reshape(2, 3, 4)}))


def shares_are_an_output(b):
    shares = b.Softmax(b.scores())
    return [b.MatMul(shares, b.heads(KEYS)), shares]


@pytest.mark.parametrize(
    "make",
    [
        shares_are_an_output,
        lambda b: [b.MatMul(b.Softmax(b.scores(), axis=2), b.heads(KEYS))],
        lambda b: [b.MatMul(b.Softmax(b.scores()), b.floats(KEYS, DEPTH))],
        lambda b: [b.mixed(b.Mul(b.Add(b.scores(), b.floats(KEYS)), 2.0))],
        lambda b: [b.mixed(b.Add(b.Where(CAUSAL, b.scores(), -2.0), b.floats(KEYS)))],
        lambda b: [b.mixed(b.scores(), lambda shares: b.Where(CAUSAL, 0.0, shares))],
        lambda b: [b.Floor(b.mixed(b.scores()))],
    ],
)
def test_other_graphs_keep_their_softmax(make, tmp_path):
    assert "softmax" in kernels(optimised(make, tmp_path))


def layers(b):
    padding = b.padding()
    return [b.mixed(b.Add(b.scores(), b.Where(padding, 0.0, -1e4))) for _ in range(3)]


def rotation(b):
    x, (cos, sin) = b.heads(QUERIES), (b.input(b.floats(1, 1, QUERIES, DEPTH)) for _ in "cs")
    first, second = (b.Slice(x, [start], [start + DEPTH // 2], [-1]) for start in (0, DEPTH // 2))
    return b.Add(b.Mul(x, cos), b.Mul(b.Concat(b.Neg(second), first, axis=-1), sin))


def rms_norm(b):
    x = b.MatMul(b.input(b.floats(3, 8)), b.floats(8, 8))
    root = b.Sqrt(b.Add(b.ReduceMean(b.Pow(x, 2.0), axes=[-1]), 1e-5))
    return b.Mul(b.floats(8), b.Mul(x, b.Div(1.0, root)))


def trained_in_halves(b, rows=1):
    return b.MatMul(b.input(b.floats(rows, 256)), np.float32(np.float16(b.floats(256, 256))))


def gelu_by_tanh(b):
    x = b.input(3 * b.floats(3, 8))
    inner = b.Mul(0.7978845608, b.Add(x, b.Mul(0.044715, b.Pow(x, 3.0))))
    return b.Mul(b.Mul(0.5, x), b.Add(1.0, b.Tanh(inner)))


@pytest.mark.parametrize(
    ("make", "expected"),
    [
        (layers, {"attention": 3, "select": 1}),
        (rotation, {"binary": 1}),
        (rms_norm, {"gemm": 1, "layer_norm": 1}),
        (trained_in_halves, {"compressed_gemm": 1}),
        (lambda b: trained_in_halves(b, rows=32), {"gemm": 1}),
        (gelu_by_tanh, {"unary": 1}),
    ],
)
def test_a_transformers_other_idioms(make, expected, tmp_path):
    assert kernels(optimised(make, tmp_path)) == expected


@pytest.mark.parametrize("is_safe", [False, True])
def test_tflite(is_safe, tmp_path):
    """The safe softmax is PyTorch's, as LiteRT's converter writes it."""
    b, rng = tflite_models.Builder(), np.random.default_rng(0)
    shapes = ((BATCH, n, HEADS, DEPTH) for n in (QUERIES, KEYS, KEYS))
    inputs = [b.input(rng.uniform(-2, 2, shape).astype(np.float32)) for shape in shapes]
    q, k, v = (b.node("TRANSPOSE", x, [0, 2, 1, 3]) for x in inputs)
    scores = b.node("BATCH_MATMUL", q, k, options="BatchMatMul", adjY=True)
    scores = b.node("MUL", scores, np.float32([0.4]), options="Mul")
    mask = b.input(added(LATE, -np.inf if is_safe else -1e9))
    scores = b.node("ADD", scores, mask, options="Add")
    shares = b.node("SOFTMAX", scores, options="Softmax", beta=1.0)
    if is_safe:
        is_seen = b.node("LOGICAL_NOT", b.node("EQUAL", scores, np.float32([-np.inf]), to="bool"))
        has_keys = b.node("RESHAPE", b.node("REDUCE_ANY", is_seen, [3]), [BATCH, HEADS, QUERIES, 1])
        zeros = np.zeros((BATCH, HEADS, QUERIES, KEYS), np.float32)
        shares = b.node("SELECT_V2", b.node("LOGICAL_NOT", has_keys), zeros, shares, to="float32")
    b.node("BATCH_MATMUL", shares, v, options="BatchMatMul")
    graph = optimise(read_tflite(b.save(tmp_path), {}))
    assert kernels(graph) == {"attention": 1}
    (result,) = evaluated(graph, dict(zip(graph.inputs, b.arrays, strict=True)))
    (expected,) = tflite_models.litert_outputs(b.content(), b.arrays)
    if is_safe:  # LiteRT's reference ADD clamps -∞ to a finite number, which the test then misses
        expected[:, :, 0] = 0
    tflite_models.assert_same(result, expected)
