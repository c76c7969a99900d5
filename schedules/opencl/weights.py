"""Weight packing, as a stage that the device can run, or a CPU while a model is being built."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from math import prod

import tvm_ffi

from tilewright.artifact.dtypes import DTYPES
from tilewright.ops.base.packing import Packing
from tilewright.schedules.analysis import Access, Axis, Computation, Index, Int, Memory, Stage, Term
from tilewright.schedules.analysis.access import Loop, Product
from tilewright.schedules.analysis.contraction import Contraction
from tilewright.schedules.analysis.from_te import copy_stage
from tilewright.schedules.analysis.indices import constant
from tilewright.schedules.analysis.tensors import block_start, ordinal
from tilewright.schedules.builder.integers import ceil_divide, round_up
from tilewright.schedules.opencl.backend import WORD
from tilewright.schedules.opencl.base import GpuSchedule
from tilewright.schedules.opencl.movement import copy_function
from tilewright.schedules.program import Function, Program, Window
from tilewright.targets import Gpu

Launches = tuple[Function, ...]

_WIDEST_TILE = 48  # a multiple of every `n0`


def packed_memory(computation: Computation, dtype: str) -> Memory:
    start = block_start("packed", dtype, "int32") if computation.is_layer else 0
    return Memory("packed", dtype, start)


def with_packing_stage(stage: Stage, program: Program, gpu: Gpu) -> Program:
    """The program, with a stage that fills a dense array as its packing."""
    size = prod(axis.extent for axis in stage.axes) * DTYPES[stage.output.memory.dtype].bytes
    stage = replace(stage, axes=tuple(axis for axis in stage.axes if axis.range[1] > 0))
    return replace(program, pack=(copy_function(stage, gpu),), packing=(stage,), packed_bytes=size)


def with_weight_copy(schedule: GpuSchedule, plain: Program) -> Program:
    """For a program that reads plain weights, if any, whose packing is therefore a dense copy."""
    weights = schedule.computation.weights
    if weights is None:
        return plain
    copy, (source,) = weights.copy, weights.copy.reads
    output = replace(copy.output, memory=packed_memory(schedule.computation, source.memory.dtype))
    as_packed = weights.as_packed | {f"{source.memory.name}_block": "packed_block"}
    run = tuple(function.called_with(as_packed) for function in plain.run)
    program = replace(plain, run=run, run_unpacked=plain.run)
    return with_packing_stage(replace(copy, output=output), program, schedule.gpu)


def with_weight_packing(
    schedule: GpuSchedule,
    window: Window,
    launches: Callable[[str, Stage], Launches],
    order: Sequence[Axis] = (),
    scratch_bytes: Int = 0,
) -> Program:
    """For `launches` that can compute the stage wherever its weights lie.

    Packing copies the weights densely: in their own order, or in that of the axes given.
    """
    computation = schedule.computation
    stage = computation.stages[0]
    plain = Program(window, launches("run", stage), scratch_bytes=scratch_bytes)
    if computation.weights is None or not (order or _is_view(computation)):
        return with_weight_copy(schedule, plain)
    assert stage.accumulation is not None
    inputs, weights = stage.accumulation.factors
    source = weights.access
    order = order or sorted(stage.all_axes(), key=lambda axis: -abs(source.reach(axis)))
    axes = [axis for axis in order if axis in source.axes()]
    copy = copy_stage(source, axes, packed_memory(computation, source.memory.dtype))
    factors = inputs, replace(weights, access=copy.output)
    packed = replace(stage, accumulation=replace(stage.accumulation, factors=factors))
    program = replace(plain, run=launches("packed", packed), run_unpacked=plain.run)
    return with_packing_stage(copy, program, schedule.gpu)


def reshaping(problem: Contraction, packing: Packing, memory: Memory) -> Stage:
    """Puts each matrix of weights in one of ACL's layouts."""
    row = Axis("row", ceil_divide(problem.columns.extent, packing.row_lines))
    block = Axis("block", packing.blocks)
    tile, line, step = Axis("tile", packing.group), Axis("n", packing.p0), Axis("k", packing.k0)
    outer, inner = (line, step) if packing.depth_minor else (step, line)
    within = (outer, tile, inner) if packing.interleave else (tile, outer, inner)
    places = {problem.columns: ordinal([row, tile, line]), problem.k_axis: ordinal([block, step])}
    ends = (
        (places[axis] * -1 + -1).plus(axis.extent) for axis in (problem.columns, problem.k_axis)
    )
    source = substituted(problem.rhs.access, places)
    source = replace(source, guards=(*source.guards, *ends), fill=problem.rhs.zero_point)
    return copy_stage(source, [*problem.weight_axes, row, block, *within], memory)


def corrections(problem: Contraction, zero_point: int, packed: Memory, start: int) -> Stage:
    """`-zero_point · sum(weight - its zero point)` for each column, `start` bytes into `packed`.

    That is what A's zero point adds to a column's dot products. Lines are padded to whole tiles.
    """
    rhs, axes = problem.rhs, (*problem.taps, problem.k_axis)
    weight = Term("cast", "int32", (Term("read", rhs.access.memory.dtype, value=rhs.access),))
    total, extents = Term("accumulator", "int32"), (constant(a.extent, "int32") for a in axes)
    step = Term("add", "int32", (total, weight))
    first = constant(-rhs.zero_point * problem.k * problem.tap_count, "int32")
    loop = Term("loop", "int32", (*extents, first, step), Loop(axes, (total,)))
    factors = Term("result", "int32", (loop,), 0), constant(-zero_point, "int32")
    line = ordinal(problem.weight_groups) * round_up(problem.n, _WIDEST_TILE)
    memory = replace(packed, offset=packed.offset + start // WORD)
    output = Access(memory, line + Index({problem.columns: 1}))
    return Stage((*problem.weight_groups, problem.columns), output, Term("mul", "int32", factors))


def with_corrections(program: Program, stage: Stage, start: int, gpu: Gpu) -> Program:
    """The program, whose packing goes on to make the `corrections`."""
    *groups, columns = stage.axes
    size = WORD * prod(axis.extent for axis in groups) * round_up(columns.extent, _WIDEST_TILE)
    stage = replace(stage, axes=tuple(axis for axis in stage.axes if axis.range[1] > 0))
    pack = *program.pack, replace(copy_function(stage, gpu), name="pack_sums")
    return replace(program, pack=pack, packing=(*program.packing, stage), packed_bytes=start + size)


def _is_view(computation: Computation) -> bool:
    """Whether constant strides or an offset keep a layer's weights from being read as a copy."""
    assert computation.weights is not None
    copy = computation.weights.copy
    (source,) = copy.reads
    start = block_start(source.memory.name, source.memory.dtype, "int32")
    is_dense = all(source.offset.slope(a) == copy.output.offset.slope(a) for a in copy.axes)
    is_at_start = tvm_ffi.structural_equal(source.memory.offset, start, map_free_vars=True)
    return computation.is_layer and not (is_dense and is_at_start)


def substituted(access: Access, places: Mapping[Axis, Index]) -> Access:
    """The access with some of its axes given by `places`."""

    def of(index: Index) -> Index:
        result = Index(constant=index.constant)
        for axis, coefficient in index.coefficients.items():
            result += places.get(axis, Index({axis: 1})) * coefficient
        for coefficient, part in index.parts:
            own = of(part.index) * part.stride if isinstance(part, Product) else Index.of(part)
            result += own * coefficient
        return result

    return replace(access, offset=of(access.offset), guards=tuple(map(of, access.guards)))
