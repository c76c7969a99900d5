"""Goes through a graph's nodes, and into functions, branches and loops."""

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from graphlib import CycleError, TopologicalSorter
from itertools import count

from onnx import AttributeProto, FunctionProto, GraphProto, NodeProto, TensorProto

from tilewright.errors import Error
from tilewright.frontends.algebra import cast
from tilewright.frontends.control import LoopLimits
from tilewright.frontends.models import MAX_DEPTH, MAX_NODES, Missing, check_formulas, quoted
from tilewright.frontends.onnx import catalog, contrib, control, converter, microsoft, noise
from tilewright.frontends.onnx.budget import FACTOR, Budget, Exhausted
from tilewright.frontends.onnx.empties import empty_results
from tilewright.frontends.onnx.evaluation import evaluated
from tilewright.frontends.onnx.paths import inner_prefix
from tilewright.frontends.onnx.tensors import Storage
from tilewright.frontends.plugins import custom_results
from tilewright.frontends.widening import in_float32, widened
from tilewright.ir import Label, Value, constant
from tilewright.ir.fields import HALVES
from tilewright.ops.user import custom_node

_MOST_SHOWN = 300  # characters of a reason

Attributes = Mapping[str, AttributeProto]


@dataclass(frozen=True, eq=False)
class Lost:
    """Stands for a tensor that cannot be computed. That is a fault only if an output needs it."""

    reasons: Sequence[str] = ()
    where: str = ""
    """The name of the node or the tensor that the reasons are about."""
    sources: Sequence["Entry"] = field(default=(), repr=False)
    """Its node's inputs, which may be lost too."""
    number: int = field(default_factory=count().__next__)
    """Rises, so that faults can be listed in the model's order."""


class _Refused(Error):
    """Its arguments are all that is wrong with a node."""


class _Unreachable(Error):
    """Its arguments are what a node reads, or its bodies' results. Some of them are lost."""


Entry = Value | Lost | None
"""None is an optional input that was left out."""


@dataclass(frozen=True)
class Scope:
    entries: ChainMap[str, Entry]
    opsets: tuple[int, ...]
    """A node has its meaning in the first of these that accepts it."""
    arguments: Attributes = field(default_factory=dict)
    """The attributes of the function that this is in."""
    callers: tuple[NodeProto, ...] = ()
    """The nodes that it is inside, outermost first."""
    is_wide: bool = False
    """Whether its arithmetic on float16 is done in float32."""
    is_named: bool = True
    """Whether a name stands for one tensor of a run, as it does not in a loop."""
    prefix: str = ""
    """Goes before its tensors' names, to make them unique in the model."""
    iterations: tuple[Value | None, ...] = ()
    """The number of each loop's iteration, outermost first. A Scan has none."""

    def within(self, node: NodeProto, part: str, entries: ChainMap[str, Entry]) -> "Scope":
        """For `part`, a branch or a function, of one of its nodes."""
        prefix = inner_prefix(self.prefix, node, part)
        return replace(self, entries=entries, callers=(*self.callers, node), prefix=prefix)

    def define(self, name: str, entry: Entry) -> None:
        if name in self.entries.maps[0]:
            raise Error(f"tensor {quoted(str(name))} is defined twice")
        self.entries[name] = entry

    def entry(self, name: str) -> Entry:
        if name and name not in self.entries:
            raise Error(f"tensor {quoted(str(name))} is used but never defined")
        return self.entries[name] if name else None


class Walk:
    def __init__(
        self,
        functions: Iterable[FunctionProto],
        storage: Storage,
        budget: Budget,
        missing: Missing,
        loop_limits: LoopLimits,
    ) -> None:
        self._functions = {(f.domain, f.name, f.overload): f for f in functions}
        self._storage, self._budget, self._missing = storage, budget, missing
        self._count, self._loop_limits = 0, loop_limits
        self._seed: Value | None = None
        self._reported: set[Lost] = set()
        self._named: list[tuple[int, Value, str]] = []
        """Results that are yet to be labelled, each with its depth."""

    def graph(self, graph: GraphProto, scope: Scope) -> None:
        for tensor in graph.initializer:
            if tensor.data_type == TensorProto.STRING:
                scope.define(tensor.name, Lost(["a tensor of strings"], str(tensor.name)))
            else:
                scope.define(tensor.name, value := constant(self._storage.read(tensor)))
                self._budget.make([value])
        if not self._seed and isinstance(seed := scope.entries.get(noise.SEED), Value):
            self._seed = seed
        self._nodes(graph.node if scope.callers else needed_nodes(graph), scope)

    def look_up(self, name: str, scope: Scope) -> Entry:
        """An output of the model. If it is lost, all the causes are reported."""
        entry = scope.entry(name)
        pending, causes = [entry], []
        while pending:
            if isinstance(cause := pending.pop(), Lost) and cause not in self._reported:
                self._reported.add(cause)
                causes.append(cause)
                pending += cause.sources
        for lost in sorted(causes, key=lambda lost: lost.number):
            for reason in lost.reasons:
                self._missing.add(reason, lost.where)
        return entry

    def _nodes(self, nodes: Sequence[NodeProto], scope: Scope) -> None:
        self._count += max(len(nodes), 1)
        if self._count > MAX_NODES or len(scope.callers) > MAX_DEPTH:
            accepted = f"{MAX_NODES} operators in all, and {MAX_DEPTH} levels"
            raise Exhausted(f"its functions and branches are too large; accepted: {accepted}")
        for node in _in_order(nodes):
            results = self._node(node, [scope.entry(name) for name in node.input], scope)
            check_formulas(made := [result for result in results if isinstance(result, Value)])
            self._budget.make(made)
            for place, name in enumerate(node.output):
                unread = Lost([f"{_title(node)}: output {place + 1}"], str(name))
                result = results[place] if place < len(results) else unread
                if name:
                    scope.define(name, result or unread)
                # A runtime has its own kernel for a standard function, so that has no tensors.
                if name and scope.is_named and not scope.is_wide and isinstance(result, Value):
                    self._named.append((len(scope.callers), result, f"{scope.prefix}{name!s}"))
            if not scope.callers:  # a value keeps the outermost of its names
                for _, value, name in sorted(self._named, key=lambda named: named[0]):
                    _label(value, name)
                self._named.clear()

    def _node(self, node: NodeProto, inputs: list[Entry], scope: Scope) -> Sequence[Entry]:
        attributes = dict(_resolved(node, scope.arguments))
        faults: Sequence[str] = ()
        for opset in scope.opsets:
            try:
                if custom := custom_node("onnx", _full_name(node)):
                    return custom_results(custom, _present(inputs), self._keys(attributes))
                if function := self._functions.get((node.domain, node.op_type, node.overload)):
                    return self._own_function(function, node, inputs, attributes, scope)
                if node.domain == contrib.DOMAIN and node.op_type in contrib.OPERATORS:
                    function = contrib.function(node, _present(inputs), attributes)
                    return self._definition(function, node, inputs, {}, scope)
                if convert := microsoft.CONVERTERS.get(_full_name(node)):
                    return self._microsoft(convert, node, inputs, attributes)
                return self._operator(node, inputs, attributes, scope, opset)
            except Exhausted:
                raise
            except _Unreachable as error:
                return [Lost(sources=error.args)] * len(node.output)
            except _Refused as error:
                faults = error.args
            except (Error, ValueError, TypeError, IndexError, ArithmeticError) as error:
                faults = [str(error)]  # NumPy and Python have their own words for bad shapes
        values = [entry for entry in inputs if not isinstance(entry, Lost)]
        is_open = len(values) < len(inputs) or any("runtimes disagree" in text for text in faults)
        if not is_open and (found := evaluated(node, values, attributes, opset, self._budget)):
            return found
        return [_refusal(node, faults, inputs, scope)] * len(node.output)

    def _keys(self, attributes: Attributes) -> dict[str, object]:
        return {str(name): self._storage.attribute(item) for name, item in attributes.items()}

    def _definition(
        self,
        function: FunctionProto,
        node: NodeProto,
        inputs: Sequence[Entry],
        attributes: Attributes,
        scope: Scope,
    ) -> list[Entry]:
        """A standard operator in terms of simpler ones, which have an opset of their own."""
        inner = replace(scope, opsets=(catalog.opset_of(function.opset_import),), is_wide=True)
        return self._function(function, node, inputs, attributes, inner)

    def _microsoft(
        self, convert: converter.Converter, node: NodeProto, entries: list[Entry], given: Attributes
    ) -> Sequence[Entry]:
        keys = self._keys(given)
        _check(converter.signature_faults(convert, entries, keys))
        _check(converter.refused_attributes(convert, keys))
        inputs = _present(entries)
        self._spend_on(convert, inputs)
        return converter.call(convert, inputs, keys, opset=1, outputs=len(node.output))

    def _spend_on(self, convert: converter.Converter, inputs: Sequence[Value | None]) -> None:
        """For the constants that a converter reads."""
        read = [value for value in inputs if value]
        if not all(map(self._budget.is_fixed, read)):
            places = converter.constant_inputs(convert, len(inputs))
            read = [value for p in places if (value := inputs[p]) and value.data is not None]
        self._budget.read(read)

    def _operator(
        self, node: NodeProto, entries: list[Entry], given: Attributes, scope: Scope, opset: int
    ) -> Sequence[Entry]:
        if node.domain not in catalog.DOMAINS or node.op_type not in catalog.SUPPORTED:
            self._missing.has_custom_node |= node.domain not in catalog.DOMAINS
            raise _Refused("")
        schema = catalog.schema(node.op_type, opset)
        _check(schema.faults(node, given))
        attributes = {**schema.defaults, **given}
        if convert := catalog.CONVERTERS.get(node.op_type):
            keys = self._keys(attributes)
            _check(converter.refused_attributes(convert, keys))
        inputs = _present(entries)
        if scope.is_wide and not _only_moves_float16(node, inputs):
            inputs = [value and widened(value) for value in inputs]
        dtypes = schema.result_types(inputs)
        if node.op_type in control.CONVERTERS:
            return self._control(node, inputs, attributes, scope, opset)
        if empty := empty_results(schema, node, inputs, attributes):
            return empty
        if not convert:
            function = schema.function(node, inputs, attributes)
            results = self._definition(function, node, inputs, attributes, scope)
            return [
                cast(result, own)
                if (own := dtype or dtypes[0]) and isinstance(result, Value)
                else result
                for result, dtype in zip(results, dtypes, strict=False)
            ]
        if node.op_type in noise.CONVERTERS:
            seed = noise.iteration_seed(self._seed, scope.iterations)
            keys["source"] = seed, f"{scope.prefix}{node.output[0]!a}"
        self._spend_on(convert, inputs)
        call = partial(
            converter.call, convert, attributes=keys, opset=opset, outputs=len(node.output)
        )
        if node.op_type in catalog.COMPOSED and dtypes[0] in HALVES:
            return in_float32(call, inputs, dtypes[0])
        return call(inputs)

    def _control(
        self,
        node: NodeProto,
        inputs: Sequence[Value | None],
        attributes: Attributes,
        scope: Scope,
        opset: int,
    ) -> Sequence[Entry]:
        def read(part: str, given: Sequence[Value]) -> list[Entry]:
            graph = attributes[part].g
            if len(graph.input) != len(given):
                raise Error(f"its {part} has {len(graph.input)} inputs; accepted: {len(given)}")
            arguments: dict[str, Entry] = dict(
                zip((x.name for x in graph.input), given, strict=True)
            )
            inner = scope.within(node, part, scope.entries.new_child(arguments))
            if node.op_type != "If":
                number = given[0] if node.op_type == "Loop" else None
                inner = replace(inner, is_named=False, iterations=(*scope.iterations, number))
            self.graph(graph, inner)
            return [inner.entry(info.name) for info in graph.output]

        def values(part: str, given: Sequence[Value]) -> list[Value]:
            entries = read(part, given)
            found = [entry for entry in entries if isinstance(entry, Value)]
            if len(found) < len(entries):
                raise _Unreachable(*entries)
            return found

        if node.op_type == "If" and inputs[0] and (condition := inputs[0].data) is not None:
            return read("then_branch" if condition.item() else "else_branch", [])
        keys = {
            name: partial(values, name) if item.HasField("g") else self._storage.attribute(item)
            for name, item in attributes.items()
        }
        outer = [entry for entry in scope.entries.values() if isinstance(entry, Value)]
        context = control.Context(outer, opset, self._loop_limits)
        return control.CONVERTERS[node.op_type](context, *inputs, **keys)

    def _own_function(
        self,
        function: FunctionProto,
        node: NodeProto,
        inputs: Sequence[Entry],
        attributes: Attributes,
        scope: Scope,
    ) -> list[Entry]:
        """Its opset should agree with the model's. If not, ONNX Runtime takes the model's."""
        self._budget.spend(FACTOR * function.ByteSize())
        known = {*function.attribute, *(item.name for item in function.attribute_proto)}
        _check(f"attribute {quoted(str(name))}" for name in attributes if name not in known)
        opsets = scope.opsets[0], catalog.opset_of(function.opset_import, scope.opsets[-1])
        scope = replace(scope, opsets=tuple(dict.fromkeys(opsets)))
        return self._function(function, node, inputs, attributes, scope)

    def _function(
        self,
        function: FunctionProto,
        node: NodeProto,
        inputs: Sequence[Entry],
        attributes: Attributes,
        scope: Scope,
    ) -> list[Entry]:
        if len(inputs) > len(function.input):
            raise Error(f"{len(inputs)} inputs")
        entries = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
        arguments = {**{item.name: item for item in function.attribute_proto}, **attributes}
        inner = replace(scope.within(node, node.op_type, ChainMap(entries)), arguments=arguments)
        self._nodes(function.node, inner)
        pairs = zip(function.output, node.output, strict=False)
        return [inner.entry(own) if name else None for own, name in pairs]


def _present(entries: Sequence[Entry]) -> list[Value | None]:
    inputs = [entry for entry in entries if not isinstance(entry, Lost)]
    if len(inputs) < len(entries):
        raise _Unreachable(*entries)
    return inputs


def _check(faults: Iterable[str]) -> None:
    if found := list(faults):
        raise _Refused(*found)


def _refusal(node: NodeProto, faults: Iterable[str], inputs: list[Entry], scope: Scope) -> Lost:
    outermost = (*scope.callers, node)[0]
    title = _title(node) + (f", within {_title(outermost)}" if scope.callers else "")
    texts = (" ".join(fault[:_MOST_SHOWN].split()) for fault in faults)
    where = outermost.name or next(iter(outermost.output), "")
    return Lost([f"{title}: {text}" if text else title for text in texts], str(where), inputs)


def _only_moves_float16(node: NodeProto, inputs: Sequence[Value | None]) -> bool:
    """Then it need not be widened, which keeps tables and caches at their size."""
    return node.op_type in catalog.MOVES and all(v.dtype != "float32" for v in inputs if v)


def _label(value: Value, name: str) -> None:
    if value.operator and value.label is None:
        object.__setattr__(value, "label", Label(name))  # a copy would be computed twice


def _full_name(node: NodeProto) -> str:
    domain = "" if node.domain in catalog.DOMAINS else f"{node.domain!s}."
    return f"{domain}{node.op_type!s}"


def _title(node: NodeProto) -> str:
    return quoted(_full_name(node)).strip('"')


def _resolved(node: NodeProto, arguments: Attributes) -> Iterator[tuple[str, AttributeProto]]:
    for attribute in node.attribute:
        if not attribute.ref_attr_name:
            yield attribute.name, attribute
        elif attribute.ref_attr_name in arguments:
            yield attribute.name, arguments[attribute.ref_attr_name]


def needed_nodes(graph: GraphProto) -> list[NodeProto]:
    """The nodes that the outputs depend on."""
    names, needed = {info.name for info in graph.output}, []
    for node in reversed(_in_order(graph.node)):
        if any(name in names for name in node.output if name):
            names.update(_names_read(node))
            needed.append(node)
    return needed[::-1]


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
