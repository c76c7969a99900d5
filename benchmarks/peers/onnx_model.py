"""Writes a case as an ONNX model: NCHW, with constant weights, and in QDQ form if quantized.

ONNX Runtime fuses activations only in float32, so in other types they are left out of the model.
Its integer kernels for x86-64 take uint8, so int8 tensors but the weights are shifted by 128.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks.case import Case, packs_weights
from benchmarks.peers import Declined
from tilewright.ops import (
    Attention,
    CompressedGemm,
    Conv2d,
    DepthwiseConv2d,
    Gemm,
    Operator,
    Pool2d,
    Stack,
)
from tilewright.ops.base.activation import ActivatedOperator
from tilewright.ops.base.sliding import SlidingOperator
from tilewright.ops.references import numeric

_OPSET, _IR_VERSION = 20, 9
_OWN = "com.microsoft"
_ATTENTION_OPSET = 23
_ACTIVATIONS = {
    "relu": ("Relu",),
    "relu6": ("Clip", 0, 6),
    "sigmoid": ("Sigmoid",),
    "tanh": ("Tanh",),
    "hard_swish": ("HardSwish",),
    "gelu": ("Gelu",),
}
_POOLS = {"max": "MaxPool", "average": "AveragePool"}


@dataclass(frozen=True)
class Model:
    model: onnx.ModelProto
    inputs: dict[str, np.ndarray]
    decode: Callable[[np.ndarray], np.ndarray]
    """Makes the case's output of the model's."""


def write_model(case: Case) -> Model:
    operator, graph = case.operator, _Graph(case.operator)
    is_nhwc = getattr(operator, "layout", None) == "NHWC"

    def nchw(array: np.ndarray) -> np.ndarray:
        return array.transpose(0, 3, 1, 2) if is_nhwc else array

    first, *rest = case.inputs
    match operator:
        case Gemm() if packs_weights(operator) and operator.batch is None:
            weights = graph.weights(rest[0], int(not operator.transpose_b), *rest[1:])
            keys = {"alpha": float(operator.alpha), "beta": float(operator.beta)}
            flips = {"transA": int(operator.transpose_a), "transB": int(operator.transpose_b)}
            result = graph.node("Gemm", graph.input(first), *weights, **keys, **flips)
        case Gemm(alpha=1, bias=False):
            a = graph.input(first.mT if operator.transpose_a else first)
            b = graph.input(rest[0].mT if operator.transpose_b else rest[0], "weights")
            result = graph.node("MatMul", a, b)
        case CompressedGemm(batch=None, bias=False, b_zero_point=False):
            return graph.finish(graph.compressed(operator, operator.named(case.inputs)), np.asarray)
        case Conv2d():
            operands = graph.input(nchw(first)), *graph.weights(nchw(rest[0]), 0, *rest[1:])
            result = graph.node("Conv", *operands, group=operator.groups, **_sliding(operator))
        case DepthwiseConv2d():
            filters = nchw(rest[0][np.newaxis]).swapaxes(0, 1)
            operands = graph.input(nchw(first)), *graph.weights(filters, 0, *rest[1:])
            result = graph.node("Conv", *operands, group=operator.channels, **_sliding(operator))
        case Pool2d(kind="max" | "average", kernel="global"):
            result = graph.node(f"Global{_POOLS[operator.kind]}", graph.input(nchw(first)))
        case Pool2d(kind="max" | "average", rounding="floor", count_padding=False):
            window = _sliding(operator)
            del window["dilations"]
            result = graph.node(_POOLS[operator.kind], graph.input(nchw(first)), **window)
        case Attention(mask=None, scale=None, softcap=None, window=None) if (
            not operator.causal or operator.q[2] == operator.k[2]
        ):
            inputs = map(graph.plain_input, case.inputs)
            result = graph.node("Attention", *inputs, is_causal=int(operator.causal))
            return graph.finish(result, np.asarray, _ATTENTION_OPSET)
        case Stack():
            parts = (graph.plain_input(np.expand_dims(x, operator.axis)) for x in case.inputs)
            return graph.finish(graph.node("Concat", *parts, axis=operator.axis), np.asarray)
        case _:
            raise Declined(f"no ONNX operator for this {operator.op}")

    def decode(output: np.ndarray) -> np.ndarray:
        output = output.transpose(0, 2, 3, 1) if is_nhwc else output
        output = (output ^ 128).view(np.int8) if operator.dtype == "int8" else output
        if not isinstance(operator, ActivatedOperator) or operator.dtype == "float32":
            return output
        if operator.quantized:
            return output.clip(*operator.quantized_bounds())
        return numeric.activate(operator, output)

    return graph.finish(graph.epilogue(result), decode)


def declare(arrays: Mapping[str, np.ndarray]) -> list[onnx.ValueInfoProto]:
    return [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in arrays.items()
    ]


def _sliding(operator: SlidingOperator) -> dict[str, object]:
    (top, bottom), (left, right) = operator.margins(0), operator.margins(1)
    return {
        "kernel_shape": operator.taps(),
        "strides": operator.stride,
        "dilations": operator.dilation,
        "pads": (top, left, bottom, right),
    }


class _Graph:
    def __init__(self, operator: Operator) -> None:
        self._operator = operator
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._inputs: dict[str, np.ndarray] = {}

    def plain_input(self, array: np.ndarray) -> str:
        name = f"input{len(self._inputs)}"
        self._inputs[name] = np.ascontiguousarray(array)
        return name

    def input(self, array: np.ndarray, role: str = "input") -> str:
        shifted = array.view(np.uint8) ^ 128 if array.dtype == np.int8 else array
        return self._coded("DequantizeLinear", self.plain_input(shifted), role)

    def weights(self, weights: np.ndarray, axis: int, bias: np.ndarray | None = None) -> list[str]:
        """`axis` is that of the output channels."""
        names = [self._constant(array) for array in (weights, bias) if array is not None]
        if not self._operator.quantized:
            return names
        source, own = (self._operator.qparams(role) for role in ("input", "weights"))
        of_weights = self._qparams(own.scales, own.zero_point, self._operator.dtype)
        names[0] = self.node("DequantizeLinear", names[0], *of_weights, axis=axis)
        if bias is not None:
            of_bias = self._qparams(source.scales * own.scales, 0, "int32")
            names[1] = self.node("DequantizeLinear", names[1], *of_bias, axis=0)
        return names

    def compressed(self, gemm: CompressedGemm, given: Mapping[str, np.ndarray]) -> str:
        a = self.plain_input(given["a"])
        words, scales = (
            given[name].mT.reshape(-1, given[name].shape[1])[: gemm.n] for name in ("b", "b_scale")
        )
        octets, scales = np.ascontiguousarray(words).view(np.uint8), scales.astype(np.float32)
        if (gemm.dtype, gemm.b_dtype) == ("float32", "uint4") and gemm.block:
            keys = {"K": gemm.k, "N": gemm.n, "block_size": gemm.block, "bits": 4}
            weights = map(self._constant, (octets.reshape(gemm.n, gemm.blocks, -1), scales))
            level = 4 * gemm.quantize_a
            return self.node("MatMulNBits", a, *weights, accuracy_level=level, domain=_OWN, **keys)
        form = gemm.dtype, gemm.b_dtype, gemm.block, gemm.a_scale, gemm.a_zero_point
        if form != ("uint8", "int8", None, "tensor", "tensor"):
            raise Declined("no ONNX operator for this form")
        b = octets.view(np.int8)[:, : gemm.k].T
        others = map(self._constant, (b, given["a_scale"], scales[:, 0], given["a_zero_point"]))
        return self.node("MatMulIntegerToFloat", a, *others, domain=_OWN)

    def node(self, kind: str, *inputs: str, **attributes: object) -> str:
        name = f"node{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, inputs, [name], **attributes))
        return name

    def epilogue(self, total: str) -> str:
        activation = getattr(self._operator, "activation", "none")
        if self._operator.dtype != "float32" or activation == "none":
            return self._coded("QuantizeLinear", total, "output")
        if activation not in _ACTIVATIONS:
            raise Declined(f"no adapter for {activation}")
        kind, *limits = _ACTIVATIONS[activation]
        return self.node(kind, total, *(self._constant(np.float32(limit)) for limit in limits))

    def finish(
        self, result: str, decode: Callable[[np.ndarray], np.ndarray], opset: int = _OPSET
    ) -> Model:
        output = onnx.ValueInfoProto(name=result)
        inputs = declare(self._inputs)
        graph = helper.make_graph(self._nodes, "case", inputs, [output], self._constants)
        opsets = [helper.make_opsetid("", opset), helper.make_opsetid(_OWN, 1)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)
        return Model(model, self._inputs, decode)

    def _constant(self, array: np.ndarray) -> str:
        name = f"constant{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.array(array, order="C"), name))
        return name

    def _coded(self, kind: str, name: str, role: str) -> str:
        if not self._operator.quantized:
            return name
        qparams = self._operator.qparams(role)
        zero_point = qparams.zero_point + 128 * (self._operator.dtype == "int8")
        return self.node(kind, name, *self._qparams(qparams.scales, zero_point, "uint8"))

    def _qparams(self, scales: np.ndarray, zero_point: int, dtype: str) -> list[str]:
        scale = scales.astype(np.float32).squeeze()
        return [self._constant(scale), self._constant(np.full(scale.shape, zero_point, dtype))]
