"""What became of a case."""

from dataclasses import dataclass, field
from statistics import median
from typing import Literal

import numpy as np

Status = Literal["ok", "wrong", "crashed", "hung", "failed_to_build", "unsupported"]


@dataclass
class ModelDetails:
    variant: int = 0
    """Which of the library's variants ran. Layers are numbered as in that one."""
    layer_errors: dict[int, float] = field(default_factory=dict)
    layer_seconds: dict[int, float] = field(default_factory=dict)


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
    details: ModelDetails = field(default_factory=ModelDetails)

    @property
    def seconds(self) -> float | None:
        """The fastest sample: other work on a machine only ever adds time."""
        return min(self.samples, default=None)

    @property
    def median_seconds(self) -> float | None:
        return median(self.samples) if self.samples else None
