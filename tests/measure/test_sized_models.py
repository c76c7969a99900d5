"""`verify`, `bench` and `explain` for models with run-time sizes, state and several entries."""

import json
import re
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from support import decoder, onnx_models

import tilewright

SLOW = [pytest.param(target, marks=pytest.mark.slow) for target in ("opencl", "aarch64")]
SPEC = """
[models.first]
file = "first.onnx"
inputs = { x0 = ["rows", 8] }
ranges = { rows = [1, 20] }
fixed = { x1 = 3 }

[models.second]
file = "second.onnx"
"""


@pytest.fixture(scope="module")
def decoders(tmp_path_factory):
    folder = tmp_path_factory.mktemp("decoders")
    decoder.save_decoder(path := folder / "decoder.onnx")

    def build(target):
        if not (folder / target).exists():
            tilewright.build(path, target, out=folder / target, **decoder.OPTIONS)
        return folder / target

    return build


@pytest.mark.parametrize("target", ["host", *SLOW])
def test_a_decoder_is_checked_from_an_empty_cache_to_a_full_one(decoders, target):
    report = tilewright.verify(decoders(target))
    assert report, report.cases
    sizes = [tuple(case.sizes.values()) for case in report.cases]
    assert sizes == [(3, 6), (1, 0), (8, 40)]


def test_a_decoder_is_timed_at_the_sizes_that_are_given(cli, decoders):
    sizes = "--size", "past_sequence_length=0", "--size", "sequence_length=2"
    timed = json.loads(cli("bench", decoders("host"), *sizes, "--json"))
    assert timed["sizes"] == {"sequence_length": 2, "past_sequence_length": 0}
    assert timed["layers"][-1]["operations"] == 2 * 2 * decoder.WIDTH * decoder.VOCABULARY
    refusal = cli("bench", decoders("host"), "--size", "sequence_length=9", status=2)
    assert "sequence_length is 9; accepted: 1 to 8" in refusal


def test_data_may_leave_out_the_state(decoders):
    data = {"input_ids": [[3, 4]], "attention_mask": [[1, 1]]}
    (case,) = tilewright.verify(decoders("host"), data=data).cases
    assert (case.status, case.sizes) == ("ok", {"sequence_length": 2, "past_sequence_length": 0})


@pytest.mark.slow
def test_modelled_time_follows_the_sizes(decoders):
    one, eight = (
        tilewright.bench(decoders("aarch64"), device="model", sizes={"sequence_length": n}).cases[0]
        for n in (1, 8)
    )
    assert 2 * one.seconds < eight.seconds


@pytest.mark.slow
def test_a_bundle_carries_sizes_and_state(cli, decoders):
    command = "verify", decoders("host"), "--device", "bundle:trip"
    cli(*command, status=3)
    subprocess.run(["sh", "trip/run"], check=True)
    assert "3 of 3 runs agree" in cli(*command)
    assert "another choice of inputs" in cli(*command, "--size", "sequence_length=2", status=2)


def test_each_entry_is_checked_against_its_own_file(cli):
    b = onnx_models.Builder()
    model = b.model(b.Mul(b.input(b.floats(2, 8)), b.input(b.floats(8))))
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "n"
    onnx.save(model, "first.onnx")
    b = onnx_models.Builder()
    onnx.save(b.model(b.Tanh(b.input(b.floats(5)))), "second.onnx")
    Path("two.toml").write_text(SPEC)
    assert "Sizes: rows from 1 to 20" in cli("build", "two.toml", "-o", "two")
    printed = cli("verify", "two")
    assert "6 of 6 runs agree" in printed and re.search(r"first run 2 rows ?= ?20", printed)
    assert list(json.loads(cli("bench", "two", "--entry", "second", "--json"))["entries"]) == [
        "second"
    ]
    assert "Entry 'second'" in cli("explain", "two.toml")
    np.savez("data.npz", x0=np.zeros(5))
    assert "choose it with --entry" in cli("verify", "two", "--data", "data.npz", status=2)
