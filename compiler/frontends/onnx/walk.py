"""Goes through a graph's nodes, and into functions and the branches that constants choose."""

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple, Self

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, TensorProto

from tilewright.errors import Error
from tilewright.frontends.models import MAX_NODES, Missing, quoted
from tilewright.frontends.onnx import catalog, converter
from tilewright.frontends.onnx.budget import FACTOR, Budget, Exhausted
from tilewright.frontends.onnx.tensors import Storage
from tilewright.graph import Label, Value, constant

MAX_DEPTH = 32
"""Of functions and branches within each other."""
_MOST_SHOWN = 300  # characters of a reason

Attributes = Mapping[str, AttributeProto]


class Lost(NamedTuple):
    """Stands for a tensor that cannot be computed, so that the rest can still be checked."""

    reason: str = ""
    """To report if it is used. Without one, the cause has been reported already."""


Entry = Value | Lost | None
"""None is an optional input that was left out."""


@dataclass(frozen=True)
class Scope:
    entries: ChainMap[str, Entry]
    opset: int
    arguments: Attributes = field(default_factory=dict)
    """The attributes of the function that this is in."""
    callers: tuple[NodeProto, ...] = ()
    """The nodes that it is inside, outermost first."""

    @classmethod
    def outermost(cls, names: Iterable[str], inputs: Mapping[str, Value], opset: int) -> Self:
        return cls(ChainMap({name: inputs.get(name, Lost()) for name in names}), opset)

    def define(self, name: str, entry: Entry) -> None:
        if name in self.entries.maps[0]:
            raise Error(f"tensor {quoted(str(name))} is defined twice")
        self.entries[name] = entry


class Walk:
    def __init__(
        self, functions: Iterable[FunctionProto], storage: Storage, budget: Budget, missing: Missing
    ) -> None:
        self._functions = {(f.domain, f.name, f.overload): f for f in functions}
        self._storage, self._budget, self._missing = storage, budget, missing
        self._count = 0

    def graph(self, graph: GraphProto, scope: Scope) -> None:
        for tensor in graph.initializer:
            if tensor.data_type == TensorProto.STRING:
                scope.define(tensor.name, Lost("a tensor of strings"))
            else:
                scope.define(tensor.name, value := constant(self._storage.read(tensor)))
                self._budget.make([value])
        for sparse in graph.sparse_initializer:
            scope.define(sparse.values.name, Lost("a sparse initializer"))
        self._nodes(graph.node, scope)

    def look_up(self, name: str, scope: Scope) -> Entry:
        if name and name not in scope.entries:
            raise Error(f"tensor {quoted(str(name))} is used but never defined")
        entry = scope.entries[name] if name else None
        if isinstance(entry, Lost) and entry.reason:
            self._missing.add(entry.reason, str(name))
            return Lost()
        return entry

    def _nodes(self, nodes: Sequence[NodeProto], scope: Scope) -> None:
        self._count += len(nodes)
        if self._count > MAX_NODES or len(scope.callers) > MAX_DEPTH:
            accepted = f"{MAX_NODES} operators in all, and {MAX_DEPTH} levels"
            raise Exhausted(f"its functions and branches are too large; accepted: {accepted}")
        for node in _in_order(nodes):
            results = self._node(node, [self.look_up(name, scope) for name in node.input], scope)
            self._budget.make(result for result in results if isinstance(result, Value))
            for place, name in enumerate(node.output):
                unread = Lost(f"{_title(node)}: output {place + 1}")
                result = results[place] if place < len(results) else unread
                if name:
                    scope.define(name, result or unread)
                if name and not scope.callers and isinstance(result, Value):
                    _label(result, str(name))

    def _node(self, node: NodeProto, inputs: list[Entry], scope: Scope) -> Sequence[Entry]:
        attributes = dict(_resolved(node, scope.arguments))
        try:
            if function := self._functions.get((node.domain, node.op_type, node.overload)):
                self._budget.spend(FACTOR * function.ByteSize())
                known = {*function.attribute, *(item.name for item in function.attribute_proto)}
                faults = [f"attribute {quoted(str(a))}" for a in attributes if a not in known]
                if not faults:
                    return self._function(function, node, inputs, attributes, scope)
            elif node.domain not in catalog.DOMAINS or node.op_type not in catalog.SUPPORTED:
                faults = [""]
            else:
                schema = catalog.schema(node.op_type, scope.opset)
                faults = list(schema.faults(node, attributes))
                if not faults:
                    return self._operator(
                        schema, node, inputs, {**schema.defaults, **attributes}, scope
                    )
        except Exhausted:
            raise
        except (Error, ValueError, TypeError, IndexError, ArithmeticError) as error:
            faults = [str(error)]  # NumPy and Python have their own words for bad shapes and axes
        return self._refuse(node, faults, scope)

    def _refuse(self, node: NodeProto, faults: Iterable[str], scope: Scope) -> list[Entry]:
        outermost = (*scope.callers, node)[0]
        within = f", within {_title(outermost)}" if scope.callers else ""
        for fault in faults:
            reason = " ".join(fault[:_MOST_SHOWN].split())
            where = outermost.name or next(iter(outermost.output), "")
            self._missing.add(f"{_title(node)}{within}{': ' * bool(reason)}{reason}", str(where))
        return [Lost()] * len(node.output)

    def _operator(
        self,
        schema: catalog.Schema,
        node: NodeProto,
        entries: list[Entry],
        attributes: Attributes,
        scope: Scope,
    ) -> Sequence[Entry]:
        if convert := catalog.CONVERTERS.get(node.op_type):
            keys = {name: self._storage.attribute(item) for name, item in attributes.items()}
            if faults := list(converter.refused_attributes(convert, keys)):
                return self._refuse(node, faults, scope)
        inputs = [entry for entry in entries if not isinstance(entry, Lost)]
        if len(inputs) < len(entries):
            return [Lost()] * len(node.output)
        schema.check_types(inputs)
        if node.op_type == "If":
            return self._branch(node, inputs[0], attributes, scope)
        if not convert:
            function = schema.function(node, inputs, attributes)
            return self._function(function, node, entries, attributes, scope)
        given = [value for value in inputs if value]
        if not all(map(self._budget.is_fixed, given)):
            places = converter.constant_inputs(convert, len(inputs))
            given = [value for p in places if (value := inputs[p]) and value.data is not None]
        self._budget.read(given)
        return converter.call(convert, inputs, keys, scope.opset, len(node.output))

    def _branch(
        self, node: NodeProto, condition: Value | None, attributes: Attributes, scope: Scope
    ) -> list[Entry]:
        if condition is None or condition.data is None:
            raise Error("its condition is known only at run time; accepted: a constant")
        graph = attributes["then_branch" if condition.data.item() else "else_branch"].g
        inner = replace(scope, entries=scope.entries.new_child(), callers=(*scope.callers, node))
        self.graph(graph, inner)
        return [self.look_up(info.name, inner) for info in graph.output]

    def _function(
        self,
        function: FunctionProto,
        node: NodeProto,
        inputs: list[Entry],
        attributes: Attributes,
        scope: Scope,
    ) -> list[Entry]:
        if len(inputs) > len(function.input):
            raise Error(f"{len(inputs)} inputs")
        entries = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        arguments = {**{item.name: item for item in function.attribute_proto}, **attributes}
        opset = catalog.opset_of(function.opset_import, scope.opset)
        inner = Scope(ChainMap(entries), opset, arguments, (*scope.callers, node))
        self._nodes(function.node, inner)
        pairs = zip(function.output, node.output, strict=False)
        return [self.look_up(own, inner) if name else None for own, name in pairs]


def _label(value: Value, name: str) -> None:
    if value.operator and value.label is None:
        object.__setattr__(value, "label", Label(name))  # a copy would be computed twice


def _title(node: NodeProto) -> str:
    domain = "" if node.domain in catalog.DOMAINS else f"{node.domain!s}."
    return quoted(f"{domain}{node.op_type!s}").strip('"')


def _resolved(node: NodeProto, arguments: Attributes) -> Iterator[tuple[str, AttributeProto]]:
    for attribute in node.attribute:
        if not attribute.ref_attr_name:
            yield attribute.name, attribute
        elif attribute.ref_attr_name in arguments:
            yield attribute.name, arguments[attribute.ref_attr_name]


def _in_order(nodes: Sequence[NodeProto]) -> list[NodeProto]:
    """ONNX asks for sorted nodes, but some tools append new ones, which runtimes allow."""
    makers = {name: place for place, node in enumerate(nodes) for name in node.output if name}
    needs = {
        place: [makers[name] for name in _names_read(node) if name in makers]
        for place, node in enumerate(nodes)
    }
    if all(source < place for place, sources in needs.items() for source in sources):
        return list(nodes)
    try:
        return [nodes[place] for place in TopologicalSorter(needs).static_order()]
    except CycleError:
        raise Error("the model's nodes form a cycle") from None


def _names_read(node: NodeProto) -> Iterator[str]:
    yield from node.input
    for attribute in node.attribute:
        if attribute.HasField("g"):
            yield from (info.name for info in attribute.g.output)
            for inner in attribute.g.node:
                yield from _names_read(inner)
