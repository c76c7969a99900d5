"""A file's entries: its first subgraph, and its signatures."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import TypeVar

from tilewright.errors import Error
from tilewright.frontends.models import quoted
from tilewright.frontends.tflite.file import Model, Signature, Tensor, decode
from tilewright.ir import Graph

T = TypeVar("T")


@dataclass(frozen=True)
class Entry:
    model: Model
    signature: Signature | None = None
    """It has names of its own for the subgraph's inputs and outputs."""

    def aliases(self) -> dict[str, str]:
        """An input's tensor, for each name that an option may call it by."""
        own = {tensor.name: tensor.name for tensor in self.model.inputs}
        return own | _names(self.signature.inputs if self.signature else {}, self.model.inputs)

    def own_options(self, given: Mapping[str, T]) -> dict[str, T]:
        """Those for its inputs, by the tensors' names."""
        return {tensor: given[name] for name, tensor in self.aliases().items() if name in given}

    def renamed(self, graph: Graph) -> Graph:
        if self.signature is None:
            return graph
        inputs = _names(self.signature.inputs, self.model.inputs)
        outputs = _names(self.signature.outputs, self.model.outputs)
        if sorted(inputs.values()) != sorted(tensor.name for tensor in self.model.inputs):
            raise Error("its inputs are not those of its subgraph")
        if not outputs or len(outputs) < len(self.signature.outputs):
            raise Error("its outputs are not those of its subgraph")
        if "" in (*inputs, *outputs):
            raise Error("an input or an output has no name")
        return replace(
            graph,
            inputs={n: graph.inputs[own] for n, own in inputs.items() if own in graph.inputs}
            | {name: value for name, value in graph.inputs.items() if name in graph.state},
            outputs={name: graph.outputs[own] for name, own in outputs.items()}
            | {name: v for name, v in graph.outputs.items() if name in graph.state.values()},
            encodings={n: graph.encodings[t] for n, t in inputs.items() if t in graph.encodings},
        )


def entries(content: bytes, only: str | None) -> dict[str, Entry]:
    """`run` is always the first subgraph, even if a signature has that name."""
    subgraph = cache(lambda number: decode(content, number))
    signatures = subgraph(0).signatures
    names = list(dict.fromkeys(["run", *filter(None, signatures)]))
    if only is not None and only not in names:
        raise Error(
            f"it has no signature {quoted(only)}; accepted: {', '.join(map(quoted, names))}"
        )
    if only is None and not any(signature.subgraph for signature in signatures.values()):
        only = "run"
    return {
        name: Entry(subgraph(signatures[name].subgraph), signatures[name])
        if name != "run"
        else Entry(subgraph(0))
        for name in (names if only is None else [only])
    }


def _names(ports: Mapping[str, int], tensors: list[Tensor]) -> dict[str, str]:
    by_index = {tensor.index: tensor.name for tensor in tensors}
    return {name: by_index[index] for name, index in ports.items() if index in by_index}
