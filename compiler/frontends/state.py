"""Reads `--state`: the outputs that are inputs of the next run."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from tilewright.errors import Error
from tilewright.frontends.models import MAX_NAME, quoted
from tilewright.ir import Graph, Value
from tilewright.ir.conditions import Precondition, differ, equal_sizes
from tilewright.ops import Concat
from tilewright.refusals import bad_value

MAX_STARS = 3
"""In a pattern, which keeps matching quick."""


def with_state(graphs: Mapping[str, Graph], patterns: Mapping[str, str]) -> dict[str, Graph]:
    """A pair's input or its output may be missing from a graph, since another entry may have it."""
    for source, result in patterns.items():
        _check_pattern(source, result)
        if not any(_pairs(graph, source, result) for graph in graphs.values()):
            inputs = _listed(name for graph in graphs.values() for name in graph.inputs)
            outputs = _listed(name for graph in graphs.values() for name in graph.outputs)
            raise Error(
                f"state {quoted(f'{source}={result}')} matches nothing; "
                f"the inputs are {inputs}, and the outputs {outputs}"
            )
    return {name: _with_state(graph, patterns) for name, graph in graphs.items()}


def _pairs(graph: Graph, source: str, result: str) -> dict[str, str]:
    written = {name: output for output, name in _renamed(graph.outputs, result, source)}
    return dict(_renamed(graph.inputs, source, result)) | written


def _with_state(graph: Graph, patterns: Mapping[str, str]) -> Graph:
    state = dict(graph.state)
    for source, result in patterns.items():
        for name, output in _pairs(graph, source, result).items():
            if state.setdefault(name, output) != output:
                raise Error(f"state {quoted(name)} is given two outputs")
    if len({*state.values()}) < len(state):
        raise Error("an output is given as the state of two inputs")
    needs = [
        need
        for name, output in state.items()
        if name in graph.inputs and output in graph.outputs and name not in graph.state
        for need in _conditions(name, graph.inputs[name], graph.outputs[output])
    ]
    return replace(graph, state=state, assumed=(*graph.assumed, *needs)) if state else graph


def check_state(graphs: Sequence[Graph]) -> None:
    """Each variable must be an input of some entry, and an output of some entry."""
    read = {name for graph in graphs for name in graph.state if name in graph.inputs}
    written = {name for g in graphs for name, output in g.state.items() if output in g.outputs}
    for graph in graphs:
        for name, output in graph.state.items():
            if name not in read:
                accepted = _listed(name for each in graphs for name in each.inputs)
                raise Error(
                    f"there is no input {quoted(name)} for that state; accepted: {accepted}"
                )
            if name not in written:
                accepted = _listed(name for each in graphs for name in each.outputs)
                raise Error(
                    f"there is no output {quoted(output)} for that state; accepted: {accepted}"
                )


def _check_pattern(source: object, result: object) -> None:
    if not isinstance(source, str) or not isinstance(result, str):
        raise Error(bad_value("state", {source: result}, "the names of an input and of an output"))
    if not source.count("*") == result.count("*") <= MAX_STARS:
        accepted = f"as many * in both names, and at most {MAX_STARS}"
        raise Error(bad_value("state", f"{source}={result}", accepted))


def _renamed(names: Iterable[str], pattern: str, other: str) -> Iterator[tuple[str, str]]:
    """The names that match `pattern`, each with what `other` is for the same `*`s."""
    expression = re.compile("(.*?)".join(map(re.escape, pattern.split("*"))), re.DOTALL)
    for name in names:
        if (name == pattern or len(name) <= MAX_NAME) and (match := expression.fullmatch(name)):
            pieces = zip(other.split("*"), [*match.groups(), ""], strict=True)
            yield name, "".join(fixed + star for fixed, star in pieces)


def _conditions(name: str, old: Value, new: Value) -> list[Precondition]:
    joined = new.operator if new.inputs[:1] == (old,) else None
    if isinstance(joined, Concat) and not isinstance(old.shape[joined.position], int):
        return []
    if (old.dtype, len(old.shape)) != (new.dtype, len(new.shape)) or any(
        map(differ, old.shape, new.shape)
    ):
        was, given = (f"{value.dtype} {list(value.shape)}" for value in (old, new))
        accepted = "the same, or the input with rows appended along a size that has a --range"
        raise Error(f"state {quoted(name)} is {was}, and its output {given}; accepted: {accepted}")
    return equal_sizes(new.shape, old.shape)


def _listed(names: Iterable[str], most: int = 8) -> str:
    distinct = [*dict.fromkeys(names)]
    return ", ".join([*map(quoted, distinct[:most]), *["..."] * (len(distinct) > most)]) or "none"
