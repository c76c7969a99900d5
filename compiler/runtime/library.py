"""A built library, as a mapping from names to kernels."""

import os
import platform
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from tilewright.errors import Error
from tilewright.runtime.abi import MAX_THREADS
from tilewright.runtime.binding import Binding
from tilewright.runtime.cpu import CpuRunner, Pool
from tilewright.runtime.emulated import EmulatedLibrary, EmulatedRunner
from tilewright.runtime.kernel import Kernel, Runner
from tilewright.runtime.manifest import read_manifest
from tilewright.runtime.opencl import OpenClRunner


class UnknownKernel(Error, KeyError):
    __str__ = Error.__str__  # KeyError's would quote the message


class Library(Mapping[str, Kernel]):
    def __init__(self, folder: str | Path, threads: int = 1) -> None:
        if not isinstance(threads, int) or not 1 <= threads <= MAX_THREADS:
            raise Error(f"threads = {threads!r}; accepted: an integer from 1 to {MAX_THREADS}")
        self.folder = Path(os.path.realpath(folder))
        self.manifest = read_manifest(self.folder)
        make_runner = self._choose_runner(threads)
        self._kernels = {
            record.name: Kernel(record, make_runner(index))
            for index, record in enumerate(self.manifest.kernels)
        }

    def _choose_runner(self, threads: int) -> Callable[[int], Runner]:
        """Native code is opened now, so that a later build into the folder cannot change it."""
        target, kernels = self.manifest.target, self.manifest.kernels
        if (platform.system(), platform.machine()) == ("Linux", target.cpu.arch):
            binding = Binding(self.folder, self.manifest)
            if target.gpu:
                return lambda index: OpenClRunner(binding, index, kernels[index])
            if binding.function("supported")() == 0:
                pool = Pool(binding, threads) if threads > 1 else None
                return lambda index: CpuRunner(binding, index, kernels[index], pool)
        emulated = EmulatedLibrary(self.folder, self.manifest)
        return lambda index: EmulatedRunner(emulated, kernels[index])

    def __getitem__(self, name: str) -> Kernel:
        try:
            return self._kernels[name]
        except KeyError:
            accepted = ", ".join(self._kernels)
            raise UnknownKernel(
                f"{self.manifest.name} has no kernel {name!r}; accepted: {accepted}"
            ) from None

    def __iter__(self) -> Iterator[str]:
        return iter(self._kernels)

    def __len__(self) -> int:
        return len(self._kernels)

    def __repr__(self) -> str:
        return f"<Library {self.manifest.name} for {self.manifest.target.name}: {', '.join(self)}>"
