"""The cost model of the `staged` schedule, which picks the height of a band."""

from math import prod

from tilewright.schedules.builder.integers import ceil_divide
from tilewright.schedules.cpu.depthwise.staged_layout import StagedLayout
from tilewright.targets.cpus import LINE_BYTES, Cpu

_COPY_OPERATIONS = 3  # a staged vector takes a load, a shuffle and a store


def band_cost(layout: StagedLayout, cpu: Cpu) -> float:
    """Operations for each accumulator. A taller band stages less often, but may add a group."""
    rows, columns, core = layout.image.rows, layout.image.columns, cpu.core
    macs = layout.group.extent * prod(axis.extent for axis in layout.taps)
    filters = prod(a.extent for a in layout.weighted if a not in layout.column_axes)
    words = prod(axis.extent for axis in layout.image.channels) * columns.stride
    bands = ceil_divide(rows.output.typical, layout.height)
    copies = _COPY_OPERATIONS * words / filters * layout.staged_groups * bands / rows.output.typical
    # Where a tile has only part of each pixel's cache line, the next finds the rest in L1.
    pixels = layout.staged_rows * columns.input.typical + layout.height * columns.output.typical
    used = layout.scratch_bytes * columns.input.typical // columns.input.longest
    size = used + pixels * LINE_BYTES * (filters == 1)
    in_l1 = min(core.l1_fill_slowdown * size / cpu.l1_bytes, core.l1_overflow_slowdown)
    return (macs + copies) * (1 + in_l1 + core.l2_fill_slowdown * size / cpu.l2_bytes)
