"""Blocks of memory, and where a value lies in one."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from tilewright.ir import View


@dataclass(frozen=True, eq=False)
class Block:
    """A port if it has a number, a constant if it has data, one tensor of the state if it has a
    start there, and otherwise a part of the arena."""

    nbytes: int
    """Enough for any run-time sizes."""
    port: int | None = None
    data: np.ndarray | None = field(default=None, repr=False)
    holds_flags: bool = False
    """Whether it is the part of the arena that has a flag for each of the graph's checks. Those
    are ALIGNMENT bytes apart, so that equal checks share a kernel on OpenCL too."""
    pack: Callable[[np.ndarray, np.ndarray], None] | None = field(default=None, repr=False)
    """For weights: makes the block's bytes, which start as zeros, from `data`."""
    state_start: int | None = None
    holds_size: str | None = None
    """The size from data that the wrapper reads there, as soon as it has been written."""

    @property
    def is_in_arena(self) -> bool:
        return self.port is None and self.data is None and self.state_start is None


@dataclass(frozen=True)
class Location:
    block: Block
    view: View
