"""The `attention` schedule on a GPU. `nest.py` has its loops."""

from dataclasses import replace
from math import gcd

from tilewright.artifact.dtypes import DTYPES
from tilewright.schedules.analysis import Axis
from tilewright.schedules.analysis.attention import Attention
from tilewright.schedules.builder.integers import ceil_divide, floor_power_of_two, power_of_two
from tilewright.schedules.builder.loops import Tile
from tilewright.schedules.opencl.attention.nest import WorkItem, items_in_slot, local_arrays
from tilewright.schedules.opencl.backend import VECTOR_BYTES
from tilewright.schedules.opencl.base import GpuSchedule
from tilewright.schedules.opencl.kernel_builder import KernelBuilder
from tilewright.schedules.program import Program, Window
from tilewright.schedules.schedule import SWITCH, Knobs, Pinned, Settings

_FEW_REGISTERS = 64


class GpuAttention(GpuSchedule[Attention]):
    """Both products and an online softmax.

    - `m0`, `n0`: a work-item's tile, in queries and columns of the output.
    - `keys`: keys that a work-item scores at a time.
    - `k0`: terms of either product in one iteration.
    - `slots`: tiles of queries in a work-group.
    - `parked`: the softmax's running values wait in local memory, which frees 2·`m0` registers.
    """

    name = "attention"
    match = staticmethod(Attention.of)

    def knobs(self) -> Knobs:
        return {
            "m0": (1, 2, 4, 8),
            "n0": (1, 2, 4, 8),
            "keys": (1, 2, 3, 4, 8),
            "k0": (1, 2, 4),
            "slots": (1, 2, 4, 8, 16),
            "parked": SWITCH,
        }

    def default(self, pinned: Pinned) -> Settings:
        """On Mali, sums and scores of 4×4 and two terms' operands take 48 of the 64 registers, and
        addresses the rest. Where rows' positions take some too, a key fewer frees seven."""
        is_tight, problem = self.gpu.registers <= _FEW_REGISTERS, self.problem
        keys = 3 if is_tight and (problem.mean.guards or problem.group.extent > 1) else 4
        tile = {"m0": 4, "n0": 4, "keys": keys, "k0": 2 if is_tight else 4}
        config = self.canonical({**tile, "slots": 1, "parked": is_tight, **pinned})
        size, rows = self.gpu.safe_group_size, problem.queries.longest * problem.group.extent
        if self.gpu.warp_size >= self.gpu.usual_group and rows > config["m0"]:
            size = self.gpu.warp_size  # Adreno holds twice as many waves, if each is a group
        slots = floor_power_of_two(size // items_in_slot(problem, config))
        config["slots"] = min(slots, self.knobs()["slots"][-1])
        for key in "slots", "m0":
            while config[key] > 1 and self.local_bytes(config) > self.gpu.local_bytes:
                config[key] //= 2
        return config

    def canonical(self, config: Settings) -> Settings:
        rows = self.problem.queries.longest * self.problem.group.extent
        m0 = min(config["m0"], power_of_two(rows))
        return config | {"m0": m0, "n0": gcd(config["n0"], self.problem.columns.extent)}

    def group_size(self, config: Settings) -> int:
        return items_in_slot(self.problem, config) * config["slots"]

    def local_bytes(self, config: Settings) -> int:
        arrays = local_arrays(self.problem, config)
        return sum(DTYPES[dtype].nbytes(size) + VECTOR_BYTES for dtype, size in arrays)

    def waste(self, config: Settings) -> str | None:
        m0, keys = config["m0"], config["keys"]
        held = m0 * (config["n0"] + keys + 2 * (not config["parked"])) + (m0 + keys) * config["k0"]
        return "the accumulators do not fit the registers" if held > self.gpu.registers else None

    def build(self, config: Settings) -> Program:
        config, problem = self.canonical(config), self.problem
        queries, heads, step = problem.queries, problem.group.extent, config["m0"] * config["slots"]
        steps = dict.fromkeys(problem.outer, 1) | {queries: step}
        window, kernel = Window.over(steps, "int32"), KernelBuilder(self.group_size(config))
        parts = Axis("part", ceil_divide(min(queries.longest, step) * heads, step))
        steps |= {parts: 1, problem.columns: items_in_slot(problem, config) * config["n0"]}
        starts = kernel.spread_over_window(steps, window)
        first = kernel.bind(starts[queries] * heads + starts[parts] * step)
        origin = {axis: Tile(starts[axis]) for axis in (*problem.outer, problem.columns)}
        arrays = [kernel.allocate(*array, "shared") for array in local_arrays(problem, config)]
        with kernel.when(heads == 1 or first < queries.extent * heads):
            is_one_tile = config["slots"] > 1 and queries.extent * heads <= config["m0"]
            for is_shared in kernel.either(is_one_tile):
                WorkItem(kernel, problem, config, arrays, origin, first, is_shared).build()
        launch = replace(kernel.launch("run"), keeps_loops=self.gpu.is_mobile)
        return Program(window, (launch,))
