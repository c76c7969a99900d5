"""The `stencil` schedule, for depthwise and few-channel convolution and pooling: space and rule.

```text
for each tile of tile_y by tile_x by `vectors` vectors:     # stencil_nest.py
    acc = bias
    for each tap:  acc += input[tap] * weights[tap]         # the last `unroll` axes unrolled
    output = epilogue(acc)
```
"""

from math import prod

from tilewright.schedules.analysis import Computation
from tilewright.schedules.analysis.sliding import Image
from tilewright.schedules.analysis.stencil import Stencil
from tilewright.schedules.builder.epilogue import is_long
from tilewright.schedules.builder.formula import has_polynomial
from tilewright.schedules.cpu.base import CpuSchedule
from tilewright.schedules.cpu.depthwise.stencil_cost import StencilCost
from tilewright.schedules.cpu.depthwise.stencil_nest import StencilNest
from tilewright.schedules.program import Program
from tilewright.schedules.schedule import Knobs, Pinned, Settings, candidates
from tilewright.targets import Target

# Limits on the multiply-accumulates in a kernel's code, over all its kinds of tile: for a config
# that is worth timing, and for any. Past the second, compiling takes minutes.
TUNED_OPERATIONS = 2400
MAX_OPERATIONS = 30_000


class CpuStencil(CpuSchedule[Stencil]):
    """Depthwise convolution, pooling, and convolution of a few channels.

    Vectors run along the output's last axis, or along the filters. Tiles in the interior test no
    border. Pooling reduces a window's columns first, and shares them between windows. Sums of bytes
    are kept in 16 bits. In NCHW, a padded float convolution of up to 32 channels and filters comes
    here unless `winograd` is faster. So does one that sums in float16, with up to 16 channels and
    144 terms. Over a photo's few channels it then adds the bias last, and takes planar channels one
    by one, which rounds less. Over 256 terms it sums in parts.

    - `tile_y`, `tile_x`: the tile along the two axes outside the vector's. In NCHW those are
      channels and rows.
    - `vectors`: vectors in a tile.
    - `unroll`: how many of the window's innermost axes are unrolled.
    - `inner`: the innermost loop: over `vectors`, or along `x` with the weights in registers.
    """

    name = "stencil"
    match = staticmethod(Stencil.of)

    def __init__(self, computation: Computation, target: Target) -> None:
        super().__init__(computation, target)
        self.problem = self.problem.narrowed().with_filters_last()
        accumulation = self.problem.accumulation
        is_half = self.backend.arithmetic_type(accumulation.dtype) == "float16"
        if is_half and self.problem.weights and len(accumulation.axes) == 3:
            self.problem = self.problem.with_small_partial_sums()
        self._nest = StencilNest(self.problem, self.backend)
        self._cost = StencilCost(self._nest)

    def knobs(self) -> Knobs:
        return {
            "tile_y": (1, 2, 3, 4),
            "tile_x": (1, 2, 3, 4, 5, 6, 7, 8),
            "vectors": (1, 2, 3, 4, 8),
            "unroll": (0, 1, 2, 3),
            "inner": ("vectors", "x"),
        }

    def default(self, pinned: Pinned) -> Settings:
        stencil, nest, cost, core = self.problem, self._nest, self._cost, self.cpu.core
        options = self.knobs() | {"inner": ("vectors",)}
        # Unroll as many taps as leave room for their weights and a tile, and keep a few registers
        # spare. Inputs that are broadcast take a register each, unless they are taken by lane.
        room, spare = 16, 1 if core.has_memory_operands else 2
        if nest.broadcasts_input:
            room, spare = (24, 2) if core.multiplies_by_lane else (4, 3)
            options["tile_y"] = (1,)
            if any(stencil.stage.output.step(axis) != 1 for axis in nest.lane_steps):
                options["tile_x"] = (4, 8)  # results are transposed in fours
        if len(stencil.accumulation.factors) == 1:
            options |= self._streaming_tiles()
        options["unroll"] = (max(count for count in range(4) if stencil.taps(count) <= room),)
        is_depthwise = stencil.weights and not nest.broadcasts_input
        if core.hides_loads and is_depthwise and stencil.taps() <= room:
            # Loads run beside the multiplications, so taller tiles only run out of address
            # registers. Windows two rows apart share too little to be worth even a second row.
            image = Image.of(stencil)
            options["tile_y"] = (1,) if image and image.rows.stride > 1 else (1, 2)
        if core.loads_stall and is_depthwise and (image := Image.of(stencil)):
            # Likewise in order, where rows also share nothing if they are a loop.
            shares_rows = image.rows.stride == 1 and stencil.taps() <= room
            options["tile_y"] = options["tile_y"] if shares_rows else (1,)

        # An unrolled polynomial takes a few vectors at a time, and fits beside the weights only
        # if those are a whole tile.
        value, group = stencil.stage.value, self.backend.interleaved_vectors
        has_chain = has_polynomial(value) and not is_long(value) and group > 1
        is_crowded = has_chain and is_depthwise and stencil.taps() <= room

        def rank(config: Settings) -> tuple[int, bool, float]:
            is_tight = cost.registers(config) > self.cpu.registers - spare
            is_tight |= bool(is_crowded) and config["tile_y"] * config["tile_x"] != group
            return max(cost.code_size(config), core.stencil_operations), is_tight, cost.time(config)

        return min(map(self.canonical, candidates(options, pinned)), key=rank)

    def _streaming_tiles(self) -> Knobs:
        """Pooling waits for memory, which comes sooner from few places at once."""
        nest, source = self._nest, self.problem.source
        count = prod(axis.typical / step for axis, step in nest.lane_steps.items())
        if count >= 4 and all(source.step(axis) not in (1, None) for axis in nest.lane_steps):
            return {"tile_y": (1,), "tile_x": (1,), "vectors": (8,)}
        if not self.cpu.core.prefers_narrow_pooling:
            return {}
        image, is_dense = Image.of(self.problem), 1 in map(source.step, nest.lane_steps)
        is_apart = is_dense and image and image.columns.stride > 1
        return {"tile_y": (1, 2), "tile_x": (1,) if is_apart else (1, 2)}

    def refusal(self, config: Settings) -> str | None:
        if (count := self._cost.code_size(config)) > MAX_OPERATIONS:
            return (
                f"config.unroll = {config['unroll']} with this tile makes {count} operations; "
                f"accepted: at most {MAX_OPERATIONS}"
            )
        return None

    def waste(self, config: Settings) -> str | None:
        if self._cost.code_size(config) > TUNED_OPERATIONS:
            return "the tile's code is too long"
        if self._cost.registers(config) > self.cpu.registers:
            return "the tile does not fit the registers"
        return None

    def canonical(self, config: Settings) -> Settings:
        sizes = {"tile_y": 1, "tile_x": 1}
        for key, axis in zip(reversed(sizes), reversed(self._nest.sliding), strict=False):
            sizes[key] = min(config[key], axis.longest)
        unroll = min(config["unroll"], len(self.problem.accumulation.axes))
        inner = config["inner"] if self._nest.sliding else "vectors"
        return config | sizes | {"unroll": unroll, "inner": inner}

    def build(self, config: Settings) -> Program:
        return self._nest.program(self.canonical(config), self.computation.weights)
