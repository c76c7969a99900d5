"""Where the `staged` schedule keeps its copy of some input rows, and its packed weights.

One lane of the intrinsic multiplies `mac.k` inputs, which make a word. They are one column of a
group of `mac.k` neighbouring rows, so K runs down the window. Where a pixel's channels make whole
words, those are taken instead, and a group is one row.

```text
scratch[group, column, channel, place in the word]      # from NCHW: [group, channel, column, place]
packed[phase, group, tap across, input channel, part, filter, place in the word]
```
"""

from dataclasses import dataclass
from functools import cached_property
from math import gcd, prod

from tilewright.artifact.dtypes import DTYPES
from tilewright.schedules.analysis import Access, Axis, Index, Memory
from tilewright.schedules.analysis.sliding import Image
from tilewright.schedules.analysis.stencil import Stencil
from tilewright.schedules.analysis.tensors import flatten, ordinal
from tilewright.schedules.builder.integers import ceil_divide, round_up
from tilewright.schedules.cpu.mac import Mac
from tilewright.targets.cpus import LINE_BYTES

# The most words that are staged by one store, which may run on past the last column.
MAX_STORE = 32


@dataclass(frozen=True)
class StagedLayout:
    """A band is `height` rows of the output. Its input rows are staged in groups.

    A window that starts part of the way through a group has weights of 0 before and after it, so
    there is one set of weights for each place, or phase, that it can start at.
    """

    stencil: Stencil
    image: Image
    mac: Mac
    height: int
    lane_steps: dict[Axis, int]
    """A tile, along the output's axes that have weights of their own."""

    @cached_property
    def place(self) -> Axis:
        """Runs through a word."""
        return self.image.word or Axis("place", self.mac.k)

    @property
    def group_rows(self) -> int:
        return 1 if self.image.word else self.mac.k

    @cached_property
    def phase(self) -> Axis:
        """A row's phase is its place in the band, modulo this extent."""
        k = self.group_rows
        return Axis("phase", min(self.height, k // gcd(k, self.image.rows.stride)))

    @cached_property
    def group(self) -> Axis:
        """Runs through the groups that one window reads."""
        rows, k = self.image.rows, self.group_rows
        latest = max(phase * rows.stride % k for phase in range(self.phase.extent))
        return Axis("group", ceil_divide(latest + rows.tap.extent, k))

    @cached_property
    def offsets(self) -> list[int]:
        """What must be taken off each weight, beyond its zero point, for it to fit int8.

        It comes in parts that fit too, each of which is multiplied as further weights are.
        """
        weights = self.stencil.accumulation.factors[1]
        offset = weights.flip("int8") - weights.zero_point if self.mac.b.dtype == "int8" else 0
        return [64, 64] if offset == 128 else [offset] * bool(offset)

    @cached_property
    def part(self) -> Axis:
        """Each weight less the offsets, and then each of those."""
        return Axis("part", 1 + len(self.offsets))

    @property
    def staged_rows(self) -> int:
        rows = self.image.rows
        return (self.height - 1) * rows.stride + rows.tap.extent

    @property
    def staged_groups(self) -> int:
        return (self.height - 1) * self.image.rows.stride // self.group_rows + self.group.extent

    @cached_property
    def planes(self) -> tuple[Axis, ...]:
        """The channels that lie apart in the source, and stay apart: weaving three planes as well
        as a word's rows would take a shuffle for every byte."""
        image = self.image
        is_planar = image.is_broadcast and image.source.step(image.columns.input) == 1
        return image.channels if is_planar and self.group_rows > 1 else ()

    @cached_property
    def column_axes(self) -> dict[Axis, int]:
        """The words of one staged column: a tile's channels, outermost first."""
        source = self.image.source.axes()
        own = {axis: step for axis, step in self.lane_steps.items() if axis in source}
        return {axis: axis.extent for axis in self.image.channels if not self.planes} | own

    @property
    def column_words(self) -> int:
        return prod(self.column_axes.values())

    @property
    def plane_size(self) -> int:
        words = self.image.columns.input.longest * self.column_words
        return round_up(words + MAX_STORE, MAX_STORE) * self.mac.k

    @property
    def group_size(self) -> int:
        return self.plane_size * prod(axis.extent for axis in self.planes)

    @cached_property
    def scratch(self) -> Memory:
        return Memory("scratch", self.mac.a.dtype)

    @property
    def scratch_bytes(self) -> int:
        return self.staged_groups * self.group_size * DTYPES[self.scratch.dtype].bytes

    @cached_property
    def inputs(self) -> Access:
        """What a window reads. `group` counts from the band's start, and channels from a tile's."""
        columns, sizes = self.image.columns, list(self.column_axes.values())
        column = Index({columns.output: columns.stride, columns.tap: columns.dilation})
        indices = [column, *(Index({axis: 1}) for axis in self.column_axes)]
        words = flatten(indices, [prod(sizes[i:]) for i in range(len(indices))])
        offset = words * self.mac.k + Index({self.group: self.group_size, self.place: 1})
        return Access(self.scratch, offset + ordinal(self.planes) * self.plane_size)

    @property
    def taps(self) -> tuple[Axis, ...]:
        """The axes of a window within one group."""
        return self.image.columns.tap, *self.image.channels, self.part

    @cached_property
    def weighted(self) -> list[Axis]:
        weights = self.stencil.accumulation.factors[1].access
        return [axis for axis in self.stencil.stage.axes if axis in weights.axes()]

    @cached_property
    def corrections(self) -> Access | None:
        """Each sum of weights times minus the staged input's zero point, first in `packed`."""
        memory = Memory("packed", "int32")
        return Access(memory, ordinal(self.weighted)) if self.mac.a.zero_point else None

    @property
    def _weight_axes(self) -> list[Axis]:
        return [self.phase, self.group, *self.taps, *self.weighted, self.place]

    @cached_property
    def weights(self) -> Access:
        dtype, count = self.mac.b.dtype, prod(axis.extent for axis in self.weighted)
        start = round_up(4 * count, LINE_BYTES) // DTYPES[dtype].bytes if self.corrections else 0
        return Access(Memory("packed", dtype, start), ordinal(self._weight_axes))

    @property
    def packed_bytes(self) -> int:
        memory, count = self.weights.memory, prod(axis.extent for axis in self._weight_axes)
        return (memory.offset + count) * DTYPES[memory.dtype].bytes
