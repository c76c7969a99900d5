"""Estimates the time of a product through local memory, for the default rule to rank configs.

The constants are a least-squares fit to 990 timings of 80 float32 shapes on an H100.
"""

from collections.abc import Sequence

from tilewright.schedules.opencl.staging import Staging
from tilewright.schedules.schedule import Settings
from tilewright.schedules.tiles.integers import ceil_divide
from tilewright.targets import Gpu

_UNIT_LANES = 128  # multiply-adds that a unit starts in a cycle
_UNIT_REGISTERS = 65536
_OTHER_REGISTERS = 30  # of a work-item, for addresses and counters

# What a warp issues, in multiply-adds: for a load, finding its place in an image, staging each
# element, and finishing each result.
_LOAD, _WINDOW_LOAD, _ELEMENT, _RESULT = 14, 26, 11, 13
# What a group waits, in the same unit: at a turn, at its start, for each sum that it joins, for a
# second launch, and for each sum that this adds.
_TURN, _START, _JOIN, LAUNCH, _PARTIAL_SUM = 430, 2400, 6.4, 5900, 0.6


def registers(config: Settings, stagings: Sequence[Staging]) -> int:
    """The sums, two steps of each operand, and what is on its way to local memory."""
    m0, n0 = config["m0"], config["n0"]
    return m0 * n0 + 2 * (m0 + n0) + sum(s.loads * s.width for s in stagings) + _OTHER_REGISTERS


def streaming(gpu: Gpu, size: float) -> float:
    return size / (12 * gpu.units)


def cycles(
    gpu: Gpu, config: Settings, stagings: Sequence[Staging], rows: int, matrices: int
) -> float:
    """A smooth maximum of the time to issue all instructions, and of one group's latency."""
    (a, b), split, slices = stagings, config["split_k"], config["slices"]
    tile, columns = config["m0"] * config["n0"], b.lines.extent
    groups = matrices * ceil_divide(rows, a.count) * ceil_divide(columns, b.count) * split
    per_unit, turns = ceil_divide(groups, gpu.units), a.turns(split)

    turn = (tile + config["m0"] + config["n0"]) * a.k0
    turn += sum(s.loads * (_LOAD + _ELEMENT * s.width) for s in stagings)
    turn += a.loads * _WINDOW_LOAD * bool(a.factor.access.guards)
    issue = per_unit * a.items / _UNIT_LANES * (turns * turn + _RESULT * tile * min(slices, 2))
    at_once = max(_UNIT_REGISTERS // (registers(config, stagings) * a.items), 1)
    latency = turns * (0.9 * turn + _TURN) + _START + _JOIN * tile * slices
    waiting = ceil_divide(per_unit, at_once) * latency
    finishing = LAUNCH + _PARTIAL_SUM * matrices * rows * columns * split / gpu.units
    return (issue**3 + waiting**3) ** (1 / 3) + finishing * (split > 1)
