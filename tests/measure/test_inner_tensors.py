"""`verify` sees the layers inside branches and functions."""

import re
from pathlib import Path

import numpy as np
import onnx

from tilewright import pipeline
from tilewright.frontends import read_source
from tilewright.measure.verify.expectations import named_values
from tilewright.measure.verify.runtimes import open_runtime

# The same names recur in both branches and in each call.
MODEL = """
<ir_version: 10, opset_import: ["": 17, "local": 1]>
net (float[4, 4] x) => (float[4, 4] y) <int64 rate = {16}> {
  wanted = Constant <value_int = 16> ()
  is_fast = Equal(rate, wanted)
  y = If(is_fast) <
    then_branch = fast () => (float[4, 4] result) {
      square = MatMul(x, x)
      first, spare = local.Block(square)
      is_slow = Not(is_fast)
      result = If(is_slow) <
        then_branch = never () => (float[4, 4] inner) { inner = Neg(first) },
        else_branch = always () => (float[4, 4] inner) {
          second, unused = local.Block(first)
          inner = MatMul(second, x)
        }>
    },
    else_branch = slow () => (float[4, 4] result) {
      square = Mul(x, x)
      result = Relu(square)
    }>
}
<domain: "local", opset_import: ["": 17]>
Block (a) => (b, c) {
  square = MatMul(a, a)
  b = Softmax <axis = 0> (square)
  c = Neg(square)
}
"""


def test_every_layer_is_compared(cli):
    onnx.save(onnx.parser.parse_model(MODEL), "net.onnx")
    printed = cli("verify", pipeline.build("net.onnx"), "--runs", 1)
    assert re.search(r"^0 +ok +6 of 6 ", printed, re.M)


def test_the_runtime_gives_each_call_its_own_tensors(tmp_path):
    onnx.save(onnx.parser.parse_model(MODEL), path := Path(tmp_path, "net.onnx"))
    graph, x = read_source(path).graph, np.random.default_rng(0).random((4, 4), np.float32)
    values = {name: value for name, value in named_values(graph).items() if value.operator}
    found, _ = open_runtime(path, ["x"], dict.fromkeys(values, "float32"))([x])

    assert len(values) == 6 and "y > then_branch > first > Block > square" in values
    for name, value in values.items():
        np.testing.assert_allclose(found[name], graph.evaluate(x)[value], 1e-4, err_msg=name)
