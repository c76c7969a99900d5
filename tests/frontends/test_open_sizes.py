"""Models that are read with run-time sizes, against their own runtimes at several sizes."""

import numpy as np
import pytest
from support import onnx_models, tflite_models
from support.onnx_models import Builder, assert_same, by_runtime
from support.open_sizes import opened, other_inputs, results
from support.tflite_cases import CASES, Case

from tilewright.errors import Error
from tilewright.frontends.onnx import read_onnx
from tilewright.frontends.tflite import read_tflite
from tilewright.passes import optimise


def declared(b, outputs, **shapes):
    """The model, with these declared shapes for its inputs."""
    model = b.model(*([outputs] if isinstance(outputs, str) else outputs))
    for info in model.graph.input:
        for size, given in zip(info.type.tensor_type.shape.dim, shapes[info.name], strict=True):
            setattr(size, "dim_param" if isinstance(given, str) else "dim_value", given)
    return model


def read(model, folder, ranges=None, shapes=None, fixed=None):
    (path := folder / "model.onnx").write_bytes(model.SerializeToString())
    return read_onnx(path, shapes or {}, ranges, fixed)


def assert_agrees(model, graph, *arrays, **fixed):
    expected = by_runtime(model, dict(zip(graph.inputs, arrays, strict=True)) | fixed)
    for each in graph, optimise(graph):
        assert_same(results(each, arrays), expected)


def rows(b, count=3):
    return b.input(b.floats(count, 4))


def test_an_encoder_takes_any_batch_and_length(tmp_path):
    b = Builder()
    model = declared(b, onnx_models.encoder(b), x0=["batch", "tokens"])
    graph = read(model, tmp_path, {"batch": (1, 3), "tokens": (1, 16)})
    for shape in (1, 1), (2, 7), (3, 16):
        assert_agrees(model, graph, b.rng.integers(1, 20, shape))
    assert not optimise(graph).conditions
    assert list(read(model, tmp_path, {"tokens": (1, 16)}).sizes) == ["tokens"]


def test_an_image_must_suit_its_branches(tmp_path):
    b = Builder()
    model = declared(b, onnx_models.detector(b), x0=[1, "channels", "p2o.Size.1", "p2o.Size.2"])
    graph = read(model, tmp_path, {"p2o.Size.1": (8, 40), "p2o_Size_2": (8, 40)})
    assert_agrees(model, graph, b.floats(1, 3, 10, 28))
    with pytest.raises(Error, match="cannot take p2o_Size_1 = 11"):
        graph.evaluate(b.floats(1, 3, 11, 28))


def arithmetic(b, size):
    """A random formula in a size, as exporters write them."""
    terms = [size, size]
    for _ in range(6):
        x, y = (terms[i] for i in b.rng.integers(len(terms), size=2))
        number, divisor = int(b.rng.integers(-9, 10)), int(b.rng.integers(1, 6))
        factor = float(b.rng.choice([0.5, 1.5, 2, 0.3]))
        steps = [
            lambda x=x, y=y: b.node(str(b.rng.choice(["Add", "Sub", "Min", "Max"])), x, y),
            lambda x=x, n=number: b.node(str(b.rng.choice(["Add", "Mul", "Max"])), x, n),
            lambda x=x, n=divisor: b.node(str(b.rng.choice(["Div", "Mod"])), x, n),
            lambda x=x, y=y, n=number: b.Where(b.Less(x, n), y, b.Neg(x)),
            lambda x=x, y=y: b.Cast(b.Equal(x, y), to=7),
            lambda x=x, f=factor: b.Cast(b.Floor(b.Mul(b.Cast(x, to=1), f)), to=7),
        ]
        terms.append(steps[b.rng.integers(len(steps))]())
    return terms[-1]


@pytest.mark.parametrize("count", [25, pytest.param(500, marks=pytest.mark.slow)])
def test_shape_arithmetic_is_exact_at_every_size(count, tmp_path):
    formulas = 0
    for seed in range(count):
        b = Builder(seed=seed)
        size = arithmetic(b, b.Gather(b.Shape(rows(b)), 0))
        model = declared(b, size, x0=["n", 4])
        graph = read(model, tmp_path, {"n": (0, 12)})
        formulas += not any(v.operator and v.operator.op == "binary" for v in graph.values)
        for n in 0, 1, 5, 12:
            x = b.floats(n, 4)
            assert_same(results(graph, [x]), by_runtime(model, {"x0": x}), str(seed))
    assert formulas > 0.8 * count


MOVES = {
    "the last rows": lambda b, x, n: b.Slice(x, [-3], [2**63 - 1], [0]),
    "backwards": lambda b, x, n: b.Slice(x, [-2], [-(2**63)], [0], [-2]),
    "part of a table": lambda b, x, n: b.Add(x, b.Slice(b.floats(9, 4), [0], n, [0])),
    "the last row": lambda b, x, n: b.Gather(x, b.Sub(n, 1)),
    "padded to fours": lambda b, x, n: b.Pad(x, b.Concat([0, 0], b.Mod(b.Neg(n), 4), [0], axis=0)),
    "cropped": lambda b, x, n: b.Pad(x, [1, 0, -1, 0]),
    "cropped beyond its end": lambda b, x, n: b.Pad(x, [-3, 0, 4, 0]),
    "backwards to an open end": lambda b, x, n: b.Slice(x, [-1], [2**63 - 1], [0], [-1]),
    "tiled": lambda b, x, n: b.Tile(x, b.Concat([1], n, axis=0)),
    "an empty part": lambda b, x, n: b.Concat(x, b.Slice(x, [4], [9], [1]), axis=1),
    "a triangle": lambda b, x, n: b.Trilu(b.ConstantOfShape(b.Concat(n, n, axis=0))),
    "positions": lambda b, x, n: b.Range(b.Squeeze(n, [0]), -2, -2),
}


@pytest.mark.parametrize("name", MOVES)
def test_moves_that_follow_a_size(name, tmp_path):
    b = Builder()
    x = rows(b)
    model = declared(b, MOVES[name](b, x, b.Shape(x, end=1)), x0=["n", 4])
    graph = read(model, tmp_path, {"n": (2, 9)})
    for n in 2, 5, 9:
        assert_agrees(model, graph, b.floats(n, 4))


@pytest.mark.parametrize("total", [{}, {"total": "past + new"}, {"total": (1, 9)}])
def test_a_total_is_implied_or_given_or_checked(total, tmp_path):
    b = Builder()
    masked = b.Mul(b.Concat(rows(b), rows(b), axis=1), rows(b))
    model = declared(b, masked, x0=[4, "past"], x1=[4, "new"], x2=[1, "total"])
    graph = read(model, tmp_path, {"past": (0, 6), "new": (1, 3)} | total)
    for past, new in (0, 2), (6, 1):
        assert_agrees(model, graph, b.floats(4, past), b.floats(4, new), b.floats(1, past + new))
    with pytest.raises(Error, match=r"has shape|must equal"):
        graph.evaluate(b.floats(4, 2), b.floats(4, 2), b.floats(1, 5))


@pytest.mark.parametrize(
    ("ranges", "shapes", "message"),
    [
        ({}, {}, r"as in --range tokens=1\.\.256,"),
        ({"token": (1, 9)}, {}, 'no input has a size "token"'),
        ({"tokens": (9, 1)}, {}, "the least and the greatest value"),
        ({"tokens": "tokens + 1"}, {}, "a formula in other sizes that have ranges"),
        ({"tokens": (1, 2**31 - 1), "batch": (1, 2)}, {}, "at most 2147483647 elements"),
        ({}, {"x0": (1, "n")}, r"add --range n=1\.\.256"),
        ({"a": (1, 4), "b": (1, 4)}, {"x0": (1, "a + b")}, "does not follow from the inputs"),
    ],
)
def test_mistakes_say_what_to_type(ranges, shapes, message, tmp_path):
    b = Builder()
    model = declared(b, b.Relu(rows(b)), x0=["batch", "tokens"])
    with pytest.raises(Error, match=message):
        read(model, tmp_path, ranges, shapes)


def test_a_size_with_no_name_is_given_one(tmp_path):
    b = Builder()
    model = declared(b, b.Relu(rows(b)), x0=[-1, -1])
    with pytest.raises(Error, match=r"--input x0=1xn1 --range n1=1\.\.256"):
        read(model, tmp_path)
    assert_agrees(model, read(model, tmp_path, {"n1": (1, 256)}, {"x0": (1, "n1")}), b.floats(1, 9))


def test_a_fixed_input_is_a_constant_of_any_shape(tmp_path):
    b = Builder()
    scaled = b.Mul(rows(b), rows(b))
    result = b.Tile(scaled, b.input([1, 2]))
    model = declared(b, result, x0=["n", 4], x1=["n", 4], x2=[2])
    graph = read(model, tmp_path, {"n": (1, 8)}, fixed={"x1": 3, "x2": [2, 1]})
    threes = np.full((5, 4), 3, np.float32)
    assert_agrees(model, graph, b.floats(5, 4), x1=threes, x2=np.array([2, 1]))
    for value in 1.5, "2", [1, 2, 3], 2**70, [[1], [1, 2]]:
        with pytest.raises(Error, match='"x2"'):
            read(model, tmp_path, {"n": (1, 8)}, fixed={"x2": value})


def test_sizes_from_data_are_tested_against_their_bounds(tmp_path):
    b = Builder()
    x = rows(b)
    places = b.Transpose(b.NonZero(b.Greater(x, 0.0)))
    ramp = b.Range(0, b.Cast(b.ReduceSum(x, keepdims=0), to=7), 1)
    model = declared(b, [b.ScatterND(x, places, b.Neg(b.GatherND(x, places))), ramp], x0=["n", 4])
    with pytest.raises(Error, match="--range length=0"):
        read(model, tmp_path, {"n": (1, 8)})
    graph = read(model, tmp_path, {"n": (1, 8), "length": (0, 10)})
    for array in np.zeros((2, 4), np.float32), np.eye(5, 4, dtype=np.float32):
        assert_agrees(model, graph, array)
    with pytest.raises(Error, match="length is 12; accepted: 0 to 10"):
        graph.evaluate(np.ones((3, 4), np.float32))


def test_boxes_are_filtered_and_then_suppressed(tmp_path):
    b = Builder()
    scores, boxes = b.input(b.floats(9)), rows(b)
    kept = [b.Compress(x, b.Greater(scores, 0.0), axis=0) for x in (boxes, scores)]
    batch = b.Unsqueeze(kept[0], [0]), b.Unsqueeze(kept[1], [0, 1])
    chosen = b.NonMaxSuppression(*batch, [10], np.float32([0.3]))
    model = declared(b, [*b.TopK(scores, [3], outputs=2), chosen], x0=["n"], x1=["n", 4])
    graph = read(model, tmp_path, {"n": (3, 99)})
    for count, shift in (3, 0), (99, 0), (5, 1):
        assert_agrees(model, graph, b.floats(count) - shift, b.floats(count, 4))


@pytest.mark.parametrize("seeds", [1, pytest.param(10, marks=pytest.mark.slow)])
def test_tflite_operators_agree_with_litert_at_other_sizes(seeds, tmp_path):
    rng, compared = np.random.default_rng(0), 0
    for name, seed in ((name, seed) for name in CASES for seed in range(seeds)):
        b = Case(name, next(iter(CASES[name][1])), seed)
        tensors = [b.graph.tensors[index] for index in b.graph.inputs]
        shapes = {t.name: array.shape for t, array in zip(tensors, b.arrays, strict=True)}
        for tensor in tensors:
            tensor.shapeSignature = [-1] * len(shapes[tensor.name])
        largest = max(size for shape in shapes.values() for size in (*shape, 2))
        try:
            graph = read_tflite(b.save(tmp_path), *opened(shapes, [largest]))
            arrays = None if graph.state else other_inputs(graph, b.arrays, rng)
            expected = arrays and tflite_models.litert_outputs(b.content(), arrays)
        except (Error, RuntimeError):  # the size changes the weights, say
            continue
        if expected and (found := results(optimise(graph), arrays)):
            compared += 1
            for pair in zip(found, expected, strict=True):
                tflite_models.assert_same(*pair, (name, seed))
    assert compared > 0.6 * seeds * len(CASES)


def test_bitwise_operators_on_a_size_are_not_logic(tmp_path):
    b = Builder(18)
    size = b.Shape(rows(b), end=1)
    outputs = [b.BitwiseAnd(size, [-4]), b.BitwiseOr(size, [2]), b.BitwiseXor(size, [5])]
    model = declared(b, [*outputs, b.BitwiseNot(size)], x0=["n", 4])
    graph = read(model, tmp_path, {"n": (1, 9)})
    for count in 1, 6, 9:
        assert_agrees(model, graph, b.floats(count, 4))
