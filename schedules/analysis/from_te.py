"""Builds the computation of a graph node."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import pairwise
from math import prod
from typing import NamedTuple

from tvm import ir

from tilewright.errors import Error
from tilewright.ir import Node
from tilewright.ir.dim import in_te
from tilewright.ir.fields import MAX_SIZE
from tilewright.ir.operator import Operator, Store
from tilewright.ir.stages import Selection
from tilewright.ops.arithmetic.float_form import Requantization
from tilewright.ops.base.weighted import WeightedOperator
from tilewright.ops.fused import head_of
from tilewright.schedules.analysis.access import Access, Axis, Index, Int, Memory, Term
from tilewright.schedules.analysis.attention import AttentionInliner
from tilewright.schedules.analysis.bounds import SAMPLE_SIZE, check_bounds
from tilewright.schedules.analysis.computation import (
    Accumulation,
    Choice,
    Computation,
    Stage,
    Weights,
)
from tilewright.schedules.analysis.indices import (
    DIVISIONS,
    constant,
    is_guard,
    is_index,
    is_position,
)
from tilewright.schedules.analysis.inline import Inliner, Scope, body_of
from tilewright.schedules.analysis.panels import PanelInliner
from tilewright.schedules.analysis.plain import plain_accumulation, suits_packing
from tilewright.schedules.analysis.recurrence import StepInliner, bind_variables
from tilewright.schedules.analysis.reducing import Irregular, LoopInliner, RowInliner
from tilewright.schedules.analysis.supported import Unsupported, check_stages
from tilewright.schedules.analysis.tensors import (
    BoundTensor,
    bind_tensors,
    dense_strides,
    flatten,
    ordinal,
    size_variables,
)
from tilewright.targets import Target


def analyse(node: Node, target: Target) -> Computation:
    """Raises `Error` for a definition that no schedule would compute as it is written."""
    try:
        with in_te(size_variables(node, "int32" if target.gpu else "int64")):
            return _computation(node, target)
    except Unsupported as construct:
        name = getattr(node.operator, "op", type(node.operator).__name__)
        raise Error(f"kernel {node.name!r}: cannot compile {name}, which has {construct}") from None


def _computation(node: Node, target: Target) -> Computation:
    operator, index_dtype = node.operator, "int32" if target.gpu else "int64"
    tensors = bind_tensors(node, index_dtype, has_offsets=target.gpu is not None)
    placeholders = {name: tensor.placeholder for name, tensor in tensors.items()}
    stores = operator.define(placeholders)
    tensors |= (variables := bind_variables(stores, is_local=target.gpu is not None))
    if not stores or (operator.weights and len(stores) > 1 and not variables):
        raise Unsupported("weights, and several stores" if stores else "no store")
    new_inliner, inliner, stages = _translated(stores, operator, tensors, index_dtype)
    sizes = {f"size{i}": n for i, n in enumerate(operator.sample_sizes(SAMPLE_SIZE).values())}
    check_stages(stages, inliner.uses, tensors, sizes)
    check_bounds(inliner.uses, sizes)
    merged = tuple(stages) if stages[0].panels or variables else merge_axes(stages)
    unmerged = merged[0]
    if operator.weights and not variables:
        unmerged = _stage(stores[0], new_inliner(), operator)
    requirements = operator.requirements(placeholders)
    return Computation(
        stages=merged,
        unmerged=_without(unmerged, set(filter(_is_unit, unmerged.all_axes()))),
        weights=_weights(tensors[operator.weights]) if operator.weights else None,
        borders={
            t.name: tuple(inliner.borders.get(t.name, [(0, 0)] * len(t.shape)))
            for t in operator.inputs()
        },
        requirements=tuple((inliner.term(r.condition, {}), r.message) for r in requirements),
        index_dtype=index_dtype,
        is_layer=node.is_layer,
        requantization=_requantization(node),
        nonzero_weights=node.nonzero_weights,
        knows_bias=node.sum_bounds is not None,
    )


def _requantization(node: Node) -> Requantization | None:
    head = head_of(node.operator)
    if isinstance(head, WeightedOperator) and head.quantized:
        return head.requantization(node.sum_bounds)
    return None


def copy_stage(source: Access, axes: Sequence[Axis], destination: Memory) -> Stage:
    """Copies what `source` reads over `axes` into a dense array with those axes."""
    value = Term("read", source.memory.dtype, value=source)
    return Stage(tuple(axes), Access(destination, ordinal(axes)), value)


def merge_axes(stages: Sequence[Stage]) -> tuple[Stage, ...]:
    """Leaves out axes of extent 1, and merges neighbours that every stage sees as one."""
    gone = {axis for stage in stages for axis in stage.all_axes() if _is_unit(axis)}
    for stage in stages:
        for loops in stage.axes, stage.accumulation.axes if stage.accumulation else stage.row:
            for outer, inner in pairwise([axis for axis in loops if axis not in gone]):
                if all(_is_flat(other, outer, inner) for other in stages):
                    inner.name = f"{outer.name}_{inner.name}"
                    inner.extent = outer.extent * inner.extent
                    gone.add(outer)
    return tuple(_without(stage, gone) for stage in stages)


def _without(stage: Stage, gone: set[Axis]) -> Stage:
    def kept(axes: Sequence[Axis]) -> tuple[Axis, ...]:
        return tuple(axis for axis in axes if axis not in gone)

    accumulation = stage.accumulation and replace(
        stage.accumulation, axes=kept(stage.accumulation.axes)
    )
    return replace(stage, axes=kept(stage.axes), accumulation=accumulation, row=kept(stage.row))


def _is_unit(axis: Axis) -> bool:
    return axis.is_fixed and axis.extent == 1


def _is_flat(stage: Stage, outer: Axis, inner: Axis) -> bool:
    present = {outer, inner} & set(stage.all_axes())
    if len(present) < 2:
        return not present
    if (outer in stage.row) != (inner in stage.row):
        return False
    is_value = any(present & set(formula.leaves("axis")) for formula in stage.formulas())
    return not is_value and all(access.is_flat(outer, inner) for access in stage.accesses())


class _Translation(NamedTuple):
    new_inliner: Callable[[], Inliner]
    """Makes another like `inliner`, with axes of its own."""
    inliner: Inliner
    stages: list[Stage]


def _translated(
    stores: Sequence[Store], operator: Operator, tensors: Mapping[str, BoundTensor], dtype: str
) -> _Translation:
    """In the first form that fits, from the one that the fastest schedules take."""
    weights = operator.weights

    def by(kind: Callable[..., Inliner], *options: object) -> _Translation:
        new_inliner = partial(kind, tensors, dtype, *options)
        inliner = new_inliner()
        return _Translation(new_inliner, inliner, [_stage(s, inliner, operator) for s in stores])

    if stores[0].product:
        return by(PanelInliner, stores[0].product)
    if any(store.reversals for store in stores):
        return by(StepInliner)
    with suppress(Irregular):
        found = by(RowInliner, {}, bool(weights))
        if weights and (splits := _groups(found.stages[0])):
            found = by(RowInliner, splits, True)
        is_alone = len(stores) == 1 or not any(s.accumulation or s.reductions for s in found.stages)
        if is_alone and (not weights or suits_packing(found.stages[0], weights)):
            return found
    with suppress(Irregular):
        if len(stores) == 1 and not weights:
            return by(AttentionInliner)
    return by(LoopInliner, {})


def _groups(stage: Stage) -> dict[int, int]:
    """The axes that a reduction's reads divide evenly, as a grouped convolution's do its filters.

    Each has its divisor. As two axes, it makes those reads affine.
    """
    reads = (read for reduction in stage.reductions for read in reduction.source.leaves("read"))
    parts = (part for read in reads for _, part in read.offset.parts if isinstance(part, Term))
    groups = {}
    for part in parts:
        if part.op in DIVISIONS and part.args[1].op == "const" and len(part.axes()) == 1:
            (axis,), size = part.axes(), part.args[1].value
            is_fixed = axis in stage.axes and axis.is_fixed
            if is_fixed and size > 0 and axis.extent % size == 0:
                groups[stage.axes.index(axis)] = size
    return groups


def _stage(store: Store, inliner: Inliner, operator: Operator) -> Stage:
    if isinstance(inliner, StepInliner):
        inliner.start_store()
    body, loops = body_of(store.values), store.values.op.axis
    written = "output" if store.variable is None else store.variable.op.name
    axes, known = inliner.scope(loops)
    variables = [loop.var for loop in loops]
    if store.update:
        known[old := ir.Var("old", body.ty)] = Term("total", str(body.ty.dtype))
        body = store.update(old, body)
    value = inliner.term(body, known)
    place = [inliner.term(index, known) for index in store.place(*variables)]
    where = inliner.term(store.where(*variables), known) if store.where else None
    if store.selection:  # whose ranks may be more or fewer than its points
        where = inliner.term(variables[-1] < store.selection.count, known)
    if where and not is_guard(where):
        raise Unsupported("a store whose `where` is not comparisons of indices, joined by and")
    if len(place) != len(inliner.tensors[written].shape):
        raise Unsupported("a store whose place has not one index for each axis of the output")
    if not all(map(is_index, place)):
        raise Unsupported("a store whose place is not int32 or int64 arithmetic on axes and sizes")
    output = inliner.access(written, place, where)
    stage = Stage(tuple(axes), output, value, is_exact=operator.is_exact, reversals=store.reversals)
    if store.update:
        shape = inliner.tensors["output"].shape
        dense = Access(output.memory, flatten([*map(Index.of, place)], dense_strides(shape)))
        return replace(stage, dense_output=(dense, prod(shape)))
    if store.selection:
        return replace(stage, choice=_choice(store.selection, axes[-1], variables, inliner, known))
    if isinstance(inliner, PanelInliner):
        return replace(stage, panels=inliner.panels(axes))
    if isinstance(inliner, AttentionInliner):
        return replace(stage, softmax_mean=inliner.softmax_mean(value))
    if isinstance(inliner, RowInliner) and inliner.row:
        return _with_reductions(stage, inliner, operator.weights)
    return stage


def _choice(
    selection: Selection, axis: Axis, variables: Sequence[ir.Var], inliner: Inliner, known: Scope
) -> Choice:
    features = tuple(inliner.term(x, known) for x in selection.features(*variables))
    taken, later = ([ir.Var("feature", x.dtype) for x in features] for _ in range(2))
    operands = {x: Term("accumulator", str(x.ty.dtype)) for x in (*taken, *later)}
    conflict = selection.conflict and inliner.term(selection.conflict(taken, later), {**operands})
    key = inliner.term(selection.key(*variables), known)
    return Choice(
        axis, selection.count, key, selection.least, features, (*operands.values(),), conflict
    )


def _with_reductions(stage: Stage, inliner: RowInliner, weights: str | None) -> Stage:
    reductions, row = inliner.reductions, inliner.row or ()
    stage = replace(stage, scan=inliner.scan)
    is_elementwise = any(axis in stage.axes and not _is_unit(axis) for axis in row)
    if not is_elementwise and not inliner.scan:
        stage = replace(stage, accumulation=plain_accumulation(reductions, row, weights))
    is_window = any(axes.intersection(row) for axes in inliner.sliding)
    if stage.accumulation and not stage.is_exact:
        stage = replace(stage, value=_by_reciprocal(stage.value, is_window))
    if stage.accumulation and weights:
        stage = replace(stage, accumulation=_taps_first(stage.accumulation, stage, inliner.sliding))
    if stage.accumulation and (weights or (is_window and all(axis.is_fixed for axis in row))):
        return stage
    if not reductions[0].source.leaves("read"):
        raise Irregular
    return replace(stage, reductions=tuple(reductions), row=row)


def _taps_first(accumulation: Accumulation, stage: Stage, sliding: list[set[Axis]]) -> Accumulation:
    """Schedules of convolutions take the last axis for the channels."""
    pixels = set(stage.axes) - accumulation.factors[-1].access.axes()
    taps = {axis for axes in sliding if axes & pixels for axis in axes}
    order = sorted(accumulation.axes, key=lambda axis: axis not in taps)
    return replace(accumulation, axes=tuple(order))


def _by_reciprocal(value: Term, is_window: bool) -> Term:
    """A pooling's average, as a product: its divisor is the same for every channel."""
    if (value.op, value.dtype) != ("div", "float32") or value.args[0].op != "total":
        return value
    total, divisor = value.args
    factors = divisor.largest(lambda term: term.op not in ("mul", "rounded"))
    is_count = all(term.op == "cast" and is_position(term.args[0]) for term in factors)
    if not is_count and not (
        is_window and divisor.op == "const" and 1 <= divisor.value <= MAX_SIZE
    ):
        return value
    inverse = Term("div", value.dtype, (constant(1.0, value.dtype), divisor))
    return Term("mul", value.dtype, (total, inverse))


def _weights(tensor: BoundTensor) -> Weights:
    axes = [Axis(f"axis{i}", extent) for i, extent in enumerate(tensor.shape)]
    source = Access(tensor.memory, tensor.offset([Index({axis: 1}) for axis in axes]))
    name, dtype = tensor.memory.name, tensor.memory.dtype
    (copy,) = merge_axes([copy_stage(source, axes, Memory("packed", dtype))])
    as_packed: dict[str, Int | str] = {name: "packed", f"{name}_offset": 0}
    as_packed |= {f"{name}_stride{i}": s for i, s in enumerate(dense_strides(tensor.shape))}
    return Weights(copy, as_packed, prod(tensor.shape))
