"""Inlines TE stages into one formula, in which no read can leave its tensor.

Vector code computes both sides of an `if_then_else`. So within one, a read that might be outside
its tensor is guarded, and an integer division cannot trap. An index that is computed from data is
clamped to its axis, wherever it is.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import reduce

from tvm import ir, sym, te, tirx

from tilewright.artifact.sizes import lowest
from tilewright.ir.fields import FLOATS, MAX_SIZE
from tilewright.ops.arithmetic.intrinsics import expanded
from tilewright.ops.user.definition import called
from tilewright.schedules.analysis.access import Access, Axis, Index, Int, Table, Term, Use
from tilewright.schedules.analysis.extents import dim_of
from tilewright.schedules.analysis.indices import (
    DIVISIONS,
    as_term,
    can_fail,
    cast,
    clamped,
    constant,
    divided,
    guards_of,
    harmless_divisor,
    identity,
    interval,
    is_guard,
    is_index,
    is_position,
    keeping_inside,
    rests_on_data,
)
from tilewright.schedules.analysis.recursion import Recursive, each, result_of
from tilewright.schedules.analysis.supported import INTEGERS, Unsupported
from tilewright.schedules.analysis.tensors import BoundTensor, ordinal

BINARY = {
    "add": tirx.Add,
    "sub": tirx.Sub,
    "mul": tirx.Mul,
    "div": tirx.Div,
    "mod": tirx.Mod,
    "floordiv": tirx.FloorDiv,
    "floormod": tirx.FloorMod,
    "min": tirx.Min,
    "max": tirx.Max,
    "shl": tirx.LShift,
    "shr": tirx.RShift,
    "bitand": tirx.BitwiseAnd,
    "bitor": tirx.BitwiseOr,
    "bitxor": tirx.BitwiseXor,
    "eq": tirx.EQ,
    "ne": tirx.NE,
    "lt": tirx.LT,
    "le": tirx.LE,
    "gt": tirx.GT,
    "ge": tirx.GE,
    "and": tirx.And,
    "or": tirx.Or,
}
UNARY = {"not": tirx.Not, "bitnot": tirx.BitwiseNot}
NUMBER = tirx.IntImm | tirx.FloatImm
NAMES = {kind: name for name, kind in (BINARY | UNARY).items()}


def static(extent: ir.Expr) -> Int:
    return int(extent) if isinstance(extent, tirx.IntImm) else extent


Scope = dict[ir.Expr, Term]
"""What the variables in scope mean. It also remembers each expression translated."""


class Inliner(ABC):
    """Translates the expressions of one operator, and refuses those that have no `Term`."""

    def __init__(
        self, tensors: Mapping[str, BoundTensor], index_dtype: str, splits: Mapping[int, int]
    ) -> None:
        """`splits` has the store's axes that are to be two, each with the inner one's extent."""
        self._splits = splits
        self.tensors, self.index_dtype = tensors, index_dtype
        self.sliding: list[set[Axis]] = []
        """Sets of axes that share an index of some tensor, as a window's tap and position do."""
        self.borders: dict[str, list[tuple[int, int]]] = {}
        self.uses: list[Use] = []
        self._store_axes: list[Axis] = []
        self._settings: dict[str, ir.Var] = {}
        self._stages: dict[tuple[object, ...], dict[int, Term]] = {}
        self._conditions: list[Term] = []
        """What must hold for the definition to compute the expression at hand."""
        self._coordinates: set[Term] = set()
        """The floats that follow from positions alone."""

    def scope(self, loops: Sequence[tirx.IterVar]) -> tuple[list[Axis], Scope]:
        """The axes of a store. Stores share those that have one name and extent."""
        axes: list[Axis] = []
        known: Scope = {}

        def position(name: str, extent: Int, dtype: str) -> Term:
            alike = (a for a in self._store_axes if (a.name, str(a.extent)) == (name, str(extent)))
            axis = next((a for a in alike if a not in axes), None)
            if axis is None:
                self._store_axes.append(axis := Axis(name, extent))
            axes.append(axis)
            return Term("axis", dtype, value=axis)

        for number, loop in enumerate(loops):
            name, extent, dtype = loop.var.name, static(loop.dom.extent), str(loop.var.ty.dtype)
            if size := self._splits.get(number):
                pair = position(f"{name}_group", extent // size, dtype), position(name, size, dtype)
                known[loop.var] = as_term(ordinal([term.value for term in pair]), dtype)
            else:
                known[loop.var] = position(name, extent, dtype)
        return axes, known

    def term(self, expr: ir.Expr | int, known: Scope) -> Term:
        return result_of(self._term(expr, known))

    def access(
        self, name: str, indices: Sequence[Term], condition: Term | None = None, fill: float = 0
    ) -> Access:
        tensor, place = self.tensors[name], [Index.of(index) for index in indices]
        guards = list(guards_of(condition)) if condition else []
        # `bounds` can vouch only for guards that follow from positions.
        if self._conditions or (condition and rests_on_data(condition)):
            guards += [
                g for pair in zip(indices, tensor.shape, strict=True) for g in keeping_inside(*pair)
            ]
        self._use(name, tensor.shape, indices, condition)
        borders = self.borders.setdefault(name, [(0, 0)] * len(place))
        for axis, (index, extent) in enumerate(zip(place, tensor.shape, strict=True)):
            if len(index.coefficients) > 1:
                self.sliding.append(set(index.coefficients))
            if guards and not index.parts:
                margins = index.least({}), (index * -1 + -1).plus(extent).least({})
                lows = (lowest(dim_of(margin)) for margin in margins if margin is not None)
                before, after = (-low if low > -MAX_SIZE // 2 else 0 for low in lows)
                borders[axis] = max(borders[axis][0], before), max(borders[axis][1], after)
        needed = tuple(guard for guard in guards if can_fail(guard))
        return Access(tensor.memory, tensor.offset(place).rejoined(), needed, fill)

    @abstractmethod
    def _reduce(self, reduction: tirx.Reduce, known: Scope) -> Recursive[Term]: ...

    def _use(
        self, name: str, shape: tuple[Int, ...], indices: Sequence[Term], condition: Term | None
    ) -> None:
        conditions = (*self._conditions, *filter(None, [condition]))
        self.uses.append(Use(name, shape, tuple(indices), conditions))

    @contextmanager
    def _under(self, *conditions: Term) -> Iterator[None]:
        outer, self._conditions = self._conditions, [*self._conditions, *conditions]
        yield
        self._conditions = outer

    def _positions(
        self, loops: Sequence[tirx.IterVar], axes: Sequence[Axis], known: Scope
    ) -> Recursive[Scope]:
        """`known`, and the loops' variables. An axis starts at 0, wherever its loop does."""
        scope = dict(known)
        for loop, axis in zip(loops, axes, strict=True):
            position = Term("axis", str(loop.var.ty.dtype), value=axis)
            start = cast((yield self._term(simplified(loop.dom.min, known), known)), position.dtype)
            is_zero = start.op == "const" and not start.value
            scope[loop.var] = position if is_zero else Term("add", start.dtype, (position, start))
        return scope

    def _term(self, expr: ir.Expr | int, known: Scope) -> Recursive[Term]:
        if isinstance(expr, int):
            return constant(expr, self.index_dtype)
        if isinstance(expr, NUMBER):  # as keys, these ignore their types
            return constant(expr.value, str(expr.ty.dtype))
        if expr not in known:
            known[expr] = yield self._translate(expr, known)
        return known[expr]

    def _translate(self, expr: ir.Expr, known: Scope) -> Recursive[Term]:
        if not isinstance(getattr(expr, "ty", None), ir.PrimType):
            raise Unsupported(f"a {type(expr).__name__} expression")
        dtype = str(expr.ty.dtype)

        def node(op: str, *args: ir.Expr) -> Recursive[Term]:
            return self._operation(op, dtype, (yield each(self._term(a, known) for a in args)))

        if isinstance(expr, ir.Var):
            return Term("variable", dtype, value=expr)
        if isinstance(expr, tirx.Cast):
            return (yield node("cast", expr.value))
        if isinstance(expr, tirx.Select):
            return (yield node("select", expr.condition, expr.true_value, expr.false_value))
        if isinstance(expr, tirx.Reduce):
            return (yield self._reduce(expr, known))
        if isinstance(expr, tirx.Let):
            value = yield self._term(expr.value, known)
            return (yield self._term(expr.body, known | {expr.var: value}))
        if isinstance(expr, tirx.Mod) and dtype in FLOATS:
            return (yield self._intrinsic("fmod", dtype, [expr.a, expr.b], known))
        if op := NAMES.get(type(expr)):
            return (yield node(op, expr.a) if op in UNARY else node(op, expr.a, expr.b))
        if not isinstance(expr, ir.Call):
            raise Unsupported(f"a {type(expr).__name__} expression")
        name = called(expr)
        if name == "tensor_load":
            return (yield self._load(expr, known))
        if name == "if_then_else":
            return (yield self._choice(expr, known))
        if name == "likely":
            return (yield self._term(expr.args[0], known))
        if name == "call_pure_extern":
            return (yield node(expr.args[0].value, *expr.args[1:]))
        if any(isinstance(arg, ir.StringImm) for arg in expr.args):
            raise Unsupported(f"the function {name}")
        return (yield self._intrinsic(name, dtype, expr.args, known))

    def _operation(self, op: str, dtype: str, args: Sequence[Term]) -> Term:
        if op in DIVISIONS and self._splits and (affine := divided(op, *args)):
            return affine
        if op in DIVISIONS and dtype in INTEGERS and self._conditions:
            args = args[0], harmless_divisor(*args)
        term = Term(op, dtype, tuple(args))
        of_positions = (arg.op == "const" or arg in self._coordinates for arg in args)
        if dtype in FLOATS and (all(of_positions) or (op == "cast" and is_position(args[0]))):
            # A coordinate is often cut to an index, which a fused multiply-add could change.
            term = Term("rounded", dtype, (term,)) if op == "mul" else term
            self._coordinates.add(term)
        return term

    def _intrinsic(
        self, name: str, dtype: str, args: Sequence[ir.Expr], known: Scope
    ) -> Recursive[Term]:
        terms = yield each(self._term(arg, known) for arg in args)
        operands = [a if isinstance(a, NUMBER) else ir.Var("x", a.ty) for a in args]
        formula = expanded(name, operands, dtype)
        if formula is None:
            return self._operation(name, dtype, terms)
        scope = {x: t for x, t in zip(operands, terms, strict=True) if isinstance(x, ir.Var)}
        return (yield self._term(formula, scope))

    def _choice(self, choice: ir.Call, known: Scope) -> Recursive[Term]:
        """A guarded read where it has that form. Otherwise both sides are computed."""
        condition, (_, chosen, other) = (yield self._term(choice.args[0], known)), choice.args
        if is_guard(condition) and _is_read(chosen) and isinstance(other, NUMBER):
            return (yield self._load(chosen, known, condition, other.value))
        with self._under(condition):
            first = yield self._term(chosen, known)
        with self._under(Term("not", "bool", (condition,))):
            second = yield self._term(other, known)
        return Term("select", str(choice.ty.dtype), (condition, first, second))

    def _load(
        self, load: ir.Call, known: Scope, condition: Term | None = None, fill: float = 0
    ) -> Recursive[Term]:
        """With a `condition`, it is a read of a placeholder, perhaps through other stages."""
        loaded, dtype = load.args[0], str(load.ty.dtype)
        name, shape = loaded.op.name, tuple(map(static, loaded.shape))
        tensor = None if name == "output" else self.tensors.get(name)
        with self._under(*filter(None, [condition])):
            indices = yield each(self._term(index, known) for index in load.args[1:])
        if wrong := [index.dtype for index in indices if index.dtype not in INTEGERS]:
            raise Unsupported(f"an index of {name!r} that is a {wrong[0]}")
        if not isinstance(loaded.op, te.PlaceholderOp):
            self._use(name, shape, indices, condition)
            indices = self._kept_inside(indices, shape)
            if condition is None:
                return (yield self._stage(loaded, indices))
            return (yield self._load(body_of(loaded), _bound(loaded, indices), condition, fill))
        if not tensor or (str(shape), dtype) != (str(_shape(tensor)), tensor.memory.dtype):
            raise Unsupported(f"a read of {name!r}, which is not one of its inputs or tables")
        if tensor.on_host:
            return self._setting(name, indices, condition)
        is_vector = tensor.strides == (1,) and isinstance(shape[0], int)
        is_look_up = is_vector and condition is None and _is_data(indices[0])
        if not is_look_up and all(map(is_index, indices)):
            inside = self._kept_inside(indices, shape)
            return Term("read", dtype, value=self.access(name, inside, condition, fill))
        self._use(name, shape, indices, condition)
        if self._conditions or condition:
            indices = [self._clamped(*pair) for pair in zip(indices, shape, strict=True)]
        elif not tensor.memory.is_table:  # an operator keeps the indices of its own tables inside
            indices = self._kept_inside(indices, shape)
        if is_look_up:
            return Term("look_up", dtype, tuple(indices), Table(tensor.memory, tensor.of_bytes))
        element = self._gather(tensor, indices)
        otherwise = constant(fill, dtype)
        return Term("select", dtype, (condition, element, otherwise)) if condition else element

    def _kept_inside(self, indices: Sequence[Term], shape: Sequence[Int]) -> list[Term]:
        """Clamps those that `bounds` cannot check."""
        return [
            self._clamped(index, extent) if rests_on_data(index) else index
            for index, extent in zip(indices, shape, strict=True)
        ]

    def _clamped(self, index: Term, extent: Int) -> Term:
        return clamped(index, self.term(extent - 1, {}))

    def _gather(self, tensor: BoundTensor, indices: Sequence[Term]) -> Term:
        dtype = self.index_dtype
        computed: list[Term] = []
        regular: list[Term] = []
        for index, stride in zip(indices, tensor.strides, strict=True):
            step = Term("mul", dtype, (cast(index, dtype), cast(self.term(stride, {}), dtype)))
            (regular if is_position(index) else computed).append(step)
        offsets = (
            reduce(lambda a, b: Term("add", dtype, (a, b)), steps, constant(0, dtype))
            for steps in (computed, regular)
        )
        return Term("gather", tensor.memory.dtype, tuple(offsets), Table(tensor.memory))

    def _setting(self, name: str, indices: Sequence[Term], condition: Term | None) -> Term:
        access = self.access(name, indices, condition)
        if access.axes() or access.guards or access.offset.parts:
            raise Unsupported(f"a read of the setting {name!r} at a computed index")
        name = f"{name}_{access.offset.constant}"
        setting = self._settings.setdefault(name, ir.Var(name, self.index_dtype))
        return Term("variable", self.index_dtype, value=setting)

    def _stage(self, source: te.Tensor, indices: Sequence[Term]) -> Recursive[Term]:
        """An earlier stage's element. Loads of it at the same place share one formula, and the
        results of a reduction share their loop."""
        place, number = (source.op, *map(identity, indices)), source.value_index
        results = self._stages.setdefault(place, {})
        if number not in results:
            body, other = body_of(source), next(iter(results.values()), None)
            if other and other.op == "result" and isinstance(body, tirx.Reduce):
                results[number] = Term("result", str(source.dtype), other.args, number)
            else:
                results[number] = yield self._term(body, _bound(source, indices))
        return results[number]


def body_of(tensor: te.Tensor) -> ir.Expr:
    if not isinstance(tensor.op, te.ComputeOp):
        kind = type(tensor.op).__name__.removesuffix("Op").lower()
        raise Unsupported(f"te.{kind} where te.compute is needed")
    return tensor.op.body[tensor.value_index]


def simplified(bound: ir.Expr, known: Scope) -> ir.Expr:
    """A loop's start or extent, which may be constant though it is written in positions."""
    if isinstance(bound, NUMBER):
        return bound
    analyzer = sym.Analyzer()
    for variable in tirx.analysis.undefined_vars(bound):
        if variable in known and is_position(known[variable]):
            low, high = interval(known[variable])
            if high - low < MAX_SIZE:
                ends = (tirx.const(end, known[variable].dtype) for end in (low, high + 1))
                analyzer.bind(variable, ir.Range(*ends))
    return analyzer.simplify(bound)


def _shape(tensor: BoundTensor) -> tuple[Int, ...]:
    return tuple(map(static, tensor.placeholder.shape))


def _is_read(expr: ir.Expr) -> bool:
    """Whether it is an element of a placeholder, perhaps through stages that only move it."""
    while called(expr) == "tensor_load":
        if isinstance(expr.args[0].op, te.PlaceholderOp):
            return True
        expr = body_of(expr.args[0])
    return False


def _bound(source: te.Tensor, indices: Sequence[Term]) -> Scope:
    """An index may have another type than the variable that it stands for."""
    pairs = zip(source.op.axis, indices, strict=True)
    return {loop.var: cast(index, str(loop.var.ty.dtype)) for loop, index in pairs}


def _is_data(index: Term) -> bool:
    return any(term.op in ("read", "total") for term in index.nodes())
