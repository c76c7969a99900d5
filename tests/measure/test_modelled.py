"""The device `model`: outputs are checked, misses cost cycles, and figures say what they are."""

import json
from pathlib import Path

import pytest
from support.faulty import lower_faulty

from tilewright import Error
from tilewright.ir import Node
from tilewright.measure import candidates
from tilewright.measure.candidates import Case, Workbench
from tilewright.measure.devices import running
from tilewright.measure.devices.device import resolve_device
from tilewright.measure.harness.tasks import Settings, Timing
from tilewright.measure.simulator import CORES, plugin
from tilewright.ops import Gemm, Stack
from tilewright.targets import resolve_target

TARGET = resolve_target("aarch64")
MODEL = resolve_device("model", TARGET)


def test_only_right_kernels_get_figures(monkeypatch):
    monkeypatch.setattr(candidates, "lower", lower_faulty)
    node = Node("g", Gemm(m=2, n=3, k=7))
    cases = [Case(node, {"fault": f}) for f in ("none", "slightly_off", "traps", "slow")]
    results = Workbench(TARGET).measure(cases, MODEL, Settings(Timing()))
    assert [(r.status, len(r.samples), r.is_modelled) for r in results] == [
        (status, status == "ok", True) for status in ("ok", "wrong", "crashed", "ok")
    ]
    # Six elements, each with 2000 more stores, of which the core starts at most two a cycle.
    assert (results[3].seconds - results[0].seconds) * running.simulated_hertz("neoverse-n1") > 6000


@pytest.mark.skipif(not plugin.available(), reason="QEMU has no plugins")
def test_a_kernel_s_input_starts_in_memory():
    case = Case(Node("s", Stack(input=(16384,), count=2)))
    (result,) = Workbench(TARGET).measure([case], MODEL, Settings(Timing()))
    reading = 2 * 16384 * 4 / CORES["neoverse-n1"].caches[-1].fill_rate
    assert result.seconds * running.simulated_hertz("neoverse-n1") == pytest.approx(
        reading, rel=0.05
    )


@pytest.mark.parametrize(
    ("name", "target", "core"),
    [
        ("model", "aarch64", "neoverse-n1"),
        ("model", "aarch64:cortex-a76", "neoverse-n1"),
        ("model", "aarch64:cortex-a53", "cortex-a55"),
        ("model", "aarch64:neoverse-v1", "neoverse-v2"),
        ("model:cortex-a55", "aarch64:neoverse-n1", "cortex-a55"),
    ],
)
def test_the_core_is_named_or_follows_the_target(name, target, core):
    assert resolve_device(name, resolve_target(target)).simulated_core == core


def test_figures_are_labelled_wherever_they_go(cli, built):
    options = "--device", "model", "-k", "pair"
    assert "modelled cycles" in cli("bench", built("aarch64"), *options)
    assert json.loads(cli("bench", built("aarch64"), *options, "--json"))["is_modelled"]
    assert "modelled" in cli("tune", "net.toml", "-t", "aarch64", "--trials", 1, *options)
    records = [json.loads(line) for line in Path("net.tuning.jsonl").read_text().splitlines()]
    assert {(r["is_modelled"], "modelled" in r["device"]) for r in records} == {(True, True)}
    assert "modelled" in cli("explain", "net.toml", "-t", "aarch64", "-k", "pair", "--brief")


@pytest.mark.parametrize(
    ("name", "target", "message"),
    [
        ("model:neoverse-n1", "aarch64:neoverse-v2", "lacks .*i8mm"),
        ("model:m4", "aarch64", "accepted: .*model:cortex-a55"),
        ("model", "x86-64", "cannot run the target"),
        ("model:neoverse-n1", "opencl", "cannot run the target"),
        ("ssh://one/model", "aarch64", "runs on this machine"),
    ],
)
def test_what_the_model_cannot_run_is_refused(name, target, message):
    with pytest.raises(Error, match=message):
        resolve_device(name, resolve_target(target))
