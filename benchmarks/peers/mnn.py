"""MNN, with the converter and the quantizer of its wheel."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.peers import Declined
from benchmarks.peers.emulated import WHEELS, Job
from benchmarks.peers.files import ModelFile
from benchmarks.peers.packages import converted, wheels

NAME = "MNN"
SESSION = "mnn_session"
_MODEL = "model.mnn"


def jobs(file: ModelFile, precision: str) -> Iterator[Job | Declined]:
    def job(folder: Path, method: str = "") -> Job | Declined:
        if not (folder / _MODEL).exists():
            return Declined(f"its {'quantizer' if method else 'converter'} fails on the model")
        options = {"precision": "high" if precision == "float32" else "low"}
        content = (folder / _MODEL).read_bytes()
        return Job(SESSION, content, file.inputs, file.outputs, options, method)

    if precision != "int8":
        yield job(_convert(file.path))
    elif file.original:
        for method in "KL", "ADMM":  # they choose scales for the same kernels
            yield job(_quantize(file, method), f"quantized by {method}")
    elif file.is_tflite:
        yield Declined("its Python binding takes no int8 tensors")
    else:
        yield Declined("its converter fails on quantized ONNX")


def _tool(name: str, *arguments: object) -> list[object]:
    """By the wheel's extension module, as its commands would report their use."""
    path = str(wheels(WHEELS[SESSION]))
    code = f"import sys; sys.path.insert(0, {path!r}); import _tools; _tools.{name}(sys.argv)"
    return [sys.executable, "-c", code, *arguments]


def _convert(path: Path) -> Path:
    options = ["--framework", path.suffix[1:].upper(), "--optimizePrefer", "2"]  # for speed
    options += ["--modelFile", path.absolute(), "--MNNModel", _MODEL, "--bizCode", "m"]
    return converted([WHEELS[SESSION], path], lambda _: _tool("mnnconvert", *options))


def _quantize(file: ModelFile, method: str) -> Path:
    source = _convert(file.original) / _MODEL

    def command(scratch: Path) -> list[object]:
        ((name, runs),) = np.load(file.calibration).items()
        ends = {"inputs": [{"name": name, "shape": runs.shape[1:]}], "outputs": file.outputs}
        for index, run in enumerate(runs):
            (folder := scratch / "runs" / str(index)).mkdir(parents=True)
            run.tofile(folder / f"{name}.txt", sep="\n", format="%.6g")
            (folder / "input.json").write_text(json.dumps(ends))
        config = {"path": str(scratch / "runs"), "input_type": "sequence", **ends}
        config |= {"feature_quantize_method": method, "used_sample_num": len(runs), "batch_size": 1}
        (scratch / "config.json").write_text(json.dumps(config))
        return _tool("mnnquant", source, _MODEL, scratch / "config.json")

    return converted([WHEELS[SESSION], method, file.original, file.calibration], command)
