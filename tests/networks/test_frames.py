"""`--frame` gives a model what OpenCV's steps make of a camera's frame."""

import cv2
import numpy as np
import onnx
import pytest
from support import tflite_models
from support.chance import between, flip, pick
from support.onnx_models import Builder, by_runtime, evaluated
from typer.testing import CliRunner

import tilewright
from tilewright.cli import app
from tilewright.frontends import read_module
from tilewright.options import ModelOptions

TURNS = {90: cv2.ROTATE_90_CLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_COUNTERCLOCKWISE}


def passing(folder, shape, dtype=np.float32):
    b = Builder()
    onnx.save(b.model(b.Identity(b.input(np.zeros(shape, dtype)))), path := folder / "image.onnx")
    return path


def picture(rng, keys):
    height, width, form = keys["height"], keys["width"], keys["format"]
    shape = (height * 3 // 2, width) if "nv" in form else (height, width, len(form))
    return rng.integers(0, 256, shape, np.uint8)


def by_opencv(image, keys, size):
    form, order = keys["format"].upper(), keys.get("order", "rgb").upper()
    if form != order:
        code = f"YUV2{order}_{form}" if "NV" in form else f"{form}2{order}"
        image = cv2.cvtColor(image, getattr(cv2, f"COLOR_{code}"))
    if keys.get("rotate"):
        image = cv2.rotate(image, TURNS[keys["rotate"]])
    scale = min(size[0] / image.shape[0], size[1] / image.shape[1])
    inner = [max(round(side * scale), 1) for side in image.shape[:2]]
    inner = inner if keys.get("fit") == "letterbox" else size
    top, left = (round((a - b) / 2 - 0.1) for a, b in zip(size, inner, strict=True))
    margins = top, size[0] - inner[0] - top, left, size[1] - inner[1] - left
    image = cv2.resize(image, tuple(inner[::-1]))
    return cv2.copyMakeBorder(image, *margins, cv2.BORDER_CONSTANT, value=[114] * 3)


def drawn(rng):
    size = between(rng, 4, 40), between(rng, 4, 40)
    sides = [2 * pick(rng, side, between(rng, 1, 60)) for side in size]
    keys = {
        "format": pick(rng, "rgb", "bgr", "rgba", "bgra", "nv12", "nv21"),
        **dict(zip(("height", "width"), sides, strict=True)),
        "order": pick(rng, "rgb", "bgr"),
        "rotate": pick(rng, 0, *TURNS),
        "fit": pick(rng, "stretch", "letterbox"),
    }
    return size, keys


def test_values_are_within_a_step_of_opencv(tmp_path):
    for seed in range(150):
        rng = np.random.default_rng(seed)
        (size, keys), is_planar = drawn(rng), flip(rng)
        path = passing(tmp_path, (1, 3, *size) if is_planar else (1, *size, 3), np.uint8)
        graph = read_module(path, ModelOptions(frames={"x0": keys})).graph
        (got,) = evaluated(graph, {"x0": (image := picture(rng, keys))})
        got = got[0].transpose(1, 2, 0) if is_planar else got[0]
        assert abs(got.astype(int) - by_opencv(image, keys, size)).max() <= 1, (keys, size)


@pytest.mark.parametrize("target", ["host", "opencl"])
def test_a_network_takes_padded_planes(tmp_path, target):
    b, size = Builder(), (20, 24)
    y = b.Conv(b.input(b.floats(1, 3, *size)), weights := b.floats(4, 3, 3, 3), pads=[1] * 4)
    onnx.save(model := b.model(y), tmp_path / "net.onnx")
    keys = {"format": "nv21", "width": 70, "height": 38, "rotate": 90, "fit": "letterbox"}
    mean, deviation = np.float32([124, 116, 104]), np.float32([58, 57, 56])
    text = "NV21,70x38,rotate=90,fit=letterbox,planes=2,stride=80"
    text += ",mean=124:116:104,deviation=58:57:56"
    words = (
        "build",
        tmp_path / "net.onnx",
        "--frame",
        f"x0={text}",
        "-t",
        target,
        "-o",
        tmp_path / "n",
    )
    assert CliRunner().invoke(app, [*map(str, words)]).exit_code == 0
    image = picture(b.rng, keys)
    padded = np.pad(image, [(0, 0), (0, 10)])
    got = tilewright.load(tmp_path / "n")["run"](x0=padded[:38], x0_chroma=padded[38:])
    x = ((by_opencv(image, keys, size) - mean) / deviation).transpose(2, 0, 1)[None]
    a_step = abs(weights).sum((1, 2, 3))[:, None, None] / deviation.min()
    assert (abs(got - by_runtime(model, {"x0": x})[0]) <= a_step).all()


@pytest.mark.parametrize(
    ("keys", "wanted"),
    [("", lambda x: x - 128), (",mean=100,deviation=64", lambda x: (x - 100) / 2 + 5)],
)
def test_a_quantized_input_gets_its_own_integers(tmp_path, keys, wanted):
    b = tflite_models.Builder()
    x = b.input(np.zeros((1, 4, 6, 3), np.int8), tflite_models.quantization(1 / 32, 5))
    b.node("RESHAPE", x, [1, 4, 6, 3])
    run = tilewright.build(b.save(tmp_path), out=tmp_path / "n", frames={"t0": f"rgb,6x4{keys}"})
    image = np.arange(0, 144, 2, np.uint8).reshape(4, 6, 3)
    np.testing.assert_array_equal(run["run"](image)[0], wanted(image.astype(int)))


@pytest.mark.parametrize(
    ("frames", "message"),
    [
        ({"x1": "rgb,8x8"}, "did you mean x0|an input of a model"),
        ({"x0": "rgb"}, "WIDTHxHEIGHT"),
        ({"x0": "yuv,8x8"}, '"nv12"'),
        ({"x0": "nv12,7x8"}, "even sides"),
        ({"x0": "nv12,8x7"}, "even sides"),
        ({"x0": "rgb,8x8,stride=23"}, "24"),
        ({"x0": "rgb,8x8,planes=2"}, "for nv12 and nv21"),
        ({"x0": "rgb,8x8,rotate=45"}, "0, 90, 180 or 270"),
        ({"x0": "rgb,8x8,deviation=0"}, "deviation"),
        ({"x0": "rgb,8x8,mean=1:2"}, "mean"),
        ({"x0": "rgb,8x8,mean=1,mean=2"}, "twice"),
        ({"x0": "rgb,8x8,maen=1"}, "did you mean mean"),
    ],
)
def test_a_mistake_is_named(tmp_path, frames, message):
    with pytest.raises(tilewright.Error, match=message):
        read_module(passing(tmp_path, (1, 3, 4, 4)), ModelOptions(frames=frames))


@pytest.mark.parametrize("shape", [(1, 3, 4, 3), (2, 3, 4, 4), (1, 1, 4, 4), (1, 12)])
def test_an_input_that_is_not_plainly_one_image_is_refused(tmp_path, shape):
    with pytest.raises(tilewright.Error, match="one image of a fixed size"):
        read_module(passing(tmp_path, shape), ModelOptions(frames={"x0": "rgb,8x8"}))


def test_a_stride_given_at_run_time_verifies(tmp_path):
    b = Builder()
    y = b.Conv(b.input(b.floats(1, 3, 12, 16)), b.floats(4, 3, 3, 3))
    onnx.save(b.model(y), path := tmp_path / "net.onnx")
    frames = {"x0": "nv12,40x30,stride=40..64,deviation=255"}
    library = tilewright.build(path, out=tmp_path / "n", frames=frames)
    image = b.rng.integers(0, 256, (45, 50), np.uint8)
    np.testing.assert_array_equal(library["run"](image), library["run"](image[:, :40]))
    assert tilewright.verify(library, model=path, runs=1)
