"""bfloat16, as a type of kernels and models, and as a precision."""

import numpy as np
import onnx
import pytest
from support.cases import assert_all_right, case
from support.onnx_models import Builder

import tilewright
from tilewright.artifact.manifest import read_manifest
from tilewright.codegen.lower import listing
from tilewright.targets import resolve_target

V2 = "aarch64:neoverse-v2"


def network(b, dtype):
    def weights(*shape):
        return b.rng.normal(0, 0.1, shape).astype(dtype)

    x = b.Conv(b.input(b.floats(1, 16, 6, 6).astype(dtype)), weights(16, 16, 1, 1), weights(16))
    x = b.Conv(b.Relu(x), weights(16, 1, 3, 3), group=16, pads=[1] * 4)
    return b.Softmax(b.MatMul(b.Flatten(b.GlobalAveragePool(x)), weights(16, 10)))


@pytest.mark.parametrize(
    "target",
    ["host", V2, *(pytest.param(x, marks=pytest.mark.slow) for x in ("opencl", "aarch64"))],
)
def test_a_cast_rounds_to_nearest_even_and_keeps_nan(target, tmp_path):
    lows = np.uint32([0, 1, 0x7FFF, 0x8000, 0x8001, 0xFFFF])
    x = (np.arange(2**16, dtype=np.uint32)[:, None] << 16 | lows).view(np.float32)
    there = {"op": "cast", "input": list(x.shape), "to": "bfloat16"}
    spec = {"kernels": {"there": there, "back": there | {"dtype": "bfloat16", "to": "float32"}}}
    library = tilewright.build(spec, target, out=tmp_path / "casts")
    with np.errstate(all="ignore"):
        wanted = x.astype("bfloat16").astype(np.float32)
    np.testing.assert_array_equal(library["back"](library["there"](x)), wanted)


def test_products_use_its_instructions_unless_they_are_exact():
    target, keys = resolve_target(V2), {"n": 29, "k": 43, "dtype": "bfloat16", "bias": True}
    kinds = {"bfmmla": {"m": 19}, "bfdot": {"m": 1}, "fmla": {"m": 19, "exact": True}}
    cases = [case(target, "gemm", {}, **keys, **own) for own in kinds.values()]
    for wanted, made in zip(kinds, cases, strict=True):
        code = listing(made.node, target, made.config).code
        assert [name for name in kinds if f"\t{name}\t" in code] == [wanted]
    assert_all_right(cases, target)


@pytest.mark.slow
def test_attention_keeps_its_schedule():
    heads = dict.fromkeys("qkv", (1, 2, 19, 8))
    made = case(target := resolve_target("host"), "attention", {}, dtype="bfloat16", **heads)
    assert made.config["schedule"] == "attention"
    assert_all_right([made], target)


@pytest.mark.parametrize("target", ["host", pytest.param("opencl", marks=pytest.mark.slow)])
def test_a_bfloat16_model_verifies(target, tmp_path):
    b = Builder(22)
    onnx.save(b.model(network(b, "bfloat16")), path := tmp_path / "net.onnx")
    assert tilewright.verify(path, target, runs=1).ok


@pytest.mark.parametrize(
    ("target", "dtype"),
    [
        (V2, "bfloat16"),
        *(
            pytest.param(*x, marks=pytest.mark.slow)
            for x in [("opencl", "bfloat16"), ("aarch64:cortex-a76", "float32")]
        ),
    ],
)
def test_the_precision_applies_where_it_gains(target, dtype, tmp_path):
    b = Builder()
    onnx.save(b.model(network(b, "float32")), path := tmp_path / "net.onnx")
    tilewright.build(path, target, out=(folder := tmp_path / "net"), precision="bfloat16")
    assert read_manifest(folder).model.precision.dtype == dtype
    report = tilewright.verify(folder, model=path, runs=1)
    assert report.ok
    assert (max(layer.error or 0 for layer in report.cases[0].layers) > 1e-3) == (
        dtype != "float32"
    )
