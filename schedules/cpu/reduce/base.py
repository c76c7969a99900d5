"""What the `rows` and `scan` schedules share: how a tile of rows lies in vectors."""

from tilewright.schedules.analysis.rows import Rows
from tilewright.schedules.builder.integers import ceil_divide, floor_power_of_two, power_of_two
from tilewright.schedules.builder.rows import VectorShape
from tilewright.schedules.builder.transfer import MAX_STRIDE
from tilewright.schedules.cpu.base import CpuSchedule
from tilewright.schedules.schedule import Settings

MAX_STACK_BYTES = 4096
"""The largest array that these schedules put on the stack: one page."""


class RowSchedule(CpuSchedule[Rows]):
    """A tile has `rows` vectors side by side, and an iteration takes `vectors` steps along them."""

    lanes: int

    @property
    def is_along(self) -> bool:
        """Whether each vector lies along one row."""
        return self.problem.is_contiguous and self.problem.row[-1].longest > MAX_STRIDE

    def shape(self, count: int | None = None) -> VectorShape:
        """For a tile of so many rows, or of all. Too few dense rows to fill a vector share it."""
        rows, inner = self.problem, self.problem.row[-1]
        count = count or rows.outer[-1].longest
        across = 1 if self.is_along else min(self.lanes, power_of_two(count))
        step = rows.source.step(inner)
        if step is None or abs(step) > across or (rows.is_contiguous and not self.is_along):
            return VectorShape(1, across)
        return VectorShape(min(self.lanes // across, floor_power_of_two(inner.longest)), across)

    def canonical(self, config: Settings) -> Settings:
        count, length = self.problem.outer[-1].longest, self.problem.row[-1].longest
        along, across = self.shape()
        return {
            "rows": min(config["rows"], power_of_two(ceil_divide(count, across))),
            "vectors": min(config["vectors"], power_of_two(ceil_divide(length, along))),
        }
