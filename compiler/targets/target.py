"""What a library is built for: a CPU, perhaps a GPU, and a platform."""

from dataclasses import dataclass

from tilewright.targets.cpus import Cpu
from tilewright.targets.gpus import Gpu
from tilewright.targets.platform import LINUX, Platform


@dataclass(frozen=True)
class Target:
    cpu: Cpu
    """Runs the kernels or, where there is a GPU, their wrappers."""
    gpu: Gpu | None = None
    platform: Platform = LINUX

    @property
    def name(self) -> str:
        return (self.gpu or self.cpu).name

    def gains_from(self, dtype: str) -> bool:
        """A CPU needs arithmetic on 16-bit floats for that. A GPU also moves half the bytes."""
        feature = "bf16" if dtype == "bfloat16" else "fullfp16"
        return self.gpu is not None or feature in self.cpu.features
