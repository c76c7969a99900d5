"""Writes small TFLite models, and checks what the reader makes of them against LiteRT."""

from dataclasses import dataclass

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from tilewright.frontends.tflite import read_tflite


def make(kind, **fields):
    table = getattr(schema, f"{kind}T")()
    assert set(fields) <= set(vars(table)), (kind, fields)
    vars(table).update(fields)
    return table


def quantization(scale, zero_point=0, axis=0):
    scales = np.atleast_1d(np.float32(scale))
    zero_points = np.broadcast_to(zero_point, scales.shape).tolist()
    return make(
        "QuantizationParameters", scale=scales, zeroPoint=zero_points, quantizedDimension=axis
    )


@dataclass(frozen=True)
class Tensor:
    index: int
    dtype: str
    qparams: object


class Builder:
    """Results have no shape in the file, and those that nothing reads are the outputs."""

    def __init__(self):
        self.graph = make("SubGraph", tensors=[], inputs=[], operators=[])
        self.model = make(
            "Model", version=3, buffers=[make("Buffer")], operatorCodes=[], subgraphs=[self.graph]
        )
        self.arrays = []

    def tensor(self, dtype, qparams=None, **fields):
        index, kind = len(self.graph.tensors), getattr(schema.TensorType, dtype.upper())
        fields = {"name": f"t{index}", "type": kind, "quantization": qparams} | fields
        self.graph.tensors.append(make("Tensor", **fields))
        return Tensor(index, dtype, qparams)

    def input(self, array, qparams=None, **fields):
        tensor = self.tensor(array.dtype.name, qparams, shape=array.shape, **fields)
        self.graph.inputs.append(tensor.index)
        self.arrays.append(array)
        return tensor

    def constant(self, array, qparams=None, **fields):
        """Python's integers are int32."""
        array = array if hasattr(array, "dtype") else np.array(array, np.int32)
        self.model.buffers.append(make("Buffer", data=np.frombuffer(array.tobytes(), np.uint8)))
        fields |= {"shape": array.shape, "buffer": len(self.model.buffers) - 1}
        return self.tensor(array.dtype.name, qparams, **fields)

    def node(self, name, *inputs, options=None, to=None, qparams=None, count=None, **fields):
        """The result has the first tensor's type and encoding, unless it is given others."""
        like = next((x for x in inputs if isinstance(x, Tensor)), None)
        qparams = qparams or (None if to else like.qparams)
        inputs = [x if x is None or isinstance(x, Tensor) else self.constant(x) for x in inputs]
        results = [self.tensor(to or like.dtype, qparams) for _ in range(count or 1)]
        code = getattr(schema.BuiltinOperator, name)
        node = make("Operator", opcodeIndex=len(self.model.operatorCodes))
        node.inputs = [-1 if x is None else x.index for x in inputs]
        node.outputs = [result.index for result in results]
        if options:
            node.builtinOptionsType = getattr(schema.BuiltinOptions, f"{options}Options")
            node.builtinOptions = make(f"{options}Options", **fields)
        self.graph.operators.append(node)
        codes = {"builtinCode": code, "deprecatedBuiltinCode": min(code, 127)}
        version = 2 if name == "BROADCAST_TO" else 1  # the oldest that LiteRT has
        self.model.operatorCodes.append(make("OperatorCode", version=version, **codes))
        return results if count else results[0]

    def custom(self, code, options, *inputs, count=None):
        """Its results are float32."""
        results = self.node("CUSTOM", *inputs, to="float32", count=count)
        self.model.operatorCodes[-1].customCode = code
        self.graph.operators[-1].customOptions = list(options)
        return results

    def subgraph(self, make_outputs, *likes):
        """Its number. `make_outputs` is given an input like each array."""
        outer, self.graph = self.graph, make("SubGraph", tensors=[], inputs=[], operators=[])
        self.model.subgraphs.append(self.graph)
        number, inputs = len(self.model.subgraphs) - 1, [self.input(like) for like in likes]
        del self.arrays[len(self.arrays) - len(likes) :]
        self.graph.outputs = [tensor.index for tensor in make_outputs(*inputs)]
        self.graph = outer
        return number

    def content(self):
        if self.graph.outputs is None:
            read = {index for node in self.graph.operators for index in node.inputs}
            made = (index for node in self.graph.operators for index in node.outputs)
            self.graph.outputs = [index for index in made if index not in read]
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def save(self, folder):
        (path := folder / "model.tflite").write_bytes(self.content())
        return path


def litert_outputs(content, arrays, kernels=OpResolverType.BUILTIN_REF):
    interpreter = Interpreter(model_content=content, experimental_op_resolver_type=kernels)
    indices = [details["index"] for details in interpreter.get_input_details()]
    for index, array in zip(indices, arrays, strict=True):
        interpreter.resize_tensor_input(index, array.shape)
    interpreter.allocate_tensors()
    for index, array in zip(indices, arrays, strict=True):
        interpreter.set_tensor(index, np.array(array, order="C"))
    interpreter.invoke()
    return [interpreter.get_tensor(port["index"]) for port in interpreter.get_output_details()]


def assert_same(got, want, context=None):
    """Integers are equal, and floats as near as float32's rounding leaves them."""
    assert (got.dtype, got.shape) == (want.dtype, want.shape), context
    if want.dtype.kind == "f":
        limit = 2e-6 * max(abs(want[np.isfinite(want)]).max(initial=0), 1)
        np.testing.assert_allclose(got, want, rtol=1e-5, atol=limit, err_msg=str(context))
    else:
        np.testing.assert_array_equal(got, want, err_msg=str(context))


def assert_agrees(builder, folder, kernels=OpResolverType.BUILTIN_REF):
    """Returns the network."""
    path = builder.save(folder)
    wanted, network = (
        litert_outputs(path.read_bytes(), builder.arrays, kernels),
        read_tflite(path, {}),
    )
    values = network.evaluate(*builder.arrays)
    for output, want in zip(network.outputs.values(), wanted, strict=True):
        assert_same(values[output], want, output)
    return network
