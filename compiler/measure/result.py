"""What became of a case."""

from dataclasses import dataclass, field
from statistics import median
from typing import Literal

import numpy as np

Status = Literal["ok", "wrong", "crashed", "hung", "failed_to_build", "unsupported"]


@dataclass
class Result:
    status: Status
    message: str = ""
    """Why it is not ok."""
    error: float | None = None
    """The distance from the reference, relative to its norm."""
    samples: list[float] = field(default_factory=list)
    """Seconds for one run, from each sample."""
    output: np.ndarray | None = None
    device: str = ""
    is_modelled: bool = False
    """Whether its one sample comes from the cycle model, not from a clock."""

    @property
    def seconds(self) -> float | None:
        """The fastest sample: other work on a machine only ever adds time."""
        return min(self.samples, default=None)

    @property
    def median_seconds(self) -> float | None:
        return median(self.samples) if self.samples else None
