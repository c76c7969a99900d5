"""Targets are data: what a processor has, never how to use it."""

from tilewright.targets.catalog import CPUS, GPUS
from tilewright.targets.model import Cpu, Gpu, Target
from tilewright.targets.names import host_cpu, resolve_target, resolve_targets

__all__ = ["CPUS", "GPUS", "Cpu", "Gpu", "Target", "host_cpu", "resolve_target", "resolve_targets"]
