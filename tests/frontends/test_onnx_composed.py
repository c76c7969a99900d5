"""Operators that the reader composes from several, on inputs where a careless formula fails."""

from functools import partial

import numpy as np
import onnx
import pytest
from support.networks import kinds
from support.onnx_models import Builder, by_runtime, evaluated, read

import tilewright
from tilewright.frontends.onnx import catalog
from tilewright.passes import optimise

NEON = "aarch64:cortex-a76"
slow = partial(pytest.param, marks=pytest.mark.slow)


class Hard(Builder):
    """Draws arrays of one type. They are float64 to the formulas that give the right values."""

    def __init__(self, dtype):
        super().__init__(catalog.NEWEST_OPSET)
        self.dtype = dtype

    def normal(self, *shape, mean=0, deviation=1):
        return self.exact(self.rng.normal(mean, deviation, shape))

    def exact(self, numbers):
        return np.asarray(numbers).astype(self.dtype).astype(np.float64)

    def stored(self, array):
        return array.astype(self.dtype)

    def given(self, array):
        return self.input(self.stored(array))


def standardized(x, axes, epsilon=1e-5):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


def batch_norm(b, mean, deviation, is_constant=True):
    x = b.normal(1, 3, 4, 5, mean=mean, deviation=deviation)
    terms = b.normal(3), b.normal(3), b.exact([mean] * 3), b.exact([deviation**2] * 3)
    y = b.BatchNormalization(b.given(x), *map(b.stored if is_constant else b.given, terms))
    scale, bias, mean, variance = (term[:, None, None] for term in terms)
    return y, (x - mean) / np.sqrt(variance + np.float32(1e-5)) * scale + bias


def batch_norm_of_wide_statistics(b):
    x, one = b.normal(2, 1, 9, mean=1000, deviation=900), b.stored(np.ones(1))
    mean, variance = np.float32([1000.25]), np.float32([810_000])
    y = b.BatchNormalization(b.given(x), one, one, b.input(mean), b.input(variance))
    return y, (x - 1000.25) / 900 + 1


def instance_norm(b):
    x, scale, bias = b.normal(1, 3, 5, 7, mean=900, deviation=9), b.normal(3) * 8, b.normal(3) * 8
    y = b.InstanceNormalization(b.given(x), b.stored(scale), b.stored(bias))
    return y, standardized(x, (2, 3)) * scale[:, None, None] + bias[:, None, None]


def group_norm(b):
    x, scale, bias = b.normal(2, 6, 7, mean=900, deviation=300), b.normal(6) * 8, b.normal(6) * 8
    y = b.GroupNormalization(b.given(x), b.stored(scale), b.stored(bias), num_groups=2)
    return y, standardized(x.reshape(2, 2, -1), 2).reshape(x.shape) * scale[:, None] + bias[:, None]


def layer_norm_with_a_scale_for_each_row(b):
    x, scale, bias = b.normal(3, 20, mean=900, deviation=300), b.normal(3, 20), b.normal(3, 1)
    y = b.LayerNormalization(b.given(x), b.stored(scale), b.stored(bias))
    return y, standardized(x, 1) * scale + bias


def layer_norm_statistics(b):
    x = b.exact([[10000.1] * 41, b.normal(41, deviation=1000)])
    *_, inverse = b.LayerNormalization(b.given(x), b.stored(np.ones(41)), outputs=3)
    return inverse, 1 / np.sqrt(x.var(1, keepdims=True) + 1e-5)


def mean_variance_norm(b):
    x = b.normal(2, 3, 9, 11, mean=10_000, deviation=1 if b.dtype == "float32" else 400)
    x[:, 2] = b.exact(0.1)
    deviations = x - x.mean((0, 2, 3), keepdims=True)
    expected = deviations / (x.std((0, 2, 3), keepdims=True) + 1e-9)
    return b.MeanVarianceNormalization(b.given(x)), expected


def rms_norm(b):
    x, scale = b.normal(2, 40, deviation=1000), b.normal(40)
    y = b.RMSNormalization(b.given(x), b.stored(scale))
    return y, x / np.sqrt((x * x).mean(1, keepdims=True) + 1e-5) * scale


def lp_norm(b, p, highest):
    x = b.exact(b.rng.integers(0, highest, (2, 768)))
    return b.LpNormalization(b.given(x), p=p), x / np.linalg.norm(x, p, 1, keepdims=True)


def response_norm(b):
    x = b.normal(1, 5, 3, 3, deviation=1000)
    squares = np.pad(x * x, [(0, 0), (1, 1), (0, 0), (0, 0)])
    total = squares[:, :-2] + squares[:, 1:-1] + squares[:, 2:]
    return b.LRN(b.given(x), size=3), x / (1 + 1e-4 / 3 * total) ** 0.75


def mean(b):
    terms = b.normal(3, 20, mean=40_000, deviation=3000)
    return b.Mean(*map(b.given, terms)), terms.mean(0)


def total(b):
    large, small = b.normal(20, mean=40_000, deviation=3000).round(), b.exact(range(20))
    return b.Sum(*map(b.given, (large, large, small, -large, -large))), small


def power(b, exponent, mean=3, deviation=0.5):
    x = b.normal(40, mean=mean, deviation=deviation)
    return b.Pow(b.given(x), exponent), x ** np.float64(exponent)


def celu(b):
    x = b.exact([*b.normal(20), 60_000, -60_000])
    y = b.Celu(b.given(x), alpha=0.3)
    return y, np.where(x < 0, 0.3 * np.expm1(np.minimum(x, 0) / 0.3), x)


def softsign(b):
    x = b.normal(60, deviation=3)
    return b.Softsign(b.given(x)), x / (1 + abs(x))


def shrink(b):
    x = b.exact([0.3, -0.3, *b.normal(30)])
    expected = np.where(abs(x) > np.float32(0.3), x - np.sign(x) * np.float32(0.3), 0)
    return b.Shrink(b.given(x), lambd=0.3, bias=0.3), expected


def thresholded_relu(b):
    x = b.exact([0.3, *b.normal(9)])
    return b.ThresholdedRelu(b.given(x), alpha=0.3), np.where(x > np.float32(0.3), x, 0)


def swish(b):
    x = b.normal(60, deviation=3)
    return b.Swish(b.given(x), alpha=1.702), x / (1 + np.exp(-1.702 * x))


def swiglu(b):
    x, other = b.normal(40, mean=-12), b.normal(40, deviation=9000)
    return b.SwiGLU(b.given(x), b.given(other)), x / (1 + np.exp(-x)) * other


def geglu(b):
    x, other = b.normal(2, 40)
    gate = x / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3)))
    return b.GeGLU(b.given(x), b.given(other), approximate="tanh"), gate * other


def rotary_embedding(b):
    x, angles, places = b.normal(1, 2, 3, 8), b.normal(6, 4), np.array([[4, 0, 5]])
    cos, sin = b.exact(np.cos(angles)), b.exact(np.sin(angles))
    y = b.RotaryEmbedding(b.given(x), b.stored(cos), b.stored(sin), b.input(places))
    turned = (x[..., :4] + 1j * x[..., 4:]) * (cos + 1j * sin)[places]
    return y, np.concatenate([turned.real, turned.imag], -1)


def attention(b, mean, deviation, scale=8**-0.5):
    (q, k), v = b.normal(2, 1, 2, 5, 8, mean=mean, deviation=deviation), b.normal(1, 2, 5, 8)
    mask = b.exact(np.where(np.tri(5), b.normal(5, 5), -65504))
    scores = q @ k.mT * scale + mask
    shares = np.exp(scores - scores.max(-1, keepdims=True))
    y = b.Attention(*map(b.given, (q, k, v, mask)), scale=scale)
    return y, shares / shares.sum(-1, keepdims=True) @ v


def gemm(b):
    x, weights, bias = b.normal(3, 8, mean=300), b.normal(8, 5, mean=300), b.normal(5, mean=9000)
    y = b.Gemm(b.given(x), b.stored(weights), b.stored(bias), alpha=1e-6, beta=1e-4)
    return y, 1e-6 * x @ weights + 1e-4 * bias


def einsum(b):
    x, other = b.normal(3, 4, 9, mean=9000, deviation=900), b.normal(4, 5, deviation=0.01)
    y = b.Einsum(b.given(x), b.given(other), equation="ijk,jl->il")
    return y, np.einsum("ijk,jl->il", x, other)


def dequantize(b):
    steps, scale = b.rng.integers(-(2**20), 2**20, (3, 9), np.int32), b.exact([0.01, 0.02, 0.003])
    return b.DequantizeLinear(steps, b.stored(scale), axis=0), steps * scale[:, None]


def reduction(b, op, formula, mean):
    x = b.normal(3, 41, mean=mean, deviation=mean / 9)
    return b.node(op, b.given(x), [1], keepdims=0), formula(x)


def log_cumulative_sum_exp(b):
    x = b.normal(2, 30, mean=900, deviation=2)
    return b.LogCumSumExp(b.given(x), axis=1), np.logaddexp.accumulate(x, 1)


def lp_pool(b):
    x = b.normal(1, 2, 4, 6, deviation=1000)
    y = b.LpPool(b.given(x), kernel_shape=[2, 2], strides=[2, 2])
    return y, np.sqrt((x * x).reshape(1, 2, 2, 2, 3, 2).sum((3, 5)))


def global_lp_pool(b):
    x = b.normal(1, 2, 4, 6, deviation=1000)
    return b.GlobalLpPool(b.given(x)), np.sqrt((x * x).sum((2, 3), keepdims=True))


def determinant(b):
    x = b.exact([[[300, 200], [310, 400]], [[0, 2], [3, 1]]])
    return b.Det(b.given(x)), np.linalg.det(x)


def parts(numbers):
    return np.stack([numbers.real, numbers.imag], -1)


def fourier(b):
    x = b.normal(1, 12, mean=300, deviation=100)
    return b.DFT(b.given(x[..., None])), parts(np.fft.fft(x))


def short_time_fourier(b):
    x, window = b.normal(1, 16, mean=300, deviation=100), b.exact(np.hanning(8))
    y = b.STFT(b.given(x[..., None]), np.int64(4), b.stored(window))
    frames = np.lib.stride_tricks.sliding_window_view(x, 8, 1)[:, ::4]
    return y, parts(np.fft.rfft(frames * window))


def affine_grid(b):
    theta = b.normal(1, 2, 3)
    y = b.AffineGrid(b.given(theta), np.int64([1, 1, 3, 7]), align_corners=1)
    across, down = np.meshgrid(np.linspace(-1, 1, 7), np.linspace(-1, 1, 3))
    return y, (np.stack([across, down, np.ones((3, 7))], -1) @ theta[0].T)[None]


def deformable_convolution(b):
    """Each pixel is read a quarter of the way to the next."""
    x, weights = b.normal(1, 3, 4, 5, mean=300, deviation=9), b.normal(2, 3, 1, 1)
    offsets = np.broadcast_to([[[0]], [[0.25]]], (1, 2, 4, 5))
    y = b.DeformConv(b.given(x), b.stored(weights), b.given(offsets))
    blended = 0.75 * x + 0.25 * np.pad(x[..., 1:], [(0, 0)] * 3 + [(0, 1)])
    return y, np.einsum("nchw,oc->nohw", blended, weights[..., 0, 0])


def causal_convolution(b):
    x, weights = b.normal(1, 3, 9, deviation=3), b.normal(3, 1, 2)
    y, _ = b.CausalConvWithState(b.given(x), b.stored(weights), activation="silu", outputs=2)
    z = weights[..., 0] * np.pad(x, [(0, 0), (0, 0), (1, 0)])[..., :-1] + weights[..., 1] * x
    return y, z / (1 + np.exp(-z))


def grouped_product(b):
    x, weights, bias = b.normal(3, 8, mean=9), b.normal(2, 8, 5), b.normal(2, 5, mean=9)
    groups = np.int64([[1], [0], [1]])
    y = b.GroupedMatMul(b.given(x), b.stored(weights), b.input(groups), b.stored(bias))
    return y, np.einsum("mk,mskn->msn", x, weights[groups]) + bias[groups]


def linear_attention(b):
    q, k, v = b.normal(3, 1, 3, 4, mean=3)
    keys = {"q_num_heads": 1, "kv_num_heads": 1, "update_rule": "linear", "scale": 0.25}
    y, _ = b.LinearAttention(*map(b.given, (q, k, v)), outputs=2, **keys)
    return y, np.tril(q @ k.mT) @ v * 0.25


CASES = {
    "batch norm, usual mean": partial(batch_norm, mean=15, deviation=1),
    "batch norm, large mean": partial(batch_norm, mean=1000, deviation=10),
    "batch norm, tiny variance": partial(batch_norm, mean=300, deviation=0.003),
    "batch norm at run time": partial(batch_norm, mean=300, deviation=0.2, is_constant=False),
    "l1 norm": partial(lp_norm, p=1, highest=256),
    "l2 norm": partial(lp_norm, p=2, highest=9000),
    "cube": partial(power, exponent=np.int64(3)),
    "fourth power": partial(power, exponent=np.float32(4)),
    "negative power": partial(power, exponent=np.float32(-2), mean=900, deviation=90),
    "float32 exponent": partial(power, exponent=np.float32(1.7), mean=300, deviation=50),
    "attention, near scores": partial(attention, mean=2, deviation=0.3),
    "attention, huge scores": partial(attention, mean=0, deviation=50, scale=1.0),
    "reduce mean": partial(reduction, op="ReduceMean", formula=lambda x: x.mean(1), mean=9000),
    "reduce l2": partial(
        reduction, op="ReduceL2", formula=lambda x: np.hypot.reduce(x, 1), mean=900
    ),
    "reduce log sum": partial(
        reduction, op="ReduceLogSum", formula=lambda x: np.log(x.sum(1)), mean=9000
    ),
    "reduce log sum exp": partial(
        reduction, op="ReduceLogSumExp", formula=lambda x: np.logaddexp.reduce(x, 1), mean=900
    ),
} | {
    case.__name__: case
    for case in (
        batch_norm_of_wide_statistics,
        instance_norm,
        group_norm,
        layer_norm_with_a_scale_for_each_row,
        layer_norm_statistics,
        mean_variance_norm,
        rms_norm,
        response_norm,
        mean,
        total,
        celu,
        softsign,
        shrink,
        thresholded_relu,
        swish,
        swiglu,
        geglu,
        rotary_embedding,
        gemm,
        einsum,
        dequantize,
        log_cumulative_sum_exp,
        lp_pool,
        global_lp_pool,
        determinant,
        fourier,
        short_time_fourier,
        affine_grid,
        deformable_convolution,
        causal_convolution,
        grouped_product,
        linear_attention,
    )
}


def assert_rounded_once(result, expected, name):
    """Within half a step of its type, besides a few of float32's steps at the largest value."""
    noise = 2e-6 * abs(expected).max()
    step = abs(np.spacing(expected.astype(result.dtype))).astype(np.float64)
    assert result.shape == expected.shape, name
    assert (abs(result - expected) <= step / 2 + noise).all(), name


def built(model, feeds, target, folder):
    onnx.save(model, path := folder / "model.onnx")
    return tilewright.build(path, target=target, out=folder / "built")["run"](feeds)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("name", CASES)
def test_it_rounds_once(name, dtype, tmp_path):
    y, expected = CASES[name](b := Hard(dtype))
    network = read(b.model(y), tmp_path)
    for stage in network, optimise(network):
        (result,) = evaluated(stage, b.feeds)
        assert result.dtype == ("float32" if name == "layer_norm_statistics" else dtype)
        assert_rounded_once(result, expected, name)


def test_every_composed_operator_has_a_case():
    b = Hard("float16")
    for case in CASES.values():
        case(b)
    only_moves = {"CenterCropPad", "Unpack"}
    assert {*catalog.COMPOSED, *catalog.EXPANDED} - {node.op_type for node in b.nodes} == only_moves


@pytest.mark.parametrize("dtype", ["float16", slow("float32")])
@pytest.mark.parametrize("target", [slow("host"), NEON, slow("opencl")])
def test_it_rounds_once_when_built(target, dtype, tmp_path):
    b = Hard(dtype)
    outputs, expected = zip(*(case(b) for case in CASES.values()), strict=True)
    results = built(b.model(*outputs), b.feeds, target, tmp_path)
    for arguments in zip(results, expected, CASES, strict=True):
        assert_rounded_once(*arguments)


def whole_numbers(b):
    """Results that ONNX Runtime has exactly, so that a Floor or a comparison after them agrees."""
    greys = np.arange(1, 65, dtype=np.float32)
    flat, x = b.input(greys[:, None].repeat(41, 1)), b.input(greys)
    legs, zero, one = b.input(greys[:, None] * np.float32([3, 4])), greys * 0, greys * 0 + 1
    peaks = b.input(np.float32([[7, -np.inf, -np.inf], [-np.inf, 5, 5], [3, 3, 3]]))
    lone = b.input(greys[:, None])
    return {
        "mean of rows": b.ReduceMean(flat, [1]),
        "mean of columns": b.ReduceMean(b.Transpose(flat), [0]),
        "l2": b.ReduceL2(legs, [1]),
        "l2 norm": b.LpNormalization(legs),
        "l1 norm": b.LpNormalization(flat, p=1),
        "flat softmax": b.Softmax(flat),
        "masked softmax": b.Softmax(peaks),
        "lone log softmax": b.LogSoftmax(lone),
        "lone log sum exp": b.ReduceLogSumExp(lone, [1]),
        "batch norm at its mean": b.BatchNormalization(
            b.Reshape(x, [1, 64]), one, zero, greys, greys
        ),
        "batch norm": b.BatchNormalization(
            b.Reshape(flat, [1, 64, 41]), one, zero, zero, greys**2, epsilon=0.0
        ),
        "celu": b.Celu(x, alpha=41.0),
        "mean": b.Mean(x, x, x),
        **{f"power {n}": b.Pow(b.Min(x, 10.0), float(n)) for n in (5, 7, -2)},
        "root of -0": b.Pow(b.input(np.float32([-0.0, 0, 4])), -0.5),
    }


def integer_reductions(b, dtype):
    rows = [[1, 2, 2], [-1, -2, -2], [7, -9, 0], [-7, 9, 0], [-3, -3, -3], [0, 0, 0], [3, 4, 12]]
    rows += [[2**31 - 1] * 3, [-(2**31), 0, 0], [2**24 + 1, 0, 0], [2**24 - 1, 5792, 0]]
    rows += [[8886110, 0, 0], [8886110, 1, 0], *b.rng.integers(-(10**9), 10**9, (20, 3))]
    rows = np.array(rows, dtype)
    x, within_reach = b.input(rows), b.input(np.delete(rows, 7, 0) if dtype == "int64" else rows)
    return {
        f"{dtype} mean": b.ReduceMean(x, [1]),
        f"{dtype} l2": b.ReduceL2(within_reach, [1], keepdims=0),
        f"{dtype} log sum": b.ReduceLogSum(x, [1]),
        f"{dtype} mean of a constant": b.ReduceMean(rows),
    }


@pytest.mark.parametrize("target", ["host", slow(NEON), slow("opencl")])
def test_whole_numbers_are_onnx_runtimes(target, tmp_path):
    b = Builder(18)
    outputs = whole_numbers(b) | integer_reductions(b, "int32") | integer_reductions(b, "int64")
    model = b.model(*outputs.values())
    results = built(model, b.feeds, target, tmp_path)
    for name, result, expected in zip(outputs, results, by_runtime(model, b.feeds), strict=True):
        np.testing.assert_array_equal(result, expected, name, strict=True)


def test_the_mean_of_int64_does_not_overflow(tmp_path):
    rows = [[2**63 - 1] * 3, [-(2**63)] * 3, [2**62, 2**62, 2**62 + 5], [-(2**62), -(2**62), 1]]
    b = Builder(18)
    network = read(b.model(b.ReduceMean(b.input(rows), [1], keepdims=0)), tmp_path)
    expected = [abs(sum(row)) // 3 * (1 if sum(row) > 0 else -1) for row in rows]
    assert evaluated(network, b.feeds)[0].tolist() == expected


def test_the_log_sum_exp_of_integers_is_refused(tmp_path):
    """Of 0 and seven times -1, ONNX's definition gives 1 and ONNX Runtime 0."""
    b = Builder(18)
    with pytest.raises(tilewright.Error, match="ReduceLogSumExp: runtimes disagree"):
        read(b.model(b.ReduceLogSumExp(b.input([0] + [-1] * 7))), tmp_path)


def kernels(b, y, folder):
    """What computes, after the passes, and the types of what it leaves in memory."""
    network = optimise(read(b.model(y), folder))
    names = [name for name in kinds(network) if name not in ("transpose", "reshape")]
    return names, {value.dtype for value in network.values if value.operator}


@pytest.mark.parametrize(
    ("dtype", "kernel"),
    [("float32", "conv2d"), ("float16", "conv2d+cast+multiply+add+relu+cast")],
)
def test_a_convolution_and_its_batch_norm_are_one_kernel(dtype, kernel, tmp_path):
    b = Hard(dtype)
    y = b.Conv(b.given(b.normal(1, 8, 6, 6)), b.stored(b.normal(8, 8, 3, 3)))
    y = b.Relu(b.BatchNormalization(y, *b.stored(abs(b.normal(4, 8)))))
    assert kernels(b, y, tmp_path) == ([kernel], {dtype})


@pytest.mark.parametrize("case", [instance_norm, group_norm, gemm])
def test_float16_is_not_copied_to_float32(case, tmp_path):
    y, _ = case(b := Hard("float16"))
    names, dtypes = kernels(b, y, tmp_path)
    assert (len(names), dtypes) == (1, {"float16"})


@pytest.mark.parametrize("is_widened", [False, True])
def test_a_layer_norm_that_is_written_out_for_float16_is_recognised(is_widened, tmp_path):
    b, dtype = Hard("float16"), np.float32 if is_widened else np.float16
    x = b.given(b.normal(3, 20))
    x = b.Cast(x, to=onnx.TensorProto.FLOAT) if is_widened else x
    centred = b.Sub(x, b.ReduceMean(x, [1]))
    variance = b.ReduceMean(b.Pow(centred, dtype(2)), [1])
    y = b.Div(centred, b.Sqrt(b.Add(variance, dtype(1e-3))))
    assert kernels(b, y, tmp_path)[0] == ["cast"] * is_widened + ["layer_norm"]


def test_a_float16_table_keeps_its_size(tmp_path):
    y, _ = rotary_embedding(b := Hard("float16"))
    network = optimise(read(b.model(y), tmp_path))
    assert {value.dtype for value in network.values if value.shape == (6, 4)} == {"float16"}
