"""The `panels` schedule on a GPU: a product with compressed weights, which are read in place.

```text
parallel for each row and block of A:          # a first launch, where integers are multiplied
    scratch = its bytes (quantized, if they are floats), their sums and their scale
parallel for tile in output by m0 × 4, and for each slice:
    for every `slices`-th segment of K:
        sums[m0, 4] = dot products with 4 columns' words, which are one load
        totals += sums * a's scale * b's scale
    combine the slices;  output = epilogue(totals)
```

Neighbouring work-items read neighbouring words of a panel.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from itertools import islice, pairwise
from math import prod

from tvm import ir, tirx

from tilewright.ir.stages import PANEL, PER_WORD
from tilewright.ops.base.panels import K_STEP
from tilewright.ops.compressed_gemm import LEAST_PEAK
from tilewright.schedules.analysis import Axis, Computation
from tilewright.schedules.analysis.access import Int
from tilewright.schedules.builder.backend import broadcast
from tilewright.schedules.builder.epilogue import finish
from tilewright.schedules.builder.integers import (
    ceil_divide,
    divide,
    floor_power_of_two,
    power_of_two,
    remainder,
    smaller,
)
from tilewright.schedules.builder.ir_builder import Register
from tilewright.schedules.builder.loops import Origin, Tile, tile_within
from tilewright.schedules.builder.panels import (
    NIBBLE_ORDER,
    Dequantizer,
    parameters,
    segment_size,
    segments_of,
)
from tilewright.schedules.builder.patch import points
from tilewright.schedules.builder.site import Site
from tilewright.schedules.builder.vectors import in_vectors, vector_along
from tilewright.schedules.opencl.backend import WORD, call
from tilewright.schedules.opencl.base import GROUP_SIZES, GpuSchedule
from tilewright.schedules.opencl.dot_product import SIGNED, dot, opaque
from tilewright.schedules.opencl.kernel_builder import KernelBuilder
from tilewright.schedules.opencl.reduce.slices import SLICE_COUNTS, Slices
from tilewright.schedules.opencl.scratch import Scratch
from tilewright.schedules.opencl.tiling import whole_or_tail, whole_tile
from tilewright.schedules.program import Function, Program, Window
from tilewright.schedules.schedule import Knobs, Pinned, Settings
from tilewright.targets import Target

_LANES = 4  # of a work-item's widest load
_MOST_ROWS = 8
_TOP_BITS = 0x80808080 - 2**32


class GpuPanels(GpuSchedule):
    """A product with compressed weights.

    - `m0`: a work-item's rows. It has 4 columns.
    - `slices`: the work-items that share each sum.
    """

    name = "panels"

    def __init__(self, computation: Computation, target: Target) -> None:
        super().__init__(computation, target)
        self.stage = computation.stages[0]
        assert self.stage.panels is not None
        self.panels = panels = self.stage.panels
        *self.outer, self.rows, self.columns = self.stage.axes
        self.segment = segment_size(panels, 32)
        self.segments = panels.k.longest // self.segment
        self.types = SIGNED if self.gpu.has_signed_dot else ("uint8", "int8")
        self.flips = panels.b_dtype == "int8" and self.types != SIGNED
        self.zero_point = 128 * self.flips + (0 if panels.zero_point else panels.usual_zero_point)
        """Of the dot product's operands, besides any that the weights have in memory."""
        self.scratch, count = Scratch(), prod(axis.extent for axis in self.stage.axes[:-1])
        if panels.is_integer:
            count += _MOST_ROWS - 1  # a tile reads on beyond the last row, and drops those sums
            self.words = self.scratch.region("int32", count * (panels.k.longest // WORD))
            self.coefficients = self.scratch.region("int32", count * self.segments * 2)
            """For each segment, the sum of its bytes and the bits of its scale."""

    @classmethod
    def accepts(cls, computation: Computation) -> bool:
        return computation.stages[0].panels is not None

    def knobs(self) -> Knobs:
        return {"m0": (1, 2, 4, _MOST_ROWS), "slices": SLICE_COUNTS, "group": GROUP_SIZES}

    def default(self, pinned: Pinned) -> Settings:
        """4×4 sums and as many totals fit 64 registers. Slices fill a device that the tiles leave
        idle, which for a run-time M they do when it is least."""
        is_small = self.panels.is_integer or self.gpu.registers <= 64
        m0 = self.canonical({"m0": pinned.get("m0", 4 if is_small else 8), "slices": 1})["m0"]
        group = pinned.get("group", self.gpu.usual_group)
        rows = ceil_divide(self.rows.longest, m0) if self.rows.is_fixed else 1
        tiles = rows * prod(a.typical for a in self.outer) * ceil_divide(self.columns.longest, 4)
        most = min(self.gpu.resident_items // tiles, self.segments // 2, group * _LANES // PANEL)
        most = most if self.rows.is_fixed else min(most, 4)
        return {"m0": m0, "slices": floor_power_of_two(max(most, 1)), "group": group}

    def canonical(self, config: Settings) -> Settings:
        slices = min(config["slices"], config.get("group", 1), power_of_two(self.segments))
        return config | {"m0": min(config["m0"], power_of_two(self.rows.longest)), "slices": slices}

    def local_bytes(self, config: Settings) -> int:
        slices = Slices(config["slices"], config["group"] // config["slices"])
        return WORD * slices.elements(config["m0"] * _LANES)

    def build(self, config: Settings) -> Program:
        config = self.canonical(config)
        steps = dict.fromkeys(self.outer, 1) | {self.rows: config["m0"], self.columns: _LANES}
        window = Window.over(steps, "int32")
        run = [self._staging(window)] if self.panels.is_integer else []
        run.append(self._product(config, steps, window))
        return Program(window, tuple(run), scratch_bytes=self.scratch.size_bytes)

    def _row_number(self, site: Site) -> Int:
        axes = self.stage.axes[:-1]
        return reduce(lambda number, a: number * a.extent + site.position(a, {}), axes, 0)

    def _word(self, segment: Int) -> Int:
        """Where a segment's words start. Segments are numbered through all rows."""
        return self.words.offset + segment * (self.segment // WORD)

    def _pair(self, segment: Int) -> Int:
        return self.coefficients.offset + segment * 2

    def _staging(self, window: Window) -> Function:
        kernel, panels = KernelBuilder(self.gpu.usual_group), self.panels
        if not panels.quantizes:  # each segment can then have a work-item
            panels = replace(panels, block=Axis("block", self.segments))
        steps = dict.fromkeys([*self.outer, self.rows, panels.block], 1)
        starts, is_active = kernel.tile_per_item(steps, window)
        whole, block = panels.length // panels.block_size, starts[panels.block]
        with kernel.when(is_active):
            site = Site(kernel, whole_tile(starts, steps))
            for is_whole in kernel.either(whole == panels.block.extent or block < whole):
                start = kernel.bind(block * panels.block_size)
                if not is_whole and panels.quantizes:
                    start = whole * panels.block_size
                peak = self._peak(site, start) if panels.quantizes else None
                last = [Tile(start, self.segment, (0, panels.k.longest - self.segment))]
                is_split = is_whole or panels.quantizes
                for tile in segments_of(kernel, panels, start, self.segment) if is_split else last:
                    self._stage_segment(kernel, site.at({panels.k: tile}), peak)
        return kernel.launch("stage")

    def _read(self, site: Site) -> list[ir.Expr]:
        """A segment of A, as vectors of float32 or of signed int32."""
        a, ib = self.panels.a, site.ib
        vectors = in_vectors(points(site.origin, [self.panels.k]), _LANES)
        dtype = "float32" if "float" in a.memory.dtype else "int32"
        values = (broadcast(ib.backend.cast(site.read(a, x), dtype), _LANES) for x in vectors)
        return [ib.bind(x - 128 if a.memory.dtype == "uint8" else x) for x in values]

    def _peak(self, site: Site, start: Int) -> ir.Expr:
        """Magnitudes are in the order of their bits, where NaN is the largest."""
        kernel, backend = site.ib, site.ib.backend

        def bits(x: ir.Expr) -> ir.Expr:
            return backend.operate(kernel, "reinterpret", "int32", [x]) & (2**31 - 1)

        largest = kernel.accumulator("int32", _LANES)
        largest.set(bits(backend.constant(LEAST_PEAK, "float32")))
        for tile in segments_of(kernel, self.panels, start, self.segment):
            values = self._read(site.at({self.panels.k: tile}))
            largest.set(reduce(tirx.Max, map(bits, values), largest.get()))
        lanes = largest.get()
        peak = reduce(tirx.Max, (kernel.pick([(lanes, i)]) for i in range(_LANES)))
        return kernel.bind(backend.operate(kernel, "reinterpret", "float32", [peak]))

    def _stage_segment(self, kernel: KernelBuilder, site: Site, peak: ir.Expr | None) -> None:
        backend, values, scale = kernel.backend, self._read(site), tirx.const(1, "float32")
        if peak is not None:
            most, scale = tirx.const(127, "float32"), peak * backend.constant(1 / 127, "float32")
            factor = kernel.bind(backend.operate(kernel, "div", "float32", [most, peak]))
            rounding = "convert_{type}_sat_rte"
            values = [kernel.bind(call("int32", _LANES, rounding, x * factor)) for x in values]
        order = NIBBLE_ORDER if self.panels.b_dtype == "uint4" else range(8)
        places = [unit + i for unit in range(0, self.segment, 8) for i in order]
        lanes = [(values[i // _LANES], i % _LANES) for i in places]
        row, k = self._row_number(site), site.position(self.panels.k, {})
        number = kernel.bind(row * self.segments + divide(k, self.segment))
        for first in range(0, self.segment, 16):
            words = backend.reinterpret(
                backend.cast(kernel.pick(lanes[first:][:16]), "int8"), "int32"
            )
            kernel.store(self.words, self._word(number) + first // WORD, words)
        total = reduce(tirx.Add, backend.scalars(kernel.bind(reduce(tirx.Add, values))))
        pair = kernel.bind(total), kernel.bind(backend.reinterpret(scale, "int32"))
        kernel.store(self.coefficients, self._pair(number), kernel.pick([(x, 0) for x in pair]))

    def _product(self, config: Settings, steps: Mapping[Axis, int], window: Window) -> Function:
        kernel, panels, rows = KernelBuilder(config["group"]), self.panels, self.rows
        slices = Slices(config["slices"], config["group"] // config["slices"])
        share = slices.spread(kernel, steps, window, is_contiguous=False)
        first, column = (share.origin[axis].start for axis in (rows, self.columns))
        lane = remainder(divide(column, _LANES), PANEL // _LANES) * _LANES
        origin = {
            **share.origin,
            panels.panel: Tile(kernel.bind(divide(column, PANEL))),
            panels.lane: Tile(kernel.bind(lane), _LANES),
        }
        m0 = config["m0"]
        totals = kernel.accumulators(m0, panels.dtype, _LANES, 0)
        # A short tile reads on through staged rows, and otherwise repeats its last. That takes an
        # address for each row, which a phone has no registers for, so there they go one by one.
        may_be_short = rows.longest % m0 > 0 if rows.is_fixed else m0 > 1
        is_one_by_one = not panels.is_integer and self.gpu.is_mobile
        repeats_last = not panels.is_integer and not is_one_by_one

        def accumulate(top: Int, count: int) -> None:
            places = [top + i for i in range(count)]
            if repeats_last and may_be_short:
                places = [kernel.bind(smaller(place, rows.extent - 1)) for place in places]
            origins = [{**origin, rows: tile_within(rows, place)} for place in places]
            turns = divide(self.segments + slices.count - 1 - share.slice_id, slices.count)
            with kernel.loop("segment", 0, turns) as turn:
                segment = kernel.bind(turn * slices.count + share.slice_id)
                add = self._add_integers if panels.is_integer else self._add_floats
                add(kernel, origins, segment, totals)

        if is_one_by_one:
            is_short = may_be_short and first + m0 > rows.extent
        else:  # only a lone row has code of its own
            is_short = may_be_short and not rows.is_fixed and first + 1 >= rows.extent
        with kernel.when(share.is_active):
            for is_apart in kernel.either(is_short):
                if not is_apart:
                    accumulate(first, m0)
                elif not is_one_by_one:
                    accumulate(first, 1)
                else:
                    with kernel.loop("m", 0, rows.extent - first) as done:
                        for later, register in pairwise(reversed(totals)):
                            later.set(register.get())
                        totals[0].set(kernel.backend.splat(0, panels.dtype, _LANES))
                        accumulate(kernel.bind(rows.extent - 1 - done), 1)
        if slices.count > 1:
            size = slices.elements(len(totals) * _LANES)
            memory = kernel.allocate(panels.dtype, size, "shared")
            slices.reduce(kernel, [totals], "add", memory, (share.slice_id, share.place), size)
        with kernel.when(share.stores):
            self._finish(kernel, share.origin, totals)
        return replace(kernel.launch("run"), keeps_loops=config["m0"] > 2)

    def _steps(self, kernel: KernelBuilder, segment: Int, size: int) -> Iterator[tuple[Int, Tile]]:
        """A loop, since a driver would hoist all of a segment's loads, and then spill them."""
        with kernel.loop("step", 0, self.segment // size) as step:
            start = kernel.bind(segment * self.segment + step * size)
            yield step, Tile(start, size, (0, self.panels.k.longest - size))

    def _words(self, site: Site, k: Tile) -> list[ir.Expr]:
        """For a work-item's columns, with the first of these weights in the lowest bits."""
        panels, per_word = self.panels, PER_WORD[self.panels.b_dtype]
        lanes = points(site.origin, [panels.lane])
        at = site.at({panels.word: Tile(divide(k.start, per_word))})
        count = ceil_divide(k.size, per_word)
        words = [at.read(panels.b, [{**p, panels.word: i} for p in lanes]) for i in range(count)]
        if k.size >= per_word:
            return words
        return [site.ib.bind(words[0] >> remainder(k.start, per_word) * (32 // per_word))]

    def _add_floats(
        self, kernel: KernelBuilder, rows: Sequence[Origin], segment: Int, totals: list[Register]
    ) -> None:
        panels, site = self.panels, Site(kernel, rows[0])
        lanes = points(site.origin, [panels.lane])
        dequantizer = Dequantizer.at(site, panels, segment * self.segment, lanes)

        def decoded(word: ir.Expr) -> Iterator[ir.Expr]:
            if panels.b_dtype != "uint4" or not self.gpu.is_mobile:
                return dequantizer.weights(word)
            # A phone converts a byte of a word at no cost, where shifts have a slow pipe.
            if len(rows) > 1:  # a step is half a word, whose weights fit one register as bytes
                half = kernel.bind(word & 0xFFFF)
                octets, _ = self._operands(kernel, [half | half << 12])
                return (dequantizer.weight((octets >> 8 * i) & 255) for i in (0, 2, 1, 3))
            halves = self._operands(kernel, [word])
            return (dequantizer.weight((x >> 8 * i) & 255) for i in range(WORD) for x in halves)

        for _, k in self._steps(kernel, segment, _LANES if len(rows) > 1 else K_STEP):
            weights = (x for word in self._words(site, k) for x in decoded(word))
            lhs = [self._read(Site(kernel, {**row, panels.k: k})) for row in rows]
            for i, weight in enumerate(islice(weights, k.size)):
                for vectors, total in zip(lhs, totals, strict=False):
                    a = kernel.pick([(vectors[i // _LANES], i % _LANES)] * _LANES)
                    total.set(kernel.backend.multiply_add(a, weight, total.get()))

    def _operands(self, kernel: KernelBuilder, words: Sequence[ir.Expr]) -> list[ir.Expr]:
        if self.panels.b_dtype == "int8":
            return [kernel.bind(word ^ _TOP_BITS) if self.flips else word for word in words]
        # A compiler that saw how small the bytes are might not use the dot product.
        mask = broadcast(opaque(kernel, tirx.const(0x0F0F0F0F, "int32")), _LANES)
        return [kernel.bind(x & mask) for word in words for x in (word, word >> 4)]

    def _add_integers(
        self, kernel: KernelBuilder, rows: Sequence[Origin], segment: Int, totals: list[Register]
    ) -> None:
        panels, backend, site = self.panels, kernel.backend, Site(kernel, rows[0])
        k, lanes = segment * self.segment, points(site.origin, [panels.lane])
        first = kernel.bind(self._row_number(site) * self.segments + segment)
        numbers = [first + i * self.segments for i in range(len(rows))]
        sums = (
            totals
            if panels.dtype == "int32"
            else kernel.accumulators(len(rows), "int32", _LANES, 0)
        )
        given = parameters(site, panels, k, lanes, "int32")[1]
        if self.zero_point or given is not None:
            zero_point = self.zero_point if given is None else given + self.zero_point
            for number, register in zip(numbers, sums, strict=False):
                excess = kernel.load(self.coefficients, self._pair(number), 1) * zero_point
                register.set(register.get() - excess)
        is_tight = len(rows) > 2 and panels.dtype != "int32"
        for step, tile in self._steps(kernel, segment, 8 if is_tight else self.segment):
            operands = self._operands(kernel, self._words(site, tile))
            for number, register in zip(numbers, sums, strict=False):
                first = self._word(number) + step * len(operands)
                count, own = min(len(operands), _LANES), backend.scalars(register.get())
                for place in range(0, len(operands), count):
                    words = backend.scalars(kernel.load(self.words, first + place, count))
                    for a, b in zip(words, operands[place:], strict=False):
                        pairs = zip(backend.scalars(b), own, strict=True)
                        own = [kernel.bind(dot(w, a, total, self.types)) for w, total in pairs]
                register.set(kernel.pick([(x, 0) for x in own]))
        if panels.dtype == "int32":
            return
        scale = parameters(site, panels, k, lanes, "int32")[0]
        for number, register, total in zip(numbers, sums, totals, strict=False):
            bits = kernel.load(self.coefficients, self._pair(number) + 1, 1)
            factor = broadcast(backend.reinterpret(bits, "float32"), _LANES)
            factor = factor if scale is None else factor * scale
            total.set(
                backend.multiply_add(backend.cast(register.get(), "float32"), factor, total.get())
            )

    def _finish(self, kernel: KernelBuilder, origin: Origin, totals: list[Register]) -> None:
        """One copy of the epilogue serves all rows: each in turn moves to the first register."""
        rows, first = self.rows, origin[self.rows].start
        stop = first + 1 if len(totals) == 1 else smaller(first + len(totals), rows.extent)
        with kernel.loop("m", first, stop) as row:
            value = totals[0].get()
            for tile in whole_or_tail(kernel, self.columns, origin[self.columns].start, _LANES):
                site = Site(kernel, {**origin, rows: tile_within(rows, row), self.columns: tile})
                lanes = vector_along(site.origin, self.columns)
                total = kernel.pick([(value, i) for i in range(len(lanes))])
                finish(site, self.stage, [(lanes, total)], starts_from_bias=False)
            for register, following in pairwise(totals):
                register.set(following.get())
