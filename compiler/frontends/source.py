"""Picks the reader for a source."""

import re
import tomllib
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from importlib import import_module
from os import PathLike
from pathlib import Path

from tilewright.errors import Error
from tilewright.frontends.data import read_inputs
from tilewright.frontends.frames import with_frames
from tilewright.frontends.spec import read_spec
from tilewright.frontends.state import check_state, with_state
from tilewright.ir import Graph, Module, TensorType
from tilewright.ir.module import Precision
from tilewright.options import NO_OPTIONS, Frames, ModelOptions, Shapes
from tilewright.refusals import bad_value, shown

Source = str | PathLike[str] | Mapping[str, object]
"""The path of a model or a TOML spec, or a spec's tables as Python objects."""

MAX_SPEC_BYTES = 4 << 20  # holds 200,000 per-channel scales, and parses in about a second

_MODEL_FORMATS = ("onnx", "tflite")
_PRECISIONS = ("float32", "float16")
_MOST_SHOWN = 100  # characters of a line


def read_module(source: Source, options: ModelOptions) -> Module:
    dtype = str(options.precision).lower()
    if options.precision is not None and dtype not in _PRECISIONS:
        accepted = " or ".join(_PRECISIONS)
        raise Error(bad_value("--precision", options.precision, accepted, _PRECISIONS))
    if options.data is not None and dtype != "float16":
        raise Error("--data shows which layers to keep in float32, so it needs --precision float16")
    module = read_source(source, options.inputs, options)
    if options.frames:
        module = _framed(module, options.frames)
    if options.precision is None:
        return module
    if module.graph is None:
        raise Error("--precision is for .onnx and .tflite models; a spec gives each kernel's dtype")
    ports = [TensorType(name, v.shape, v.dtype).record() for name, v in module.graph.inputs.items()]
    runs = [] if options.data is None else read_inputs(options.data, ports)
    return replace(module, precision=Precision(dtype, runs))


def _framed(module: Module, frames: Frames) -> Module:
    graphs = {name: entry for name, entry in module.entries.items() if isinstance(entry, Graph)}
    names = [name for graph in graphs.values() for name in graph.inputs]
    for name in frames:
        if name not in names:
            accepted = f"an input of a model: {', '.join(map(shown, names)) or 'there is none'}"
            raise Error(bad_value("--frame", name, accepted, names))
    framed = {name: with_frames(graph, frames) for name, graph in graphs.items()}
    return replace(module, entries={**module.entries, **framed})


def read_source(
    source: Source, shapes: Shapes | None = None, options: ModelOptions = NO_OPTIONS
) -> Module:
    if not isinstance(source, str | PathLike | Mapping):
        raise Error(f"a source is a path or a mapping, not {type(source).__name__}")
    kind = "" if isinstance(source, Mapping) else Path(source).suffix.lower().lstrip(".")
    if shapes and kind not in _MODEL_FORMATS:
        raise Error("input shapes are for .onnx and .tflite models; a spec gives its own")
    if (options.ranges or options.fixed or options.state) and kind not in _MODEL_FORMATS:
        raise Error(
            "--range, --fix and --state are for .onnx and .tflite models; a spec gives its own"
        )
    if isinstance(source, Mapping):
        return read_spec(source)
    path = Path(source)
    try:
        if kind in _MODEL_FORMATS:
            graph = _reader(kind)(path, shapes or {}, options.ranges, options.fixed)
            graph = with_state(graph, options.state or {})
            check_state({"run": graph})
            for text in graph.warnings:
                warnings.warn(text, stacklevel=2)
            return Module.of_graph(path.stem, graph, path)
        return read_spec(_load_toml(path), default_name=path.stem)
    except Error as error:
        raise Error(f"{path}: {error}") from None


def _reader(kind: str) -> Callable[..., Graph]:
    """It needs the package of that name, which an extra installs."""
    try:
        import_module(kind)
        return getattr(import_module(f"tilewright.frontends.{kind}"), f"read_{kind}")
    except ImportError as error:
        advice = f"run: pip install 'tilewright[{kind}]'"
        raise Error(f"reading .{kind} files needs the {kind} package ({error}); {advice}") from None


def _load_toml(path: Path) -> dict[str, object]:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_SPEC_BYTES + 1)
        if len(data) > MAX_SPEC_BYTES:
            raise Error(f"the file is too large; accepted: at most {MAX_SPEC_BYTES >> 20} MiB")
        return tomllib.loads(text := data.decode("utf-8-sig"))
    except OSError as error:
        raise Error(f"cannot read the spec: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise Error(f"byte {error.start} is not UTF-8; save the spec as UTF-8 text") from None
    except (ValueError, RecursionError) as error:
        raise Error(f"not valid TOML: {error}{_faulty_line(text, error)}") from None


def _faulty_line(text: str, error: Exception) -> str:
    """Escaped, so that a no-break space or a curly quote pasted from a page shows."""
    if place := re.search(r"at line (\d+), column \d+\)$", str(error)):
        line = text.split("\n")[int(place[1]) - 1].removesuffix("\r")
        return f"; the line reads {line[:_MOST_SHOWN]!a}"
    return ""
