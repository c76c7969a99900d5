"""GEMMs that expose their epilogue, and the inputs and checks for activations."""

import numpy as np

from tilewright.ops import Gemm

# The fits are within 5e-7, and float32 rounding adds a few units of 6e-8.
ACTIVATION_ERROR = 2e-6
# Results this small come from exponentials below float32's least normal number.
FLUSHED = 2e-36


def activation_gemm(activation, n, **keys):
    """Its output is the activation of `b`'s one row, given an `a` of 1."""
    keys |= {"clamp": (-2.5, 0.75)} if activation == "clamp" else {}
    return Gemm(m=1, n=n, k=1, activation=activation, **keys)


def whole_float_range(count):
    """Evenly spaced bit patterns, a dense sweep where activations bend, and special values."""
    patterns = np.linspace(0, 2**32 - 1, count // 2).astype(np.uint32).view(np.float32)
    special = [np.inf, np.finfo(np.float32).max, 110.563, 88, 87.6, 13.27, 6, 3, 0, np.nan]
    sweep = np.linspace(-1, 1, count - len(patterns) - 2 * len(special)) ** 3 * 100
    quiet = np.where(np.isnan(patterns), np.float32(np.nan), patterns)
    return np.concatenate([quiet, sweep, special, np.negative(special)], dtype=np.float32)


def assert_activation_is_accurate(operator, x, got):
    """Every element on its own is right to a relative error, and so are NaN and infinity."""
    want = operator.reference(np.ones((1, 1)), x[None])[0]
    # Rounding x²/2 to float32 moves GELU's tail, e^(-x²/2), by up to x²·2^-25 of itself.
    tail = np.clip(np.nan_to_num(x), -14, 0) ** 2 * 2.0**-25 * (operator.activation == "gelu")
    close = np.isclose(got[0], want, rtol=ACTIVATION_ERROR + tail, atol=FLUSHED, equal_nan=True)
    assert close.all(), (operator.activation, x[~close][:5], got[0][~close][:5], want[~close][:5])


def requantizing_gemm(scales, rule, dtype="int8", zero_point=0):
    """Its output is its bias matrix times `scales`, given an `a` and a `b` of zeros."""
    quant = {"input": {"scale": 1}, "weights": {"scale": scales}}
    quant["output"] = {"scale": 1, "zero_point": zero_point}
    return Gemm(
        m="rows", n=len(scales), k=1, bias="matrix", dtype=dtype, quant=quant, requantize=rule
    )


def requantizing_arguments(operator, sums):
    return np.zeros((len(sums), 1), operator.dtype), np.zeros((1, operator.n), operator.dtype), sums


def hard_sums(rng, scales, rows):
    """For each scale, a column of int32: the extremes, and values at and beside rounding ties."""
    ties = (rng.integers(-300, 300, (rows, len(scales))) + 0.5) / np.float32(scales)
    sums = np.clip(np.rint(ties) + rng.integers(-1, 2, ties.shape), -(2**31), 2**31 - 1)
    sums[:7] = np.array([-(2**31), 2**31 - 1, -(2**30), 2**30, -1, 0, 1])[:, None]
    return sums.astype(np.int32)


def beside_every_tie(factors):
    """For each factor, a column of the sums around each step of a byte, of both signs."""
    ties = np.rint((np.arange(256) + 0.5)[:, None] / factors)
    sums = np.concatenate([sign * (ties + step) for sign in (1, -1) for step in range(-3, 4)])
    return np.clip(sums, -(2**31), 2**31 - 1).astype(np.int32)
