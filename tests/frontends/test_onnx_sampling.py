"""Warping, detection, signal and random operators, against ONNX Runtime and NumPy."""

import numpy as np
import onnx
import pytest
from support.onnx_models import Builder, assert_same, by_runtime, check, evaluated, read
from support.onnx_sampling import MAKERS, grid_sample, others, roi_align

import tilewright


@pytest.mark.parametrize("make", MAKERS)
def test_random_nodes_agree_with_onnx_runtime(make, tmp_path):
    for seed in range(24 if make in (grid_sample, roi_align) else 6):
        b = Builder(22, seed)
        check(b, make(b), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["host", "aarch64", "opencl"])
@pytest.mark.parametrize("make", MAKERS)
def test_they_are_built(make, target, tmp_path):
    b = Builder(22)
    onnx.save(model := b.model(*np.atleast_1d(make(b)).tolist()), path := tmp_path / "model.onnx")
    results = tilewright.build(path, target, out=tmp_path / "built")["run"](b.feeds)
    assert_same(results if make is others else [results], by_runtime(model, b.feeds))


@pytest.mark.parametrize("length", [1, 2, 11, 15, 26, 400, 401])
def test_transforms_are_numpys(length, tmp_path):
    b = Builder(20)
    real, pairs = b.floats(2, 30, 3, 1), b.floats(2, 30, 3, 2)
    x, z, n = b.input(real), b.input(pairs), np.int64(length)
    keys = [(x, {"onesided": 1}), (z, {}), (z, {"inverse": 1}), (z, {"inverse": 1, "onesided": 1})]
    model = b.model(*(b.DFT(source, n, np.int64(1), **flags) for source, flags in keys))
    *spectra, signal = evaluated(read(model, tmp_path), b.feeds)
    numbers = pairs @ [1, 1j]
    wanted = [np.fft.rfft(real[..., 0], length, 1), np.fft.fft(numbers, length, 1)]
    wanted += [np.fft.ifft(numbers, length, 1), np.fft.irfft(numbers, length, 1)]
    for got, want in zip([*(s @ [1, 1j] for s in spectra), signal[..., 0]], wanted, strict=True):
        np.testing.assert_allclose(got, want, atol=1e-5)


def test_noise_follows_from_the_seed(tmp_path):
    b = Builder(20)
    x = b.input(b.floats(200, 200))
    first, second = (b.RandomNormalLike(x, mean=1.0, scale=2.0) for _ in "ab")
    model = b.model(first, second, b.RandomUniform(shape=[40000], low=-1.0, high=3.0))
    onnx.save(model, path := tmp_path / "noise.onnx")
    run = tilewright.build(path, out=tmp_path / "built")["run"]
    once, again, other = (run(b.feeds | {"random_seed": np.int32([n])}) for n in (7, 7, 8))
    assert all(map(np.array_equal, once, again))
    streams = [array.ravel() for array in (*once, *other)]
    assert abs(np.corrcoef([*streams, np.roll(streams[0], 1)]) - np.eye(7)).max() < 0.02
    shares = [np.mean(streams[0] < 1 + 2 * z) for z in (-2, -1, 0, 1, 2)]
    np.testing.assert_allclose(shares, [0.0228, 0.1587, 0.5, 0.8413, 0.9772], atol=0.008)
    np.testing.assert_allclose(np.histogram(streams[2], 8, (-1, 3))[0], 5000, rtol=0.06)


def test_tensors_may_be_empty(tmp_path):
    b = Builder(18)
    nothing, x = b.input(b.floats(2, 0, 4)), b.input(b.floats(3))
    for outputs in [b.Softmax(nothing)], [b.ReduceMax(nothing, [1]), b.Slice(x, [5], [9])]:
        onnx.save(model := b.model(*outputs), path := tmp_path / "empty.onnx")
        results = tilewright.build(path, out=tmp_path / "built")["run"](b.feeds)
        assert_same(results if outputs[1:] else [results], by_runtime(model, b.feeds))


@pytest.mark.parametrize("is_sorted", [0, 1])
def test_unique_slices(is_sorted, tmp_path):
    b = Builder(22)
    x = b.input(b.rng.integers(0, 2, (2, 30, 2)))
    outputs = [b.Unique(x, outputs=4, sorted=is_sorted, **keys) for keys in ({}, {"axis": 1})]
    check(b, [*outputs[0], *outputs[1]], tmp_path)
