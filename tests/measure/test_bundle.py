"""Bundles: exported, carried, run by one command, and imported by the command that made them."""

import json
import random
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from support.faulty import lower_faulty

from tilewright import Error
from tilewright.ir import Node
from tilewright.measure import candidates
from tilewright.measure.candidates import Case, Workbench
from tilewright.measure.devices.bundle import Bundle
from tilewright.measure.harness.tasks import Settings, Timing
from tilewright.ops import Gemm
from tilewright.targets import host_cpu, resolve_target

PURPOSE = {"command": "test"}
TIMING = Timing(samples=3, sample_seconds=1e-4)


def carry(folder, *options):
    """Runs a copy that has lost its permissions, and brings the results back."""
    there = folder.absolute().parent / "on the board's disk"
    shutil.copytree(folder, there, copy_function=shutil.copyfile, dirs_exist_ok=True)
    command = ["sh", there / "run", *options]
    done = subprocess.run(command, cwd="/", capture_output=True, text=True, timeout=60)
    if (there / "results.jsonl").exists():
        shutil.copyfile(there / "results.jsonl", folder / "results.jsonl")
    return done


@pytest.fixture(scope="module")
def batch():
    node = Node("g", Gemm(m=9, n=13, k=7))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(candidates, "lower", lower_faulty)
        cases = [Case(node, {"fault": fault}) for fault in ("none", "slightly_off", "hangs")]
        return Workbench(resolve_target()).prepare(cases, Settings(TIMING), is_portable=True)


def export(folder, batch, *jobs, arch=None):
    bundle = Bundle(folder, PURPOSE)
    bundle.export([(str(job), batch.only(job)) for job in jobs], arch or host_cpu().arch)
    return bundle


@pytest.fixture
def returned(tmp_path, batch):
    bundle = export(tmp_path / "bundle", batch, [0, 1], [0])
    assert carry(bundle.folder).returncode == 0
    return bundle


def statuses(bundle):
    return [[result and result.status for result in part] for _, part in bundle.read().parts]


def test_tuning_goes_in_rounds_and_importing_twice_does_no_harm(cli):
    command = "tune", "net.toml", "-k", "fc", "--trials", 4, "--device", "bundle:out"
    folder, records = Path("out"), Path("net.tuning.jsonl")
    assert "Exported 2 candidate" in cli(*command, status=3)
    script = (folder / "run").read_text()
    assert "waiting for its results" in cli(*command, status=3)
    assert (folder / "run").read_text() == script

    carry(folder)
    first = (folder / "results.jsonl").read_text()
    (folder / "notes.txt").write_text("mine")
    assert "Imported 2 new" in cli(*command, status=3)
    (folder / "results.jsonl").write_text(first)
    assert "earlier round" in cli(*command, status=2)

    carry(folder)
    assert "finalist" in cli(*command, status=3)
    carry(folder)
    assert re.search(r"fc +rows=64 +4 .*\dx", cli(*command))
    kept = records.read_text()
    assert "Imported 0 new" in cli(*command)
    assert records.read_text() == kept
    assert json.loads(kept.splitlines()[-1])["stage"] == "winner"
    assert (folder / "notes.txt").read_text() == "mine"
    assert len(list(folder.glob("job-*"))) == 1


def test_verify_and_bench_use_bundles_too(cli, built):
    verify = "verify", built("opencl"), "-k", "pair", "--device", "bundle:checks"
    assert "sh ./checks/run" in cli(*verify, status=3)
    assert carry(Path("checks"), "--device", "cpu", "--jobs", "2").returncode == 0
    assert "1 of 1 checks passed" in cli(*verify)
    assert "another choice of kernels" in cli(*verify, "-k", "fc", status=2)
    assert "another build" in cli("verify", built("host"), *verify[2:], status=2)
    assert "another command" in cli("bench", *verify[1:], status=2)
    assert "cannot share work" in cli(*verify, "--device", "cpu", status=2)

    bench = "bench", built("host"), "--json", "--device", "bundle:times"
    cli(*bench, status=3)
    carry(Path("times"))
    assert [kernel["seconds"] > 0 for kernel in json.loads(cli(*bench))["kernels"]] == [True] * 2


def test_a_time_limit_blames_no_case_and_a_second_run_skips_what_is_finished(tmp_path, batch):
    bundle = export(tmp_path / "bundle", batch, [0, 1], [2], [0])
    assert "2 job(s) unfinished" in carry(bundle.folder, "--seconds", "2").stdout
    assert statuses(bundle) == [["ok", "wrong"], [None], [None]]
    assert "Job 1 " not in carry(bundle.folder, "--seconds", "1").stdout
    assert statuses(bundle) == [["ok", "wrong"], [None], [None]]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_results_that_went_through_windows_read_the_same(returned, encoding):
    path, clean = returned.folder / "results.jsonl", returned.read()
    path.write_text(path.read_text(), encoding, newline="\r\n")
    assert returned.read() == clean
    assert statuses(returned) == [["ok", "wrong"], ["ok"]]


def test_damage_is_reported_and_never_changes_a_result(returned):
    path = returned.folder / "results.jsonl"
    data, clean, rng = path.read_bytes(), returned.read(), random.Random(0)
    for _ in range(300):
        at = rng.choice([i for i, byte in enumerate(data[:-2]) if b"\n" not in data[i - 1 : i + 2]])
        tail = rng.choice([b"", bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :]])
        path.write_bytes(data[:at] + tail)
        warnings = []
        try:
            findings = returned.read(warnings.append)
        except Error as error:
            assert "damaged" in str(error)
            continue
        assert warnings or not at
        for (_, got), (_, true) in zip(findings.parts, clean.parts, strict=True):
            for result, expected in zip(got, true, strict=True):
                assert not result or (result.status, result.samples) == (
                    expected.status,
                    expected.samples,
                )


@pytest.mark.parametrize("pattern", ["bundle.json", "job-*/job.json"])
def test_a_damaged_bundle_is_refused(returned, pattern):
    path = next(returned.folder.glob(pattern))
    text = path.read_text()
    for damaged in text[:-9], text.replace("[0, 1]", "[1, 0]").replace("true", "false"):
        path.write_text(damaged)
        with pytest.raises(Error, match="is damaged"):
            Bundle(returned.folder, PURPOSE)


def test_a_folder_of_other_files_is_left_alone(tmp_path):
    (tmp_path / "run").write_text("mine")
    for path in tmp_path, tmp_path / "run":
        with pytest.raises(Error, match="is not a bundle"):
            Bundle(path, PURPOSE)


def test_the_script_refuses_another_architecture_and_bad_options(tmp_path, batch):
    folder = export(tmp_path / "bundle", batch, [0], arch="riscv64").folder
    assert f"is {host_cpu().arch}, but the code is for riscv64" in carry(folder).stderr
    for options in ["--seconds", "5m"], ["--seconds"], ["--fast", "1"]:
        assert carry(folder, *options).stderr.startswith("usage")
