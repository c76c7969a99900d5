"""Records the instructions of a program that uses SME2, at 512 bits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.peers.machine import arm_machine
from tilewright.measure.simulator import CORES, plugin
from tilewright.measure.simulator.trace import Recording

TARGET = "aarch64:c1-ultra"
SYSTEM = "neoverse-v2"
"""What the emulated system's files say. Peers find SME through the auxiliary vector."""

_CPU = "max,pauth=off,sve-default-vector-length=16,sme-default-vector-length=64"


def is_outer_product(word: int) -> bool:
    return word & 0xDE800000 == 0x80800000


@dataclass(frozen=True)
class Counts:
    outer_products: int
    others: int


def record(qemu: Path, command: Sequence[object], env: Mapping[str, str] = {}) -> Recording:
    variables = [f"{name}={value}" for name, value in env.items()]
    emulator = ["env", *variables, str(qemu), "-cpu", _CPU, "-L", str(arm_machine(SYSTEM))]
    with TemporaryDirectory() as folder:
        program = [*map(str, command)]
        return plugin.record(emulator, program, CORES[SYSTEM], Path(folder), str(qemu), False)


def counts(recording: Recording) -> list[Counts]:
    """For each region."""
    blocks = recording.blocks
    lengths = np.array([len(block.words) for block in blocks], int)
    products = np.array([sum(map(is_outer_product, block.words)) for block in blocks], int)
    runs = (np.bincount(trace.order, minlength=len(blocks)) for trace in recording.traces)
    return [Counts(int(each @ products), int(each @ (lengths - products))) for each in runs]
