"""Reads one model file, and applies the user's options to each of its entries."""

import json
import warnings
from collections.abc import Mapping
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from tilewright.errors import Error
from tilewright.frontends.data import read_inputs
from tilewright.frontends.frames import with_frames
from tilewright.frontends.state import with_state
from tilewright.ir import Graph, Module, TensorType
from tilewright.ir.fields import FLOATS
from tilewright.ir.graph import Origin
from tilewright.ir.module import Precision
from tilewright.options import Frames, ModelOptions
from tilewright.refusals import bad_value, shown

FORMATS = (".onnx", ".tflite")


def check_precision(options: ModelOptions) -> None:
    dtype = str(options.precision).lower()
    if options.precision is not None and dtype not in FLOATS:
        accepted = ", ".join(FLOATS)
        raise Error(bad_value("--precision", options.precision, accepted, FLOATS))
    if options.data is not None and dtype != "float16":
        raise Error("--data shows which layers to keep in float32, so it needs --precision float16")


def read_model(path: Path, options: ModelOptions, entry: str | None = None) -> Module:
    """All of its entries, or only the one that is named. `--data` is for the first."""
    try:
        graphs = with_state(_graphs(path, options, entry), options.state or {})
    except Error as error:
        raise Error(f"{path}: {error}") from None
    graphs = _framed(graphs, options.frames or {})
    table = _table(options) | ({"signature": entry} if entry else {})
    graphs = {n: replace(g, origin=Origin(path, g.data_files, table)) for n, g in graphs.items()}
    for text in (text for graph in graphs.values() for text in graph.warnings):
        warnings.warn(text, stacklevel=2)
    precisions = {}
    if options.precision is not None:
        precisions = dict.fromkeys(graphs, Precision(options.precision.lower()))
    if options.data is not None:
        name, first = next(iter(graphs.items()))
        ports = [TensorType(key, v.shape, v.dtype) for key, v in first.inputs.items()]
        precisions[name] = replace(precisions[name], runs=read_inputs(options.data, ports))
    return Module(path.stem, {**graphs}, precisions)


def _table(options: ModelOptions) -> dict[str, Any]:
    """Those that change what is read, once they have been found valid."""

    def plain(value: object) -> object:
        return dict(value) if isinstance(value, Mapping) else np.asarray(value).tolist()

    keys = "inputs", "ranges", "fixed", "state", "frames"
    given = {key: getattr(options, key) for key in keys if getattr(options, key)}
    return dict(json.loads(json.dumps(given, default=plain)))


def _graphs(path: Path, options: ModelOptions, entry: str | None) -> dict[str, Graph]:
    arguments = path, options.inputs or {}, options.ranges, options.fixed
    if path.suffix.lower() == ".tflite":
        return _reader("tflite").read_signatures(*arguments, only=entry)
    if entry not in (None, "run"):
        raise Error("only a .tflite file has signatures")
    return {"run": _reader("onnx").read_onnx(*arguments)}


def _reader(kind: str) -> ModuleType:
    """It needs the package of that name, which an extra installs."""
    try:
        import_module(kind)
        return import_module(f"tilewright.frontends.{kind}")
    except ImportError as error:
        advice = f"run: pip install 'tilewright[{kind}]'"
        raise Error(f"reading .{kind} files needs the {kind} package ({error}); {advice}") from None


def _framed(graphs: dict[str, Graph], frames: Frames) -> dict[str, Graph]:
    names = [name for graph in graphs.values() for name in graph.inputs]
    for name in frames:
        if name not in names:
            accepted = f"an input of a model: {', '.join(map(shown, names)) or 'there is none'}"
            raise Error(bad_value("--frame", name, accepted, names))
    return {name: with_frames(graph, frames) if frames else graph for name, graph in graphs.items()}
