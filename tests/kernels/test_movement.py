"""Movement kernels between guard pages: views, wild indices, shuffles and mixed types."""

import random
from zlib import crc32

import numpy as np
import pytest
from support.cases import assert_all_right, case
from support.draw import draw_operator
from support.draw_moves import KEYS
from support.viewed import draw_views

import tilewright
from tilewright.ir import Node
from tilewright.measure.candidates import Case
from tilewright.schedules import Space
from tilewright.targets import resolve_target

TARGETS = ("host", "aarch64", "opencl:nvidia")
SIGMOID = {"input": {"scale": 0.05}, "output": {"scale": 2**-8, "zero_point": -128}}
BILINEAR = {"mode": "bilinear"}


def viewed_case(target, op, turn):
    seed = crc32(f"{target.name} {op} {turn}".encode())
    rng = np.random.default_rng(seed)
    while (operator := draw_operator(rng, op)).size_names():
        pass
    node = Node("kernel", draw_views(rng, operator))
    return Case(node, Space(node, target).sample(random.Random(seed)) if seed % 2 else None)


@pytest.mark.parametrize("turns", [range(1), pytest.param(range(1, 13), marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", TARGETS)
def test_views_with_any_constant_strides(name, turns):
    target, ops = resolve_target(name), [*KEYS, "binary", "select"]
    assert_all_right([viewed_case(target, op, turn) for op in ops for turn in turns], target)


def wild_indices(target):
    for index_dtype in "int32", "int64":
        limits = np.iinfo(index_dtype)
        wild = [
            limits.min,
            limits.max,
            limits.max // 2 + 2,
            -(2**31),
            -8,
            -7,
            -1,
            0,
            6,
            7,
            1 << 30,
            3,
        ]
        for op, shape, keys in (
            ("gather", (7, 9), {"indices": (12,)}),
            ("gather", (7,), {"indices": (12,)}),
            ("gather", (3, 7), {"indices": (12,), "axis": 1}),
            ("gather_nd", (7, 3, 2), {"indices": (6, 2)}),
        ):
            values = np.arange(np.prod(shape)).reshape(shape)
            inputs = values, np.array(wild, index_dtype).reshape(keys["indices"])
            yield case(target, op, {}, inputs=inputs, input=shape, index_dtype=index_dtype, **keys)


def shuffles(target):
    for shape, dtype in (
        ((35, 27), "uint8"),
        ((37, 4), "int8"),
        ((3, 50), "uint8"),
        ((9, 41), "int32"),
        ((129, 98), "float32"),
    ):
        yield case(target, "transpose", {}, input=shape, axes=(1, 0), dtype=dtype)


def resizes(target):
    """In int16, in int32, and in floats that must not be fused."""
    for dtype, shape, size, coordinates in (
        ("uint8", (1, 2, 3, 21), (17, 33), "align_corners"),
        ("int8", (1, 3, 4, 24), (6, 8), "half_pixel"),
        ("int8", (1, 3, 4, 16), (7, 9), "half_pixel"),
        ("uint8", (1, 5, 5, 16), (30, 50), "half_pixel"),
    ):
        keys = {"input": shape, "size": size, "coordinates": coordinates, "dtype": dtype}
        yield case(target, "resize", {}, **BILINEAR, **keys)


def mixed_types(target):
    every_byte = [np.arange(-128, 171).astype(np.int8)]
    sigmoid = {"function": "sigmoid", "dtype": "int8", "quant": SIGMOID, "input": [299]}
    yield case(target, "unary", {}, inputs=every_byte, **sigmoid)
    for compared, chosen in ("float32", "int64"), ("int64", "int8"):
        shapes = {"a": [3, 21], "b": [21]}
        less = {"op": "binary", "function": "less", "dtype": compared, **shapes}
        both = {"op": "binary", "function": "and", "dtype": "bool", "a": [3, 21], "b": [3, 1]}
        select = {"op": "select", "condition": [3, 21], "dtype": chosen, **shapes}
        reads = {"reads": [0, "extra0"]}, {"reads": [1, "extra1", "extra2"]}
        yield case(target, "fused", {}, steps=[less, both | reads[0], select | reads[1]])


@pytest.mark.parametrize("name", TARGETS)
def test_chosen_cases(name):
    target, kinds = resolve_target(name), (wild_indices, shuffles, resizes, mixed_types)
    assert_all_right([chosen for kind in kinds for chosen in kind(target)], target)


def test_opencl_joins_its_inputs_in_one_launch():
    target = resolve_target("opencl")
    joining = case(target, "concat", {}, shapes=[(5, 8), (5, 3), (5, 16)], axis=1)
    assert len(Space(joining.node, target).build(joining.config).run) == 1


def test_opencl_tables_may_outgrow_constant_memory():
    """The positions take 72 KB, where OpenCL promises 64."""
    target = resolve_target("opencl")
    tall = case(target, "resize", {}, input=(1, 999, 2, 1), size=(6000, 2), **BILINEAR)
    assert_all_right([tall], target)


def test_a_position_that_is_not_finite_is_outside_an_image_of_one_row():
    keys = {"input": [1, 1, 4, 3], "grid": [1, 24, 32, 2], "coordinates": "align_corners"}
    assert tilewright.verify({"name": "row", "kernels": {"k": {"op": "grid_sample", **keys}}})
