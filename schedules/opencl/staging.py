"""Brings a work-group's block of one matrix into local memory, a step of the depth at a time."""

from dataclasses import dataclass
from functools import cached_property
from math import gcd

from tilewright.schedules.analysis import Factor, Memory
from tilewright.schedules.analysis.access import Int
from tilewright.schedules.opencl.dialect import VECTOR_BYTES
from tilewright.schedules.opencl.flat import Flat
from tilewright.schedules.opencl.kernel import Kernel
from tilewright.schedules.opencl.product import LANES, widened
from tilewright.schedules.opencl.tiling import guarded_access
from tilewright.schedules.tiles.dialect import vector_type
from tilewright.schedules.tiles.integers import Condition, divide, itemsize, round_up
from tilewright.schedules.tiles.loops import Origin
from tilewright.schedules.tiles.nest import Register
from tilewright.schedules.tiles.patch import Element, Row
from tilewright.schedules.tiles.site import Site
from tilewright.schedules.tiles.transfer import Writer

_BANKS = 32


@dataclass(frozen=True)
class Staging:
    """`count` lines by `k0 * slices` steps. In local memory, each step's lines are adjacent."""

    factor: Factor
    lines: Flat
    depth: Flat
    count: int
    k0: int
    slices: int
    items: int

    @property
    def steps(self) -> int:
        return self.k0 * self.slices

    @property
    def is_transposing(self) -> bool:
        return self.depth.is_contiguous and not self.lines.is_contiguous

    @cached_property
    def width(self) -> int:
        """Elements in one load. Narrow types go beyond 4 only if every work-item still has one."""
        most = VECTOR_BYTES // itemsize(self.factor.access.memory.dtype)
        while most > LANES and most * self.items > self.count * self.steps:
            most //= 2
        if self.is_transposing:
            return self.depth.run(gcd(self.k0, most))
        return self.lines.run(gcd(self.count, most))

    @property
    def loads(self) -> int:
        """For each work-item."""
        return -(-self.count * self.steps // (self.width * self.items))

    def start(self, step: Int) -> Int:
        """Where a step's lines are. Steps that a warp stores at once begin in different banks."""
        skew = round_up(max(_BANKS * self.width // self.steps, 1), LANES) * self.is_transposing
        return step * self.count + divide(step, self.width) * skew

    @property
    def size(self) -> int:
        return round_up(self.start(self.steps), LANES)


@dataclass(frozen=True)
class _Piece:
    """A vector that one work-item carries from global to local memory."""

    origin: Origin
    step: Int
    place: Int
    exists: Condition
    register: Register


class Stager:
    def __init__(self, kernel: Kernel, staging: Staging, origin: Origin, first: Int) -> None:
        self._kernel, self._staging, self._pieces = kernel, staging, []
        width, is_transposing = staging.width, staging.is_transposing
        across = (staging.steps if is_transposing else staging.count) // width
        total, item = staging.count * staging.steps // width, kernel.item()
        stored = kernel.dialect.storage_type(staging.factor.access.memory.dtype)
        for start in range(0, total, staging.items):
            minor, major = kernel.digits(item + start % across, [across, total])
            minor, major = minor * width, major + start // across
            step, line = (minor, major) if is_transposing else (major, minor)
            lines = staging.lines.origin(kernel, first + line, 1 if is_transposing else width)
            place = kernel.bind(staging.start(step) + line)
            exists = start + staging.items <= total or item < total - start
            register = kernel.register(vector_type(stored, width))
            self._pieces.append(_Piece({**origin, **lines}, step, place, exists, register))

    def fetch(self, first: Int, may_overrun: bool) -> None:
        """Starts loading the steps from `first` on. Those past the depth's end count as zero."""
        kernel, staging, factor = self._kernel, self._staging, self._staging.factor
        along = staging.depth if staging.is_transposing else staging.lines
        for piece in self._pieces:
            with kernel.when(piece.exists):
                step, access = kernel.bind(first + piece.step), factor.access
                if may_overrun:
                    margin = staging.depth.extent - 1 - step
                    access = guarded_access(access, [({}, margin)], factor.zero_point)
                size = staging.width if staging.is_transposing else 1
                site = Site(kernel, {**piece.origin, **staging.depth.within(kernel, step, size)})
                lanes = [{along.inner: i} for i in range(staging.width)]
                piece.register.set(site.read(access, lanes))

    def deposit(self, memory: Memory, offset: Int) -> None:
        """Stores what was fetched, in the type of the sums."""
        kernel, staging = self._kernel, self._staging
        pitch = staging.count if staging.is_transposing else 1
        for piece in self._pieces:
            with kernel.when(piece.exists):
                value = widened(kernel, staging.factor, memory.dtype, piece.register.get())
                row, writer = Row(memory, piece.place + offset), Writer(kernel)
                elements = [Element(row, i * pitch) for i in range(staging.width)]
                writer.write(elements, kernel.bind(value))
                writer.flush()
