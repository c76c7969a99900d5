"""Converters of Fourier transforms, and of the tables that go with them."""

from functools import partial

import numpy as np

from tilewright.errors import Error
from tilewright.frontends.algebra import binary, check_growth, concatenated, position, sliced
from tilewright.frontends.fourier import conjugate, transformed, with_length
from tilewright.frontends.onnx.converter import Converters
from tilewright.frontends.onnx.tensors import dtype_name
from tilewright.ir import Value, apply, constant
from tilewright.ir.dim import known
from tilewright.ops import Im2Col
from tilewright.ops.reshape import reshaped


def _dft(
    x: Value, dft_length: int | None = None, axis: int = -2, *, inverse: int, onesided: int
) -> Value:
    axis, last = position(axis, len(x.shape)), len(x.shape) - 1
    if axis == last or (dft_length is not None and dft_length < 1):
        raise Error("its axis or its length is not valid")
    if onesided and x.shape[-1] != (2 if inverse else 1):
        raise Error("onesided needs a real signal, and a complex spectrum")
    if not (inverse and onesided):
        length = dft_length or known(x.shape[axis])
        result = transformed(with_length(x, axis, length), axis, bool(inverse))
        return sliced(result, {axis: slice(length // 2 + 1)}) if onesided else result
    length = dft_length or 2 * (known(x.shape[axis]) - 1)
    half = with_length(x, axis, length // 2 + 1)
    mirrored = conjugate(sliced(half, {axis: slice((length - 1) // 2, 0, -1)}))
    return sliced(transformed(concatenated([half, mirrored], axis), axis, True), {last: slice(1)})


def _stft(
    signal: Value,
    frame_step: int,
    window: Value | None = None,
    frame_length: int | None = None,
    *,
    onesided: int,
) -> Value:
    """PyTorch's exporter leaves out a real signal's last axis."""
    batch, samples, parts = (*signal.shape, 1)[:3]
    length = frame_length or known(window.size if window else samples)
    if window and window.shape != (length,):
        raise Error(f"the window is {list(window.shape)}, and a frame has {length} samples")
    row = reshaped(signal, (batch, 1, samples, parts))
    frames = apply(Im2Col, row, kernel=(1, length), stride=(1, frame_step))
    frames = reshaped(frames, (*frames.shape[:2], length, parts))
    frames = binary("multiply", frames, reshaped(window, (length, 1))) if window else frames
    return _dft(frames, inverse=0, onesided=onesided)


def _cosine_window(
    terms: tuple[float, ...], size: int, *, periodic: int, output_datatype: int
) -> Value:
    check_growth(size)
    angles = 2 * np.pi * np.arange(size) / (size if periodic else size - 1)
    total = sum(term * np.cos(i * angles) for i, term in enumerate(terms))
    return constant(np.asarray(total, dtype_name(output_datatype)))


def _hamming_window(
    size: int, *, periodic: int, output_datatype: int, alpha: float = 25 / 46, beta: float = 21 / 46
) -> Value:
    """The defaults are the constants of the opsets that lack those attributes."""
    return _cosine_window((alpha, -beta), size, periodic=periodic, output_datatype=output_datatype)


def _mel_weights(
    bands: int, length: int, rate: int, low: float, high: float, *, output_datatype: int
) -> Value:
    """Triangles whose corners are whole bins, evenly spaced in mels."""
    check_growth((length // 2 + 1) * (bands + 2))
    first, last = 2595 * np.log10(1 + np.array([low, high]) / 700)
    mels = first + np.arange(bands + 2) * (last - first) / (bands + 2)
    corners = (length + 1) * 700 * (10 ** (mels / 2595) - 1) // rate
    bins = np.arange(length // 2 + 1)[:, None]
    left = corners[:-2]
    peak = corners[1:-1]
    right = corners[2:]
    sides = (bins - left) / np.maximum(peak - left, 1), (right - bins) / np.maximum(right - peak, 1)
    weights = np.where(bins == peak, 1, np.where(bins < peak, *sides).clip(0))
    return constant(weights.astype(dtype_name(output_datatype)))


CONVERTERS: Converters = {
    "BlackmanWindow": partial(_cosine_window, (0.42, -0.5, 0.08)),
    "DFT": _dft,
    "HammingWindow": _hamming_window,
    "HannWindow": partial(_cosine_window, (0.5, -0.5)),
    "MelWeightMatrix": _mel_weights,
    "STFT": _stft,
}
