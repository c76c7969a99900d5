"""Writes a case as a TFLite model, with its weights and bias as constants."""

from dataclasses import dataclass

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema

from benchmarks.case import Case
from benchmarks.peers import Declined
from tilewright.ir.fields import sides
from tilewright.ops import (
    BatchToSpace,
    Conv2d,
    DepthwiseConv2d,
    Gemm,
    Operator,
    Pool2d,
    SpaceToBatch,
    Stack,
)
from tilewright.ops.base.sliding import SlidingOperator

_FUSED = {"none": 0, "relu": 1, "relu6": 3}
_SEPARATE = {"sigmoid": "LOGISTIC", "tanh": "TANH", "hard_swish": "HARD_SWISH", "gelu": "GELU"}
_POOLS = {"max": "MAX_POOL_2D", "average": "AVERAGE_POOL_2D", "l2": "L2_POOL_2D"}


@dataclass(frozen=True)
class Model:
    content: bytes
    inputs: list[np.ndarray]


def allow_half(content: bytes) -> bytes:
    """The model, with the metadata that lets XNNPACK compute and sum in float16."""
    model = schema.ModelT.InitFromPackedBuf(content)
    entry = schema.MetadataT(name="reduced_precision_support", buffer=len(model.buffers))
    model.metadata = [*(model.metadata or ()), entry]
    model.buffers.append(schema.BufferT(data=np.frombuffer(b"fp16accfp16", np.uint8)))
    return _packed(model)


def _packed(model: schema.ModelT) -> bytes:
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def write_model(case: Case) -> Model:
    operator, graph = case.operator, _Graph(case.operator)
    if getattr(operator, "layout", "NHWC") != "NHWC":
        raise Declined("NHWC only")
    first, *rest = case.inputs
    operands = [graph.input(first)]
    match operator:
        case Gemm(alpha=1, beta=1, batch=None, transpose_a=False, bias=True | False):
            operands += graph.weights(rest[0] if operator.transpose_b else rest[0].T, 0, *rest[1:])
            graph.activated("FULLY_CONNECTED", operands, "FullyConnectedOptions")
        case Gemm(alpha=1, bias=False, activation="none"):
            operands.append(graph.input(rest[0], "weights"))
            options = {"adjX": operator.transpose_a, "adjY": operator.transpose_b}
            graph.node("BATCH_MATMUL", operands, "BatchMatMulOptions", **options)
        case Conv2d():
            operands += graph.weights(rest[0], 0, *rest[1:])
            graph.activated("CONV_2D", operands, "Conv2DOptions", **_sliding(operator))
        case DepthwiseConv2d():
            operands += graph.weights(rest[0][np.newaxis], 3, *rest[1:])
            options = _sliding(operator) | {"depthMultiplier": operator.multiplier}
            graph.activated("DEPTHWISE_CONV_2D", operands, "DepthwiseConv2DOptions", **options)
        case Pool2d(kind="average", kernel="global"):  # as converters write it
            operands.append(graph.constant(np.int32([1, 2])))
            graph.node("MEAN", operands, "ReducerOptions", keepDims=True)
        case Pool2d(rounding="floor", count_padding=False):
            options = _sliding(operator) | _pair("filterHeight", "filterWidth", operator.taps())
            graph.node(_POOLS[operator.kind], operands, "Pool2DOptions", **options)
        case SpaceToBatch() if not rest:
            settings = operator.block, [operator.margins({}, axis) for axis in (0, 1)]
            operands += [graph.constant(np.int32(setting)) for setting in settings]
            graph.node("SPACE_TO_BATCH_ND", operands, "SpaceToBatchNDOptions")
        case BatchToSpace():
            settings = operator.block, [sides(operator.crop, axis) for axis in (0, 1)]
            operands += [graph.constant(np.int32(setting)) for setting in settings]
            graph.node("BATCH_TO_SPACE_ND", operands, "BatchToSpaceNDOptions")
        case Stack():
            operands += map(graph.input, rest)
            graph.node(
                "PACK", operands, "PackOptions", valuesCount=len(operands), axis=operator.axis
            )
        case _:
            raise Declined(f"no TFLite operator for this {operator.op}")
    return graph.finish()


def _pair(height: str, width: str, values: tuple[int, int]) -> dict[str, int]:
    return {height: values[0], width: values[1]}


def _sliding(operator: SlidingOperator) -> dict[str, int]:
    margins = {
        name: [operator.model_copy(update={"padding": name}).margins(axis) for axis in (0, 1)]
        for name in ("same", "valid")
    }
    for name, found in margins.items():
        if found == [operator.margins(0), operator.margins(1)]:
            return {
                "padding": getattr(schema.Padding, name.upper()),
                **_pair("strideH", "strideW", operator.stride),
                **_pair("dilationHFactor", "dilationWFactor", operator.dilation),
            }
    raise Declined("same or valid padding only")


def _table(kind: str, **fields: object) -> object:
    table = getattr(schema, f"{kind}T")()
    vars(table).update(fields)
    return table


class _Graph:
    def __init__(self, operator: Operator) -> None:
        self._operator = operator
        self._buffers = [_table("Buffer")]
        self._tensors: list[object] = []
        self._nodes: list[object] = []
        self._codes: list[object] = []
        self._inputs: dict[int, np.ndarray] = {}

    def input(self, array: np.ndarray, role: str = "input") -> int:
        index = self._tensor(array.shape, array.dtype.name, self._quantization(role))
        self._inputs[index] = array
        return index

    def constant(self, array: np.ndarray, quantization: object = None) -> int:
        self._buffers.append(_table("Buffer", data=array.ravel().view(np.uint8)))
        return self._tensor(array.shape, array.dtype.name, quantization, len(self._buffers) - 1)

    def weights(self, weights: np.ndarray, axis: int, bias: np.ndarray | None = None) -> list[int]:
        """XNNPACK takes only convolutions that have a bias, so one of zeros stands for none."""
        if bias is None:
            dtype = "int32" if self._operator.quantized else weights.dtype
            bias = np.zeros(weights.shape[axis], dtype)
        of_bias = self._quantization("weights", times=self._operator.qparams("input").scales)
        return [
            self.constant(weights, self._quantization("weights", axis)),
            self.constant(bias, of_bias),
        ]

    def node(self, name: str, inputs: list[int], options: str | None, **fields: object) -> int:
        result = self._operator.output()
        output = self._tensor(result.resolve({}), result.dtype, self._quantization("output"))
        code = getattr(schema.BuiltinOperator, name)
        node = _table("Operator", opcodeIndex=len(self._codes), inputs=inputs, outputs=[output])
        if options:
            node.builtinOptionsType = getattr(schema.BuiltinOptions, options)
            node.builtinOptions = _table(options, **fields)
        self._nodes.append(node)
        self._codes.append(
            _table("OperatorCode", builtinCode=code, deprecatedBuiltinCode=min(code, 127))
        )
        return output

    def activated(self, name: str, inputs: list[int], options: str, **fields: object) -> None:
        activation = self._operator.activation
        if activation not in _FUSED | _SEPARATE:
            raise Declined(f"no adapter for {activation}")
        fused = _FUSED.get(activation, 0)
        output = self.node(name, inputs, options, fusedActivationFunction=fused, **fields)
        if activation in _SEPARATE:
            self.node(_SEPARATE[activation], [output], None)

    def finish(self) -> Model:
        graph = _table(
            "SubGraph",
            tensors=self._tensors,
            inputs=list(self._inputs),
            outputs=[len(self._tensors) - 1],
            operators=self._nodes,
        )
        model = _table(
            "Model", version=3, buffers=self._buffers, operatorCodes=self._codes, subgraphs=[graph]
        )
        return Model(_packed(model), list(self._inputs.values()))

    def _tensor(
        self, shape: tuple[int, ...], dtype: str, quantization: object, buffer: int = 0
    ) -> int:
        kind, name = getattr(schema.TensorType, dtype.upper()), f"t{len(self._tensors)}"
        self._tensors.append(
            _table(
                "Tensor",
                name=name,
                shape=shape,
                type=kind,
                buffer=buffer,
                quantization=quantization,
            )
        )
        return len(self._tensors) - 1

    def _quantization(self, role: str, axis: int = 0, times: np.ndarray | None = None) -> object:
        """A bias has the weights' scales `times` the input's, and no zero point."""
        if not self._operator.quantized:
            return None
        qparams = self._operator.qparams(role)
        scales = qparams.scales if times is None else qparams.scales * times
        zero_points = [qparams.zero_point if times is None else 0] * len(scales)
        return _table(
            "QuantizationParameters", scale=scales, zeroPoint=zero_points, quantizedDimension=axis
        )
