"""Each pass alone: what it changes, what it must leave, and that the outputs stay the same."""

import numpy as np
import pytest
from support.networks import Maker, assert_close, kinds, outputs, sample

from tilewright.ir import apply, constant
from tilewright.ops import Unary
from tilewright.ops.reshape import reshaped
from tilewright.ops.transpose import transposed
from tilewright.passes import optimise
from tilewright.passes.activations import merge_activations
from tilewright.passes.affine import fold_affine
from tilewright.passes.concats import nest_concats
from tilewright.passes.constants import fold_constants
from tilewright.passes.dilation import restore_dilation
from tilewright.passes.fusion import fuse
from tilewright.passes.idioms import recognise_idioms
from tilewright.passes.input_affine import fold_input_affine
from tilewright.passes.layout import to_channels_last
from tilewright.passes.padding import fold_padding
from tilewright.passes.reciprocals import multiply_by_reciprocals
from tilewright.passes.reshapes import sink_reshapes


@pytest.fixture
def m():
    return Maker()


def after(rewrite, network):
    result, arrays = rewrite(network), sample(network)
    assert_close(outputs(result, arrays), outputs(network, arrays))
    return kinds(result)


def test_constants_fold(m):
    weights = apply(Unary(input=[4], function="exp"), m.weights(4), folds=False)
    assert after(fold_constants, m.network(m.binary("add", m.input(4), weights))) == ["add"]


def test_a_small_constant_is_not_expanded_into_a_huge_one(m):
    assert m.op("broadcast", m.weights(1), shape=[40_000, 40_000]).data is None


@pytest.mark.parametrize(
    ("op", "shape", "keys"),
    [
        ("conv2d", (1, 5, 5, 4), {"filters": 6, "kernel": 3, "groups": 2}),
        ("depthwise_conv2d", (1, 5, 5, 3), {"kernel": 3, "multiplier": 2, "bias": True}),
        ("gemm", (5, 6), {"m": 5, "n": 6, "k": 6, "alpha": 0.5, "beta": 3.0, "bias": True}),
        ("gemm", (5, 6), {"m": 5, "n": 6, "k": 6, "transpose_b": True, "beta": 0.0, "bias": True}),
    ],
)
def test_batch_norm_folds_into_weights_and_bias(m, op, shape, keys):
    y = m.op(op, m.input(*shape), **keys)
    for function in "subtract", "divide", "multiply", "add":
        y = m.binary(function, y, m.weights(6, low=0.5))
    assert after(fold_affine, m.network(y)) == [op]


def learned(m):
    return m.unary("tanh", m.op("conv2d", m.input(1, 6, 6, 8), filters=4, kernel=1))


@pytest.mark.parametrize(
    ("op", "keys", "left"),
    [
        ("conv2d", {"filters": 6, "kernel": 3, "groups": 2}, []),
        ("conv2d", {"filters": 6, "kernel": 1, "bias": True, "activation": "relu"}, []),
        ("depthwise_conv2d", {"kernel": 3, "multiplier": 2, "bias": True}, []),
        ("depthwise_conv2d", {"kernel": 3, "padding": "same"}, ["multiply", "add"]),
    ],
)
def test_a_scale_and_shift_fold_into_the_next_layer_but_not_its_padding(m, op, keys, left):
    x = m.binary("add", m.weights(4), m.binary("multiply", learned(m), 1.5))
    y = m.op(op, m.binary("multiply", x, m.weights(4)), **keys)
    assert after(fold_input_affine, m.network(y)) == ["conv2d", "tanh", *left, op]


def test_a_shift_of_raw_data_or_a_shared_one_stays(m):
    raw, shared = m.binary("add", m.input(1, 6, 6, 4), -1e6), m.binary("add", learned(m), 1.0)
    layers = (m.op("conv2d", x, filters=8, kernel=1) for x in (raw, shared))
    assert after(fold_input_affine, m.network(*layers, shared)).count("add") == 2


def test_a_shift_of_raw_data_stays_though_it_looks_trained(m):
    centred = m.binary("add", m.input(1, 6, 6, 32), constant(m.weights(32).data * 1e6))
    network = m.network(m.op("conv2d", centred, filters=8, kernel=1))
    assert kinds(fold_input_affine(network)) == ["add", "conv2d"]


def test_only_what_is_learned_and_decides_nothing_is_multiplied_by_a_reciprocal(m):
    raw, free, floored = (m.binary("divide", x, 41.0) for x in (m.input(4), learned(m), learned(m)))
    result = after(multiply_by_reciprocals, m.network(raw, free, m.unary("floor", floored)))
    assert [f for f in result if f in ("divide", "multiply")] == ["divide", "multiply", "divide"]


def test_a_folded_sum_keeps_its_activation(m):
    y = m.op("gemm", m.input(5, 6), m=5, n=6, k=6)
    y = m.op("binary", y, m.weights(6), function="add", activation="leaky_relu", negative_slope=0.5)
    assert after(fold_affine, m.network(y)) == ["gemm"]


@pytest.mark.parametrize("odd", [np.inf, -np.inf, np.nan, 0])
@pytest.mark.parametrize("function", ["multiply", "divide", "add"])
def test_infinities_and_nans_are_not_spread_by_folding(m, function, odd):
    x, operand = m.input(5, 3), constant(np.float32([2, odd, 1]))
    sums = m.op("gemm", x, m=5, n=3, k=3, bias=True), m.op("layer_norm", x)
    after(optimise, m.network(*(m.binary(function, y, operand) for y in sums)))


def test_what_is_not_affine_in_a_private_sum_stays(m):
    def conv(**keys):
        return m.op("conv2d", m.input(1, 6, 6, 2), filters=6, kernel=1, **keys)

    shared = conv()
    network = m.network(
        m.binary("multiply", conv(activation="relu"), m.weights(6)),
        m.binary("multiply", conv(), m.weights(6, 1)),
        m.binary("multiply", conv(layout="NCHW"), m.weights(2)),
        m.binary("divide", m.weights(6), conv()),
        m.binary("add", shared, m.weights(6)),
        shared,
    )
    assert after(fold_affine, network) == kinds(network)


def test_an_activation_becomes_a_key_unless_its_input_is_shared(m):
    a, b = (m.op("conv2d", m.input(1, 3, 3, 2), filters=2, kernel=1) for _ in "ab")
    clamped = m.op("unary", a, function="clamp", clamp=[-0.1, 0.2])
    network = m.network(clamped, m.unary("relu", b), b)
    assert after(merge_activations, network) == ["conv2d", "conv2d", "relu"]


@pytest.mark.parametrize(
    ("pad", "window", "folds"),
    [
        ({}, {"op": "conv2d", "filters": 2, "padding": "same", "stride": 2}, True),
        ({}, {"op": "depthwise_conv2d", "padding": 1}, True),
        ({}, {"op": "pool2d", "kind": "average"}, True),
        ({"value": -np.inf}, {"op": "pool2d", "kind": "max"}, True),
        ({}, {"op": "pool2d", "kind": "max"}, False),
        ({}, {"op": "pool2d", "kind": "average", "padding": 1}, False),
        ({"value": 1.0}, {"op": "depthwise_conv2d"}, False),
        ({"mode": "reflect"}, {"op": "depthwise_conv2d"}, False),
        ({"padding": [[0, 0], [1, 1], [1, 1], [0, 1]]}, {"op": "depthwise_conv2d"}, False),
    ],
)
def test_a_pad_folds_into_a_window_that_would_read_the_same(m, pad, window, folds):
    pad = {"padding": [[0, 0], [1, 2], [0, 1], [0, 0]]} | pad
    keys = {key: value for key, value in window.items() if key != "op"}
    y = m.op(window["op"], m.op("pad", m.input(1, 6, 7, 3), **pad), kernel=3, **keys)
    assert after(fold_padding, m.network(y)) == ["pad"] * (not folds) + [window["op"]]


@pytest.mark.parametrize(
    ("function", "value", "folds"), [("relu", 0, True), ("relu", 0.5, False), ("tanh", 0, False)]
)
def test_a_pad_that_can_never_win_a_maximum_folds(m, function, value, folds):
    y = m.unary(function, m.input(1, 6, 7, 3))
    y = m.op("pad", y, padding=[[0, 0], [1, 1], [1, 1], [0, 0]], value=value)
    network = m.network(m.op("pool2d", y, kernel=3, stride=2))
    assert ("pad" not in after(fold_padding, network)) == folds


def test_a_concat_extends_an_earlier_one_along_the_same_axis(m):
    parts = [m.input(2, 3) for _ in range(4)]
    joins = (m.op("concat", *parts[:count], axis=axis) for count, axis in [(2, 1), (3, -1), (4, 0)])
    network = m.network(*joins)
    after(nest_concats, network)
    assert [len(value.inputs) for value in nest_concats(network).outputs.values()] == [2, 2, 4]


@pytest.mark.parametrize(("crop", "merges"), [([0, 1, 0, 2], True), ([3, 0, 0, 0], False)])
@pytest.mark.parametrize("padding", ["valid", [0, 1, 1, 0]])
def test_space_to_batch_around_a_convolution_is_dilation(m, crop, merges, padding):
    x = m.op("space_to_batch", m.input(2, 9, 10, 3), block=[2, 3], padding=[2, 3, 3, 5])
    y = m.op("depthwise_conv2d", x, kernel=3, bias=True, padding=padding)
    y = m.op("batch_to_space", y, block=[2, 3], crop=crop)
    assert len(after(restore_dilation, m.network(y))) == (1 if merges else 3)


def test_a_volume_that_is_stored_channels_first_is_pooled_so(m):
    volume = transposed(m.input(2, 3, 4, 5, 6), (0, 2, 3, 4, 1))
    pooled = transposed(m.op("pool3d", volume, kernel=3, stride=2, padding=1), (0, 4, 1, 2, 3))
    assert after(to_channels_last, m.network(pooled)) == ["reshape", "pool3d", "reshape"]


def test_only_the_edges_of_an_nchw_network_are_transposed(m):
    nchw = {"layout": "NCHW", "kernel": 3, "padding": 1}
    a = m.unary("relu", m.op("conv2d", m.input(1, 3, 8, 6), filters=4, **nchw))
    b = m.binary("multiply", m.op("depthwise_conv2d", a, **nchw), m.weights(4, 1, 1))
    y = m.op("concat", m.binary("add", a, b), a, axis=1)
    y = m.op("pad", y, padding=[[0, 0], [0, 2], [1, 0], [0, 3]])
    y = m.op("slice", y, start=[0, 1, 0, 1], stop=[1, 9, 8, 9], step=[1, 1, 2, 1])
    y = m.binary("multiply", y, m.op("reduce", y, axes=[2, -1], function="mean"))
    y = m.op("transposed_conv2d", m.op("softmax", y, axis=1), filters=6, groups=2, stride=2, **nchw)
    y = m.op("resize", m.op("pool2d", y, **nchw), size=[5, 9], layout="NCHW")
    names = after(to_channels_last, m.network(m.op("arg_max", y, axis=1)))
    assert names[0] == names[-1] == "transpose"
    assert "transpose" not in names[1:-1]


def test_a_label_follows_its_tensor_into_the_other_layout(m):
    y = m.op("conv2d", m.input(1, 3, 4, 5), filters=2, kernel=1, layout="NCHW").named("y")
    network = m.network(m.unary("relu", y))
    result, arrays = to_channels_last(network), sample(network)
    (value,) = (v for v in result.values if v.label and v.label.name == "y")
    held = result.evaluate(*arrays)[value].transpose(value.label.axes)
    assert_close([held], [network.evaluate(*arrays)[y]])


def test_a_reshape_moves_past_what_can_be_regrouped(m):
    y = reshaped(m.op("gemm", m.input(6, 4), m=6, n=10, k=4), (2, 3, 10))
    y = m.binary("add", m.binary("add", y, m.weights(10)), m.input(2, 3, 10))
    y = m.binary("multiply", y, m.weights(3, 1))
    expected = ["gemm", "add", "reshape", "add", "reshape", "multiply"]
    assert after(sink_reshapes, m.network(y)) == expected


@pytest.mark.parametrize(("half", "expected"), [(0.5, 1), (0.51, 5)])
def test_gelu_is_recognised(m, half, expected):
    x = m.input(3, 8)
    gate = m.binary("add", 1.0, m.unary("erf", m.binary("divide", x, 2**0.5)))
    y = m.binary("multiply", m.binary("multiply", x, gate), half)
    assert len(after(recognise_idioms, m.network(y))) == expected


def test_hard_swish_is_recognised(m):
    x = m.binary("multiply", m.input(3, 8), 5.0)
    clipped = m.op("unary", m.binary("add", x, 3.0), function="clamp", clamp=[0, 6])
    fused = m.op("binary", x, constant(np.float32([3])), function="add", activation="relu6")
    ramp, other = (m.op("unary", x, function="hard_sigmoid", alpha=a) for a in (1 / 6, 0.2))
    results = [
        m.binary("divide", m.binary("multiply", x, clipped), 6.0),
        m.binary("multiply", m.binary("multiply", fused, 1 / 6), x),
        *(m.binary("multiply", x, gate) for gate in (ramp, other)),
    ]
    expected = ["multiply", *["hard_swish"] * 3, "hard_sigmoid", "multiply"]
    assert after(recognise_idioms, m.network(*results)) == expected


@pytest.mark.parametrize(
    ("first", "second", "is_norm"), [([-1], [-1], True), ([1], [1], False), ([2], [1, 2], False)]
)
def test_layer_norm_is_recognised(m, first, second, is_norm):
    x = m.input(2, 3, 8)
    centred = m.binary("subtract", x, m.op("reduce", x, axes=first, function="mean"))
    variance = m.op("reduce", m.binary("power", centred, 2.0), axes=second, function="mean")
    y = m.binary("divide", centred, m.unary("sqrt", m.binary("add", variance, 1e-3)))
    y = m.binary("add", m.weights(8), m.binary("multiply", y, m.weights(8)))
    assert (after(recognise_idioms, m.network(y)) == ["layer_norm"]) == is_norm


def test_a_residual_fuses_into_the_convolution_but_not_what_that_reads(m):
    x = m.unary("tanh", m.input(1, 4, 4, 3))
    y = m.op("conv2d", x, filters=3, kernel=1)
    y = m.binary("add", x, m.binary("multiply", y, m.unary("sigmoid", y)))
    assert after(fuse, m.network(y)) == ["tanh", "conv2d+sigmoid+multiply+add"]


def test_a_shared_or_smaller_result_is_not_fused(m):
    shared, small = m.unary("exp", m.input(4, 5)), m.unary("tanh", m.input(5))
    network = m.network(m.unary("relu", m.binary("add", shared, small)), transposed(shared, (1, 0)))
    assert after(fuse, network) == ["exp", "tanh", "add+relu", "transpose"]


def test_only_floats_with_one_right_rounding_are_fused_into_an_integer_result(m):
    y = m.binary("add", m.binary("multiply", m.unary("tanh", m.input(9)), 50.0), 0.3)
    y = m.op("cast", m.op("cast", y, to="int32"), to="float32")
    assert after(fuse, m.network(y)) == ["tanh", "multiply+add+cast+cast"]


def test_fusing_does_not_fold_what_was_too_slow_to_fold(m):
    pool = m.op("pool2d", m.weights(1, 400, 400, 1), kernel=200)
    assert kinds(fuse(m.network(m.unary("relu", pool)))) == ["pool2d+relu"]


def test_a_long_chain_is_cut_into_several_kernels(m):
    y = m.input(5)
    for _ in range(40):
        y = m.binary("add", y, m.weights(5))
    assert len(after(fuse, m.network(y))) == 3


def test_a_clamp_comes_before_a_narrowing_cast_with_the_same_bits():
    m = Maker()
    narrow = m.op("cast", m.input(4000), to="float16")
    network = m.network(m.op("unary", narrow, function="clamp", clamp=[-0.3001, 0.7]))
    optimised, arrays = optimise(network), sample(network)
    assert kinds(optimised) == ["clamp+cast"]
    np.testing.assert_array_equal(outputs(optimised, arrays), outputs(network, arrays))
