"""Which pixels a resize reads, against ONNX Runtime and LiteRT."""

from itertools import product
from typing import get_args

import numpy as np
import onnx
import pytest
from support import tflite_models
from support.onnx_models import Builder, by_runtime, check, evaluated, read

import tilewright
from tilewright.ops.base.resampling import Coordinates, Rounding

EVERY_PAIR = list(product(range(1, 65), repeat=2))
LARGE_PAIRS = [(1080, 224), (224, 1080), (1920, 641), (333, 4000), (4000, 2999), (70001, 30000)]
SOME_PAIRS = [(14, 19), (20, 26), (20, 6), (10, 7), (3, 10), *EVERY_PAIR[::131], *LARGE_PAIRS]
PAIRS = [
    pytest.param(SOME_PAIRS, id="some"),
    # In parts, because ONNX Runtime takes long to open a model of thousands of nodes.
    *(pytest.param(EVERY_PAIR[i::8], id=f"part{i}", marks=pytest.mark.slow) for i in range(8)),
]
TARGETS = ["host", "aarch64", "opencl"]


def counting(size):
    return np.arange(size, dtype=np.float32).reshape(1, 1, size, 1)


def assert_equal_to_runtime(b, outputs, folder):
    model = b.model(*outputs)
    results = evaluated(read(model, folder), b.feeds)
    for node, result, wanted in zip(b.nodes, results, by_runtime(model, b.feeds), strict=True):
        assert np.array_equal(result, wanted), (node, b.feeds[node.input[0]].shape, wanted.shape)


@pytest.mark.parametrize("pairs", PAIRS)
@pytest.mark.parametrize("coordinates", get_args(Coordinates))
def test_nearest_pixels_are_onnx_runtimes(coordinates, pairs, tmp_path):
    for rounding in get_args(Rounding):
        b, outputs = Builder(19), []
        keys = {"coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
        for old, new in pairs:
            x = b.input(counting(old))
            outputs.append(b.Resize(x, None, None, [1, 1, new, 1], **keys))
            for scale in np.float32([new / old, (new + 0.5) / old]):
                if scale * old >= 1:
                    outputs.append(b.Resize(x, None, np.float32([1, 1, scale, 1]), **keys))
        assert_equal_to_runtime(b, outputs, tmp_path)


@pytest.mark.parametrize("pairs", PAIRS)
def test_nearest_pixels_before_opset_11(pairs, tmp_path):
    b = Builder(10)
    scales = [(old, np.float32([1, 1, (new + 0.5) / old, 1])) for old, new in pairs]
    outputs = [b.Resize(b.input(counting(old)), scale) for old, scale in scales]
    for mixed in [1, 1, 0.7, 2.3], [1, 1, 1.1, 0.5]:
        outputs.append(b.Resize(b.input(b.floats(1, 2, 9, 5)), np.float32(mixed)))
    assert_equal_to_runtime(b, outputs, tmp_path)


@pytest.mark.parametrize("pairs", PAIRS)
@pytest.mark.parametrize("flags", [{}, {"alignCorners": True}, {"halfPixelCenters": True}], ids=str)
def test_nearest_pixels_are_litert_s(flags, pairs, tmp_path):
    b, keys = tflite_models.Builder(), {"options": "ResizeNearestNeighbor", **flags}
    for old, new in pairs:
        b.node("RESIZE_NEAREST_NEIGHBOR", b.input(counting(old)), [1, new], **keys)
    network = tflite_models.read_tflite(b.save(tmp_path), {})
    values, wanted = (
        network.evaluate(*b.arrays),
        tflite_models.litert_outputs(b.content(), b.arrays),
    )
    for pair, output, want in zip(pairs, network.outputs.values(), wanted, strict=True):
        assert np.array_equal(values[output], want), pair


@pytest.mark.parametrize("target", TARGETS)
def test_built_ties_are_onnx_runtimes(target, tmp_path):
    b = Builder()
    outputs = [
        b.Resize(b.input(b.floats(1, 1, old, old)), None, None, [1, 1, new, new], **keys)
        for old, new, keys in [
            (14, 19, {}),
            (20, 26, {}),
            (20, 6, {"nearest_mode": "round_prefer_ceil"}),
        ]
    ]
    onnx.save(model := b.model(*outputs), path := tmp_path / "ties.onnx")
    results = tilewright.build(path, target, out=tmp_path / "built")["run"](b.feeds)
    for result, wanted in zip(results, by_runtime(model, b.feeds), strict=True):
        np.testing.assert_array_equal(result, wanted)


def tent_weights(old, new, coordinates):
    """Each output's weight for each pixel. Positions that are whole are exactly so."""
    x = np.arange(new)
    x = {
        "half_pixel": ((2 * x + 1) * old - new) / (2 * new),
        "asymmetric": x * old / new,
        "align_corners": x * (old - 1) / (new - 1),
    }[coordinates]
    return np.maximum(1 - abs(x.clip(0, old - 1)[:, None] - np.arange(old)), 0)


@pytest.mark.parametrize("target", TARGETS)
def test_bilinear_keeps_flat_images_and_ignores_pixels_of_no_weight(target, tmp_path):
    cases = [
        ("half_pixel", (10, 12), "NHWC"),
        ("half_pixel", (7, 13), "NCHW"),
        ("asymmetric", (20, 12), "NCHW"),
        ("align_corners", (13, 16), "NHWC"),
    ]
    shapes, rng = {"NHWC": (1, 5, 6, 64), "NCHW": (1, 64, 5, 6)}, np.random.default_rng(0)
    kernels = {
        f"k{number}": {"op": "resize", "mode": "bilinear", "input": shapes[layout], "size": size}
        | {"coordinates": coordinates, "layout": layout}
        for number, (coordinates, size, layout) in enumerate(cases)
    }
    library = tilewright.build({"kernels": kernels}, target, out=tmp_path)
    levels = np.float32([*range(30), *rng.uniform(-1e3, 1e3, 30), np.inf, -np.inf, 3.4e38, -3.4e38])
    # Each of 60 channels has one bad pixel: a NaN in each place, and then an infinity.
    clean, is_bad = rng.random((1, 64, 5, 6), np.float32), np.eye(30, dtype=bool)[np.r_[:64] % 30]
    is_bad, bad = is_bad.reshape(clean.shape), np.float32([np.nan] * 30 + [np.inf] * 34)
    for name, (coordinates, size, layout) in zip(kernels, cases, strict=True):
        axes = (0, 2, 3, 1) if layout == "NHWC" else (0, 1, 2, 3)
        images = np.ones_like(clean) * levels[:, None, None], clean
        flat, usual, spoilt = (
            library[name](image.transpose(axes).copy()).transpose(np.argsort(axes))
            for image in (*images, np.where(is_bad, bad[:, None, None], clean))
        )
        assert (flat == levels[:, None, None]).all(), name
        rows, columns = map(tent_weights, (5, 6), size, [coordinates] * 2)
        is_reached = rows @ is_bad @ columns.T > 0
        np.testing.assert_array_equal(spoilt, np.where(is_reached, bad[:, None, None], usual))
        is_whole = np.outer(rows.max(axis=1) == 1, columns.max(axis=1) == 1)
        assert (usual == rows @ clean @ columns.T)[..., is_whole].all(), name


@pytest.mark.parametrize("coordinates", [*get_args(Coordinates), "tf_crop_and_resize"])
@pytest.mark.parametrize("is_constant", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_it_resizes_in_every_way(is_constant, coordinates, tmp_path):
    b, outputs = Builder(19), []
    roi = np.float32([0, 0, 0.1, -0.2, 1, 1, 0.8, 1.1])
    filters = [
        {"mode": "nearest"},
        {"mode": "linear"},
        *({"mode": "linear", "antialias": 1, "exclude_outside": e} for e in (0, 1)),
        *(
            {"mode": "cubic", "antialias": antialias, "exclude_outside": e, "cubic_coeff_a": a}
            for antialias, e, a in product((0, 1), (0, 1), (-0.75, -0.5))
        ),
    ]
    extents = [[None, [1, 2, *size]] for size in [(4, 5), (23, 17), (3, 20), (1, 1), (9, 4)]]
    extents += [[np.float32([1, 1, *scales])] for scales in [(0.6, 0.45), (1.7, 2.1)]]
    for keys, extent in product(filters, extents):
        keys = keys | {"coordinate_transformation_mode": coordinates, "extrapolation_value": 9.0}
        x = b.floats(1, 2, 9, 11)
        outputs.append(b.Resize(x if is_constant else b.input(x), roi, *extent, **keys))
    check(b, outputs, tmp_path)


def test_a_constant_is_resized_along_any_axes_and_in_any_type(tmp_path):
    b = Builder(19)
    outputs = [
        b.Resize(b.floats(3, 4, 5), None, None, [5, 3, 8], mode="linear"),
        b.Resize(np.arange(60, dtype=np.int32).reshape(3, 4, 5), None, None, [7, 4, 2]),
        b.Resize(b.floats(1, 2, 6, 7), None, None, [9, 4], axes=[3, 2], mode="cubic"),
    ]
    check(b, outputs, tmp_path)
    model = b.model(b.Cast(b.Resize(np.float64([0, 4]), None, None, [4], mode="linear"), to=1))
    assert evaluated(read(model, tmp_path), {})[0].tolist() == [0, 1, 3, 4]


@pytest.mark.parametrize(
    "extent", [[None, [1, 384, 16, 16]], [np.float32([1, 1, 16.1 / 37, 74.1 / 37])]], ids=str
)
def test_dinov2_s_position_embedding(extent, tmp_path):
    b = Builder()
    patches = b.Reshape(b.Slice(b.floats(1, 1370, 384), [1], [1370], [1]), [1, 37, 37, 384])
    grid = b.Resize(b.Transpose(patches, perm=[0, 3, 1, 2]), None, *extent, mode="cubic")
    table = b.Reshape(b.Transpose(grid, perm=[0, 2, 3, 1]), [1, -1, 384])
    network = check(b, b.Add(b.input(b.floats(384)), table), tmp_path)
    assert [value.operator.op for value in network.values if value.operator] == ["binary"]


def test_antialiasing_changes_nothing_in_an_image_that_grows(tmp_path):
    b = Builder(19)
    keys = {"mode": "linear", "antialias": 1}
    check(b, b.Resize(b.input(b.floats(1, 2, 4, 5)), None, None, [1, 2, 9, 7], **keys), tmp_path)


@pytest.mark.parametrize(
    ("is_constant", "sizes", "keys", "message"),
    [
        (False, [4, 4], {"coordinate_transformation_mode": "tf_crop_and_resize"}, "input roi"),
        (True, [8, 8], {"coordinate_transformation_mode": "tf_crop_and_resize"}, "input roi"),
        (True, [2**20, 2**20], {"mode": "cubic"}, "1 to 33554432 elements"),
        (True, [1, 2**24], {"mode": "cubic"}, "from 1 up to 1048576"),
    ],
)
def test_what_is_refused(is_constant, sizes, keys, message, tmp_path):
    b = Builder(19)
    x = b.floats(4, 4) if is_constant else b.input(b.floats(4, 4))
    with pytest.raises(tilewright.Error, match=message):
        read(b.model(b.Resize(x, None, None, sizes, **keys)), tmp_path)
