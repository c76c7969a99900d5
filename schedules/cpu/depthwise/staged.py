"""The `staged` schedule, for 8-bit and float16 depthwise and few-channel convolution.

```text
for each band of tile_y output rows, and each tile of channels:     # staged_nest.py
    copy the band's input rows to the scratch: padded, converted and interleaved
    for each tile of tile_x pixels:                                 # staged_microkernel.py
        acc = bias;  for each tap:  acc += copy[tap] · weights[tap]
```

This file has its search space and default rule.
"""

from dataclasses import replace
from math import gcd, prod

from tilewright.ir.fields import BYTES
from tilewright.schedules.analysis import Axis, Computation
from tilewright.schedules.analysis.extents import is_bounded
from tilewright.schedules.analysis.sliding import Image
from tilewright.schedules.analysis.stencil import Stencil
from tilewright.schedules.cpu.base import CpuSchedule
from tilewright.schedules.cpu.depthwise.staged_cost import band_cost
from tilewright.schedules.cpu.depthwise.staged_layout import StagedLayout
from tilewright.schedules.cpu.depthwise.staged_nest import StagedNest
from tilewright.schedules.cpu.depthwise.staged_packing import pack_function
from tilewright.schedules.cpu.mac import window_mac
from tilewright.schedules.cpu.requantizing import with_float_requantization
from tilewright.schedules.program import Program
from tilewright.schedules.schedule import SWITCH, Knobs, Pinned, Settings, candidates
from tilewright.targets import Target

# With more channels, `contraction` fills its dot products from one pixel, with no copy.
MAX_CHANNELS = 4
# But it chooses a pointer for each row and tap, in about 7 instructions. One can issue beside each
# dot product, of 16 products, so a row's tap must have more than this many to hide them.
MAX_TAP_PRODUCTS = 128
MAX_WORD_CHANNELS = 16
# A row of the window is always unrolled, so its length bounds the code.
MAX_ROW_TAPS = 64
# By default the whole window is, up to this many instructions an accumulator: under 1 KB a tile.
MAX_UNROLLED_TAPS = 12


class CpuStaged(CpuSchedule[Image]):
    """Depthwise and few-channel convolution in 8 bits or float16.

    A band of input rows is first copied into the workspace, with its padding, so no tile has code
    for a border. The copy interleaves as many rows as one lane of the multiply-accumulate takes:
    four for `sdot` and `vpdpbusd`, two for `pmaddwd`. It is the default where inputs are narrower
    than accumulators, for up to four channels to a filter, except for float16 depthwise on x86.
    Where 8-bit channels come in fours, a lane takes those instead of rows; with `sdot` that is the
    default for padded windows of up to 16 channels, if channels × filters in a group is at most 128
    or the core is in order. Weights are always packed.

    - `tile_y`: rows of the output in a band, which share the copy. It is 1 with a dilation. A
      window can start on any row.
    - `tile_x`, `vectors`: pixels in a tile, and accumulators for each. A tile with fewer channels
      has more pixels.
    - `unroll_rows`: whether all of a window's groups of rows are unrolled.
    """

    name = "staged"

    def __init__(self, computation: Computation, target: Target) -> None:
        super().__init__(computation, target)
        self._stencil = self.problem.stencil.narrowed()
        self._mac = window_mac(self._stencil.stage, self.backend)
        self._lanes = self._mac.columns
        self._registers_per_accumulator = self._lanes // self.backend.max_lanes(self._mac.dtype)

    @staticmethod
    def match(computation: Computation) -> Image | None:
        stage, accumulation = computation.unmerged, computation.unmerged.accumulation
        if not computation.weights or accumulation is None or len(accumulation.factors) != 2:
            return None
        weights = accumulation.factors[1].access
        stencil = Stencil(stage, accumulation, weights).with_filters_last()
        axes = stencil.stage.axes
        if not axes or axes[-1] not in weights.axes() or weights.guards or stage.output.guards:
            return None
        if not all(a.is_fixed for a in (*weights.axes(), *accumulation.axes)):
            return None
        image = Image.of(stencil)
        if image is None or image.rows.tap.extent * image.columns.tap.extent == 1:
            return None
        if not is_bounded(image.columns.output.extent):  # the copy's rows have room for the widest
            return None
        # Where windows share no input, they are as good as the rows of a matrix already.
        slides, channels = (image.rows, image.columns), prod(a.extent for a in image.channels)
        if any(slide.tap.extent > MAX_CHANNELS and not slide.overlaps for slide in slides):
            return None
        if image.is_broadcast and not any(slide.overlaps for slide in slides):
            return None
        is_words = image.source.memory.dtype in BYTES and image.in_words(4).word
        most = MAX_WORD_CHANNELS if is_words else MAX_CHANNELS
        fits = channels <= most and channels * image.columns.tap.extent <= MAX_ROW_TAPS
        return image if fits else None

    def is_preferred(self) -> bool:
        """Where inputs are narrower than accumulators, and the copy stays in L2."""
        if self.problem.source.memory.dtype == self._mac.dtype:
            return False
        channels = prod(axis.extent for axis in self.problem.channels)
        if channels > MAX_CHANNELS:
            products = channels * self._stencil.stage.axes[-1].extent
            has_dots = self.backend.multiplies_by_lane and self._mac.k == 4
            hides_pointers = self.cpu.core.hides_loads and products > MAX_TAP_PRODUCTS
            if hides_pointers or not (has_dots and self.problem.source.guards):
                return False
        converts_freely = "f16c" in self.cpu.features and self._mac.k == 1
        if converts_freely and not self.problem.is_broadcast:
            return False  # as part of each vector's load
        return self._layout(self.default({})).scratch_bytes <= self.cpu.l2_bytes

    def knobs(self) -> Knobs:
        return {
            "tile_y": (1, 2, 4, 8, 16),
            "tile_x": (1, 2, 3, 4, 5, 6, 8, 12, 16),
            "vectors": (1, 2, 3, 4, 8),
            "unroll_rows": SWITCH,
        }

    def default(self, pinned: Pinned) -> Settings:
        """About half the registers are accumulators. The epilogue's constants need the rest."""
        core, image = self.cpu.core, self.problem
        taps = prod(axis.extent for axis in self._stencil.accumulation.axes) / self._mac.k
        is_in_order = core.loads_stall and self._mac.dtype == "int32"
        if is_in_order and image.is_broadcast:
            tile_x, registers = 4, 4  # four products hide the three pieces of a weight's load
        elif is_in_order:
            # As many pixels as can share each weight, unless the weights stay in registers.
            tile_x, registers = 8 if taps > core.load_bound_taps else 4, 2
        elif (self.cpu.registers, self._lanes) == (16, 8) and not image.is_broadcast:
            tile_x, registers = 3, 4  # AVX2 has no register to spare
        elif taps > core.load_bound_taps and not image.is_broadcast:
            tile_x, registers = 4, 2  # so that more pixels share each load of a weight
        elif not core.has_memory_operands:  # pixels that share no input need more registers
            tile_x, registers = 3 if image.columns.dilation < 3 else 2, 4
        else:  # 32 channels, which narrow into one register of bytes
            tile_x, registers = (4, 2) if self._lanes > 8 else (2, 4)
        config = {"tile_x": tile_x, "vectors": registers // self._registers_per_accumulator}
        # Unless weights are reloaded by force, LLVM hoists unrolled ones, and spills them.
        most = core.load_bound_taps if is_in_order else MAX_UNROLLED_TAPS
        config["unroll_rows"] = core.copies_use_vector_pipes and taps <= most
        bands = candidates({"tile_y": self.knobs()["tile_y"]}, pinned)
        configs = (self.canonical(band | config | dict(pinned)) for band in bands)
        return min(configs, key=lambda config: band_cost(self._layout(config), self.cpu))

    def waste(self, config: Settings) -> str | None:
        accumulators = config["tile_x"] * config["vectors"] * self._registers_per_accumulator
        if accumulators > self.cpu.registers * 3 // 4:
            return "the tile does not fit the registers"
        return None

    def canonical(self, config: Settings) -> Settings:
        rows = self.problem.rows
        # With a dilation, neighbouring rows of the output share no input.
        return config | {"tile_y": config["tile_y"] if rows.dilation == 1 else 1}

    def build(self, config: Settings) -> Program:
        layout = self._layout(self.canonical(config))
        stage = with_float_requantization(self._stencil.stage, self.computation, self.cpu)
        layout = replace(layout, stencil=replace(self._stencil, stage=stage))
        nest = StagedNest(layout, self.backend, config)
        return Program(
            nest.window,
            run=(nest.function(),),
            pack=(pack_function(layout, self.backend),),
            packed_bytes=layout.packed_bytes,
            scratch_bytes=layout.scratch_bytes,
        )

    def _layout(self, config: Settings) -> StagedLayout:
        height = min(config["tile_y"], self.problem.rows.output.longest)
        steps = self._lane_steps(config["vectors"] * self._lanes)
        return StagedLayout(
            self._stencil, self.problem.in_words(self._mac.k), self._mac, height, steps
        )

    def _lane_steps(self, lanes: int) -> dict[Axis, int]:
        """The last axis or, if that is a short run of filters, as many channels as fill vectors."""
        *outer, last = self._stencil.stage.axes
        weights, output = self._stencil.accumulation.factors[1].access, self._stencil.stage.output
        is_short = last.extent < self._lanes and outer[-1] in weights.axes()
        if is_short and output.is_flat(outer[-1], last):
            multiple = self._lanes // gcd(self._lanes, last.extent)
            channels = multiple * max(lanes // (multiple * last.extent), 1)
            return {outer[-1]: min(channels, outer[-1].extent), last: last.extent}
        return {last: min(lanes, last.extent)}
