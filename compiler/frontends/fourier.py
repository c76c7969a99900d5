"""The discrete Fourier transform of any length, on values whose last axis holds the parts."""

from itertools import count

import numpy as np

from tilewright.artifact.sizes import Dim
from tilewright.frontends.algebra import binary, check_growth, sliced
from tilewright.ir import Value, apply, constant
from tilewright.ir.dim import known
from tilewright.ops import Fft, Pad
from tilewright.ops.fft import radices


def transformed(x: Value, axis: int, inverse: bool = False) -> Value:
    """The last axis may hold only a real part."""
    if not (passes := radices(known(x.shape[axis]))):
        return _by_convolution(x, axis, inverse)
    for step in range(len(passes)):
        x = apply(Fft, x, axis=axis, inverse=inverse, step=step)
    return x


def with_length(x: Value, axis: int, length: Dim) -> Value:
    """Cut off, or padded with zeros."""
    if x.shape[axis] >= length:
        return sliced(x, {axis: slice(length)})
    padding = [(0, (length - size) * (i == axis)) for i, size in enumerate(x.shape)]
    return apply(Pad, x, padding=padding)


def conjugate(x: Value) -> Value:
    return binary("multiply", x, constant(np.array([1, -1], x.dtype)))


def _by_convolution(x: Value, axis: int, inverse: bool) -> Value:
    """Bluestein's algorithm: a convolution with a chirp, by transforms of a length that has only
    small factors."""
    length = known(x.shape[axis])
    check_growth(2 * length)
    padded = next(n for n in count(2 * length - 1) if radices(n))
    chirp = np.exp(
        (1j if inverse else -1j) * np.pi * (np.arange(length) ** 2 % (2 * length)) / length
    )
    response = np.fft.fft(np.r_[chirp, np.zeros(padded - 2 * length + 1), chirp[:0:-1]].conj())
    spectrum = transformed(with_length(_times(x, chirp, axis), axis, padded), axis)
    result = with_length(transformed(_times(spectrum, response, axis), axis, True), axis, length)
    return _times(result, chirp / length if inverse else chirp, axis)


def _times(x: Value, factors: np.ndarray, axis: int) -> Value:
    """The product with a complex number for each place along an axis."""
    last = len(x.shape) - 1

    def term(part: int, numbers: np.ndarray) -> Value:
        pairs = np.stack([numbers.real, numbers.imag], -1).reshape(-1, *[1] * (last - 1 - axis), 2)
        own = sliced(x, {last: slice(part, part + 1)})
        return binary("multiply", own, constant(pairs.astype(x.dtype)))

    real = term(0, factors)
    return real if x.shape[-1] == 1 else binary("add", real, term(1, factors * 1j))
