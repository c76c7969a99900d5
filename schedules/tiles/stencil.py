"""Reduces a tile of vectors over a window, loading each input vector once for all that need it."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import product

from tvm import ir, tirx

from tilewright.schedules.analysis import Axis, Factor, Reduction, Stage
from tilewright.schedules.tiles.dialect import broadcast, vector_type
from tilewright.schedules.tiles.loops import nested, tiles
from tilewright.schedules.tiles.nest import Nest
from tilewright.schedules.tiles.site import Lanes, Site
from tilewright.schedules.tiles.vectors import shifted


def reduce_tile(site: Site, stage: Stage, vectors: Sequence[Lanes], unrolled: int) -> list[ir.Expr]:
    """Each vector's total, started from the stage's seed if it has one.

    The innermost `unrolled` axes of the reduction become straight code, and the others loops.
    """
    nest, reduction = site.nest, stage.reduction
    assert reduction is not None
    dtype = nest.dialect.arithmetic_type(reduction.dtype)
    cut = max(len(reduction.axes) - unrolled, 0)
    rolled, taps = reduction.axes[:cut], reduction.axes[cut:]
    totals: list[ir.Expr | None] = [None] * len(vectors)
    if stage.seed:
        seeds = (site.read(stage.seed.args[1].value, lanes) for lanes in vectors)
        totals = [nest.dialect.cast(seed, dtype) for seed in seeds]

    def started(values: Sequence[ir.Expr | None]) -> list[ir.Expr]:
        neutral = nest.dialect.constant(reduction.neutral, dtype)
        pairs = zip(values, vectors, strict=True)
        return [nest.bind(broadcast(neutral if v is None else v, len(ls))) for v, ls in pairs]

    if not rolled:
        return started(_accumulate(site, reduction, vectors, taps, totals))
    registers = [nest.register(vector_type(dtype, len(lanes))) for lanes in vectors]
    for register, total in zip(registers, started(totals), strict=True):
        register.set(total)
    for origin in nested(rolled, lambda axis: tiles(nest, axis, 1)):
        totals = [register.get() for register in registers]
        totals = _accumulate(site.at(origin), reduction, vectors, taps, totals)
        for register, total in zip(registers, totals, strict=True):
            register.set(total)
    return [register.get() for register in registers]


def _accumulate(
    site: Site,
    reduction: Reduction,
    vectors: Sequence[Lanes],
    taps: Sequence[Axis],
    start: Sequence[ir.Expr | None],
) -> list[ir.Expr | None]:
    nest, totals = site.nest, list(start)
    dtype = nest.dialect.arithmetic_type(reduction.dtype)
    readers = [
        site.reader(factor.access, partial(_widen, nest, reduction, factor))
        for factor in reduction.factors
    ]
    uses = []
    for i, distances in product(range(len(vectors)), product(*(range(a.extent) for a in taps))):
        lanes = shifted(vectors[i], dict(zip(taps, distances, strict=True)))
        operands = [tuple(site.elements(factor.access, lanes)) for factor in reduction.factors]
        if any(operands[0]):  # a tap that lies wholly in the padding changes nothing
            uses.append((i, operands))
    # Finish with each vector of the operand that has more of them while it is in a register.
    distinct = [len({operands[k] for _, operands in uses}) for k in range(len(readers))]
    is_broadcast = all(len(set(filter(None, operands[0]))) == 1 for _, operands in uses)
    lead = len(readers) - 1 if is_broadcast else distinct.index(max(distinct))
    groups = defaultdict(list)
    for i, operands in uses:
        groups[operands[lead]].append((i, operands))
    for i, operands in (use for group in groups.values() for use in group):
        values = [reader.vector(lanes) for reader, lanes in zip(readers, operands, strict=True)]
        totals[i] = nest.bind(_combine(nest, reduction.kind, dtype, values, totals[i]))
    return totals


def _widen(nest: Nest, reduction: Reduction, factor: Factor, value: ir.Expr) -> ir.Expr:
    """8-bit factors less their zero points fit 16 bits, which have widening multiplies."""
    dtype = "int16" if reduction.dtype == "int32" else nest.dialect.arithmetic_type(reduction.dtype)
    wide = nest.dialect.cast(value, dtype)
    return wide - tirx.const(factor.zero_point, dtype) if factor.zero_point else wide


def _combine(
    nest: Nest, kind: str, dtype: str, values: Sequence[ir.Expr], total: ir.Expr | None
) -> ir.Expr:
    dialect = nest.dialect
    if len(values) == 2 and dtype == "int32":
        term = dialect.widening_product(nest, *values)
    elif len(values) == 2:
        return tirx.Mul(*values) if total is None else dialect.multiply_add(*values, total)
    else:
        term = nest.bind(dialect.cast(values[0], dtype))
    if total is None:
        return term
    return dialect.operate(nest, "add" if kind == "sum" else "max", dtype, [total, term])
