"""One model with several sets of weights, and what a library should make of their files."""

import os

import numpy as np
import onnx
import onnx.parser
from support.onnx_models import by_runtime

from tilewright.artifact.abi import Status

ONES = {"x": np.ones((3, 32), "f"), "weights": np.ones((3, 16), "f")}


def save(folder, seed=None, width=48):
    """Without a seed it is as training starts: its biases are equal, and most weights 0."""
    model = onnx.parser.parse_model("""
        <ir_version: 10, opset_import: ["" : 17]>
        net (float[3, 32] x, float[3, 16] weights) => (float[3, 16] y) {
            a = Gemm (x, w1, b1)
            b = Relu (a)
            c = Gemm (b, w2, b2)
            d = LayerNormalization (c, scale, shift)
            e = Gemm (d, w3, b3)
            y = Mul (e, weights)
        }""")
    rng = np.random.default_rng(seed or 0)
    shapes = {"w1": (32, width), "w2": (width, width), "w3": (width, 16), "b3": 16}
    for name, shape in (shapes | dict.fromkeys(["b1", "b2", "scale", "shift"], width)).items():
        values = rng.uniform(-1, 1, shape).astype("f")
        if seed is None:
            values = values * (abs(values) > 0.6) if name[0] == "w" else np.full_like(values, 0.5)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    folder.mkdir(exist_ok=True)
    onnx.save(model, folder / "net.onnx")
    return folder / "net.onnx"


def wanted(path):
    return by_runtime(onnx.load(path), ONES)[0]


def bad_files(good, foreign, folder):
    """Writes each, and gives its name, with its status from each of the two checks."""
    content = good.read_bytes()

    def flipped(place):
        return content[:place] + bytes([content[place] ^ 0x80]) + content[place + 1 :]

    short, damaged = Status.ERROR_WEIGHTS_SHORT, Status.ERROR_WEIGHTS_DAMAGED
    other = Status.ERROR_WEIGHTS_FOREIGN
    cases = [(content[:size], short, short) for size in (0, 63, 64, len(content) - 1)]
    cases += [(flipped(place), damaged, damaged) for place in (0, *range(16, 64, 5))]
    cases += [(flipped(place), Status.OK, damaged) for place in (64, 999, len(content) - 1)]
    cases += [(flipped(8), other, other), (foreign.read_bytes(), other, other)]
    for i, (data, *_) in enumerate(cases):
        (folder / f"bad{i}").write_bytes(data)
    os.mkfifo(folder / "pipe")
    unusable = dict.fromkeys(["absent", ".", "pipe"], (Status.ERROR_WEIGHTS_FILE,) * 2)
    return {f"bad{i}": case[1:] for i, case in enumerate(cases)} | unusable


def assert_opened(printed, models, bad):
    """`printed` is from weights_file.c, given the files of `models` and then those of `bad`."""
    rows = [line.split() for line in printed.decode().splitlines()]
    assert [(int(a), int(b)) for a, b, _ in rows] == [(0, 0)] * len(models) + [*bad.values()]
    scores = [float(row[2]) for row in rows[: len(models)]]
    np.testing.assert_allclose(scores, [wanted(model)[0, 0] for model in models], rtol=1e-3)
