"""The parts of an online softmax that CPUs and GPUs share.

Keys are taken in blocks. Each row keeps the highest score so far, and two sums of powers relative
to that. When a block raises it, both sums are multiplied by e^(old - new).
"""

from collections.abc import Callable

from tvm import ir

from tilewright.ir.fields import MAX_FLOAT
from tilewright.schedules.analysis import Access, Index, Int, Term
from tilewright.schedules.analysis.attention import Attention
from tilewright.schedules.analysis.computation import SoftmaxMean
from tilewright.schedules.builder.epilogue import value_at
from tilewright.schedules.builder.formula import evaluate
from tilewright.schedules.builder.integers import larger, smaller
from tilewright.schedules.builder.ir_builder import IRBuilder
from tilewright.schedules.builder.loops import Origin, Span, Tile
from tilewright.schedules.builder.patch import Patch, points
from tilewright.schedules.builder.site import Site
from tilewright.schedules.builder.transfer import scatter
from tilewright.schedules.builder.vectors import padded

NO_SCORE = -MAX_FLOAT
"""The highest of no scores. It is finite, so that a score of -∞ less this is no NaN."""


def margin(ib: IRBuilder, problem: Attention, guard: Index, origin: Origin) -> Int:
    """A guard's value at a point."""
    return Patch(Access(problem.mean.k.memory, guard), origin, ib.backend.index_dtype).offset()


def visible_keys(
    ib: IRBuilder, problem: Attention, origin: Origin, first: Int, last: Int, to_all: bool = False
) -> Span:
    """The keys that any of the queries from `first` to `last` sees, or that all of them do.

    The span may end before it begins.
    """
    keys, queries = problem.mean.keys, problem.queries
    begin, end = 0, keys.extent
    for guard in problem.mean.guards:
        query = last if (guard[queries] > 0) != to_all else first
        room = margin(ib, problem, guard, {**origin, queries: Tile(query)})
        if guard[keys] > 0:
            begin = larger(begin, -room)
        else:
            end = smaller(end, room + 1)
    return ib.bind(begin), ib.bind(end)


def scores_of(
    ib: IRBuilder, mean: SoftmaxMean, products: ir.Expr, read: Callable[[Access], ir.Expr]
) -> ir.Expr:
    """Before any guard. `read` gives the same lanes of a mask."""
    known = {mean.product: ib.bind(ib.backend.cast(products, _held_as(ib, mean.product)))}
    return ib.bind(evaluate(ib, mean.score, lambda term: read(term.value), known))


def powers_of(ib: IRBuilder, mean: SoftmaxMean, scores: ir.Expr, highest: ir.Expr) -> ir.Expr:
    """e^(scores - highest), in the type of the products."""
    excess = ib.bind(scores - highest)
    return ib.bind(evaluate(ib, mean.power, lambda _: excess, {}))


def store_means(site: Site, problem: Attention, weighted: ir.Expr, total: ir.Expr) -> None:
    """Finishes one row's tile of columns, from a vector of its sums and its scalar total."""
    stage, mean = problem.stage, problem.mean
    lanes = padded(points(site.origin, [problem.columns]))
    value = value_at(site, stage.value, lanes, known={mean.weighted: weighted, mean.total: total})
    scatter(site.ib, site.elements(stage.output, lanes), value)


def _held_as(ib: IRBuilder, term: Term) -> str:
    return ib.backend.arithmetic_type(term.dtype)
