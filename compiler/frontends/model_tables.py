"""Reads a spec's `[models.NAME]` tables, each of which becomes an entry of one library."""

from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path

from tilewright.errors import Error
from tilewright.frontends.model_files import FORMATS, check_precision, read_model
from tilewright.frontends.tables import check_name, lower_keys, refuse_other_keys
from tilewright.ir import Module
from tilewright.ir.module import Precision
from tilewright.options import ModelOptions
from tilewright.refusals import bad_value, shown

MAX_MODELS = 64

_TABLES = {
    "inputs": "{ image = [1, 3, 224, 224] }",
    "ranges": "{ tokens = [1, 256] }",
    "fixed": "{ sr = 16000 }",
    "state": '{ "past.*" = "present.*" }',
    "frames": '{ image = "nv12,1280x720" }',
}
"""The keys whose values are tables, each with an example."""
_KEYS = ("file", "signature", *_TABLES, "precision", "data")


def read_models(name: str, tables: object, folder: Path, precision: str | None) -> Module:
    """Paths start at `folder`. `precision` is for the models that give none."""
    if not isinstance(tables, Mapping) or not tables:
        raise Error("the spec has no models; give each one a table headed [models.NAME]")
    if len(tables) > MAX_MODELS:
        raise Error(f"the spec has {len(tables)} models; accepted: at most {MAX_MODELS}")
    entries, precisions = {}, dict[str, Precision]()
    for entry, table in tables.items():
        try:
            check_name("a model", entry)
            path, options, signature = _model(table, folder, precision)
            module = read_model(path, options, signature)
        except Error as error:
            raise Error(f"model {shown(entry)}: {error}") from None
        assert module.graph is not None
        files = {path, *module.data_files, *filter(None, [_path(options.data)])}
        entries[entry] = replace(module.graph, data_files=frozenset(files))
        precisions |= (
            dict.fromkeys([entry], module.precisions[signature]) if options.precision else {}
        )
    return Module(name, {**entries}, precisions=precisions)


def _model(table: object, folder: Path, precision: str | None) -> tuple[Path, ModelOptions, str]:
    if not isinstance(table, Mapping):
        raise Error(f"{shown(table)} is not a table; head each model with [models.NAME]")
    keys = lower_keys(table)
    refuse_other_keys(keys, _KEYS)
    path, signature = _path(keys.get("file")), keys.get("signature", "run")
    if path is None or path.suffix.lower() not in FORMATS:
        accepted = "the path of an .onnx or .tflite file, from the spec's folder"
        if "file" not in keys:
            raise Error(f"file is missing; accepted: {accepted}")
        raise Error(bad_value("file", keys["file"], accepted))
    if not isinstance(signature, str):
        raise Error(bad_value("signature", signature, "the name of one of the file's signatures"))
    given = {key: _table(key, keys[key]) for key in _TABLES if key in keys}
    data = keys.get("data")
    if data_path := _path(data):
        data = folder / data_path
    elif data is not None and not isinstance(data, Mapping):
        raise Error(bad_value("data", data, "the path of an .npz file, from the spec's folder"))
    options = ModelOptions(precision=keys.get("precision", precision), data=data, **given)  # type: ignore[arg-type]
    check_precision(options)
    return folder / path, options, signature


def _table(key: str, value: object) -> dict[str, object]:
    """TOML takes a name with dots for tables within each other, unless it is quoted."""
    if not isinstance(value, Mapping) or not all(isinstance(name, str) for name in value):
        raise Error(bad_value(key, value, f"a table such as {_TABLES[key]}"))
    if key != "frames" and any(isinstance(item, Mapping) for item in value.values()):
        raise Error(bad_value(key, value, "a table whose names are in quotes if they have dots"))
    return dict(value)


def _path(value: object) -> Path | None:
    is_path = isinstance(value, str | PathLike) and "\0" not in str(value)
    return Path(str(value)) if is_path else None
