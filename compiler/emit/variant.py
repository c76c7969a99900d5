"""What a library is made from."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from importlib.metadata import version
from itertools import takewhile

from tilewright.ir.kernel import Kernel
from tilewright.planning.plan import Plan
from tilewright.targets import Target

RELEASE = version("tilewright")


@dataclass(frozen=True)
class Variant:
    """A module, compiled for one target. A library for several CPUs has one for each."""

    target: Target
    kernels: Sequence[Kernel]
    """One for each of a spec's kernels, or else for each step of each model."""
    plans: Sequence[Plan] = ()
    """One for each model."""
    has_weights_file: bool = False

    def kernels_of(self, plan: Plan) -> list[Kernel]:
        """Those of its steps, each code once."""
        later = takewhile(lambda other: other is not plan, self.plans[::-1])
        end = len(self.kernels) - sum(other.step_count for other in later)
        return _distinct(self.kernels[end - plan.step_count : end])

    @property
    def distinct_kernels(self) -> list[Kernel]:
        """Each code once."""
        return _distinct(self.kernels)


def _distinct(kernels: Sequence[Kernel]) -> list[Kernel]:
    first: dict[int, Kernel] = {}
    for kernel in kernels:
        first.setdefault(id(kernel.compiled), kernel)
    return [*first.values()]


@dataclass(frozen=True)
class Contents:
    """What differs between a library of kernels and one of a model."""

    templates: str
    """The folder of its own templates."""
    values: Mapping[str, object]
    """What those need."""
    code_hash: str
    objects: Sequence[bytes]
    """Compiled CPU kernels."""
    listings: Mapping[str, bytes]
    """OpenCL sources, for people to read, by their files' stems."""
    data: Mapping[str, Sequence[bytes | memoryview]] = field(default_factory=dict)
    """Read-only data by symbol, in pieces that are never joined in memory."""
    weights: Sequence[bytes | memoryview] = ()
    """The pieces of NAME.weights, if there is to be one."""

    @property
    def weights_bytes(self) -> int:
        return sum(map(len, self.weights))


def code_hash(parts: Iterable[bytes | memoryview]) -> str:
    digest = sha256(RELEASE.encode())
    for part in parts:
        digest.update(part)
    return digest.hexdigest()[:16]
