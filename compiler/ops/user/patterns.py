"""Recognises the forms of a definition that decide how it is split, fused, packed and checked."""

from collections.abc import Iterator, Sequence
from math import inf, prod
from typing import NamedTuple

import numpy as np
from tvm import ir, tirx

from tilewright.ir.fields import BYTES, FLOATS
from tilewright.ops.user.definition import (
    DIVISIONS,
    Definition,
    Load,
    Stage,
    as_load,
    called,
    loads_in,
    nodes_in,
    rewritten,
)

# A pointwise operator is one expression, which TVM walks as a tree, and by recursion.
_MAX_POINTWISE_NODES = 1000
_MAX_WINDOW_AXES = 3  # height, width and channels: what every schedule of products takes
_COMPARISONS = tirx.EQ, tirx.NE, tirx.LT, tirx.LE, tirx.GT, tirx.GE
_DECIDING_FUNCTIONS = [
    "floor",
    "ceil",
    "round",
    "nearbyint",
    "trunc",
    "sqrt",
    "rsqrt",
    "log",
    "log2",
    "log10",
    "pow",
]


def _values(expr: ir.Expr) -> Iterator[ir.Expr]:
    """The nodes that work on elements, rather than on indices."""
    pending = [expr]
    while pending:
        yield (node := pending.pop())
        if isinstance(node, ir.Call):
            pending += [] if as_load(node) else filter(loads_in, node.args)
        else:
            fields = "a", "b", "value", "condition", "true_value", "false_value"
            operands = (getattr(node, name, None) for name in fields)
            pending += (x for x in operands if isinstance(x, ir.Expr) and loads_in(x))


def operation_count(stage: Stage) -> float:
    """For one element. A function or a division counts as more than any number."""

    def cost(node: ir.Expr) -> float:
        if as_load(node) or isinstance(node, tirx.Cast | tirx.IntImm | tirx.FloatImm):
            return 0
        if isinstance(node, tirx.Select) or called(node) == "if_then_else":
            return 0
        return inf if isinstance(node, (ir.Call, tirx.Reduce, *DIVISIONS)) else 1

    return sum(map(cost, _values(stage.body)))


def only_moves(stage: Stage) -> bool:
    """Whether it only picks and casts elements, or takes a zero point from them."""
    return operation_count(stage) == 0 or as_load(_without_zero_point(stage.body)[0]) is not None


def row_of(reduction: Stage) -> list[int] | None:
    """The extents of its loops, if they are constants and it takes every step of them."""
    loops, condition = reduction.op.reduce_axis, reduction.body.condition
    is_whole = isinstance(condition, tirx.IntImm) and condition.value
    is_fixed = all(isinstance(r.dom.extent, tirx.IntImm) and _is_zero(r.dom.min) for r in loops)
    return [int(loop.dom.extent) for loop in loops] if is_whole and is_fixed else None


def step_count(stage: Stage) -> int:
    """How often its formula is computed, or at least that."""
    extents = (loop.dom.extent for loop in stage.op.reduce_axis)
    return stage.size * prod(int(n) for n in extents if isinstance(n, tirx.IntImm))


def reuses_elements(reduction: Stage) -> bool:
    """Whether it is a product or a window, whose schedules keep elements in registers."""
    largest = max((source.size for source in reduction.sources()), default=inf)
    return step_count(reduction) > largest or _packable(reduction) is not None


def is_pointwise(definition: Definition) -> bool:
    """Whether its one result follows from its inputs' elements alone, broadcast as in NumPy."""
    (result, *others), nodes = definition.results, dict.fromkeys(definition.inputs, 1)
    for stage in definition.stages:
        loads = stage.loads()
        if stage.is_reduction or not all(_is_broadcast(load, stage) for load in loads):
            return False
        formula = nodes_in(rewritten(stage.body, {}, lambda load: tirx.const(0, load.stage.dtype)))
        if any(isinstance(node, ir.Var) for node in formula):
            return False
        nodes[stage] = len(formula) + sum(nodes[load.stage] for load in loads)
    read = {source for stage in definition.stages for source in stage.sources()}
    if others or not definition.inputs or not read.issuperset(definition.inputs):
        return False
    shape = np.broadcast_shapes(*(stage.shape or (1,) for stage in definition.inputs))
    return shape == (result.shape or (1,)) and nodes[result] <= _MAX_POINTWISE_NODES


def _is_broadcast(load: Load, stage: Stage) -> bool:
    if len(load.indices) > len(stage.shape):
        return False
    axes = zip(*(x[::-1] for x in (load.indices, load.stage.shape, stage.op.axis)), strict=False)
    return all(
        (index.same_as(loop.var) and size == int(loop.dom.extent))
        or (size == 1 and _is_zero(index))
        for index, size, loop in axes
    )


class _Factor(NamedTuple):
    source: Stage
    """An input, or a stage that computes."""
    outer: set[ir.Var]
    """The reduction's own axes that it changes along."""
    slides: bool
    """Whether it is read through a window."""


def weights_of(definition: Definition) -> int | None:
    """The place among a kernel's inputs of its weights, if it is a GEMM or a convolution."""
    reductions = [stage for stage in definition.stages if stage.is_reduction]
    if len(reductions) != 1 or not (weights := _packable(reductions[0])):
        return None
    if not all(factor.source.is_input for factor in _factors(reductions[0]) or ()):
        return None
    paths = {definition.results[0]: 1}  # a kernel has only the packed copy, so none other may read
    for stage in reversed(definition.stages):
        for source in set(stage.sources()):
            paths[source] = paths.get(source, 0) + (1 if stage.is_reduction else paths[stage])
    return definition.inputs.index(weights) if paths[weights] == 1 else None


def _packable(reduction: Stage) -> Stage | None:
    """The factor that many results share, or else the one that has a row for each result."""
    if not (factors := _factors(reduction)):
        return None
    for weights, data in factors[::-1], factors:
        if not weights.slides and (data.slides or weights.outer - data.outer):
            return weights.source
    return None


def _factors(reduction: Stage) -> tuple[_Factor, _Factor] | None:
    """Those of a plain sum of the products of two tensors."""
    reduce, extents = reduction.body, row_of(reduction)
    if extents is None or sum(n > 1 for n in extents) > _MAX_WINDOW_AXES or len(reduce.source) > 1:
        return None
    (combined,), (term,) = reduce.combiner.result, reduce.source
    if not isinstance(combined, tirx.Add) or not isinstance(term, tirx.Mul):
        return None
    a, b = _factor(term.a, reduction), _factor(term.b, reduction)
    if not a or not b or a.source == b.source or a.source.dtype != b.source.dtype:
        return None
    totals = {a.source.dtype, "float32"} if a.source.dtype in FLOATS else {"int32"}
    return (a, b) if a.source.dtype in (*FLOATS, *BYTES) and reduction.dtype in totals else None


def _factor(expr: ir.Expr, reduction: Stage) -> _Factor | None:
    """Follows stages that only pad and move, to the tensor that they read."""
    zero_point, is_padded = 0, False
    while True:
        expr, taken = _without_zero_point(expr)
        zero_point += taken
        if called(expr) == "if_then_else":
            condition, expr, fill = expr.args
            if loads_in(condition) or getattr(fill, "value", None) != zero_point:
                return None
            is_padded = True
        elif not (load := as_load(expr)) or any(map(loads_in, load.indices)):
            return None
        elif load.stage.is_input or not only_moves(load.stage):
            break
        else:
            expr = rewritten(
                load.stage.body, dict(zip(load.stage.variables, load.indices, strict=True))
            )
    own = {loop.var for loop in reduction.op.axis if int(loop.dom.extent) > 1}
    taps = {loop.var for loop in reduction.op.reduce_axis if int(loop.dom.extent) > 1}
    used = [{n for n in nodes_in(index) if isinstance(n, ir.Var)} for index in load.indices]
    slides = is_padded or any(
        names & own and names & taps and _is_window(i)
        for names, i in zip(used, load.indices, strict=True)
    )
    return _Factor(load.stage, own & set().union(*used), slides)


def _is_window(index: ir.Expr) -> bool:
    """A grouped convolution's channel adds an axis to a tap too, but only after dividing it."""
    return not any(isinstance(node, DIVISIONS) for node in nodes_in(index))


def _without_zero_point(expr: ir.Expr) -> tuple[ir.Expr, int]:
    """`x` and `z`, of `cast(x) - z`."""
    zero_point = 0
    if isinstance(expr, tirx.Sub) and isinstance(expr.b, tirx.IntImm):
        expr, zero_point = expr.a, int(expr.b)
    return expr.value if isinstance(expr, tirx.Cast) else expr, zero_point


def _is_zero(expr: ir.Expr) -> bool:
    return isinstance(expr, tirx.IntImm) and int(expr) == 0


def decided_by(stage: Stage) -> list[ir.Expr]:
    """The operands of its decisions, as `ops.decisions` means that word."""

    def operands(node: ir.Expr) -> Sequence[ir.Expr]:
        if isinstance(node, _COMPARISONS):
            return node.a, node.b
        if isinstance(node, tirx.Cast) and "float" not in str(node.ty.dtype):
            return (node.value,)
        if isinstance(node, DIVISIONS):
            return (node.b,) if isinstance(node, tirx.Div) else (node.a, node.b)
        return node.args if called(node) in _DECIDING_FUNCTIONS else ()

    return [x for node in nodes_in(stage.body) for x in operands(node)]


def deciding_stages(definition: Definition) -> set[Stage]:
    """The floats that feed a decision."""
    found: set[Stage] = set()
    for stage in reversed(definition.stages):
        formulas = [stage.body] if stage in found else decided_by(stage)
        found |= {x.stage for f in formulas for x in loads_in(f) if x.stage.dtype in FLOATS}
    return found


def is_float_product(node: ir.Expr) -> bool:
    """Of elements, rather than of indices."""
    return isinstance(node, tirx.Mul) and str(node.ty.dtype) in FLOATS and bool(loads_in(node))


def has_multiply_add(definition: Definition) -> bool:
    """Whether a compiler might fuse a product into a sum, outside its reductions."""
    nodes = [n for s in definition.stages if not s.is_reduction for n in nodes_in(s.body)]
    sums = (n for n in nodes if isinstance(n, tirx.Add | tirx.Sub) and str(n.ty.dtype) in FLOATS)
    return next(sums, None) is not None and any(map(is_float_product, nodes))


def integer_ranges(definition: Definition) -> dict[Stage, range]:
    """Safe values for the integer inputs that become indices or divisors."""
    ranges: dict[Stage, range] = {}

    def limit(expr: ir.Expr, wanted: range) -> None:
        for source, _ in loads_in(expr):
            known = ranges.get(source, wanted)
            if "int" in source.dtype:
                start = max(known.start, wanted.start)
                ranges[source] = range(start, max(min(known.stop, wanted.stop), start + 1))

    for stage in reversed(definition.stages):
        if stage in ranges:
            limit(stage.body, ranges[stage])
        for node in nodes_in(stage.body):
            if load := as_load(node):
                for index, size in zip(load.indices, load.stage.shape, strict=True):
                    limit(index, range(size))
            elif isinstance(node, DIVISIONS) and "int" in str(node.ty.dtype):
                limit(node.b, range(1, 128))
            elif isinstance(node, tirx.LShift | tirx.RShift):
                limit(node.b, range(8))
    return ranges
