"""Rewrites an OpenCL kernel's accesses to buffers as a few pointers with constant offsets.

```text
for k in K:                                     offset = 4 * (row * K)      # unsigned, in bytes
    x = a[row * K + k * 4]                      for k in K:
    y = a[row * K + k * 4 + 2 * K]      ->          p = (char *)a + offset
                                                    x = p[0];  y = p[8 * K]
                                                    offset += 16
```

A signed index costs a 64-bit extension, shift and addition for each access, and shifts and products
run at a quarter of Mali's rate. Offsets are computed modulo 2^32, so only the last value must fit.
"""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from itertools import count

import tvm_ffi
from tvm import ir, tirx

from tilewright.artifact.images import IMAGES
from tilewright.codegen.ranges import INT_MAX, Ranges, is_index
from tilewright.schedules.builder.ir_builder import sequence
from tilewright.schedules.opencl.alignment import Alignment

_MAX_CONSTANT = 1 << 30  # a larger one stays in the offset, where it may wrap around

_OPERATIONS = (tirx.Add, tirx.Sub, tirx.Mul, tirx.Min, tirx.Max, tirx.BitwiseAnd, tirx.RShift)
_TESTS = (tirx.LT, tirx.LE, tirx.GT, tirx.GE, tirx.EQ, tirx.And)
_IF_THEN_ELSE = tirx.if_then_else(ir.Var("condition", "bool"), 0, 1).op


@dataclass(frozen=True)
class _Atom:
    """A value that is not a sum of multiples of others."""

    key: Hashable
    value: ir.Expr = field(compare=False)
    depth: int = field(compare=False)
    """The loops around the innermost of its variables."""


_Form = dict[_Atom | None, int]
"""A sum of multiples of atoms. None has the constant term."""

_Terms = tuple[tuple[_Atom, int], ...]


class _Unstable(Exception):
    """An index reads memory or divides by a variable, so it cannot be computed elsewhere."""


@dataclass
class _Loop:
    node: tirx.For
    before: list[tirx.Stmt] = field(default_factory=list)
    steps: list[tirx.Stmt] = field(default_factory=list)
    """What ends each iteration."""
    after: list[tirx.Stmt] = field(default_factory=list)
    offsets: dict[Hashable, ir.Expr] = field(default_factory=dict)
    guards: dict[_Atom, ir.Var] = field(default_factory=dict)

    def carry(self, register: ir.Var, step: int, is_outermost: bool) -> None:
        """An inner loop puts the offset back, so that one register serves the whole nest."""

        def moved(iterations: ir.Expr) -> list[tirx.Stmt]:
            distance = _sum([(_Atom(None, iterations, 0), step)], 0)
            is_still = isinstance(distance, tirx.IntImm) and distance.value == 0
            total = tirx.BufferLoad(register, [0]) + distance
            return [] if is_still else [tirx.BufferStore(register, total, [0])]

        first, count = self.node.min, tirx.max(self.node.extent, 0)
        self.before += moved(first)
        self.steps += moved(tirx.const(1, "int32"))
        self.after += [] if is_outermost else moved(0 - first - count)


def share_addresses(function: tirx.PrimFunc, ranges: Ranges, in_bytes: bool) -> tirx.PrimFunc:
    """Offsets are `in_bytes` if no buffer reaches 2^31 of those. Else they count elements."""
    rewriter = _Rewriter(function, ranges, in_bytes)
    body = rewriter.block(function.body)
    return function.with_body(sequence([*rewriter.declarations, *body]))


class _Rewriter:
    def __init__(self, function: tirx.PrimFunc, ranges: Ranges, in_bytes: bool) -> None:
        self._ranges, self._in_bytes, self._alignment = ranges, in_bytes, Alignment()
        self._parameters, self._serial = {v.name for v in function.params}, count()
        self.declarations: list[tirx.Stmt] = []
        self._sources: dict[str, ir.Var] = {}
        """For each view of a buffer, the parameter that it is a view of."""
        self._units: dict[tuple[str, int], ir.Var] = {}
        self._forms: dict[str, _Form] = {}
        self._depths: dict[str, int] = {}
        self._loops: list[_Loop] = []
        self._views: dict[Hashable, ir.Var] = {}
        """The pointers that are in scope."""
        self._statements: list[tirx.Stmt] = []

    def block(self, body: tirx.Stmt) -> list[tirx.Stmt]:
        outer, self._statements = self._statements, []
        views, self._views = self._views, dict(self._views)
        for statement in _flattened(body):
            is_loop = isinstance(statement, tirx.For)
            rewritten = self._loop(statement) if is_loop else [self._statement(statement)]
            self._statements += rewritten
        block, self._statements, self._views = self._statements, outer, views
        return block

    def _statement(self, node: tirx.Stmt) -> tirx.Stmt:
        # Guarded stores keep their pointers outside, where their neighbours share them.
        if isinstance(node, tirx.IfThenElse) and not _is_guarded_store(node):
            cases = (node.then_case, node.else_case)
            branches = (None if case is None else sequence(self.block(case)) for case in cases)
            return tirx.IfThenElse(node.condition, *branches)
        if isinstance(node, tirx.DeclBuffer):
            if isinstance(node.data, ir.Var) and node.data.name in self._parameters:
                self._sources[node.buffer.name] = node.data
            return node
        if isinstance(node, tirx.Bind) and is_index(node.var):
            self._depths[node.var.name] = len(self._loops)
            if form := self._expanded(node.value, 1):
                self._forms[node.var.name] = form
            self._alignment.define(node.var, node.value)
        callbacks = [(ir.TensorLoad, self._load), (tirx.BufferStore, self._store)]
        callbacks += [(ir.Call, self._call)] * bool(self._loops)
        return tvm_ffi.structural_map(node, callbacks)

    def _loop(self, node: tirx.For) -> list[tirx.Stmt]:
        """No pointer stays in registers through a loop, nor any of the parts of an earlier sum."""
        self._loops.append(loop := _Loop(node))
        self._depths[node.loop_var.name] = len(self._loops)
        self._views.clear()
        body = sequence([*self.block(node.body), *loop.steps])
        self._loops.pop()
        self._forms.clear()
        rewritten = tirx.For(node.loop_var, node.min, node.extent, node.kind, body)
        return [*loop.before, rewritten, *loop.after]

    def _load(self, load: ir.TensorLoad) -> ir.Expr:
        place = self._place(load.source, load.indices[0])
        return tirx.BufferLoad(*place) if place else load

    def _store(self, store: tirx.BufferStore) -> tirx.Stmt:
        place = self._place(store.buffer, store.indices[0])
        return tirx.BufferStore(place[0], store.value, place[1]) if place else store

    def _call(self, call: ir.Call) -> ir.Expr:
        """Within a loop. A texel's index is carried like an offset."""
        if not (call.args and isinstance(name := call.args[0], ir.StringImm)):
            return self._guarded(call)
        if name.value.removeprefix("read_") not in IMAGES:
            return call
        try:
            terms, constant = self._split(call.args[-1], 1)
        except _Unstable:
            return call
        index = _typed(self._offset(terms, 0) + _unsigned(constant), is_signed=True)
        return tirx.call_pure_extern(str(call.ty.dtype), name.value, call.args[1], index)

    def _guarded(self, call: ir.Call) -> ir.Expr:
        """A guard that is the same in every iteration is tested once, before the loop."""
        if not call.op.same_as(_IF_THEN_ELSE) or isinstance(call.args[0], ir.Var | tirx.IntImm):
            return call
        loop, (condition, *cases) = self._loops[-1], call.args
        try:
            guard = self._atom(condition)
        except _Unstable:
            return call
        if guard.depth == len(self._loops):
            return call
        if guard not in loop.guards:
            loop.guards[guard] = ir.Var(self._name("guard"), "bool")
            loop.before.append(tirx.Bind(loop.guards[guard], condition))
        return tirx.if_then_else(loop.guards[guard], *cases)

    def _place(self, buffer: ir.Var, index: ir.Expr) -> tuple[ir.Var, list[int]] | None:
        """A view from a shared pointer, and a constant index in it."""
        if (source := self._sources.get(buffer.name)) is None:
            return None
        dtype = buffer.ty.dtype.dtype
        bits = 8 if self._in_bytes else min(dtype.bits, source.ty.element_type.dtype.bits)
        scale = dtype.bits * dtype.lanes // bits
        try:
            terms, constant = self._split(index, scale)
        except _Unstable:
            return None
        steps = constant // scale if abs(constant) < _MAX_CONSTANT else 0
        # Wherever the access is made, the offset and the steps add up to less than 2^31.
        is_signed = steps > max(self._ranges.of(index)[0], 0)
        key = source.name, str(dtype), terms, constant - steps * scale, is_signed
        if key not in self._views:
            offset = self._offset(terms, constant - steps * scale)
            unit = tirx.BufferLoad(self._unit(source, bits), [_typed(offset, is_signed)])
            self._views[key] = self._buffer(str(dtype))
            self._statements.append(tirx.DeclBuffer(self._views[key], data=tirx.address_of(unit)))
        return self._views[key], [steps]

    def _split(self, index: ir.Expr, scale: int) -> tuple[_Terms, int]:
        """`index` times `scale`, as its terms in a fixed order and its constant."""
        form = self._rejoined(self._form(index, scale))
        terms = ((atom, c) for atom, c in form.items() if atom and c)
        return tuple(sorted(terms, key=lambda term: str(term[0].key))), form.get(None, 0)

    def _offset(self, terms: _Terms, constant: int) -> ir.Expr:
        """What loops leave alone is added up before them, and their counters' parts are carried."""
        if not self._loops:
            return _sum(terms, constant)
        counters = [self._atom(loop.node.loop_var) for loop in self._loops]
        others = [t for t in terms if t[0].depth == len(counters) and t[0] != counters[-1]]
        carried, offsets = {t[0]: t[1] for t in terms if t not in others}, self._loops[-1].offsets
        if (key := (*carried.items(), constant)) not in offsets:
            home = max((atom.depth for atom in carried if atom not in counters), default=0)
            steps = [carried.pop(counter, 0) for counter in counters[home:]]
            register = self._buffer("uint32", "local", 1)
            start = tirx.BufferStore(register, _sum(carried.items(), constant), [0])
            self._loops[home].before += tirx.AllocBuffer(register), start
            for loop, step in zip(self._loops[home:], steps, strict=True):
                loop.carry(register, step, is_outermost=loop is self._loops[home])
            offsets[key] = tirx.BufferLoad(register, [0])
        return offsets[key] + _sum(others, 0)

    def _rejoined(self, form: _Form) -> _Form:
        """With `x` for each `x / d * d + x % d`: unravelled coordinates often add up again."""
        for atom, coefficient in form.items():
            if atom and coefficient and isinstance(atom.value, tirx.Mod):
                x, divisor = atom.value.a, atom.value.b
                quotient = self._atom(tirx.Div(x, divisor))
                if form.get(quotient) == coefficient * divisor.value:
                    rest = {a: c for a, c in form.items() if a not in (atom, quotient)}
                    return self._rejoined(_added(rest, self._form(x, coefficient)))
        return form

    def _form(self, value: ir.Expr, scale: int) -> _Form:
        """`value` times `scale`."""
        if isinstance(value, tirx.IntImm):
            return {None: value.value * scale}
        if isinstance(value, ir.Var) and value.name in self._forms:
            return {atom: c * scale for atom, c in self._forms[value.name].items()}
        return self._expanded(value, scale) or {self._atom(value): scale}

    def _expanded(self, value: ir.Expr, scale: int) -> _Form | None:
        """None unless the value is linear in its operands, and those can be computed anywhere."""
        try:
            return self._linear(value, scale)
        except _Unstable:
            return None

    def _linear(self, value: ir.Expr, scale: int) -> _Form | None:
        if isinstance(value, tirx.Add | tirx.Sub):
            sign = 1 if isinstance(value, tirx.Add) else -1
            return _added(self._form(value.a, scale), self._form(value.b, scale * sign))
        if isinstance(value, tirx.Mul) and isinstance(value.a, tirx.IntImm):
            return self._form(value.b, scale * value.a.value)
        if not isinstance(by := getattr(value, "b", None), tirx.IntImm) or by.value == 0:
            return None
        if isinstance(value, tirx.Mul):
            return self._form(value.a, scale * by.value)
        if isinstance(value, tirx.Mod):
            least, greatest = self._ranges.of(value.a)
            is_whole = 0 <= least <= greatest < by.value
            return self._form(value.a, scale) if is_whole else {self._atom(value): scale}
        if not isinstance(value, tirx.Div | tirx.RShift):
            return None
        divisor = by.value if isinstance(value, tirx.Div) else 1 << by.value
        if self._ranges.of(value) == (0, 0):
            return {None: 0}
        whole = self._form(value.a, 1)
        if all(coefficient % divisor == 0 for coefficient in whole.values()):
            return {atom: coefficient // divisor * scale for atom, coefficient in whole.items()}
        if scale % divisor == 0 and self._alignment.of(value.a) % divisor == 0:
            return {atom: coefficient * (scale // divisor) for atom, coefficient in whole.items()}
        return {self._atom(value): scale}

    def _atom(self, value: ir.Expr) -> _Atom:
        if isinstance(value, tirx.IntImm):
            return _Atom(value.value, value, 0)
        if isinstance(value, ir.Var) and is_index(value):
            return _Atom(value.name, value, self._depths.get(value.name, 0))
        is_division = isinstance(value, tirx.Div | tirx.Mod) and isinstance(value.b, tirx.IntImm)
        if not (is_division or isinstance(value, _OPERATIONS + _TESTS)):
            raise _Unstable
        a, b = self._atom(value.a), self._atom(value.b)
        return _Atom((type(value).__name__, a.key, b.key), value, max(a.depth, b.depth))

    def _unit(self, source: ir.Var, bits: int) -> ir.Var:
        """A view of a parameter, in the elements that offsets count."""
        if (source.name, bits) not in self._units:
            self._units[source.name, bits] = view = self._buffer(f"uint{bits}")
            self.declarations.append(tirx.DeclBuffer(view, data=source))
        return self._units[source.name, bits]

    def _buffer(self, dtype: str, scope: str = "global", size: int = INT_MAX) -> ir.Var:
        name = self._name("offset" if scope == "local" else "view")
        return tirx.decl_buffer((size,), dtype, name, scope=scope, data_alignment=1, layout=None)

    def _name(self, stem: str) -> str:
        return f"{stem}{next(self._serial)}_"


def _flattened(body: tirx.Stmt) -> Iterator[tirx.Stmt]:
    for statement in body.seq if isinstance(body, tirx.SeqStmt) else [body]:
        yield from _flattened(statement) if isinstance(statement, tirx.SeqStmt) else [statement]


def _is_guarded_store(node: tirx.IfThenElse) -> bool:
    return node.else_case is None and isinstance(node.then_case, tirx.BufferStore | tirx.Evaluate)


def _added(a: _Form, b: _Form) -> _Form:
    return {atom: a.get(atom, 0) + b.get(atom, 0) for atom in a | b}


def _unsigned(number: int) -> ir.Expr:
    return tirx.const(number % 2**32, "uint32")


def _typed(offset: ir.Expr, is_signed: bool) -> ir.Expr:
    return offset.astype("int32") if is_signed else offset


def _sum(terms: Iterable[tuple[_Atom, int]], constant: int) -> ir.Expr:
    total = _unsigned(constant)
    for atom, coefficient in terms:
        if isinstance(atom.value, tirx.IntImm):
            # It wraps here, since TVM cannot print an unsigned 0 less a constant.
            total += _unsigned(atom.value.value * coefficient)
        else:
            term = atom.value.astype("uint32") * _unsigned(abs(coefficient))
            total = total + term if coefficient >= 0 else tirx.Sub(total, term)
    return total
