"""Dynamic int8 and blockwise weights, against ONNX Runtime."""

from itertools import product

import ml_dtypes
import numpy as np
import onnx
import pytest
from support.onnx_models import (
    MICROSOFT,
    Builder,
    assert_same,
    by_runtime,
    check,
    evaluated,
    read,
)

import tilewright
from tilewright.artifact.manifest import read_manifest
from tilewright.errors import Error
from tilewright.ops.fused import head_of
from tilewright.passes import optimise


def octets(b, dtype, *shape):
    return b.rng.integers(0, 256, shape, np.uint8).view(dtype)


def steps(b, dtype, *shape):
    """Of 7 bits, since ONNX Runtime's products with larger weights saturate on AVX2."""
    return (b.rng.integers(-64, 64, shape) + 128 * (dtype == np.uint8)).astype(dtype)


def heads(graph):
    return {head_of(value.operator).op for value in graph.values if value.operator}


def check_optimised(b, outputs, folder):
    graph = optimise(check(b, outputs, folder))
    outputs = [outputs] if isinstance(outputs, str) else outputs
    assert_same(evaluated(graph, b.feeds), by_runtime(b.model(*outputs), b.feeds))
    return graph


def nbits(b, x, k, n, bits=4, block=32, zero_points=False, **attributes):
    blocks = -(-k // block)
    weights = octets(b, np.uint8, n, blocks, block * bits // 8)
    zeros = octets(b, np.uint8, n, -(-blocks * bits // 8)) if zero_points else None
    scales = b.floats(n, blocks) / 2**bits
    attributes |= {"K": k, "N": n, "bits": bits, "block_size": block, "domain": MICROSOFT}
    return b.MatMulNBits(x, weights, scales, zeros, **attributes), weights, scales


@pytest.mark.parametrize(("bits", "zero_points"), [*product((2, 4, 8), (False, True))])
@pytest.mark.parametrize(("k", "block"), [(96, 32), (72, 16), (100, 128)])
def test_matmul_nbits(tmp_path, bits, zero_points, k, block):
    b = Builder()
    y, *_ = nbits(b, b.input(b.floats(2, 3, k)), k, 21, bits, block, zero_points)
    assert heads(check_optimised(b, y, tmp_path)) <= {"compressed_gemm", "reshape"}


@pytest.mark.parametrize("level", range(5))
def test_activations_are_quantized_only_at_accuracy_level_4(tmp_path, level):
    b = Builder()
    y, *_ = nbits(b, b.input(b.floats(5, 64)), 64, 32, accuracy_level=level)
    graph = read(b.model(y), tmp_path)
    assert graph.outputs[y].operator.quantize_a == (level == 4)
    (got,), (wanted,) = evaluated(graph, b.feeds), by_runtime(b.model(y), b.feeds)
    assert np.linalg.norm(got - wanted) < (1e-2 if level else 1e-5) * np.linalg.norm(wanted)


@pytest.mark.parametrize("dtype", [np.uint8, ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize("has_zero_points", [False, True])
def test_gather_block_quantized(tmp_path, dtype, has_zero_points):
    b = Builder(21)
    is_packed = dtype == np.uint8
    data, zeros = (octets(b, np.uint8, 20, n >> is_packed).astype(dtype) for n in (64, 4))
    ids, zeros = b.input(b.rng.integers(-20, 20, (2, 3))), zeros if has_zero_points else None
    y = b.GatherBlockQuantized(data, ids, b.floats(20, 4), zeros, block_size=16, domain=MICROSOFT)
    check_optimised(b, y, tmp_path)


@pytest.mark.parametrize(("a_type", "b_type"), [("u1", "i1"), ("u1", "u1"), ("i1", "i1")])
@pytest.mark.parametrize(("k", "is_constant"), [(37, True), (37, False), (700, False)])
def test_matmul_integer(tmp_path, a_type, b_type, k, is_constant):
    b = Builder()
    a, weights = b.input(octets(b, a_type, 2, 3, k)), steps(b, np.dtype(b_type), k, 19)
    weights = weights if is_constant else b.input(weights)
    zeros = b.input(octets(b, a_type)), steps(b, np.dtype(b_type), 19)
    graph = check_optimised(b, [b.MatMulInteger(a, weights, *z) for z in (zeros, ())], tmp_path)
    assert ("compressed_gemm" in heads(graph)) == is_constant


@pytest.mark.parametrize(
    ("image", "filters", "attributes"),
    [
        ((2, 5, 7, 6), (18, 5, 3, 3), {"pads": [1, 0, 2, 1], "strides": [2, 1]}),
        ((1, 8, 4, 4), (6, 8, 1, 1), {}),
        ((1, 4, 9), (3, 4, 3), {"auto_pad": "SAME_UPPER"}),
        ((1, 6, 5, 5), (6, 1, 3, 3), {"group": 6, "pads": [1] * 4}),
        ((1, 80, 5, 5), (4, 40, 3, 3), {"group": 2, "dilations": [2, 1]}),
    ],
)
def test_conv_integer(tmp_path, image, filters, attributes):
    b = Builder()
    x, _, zero = b.DynamicQuantizeLinear(b.input(b.floats(*image) + 0.3), outputs=3)
    y = b.ConvInteger(x, steps(b, np.uint8, *filters), zero, np.uint8(131), **attributes)
    check_optimised(b, y, tmp_path)


@pytest.mark.parametrize("offset", [0, 2, -2, None])
def test_dynamic_quantization(tmp_path, offset):
    b = Builder()
    x = b.input(np.zeros((3, 40), np.float32) if offset is None else b.floats(3, 40) + offset)
    encoded = b.DynamicQuantizeLinear(x, outputs=3)
    weights, scales, bias = steps(b, np.int8, 40, 9), abs(b.floats(9)), b.floats(9)
    x_steps, x_scale, x_zero = encoded
    fused = [
        b.DynamicQuantizeMatMul(x, weights, scales, None, bias, domain=MICROSOFT),
        b.MatMulIntegerToFloat(x_steps, weights, x_scale, scales, x_zero, domain=MICROSOFT),
    ]
    check_optimised(b, [*encoded, b.DequantizeLinear(*encoded), *fused], tmp_path)


def test_activations_in_blocks(tmp_path):
    b = Builder(21)
    encoding = abs(b.floats(3, 3)) / 64 + 0.01, octets(b, np.int8, 3, 3)
    x = b.QuantizeLinear(b.input(b.floats(3, 10)), *encoding, block_size=4)
    check_optimised(b, b.DequantizeLinear(x, *encoding, block_size=4), tmp_path)


def blocked(b, dtype, block, axis):
    """Dequantized weights with 96 along `axis`, which is K, and 80 along the other."""
    shape, small = ([size, 80][:: 1 - 2 * axis] for size in (96, -(-96 // block)))
    data, zeros = (octets(b, np.uint8, *own).astype(dtype) for own in (shape, small))
    return b.DequantizeLinear(data, b.floats(*small), zeros, axis=axis, block_size=block)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, np.int8, np.uint8])
@pytest.mark.parametrize("block", [8, 32, 64])
def test_dequantized_weights_stay_integers(tmp_path, dtype, block):
    b = Builder(21)
    x, table = b.input(b.floats(3, 96)), blocked(b, dtype, block, 1)
    outputs = [
        b.MatMul(x, blocked(b, dtype, block, 0)),
        b.Gemm(x, table, b.floats(80), transB=1, alpha=0.5, beta=2.0),
        b.Gather(table, b.input([3, -1])),
    ]
    found = heads(check_optimised(b, outputs, tmp_path))
    assert found.isdisjoint(["gemm", "gather"]) == (block > 8)


def tied(b, form):
    """Returns the logits, and the bytes of the file's weights."""
    ids = b.input(b.rng.integers(0, 200, (1, 3)))
    if form == "int4":
        weights, scales = octets(b, np.uint8, 200, 4, 16), b.floats(200, 4)
        keys = {"block_size": 32, "domain": MICROSOFT}
        x = b.GatherBlockQuantized(weights.reshape(200, -1), ids, scales, **keys)
        y = b.MatMulNBits(x, weights, scales, K=128, N=200, **keys)
        return y, weights.nbytes + scales.nbytes
    stored = b.floats(200, 128).astype(form)
    table = b.Cast(stored, to=1)
    return b.MatMul(b.Gather(table, ids), b.Transpose(table)), stored.nbytes


@pytest.mark.parametrize("form", ["int4", "float16", "float32"])
def test_a_tied_embedding_is_stored_once(tmp_path, form):
    b = Builder(21)
    y, size = tied(b, form)
    onnx.save(model := b.model(y), tmp_path / "tied.onnx")
    library = tilewright.build(tmp_path / "tied.onnx", out=tmp_path / "lib")
    assert_same([library["run"](*b.feeds.values())], by_runtime(model, b.feeds))
    assert read_manifest(tmp_path / "lib").models[0].constant_bytes <= 1.1 * size


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"K": 96}, "do not fit its weights"),
        ({"block_size": 24}, "a multiple of 16"),
        ({"bits": 3}, "bits = 3"),
        ({"bits": 8}, "B is uint8"),
    ],
)
def test_weights_that_do_not_fit_are_refused(tmp_path, change, message):
    b = Builder()
    keys = {"K": 64, "N": 4, "block_size": 32, "domain": MICROSOFT} | change
    y = b.MatMulNBits(b.input(b.floats(1, 64)), octets(b, "u1", 4, 2, 16), b.floats(4, 2), **keys)
    with pytest.raises(Error, match=message):
        read(b.model(y), tmp_path)


@pytest.mark.parametrize("widens_halves", [False, True])
def test_a_float16_product_takes_panels_where_its_weights_would_widen(tmp_path, widens_halves):
    b = Builder()
    y = b.MatMul(b.input(b.floats(3, 64).astype("f2")), b.floats(64, 64).astype("f2"))
    plain = read(b.model(y), tmp_path)
    graph = optimise(plain, None, widens_halves)
    assert heads(graph) == {"compressed_gemm" if widens_halves else "gemm"}
    assert_same(evaluated(graph, b.feeds), evaluated(plain, b.feeds))


def test_a_square_table_may_be_multiplied_both_ways(tmp_path):
    b = Builder()
    table = b.Identity(b.floats(64, 64))
    x = b.Gather(table, b.input([3, 7]))
    check_optimised(b, [b.Gemm(x, table, transB=1), b.MatMul(x, table)], tmp_path)
