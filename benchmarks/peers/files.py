"""A whole model, as the peers are given it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from benchmarks.peers import Declined

OTHER_FORMAT = Declined("not its format")


@dataclass(frozen=True)
class ModelFile:
    path: Path
    inputs: Mapping[str, np.ndarray]
    outputs: Sequence[str]
    original: Path | None = None
    """The float model that it was quantized from, for a peer that has its own quantizer."""
    calibration: Path | None = None
    """The runs that it was quantized with, as an .npz file."""
    shared: Mapping[str, str] = field(default_factory=dict)
    """Inputs, each with an output that ONNX Runtime can write into the same buffer."""

    @property
    def is_tflite(self) -> bool:
        return self.path.suffix.lower() == ".tflite"
