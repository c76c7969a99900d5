"""Builds the TIR of one OpenCL kernel: what each work-item does, and how many there are."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod

from tvm import ir, tirx

from tilewright.schedules.analysis import Axis, Int, Memory
from tilewright.schedules.builder.integers import (
    Condition,
    all_of,
    ceil_divide,
    divide,
    power_of_two,
    remainder,
)
from tilewright.schedules.builder.ir_builder import IRBuilder, Register
from tilewright.schedules.opencl.backend import OpenCL, call
from tilewright.schedules.opencl.halves import HALF, HalfOpenCL
from tilewright.schedules.program import Function, Window

GROUP_ID = "group_"
"""The name of the variable that holds it."""

_NOT_NEGATIVE = 2**31 - 1  # a mask that lets the device's compiler divide as if unsigned


class KernelBuilder(IRBuilder):
    backend: OpenCL

    def __init__(self, group_size: int, in_half: bool = False) -> None:
        super().__init__(HalfOpenCL() if in_half else OpenCL())
        self.group_size = group_size
        self._groups: Int = 1
        self._group_id = ir.Var(GROUP_ID, "int32")
        self.emit(tirx.Bind(self._group_id, call("int32", 1, "(int)get_group_id", 0)))

    def bind(self, value: ir.Expr) -> ir.Expr:
        variable = super().bind(value)
        if variable is not value:
            self.backend.alignment.define(variable, value)
        return variable

    def parameter(self, memory: Memory) -> ir.Var:
        """Regions of one buffer share it, as NVIDIA's driver takes 0.4 µs to pass each."""
        same = (pointer for known, pointer in self._parameters.items() if known.name == memory.name)
        shared = next(same, None)
        return super().parameter(memory) if shared is None else shared

    def allocate(self, dtype: str, size: int, scope: str = "local", lanes: int = 0) -> Memory:
        """By default an array is aligned for the widest access, as buffers are."""
        return super().allocate(dtype, size, scope, lanes or self.backend.max_lanes(dtype))

    def load(self, memory: Memory, index: Int, lanes: int) -> ir.Expr:
        """Where float16 is computed in, it comes back as it was stored, and not as bits."""
        value = super().load(memory, index, lanes)
        is_half = self.backend.arithmetic_type(memory.dtype) == HALF
        return self.bind(self.backend.cast(value, HALF)) if is_half else value

    def register_with(self, value: ir.Expr) -> Register:
        register = self.register(str(value.ty.dtype))
        register.set(value)
        return register

    def group_id(self) -> ir.Expr:
        return self._group_id

    def local_id(self) -> Int:
        """Masked, so that the driver's compiler knows its range."""
        mask = power_of_two(self.group_size) - 1
        return mask and self.bind(call("int32", 1, "(int)get_local_id", 0) & mask)

    def unravel(self, number: Int, extents: Sequence[Int]) -> list[Int]:
        """Splits a flat index into coordinates, fastest first. The last takes all that is left."""
        coordinates = []
        for extent in extents[:-1]:
            coordinates.append(self.bind(remainder(number, extent)))
            number = self.bind(divide(number, extent))
        return [*coordinates, number]

    def spread(
        self,
        steps: Mapping[Axis, int],
        window: Window,
        per_group: int = 1,
        place: Int = 0,
        interleaved: Axis | None = None,
        period: int = 1,
    ) -> tuple[dict[Axis, Int], Condition]:
        """Sizes the launch so that each work-group has `per_group` tiles of `steps`.

        Returns where the group's tile number `place` starts, and whether it meets the window.
        Only the outermost axis is cut to the window. Along the others, tiles outside it are
        launched and stay idle, which leaves no division by a run-time value in the usual case.
        After every `period` tiles, they advance along `interleaved` before the inner axes go on.
        """
        axes = [axis for axis, step in steps.items() if axis.range[1] >= step] or [Axis("all", 1)]
        step, (begin, end) = steps.get(axes[0], 1), window.span(axes[0])
        first = divide(begin, step)
        counts = [divide(end - 1, step) + 1 - first]
        counts += [ceil_divide(axis.extent, steps[axis]) for axis in axes[1:]]
        if not axes[0].is_fixed:  # which may be empty
            counts[0] = ceil_divide(end, step) - first
        self._groups = ceil_divide(prod(counts), per_group)

        number = self.bind((self.group_id() * per_group + place) & _NOT_NEGATIVE)
        if interleaved in axes[1:]:
            across, *inner = counts[axes.index(interleaved) :]
            number = self.interleave(number, across, prod(inner), period)
        outermost, *others = self.unravel(number, counts[::-1])[::-1]
        conditions = [outermost < counts[0]] if per_group > 1 else []
        starts: dict[Axis, Int] = dict.fromkeys(steps, 0)
        for axis, tile in zip(axes, [outermost + first, *others], strict=True):
            if axis in steps:
                starts[axis] = self.bind(tile * steps[axis])
        for axis in axes[1:]:
            if axis in window.spans:
                begin, end = window.span(axis)
                conditions += [begin - steps[axis] < starts[axis], end > starts[axis]]
        return starts, all_of(conditions)

    def tile_per_item(
        self, steps: Mapping[Axis, int], window: Window
    ) -> tuple[dict[Axis, Int], Condition]:
        """`spread`, with a tile for each work-item."""
        return self.spread(steps, window, self.group_size, self.local_id())

    def interleave(self, number: Int, across: Int, inner: Int, period: int) -> Int:
        """Renumbers `across` lines of `inner` places, to take `period` from each line in turn."""
        if not isinstance(across * inner, int) or inner % period:
            return number
        extents = [period, across, inner // period, 1]
        low, line, high, rest = self.unravel(number, extents)
        return self.bind(low + high * period + (line + rest * across) * inner)

    def spread_over_window(self, steps: Mapping[Axis, int], window: Window) -> dict[Axis, Int]:
        """Launches one work-group for each tile that meets the window, and returns its start.

        That costs divisions at run time, which suits a kernel with much to do in a tile.
        """
        spans = {axis: window.span(axis) for axis, step in steps.items() if axis.range[1] >= step}
        firsts = {axis: divide(begin, steps[axis]) for axis, (begin, _) in spans.items()}
        counts = [divide(end - 1, steps[a]) + 1 - firsts[a] for a, (_, end) in spans.items()]
        self._groups = prod(counts)
        tiles = self.unravel(self.group_id(), counts[::-1])[::-1]
        starts: dict[Axis, Int] = dict.fromkeys(steps, 0)
        for (axis, first), tile in zip(firsts.items(), tiles, strict=False):
            starts[axis] = self.bind(((first + tile) & _NOT_NEGATIVE) * steps[axis])
        return starts

    def barrier(self) -> None:
        self.emit(tirx.Evaluate(tirx.call_intrin("int32", "tirx.tvm_storage_sync", "shared")))

    def launch(self, name: str) -> Function:
        function = self.function(name, self._groups, self.group_size)
        return replace(function, tables=tuple(self.backend.tables))
