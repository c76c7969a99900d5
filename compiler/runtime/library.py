"""A built library, as a mapping from names to kernels or models. A lone model is "run"."""

import os
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Literal

from tilewright.artifact.abi import MAIN_ENTRY, MAX_THREADS
from tilewright.artifact.manifest import VariantRecord, read_manifest
from tilewright.artifact.weights import weights_file
from tilewright.errors import Error
from tilewright.runtime.binding import Binding
from tilewright.runtime.cpu import CpuKernel, CpuModel, Pool
from tilewright.runtime.emulated import EmulatedLibrary, EmulatedRunner, StartEmulator
from tilewright.runtime.entry import Entry, KernelEntry, ModelEntry
from tilewright.runtime.opencl import OpenClKernel, OpenClModel, OpenClRunner, Program
from tilewright.runtime.runner import Callee, Runner
from tilewright.runtime.state import State
from tilewright.targets.host import host_arch
from tilewright.targets.platform import host_platform


class UnknownKernel(Error, KeyError):
    __str__ = Error.__str__  # KeyError's would quote the message


class Library(Mapping[str, Any]):
    def __init__(
        self,
        folder: str | Path,
        threads: int | Literal["auto"],
        cache: str | Path | None,
        emulator: StartEmulator,
        weights: str | Path | None = None,
    ) -> None:
        if threads != "auto" and not (isinstance(threads, int) and 1 <= threads <= MAX_THREADS):
            raise Error(
                f"threads = {threads!r}; accepted: an integer from 1 to {MAX_THREADS}, or 'auto'"
            )
        self.threads = 1
        """How many share a call."""
        self.folder = Path(os.path.realpath(folder))
        self.manifest = read_manifest(self.folder)
        if weights is not None and not self.manifest.weights_bytes:
            raise Error(f'{self.manifest.name} holds its weights; build it with weights="file"')
        file = Path(weights or self.folder / weights_file(self.manifest.name))
        # Native code is opened now, so that a later build into the folder cannot change it.
        target, binding = self.manifest.target, None
        if (host_platform(), host_arch()) == (target.platform, target.cpu.arch):
            binding = Binding(self.folder, self.manifest, file)
        self.variant: VariantRecord = self.manifest.variants[-1]
        """The part of the manifest that describes the code that calls run."""
        runner: Callable[[Callee], Runner]
        if binding and target.gpu:
            kept = Path(cache).absolute() if cache else None
            model = partial(OpenClModel, binding, kept, Program())
            runner = model if self.manifest.models else partial(OpenClKernel, binding, kept)
        elif binding and (chosen := binding.function("variant")()):
            name = binding.ffi.string(chosen).decode()
            self.variant = next(v for v in self.manifest.variants if v.target.name == name)
            self.threads = _default_threads(binding) if threads == "auto" else threads
            pool = Pool(binding, self.threads) if self.threads > 1 else None
            runner = partial(CpuModel if self.manifest.model else CpuKernel, binding, pool)
        else:
            runner = partial(
                EmulatedRunner, EmulatedLibrary(self.folder, self.manifest, file, emulator)
            )
        self._entries: dict[str, Entry] = {
            r.name: KernelEntry(r.name, r, i, runner) for i, r in enumerate(self.variant.kernels)
        }
        models = [
            ModelEntry(self.manifest.name if r.name == MAIN_ENTRY else r.name, r, i, runner)
            for i, r in enumerate(self.variant.models)
        ]
        self._entries |= {model.record.name: model for model in models}
        has_state = any(model.record.state_bytes for model in models)
        self.state = self.new_state() if has_state else None
        """What calls use unless they are given a `state`."""
        for each in models:
            each.state = self.state

    def new_state(self) -> State:
        """For another stream of inputs. Pass it to a model as `state`."""
        first = next(iter(self._entries.values()))
        if not isinstance(first, ModelEntry) or not first.record.state_bytes:
            raise Error(f"{self.manifest.name} has no state; build it with `state`")
        return State(first.record, first.runner.allocate)

    def prepare(self) -> dict[str, str]:
        """Builds any OpenCL code now, rather than on first use, and says what the cache did."""
        outcomes = {}
        for name, entry in self._entries.items():
            if isinstance(entry.runner, OpenClRunner):
                entry.runner.start()
                outcomes[name] = entry.runner.program.outcome
        return outcomes

    def __getitem__(self, name: str) -> Any:  # noqa: ANN401
        """A `KernelEntry`, or a `ModelEntry`."""
        try:
            return self._entries[name]
        except KeyError:
            accepted = ", ".join(self._entries)
            kind = "model" if len(self.manifest.models) > 1 else "kernel"
            raise UnknownKernel(
                f"{self.manifest.name} has no {kind} {name!r}; accepted: {accepted}"
            ) from None

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def __repr__(self) -> str:
        return f"<Library {self.manifest.name} for {self.manifest.target.name}: {', '.join(self)}>"


def _default_threads(binding: Binding) -> int:
    if not binding.has("threads_default_count"):
        raise Error("threads = 'auto' needs a newer library: build it again, or give a count")
    return int(binding.function("threads_default_count")())
