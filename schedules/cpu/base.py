"""What the CPU schedules share."""

from tilewright.schedules.analysis import Computation
from tilewright.schedules.cpu.backend import backend_of
from tilewright.schedules.schedule import Problem, Schedule
from tilewright.targets import Target


class CpuSchedule(Schedule[Problem]):
    def __init__(self, computation: Computation, target: Target) -> None:
        super().__init__(computation, target)
        self.cpu, self.backend = target.cpu, backend_of(target.cpu)
