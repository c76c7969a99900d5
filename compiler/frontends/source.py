"""Picks the reader for a source."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path

from tilewright.errors import Error
from tilewright.frontends.model_files import FORMATS, check_precision, read_model
from tilewright.frontends.spec import read_spec
from tilewright.frontends.state import check_state
from tilewright.ir import Graph, Module
from tilewright.options import ModelOptions
from tilewright.refusals import bad_value

Source = str | PathLike[str] | Mapping[str, object]
"""The path of a model or a TOML spec, or a spec's tables as Python objects."""

MAX_SPEC_BYTES = 4 << 20  # holds 200,000 per-channel scales, and parses in about a second

_OF_ONE_MODEL = {
    "--range": "ranges",
    "--fix": "fixed",
    "--state": "state",
    "--frame": "frames",
    "--data": "data",
}
_WEIGHTS = ("linked", "file")
_MOST_SHOWN = 100  # characters of a line


def read_module(source: Source, options: ModelOptions) -> Module:
    if not isinstance(source, str | PathLike | Mapping):
        raise Error(f"a source is a path or a mapping, not {type(source).__name__}")
    check_precision(options)
    if options.weights not in (None, *_WEIGHTS):
        raise Error(bad_value("--weights", options.weights, ", ".join(_WEIGHTS), _WEIGHTS))
    if not isinstance(source, Mapping) and Path(source).suffix.lower() in FORMATS:
        module = read_model(Path(source), options)
    else:
        module = _spec_module(source, options)
    check_state([entry for entry in module.entries.values() if isinstance(entry, Graph)])
    if options.weights == "file" and module.nodes:
        raise Error("--weights file is for models; a kernel's weights are its caller's")
    return replace(module, has_weights_file=options.weights == "file")


def read_source(source: Source) -> Module:
    return read_module(source, ModelOptions())


def _spec_module(source: Source, options: ModelOptions) -> Module:
    if options.inputs:
        raise Error("input shapes are for .onnx and .tflite models; a spec gives its own")
    for option, key in _OF_ONE_MODEL.items():
        if getattr(options, key):
            raise Error(
                f"{option} is for .onnx and .tflite models; a spec's table has the key {key}"
            )
    if isinstance(source, Mapping):
        return read_spec(source, precision=options.precision)
    path = Path(source)
    try:
        return read_spec(_load_toml(path), path, options.precision)
    except Error as error:
        raise Error(f"{path}: {error}") from None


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
