"""Schedules for OpenCL."""

from tilewright.schedules.schedule import Schedule

SCHEDULES: tuple[type[Schedule], ...] = ()
