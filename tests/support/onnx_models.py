"""Makes ONNX models, and runs them in ONNX Runtime and through the reader."""

from itertools import count

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from tilewright.frontends.onnx import read_onnx

IR_VERSION = 10
MICROSOFT = "com.microsoft"


class Builder:
    """`builder.Conv(x, weights, group=2)` adds a node. Arrays and lists become initializers."""

    def __init__(self, opset=17, seed=0):
        self.opset, self.rng = opset, np.random.default_rng(seed)
        self.nodes, self.initializers, self.feeds = [], [], {}
        self._subgraphs, self._moved = count(), 0

    def floats(self, *shape):
        return self.rng.uniform(-1, 1, shape).astype(np.float32)

    def input(self, array):
        self.feeds[name := f"x{len(self.feeds)}"] = np.asarray(array)
        return name

    def _name(self, given):
        if given is None or isinstance(given, str):
            return given or ""
        array = np.asarray(given, np.float32 if isinstance(given, float) else None)
        self.initializers.append(numpy_helper.from_array(array, f"c{len(self.initializers)}"))
        return self.initializers[-1].name

    def node(self, op, *inputs, outputs=1, **attributes):
        names = [f"{op}{len(self.nodes) + self._moved}_{number}" for number in range(outputs)]
        self.nodes.append(helper.make_node(op, list(map(self._name, inputs)), names, **attributes))
        return names[0] if outputs == 1 else names

    def subgraph(self, make, *types):
        """Takes the nodes that `make` adds, given an input of each type."""
        start, number = len(self.nodes), next(self._subgraphs)
        inputs = [
            helper.make_tensor_value_info(f"given{number}_{i}", kind, None if kind == 1 else [])
            for i, kind in enumerate(types)
        ]
        outputs = [onnx.ValueInfoProto(name=name) for name in make(*(x.name for x in inputs))]
        nodes, self.nodes[start:] = self.nodes[start:], []
        self._moved += len(nodes)
        return helper.make_graph(nodes, f"graph{number}", inputs, outputs)

    def __getattr__(self, op):
        return lambda *inputs, **attributes: self.node(op, *inputs, **attributes)

    def model(self, *outputs):
        inputs = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in self.feeds.items()
        ]
        results = [onnx.ValueInfoProto(name=name) for name in outputs]
        graph = helper.make_graph(self.nodes, "test", inputs, results, self.initializers)
        opsets = [helper.make_opsetid("", self.opset)]
        if any(node.domain == MICROSOFT for node in self.nodes):
            opsets.append(helper.make_opsetid(MICROSOFT, 1))
        return helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)


def read(model, folder, shapes=None):
    (path := folder / "model.onnx").write_bytes(model.SerializeToString())
    return read_onnx(path, shapes or {})


def evaluated(network, feeds):
    known = network.evaluate(*(feeds[name] for name in network.inputs))
    return [known[value] for value in network.outputs.values()]


def by_runtime(model, feeds):
    """Node by node, as the model says, without ONNX Runtime's rewrites."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


def assert_same(results, expected, context=""):
    for result, wanted in zip(results, expected, strict=True):
        assert (result.shape, result.dtype) == (wanted.shape, wanted.dtype), context
        if wanted.dtype.kind == "f":
            scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
            np.testing.assert_allclose(result, wanted, 0, 2e-5 * scale, err_msg=context)
        else:
            np.testing.assert_array_equal(result, wanted, err_msg=context)


def check(builder, outputs, folder):
    """Asserts that the network agrees with ONNX Runtime, and returns it."""
    model = builder.model(*([outputs] if isinstance(outputs, str) else outputs))
    network, text = read(model, folder), onnx.printer.to_text(model)[:2000]
    assert_same(evaluated(network, builder.feeds), by_runtime(model, builder.feeds), text)
    return network


def encoder(b, length=5):
    """A transformer layer as PyTorch's older exporter writes it, with its shape arithmetic."""
    tokens = b.input(b.rng.integers(0, 20, (2, length)))
    mask = b.Cast(b.Not(b.Equal(tokens, 0)), to=1)
    mask = b.Mul(b.Sub(1.0, b.Unsqueeze(mask, [1, 2])), -1e4)
    batch, count = (b.Gather(b.Shape(tokens), axis) for axis in (0, 1))
    x = b.Add(b.Gather(b.floats(20, 8), tokens), b.Gather(b.floats(16, 8), b.Range(0, count, 1)))
    front = b.Unsqueeze(batch, [0]), b.Unsqueeze(count, [0])

    def heads(order):
        shape = b.Concat(*front, [2], [-1], axis=0)
        return b.Transpose(
            b.Reshape(b.Add(b.MatMul(x, b.floats(8, 8)), b.floats(8)), shape), perm=order
        )

    scores = b.Div(b.MatMul(heads([0, 2, 1, 3]), heads([0, 2, 3, 1])), 2.0)
    mixed = b.MatMul(b.Softmax(b.Add(scores, mask)), heads([0, 2, 1, 3]))
    x = b.Add(x, b.Reshape(b.Transpose(mixed, perm=[0, 2, 1, 3]), b.Concat(*front, [8], axis=0)))
    centred = b.Sub(x, b.ReduceMean(x, axes=[-1]))
    x = b.Div(centred, b.Sqrt(b.Add(b.ReduceMean(b.Pow(centred, 2.0), axes=[-1]), 1e-5)))
    return [b.Mul(b.Mul(x, b.Add(b.Erf(b.Div(x, 2**0.5)), 1.0)), 0.5)]


def detector(b):
    """A small CNN with a branch, a resize and two outputs."""
    x = b.Conv(b.input(b.floats(1, 3, 12, 12)), b.floats(4, 3, 3, 3), b.floats(4), pads=[1] * 4)
    x = b.Clip(b.BatchNormalization(x, *b.floats(3, 4), b.floats(4) + 2), 0.0, 6.0)
    small = b.MaxPool(b.Pad(x, [0, 0, 1, 0, 0, 0, 0, 1]), kernel_shape=[3, 3], strides=[2, 2])
    small = b.Conv(small, b.floats(4, 1, 3, 3), group=4, auto_pad="SAME_UPPER")
    large = b.Resize(small, None, np.float32([1, 1, 2, 2]), mode="linear")
    first, second = b.Split(b.Concat(x, large, axis=1), [3, 5], axis=1, outputs=2)
    wide = b.ConvTranspose(b.Slice(first, [1], [9], [2], [2]), b.floats(3, 2, 2, 2), strides=[2, 2])
    logits = b.Gemm(b.Flatten(b.GlobalAveragePool(second)), b.floats(3, 5), b.floats(3), transB=1)
    return [b.Sigmoid(wide), b.ArgMax(logits, axis=1)]


def recurrent(b):
    """As PyTorch exports a bidirectional LSTM and a GRU."""
    x, lengths = b.input(b.floats(7, 3, 5)), b.input(np.int32([7, 2, 5]))
    weights = b.floats(2, 36, 5), b.floats(2, 36, 9), b.floats(2, 72), lengths
    y, _, cell = b.LSTM(x, *weights, outputs=3, hidden_size=9, direction="bidirectional")
    y = b.Reshape(b.Transpose(y, perm=[0, 2, 1, 3]), [0, 0, -1])
    weights = b.floats(1, 12, 18), b.floats(1, 12, 4), b.floats(1, 24)
    return [*b.GRU(y, *weights, outputs=2, hidden_size=4, linear_before_reset=1), cell]


def quantized(b, x, scale, zero_point):
    """Quantizes and dequantizes."""
    return b.DequantizeLinear(b.QuantizeLinear(x, scale, zero_point), scale, zero_point)


def stored(b, shape, scale, axis=0, dtype=np.int8, zero_point=0):
    """A dequantized constant. `scale` is a number, or an array for the channels along `axis`."""
    low, high = (0, 256) if dtype == np.uint8 else (-127, 128)
    steps, scale = b.rng.integers(low, high, shape).astype(dtype), np.float32(scale)
    return b.DequantizeLinear(steps, scale, np.full(scale.shape, zero_point, dtype), axis=axis)


def quantized_cnn(b, dtype=np.uint8):
    """Its scales are powers of two, so that ONNX Runtime's floats are exact."""
    middle = 128 * (dtype == np.uint8)

    def coded(x, scale, zero_point):
        return quantized(b, x, scale, dtype(middle + zero_point))

    x = coded(b.input(b.floats(1, 3, 8, 8)), 2**-7, 3)
    scales = 2.0 ** b.rng.integers(-9, -6, 4)
    bias = stored(b, [4], scales * 2**-7, dtype=np.int32)
    x = b.Conv(x, stored(b, [4, 3, 3, 3], scales), bias, pads=[1] * 4)
    x = coded(b.Relu(x), 2**-6, -100)
    y = coded(b.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2]), 2**-6, -100)
    y = coded(b.Conv(y, stored(b, [4, 1, 3, 3], scales), group=4, pads=[1] * 4), 2**-5, 7)
    y = coded(b.Resize(y, None, np.float32([1, 1, 2, 2])), 2**-5, 7)
    x = coded(b.Concat(coded(b.Add(x, y), 2**-4, -9), y, axis=1), 2**-4, 1)
    x = coded(b.Mul(x, coded(b.Abs(x), 2**-5, -128)), 2**-3, 0)
    x = b.MatMul(b.Reshape(x, [1, 32, 16]), stored(b, [16, 4], scales, axis=1))
    return [coded(x, 2**-2, 5)]
