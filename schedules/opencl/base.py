"""What every OpenCL schedule shares: the device's limits on work-groups and on alignment."""

from dataclasses import replace
from math import gcd, prod
from typing import ClassVar, Self

from tvm import tirx

from tilewright.schedules.analysis import Computation, Stage
from tilewright.schedules.builder.vectors import lane_steps
from tilewright.schedules.opencl.alignment import Alignment
from tilewright.schedules.opencl.backend import VECTOR_BYTES
from tilewright.schedules.schedule import Pinned, Problem, Schedule, Settings
from tilewright.targets import Target

GROUP_SIZES = (8, 16, 32, 64, 128, 256)
COUNTS = (1, 2, 4, 8, 16, 32, 64, 128, 256)


class GpuSchedule(Schedule[Problem]):
    group_keys: ClassVar[tuple[str, ...]] = ("group",)
    """The keys whose product is the size of a work-group."""

    def __init__(self, computation: Computation, target: Target) -> None:
        super().__init__(computation, target)
        assert target.gpu is not None
        self.gpu = target.gpu

    @property
    def vectors_per_line(self) -> int:
        """How many neighbouring work-items it takes to read a whole cache line."""
        return self.gpu.cache_line_bytes // VECTOR_BYTES

    def for_stage(self, stage: Stage) -> Self:
        return type(self)(replace(self.computation, stages=(stage,)), self.target)

    def group_size(self, config: Settings) -> int:
        return prod(config[key] for key in self.group_keys)

    def local_bytes(self, config: Settings) -> int:
        return 0

    def gains_from_image(self) -> bool:
        """Whether the default reads its weights through an image, on a GPU that has the key."""
        return False

    def default_for_image(self, pinned: Pinned) -> Settings:
        return self.default(pinned)

    def store_lanes(self, stage: Stage, most: int) -> int:
        """The widest vector, up to `most`, that the device can write in one piece."""
        output = stage.output

        def is_aligned(lanes: int) -> bool:
            steps = lane_steps(stage, lanes)
            moves = [
                output.offset[axis] * steps.get(axis, 1)
                for axis in stage.axes
                if axis.range[1] >= steps.get(axis, 1)
            ]
            start = Alignment().of(tirx.const(output.offset.constant) + output.memory.offset)
            return start >= lanes and prod(steps.values()) <= lanes and gcd(lanes, *moves) == lanes

        while most > 1 and self.gpu.needs_alignment and not is_aligned(most):
            most //= 2
        return most

    def refusal(self, config: Settings) -> str | None:
        gpu, config = self.gpu, self.canonical(config)
        if (size := self.group_size(config)) > gpu.max_group_size:
            return f"config makes work-groups of {size}; accepted: at most {gpu.max_group_size}"
        if (size := self.local_bytes(config)) > gpu.local_bytes:
            return f"config needs {size} bytes of local memory; accepted: at most {gpu.local_bytes}"
        return None
