import json
import re
import shutil
import subprocess
import sys
import time
import tomllib
from pathlib import Path

import pytest

from tilewright.artifact.manifest import read_manifest
from tilewright.cli import main
from tilewright.ops import Gemm
from tilewright.targets import CPUS, GPUS, host_cpu

SPEC = """\
[kernels.dw]
op = "depthwise_conv2d"
input = [1, 9, 9, 20]
kernel = 3
padding = "same"
strided = ["input"]

[kernels."fc [bold]"]
op = "gemm"
m = "rows"
n = 24
k = 17
"""
FC = "fc [bold]"
FOREIGN = "aarch64" if host_cpu().arch == "x86_64" else "x86-64"
SMALL_BATCHES = "from tilewright.tuning import tuner; tuner._BATCH = 2"
COMMAND = [sys.executable, "-c", f"{SMALL_BATCHES}; from tilewright.cli import main; main()"]


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("net.toml").write_text(SPEC)

    def run(*arguments, status=0):
        with pytest.raises(SystemExit) as caught:
            main([str(argument) for argument in arguments])
        printed = capsys.readouterr()
        assert caught.value.code == status, printed.err
        return printed.err if status else printed.out

    return run


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("library")
    (folder / "net.toml").write_text(SPEC)
    with pytest.raises(SystemExit, match="0"):
        main(["build", str(folder / "net.toml"), "-o", str(folder / "net")])
    return folder / "net"


def test_help_imports_nothing_heavy():
    code = "import sys, tilewright.cli; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"tvm", "numpy", "pydantic", "jinja2", "rich"}.isdisjoint(modules)


def test_verify_checks_several_run_time_sizes(cli, library):
    printed = cli("verify", library, "--size", "rows=5")
    assert re.findall(r"fc \[bold\] +rows=(\d+) +ok", printed) == ["5", "1", "3", "37", "263"]
    assert "6 of 6 checks passed" in printed


def test_verify_takes_a_folder_of_any_name(cli, library):
    folder = shutil.copytree(library, "a b$c#;\"d' é")
    assert "checks passed" in cli("verify", folder, "--kernel", "dw")


def test_verify_fails_when_the_library_and_the_reference_differ(cli, library, monkeypatch):
    reference = Gemm.reference
    monkeypatch.setattr(Gemm, "reference", lambda *arguments: 1.001 * reference(*arguments))
    assert "fc [bold] rows=1: wrong: relative error 0.001" in cli("verify", library, status=1)


def test_bench_prints_a_table_or_json(cli, library):
    assert re.search(r"dw +ok +[\d.]+ [num]s", cli("bench", library, "-k", "dw"))
    report = json.loads(cli("bench", library, "--json", "--size", "rows=10"))
    dw, fc = report["kernels"]
    assert (report["target"], dw["status"], fc["sizes"]) == ("host", "ok", {"rows": 10})
    assert (fc["operations"], fc["bytes"]) == (2 * 10 * 24 * 17, 4 * (170 + 408 + 240))
    assert 0 < fc["seconds"] <= fc["median_seconds"]


def test_a_foreign_library_is_verified_under_qemu_and_never_timed_there(cli):
    cli("build", "net.toml", "--target", FOREIGN)
    assert "6 of 6 checks passed on qemu-" in cli("verify", "generated/net")
    assert "emulator" in cli("bench", "generated/net", status=2)
    assert "emulator" in cli("tune", "net.toml", "--target", FOREIGN, status=2)


def test_opencl_is_tuned_built_and_verified(cli):
    cli("tune", "net.toml", "--target", "opencl", "--device", "cpu", "--trials", 2, "-k", "dw")
    assert re.search(r"dw .* tuned", cli("build", "net.toml", "--target", "opencl"))
    assert "1 of 1 checks passed" in cli("verify", "generated/net", "--device", "cpu", "-k", "dw")


@pytest.mark.slow
def test_a_killed_tuner_resumes_and_build_uses_the_winner(cli):
    records = Path("net.tuning.jsonl")

    def own_trials():
        """Whole lines, but for those of the probes that measure the roofs."""
        lines = records.read_text().split("\n")[:-1] if records.exists() else []
        return [json.loads(line) for line in lines if "depthwise_conv2d" in line]

    with subprocess.Popen([*COMMAND, "tune", "net.toml", "-k", "dw", "--trials", "999"]) as tuner:
        while tuner.poll() is None and not own_trials():
            time.sleep(0.05)
        tuner.kill()
    kept = records.read_text()
    assert "did not finish" in cli("explain", "net.toml", "--brief", "-k", "dw")

    count = len(own_trials()) + 2
    assert re.search(rf"dw +{count} .*\dx", cli("tune", "net.toml", "-k", "dw", "--trials", count))
    assert records.read_text().startswith(kept)
    trials = own_trials()
    assert sum(trial["stage"] == "search" for trial in trials) == count
    assert {trial["status"] for trial in trials} == {"ok"}

    printed = cli("build", "net.toml")
    assert re.search(r"dw .* tuned +on ", printed)
    assert re.search(r"fc \[bold\] .* default +it has no records", printed)
    assert read_manifest(Path("generated/net")).kernels[0].config == trials[-1]["config"]


def test_explain_shows_a_config_that_can_be_pinned(cli):
    printed = cli("explain", "net.toml", "--target", "aarch64", "-k", FC)
    for part in "float32 [rows, 17]", "window", "--- TIR ---", "fmla":
        assert part in printed
    config = re.search(r"config +(\{.*\})", printed)[1]
    assert "schedule" in tomllib.loads(f"config = {config}")["config"]
    Path("net.toml").write_text(f"{SPEC}config = {config}\n")
    pinned = cli("explain", "net.toml", "--target", "aarch64", "-k", FC, "--brief")
    assert config in pinned
    assert re.search("origin +pinned", pinned)
    assert "TIR" not in pinned


def test_every_target_and_device_is_listed(cli):
    assert {"host", *CPUS, *GPUS} <= set(cli("targets").split())
    printed = cli("devices")
    assert "qemu-aarch64" in printed
    assert re.search(r"^cpu, or a part of its name +opencl +\S", printed, re.M)


@pytest.mark.parametrize(
    ("arguments", "part"),
    [
        ("build absent.toml", "absent.toml: cannot read"),
        ("build net.toml --target arm", "unknown target 'arm'"),
        ("build net.toml --records absent", "cannot read the tuning records"),
        ("explain net.toml -k dww", "did you mean dw?"),
        ("verify .", "not a built library"),
        ("tune net.toml --size cols=3", "one of rows"),
        ("tune net.toml --size rows=2000000000", "at most 2147483647 elements"),
        ("tune net.toml --device gpu", "accepted: cpu"),
        ("tune net.toml --records net.toml", "not a file of tuning records"),
        ("tune net.toml --records absent/file", "cannot write the tuning records"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_nothing(cli, arguments, part):
    (line,) = cli(*arguments.split(), status=2).splitlines()
    assert part in line
    assert {path.name: path.read_text() for path in Path().iterdir()} == {"net.toml": SPEC}


@pytest.mark.parametrize("line", ["bais = true", "config = { m0 = 999 }"])
def test_a_bad_spec_leaves_the_output_as_it_was(cli, library, line):
    def contents():
        return {path: path.read_bytes() for path in library.rglob("*") if path.is_file()}

    before = contents()
    Path("net.toml").write_text(SPEC + line)
    message = cli("build", "net.toml", "-o", library, status=2)
    assert FC in message
    assert "accepted" in message
    assert contents() == before
