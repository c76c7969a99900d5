"""A job can be carried to another machine, run there by one command, and read back."""

import shutil
import subprocess
import zlib

import numpy as np
import pytest
from support.faulty import lower_faulty

from tilewright import Error
from tilewright.ir import Node
from tilewright.measure import candidates
from tilewright.measure.candidates import Case, Workbench
from tilewright.measure.harness.job import Job
from tilewright.measure.harness.tasks import Settings, Timing, sketch
from tilewright.measure.simulator import simulate_regions
from tilewright.ops import Gemm
from tilewright.targets import resolve_target

LARGE = Node("g", Gemm(m=1201, n=500, k=9), frozenset({"a", "output"}))
FAULTS = ["none", "last_element_off", "slightly_off", "skips_an_element", "compiler_dies", "hangs"]


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(candidates, "lower", lower_faulty)
        cases = [Case(LARGE, {"fault": fault}) for fault in FAULTS]
        batch = Workbench(resolve_target()).prepare(cases, Settings(), is_portable=True)
        return Job.write(tmp_path_factory.mktemp("job"), batch)


def run_elsewhere(job, folder, *options):
    shutil.copytree(job.folder, folder)
    command = ["./measure", ".", *options]
    return subprocess.run(command, cwd=folder, env={}, capture_output=True, text=True, timeout=60)


def test_a_small_job_checks_every_element_of_a_large_output_within_its_limit(job, tmp_path):
    assert (job.folder / "tasks.bin").stat().st_size < 80_000  # the output alone is 2.4 MB
    done = run_elsewhere(job, tmp_path / "there", "--seconds", "3")
    assert done.returncode == 0
    results = Job(job.folder).read(["noise", *done.stdout.splitlines(), '{"case": 4, "sta'])
    statuses = [result and result.status for result in results]
    assert statuses == ["ok", "wrong", "wrong", "wrong", "failed_to_build", None]
    assert results[2].error == pytest.approx(1e-4, rel=0.01)


def test_another_jobs_results_are_refused(job):
    with pytest.raises(Error, match="another job"):
        line = '{"job": 1, "device": "x"'
        job.read([f'{line}, "crc": {zlib.crc32(line.encode())}}}'])


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("tasks.bin", lambda data: data[:-8]),
        ("tasks.bin", lambda data: data[:999] + bytes([data[999] ^ 1]) + data[1000:]),
        ("measure", lambda data: data[:-1] + bytes([data[-1] ^ 1])),
    ],
)
def test_a_damaged_file_is_refused(job, tmp_path, name, damage):
    shutil.copytree(job.folder, tmp_path / "cut")
    path = tmp_path / "cut" / name
    path.write_bytes(damage(path.read_bytes()))
    done = run_elsewhere(Job(tmp_path / "cut"), tmp_path / "there")
    assert (done.returncode, done.stderr) == (2, f"{name} is damaged\n")


def test_a_sketch_keeps_the_norm():
    rng = np.random.default_rng(0)
    lone = np.eye(1, 300_000, 299_999).ravel()
    for values in rng.normal(size=300_000), np.ones(4093 * 64), lone:
        assert np.linalg.norm(sketch(values, 4093)) == pytest.approx(
            np.linalg.norm(values), rel=0.05
        )


def test_tracing_marks_one_run_of_each_timed_case(tmp_path, monkeypatch):
    monkeypatch.setattr(candidates, "lower", lower_faulty)
    node = Node("g", Gemm(m="rows", n=1, k=1))
    cases = [Case(node, {"fault": "none"}, {"rows": m}, is_timed=m != 2) for m in (1, 2, 3)]
    batch = Workbench(resolve_target("aarch64")).prepare(cases, Settings(Timing()), True)
    job = Job.write(tmp_path, batch)
    assert [region.fmas for region in simulate_regions(job.trace_command)] == [1, 3]
