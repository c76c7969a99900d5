"""Sees a 3×3 convolution as squares of outputs, the last of which may overhang the image."""

from collections.abc import Sequence
from dataclasses import replace

from tvm import ir

from tilewright.schedules.analysis import Access, Axis, Computation, Index, Stage, Term
from tilewright.schedules.analysis.contraction import Contraction
from tilewright.schedules.tiles.site import Lanes, Site
from tilewright.schedules.tiles.vectors import shifted


def convolution_3x3(computation: Computation) -> Contraction | None:
    """The convolution, if it is in floats and its window is 3×3 and moves a tap at a time."""
    problem = Contraction.of_stage(computation.unmerged) if computation.weights else None
    if problem is None or problem.dtype != "float32" or len(problem.row_axes) != 2:
        return None
    reach = problem.lhs.access.reach
    taps = [(tap.extent, reach(tap)) for tap in problem.taps]
    is_3x3 = taps == [(3, reach(axis)) for axis in problem.row_axes]
    return problem if is_3x3 and min(problem.k, problem.n) > 1 else None


def clipped_input(problem: Contraction) -> Access:
    """A square reads 2 further than it writes."""
    return _clipped(problem, problem.lhs.access, 2)


def clipped_stage(problem: Contraction) -> Stage:
    """The stage, neither storing past the output's edges nor reading for what lies there."""
    stage, new = problem.stage, dict[Term, Term]()
    for term in stage.value.nodes():
        new[term] = replace(term, args=tuple(new[arg] for arg in term.args))
        if term.op == "read" and term.value.axes() & set(problem.row_axes):
            new[term] = replace(term, value=_clipped(problem, term.value, 0))
    return replace(stage, output=_clipped(problem, stage.output, 0), value=new[stage.value])


def read_point(site: Site, access: Access, lanes: Lanes, axes: Sequence[Axis], *at: int) -> ir.Expr:
    value = site.read(access, shifted(lanes, dict(zip(axes, at, strict=True))))
    return site.nest.bind(site.nest.dialect.cast(value, "float32"))


def _clipped(problem: Contraction, access: Access, reach: int) -> Access:
    ends = (Index({axis: -1}, axis.extent - 1 + reach) for axis in problem.row_axes)
    return replace(access, guards=(*access.guards, *ends))
