"""A result of the simulator, and its place in the cache."""

import os
import pickle
from dataclasses import dataclass

import numpy as np

from benchmarks.peers import Declined
from benchmarks.peers.machine import arm_machine
from benchmarks.peers.packages import CACHE, digest
from tilewright.measure import simulator


@dataclass(frozen=True)
class Modelled:
    region: simulator.Region
    output: np.ndarray
    method: str = ""
    overhead: int = 0
    """The region's cycles that went on calling from Python."""

    @property
    def cycles(self) -> int:
        return self.region.cycles - self.overhead


class Memo:
    """Holds a result, which follows from `causes`, the emulated machine and the simulator."""

    def __init__(self, *causes: bytes, core: str = simulator.CORE) -> None:
        setting = arm_machine(core).name, simulator.identity(core)
        self.name = digest(*map(str.encode, setting), *causes)
        self._path = CACHE / "results" / self.name

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Memo) and self._path == other._path

    def __hash__(self) -> int:
        return hash(self._path)

    def exists(self) -> bool:
        return self._path.exists()

    def read(self) -> Modelled | Declined:
        return pickle.loads(self._path.read_bytes())

    def write(self, result: Modelled | Declined) -> None:
        partial = self._path.with_suffix(f".{os.getpid()}")
        partial.parent.mkdir(parents=True, exist_ok=True)
        partial.write_bytes(pickle.dumps(result))
        partial.replace(self._path)
