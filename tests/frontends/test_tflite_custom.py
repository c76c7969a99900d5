"""The custom operators that need no plugin, against LiteRT."""

import struct

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from flatbuffers import flexbuffers
from support.tflite_models import Builder, assert_same, litert_outputs, quantization

import tilewright
from tilewright.frontends.tflite import read_tflite

OPTIONS = {"max_detections": 10, "max_classes_per_detection": 1, "num_classes": 5}
OPTIONS |= {"nms_score_threshold": 0.5, "nms_iou_threshold": 0.3, "detections_per_class": 4}
OPTIONS |= {"y_scale": 10.0, "x_scale": 8.0, "h_scale": 5.0, "w_scale": 4.0}


def detector(is_quantized=False, **options):
    b, rng = Builder(), np.random.default_rng(0)
    anchors = rng.uniform([0, 0, 0.2, 0.2], [1, 1, 0.6, 0.6], (150, 4)).astype("f4")
    if is_quantized:
        encodings = b.input(rng.integers(0, 256, (1, 150, 4), np.uint8), quantization(0.02, 120))
        scores = b.input(rng.integers(0, 256, (1, 150, 6), np.uint8), quantization(1 / 256))
        anchors = b.constant((anchors * 250).astype(np.uint8), quantization(1 / 250))
    else:
        encodings = b.input(rng.normal(size=(1, 150, 4)).astype("f4"))
        scores = b.input(rng.random((1, 150, 6), "f4"))
    options = flexbuffers.Dumps(OPTIONS | options)
    b.custom("TFLite_Detection_PostProcess", options, encodings, scores, anchors, count=4)
    return b


def evaluated(b, folder):
    graph = read_tflite(b.save(folder), {})
    values = graph.evaluate(*b.arrays)
    return [values[output] for output in graph.outputs.values()]


def assert_same_detections(got, want, rows=1):
    """LiteRT leaves the places after the last detection as they were."""
    count = int(want[3].item()) * rows
    assert count and got[3] == want[3]
    for ours, theirs in zip(got[:3], want[:3], strict=True):
        assert ours.shape == theirs.shape and not ours[:, count:].any()
        assert_same(ours[:, :count], theirs[:, :count])


@pytest.mark.parametrize("threshold", [0.5, 0.995])
@pytest.mark.parametrize("is_quantized", [False, True])
@pytest.mark.parametrize(("is_regular", "rows"), [(False, 1), (False, 2), (True, 1)])
def test_post_processing(is_regular, rows, is_quantized, threshold, tmp_path):
    keys = {"use_regular_nms": is_regular, "max_classes_per_detection": rows}
    b = detector(is_quantized, nms_score_threshold=threshold, **keys)
    assert_same_detections(evaluated(b, tmp_path), litert_outputs(b.content(), b.arrays), rows)


@pytest.mark.parametrize("target", ["host", pytest.param("opencl", marks=pytest.mark.slow)])
def test_post_processing_is_built(target, tmp_path):
    b = detector(use_regular_nms=True)
    run = tilewright.build(b.save(tmp_path), target, out=tmp_path / "built")["run"]
    assert_same_detections(run(*b.arrays), litert_outputs(b.content(), b.arrays))


def test_a_bad_option_is_named(tmp_path):
    with pytest.raises(tilewright.Error, match="its option max_detections is missing or not valid"):
        evaluated(detector(max_detections=-1), tmp_path)


def by_xnnpack(b, shapes):
    """Only LiteRT's default delegate has MediaPipe's operators, and it needs results' shapes."""
    for result, shape in shapes.items():
        b.graph.tensors[result.index].shape = shape
    interpreter = Interpreter(model_content=b.content())
    interpreter.allocate_tensors()
    interpreter.set_tensor(b.graph.inputs[0], b.arrays[0])
    interpreter.invoke()
    return interpreter.get_tensor(b.graph.outputs[0])


@pytest.mark.parametrize(
    ("padding", "kernel", "sides"), [(1, 2, (8, 18)), (1, 4, (8, 18)), (2, 3, (9, 18))]
)
def test_mediapipe_s_transposed_convolution(padding, kernel, sides, tmp_path):
    b, rng = Builder(), np.random.default_rng(0)
    x, weights = b.input(rng.random((1, 4, 6, 5), "f4")), rng.random((2, kernel, 3, 5), "f4")
    options = struct.pack("<5i", padding, 3, 2, 0, 0)
    y = b.custom("Convolution2DTransposeBias", options, x, weights, rng.random(2, "f4"))
    want = by_xnnpack(b, {y: (1, *sides, 2)})
    assert_same(evaluated(b, tmp_path)[0], want)


def test_mediapipe_s_unpooling(tmp_path):
    b, rng = Builder(), np.random.default_rng(0)
    x, options = b.input(rng.random((1, 6, 8, 5), "f4")), struct.pack("<10i", *[2] * 5, *[0] * 5)
    pooled, places = b.custom("MaxPoolingWithArgmax2D", options, x, count=2)
    y = b.custom("MaxUnpooling2D", options, pooled, places)
    want = by_xnnpack(b, {pooled: (1, 3, 4, 5), places: (1, 3, 4, 5), y: (1, 6, 8, 5)})
    run = tilewright.build(b.save(tmp_path), out=tmp_path / "built")["run"]
    assert_same(run(*b.arrays), want)


@pytest.mark.parametrize("options", [b"", struct.pack("<6i", 1, 0, 2, 2, 2, 0)])
def test_damaged_options_are_refused(options, tmp_path):
    b = Builder()
    b.custom("MaxPoolingWithArgmax2D", options, b.input(np.zeros((1, 4, 4, 1), "f4")), count=2)
    with pytest.raises(tilewright.Error, match=r"MaxPoolingWithArgmax2D.*: its"):
        evaluated(b, tmp_path)
