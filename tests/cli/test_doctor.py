import re

import pytest

from tilewright.cli import main
from tilewright.measure.simulator import qemu
from tilewright.measure.simulator.gpu import mesa


def doctor(capsys, status):
    with pytest.raises(SystemExit, match=f"^{status}$"):
        main(["doctor"])
    printed = capsys.readouterr().out
    return printed, dict(re.findall(r"^(.+?) +(ok|missing) ", printed, re.M))


@pytest.mark.slow
def test_the_tests_own_machine_is_ready(capsys):
    printed, states = doctor(capsys, 0)
    assert {state for part, state in states.items() if part != "adb"} == {"ok"}
    assert printed.endswith("Ready to build.\n")


def test_it_says_how_to_get_what_is_missing(capsys, tmp_path, monkeypatch):
    for module in "onnx", "tflite", "distributed":
        (tmp_path / f"{module}.py").write_text(f"raise ImportError(\"No module named '{module}'\")")
    (tmp_path / "tvm.py").write_text("raise OSError('libtvm.so is damaged')")
    for variable in "PATH", "PYTHONPATH", "OCL_ICD_VENDORS":
        monkeypatch.setenv(variable, str(tmp_path))
    monkeypatch.setattr(mesa, "mesa_folder", lambda: tmp_path / "mesa")
    monkeypatch.setattr(qemu, "qemu_file", lambda: tmp_path / "qemu")
    printed, states = doctor(capsys, 1)
    assert [part for part, state in states.items() if state == "ok"] == ["C compiler"]
    for remedy in (
        "[onnx]",
        "[tflite]",
        "pocl",
        "qemu-user",
        "llvm-19",
        "openssh",
        "install adb",
        "fetch-mesa",
    ):
        assert remedy in printed
    assert printed.endswith("TVM: OSError: libtvm.so is damaged\nNothing can be built.\n")
