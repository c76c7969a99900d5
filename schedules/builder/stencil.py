"""Reduces a tile of vectors over a window, loading each input vector once for all that need it.

```text
acc[vector] = bias, or the neutral element
for each tap of the axes that are not unrolled:
    for each input vector of the unrolled taps, in the order of memory:     # unrolled
        for each accumulator whose window holds it:  acc = op(acc, input * weight)
```
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from math import isqrt, prod

from tvm import ir, tirx

from tilewright.ops.base.summing import MAX_HALF_TERMS
from tilewright.schedules.analysis import Access, Accumulation, Axis, Factor, Stage
from tilewright.schedules.analysis.extents import is_bounded, most
from tilewright.schedules.analysis.narrowing import MAX_INT16_TERMS, is_byte_sum
from tilewright.schedules.builder.backend import broadcast, vector_type
from tilewright.schedules.builder.formula import widened
from tilewright.schedules.builder.ir_builder import IRBuilder, Register, values_of
from tilewright.schedules.builder.loops import Origin, blocks, loop_nest, tiles
from tilewright.schedules.builder.site import Lanes, Site
from tilewright.schedules.builder.vectors import shifted

# A running float32 sum of n like terms can be off by n·2^-26 of itself. Longer ones are summed in
# parts, which keeps the average of a million pixels within 2e-5.
MAX_RUNNING_SUM = 256
_LONG_SUM = 1 << 20  # what parts are sized for, if the length has no bound


def reduce_tile(
    site: Site,
    stage: Stage,
    vectors: Sequence[Lanes],
    unrolled: int,
    gate: Access | None = None,
    accumulate: Callable[..., Iterator[tuple[int, ir.Expr | None]]] | None = None,
) -> Iterator[tuple[Lanes, ir.Expr]]:
    """Each vector with its total, started from the stage's bias if it has one.

    The innermost `unrolled` axes of the reduction are unrolled, and the others are loops.
    Totals come as soon as they are complete, so that storing them frees their registers.
    An iteration of the loops is skipped where the guards of `gate` fail.
    `accumulate` builds the unrolled part in its own way. It sums unweighted bytes in int16.
    """
    ib, accumulation = site.ib, stage.accumulation
    assert accumulation is not None
    dtype = ib.backend.arithmetic_type(accumulation.dtype)
    cut = max(len(accumulation.axes) - unrolled, 0)
    rolled, taps = accumulation.axes[:cut], accumulation.axes[cut:]
    has_products = len(accumulation.factors) == 2
    fits_int16 = accumulate is not None and is_byte_sum(accumulation)
    accumulate = accumulate or partial(_accumulate, is_exact=stage.is_exact)

    def initial(i: int) -> ir.Expr | None:
        return stage.bias_add and site.initial_value(
            stage.bias_add.args[1].value, vectors[i], dtype
        )

    def or_neutral(i: int, total: ir.Expr | None) -> ir.Expr:
        value = ib.backend.constant(accumulation.neutral, dtype) if total is None else total
        return ib.bind(broadcast(value, len(vectors[i])))

    if not rolled:
        totals = accumulate(site, accumulation, vectors, taps, initial)
        for i, total in ib.backend.interleaved(ib, totals) if has_products else totals:
            yield vectors[i], or_neutral(i, total)
        return
    registers = [ib.register(vector_type(dtype, len(lanes))) for lanes in vectors]
    for i, register in enumerate(registers):
        start = initial(i)
        if start is None and has_products and dtype == "float16":
            start = ib.backend.fresh_constant(ib, 0, [0], dtype, len(vectors[i]))
        register.set(or_neutral(i, start))
    int16_iterations = MAX_INT16_TERMS // prod(axis.extent for axis in taps) * fits_int16
    step = replace(accumulation, dtype="int16") if int16_iterations else accumulation
    half_iterations = _half_iterations(accumulation, taps) if dtype == "float16" else 0
    for origin, accumulators in reduction_loops(
        ib, accumulation, rolled, 1, registers, int16_iterations, half_iterations
    ):
        here = site.at(origin)
        with ib.when(here.condition(gate) if gate else True):
            totals = accumulate(here, step, vectors, taps, partial(_get, accumulators))
            for i, total in ib.backend.interleaved(ib, totals) if has_products else totals:
                accumulators[i].set(total)
    yield from zip(vectors, values_of(registers), strict=True)


def _half_iterations(accumulation: Accumulation, unrolled: Sequence[Axis]) -> int:
    """In each part of a float16 sum, or 0 if it is short. Parts double a tile's registers, so
    they start later than in a GEMM."""
    terms = prod(axis.extent for axis in accumulation.axes)
    if accumulation.kind != "sum" or terms <= MAX_RUNNING_SUM:
        return 0
    return max(MAX_HALF_TERMS // prod(axis.extent for axis in unrolled), 1)


def reduction_loops(
    ib: IRBuilder,
    accumulation: Accumulation,
    axes: Sequence[Axis],
    step: int,
    totals: Sequence[Register],
    int16_iterations: int = 0,
    half_iterations: int = 0,
) -> Iterator[tuple[Origin, Sequence[Register]]]:
    """Loops over `axes`, the last by `step`, yielding each iteration and its accumulators.

    Those are `totals`, or partial sums that are added to them: in a long sum of floats, after
    every `half_iterations`, and after every `int16_iterations`, which are summed in int16.
    """
    *outer, inner = axes
    iterations = most(extent := prod(axis.extent for axis in axes)) // step
    if not is_bounded(extent):
        iterations = min(iterations, _LONG_SUM)
    is_long = (
        iterations > MAX_RUNNING_SUM
        and accumulation.kind == "sum"
        and "float" in accumulation.dtype
    )
    length = int16_iterations or half_iterations
    size = (length or max(isqrt(iterations), MAX_RUNNING_SUM) * is_long) * step
    dtypes = [t.dtype.replace("int32", "int16") if int16_iterations else t.dtype for t in totals]
    for origin in loop_nest(ib, outer):
        for span in blocks(ib, inner, size, (0, inner.extent)):
            accumulators = [ib.register(dtype) for dtype in dtypes] if size else totals
            for part in accumulators if size else ():
                part.set(ib.backend.constant(0, part.element_type))
            for tile in tiles(ib, inner, step, span):
                yield {**origin, inner: tile}, accumulators
            for total, part in zip(totals, accumulators, strict=True) if size else ():
                term = ib.backend.cast(part.get(), total.element_type)
                total.set(ib.backend.add(total.get(), term))


def _get(registers: Sequence[Register], i: int) -> ir.Expr:
    return registers[i].get()


def _accumulate(
    site: Site,
    accumulation: Accumulation,
    vectors: Sequence[Lanes],
    taps: Sequence[Axis],
    start: Callable[[int], ir.Expr | None],
    is_exact: bool,
) -> Iterator[tuple[int, ir.Expr | None]]:
    ib = site.ib
    dtype = ib.backend.arithmetic_type(accumulation.dtype)
    readers = [
        site.reader(factor.access, partial(as_operand, ib, accumulation, factor))
        for factor in accumulation.factors
    ]
    source, uses = accumulation.factors[0].access, []
    for i, distances in product(range(len(vectors)), product(*(range(a.extent) for a in taps))):
        lanes = shifted(vectors[i], dict(zip(taps, distances, strict=True)))
        operands = [tuple(site.elements(factor.access, lanes)) for factor in accumulation.factors]
        if any(operands[0]):  # a tap that lies wholly in the padding changes nothing
            uses.append((_place(source, lanes), i, operands))
    # Finish with each input vector while it is in a register, going along the input's rows so that
    # neighbouring operations are on different accumulators. Where inputs are scalars that all lanes
    # share, it is the weights that are worth keeping.
    is_broadcast = all(len(set(operands[0]) - {None}) == 1 for _, _, operands in uses)
    if is_broadcast and ib.backend.multiplies_by_lane:
        width = ib.backend.max_lanes("int16" if dtype == "int32" else dtype)
        readers[0].preload((e for _, _, operands in uses for e in operands[0]), width)
    groups = defaultdict(list)
    for _, i, operands in uses if is_broadcast else sorted(uses, key=lambda use: use[0]):
        groups[operands[-1 if is_broadcast else 0]].append((i, operands))
    pending = Counter(i for _, i, _ in uses)
    totals: dict[int, ir.Expr] = {}
    yield from [(i, start(i)) for i in range(len(vectors)) if i not in pending]
    for group in groups.values():
        for i, operands in group:
            values = [reader.vector(lanes) for reader, lanes in zip(readers, operands, strict=True)]
            total = totals[i] if i in totals else start(i)
            totals[i] = ib.bind(combine(ib, accumulation.op, dtype, values, total, is_exact))
            pending[i] -= 1
        yield from ((i, totals[i]) for i in dict(group) if not pending[i])


def _place(source: Access, lanes: Lanes) -> tuple[list[int], int]:
    """Orders vectors by their place along the lanes' own axes, then as the input lies in memory."""
    first, *others = filter(None, lanes) if any(lanes) else [{}]
    own = [first[axis] for axis in first if others and others[-1][axis] != first[axis]]
    return own, sum(source.reach(axis) * distance for axis, distance in first.items())


def as_operand(
    ib: IRBuilder, accumulation: Accumulation, factor: Factor, value: ir.Expr
) -> ir.Expr:
    """8-bit factors less their zero points fit 16 bits, which have widening multiplies."""
    dtype = (
        "int16" if accumulation.dtype == "int32" else ib.backend.arithmetic_type(accumulation.dtype)
    )
    return widened(ib, factor, dtype, value)


def combine(
    ib: IRBuilder,
    op: str,
    dtype: str,
    values: Sequence[ir.Expr],
    total: ir.Expr | None,
    is_exact: bool = False,
) -> ir.Expr:
    backend = ib.backend
    if len(values) == 2 and dtype == "int32":
        term = backend.widening_product(ib, *values)
    elif len(values) == 2:
        a, b = values
        return tirx.Mul(a, b) if total is None else backend.multiply_add(a, b, total)
    else:
        term = ib.bind(backend.cast(values[0], dtype))
    if total is None:
        return term
    if is_exact:
        return backend.operate(ib, op, dtype, [total, term])
    return backend.accumulate(ib, op, total, term)
