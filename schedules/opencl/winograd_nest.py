"""The three launches of a Winograd convolution on a GPU.

The first transforms squares of the input into the scratch. The second is a batch of GEMMs, one for
each point of a square. The third transforms their sums back, and finishes the outputs.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial, reduce
from itertools import product
from math import gcd, prod

import numpy as np
from tvm import ir

from tilewright.schedules.analysis import (
    Access,
    Axis,
    Computation,
    Factor,
    Index,
    Memory,
    Reduction,
    Stage,
    Term,
)
from tilewright.schedules.analysis.contraction import Contraction
from tilewright.schedules.analysis.squares import clipped_image, clipped_stage, directions
from tilewright.schedules.analysis.tensors import ordinal
from tilewright.schedules.opencl.contraction import GpuContraction
from tilewright.schedules.opencl.kernel import Kernel
from tilewright.schedules.opencl.local_cost import LAUNCH
from tilewright.schedules.opencl.local_tiles import LocalTiles
from tilewright.schedules.opencl.register_tiles import RegisterTiles
from tilewright.schedules.opencl.scratch import Scratch
from tilewright.schedules.opencl.weights import moved, packed_memory
from tilewright.schedules.program import Function, Window
from tilewright.schedules.schedule import Settings
from tilewright.schedules.tiles.epilogue import finish
from tilewright.schedules.tiles.loops import Tile
from tilewright.schedules.tiles.site import Lanes, Site
from tilewright.schedules.tiles.transfer import Writer
from tilewright.schedules.tiles.vectors import shifted
from tilewright.schedules.tiles.winograd import TRANSFORMS, transform
from tilewright.targets import Target

# Bytes that a unit of an H100 moves in a cycle: in a transform, and for the GEMM.
_TRANSFORMED_BYTES, _MULTIPLIED_BYTES = 17, 10


class Form:
    """The convolution as squares of one size. Those of all images are the rows of each GEMM."""

    def __init__(
        self, computation: Computation, target: Target, problem: Contraction, side: int
    ) -> None:
        ways = directions(problem)
        assert ways is not None and target.gpu is not None
        self._directions = ways
        self._problem, self._side, self._gpu = problem, side, target.gpu
        self._groups = problem.weight_groups
        self._counts = {axis: axis.extent for axis in problem.outer if axis not in self._groups}
        self._counts |= {way.axis: way.count(side) for way in self._directions}
        self.square, self.scratch = Axis("square", prod(self._counts.values())), Scratch()
        self._points = Axis("point_y", side + 2), Axis("point_x", side + 2)

        matrices, depth, columns = (*self._groups, *self._points), problem.depth, problem.columns
        self._inputs = self.scratch.array("float32", self._axes(problem.lhs.access, depth))
        self._sums = self.scratch.array("float32", self._axes(problem.stage.output, columns))
        self._weight_axes = *matrices, depth, columns
        self._weights = Access(packed_memory(computation, "float32"), ordinal(self._weight_axes))
        self.packed_bytes = 4 * prod(axis.extent for axis in self._weight_axes)

        total = Reduction("sum", "float32", (depth,), (Factor(self._inputs), Factor(self._weights)))
        stage = Stage(
            (*matrices, self.square, columns), self._sums, Term("total", "float32"), total
        )
        kind = LocalTiles if self._gpu.has_fast_local_memory else RegisterTiles
        self.products: GpuContraction = kind(replace(computation, stages=(stage,)), target)

    def cycles(self, config: Settings) -> float:
        assert isinstance(self.products, LocalTiles)
        size, units = self.scratch.size_bytes, self._gpu.units
        transforming = size * (1 + (self._side / (self._side + 2)) ** 2) / _TRANSFORMED_BYTES
        streaming = (size + self.packed_bytes) / _MULTIPLIED_BYTES / units
        multiplying = max(self.products.cycles(config | {"split_k": 1}), streaming)
        return multiplying + 2 * LAUNCH + transforming / units

    def transform_inputs(self, width: int, window: Window) -> Function:
        kernel, problem = Kernel(self._gpu.usual_group), self._problem
        source = clipped_image(problem.lhs.access, self._directions)
        with self._share(kernel, source, problem.depth, width, window) as (site, lanes):
            read, writer = partial(_read, site, source, lanes, problem.row_axes), Writer(kernel)
            for *at, value in transform(kernel, TRANSFORMS[self._side].inputs, read):
                point = dict(zip(self._points, at, strict=True))
                writer.write(site.elements(self._inputs, shifted(lanes, point)), value)
            writer.flush()
        return kernel.launch("inputs")

    def transform_outputs(self, width: int, window: Window) -> Function:
        kernel, problem = Kernel(self._gpu.usual_group), self._problem
        stage = clipped_stage(problem.stage, self._directions)
        y, x = problem.row_axes
        with self._share(kernel, stage.output, problem.columns, width, window) as (site, lanes):
            read = partial(_read, site, self._sums, lanes, self._points)
            results = transform(kernel, TRANSFORMS[self._side].outputs, read)
            totals = ((shifted(lanes, {y: i, x: j}), value) for i, j, value in results)
            finish(site, stage, totals, is_seeded=False, across=[y, x])
        return kernel.launch("outputs")

    def packing(self) -> Stage:
        """`G·g·Gᵀ`, with a table of each tap's share in each point."""
        problem, (g,) = self._problem, TRANSFORMS[self._side].weights
        table = Memory("winograd", "float32", table=np.kron(g, g).astype(np.float32).ravel())

        def term(y: int, x: int) -> Term:
            share = Access(table, ordinal(self._points) * 9 + (3 * y + x))
            tap = dict(zip(problem.taps, (Index(constant=y), Index(constant=x)), strict=True))
            weight = Term(
                "read", problem.rhs.access.memory.dtype, value=moved(problem.rhs.access, tap)
            )
            factors = Term("read", "float32", value=share), Term("cast", "float32", (weight,))
            return Term("mul", "float32", factors)

        terms = (term(*tap) for tap in product(range(3), repeat=2))
        value = reduce(lambda *pair: Term("add", "float32", pair), terms)
        return Stage(self._weight_axes, self._weights, value)

    def _axes(self, image: Access, channel: Axis) -> tuple[Axis, ...]:
        """An array's, in an order that runs the way that the image does."""
        order = (self.square, channel) if image.step(channel) == 1 else (channel, self.square)
        return *self._groups, *self._points, *order

    @contextmanager
    def _share(
        self, kernel: Kernel, image: Access, channel: Axis, width: int, window: Window
    ) -> Iterator[tuple[Site, Lanes]]:
        """This work-item's channels of one square, with the image's axes at its corner."""
        width = gcd(width, channel.extent) if image.step(channel) == 1 else 1
        axes = [axis for axis in self._axes(image, channel) if axis not in self._points]
        steps = dict.fromkeys(axes, 1) | {channel: width}
        starts, is_wanted = kernel.spread(steps, window, kernel.group_size, kernel.item())
        origin = {axis: Tile(starts[axis], step, axis.range) for axis, step in steps.items()}
        places = kernel.digits(starts[self.square], list(self._counts.values())[::-1])[::-1]
        for (axis, count), place in zip(self._counts.items(), places, strict=True):
            step = self._side if axis in self._problem.row_axes else 1
            origin[axis] = Tile(kernel.bind(place * step), step, (0, (count - 1) * step))
        with kernel.when(is_wanted):
            yield Site(kernel, origin), [{channel: lane} for lane in range(width)]


def _read(site: Site, access: Access, lanes: Lanes, axes: Sequence[Axis], *at: int) -> ir.Expr:
    value = site.read(access, shifted(lanes, dict(zip(axes, at, strict=True))))
    return site.nest.bind(site.nest.dialect.cast(value, "float32"))
