"""A repeated build only links its sources again, unless something that it read has changed."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from support.onnx_models import Builder
from tvm import te

import tilewright
from tilewright import pipeline
from tilewright.ir.operator import REGISTRY

# Says at the end whether TVM was loaded.
SCRIPT = """
import atexit, sys
from tilewright.cli import main
atexit.register(lambda: print("tvm" in sys.modules))
main()
"""


def build(*options):
    command = [sys.executable, "-c", SCRIPT, "build", "net.onnx", "-o", "out", *options]
    *report, compiled = subprocess.check_output(command, text=True).splitlines()
    files = {path: path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}
    return compiled == "True", report, files


def test_a_repeat_loads_no_compiler_and_follows_every_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    b, ones = Builder(), np.ones((16, 16), "f")
    model = b.model(b.MatMul(b.input(b.floats(1, 16)), ones))
    onnx.save(model, "net.onnx", save_as_external_data=True, location="data", size_threshold=0)
    compiled, *first = build()
    assert compiled
    Path("out").rename("old")
    assert build() == (False, *first)
    compiled, report, files = build("--cc", "gcc")
    assert (compiled, report) == (False, first[0])
    assert b"GCC" in files[Path("out/lib/libnet.a")]
    script = "import sys, tilewright; tilewright.build('net.onnx'); sys.exit('tvm' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)

    Path("data").write_bytes((2 * ones).tobytes())
    assert build()[0]
    assert (tilewright.load("out")["run"](ones[:1]) == 32).all()

    Path("net.tuning.jsonl").touch()
    compiled, report, _ = build()
    assert compiled
    assert any("no records" in line for line in report)


@pytest.fixture
def compiled(tmp_path, monkeypatch):
    """Lists the modules that are compiled, with none of the operators that other tests define."""
    names, build_module = [], pipeline.build_module
    monkeypatch.setattr(
        pipeline, "build_module", lambda *given: names.append(given[0].name) or build_module(*given)
    )
    monkeypatch.delenv("TILEWRIGHT_CACHE_MB")
    monkeypatch.chdir(tmp_path)
    for op, kind in [*REGISTRY.items()]:
        if not str(kind.__module__).startswith("tilewright."):
            monkeypatch.delitem(REGISTRY, op)
    return names


def test_a_repeat_refuses_the_link_that_a_first_build_does(compiled):
    b = Builder()
    model = b.model(b.MatMul(b.input(b.floats(1, 16)), np.ones((16, 16), "f")))
    onnx.save(model, "net.onnx", save_as_external_data=True, location="data", size_threshold=0)
    tilewright.build("net.onnx")
    tilewright.build("net.onnx")
    assert compiled == ["net"]
    Path("data").symlink_to(Path("data").rename("moved"))
    with pytest.raises(tilewright.Error, match="link"):
        tilewright.build("net.onnx")


def test_a_repeat_calls_the_users_functions_again(compiled):
    scale = 2.0

    @tilewright.operator
    def repeated_scale(x):
        return te.compute(x.shape, lambda i: x[i] * scale)

    def result():
        return tilewright.build("net.toml")["k"](np.ones(4, "f"))[0]

    Path("net.toml").write_text('[kernels.k]\nop = "repeated_scale"\ninputs = [[4]]')
    assert (result(), result(), len(compiled)) == (2, 2, 1)
    scale = 3.0
    assert (result(), len(compiled)) == (3, 2)


def test_a_build_that_folded_a_users_reference_is_not_repeated(compiled):
    gain = 5.0  # a mistake, and one that the reference's source does not show

    @tilewright.operator(reference=lambda x: x * gain, onnx="example.RepeatedDouble")
    def repeated_double(x):
        return te.compute(x.shape, lambda i: x[i] * 2.0)

    def result():
        return tilewright.build("net.onnx")["run"](ones)[0]

    b, ones = Builder(), np.ones(4, "f")
    onnx.save(b.model(b.Mul(b.input(ones), b.RepeatedDouble(ones, domain="example"))), "net.onnx")
    assert result() == 5
    gain = 2.0
    assert result() == 2
