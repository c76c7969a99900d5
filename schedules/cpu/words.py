"""How one lane of a sum takes several taps of a window at once."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from tvm import ir

from tilewright.schedules.analysis import Axis, Factor, Stage
from tilewright.schedules.analysis.contraction import Contraction
from tilewright.schedules.cpu.dialect import CpuDialect
from tilewright.schedules.cpu.units import Operand, choose_unit

_FLIPS = {("uint8", "int8"): 128, ("int8", "uint8"): -128}


@dataclass(frozen=True)
class Word:
    """`depth` inputs side by side, which `add` multiplies by as many weights and adds to a lane."""

    input: Operand
    weight_dtype: str
    sum_dtype: str
    depth: int
    lanes: int
    add: Callable[[ir.Expr, ir.Expr, ir.Expr], ir.Expr]
    """Takes inputs, weights and sums."""

    @classmethod
    def of(cls, stage: Stage, dialect: CpuDialect) -> "Word":
        """A matrix multiplication's instruction for one row, and for weights that have a sign."""
        problem = Contraction.of_stage(stage)
        assert problem is not None
        source = problem.lhs.access
        dtype = source.memory.dtype
        signed = replace(source, memory=replace(source.memory, dtype=dtype.removeprefix("u")))
        unit = choose_unit(replace(problem, lhs=Factor(signed), rows=Axis("m", 1)), dialect)
        operand = Operand(problem.lhs, unit.a.dtype, _FLIPS.get((dtype, unit.a.dtype), 0))
        return cls(operand, unit.b.dtype, unit.dtype, unit.depth, unit.columns, unit.apply)

    def parts(self, weights: Factor) -> int:
        """How many of `weight_dtype` it takes to add up to any weight less its zero point."""
        if self.sum_dtype != "int32":
            return 1
        given, own = np.iinfo(weights.access.memory.dtype), np.iinfo(self.weight_dtype)
        ends = (given.max, own.max), (given.min, own.min)
        return max(-((weights.zero_point - end) // limit) for end, limit in ends)
