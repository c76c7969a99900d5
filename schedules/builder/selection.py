"""What the `selection` schedules share: the formulas of a row's candidates, and their order."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from tvm import ir, tirx

from tilewright.schedules.analysis import Axis, Computation, Int, Term
from tilewright.schedules.analysis.computation import Choice
from tilewright.schedules.builder.backend import broadcast
from tilewright.schedules.builder.epilogue import value_at
from tilewright.schedules.builder.integers import power_of_two
from tilewright.schedules.builder.loops import Tile
from tilewright.schedules.builder.patch import Point
from tilewright.schedules.builder.site import Site
from tilewright.schedules.builder.transfer import scatter
from tilewright.schedules.schedule import Schedule
from tilewright.targets import Target


class Candidate(NamedTuple):
    key: ir.Expr
    position: ir.Expr

    def beats(self, other: "Candidate") -> ir.Expr:
        is_earlier = tirx.And(tirx.EQ(self.key, other.key), self.position < other.position)
        return tirx.Or(self.key > other.key, is_earlier)


class SelectionSchedule(Schedule[Choice]):
    """In its methods, `row` is a site that lacks only the candidates' axis."""

    name = "selection"

    def __init__(self, computation: Computation, target: Target) -> None:
        super().__init__(computation, target)
        self.stage, self.choice = computation.stages[0], self.problem
        self.rows: list[Axis] = [axis for axis in self.stage.axes if axis is not self.choice.axis]
        self.key_type = self.choice.key.dtype
        self.lowest = int(np.iinfo(self.key_type).min)

    @staticmethod
    def match(computation: Computation) -> Choice | None:
        return computation.stages[0].choice if len(computation.stages) == 1 else None

    def at(self, row: Site, formula: Term, start: Int, size: int = 1) -> ir.Expr:
        """A formula of some neighbouring candidates. Spare lanes repeat the last."""
        axis, lanes = self.choice.axis, power_of_two(size)
        points: list[Point] = [{axis: min(i, size - 1)} for i in range(lanes)]
        site = row.at({axis: Tile(start, size, axis.range)})
        return row.ib.bind(broadcast(value_at(site, formula, points), lanes))

    def features(self, row: Site, position: Int) -> list[ir.Expr]:
        return [self.at(row, feature, position) for feature in self.choice.features]

    def conflicts(self, row: Site, taken: Sequence[ir.Expr], new: Sequence[ir.Expr]) -> ir.Expr:
        """An int32 for each lane of the features: 1 or 0."""
        assert self.choice.conflict is not None
        known = dict(zip(self.choice.operands, [*taken, *new], strict=True))
        formula = Term("cast", "int32", (self.choice.conflict,))
        return row.ib.bind(value_at(row, formula, [{}], known=known))

    def store(self, row: Site, rank: Int, position: Int | None) -> None:
        """None is no candidate."""
        output, value = replace(self.stage.output, guards=()), self.stage.value
        value = Term("const", value.dtype, value=-1) if position is None else value
        site = row.at({self.choice.axis: Tile(rank)})
        scatter(
            row.ib,
            site.elements(output, [{}]),
            self.at(row, value, 0 if position is None else position),
        )
