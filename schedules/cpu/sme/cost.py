"""The cost models of SME's schedules and their rivals, in cycles of the core, at 512 bits."""

from collections.abc import Iterable
from math import prod

from tilewright.schedules.analysis import Axis, Stage, Term
from tilewright.schedules.analysis.attention import Attention
from tilewright.schedules.analysis.contraction import Contraction
from tilewright.schedules.builder.integers import ceil_divide
from tilewright.schedules.builder.loops import segments
from tilewright.schedules.cpu.gemm.cost import typical_m
from tilewright.schedules.cpu.sme.grids import GRIDS, grid_for
from tilewright.schedules.cpu.sme.lhs import joined_taps
from tilewright.schedules.cpu.sme.nest import Blocking
from tilewright.schedules.cpu.sme.panels import per_word, tap_words, word_length
from tilewright.schedules.cpu.sme.single_row import suits_single_row
from tilewright.schedules.cpu.sme.za import SIDE
from tilewright.schedules.schedule import Settings
from tilewright.targets import Cpu
from tilewright.targets.matrix_units import MatrixUnit

_LOOP_CYCLES = 0.5  # for each iteration
_STENCIL_SLOWDOWN = 1.5  # for staging its rows, and loads. Estimate
_SOFTMAX_OPERATIONS = 16  # for each score: its maximum, its power and its sum
_SCALING_OPERATIONS = 3  # for a block's sum: a conversion, a product and a multiply-add
_STAGING_OPERATIONS = 6  # for an element of A that is quantized


def sme_cycles(problem: Contraction, cpu: Cpu, blocking: Blocking) -> float:
    """For one point of the outer axes, with its share of changing mode."""
    m, words, unit = typical_m(problem), problem.tap_count * tap_words(problem), cpu.matrix_unit
    panels = ceil_divide(problem.n, SIDE)
    each = _product_cycles(unit, problem.lhs.access.memory.dtype)
    total = m * panels * _result_cycles(problem.stage.value, unit)
    total += _mode_cycles(problem.outer, unit)
    if m == 1 and suits_single_row(problem, cpu):
        return total + panels * words * unit.transfer_cycles
    total += _multiplying_cycles(unit, m, problem.n, words, each, blocking.columns)
    passes = problem.tap_count // (tap.longest if (tap := joined_taps(problem)) else 1)
    return total + passes * _transposing_cycles(unit, m, words // passes)


def neon_stencil_cycles(problem: Contraction, cpu: Cpu) -> float:
    """With few channels, a stencil's dot products take neighbouring taps, and so stay full."""
    words = ceil_divide(problem.k * problem.tap_count, word_length(problem))
    products = typical_m(problem) * ceil_divide(problem.n, 4) * words
    return products * _STENCIL_SLOWDOWN / cpu.core.pipes


def compressed_cycles(stage: Stage, unit: MatrixUnit, m: int, config: Settings) -> float:
    product, n = stage.panels, stage.axes[-1].longest
    assert product is not None
    operand, depth = "float32" if config["floats"] else "int8", product.k.longest
    words, panels = depth // per_word(operand), ceil_divide(n, SIDE)
    each, columns = _product_cycles(unit, operand), GRIDS[config["grid"]]
    total = _multiplying_cycles(unit, m, n, words, each, columns)
    total += _mode_cycles(stage.axes[:-2], unit)
    total += _transposing_cycles(unit, m, depth // per_word(product.a.memory.dtype))
    total += m * panels * _result_cycles(stage.value, unit)
    total += (
        ceil_divide(m, SIDE) * depth * product.quantizes * _pass_cycles(unit, _STAGING_OPERATIONS)
    )
    if product.b_dtype != operand:
        operations = 4 if config["floats"] and product.b_dtype != "float16" else 2
        total += ceil_divide(m, config["block"]) * panels * words * _pass_cycles(unit, operations)
    if not config["floats"]:
        # One iteration takes a row across the whole grid.
        scaling = _pass_cycles(unit, _SCALING_OPERATIONS) + _LOOP_CYCLES / columns
        total += m * panels * product.block.longest * scaling
    return total


def neon_compressed_cycles(stage: Stage, cpu: Cpu, m: int) -> float:
    """In slots of the vector pipes, for 4 columns. An `smmla` takes 8 elements of two rows."""
    product = stage.panels
    assert product is not None
    depth, blocks = product.k.longest, product.block.longest
    row = depth / 8 + blocks * _SCALING_OPERATIONS if product.is_integer else depth
    unpacking = depth / 2 if product.is_integer else 3 * depth * (product.b_dtype != "float32")
    slots = m * (row + operation_count(stage.value)) + unpacking
    return slots * ceil_divide(stage.axes[-1].longest, 4) / cpu.core.pipes


def attention_cycles(problem: Attention, unit: MatrixUnit, m: int, mc: int) -> float:
    """For one head."""
    mean, dtype, columns = problem.mean, problem.mean.q.memory.dtype, problem.columns.longest
    n, words = max(mean.keys.typical, m), ceil_divide(mean.depth.longest, per_word(dtype))
    total = _multiplying_cycles(unit, n, m, words, _product_cycles(unit, dtype), 2)
    total += _multiplying_cycles(unit, m, columns, n, unit.product_cycles, 2)
    total += n * ceil_divide(m, SIDE) * _pass_cycles(unit, _score_operations(problem))
    packing = _transposing_cycles(unit, n, words)
    packing += n * ceil_divide(columns, SIDE) * _pass_cycles(unit, 0)
    total += ceil_divide(m, mc) * packing
    return total + _mode_cycles([*problem.outer, problem.group], unit)


def neon_attention_cycles(problem: Attention, cpu: Cpu, m: int) -> float:
    mean = problem.mean
    lanes = 8 if mean.product.dtype == "float16" else 4
    operations = mean.depth.longest + problem.columns.longest + _score_operations(problem)
    return m * max(mean.keys.typical, m) * operations / lanes / cpu.core.pipes


def _score_operations(problem: Attention) -> int:
    return _SOFTMAX_OPERATIONS + operation_count(problem.mean.score)


def _product_cycles(unit: MatrixUnit, dtype: str) -> float:
    return unit.product_cycles if dtype == "float32" else unit.widening_product_cycles


def _multiplying_cycles(
    unit: MatrixUnit, m: int, n: int, words: int, each: float, columns: int
) -> float:
    """In grids of up to so many `columns` of tiles."""
    total = 0.0
    for across in segments(n, SIDE * columns):
        grid = grid_for(across.size)
        for down in segments(m, SIDE * grid.rows):
            rows = ceil_divide(down.size, SIDE)
            loads = (rows + grid.columns) * unit.transfer_cycles
            step = max(rows * grid.columns * each, unit.latency, loads) + loads / SIDE
            one = step * words + _LOOP_CYCLES * down.size
            total += one * (down.stop - down.first) * (across.stop - across.first)
    return total


def _transposing_cycles(unit: MatrixUnit, m: int, words: int) -> float:
    """Each register of a row goes into ZA, and each word comes out, through a vector register."""
    transfers = m * ceil_divide(words, SIDE) + ceil_divide(m, SIDE) * words
    return 2 * transfers * unit.transfer_cycles + m * _LOOP_CYCLES


def _pass_cycles(unit: MatrixUnit, operations: int) -> float:
    """For a register that is fetched, worked on, and stored."""
    return operations * unit.vector_cycles + 2 * unit.transfer_cycles


def _result_cycles(formula: Term, unit: MatrixUnit) -> float:
    """For 16 results."""
    return _pass_cycles(unit, operation_count(formula))


def operation_count(formula: Term) -> int:
    return sum(bool(term.args) and term.op not in ("cast", "rounded") for term in formula.nodes())


def _mode_cycles(outer: Iterable[Axis], unit: MatrixUnit) -> float:
    return unit.mode_cycles / prod(a.extent for a in outer if a.is_fixed)
