"""Each of TE's intrinsics, element by element against NumPy in float64, over all of float32."""

import math

import numpy as np
import pytest
from support.cases import assert_all_right, case
from support.custom import TARGETS
from support.custom_definitions import each
from tvm import te, tirx, topi

import tilewright
from tilewright.ir import Node
from tilewright.measure.candidates import Case, measure
from tilewright.measure.harness.tasks import Settings
from tilewright.targets import resolve_target

ULP = 2.0**-23
LEAST_NORMAL = 2.0**-126
SPECIAL = [
    0,
    1e-45,
    1e-39,
    0.5,
    1,
    1.5,
    2,
    2.5,
    3,
    8,
    math.pi,
    88.5,
    89.3,
    3e38,
    math.inf,
    math.nan,
]

# NumPy's function, and how many units in the last place are allowed.
UNARY = {
    **{name: (getattr(np, name), 0) for name in ("floor", "ceil", "trunc", "round")},
    **{name: (getattr(np, name), 0) for name in ("isnan", "isinf", "isfinite")},
    **{name: (getattr(np, name), 4) for name in ("sin", "cos", "tan", "log", "log2", "log10")},
    **{name: (getattr(np, name), 8) for name in ("exp", "exp2", "log1p", "sinh", "cosh", "tanh")},
    **{f"a{name}": (getattr(np, f"arc{name}"), 4) for name in ("sin", "cos", "tan")},
    **{f"a{name}": (getattr(np, f"arc{name}"), 8) for name in ("sinh", "cosh", "tanh")},
    "exp10": (lambda x: 10**x, 8),
    "erf": (np.vectorize(math.erf), 8),
    "rsqrt": (lambda x: 1 / np.sqrt(x), 2),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), 8),
}
BINARY = {
    "fmod": (np.fmod, 0),
    "copysign": (np.copysign, 0),
    "nextafter": (lambda x, y: np.nextafter(x.astype("float32"), y.astype("float32")), 0),
    "atan2": (np.arctan2, 4),
    "hypot": (np.hypot, 4),
    "ldexp": (lambda x, n: x * 2 ** n.clip(-400, 400), 8),
    # Its error is about 1e-7·|y·ln x|, and a finite result keeps that product under 89.
    "pow": (np.power, 128),
}


def floats(rng, count=1500):
    """Any bits at all, and ordinary sizes."""
    anything = rng.integers(0, 2**32, count, np.uint32).view(np.float32)
    return [*anything[~np.isnan(anything)], *rng.normal(0, 1, count), *rng.normal(0, 30, count)]


def every_function(x, y):
    """One row of results for each."""
    calls = [each(getattr(tirx, op))(*[x, y][: 1 + (op in BINARY)]) for op in UNARY | BINARY]
    return topi.stack([topi.cast(call, "float32") for call in calls])


@np.errstate(all="ignore")
def by_numpy(x, y):
    rows = [f(x) for f, _ in UNARY.values()] + [f(x, y) for f, _ in BINARY.values()]
    return np.float32(rows).astype(float)


@pytest.mark.parametrize("name", TARGETS)
def test_functions_of_floats(name):
    rng, special = np.random.default_rng(0), [*SPECIAL, *np.negative(SPECIAL)]
    grids = np.meshgrid(special, special)
    x, y = (np.float32([*grid.flat, *rng.permutation(floats(rng)[-4416:])]) for grid in grids)
    operator = tilewright.operator(every_function, reference=by_numpy)(inputs=[x.shape] * 2)
    case = Case(Node("kernel", operator), inputs=[x, y])
    (result,) = measure([case], resolve_target(name), None, Settings(keep_outputs=True))
    rows = zip((UNARY | BINARY).items(), result.output, by_numpy(*np.float64([x, y])), strict=True)
    failures = []
    for (op, (_, ulps)), got, want in rows:
        # An approximation may take a denormal for 0, and e^x is 0 from a little above them.
        is_right = np.isclose(got, want, ulps * ULP, LEAST_NORMAL * bool(ulps), equal_nan=True)
        failures += [(op, x[i], y[i], got[i], want[i]) for i in np.flatnonzero(~is_right)[:3]]
    assert not failures, "\n".join(map(str, failures))


@pytest.mark.parametrize("name", TARGETS)
def test_remainders_next_to_whole_quotients(name):
    """On both sides of the longest quotient, and of the divisors, that take the short way."""
    rng, count = np.random.default_rng(0), 8192
    y = np.float32(rng.uniform(-2, 2, count) * 2.0 ** rng.choice([-101, -99, 0, 99, 100], count))
    x = np.float32(y * np.rint(2 ** rng.uniform(-1, 22, count)))
    x = (x.view(np.int32) + rng.integers(0, 5, count, np.int32) - 2 * (x != 0)).astype(np.int32)
    x, keys = x.view(np.float32), {"function": "modulo", "a": [count], "b": [count]}
    target = resolve_target(name)
    remainders = case(target, "binary", {}, inputs=[x, y], **keys)
    (result,) = assert_all_right([remainders], target, keep_outputs=True)
    np.testing.assert_array_equal(result.output, np.fmod(x, y))


@pytest.mark.parametrize("name", TARGETS)
def test_functions_of_integers_and_halves(name):
    rng, cases = np.random.default_rng(0), []

    def add(function, x, reference):
        operator = tilewright.operator(each(function), name="intrinsic", reference=reference)
        cases.append(
            Case(Node("kernel", operator(inputs=[x.shape], dtype=x.dtype.name)), inputs=[x])
        )

    for dtype in "uint8", "int32", "int64":
        limits = np.iinfo(dtype)
        x = rng.integers(limits.min, limits.max, 99, dtype) >> rng.integers(
            0, limits.bits, 99, dtype
        )
        x[:3] = 0, limits.min, limits.max
        bits = [int(n) % 2**limits.bits for n in x]
        add(te.popcount, x, lambda _, bits=bits: [n.bit_count() for n in bits])
        add(tirx.clz, x, lambda x, bits=bits: [8 * x.itemsize - n.bit_length() for n in bits])
    x = rng.integers(-(2**20), 2**20, 99, "int32")
    for shift in -5, 0, 3:
        add(lambda x, shift=shift: tirx.q_multiply_shift(x, 1_234_567_891, 31, shift), x, None)
    add(
        lambda x: te.sin(x) + te.exp(x),
        rng.normal(0, 2, 99).astype("float16"),
        lambda x: np.sin(x) + np.exp(x),
    )
    assert_all_right(cases, resolve_target(name))
