"""The cost model of a GEMM on SME, in cycles of the core, at 512 bits."""

from math import prod

from tilewright.schedules.analysis import Term
from tilewright.schedules.analysis.contraction import Contraction
from tilewright.schedules.builder.integers import ceil_divide
from tilewright.schedules.builder.loops import segments
from tilewright.schedules.cpu.gemm.cost import typical_m
from tilewright.schedules.cpu.sme.nest import Blocking, grid_for
from tilewright.schedules.cpu.sme.panels import tap_words, word_length
from tilewright.schedules.cpu.sme.za import SIDE
from tilewright.targets.matrix_units import MatrixUnit

_LOOP_CYCLES = 0.5  # for each iteration, which only breaks ties


def sme_cycles(problem: Contraction, unit: MatrixUnit, blocking: Blocking) -> float:
    """For one point of the outer axes, with its share of changing mode."""
    m, words = typical_m(problem), problem.tap_count * tap_words(problem)
    each = unit.product_cycles if word_length(problem) == 1 else unit.widening_product_cycles
    total = 0.0
    for across in segments(problem.n, SIDE * blocking.columns):
        grid = grid_for(across.size)
        for down in segments(m, SIDE * grid.rows):
            rows = ceil_divide(down.size, SIDE)
            loads = (rows + grid.columns) * unit.transfer_cycles
            step = max(rows * grid.columns * each, unit.latency, loads) + loads / SIDE
            results = down.size * grid.width * _result_cycles(problem.stage.value, unit)
            one = step * words + _LOOP_CYCLES * (words / blocking.unroll + down.size) + results
            total += one * (down.stop - down.first) * (across.stop - across.first)
    return total + _packing_cycles(problem, unit) + _mode_cycles(problem, unit)


def _packing_cycles(problem: Contraction, unit: MatrixUnit) -> float:
    """Each register of a row goes into ZA, and each word comes out, through a vector register."""
    m, words = typical_m(problem), tap_words(problem)
    transfers = m * ceil_divide(words, SIDE) + ceil_divide(m, SIDE) * words
    return problem.tap_count * (2 * transfers * unit.transfer_cycles + m)


def _result_cycles(formula: Term, unit: MatrixUnit) -> float:
    """For 16 results."""
    return operation_count(formula) * unit.vector_cycles + 2 * unit.transfer_cycles


def operation_count(formula: Term) -> int:
    return sum(bool(term.args) and term.op not in ("cast", "rounded") for term in formula.nodes())


def _mode_cycles(problem: Contraction, unit: MatrixUnit) -> float:
    return unit.mode_cycles / prod(a.extent for a in problem.outer if isinstance(a.extent, int))
