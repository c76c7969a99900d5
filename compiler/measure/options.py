"""What a user may ask of `verify`, `bench` and `tune`."""

import re
from collections.abc import Iterable, Mapping, Sequence
from math import prod
from numbers import Integral
from typing import TypeVar

from tilewright.artifact.manifest import ModelRecord
from tilewright.errors import Error
from tilewright.ir import Node
from tilewright.ir.fields import MAX_SIZE
from tilewright.measure.verify.kernels import timed_sizes
from tilewright.refusals import bad_value, shown

Named = TypeVar("Named", Node, ModelRecord)
Sizes = Mapping[str, int] | Sequence[str]
"""Values for run-time sizes, by name or as the command line's NAME=N."""


def check_count(option: str, count: object, most: int) -> None:
    if count is not None and not (isinstance(count, Integral) and 1 <= int(count) <= most):
        raise Error(bad_value(option, count, f"an integer from 1 to {most}"))


def select_kernels(nodes: Sequence[Named], names: Sequence[str]) -> list[Named]:
    known = [*dict.fromkeys(node.name for node in nodes)]
    for name in names:
        if name not in known:
            raise Error(bad_value("--kernel", name, ", ".join(known), known))
    return [node for node in nodes if not names or node.name in names]


def read_sizes(nodes: Sequence[Node], given: Sizes) -> dict[str, int]:
    sizes = named_sizes([name for node in nodes for name in node.operator.size_names()], given, 1)
    for node in nodes:
        _check_sizes(node, sizes)
    return sizes


def named_sizes(names: Iterable[str], given: Sizes, least: int = 0) -> dict[str, int]:
    known, sizes = list(dict.fromkeys(names)), {}
    for option in [f"{k}={n}" for k, n in given.items()] if isinstance(given, Mapping) else given:
        match = re.fullmatch(r"\s*(\w+)\s*=\s*([0-9]{1,10})\s*", option)
        if not match or match[1] not in known or int(match[2]) < least:
            accepted = f"NAME=N, with N from {least} and NAME one of {', '.join(known)}"
            nothing = "nothing, as there is no run-time size"
            raise Error(bad_value("--size", option, accepted if known else nothing))
        sizes[match[1]] = int(match[2])
    return sizes


def _check_sizes(node: Node, given: Mapping[str, int]) -> None:
    operator = node.operator
    for name in given.keys() & operator.size_names():
        if (valid := operator.sample_sizes(given[name])[name]) != given[name]:
            accepted = f"one that kernel {shown(node.name)} takes, such as {name}={valid}"
            raise Error(bad_value("--size", f"{name}={given[name]}", accepted))
    sizes = timed_sizes(operator, given)
    for tensor in operator.tensors():
        if prod(tensor.resolve(sizes)) > MAX_SIZE:
            raise Error(
                f"kernel {shown(node.name)}: --size gives {tensor.name} the shape "
                f"{list(tensor.resolve(sizes))}; accepted: at most {MAX_SIZE} elements"
            )
