"""Models with parts that no output needs, or with several opsets."""

import numpy as np
import pytest
from onnx import TensorProto, ValueInfoProto, helper
from support.onnx_models import Builder, assert_same, by_runtime, check, evaluated, read

from tilewright import Error
from tilewright.frontends.onnx import catalog


def imports(*versions):
    return [helper.make_opsetid("", version) for version in versions]


def with_function(b, outputs, *arguments, opsets=(17,)):
    """`arguments` are the inputs, outputs and nodes of own.F."""
    model = b.model(*outputs)
    model.functions.append(helper.make_function("own", "F", *arguments, imports(*opsets)))
    model.opset_import.append(helper.make_opsetid("own", 1))
    return model


def assert_agrees(model, b, folder):
    assert_same(evaluated(read(model, folder), b.feeds), by_runtime(model, b.feeds))


@pytest.mark.parametrize("domain", ["", "ai.onnx"])
@pytest.mark.parametrize(("first", "second"), [(11, 13), (13, 11), (1, 13)])
def test_the_last_import_of_an_opset_holds(first, second, domain, tmp_path):
    b = Builder(first)
    model = b.model(b.Softmax(b.input(b.floats(2, 3)), axis=0))
    model.opset_import.append(helper.make_opsetid(domain, second))
    assert_agrees(model, b, tmp_path)


@pytest.mark.parametrize("own", [[11], [13], [11, 13], [13, 11]])
@pytest.mark.parametrize("opset", [11, 13])
def test_a_function_has_the_models_opset(opset, own, tmp_path):
    b, nodes = Builder(opset), [helper.make_node("Softmax", "a", "y", axis=0)]
    y = b.F(b.input(b.floats(2, 3)), domain="own")
    assert_agrees(with_function(b, [y], "a", "y", nodes, opsets=own), b, tmp_path)


def test_a_node_that_only_its_functions_opset_has_is_read(tmp_path):
    b, nodes = Builder(13), [helper.make_node("Unsqueeze", "a", "y", axes=[0])]
    y = b.F(x := b.input(b.floats(3)), domain="own")
    model = with_function(b, [y], "a", "y", nodes, opsets=[13, 11])
    assert_same(evaluated(read(model, tmp_path), b.feeds), [b.feeds[x][None]])


def test_nodes_outputs_and_initializers_that_nothing_needs_are_ignored(tmp_path):
    b = Builder()
    x = b.input(b.floats(1, 2, 4, 4))
    b.Relu(b.Atan(x))
    b.Cast(x, to=TensorProto.STRING)
    b.Identity(np.array(["label"], object))
    for code in TensorProto.DOUBLE, TensorProto.BFLOAT16, TensorProto.INT4, TensorProto.UINT64:
        b.initializers.append(helper.make_tensor(f"unused{code}", code, [2], [1, 2]))
    y, indices = b.MaxPool(x, kernel_shape=[2, 2], outputs=2)
    b.Neg(indices)
    y, mask = b.Dropout(y, outputs=2)
    b.Not(mask)
    check(b, y, tmp_path)


def test_a_constant_that_nothing_needs_is_not_computed(tmp_path):
    b = Builder()
    b.ConstantOfShape([2**30])
    y = b.Neg(x := b.input(b.floats(2)))
    assert_same(evaluated(read(b.model(y), tmp_path), b.feeds), [-b.feeds[x]])


def function_with_waste(b):
    """Its first result needs neither its second argument nor an unsupported node."""
    x = b.input(b.floats(3))
    nodes = [helper.make_node(*node) for node in [("Neg", "a", "y"), ("Asinh", "b", "z")]]
    nodes.append(helper.make_node("Acos", "a", "w"))
    outputs = b.F(x, b.Atan(x), domain="own", outputs=2)
    return lambda place: with_function(b, [outputs[place]], "ab", "yz", nodes)


def branch_with_waste(b):
    """The same, and the branch that is not taken needs another."""
    x = b.input(b.floats(3))
    angle, other = b.Atan(x), b.Tan(x)

    def branch(source):
        nodes = [("Neg", [source], "y"), ("Asinh", [angle], "z"), ("Acos", [x], "w")]
        results = [ValueInfoProto(name=name) for name in "yz"]
        return helper.make_graph([helper.make_node(*node) for node in nodes], "b", [], results)

    outputs = b.If(True, then_branch=branch(x), else_branch=branch(other), outputs=2)
    return lambda place: b.model(outputs[place])


@pytest.mark.parametrize("make", [function_with_waste, branch_with_waste])
def test_only_what_an_output_needs_is_refused(make, tmp_path, monkeypatch):
    """ONNX Runtime must be able to run what the reader lacks."""
    monkeypatch.setattr(catalog, "SUPPORTED", catalog.SUPPORTED - {"Acos", "Asinh", "Atan", "Tan"})
    model_of = make(b := Builder())
    assert_agrees(model_of(0), b, tmp_path)
    with pytest.raises(Error) as caught:
        read(model_of(1), tmp_path)
    lines = str(caught.value).splitlines()[1:]
    assert [line.split()[0].strip(",") for line in lines] == ["Atan", "Asinh"]


def test_an_unused_input_of_an_unsupported_type_is_no_argument(tmp_path):
    b = Builder()
    b.Shape(b.input(np.array([["a", "b"]], object)))
    b.input(np.float64([1]))
    model = b.model(b.Neg(x := b.input(b.floats(2))))
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "words"
    assert list(read(model, tmp_path).inputs) == [x]
    assert_agrees(model, b, tmp_path)
