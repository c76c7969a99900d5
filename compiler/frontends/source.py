"""Picks the reader for a source."""

import tomllib
from collections.abc import Mapping
from os import PathLike
from pathlib import Path

from tilewright.errors import Error
from tilewright.frontends.spec import read_spec
from tilewright.graph import Graph

Source = str | PathLike[str] | Mapping[str, object]
"""The path of a TOML spec, or the same tables as Python objects."""

MAX_SPEC_BYTES = 4 << 20  # holds 200,000 per-channel scales, and parses in about a second


def read_source(source: Source) -> Graph:
    if isinstance(source, Mapping):
        return read_spec(source, default_name="kernels")
    if not isinstance(source, str | PathLike):
        raise Error(f"a source is a path or a mapping, not {type(source).__name__}")
    path = Path(source)
    try:
        return read_spec(_load_toml(path), default_name=path.stem)
    except Error as error:
        raise Error(f"{path}: {error}") from None


def _load_toml(path: Path) -> dict[str, object]:
    if path.suffix.lower() in (".onnx", ".tflite"):
        raise Error("whole models are not supported; accepted: a TOML spec that lists kernels")
    try:
        with path.open("rb") as file:
            data = file.read(MAX_SPEC_BYTES + 1)
        if len(data) > MAX_SPEC_BYTES:
            raise Error(f"the file is too large; accepted: at most {MAX_SPEC_BYTES >> 20} MiB")
        return tomllib.loads(data.decode("utf-8-sig"))
    except OSError as error:
        raise Error(f"cannot read the spec: {error.strerror}") from None
    except UnicodeDecodeError as error:
        raise Error(f"byte {error.start} is not UTF-8; save the spec as UTF-8 text") from None
    except (ValueError, RecursionError) as error:
        raise Error(f"not valid TOML: {error}") from None
