"""Each ONNX operator's meaning, at each opset, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import TensorProto, defs, helper, numpy_helper
from support.onnx_models import Builder, assert_same, check, detector, encoder, evaluated, read

from tilewright import Error
from tilewright.frontends.onnx import catalog, converter


def pick(b, *choices):
    return choices[b.rng.integers(len(choices))]


def sizes(b, count, low=1, high=4):
    return b.rng.integers(low, high + 1, count).tolist()


def window(b, count, kernel):
    keys = {"strides": sizes(b, count, 1, 3)}
    if (auto_pad := pick(b, None, None, "VALID", "SAME_UPPER", "SAME_LOWER")) is None:
        return keys | {"pads": [int(b.rng.integers(k)) for k in kernel * 2]}
    return {"auto_pad": auto_pad, "strides": np.minimum(keys["strides"], kernel).tolist()}


def convolution(b):
    count, (group, depth, filters) = pick(b, 1, 2, 3), sizes(b, 3, 1, 3)
    keys = window(b, count, kernel := sizes(b, count, 1, 3))
    keys |= {} if "auto_pad" in keys else {"dilations": sizes(b, count, 1, 2)}
    x = b.input(b.floats(pick(b, 1, 2), group * depth, *sizes(b, count, 5, 8)))
    bias = pick(b, None, b.floats(group * filters))
    return b.Conv(x, b.floats(group * filters, depth, *kernel), bias, group=group, **keys)


def transposed_convolution(b):
    count, (group, depth, filters) = pick(b, 1, 2, 3), sizes(b, 3, 1, 2)
    keys, plane = window(b, count, kernel := sizes(b, count, 1, 4)), sizes(b, count, 5, 7)
    if "pads" in keys:
        keys["dilations"] = sizes(b, count, 1, 2)
        keys["output_padding"] = [int(b.rng.integers(stride)) for stride in keys["strides"]]
    elif keys["auto_pad"] != "VALID" and pick(b, False, True):
        keys["output_shape"] = [
            n * s - pick(b, 0, s - 1) for n, s in zip(plane, keys["strides"], strict=True)
        ]
    x, weights = b.floats(2, group * depth, *plane), b.floats(group * depth, filters, *kernel)
    return b.ConvTranspose(b.input(x), weights, b.floats(group * filters), group=group, **keys)


def pool(b):
    count, op = pick(b, 1, 2, 3), pick(b, "MaxPool", "AveragePool")
    keys = window(b, count, kernel := sizes(b, count))
    if b.opset >= 10 and keys.get("auto_pad") != "VALID":
        keys["ceil_mode"] = pick(b, 0, 1)
    if op == "AveragePool":
        keys["count_include_pad"] = pick(b, 0, 1)
    is_disputed = keys.get("ceil_mode") and keys.get("count_include_pad")
    if b.opset >= 19 and "pads" in keys and not is_disputed:
        keys["dilations"] = sizes(b, count, 1, 2)
    if op == "MaxPool" and b.opset >= 8 and count < 3:
        keys |= {"outputs": 2, "storage_order": pick(b, 0, 1)}
    x = b.input(b.floats(2, 2, *sizes(b, count, 7, 11)))
    return b.node(op, x, kernel_shape=kernel, **keys)


def resize(b):
    shape, mode = sizes(b, 4, 2, 6), pick(b, "nearest", "linear")
    scales, first = np.ones(4, np.float32), pick(b, 1, 2)
    choices = pick(b, [1.5, 2, 2.3, 3], [0.5, 0.7, 0.9] if b.opset >= 10 else [1, 2])
    scales[first : first + 2] = b.rng.choice(choices, 2)
    x = b.input(b.floats(*shape))
    if b.opset < 9:
        return b.Upsample(x, scales=scales.tolist(), mode=mode)
    if b.opset < 11:
        return b.node("Upsample" if b.opset == 9 else "Resize", x, scales, mode=mode)
    keys = {
        "coordinate_transformation_mode": pick(
            b, "half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel"
        ),
        "nearest_mode": pick(b, "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"),
    }
    empty = np.float32([]) if b.opset < 13 else None
    shape[first : first + 2] = sizes(b, 2, 1, 9)
    return b.Resize(x, empty, *pick(b, [scales], [empty, shape]), mode=mode, **keys)


def sliced(b):
    x, axes = b.input(b.floats(4, 5, 3)), b.rng.permutation(3)[:2].tolist()
    starts, ends = ([pick(b, *range(-7, 7), 2**62, -(2**62)) for _ in axes] for _ in "ab")
    if b.opset < 10:
        part = b.Slice(x, starts=starts, ends=ends, axes=axes)
    else:
        part = b.Slice(x, starts, ends, axes, [pick(b, 1, 2, -1, -3, 2**40) for _ in axes])
    rest = b.Flatten(part, axis=0)  # it may be empty
    return [b.Shape(part), b.Concat(b.Flatten(x, axis=0), rest, axis=1)]


def pad(b):
    x, mode = b.input(b.floats(4, 5, 6)), pick(b, "constant", "reflect", "edge")
    pads = sizes(b, 6, -1 if mode == "constant" else 0, 2)
    if b.opset < 11:
        return b.Pad(x, pads=pads, mode=mode, value=0.5)
    if b.opset < 19:
        return b.Pad(x, pads, pick(b, None, -2.0), mode=mode)
    return b.Pad(x, pads[:4], None, [-1, 0], mode=mode if min(pads) < 0 else "wrap")


def matmul(b):
    (m, n, k), batch = sizes(b, 3), sizes(b, 2, 2, 3)
    first, second = ([pick(b, 1, size) for size in batch][pick(b, 0, 1, 2) :] for _ in "ab")
    shapes = (
        pick(b, [k], [*first, m, k], [*first, m, k]),
        pick(b, [k], [*second, k, n], [*second, k, n]),
    )
    return b.MatMul(
        b.input(b.floats(*shapes[0])), pick(b, b.input, np.asarray)(b.floats(*shapes[1]))
    )


def gemm(b):
    (m, n, k), flips = sizes(b, 3), [pick(b, 1, -1) for _ in "ab"]
    x, weights = b.input(b.floats(*(m, k)[:: flips[0]])), b.floats(*(k, n)[:: flips[1]])
    bias = b.floats(*pick(b, [1], [n], [1, n], [m, 1], [m, n]))
    keys = {"transA": int(flips[0] < 0), "transB": int(flips[1] < 0)}
    return b.Gemm(x, weights, bias, alpha=0.5, beta=pick(b, 0.0, 1.0, -2.0), **keys)


def rows(b):
    x, axis = b.input(b.floats(*sizes(b, 3, 2, 4))), pick(b, 0, 1, 2)
    op = pick(b, "ReduceSum", "ReduceMean", "ReduceMax", "ReduceL2", "ReduceProd")
    axes, keep = pick(b, None, [axis], [0, 2]), pick(b, 0, 1)
    if b.opset >= (13 if op == "ReduceSum" else 18):
        total = b.node(op, x, axes, keepdims=keep, noop_with_empty_axes=pick(b, 0, 1))
    else:
        total = b.node(op, x, axes=axes, keepdims=keep)
    return [total, b.Softmax(x), b.LogSoftmax(x, axis=axis), b.ArgMin(x, axis=axis, keepdims=keep)]


def shapes(b):
    x = b.input(b.floats(2, 1, 6))

    def with_list(op, key, value, *inputs, **keys):
        if b.opset < 13:
            return b.node(op, *inputs, **{key: value}, **keys)
        return b.node(op, *inputs, value, **keys)

    parts = with_list("Split", "split", [1, 5], x, axis=2, outputs=2)
    axes = b.rng.permutation(5)[:2].tolist()
    clipped = b.Clip(x, min=-0.5) if b.opset < 11 else b.Clip(x, None, 0.25)
    tiled, flat = b.Tile(x, sizes(b, 3, 1, 3)), b.Flatten(x, axis=pick(b, 0, 1, 3))
    moved = with_list("Squeeze", "axes", [1], x), with_list("Unsqueeze", "axes", axes, x)
    return [*parts, *moved, clipped, tiled, flat, b.Reshape(x, [0, -1, 2]), b.Transpose(x)]


@pytest.mark.parametrize(
    "make",
    [convolution, transposed_convolution, pool, resize, sliced, pad, matmul, gemm, rows, shapes],
)
def test_random_nodes_agree_with_onnx_runtime(make, tmp_path):
    for seed in range(64):
        builder = Builder((7, 9, 10, 11, 13, 17, 19, 22)[seed % 8], seed)
        check(builder, make(builder), tmp_path)


@pytest.mark.parametrize("make", [encoder, detector])
def test_whole_models_agree_with_onnx_runtime(make, tmp_path):
    builder = Builder()
    network = check(builder, make(builder), tmp_path)
    labels = {value.label.name for value in network.values if value.label}
    assert set(network.outputs) <= labels


@pytest.mark.parametrize(
    ("equation", "operands"),
    [
        ("bhid,bhjd->bhij", [(2, 3, 4, 5), (2, 3, 6, 5)]),
        ("...ik,kj", [(2, 3, 4), (4, 5)]),
        ("...ik,...kj->...ji", [(2, 1, 3, 4), (1, 5, 4, 2)]),
        ("i,j->ji", [(3,), (4,)]),
        ("abc,cd->b", [(2, 3, 4), (4, 5)]),
        ("Ba,aC", [(2, 3), (3, 4)]),
        ("ijk->ki", [(2, 3, 4)]),
        ("i,i", [(3,), (3,)]),
    ],
)
def test_einsum_is_numpys(equation, operands, tmp_path):
    b = Builder()
    model = b.model(b.Einsum(*(b.input(b.floats(*shape)) for shape in operands), equation=equation))
    expected = np.asarray(np.einsum(equation, *b.feeds.values()))
    assert_same(evaluated(read(model, tmp_path), b.feeds), [expected])


def test_less_usual_operators(tmp_path):
    b = Builder(21)
    x, whole = b.input(b.floats(2, 4, 3, 2)), b.input(b.rng.integers(-3, 3, (2, 4, 3, 2)))
    outputs = [
        *(b.Pow(b.Abs(x), exponent) for exponent in (0.5, -0.5, -1.0, 1.7)),
        *(b.Pow(x, exponent) for exponent in (1.0, 3.0, 5.0, -2.0, 0.0)),
        b.Clip(x, 0.5, -0.5),
        b.Clip(whole, -1, b.input(np.array(1))),
        b.Div(whole, -2),
        b.Mod(whole, -2),
        b.Mod(whole, 2, fmod=1),
        b.CumSum(whole, 1, reverse=1),
        b.GatherElements(x, whole, axis=2),
        b.LayerNormalization(x, b.floats(2), axis=2),
        b.GroupNormalization(x, b.floats(4), b.floats(4), num_groups=2),
        b.BatchNormalization(x, *map(b.input, b.floats(4, 4) + 2)),
        b.LRN(x, size=3, alpha=0.5),
        b.LpNormalization(b.Relu(x)),
        b.ScatterND(x, [[1, -1], [0, 2]], b.input(b.floats(2, 3, 2))),
        b.Concat(*[x] * 70, axis=1),
        b.Where(b.IsNaN(b.Sqrt(x)), 1.0, x),
    ]
    check(b, outputs, tmp_path)


def test_shape_arithmetic_folds_in_any_type_and_with_empty_tensors(tmp_path):
    b = Builder()
    x = b.input(b.floats(2, 3, 4))
    shape = b.Shape(x)
    doubled = b.Floor(b.Mul(b.Sqrt(b.Cast(shape, to=TensorProto.DOUBLE)), np.array(2.0)))
    small = b.Cast(b.Cast(doubled, to=TensorProto.INT16), to=TensorProto.INT64)
    nothing = b.Add(b.Slice(shape, [3], [9]), 1)
    one = numpy_helper.from_array(np.ones(1, np.int64))
    target = b.Concat(nothing, [-1], small, axis=0)
    ones = b.ConstantOfShape(b.Shape(target), value=one)
    expanded = b.Expand(x, b.Where(b.Equal(target, b.Neg(ones)), b.Add(ones, ones), target))
    network = check(b, b.Add(expanded, b.ConstantOfShape(nothing)), tmp_path)
    assert [value.operator.op for value in network.values if value.operator] == [
        "broadcast",
        "binary",
    ]


def test_functions_and_constant_branches_are_followed(tmp_path):
    b = Builder()
    x = b.input(b.floats(2, 3))

    def branch(op):
        result = helper.make_tensor_value_info(op, TensorProto.FLOAT, None)
        return helper.make_graph([helper.make_node(op, ["a"], [op])], op, [], [result])

    leaky = helper.make_node("LeakyRelu", ["chosen"], ["y"])
    leaky.attribute.append(helper.make_attribute_ref("alpha", 1))
    leaky.attribute[0].ref_attr_name = "slope"
    choice = helper.make_node(
        "If", ["c"], ["chosen"], then_branch=branch("Neg"), else_branch=branch("Tanh")
    )
    opsets = [helper.make_opsetid("", 17)]
    function = helper.make_function(
        "own", "F", ["a", "c"], ["y"], [choice, leaky], opsets, ["slope"]
    )
    model = b.model(b.F(x, True, slope=0.5, domain="own"), b.F(x, False, domain="own"))
    model.functions.append(function)
    model.opset_import.append(helper.make_opsetid("own", 1))
    first, second = -b.feeds[x], np.tanh(b.feeds[x])
    expected = [np.maximum(first, first * 0.5), np.maximum(second, second * np.float32(0.01))]
    assert_same(evaluated(read(model, tmp_path), b.feeds), expected)


def test_nodes_may_be_out_of_order(tmp_path):
    b = Builder()
    outputs = encoder(b)
    b.nodes.reverse()
    check(b, outputs, tmp_path)


def test_every_converter_knows_every_attribute_of_every_opset():
    unknown = set()
    for name, convert in catalog.CONVERTERS.items():
        for opset in range(catalog.OLDEST_OPSET, catalog.NEWEST_OPSET + 1):
            if defs.has(name, opset):
                attributes = dict.fromkeys(catalog.schema(name, opset).attribute_types)
                faults = converter.refused_attributes(convert, attributes)
                unknown |= {(name, fault) for fault in faults if fault.startswith("attribute")}
    text = "value_string", "value_strings"
    assert unknown == {("Constant", f"attribute {name}") for name in text}


def test_opset_6_is_refused(tmp_path):
    b = Builder(6)
    with pytest.raises(Error, match="opset 6; accepted: 7 to"):
        read(b.model(b.Relu(b.input(b.floats(2)))), tmp_path)
