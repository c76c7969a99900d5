"""Turns a formula back into TIR, on scalars or on vectors."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from functools import reduce

from tvm import ir, tirx

from tilewright.schedules.analysis import Factor
from tilewright.schedules.analysis.access import Access, Counter, Index, Int, Term
from tilewright.schedules.analysis.indices import COMPARISONS
from tilewright.schedules.analysis.inline import BINARY, UNARY
from tilewright.schedules.analysis.loops import independent_parts, with_counters
from tilewright.schedules.analysis.recursion import Recursive, each, result_of
from tilewright.schedules.builder.backend import broadcast, element_type, lane_count, vector_type
from tilewright.schedules.builder.ir_builder import IRBuilder

_LOGIC = ("and", "or", "not")
# A condition is written out at each use, so a chain of them can double in size at every step. One
# with more logical operations than this, which no single operator has, is computed once instead.
_MAX_UNBOUND_LOGIC = 8


def scalar(term: Term, dtype: str, leaf: Callable[[Term], Int] | None = None) -> ir.Expr:
    """An integer formula or condition, as one expression in `dtype`. `leaf` is as below."""
    if term.op == "variable":
        return term.value.astype(dtype)
    if term.op == "counter":
        return term.value.position.astype(dtype)
    if term.op == "const":
        return tirx.const(term.value, "bool" if term.dtype == "bool" else dtype)
    if term.op in ("axis", "read") and leaf:
        return tirx.const(0, dtype) + leaf(term)
    args = [scalar(arg, dtype, leaf) for arg in term.args]
    if term.op == "cast":
        return args[0].astype(dtype)
    return (BINARY | UNARY | {"select": tirx.Select})[term.op](*args)


def evaluate(
    ib: IRBuilder,
    formula: Term,
    leaf: Callable[[Term], ir.Expr],
    known: Mapping[Term, ir.Expr],
    is_shared: Callable[[Term], bool] = lambda gather: False,
) -> ir.Expr:
    """A formula on vectors. `leaf` gives reads and axes. What every lane shares stays scalar.

    `is_shared` says whether all lanes have the same computed offset in a gather.
    A bool is a byte in memory and in the result, and the back end's kind of condition in between.
    """
    evaluator = _Evaluator(ib, leaf, is_shared, dict(known), _constant_addends(formula))
    # An element that is only moved keeps its bits, whatever type arithmetic would be done in.
    is_moved = formula.op in ("read", "look_up", "gather")
    return result_of(evaluator.stored(formula) if is_moved else evaluator.number(formula))


class _Evaluator:
    def __init__(
        self,
        ib: IRBuilder,
        leaf: Callable[[Term], ir.Expr],
        is_shared: Callable[[Term], bool],
        values: dict[Term, ir.Expr],
        addends: Sequence[Term] = (),
    ) -> None:
        self._addends, self._is_shared = addends, is_shared
        self._ib, self._backend, self._leaf, self._values = ib, ib.backend, leaf, values
        self._unbound: dict[Term, int] = {}
        """How many logical operations each condition's expression has, counted as a tree."""
        self._results: dict[Term, list[ir.Expr]] = {}
        """The final accumulators of each loop that has been built."""

    def number(self, term: Term, dtype: str = "uint8") -> Recursive[ir.Expr]:
        """The term's value, with 1 and 0 of `dtype` for a condition."""
        value = yield self._value(term)
        return self._digit(value, dtype) if term.dtype == "bool" else value

    def stored(self, term: Term) -> Recursive[ir.Expr]:
        if term.op == "look_up":
            return self._backend.look_up(self._ib, term.value, (yield self._value(term.args[0])))
        if term.op == "gather":
            return (yield self._gather(term))
        if term.op == "result":
            if (loop := term.args[0]) not in self._results:
                self._results[loop] = yield self._loop(loop)
            return self._results[loop][term.value]
        if term.op == "counter":
            return term.value.position
        return term.value if term.op == "variable" else self._leaf(term)

    def _gather(self, term: Term) -> Recursive[ir.Expr]:
        """Where the lanes share the computed offset, it is a read like any other."""
        (computed, regular), table = term.args, term.value
        offset = yield self._value(computed)
        if lane_count(offset) > 1 and self._is_shared(term):
            offset = self._ib.pick([(offset, 0)])
        if lane_count(offset) == 1:
            access = Access(table.memory, Index.of(regular).plus(offset))
            return self._leaf(Term("read", term.dtype, value=access))
        start = yield self._value(regular)
        if lane_count(start) == 1:  # so that gathers a constant apart share their lanes' addresses
            return self._backend.look_up(self._ib, table, offset, start)
        offset = self._operate("add", computed.dtype, offset, start)
        return self._backend.look_up(self._ib, table, self._ib.bind(offset))

    def _loop(self, term: Term) -> Recursive[list[ir.Expr]]:
        """Each lane has accumulators of its own, and takes the loop's points in order."""
        ib, loop = self._ib, term.value
        extents, initial, updated = loop.parts(term)
        stops = yield each(map(self._value, extents))
        starts = yield each(map(self.number, initial))
        yield each(map(self._value, independent_parts(term)))
        positions = (
            Term("axis", "int32", value=a) for a in sorted(term.axes(), key=lambda a: a.name)
        )
        lanes = max((lane_count(self._leaf(position)) for position in positions), default=1)
        registers = [ib.register(vector_type(element_type(start), lanes)) for start in starts]

        def assign(values: Sequence[ir.Expr]) -> None:
            for register, value in zip(registers, values, strict=True):
                register.set(value if lanes > 1 else ib.pick([(value, 0)]))

        assign(starts)
        with ExitStack() as nest:
            counters = {}
            for axis, stop in zip(loop.axes, [self._longest(s) for s in stops], strict=True):
                position = nest.enter_context(ib.loop("k", 0, stop))
                counters[axis] = Counter(ib.index(position), axis.range)
            body = _Evaluator(ib, self._leaf, self._is_shared, dict(self._values))
            body._results |= self._results
            for accumulator, register in zip(loop.accumulators, registers, strict=True):
                value = register.get()
                body._values[accumulator] = (
                    self._truth(value) if accumulator.dtype == "bool" else value
                )
            assign((yield each(map(body.number, with_counters(updated, counters)))))
        return [register.get() for register in registers]

    def _seldom(self, condition: Term, rare: Term, usual: Term) -> Recursive[ir.Expr]:
        """Both values must follow from what the condition reads, so that the branch loads nothing
        that later code would use."""
        ib = self._ib
        holds, value = yield each(map(self._value, (condition, usual)))
        result = ib.register(vector_type("float32", lane_count(value)))
        result.set(value)
        with ib.when(self._backend.any_lane(ib, self._digit(holds, "int32"))):
            branch = _Evaluator(ib, self._leaf, self._is_shared, dict(self._values))
            result.set(
                self._operate("select", "float32", holds, (yield branch._value(rare)), value)
            )
        return result.get()

    def _longest(self, extents: ir.Expr) -> Int:
        if isinstance(extents, tirx.IntImm):
            return max(int(extents), 0)
        lanes = (self._ib.pick([(extents, lane)]) for lane in range(lane_count(extents)))
        longest = reduce(lambda a, b: self._ib.bind(tirx.Max(a, b)), lanes)
        return self._backend.cast(longest, self._backend.index_dtype)

    def _value(self, term: Term) -> Recursive[ir.Expr]:
        if term not in self._values:
            result = yield self._compute(term, self._backend.arithmetic_type(term.dtype))
            if term.op in _LOGIC:
                self._unbound[term] = 1 + sum(self._unbound.get(arg, 0) for arg in term.args)
                if self._unbound[term] > _MAX_UNBOUND_LOGIC:
                    result, self._unbound[term] = self._truth(self._digit(result, "uint8")), 0
            # Conditions and constants stay in place, where a back end can see what they are.
            in_place = term.dtype == "bool" or term.op == "const"
            self._values[term] = result if in_place else self._ib.bind(result)
        return self._values[term]

    def _compute(self, term: Term, dtype: str) -> Recursive[ir.Expr]:
        ib, backend = self._ib, self._backend
        if term.op == "const":
            return backend.constant(term.value, dtype)
        if term.op in ("look_up", "gather", "result") or not term.args:
            stored = yield self.stored(term)
            return self._truth(stored) if dtype == "bool" else backend.cast(stored, dtype)
        if term.op == "seldom":
            return (yield self._seldom(*term.args))
        if clamped := _clamped(term):
            x, offset, low, high = clamped
            if x.op == "rounding_shift":
                total, shift = yield each(map(self._value, x.args))
                return backend.narrow_shifted(ib, total, shift, offset, low, high, dtype)
            return backend.narrow(ib, (yield self._value(x)), offset, low, high, dtype)
        if halves := _widening(term):
            factors = yield each(map(self._value, halves))
            if (lanes := max(map(lane_count, factors))) > 1:
                return backend.widening_product(ib, *(broadcast(x, lanes) for x in factors))
        if fused := _fusable(term):
            *factors, addend = yield each(map(self._value, fused))
            lanes = max(map(lane_count, [*factors, addend]))
            if fused[2] in self._addends:
                numbers = [other.value for other in self._addends]
                addend = backend.fresh_constant(ib, fused[2].value, numbers, dtype, lanes)
            operands = *factors, addend
            return backend.multiply_add(*(broadcast(operand, lanes) for operand in operands))
        first, *others = term.args
        if term.op == "initial":
            return (yield self._value(first))
        if term.op == "rounded":
            value = yield self._value(first)
            if dtype == term.dtype:
                return backend.fence(value)
            return backend.cast(ib.bind(backend.cast(value, term.dtype)), dtype)
        if term.op == "cast" and dtype == "bool":
            return self._truth((yield self.number(first)))
        if term.op == "cast":
            return backend.cast((yield self.number(first, dtype)), dtype)
        if term.op in _LOGIC:
            return self._operate(term.op, dtype, *(yield each(map(self._value, term.args))))
        leading = self._value(first) if term.op == "select" else self.number(first)
        args = yield each([leading, *map(self.number, others)])
        if dtype == "bool" and term.op not in COMPARISONS:
            return self._truth(self._operate(term.op, "uint8", *args))
        return self._operate(term.op, dtype, *args)

    def _operate(self, op: str, dtype: str, *args: ir.Expr) -> ir.Expr:
        lanes, backend = max(map(lane_count, args)), self._backend
        if op == "select" and lane_count(args[0]) == 1:
            return backend.choose(args[0], broadcast(args[1], lanes), broadcast(args[2], lanes))
        return backend.operate(self._ib, op, dtype, [broadcast(arg, lanes) for arg in args])

    def _digit(self, condition: ir.Expr, dtype: str) -> ir.Expr:
        digits = self._backend.constant(1, dtype), self._backend.constant(0, dtype)
        return self._ib.bind(self._operate("select", dtype, condition, *digits))

    def _truth(self, x: ir.Expr) -> ir.Expr:
        zero = self._backend.constant(0, element_type(x))
        return self._operate("ne", "bool", self._ib.bind(x), zero)


def widened(ib: IRBuilder, factor: Factor, dtype: str, value: ir.Expr) -> ir.Expr:
    """Stored elements of a factor, less its zero point, in `dtype`."""
    wide = ib.backend.cast(value, dtype)
    return wide - tirx.const(factor.zero_point, dtype) if factor.zero_point else wide


def _fusable(term: Term) -> tuple[Term, ...]:
    """a, b and c, if this is `a * b + c` in floats."""
    if term.op == "add" and term.dtype.startswith("float"):
        for product, addend in term.args, term.args[::-1]:
            if product.op == "mul":
                return (*product.args, addend)
    return ()


def has_polynomial(formula: Term) -> bool:
    return bool(_constant_addends(formula))


def _constant_addends(formula: Term) -> list[Term]:
    """Those of its multiply-adds, if it has enough for a polynomial."""
    addends = (fused[2] for fused in map(_fusable, formula.nodes()) if fused)
    constants = [addend for addend in addends if addend.op == "const"]
    return constants if len(constants) > 2 else []


def _widening(term: Term) -> list[Term]:
    """The factors in int16, if this is an int32 product of such."""
    if (term.op, term.dtype) != ("mul", "int32"):
        return []
    factors = []
    for arg in term.args:
        if arg.op == "cast" and arg.args[0].dtype == "int16":
            factors.append(arg.args[0])
        elif arg.op == "const" and -(2**15) <= arg.value < 2**15:
            factors.append(Term("const", "int16", value=arg.value))
    return factors if len(factors) == 2 else []


def _clamped(term: Term) -> tuple[Term, int, int, int] | None:
    """x, offset, low and high, if this is `min(max(x + offset, low), high)` cast to 8 bits."""
    if term.op != "cast" or term.dtype not in ("int8", "uint8") or term.args[0].dtype != "int32":
        return None
    inner, constants = term.args[0], {}
    for op in "min", "max", "add":
        if inner.op == op and inner.args[1].op == "const":
            inner, constants[op] = inner.args[0], inner.args[1].value
    if "min" not in constants or "max" not in constants:
        return None
    return inner, constants.get("add", 0), constants["max"], constants["min"]
