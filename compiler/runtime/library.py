"""A built library, as a mapping from names to kernels, or from "run" to a model."""

import os
import platform
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tilewright.errors import Error
from tilewright.runtime.abi import MAX_THREADS
from tilewright.runtime.binding import Binding
from tilewright.runtime.cpu import CpuRunner, Pool
from tilewright.runtime.cpu_model import CpuModelRunner
from tilewright.runtime.emulated import EmulatedLibrary, EmulatedModelRunner, EmulatedRunner
from tilewright.runtime.kernel import Kernel
from tilewright.runtime.manifest import Manifest, read_manifest
from tilewright.runtime.model import Model
from tilewright.runtime.opencl import OpenClRunner


class UnknownKernel(Error, KeyError):
    __str__ = Error.__str__  # KeyError's would quote the message


class Library(Mapping[str, Any]):
    def __init__(self, folder: str | Path, threads: int = 1) -> None:
        if not isinstance(threads, int) or not 1 <= threads <= MAX_THREADS:
            raise Error(f"threads = {threads!r}; accepted: an integer from 1 to {MAX_THREADS}")
        self.folder = Path(os.path.realpath(folder))
        self.manifest = read_manifest(self.folder)
        # Native code is opened now, so that a later build into the folder cannot change it.
        target, binding = self.manifest.target, None
        if (platform.system(), platform.machine()) == ("Linux", target.cpu.arch):
            binding = Binding(self.folder, self.manifest)
        self.variant: Manifest = self.manifest.variants[-1]
        """The part of the manifest that describes the code that calls run."""
        self._kernels: dict[str, Any]
        if binding and target.gpu:
            self._kernels = self._on_opencl(binding)
        elif binding and (chosen := binding.function("variant")()):
            name = binding.ffi.string(chosen).decode()
            self.variant = next(v for v in self.manifest.variants if v.target.name == name)
            self._kernels = self._on_cpu(binding, Pool(binding, threads) if threads > 1 else None)
        else:
            self._kernels = self._emulated(EmulatedLibrary(self.folder, self.manifest))

    def _on_cpu(self, binding: Binding, pool: Pool | None) -> dict[str, Any]:
        name, model = self.variant.name, self.variant.model
        if model:
            return {"run": Model(name, model, CpuModelRunner(binding, name, model, pool))}
        records = enumerate(self.variant.kernels)
        return {r.name: Kernel(r, CpuRunner(binding, index, r, pool)) for index, r in records}

    def _on_opencl(self, binding: Binding) -> dict[str, Any]:
        records = enumerate(self.variant.kernels)
        return {r.name: Kernel(r, OpenClRunner(binding, index, r)) for index, r in records}

    def _emulated(self, library: EmulatedLibrary) -> dict[str, Any]:
        if model := self.variant.model:
            return {"run": Model(self.variant.name, model, EmulatedModelRunner(library, model))}
        return {r.name: Kernel(r, EmulatedRunner(library, r)) for r in self.variant.kernels}

    def __getitem__(self, name: str) -> Any:  # noqa: ANN401
        """A `Kernel`, or a `Model`."""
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
