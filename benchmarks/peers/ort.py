"""ONNX Runtime on one thread, with its inputs and output bound beforehand."""

from functools import partial

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

from benchmarks.case import Case
from benchmarks.peers import Declined, Prepared
from tilewright.ops import Gemm

NAME = "ONNX Runtime"
_OPSET, _IR_VERSION = 20, 9
_ACTIVATIONS = {
    "relu": ("Relu",),
    "relu6": ("Clip", "zero", "six"),
    "sigmoid": ("Sigmoid",),
    "tanh": ("Tanh",),
    "hard_swish": ("HardSwish",),
    "gelu": ("Gelu",),
}


def prepare(case: Case) -> Prepared:
    gemm = case.operator
    if not isinstance(gemm, Gemm):
        raise Declined("it reorders an image before and after a lone layer, which is no fair race")
    if gemm.dtype != "float32" or gemm.batch or gemm.activation not in ("none", *_ACTIVATIONS):
        raise Declined("no adapter for this GEMM")
    names = [tensor.name for tensor in gemm.inputs()]
    keys = {"alpha": gemm.alpha, "beta": gemm.beta}
    flips = {"transA": int(gemm.transpose_a), "transB": int(gemm.transpose_b)}
    nodes = [helper.make_node("Gemm", names, ["product"], **keys, **flips)]
    constants = dict(zip(names[1:], case.inputs[1:], strict=True))
    if gemm.activation != "none":
        kind, *limits = _ACTIVATIONS[gemm.activation]
        nodes.append(helper.make_node(kind, ["product", *limits], ["activated"]))
        constants |= dict(zip(limits, np.float32([0, 6]), strict=False))
    ends = {"a": case.inputs[0], nodes[-1].output[0]: np.zeros(case.expected.shape, np.float32)}
    source, result = (
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in ends.items()
    )
    initializers = [numpy_helper.from_array(np.asarray(x), name) for name, x in constants.items()]
    graph = helper.make_graph(nodes, "case", [source], [result], initializers)
    opsets = [helper.make_opsetid("", _OPSET)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    binding = session.io_binding()
    for bind, (name, x) in zip(
        (binding.bind_ortvalue_input, binding.bind_ortvalue_output), ends.items(), strict=True
    ):
        value = onnxruntime.OrtValue.ortvalue_from_shape_and_type(x.shape, x.dtype)  # aligned
        value.update_inplace(x)
        bind(name, value)
    run = partial(session.run_with_iobinding, binding)
    run()
    return Prepared(run, binding.copy_outputs_to_cpu()[0])
