"""The checker catches each kind of fault, and a fault loses only its own case."""

import numpy as np
import pytest
from support.faulty import lower_faulty

from tilewright import Error
from tilewright.ir import Node
from tilewright.measure import candidates
from tilewright.measure.candidates import Case, measure
from tilewright.measure.devices.device import Device, opencl_devices, resolve_device
from tilewright.measure.harness.job import Job
from tilewright.measure.harness.tasks import Settings, Timing
from tilewright.ops import Gemm
from tilewright.targets import host_cpu, resolve_target

NODE = Node("g", Gemm(m="rows", n=13, k=7), frozenset({"a", "output"}))
FOREIGN = "aarch64" if host_cpu().arch == "x86_64" else "x86-64"

VERDICTS = {
    "slightly_off": ("wrong", "relative error 0.0001, where 2e-05 is allowed"),
    "last_element_off": ("wrong", "output[32, 12] is"),
    "skips_an_element": ("wrong", "output[32, 0] is"),
    "reads_after_a": ("crashed", " of a, which has"),
    "reads_before_a": ("crashed", "touched byte -4 of a"),
    "reads_after_b": ("crashed", "touched byte 364 of b, which has 364 bytes"),
    "reads_a_gap": ("wrong", "nan"),
    "writes_a": ("crashed", "wrote to a, which is read-only"),
    "writes_a_gap": ("wrong", "wrote to the gap before output[1, 0]"),
    "writes_after_y": ("wrong", "wrote past the end of output"),
    "reads_scratch": ("wrong", "nan"),
    "overruns_scratch": ("crashed", "of the workspace, which has"),
    "oversteps_window": ("wrong", "two parts of the window write"),
    "depends_on_window": ("wrong", "in the whole run"),
    "packs_wrongly": ("wrong", "on packed weights"),
    "traps": ("crashed", "(running on plain weights)"),
    "hangs": ("hung", "no end after"),
    "does_not_parse": ("failed_to_build", "error"),
    "compiler_raises": ("failed_to_build", "no such tile"),
    "compiler_dies": ("failed_to_build", "died with status 9"),
    "none": ("ok", ""),
}


@pytest.fixture(autouse=True)
def faulty_compiler(monkeypatch):
    monkeypatch.setattr(candidates, "lower", lower_faulty)


def case(fault, **keys):
    return Case(NODE, {"fault": fault}, {"rows": 33}, **keys)


def assert_verdicts(verdicts, target, device=None, timeout=60):
    settings = Settings(Timing(samples=1, sample_seconds=1e-4), timeout=timeout)
    results = measure([case(f) for f in verdicts], resolve_target(target), device, settings)
    got = {
        fault: (result.status, part if part in result.message else result.message)
        for (fault, (_, part)), result in zip(verdicts.items(), results, strict=True)
    }
    assert got == verdicts
    assert [bool(result.samples) for result in results] == [r.status == "ok" for r in results]


def only(*faults):
    return {fault: VERDICTS[fault] for fault in faults}


def test_faults_on_the_host():
    assert_verdicts(VERDICTS, "host", timeout=1.5)


def test_faults_under_qemu():
    faults = only("slightly_off", "reads_after_b", "reads_before_a", "traps", "hangs", "none")
    assert_verdicts(faults, FOREIGN, timeout=2)


def test_faults_on_opencl():
    faults = only("reads_after_a", "writes_after_y", "oversteps_window", "does_not_parse", "none")
    assert_verdicts(faults, "opencl", Device(opencl="cpu"))


def test_oclgrinds_findings_fail_a_case():
    verdicts = {"races": ("wrong", "data race"), "reads_after_b": ("wrong", "Invalid read")}
    assert_verdicts(verdicts | only("none"), "opencl", Device(("oclgrind", "--data-races")))


def test_a_hung_compiler_loses_only_its_case(monkeypatch):
    monkeypatch.setattr(candidates, "COMPILE_SECONDS", 0.2)
    (result,) = measure([case("compiler_hangs")], resolve_target())
    assert (result.status, result.message) == ("failed_to_build", "no end after 0.2 s")


def test_outputs_errors_and_interleaved_samples_come_back():
    rng = np.random.default_rng(0)
    a, b = (rng.uniform(-1, 1, shape).astype("f4") for shape in ((33, 7), (7, 13)))
    cases = [case("none", inputs=[a, b]), case("traps"), case("none"), case("none", is_timed=False)]
    settings = Settings(Timing(samples=4, interleaved=True), keep_outputs=True)
    results = measure(cases, resolve_target(), settings=settings)
    exact = a.astype("f8") @ b
    np.testing.assert_allclose(results[0].output, exact, atol=1e-6)
    error = np.linalg.norm(results[0].output - exact) / np.linalg.norm(exact)
    assert results[0].error == pytest.approx(error, rel=1e-4)
    assert [len(result.samples) for result in results] == [4, 0, 4, 0]


def test_a_missing_feature_is_unsupported():
    target = resolve_target("aarch64:cortex-a76")
    assert resolve_device("qemu", target).prefix == ("qemu-aarch64", "-cpu", "neoverse-n1")
    (result,) = measure([case("none")], target, resolve_device("qemu:cortex-a53", target))
    assert result.status == "unsupported"
    assert "dotprod" in result.message


def test_opencl_devices_are_chosen_by_name(tmp_path):
    target = resolve_target("opencl")
    name = next(name for kind, name in opencl_devices() if kind == "cpu")
    job = Job.write(
        tmp_path, candidates.Workbench(target).prepare([case("none")], Settings(), True)
    )
    assert dict(Device(opencl=name[1:-1].upper()).run(job))[0].device == name
    with pytest.raises(Error, match='no OpenCL device matches "abacus"') as caught:
        list(Device(opencl="abacus").run(job))
    assert name in str(caught.value)


def test_devices_that_cannot_run_the_target_are_refused():
    with pytest.raises(Error, match="accepted: qemu"):
        resolve_device("cpu", resolve_target(FOREIGN))
    with pytest.raises(Error, match=r"'gpu' cannot run .* accepted: cpu"):
        resolve_device("gpu", resolve_target())
