"""Seeded random operators: small, valid, and between them using every key.

Each draw_*.py has `KEYS`, which maps an op to a function of `(rng, dtype)` that gives its keys.
"""

from functools import cache
from importlib import import_module
from pathlib import Path
from zlib import crc32

import numpy as np
from support.chance import pick

from tilewright.ops import OPERATORS


@cache
def generators():
    files = sorted(Path(__file__).parent.glob("draw_*.py"))
    return {op: f for file in files for op, f in import_module(f"support.{file.stem}").KEYS.items()}


def draw_operator(rng, op=None, dtype=None):
    """A random operator. Pass `sample_sizes(n)` to `sample_inputs` for its arguments."""
    op = op or pick(rng, *OPERATORS)
    dtype = dtype or pick(rng, *OPERATORS[op].dtypes)
    keys = {"dtype": dtype, **generators()[op](rng, dtype)}
    if op != "fused" and crc32(repr(keys).encode()) % 5 == 0:
        keys["exact"] = True
    is_half = dtype == "float16" and "compute" in OPERATORS[op].model_fields
    if is_half and crc32(repr(keys).encode()) % 2:
        keys["compute"] = "float16"
    return OPERATORS[op].model_validate(keys)


def draw_cases(op, dtype, count, revise=lambda operator: {}):
    """Yields `count` seeded operators, each with arguments. `revise` gives keys to change."""
    for seed in range(count):
        rng = np.random.default_rng([seed, *f"{op} {dtype}".encode()])
        operator = draw_operator(rng, op, dtype)
        operator = type(operator).model_validate(operator.model_dump() | revise(operator))
        arrays = operator.sample_inputs(rng, operator.sample_sizes(3))
        assert [x.dtype.name for x in arrays] == [x.dtype for x in operator.inputs()]
        yield operator, arrays


def assert_matches(operator, got, want):
    """Within the operator's tolerance of the output's norm, and exact for integers."""
    assert got.shape == want.shape, operator
    error = np.linalg.norm(got.astype(np.float64) - want)
    assert error <= operator.tolerance * np.linalg.norm(want.astype(np.float64)), operator
