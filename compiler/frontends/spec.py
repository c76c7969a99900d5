"""Reads a spec: a library name, and a table for each kernel or each model."""

from collections.abc import Mapping
from pathlib import Path

from tilewright.artifact.sizes import Bounds
from tilewright.errors import Error
from tilewright.frontends.model_tables import read_models
from tilewright.frontends.tables import (
    MAX_NAME_LENGTH,
    NAME,
    check_name,
    lower_keys,
    refuse_other_keys,
)
from tilewright.ir import Config, Module, Node
from tilewright.ir.fields import checked_bounds, ranged
from tilewright.ir.operator import REGISTRY
from tilewright.ops import Operator
from tilewright.refusals import bad_value, shown

MAX_KERNELS = 4096

_NODE_KEYS = ("op", "strided", "config", "ranges")


def read_spec(
    spec: Mapping[str, object], path: Path | None = None, precision: str | None = None
) -> Module:
    """`path` is the file that it was read from, if any."""
    top = lower_keys(spec)
    refuse_other_keys(top, ["name", "kernels", "models"])
    name, kernels = top.get("name", path.stem if path else "kernels"), top.get("kernels")
    if not isinstance(name, str) or ("name" in top and not 0 < len(name) <= MAX_NAME_LENGTH):
        raise Error(bad_value("name", name, NAME))
    if "models" in top:
        if "kernels" in top:
            raise Error("a library holds kernels or models, not both; give each kind its own spec")
        folder = path.parent if path else Path()
        return read_models(name, top["models"], folder, precision)
    if precision is not None:
        raise Error("--precision is for .onnx and .tflite models; a spec gives each kernel's dtype")
    if not isinstance(kernels, Mapping) or not kernels:
        raise Error("the spec has no kernels; give each one a table headed [kernels.NAME]")
    if len(kernels) > MAX_KERNELS:
        raise Error(f"the spec has {len(kernels)} kernels; accepted: at most {MAX_KERNELS}")
    nodes = []
    for kernel, table in kernels.items():
        try:
            nodes.append(_node(kernel, table))
        except Error as error:
            raise Error(f"kernel {shown(kernel)}: {error}") from None
    return Module(name, {node.name: node for node in nodes})


def _node(name: object, table: object) -> Node:
    name = check_name("a kernel", name)
    if isinstance(table, Operator):
        return Node(name, table)
    if not isinstance(table, Mapping):
        raise Error(f"{shown(table)} is not a table; head each kernel with [kernels.NAME]")
    keys = lower_keys(table)
    ranges = _ranges(keys.get("ranges", {}))
    with ranged(ranges):
        operator = _operator(keys)
    for size in ranges.keys() - operator.size_names():
        accepted = ", ".join(operator.size_names()) or "none, since its sizes are all fixed"
        raise Error(f"ranges has {shown(size)}, which is no run-time size; accepted: {accepted}")
    strided = _strided(operator, keys.get("strided", []))
    return Node(name, operator, strided, _pinned(keys.get("config", {})))


def _ranges(given: object) -> dict[str, Bounds]:
    if not isinstance(given, Mapping):
        raise Error(bad_value("ranges", given, "a table such as { tokens = [1, 256] }"))
    return {name: checked_bounds(f"ranges.{name}", pair) for name, pair in given.items()}


def _operator(keys: Mapping[str, object]) -> Operator:
    accepted = f"{', '.join(sorted(REGISTRY))}, or one of yours, with --plugin"
    if "op" not in keys:
        raise Error(f"op is missing; accepted: {accepted}")
    kind = REGISTRY.get(str(keys["op"]).lower())
    if kind is None:
        raise Error(bad_value("op", keys["op"], accepted, list(REGISTRY)))
    own = kind.key_names()
    refuse_other_keys(keys, [*own, *_NODE_KEYS])
    return kind(**{key: _lower_table(keys[key]) for key in own if key in keys})


def _strided(operator: Operator, value: object) -> frozenset[str]:
    tensors = [tensor.name for tensor in operator.tensors() if not tensor.on_host]
    accepted = f"a list of this kernel's tensors: {', '.join(tensors)}"
    if not isinstance(value, list | tuple | set | frozenset):
        raise Error(bad_value("strided", value, accepted))
    for name in value:
        if str(name).lower() not in tensors:
            raise Error(bad_value("strided", value, accepted, tensors, misspelt=name))
    return frozenset(name.lower() for name in value)


def _pinned(value: object) -> Config:
    if not isinstance(value, Mapping):
        raise Error(bad_value("config", value, "a table of schedule settings, such as { m0 = 4 }"))
    pinned: Config = {}
    for key, setting in lower_keys(value).items():
        if not isinstance(setting, int | str):
            raise Error(bad_value(f"config.{key}", setting, "an integer, true, false or a word"))
        pinned[key] = setting.lower() if isinstance(setting, str) else setting
    return pinned


def _lower_table(value: object, depth: int = 4) -> object:
    """Lower-cases the keys of nested tables, to a `depth` that no operator's keys reach."""
    if not isinstance(value, Mapping) or not depth:
        return value
    return {k: _lower_table(v, depth - 1) for k, v in lower_keys(value).items()}
