"""What became of a case."""

from dataclasses import dataclass, field
from statistics import median
from typing import Literal

import numpy as np

Status = Literal["ok", "wrong", "crashed", "hung", "failed_to_build", "unsupported"]


@dataclass(frozen=True)
class Flip:
    """Elements of a layer's result that differ from the runtime's because a decision was a tie."""

    layer: int
    port: int
    """The output that they are in, or -1 for the layer's result."""
    operator: str
    count: int
    size: int
    """Of the whole tensor."""
    distance: float
    """From the deciding value to its threshold, where that is the largest share of `allowed`."""
    allowed: float


@dataclass(frozen=True)
class Arbitration:
    """Elements that differ from the runtime's where the runtime is itself far from float64."""

    layer: int
    port: int
    count: int
    size: int
    ours: float
    """The library's distance from float64, relative to the tensor's norm."""
    theirs: float


@dataclass
class ModelDetails:
    variant: int = 0
    """Which of the library's variants ran. Layers are numbered as in that one."""
    sizes: dict[int, int] = field(default_factory=dict)
    """By their numbers, as a whole run left them."""
    layer_errors: dict[int, float] = field(default_factory=dict)
    layer_seconds: dict[int, float] = field(default_factory=dict)
    excused: dict[tuple[int, int, str], Flip | Arbitration] = field(default_factory=dict)
    """By layer, port and operator. What is found on the library's own tensors comes later, and so
    takes the place of what is found on the runtime's."""


@dataclass
class Result:
    status: Status
    message: str = ""
    """Why it is not ok."""
    error: float | None = None
    """The distance from the reference, relative to its norm."""
    samples: list[float] = field(default_factory=list)
    """Seconds for one run, from each sample."""
    outputs: list[np.ndarray] = field(default_factory=list)
    """Empty unless they were asked for."""
    device: str = ""
    is_modelled: bool = False
    """Whether its one sample comes from the simulator, not from a clock."""
    details: ModelDetails = field(default_factory=ModelDetails)

    @property
    def output(self) -> np.ndarray | None:
        return self.outputs[0] if self.outputs else None

    @property
    def seconds(self) -> float | None:
        """The fastest sample: other work on a machine only ever adds time."""
        return min(self.samples, default=None)

    @property
    def median_seconds(self) -> float | None:
        return median(self.samples) if self.samples else None
