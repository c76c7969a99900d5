"""Runs kernels and models for another CPU, through an emulator that the caller supplies."""

import shutil
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from mmap import ACCESS_READ, mmap
from pathlib import Path
from tempfile import mkdtemp
from threading import Lock
from typing import Any

import numpy as np

from tilewright.artifact.manifest import Manifest, ModelRecord, copy_linkables
from tilewright.artifact.weights import mapped_weights, weights_file
from tilewright.errors import Error
from tilewright.runtime.runner import Callee, ModelCall, Probe, Runner, Sizes, probe_of, probed

Run = Callable[[Callee, Sizes, Sequence[Any], Sequence[Probe]], list[np.ndarray]]
"""Gives a kernel's outputs, or the bytes of a model's probes and then its sizes. A model's
inputs end with those in its state."""
StartEmulator = Callable[[Path], Run]
"""Takes a folder that holds the library's manifest, header and archive."""


class EmulatedLibrary:
    """Needs no emulator until it is called."""

    def __init__(
        self, folder: Path, manifest: Manifest, weights: Path, start: StartEmulator
    ) -> None:
        self._folder, self._target, self._start = folder, manifest.target, start
        self._lock = Lock()
        self._run: Run | None = None
        # Copied now, so that a later build into the folder cannot change what runs.
        self._copy = Path(mkdtemp(prefix="tilewright-"))
        weakref.finalize(self, shutil.rmtree, self._copy, ignore_errors=True)
        wrapper = copy_linkables(folder, manifest.name, self._copy)[1]
        with wrapper.open("rb") as file, mmap(file.fileno(), 0, access=ACCESS_READ) as code:
            is_described = code.find(manifest.fingerprint.encode()) >= 0
        if not is_described:
            raise Error(f"{folder}/lib is not from the same build as its manifest; build it again")
        if manifest.weights_bytes:
            (self._copy / weights_file(manifest.name)).write_bytes(mapped_weights(weights))

    def run(self, *arguments: Any) -> list[np.ndarray]:  # noqa: ANN401
        """A `Run`. Calls take turns."""
        if (target := self._target).gpu:
            raise Error(
                f"{self._folder} drives OpenCL from {target.cpu.arch} {target.platform.system}, "
                "which this machine is not; to call it here, build it without `host`"
            )
        with self._lock:
            self._run = self._run or self._start(self._copy)
            return self._run(*arguments)


class EmulatedRunner(Runner):
    def __init__(self, library: EmulatedLibrary, callee: Callee) -> None:
        self._run, self._record = partial(library.run, callee), callee.record

    def pack(self, sizes: Sizes, weights: np.ndarray) -> object:
        """Keeps a copy, which the emulated program packs."""
        return weights.copy()

    def run(self, sizes: Sizes, inputs: Sequence[Any], outputs: Sequence[np.ndarray]) -> None:
        for out, result in zip(outputs, self._run(sizes, inputs, ()), strict=True):
            out[...] = result.view(out.dtype).reshape(out.shape)

    def probe(self, call: ModelCall, probes: Sequence[Probe]) -> list[np.ndarray]:
        record, state, inputs = self._record, call.state, [*call.inputs]
        assert isinstance(record, ModelRecord)
        sizes, end = call.named_sizes(record), len(record.layers)
        if state is not None:
            inputs += (
                state.read(x.name, x.resolve(sizes)) for x in record.every_input[len(inputs) :]
            )
        kept = [result.at(sizes) for result in record.state_outputs]
        ports = [Probe(end, i, 0, x.nbytes) for i, x in enumerate(call.outputs, len(call.inputs))]
        every = [*probes, *ports, *(probe_of(end, result) for result in kept)]
        *copied, found = self._run(call.sizes, inputs, every)
        call.sizes, copies = tuple(found.tolist()), iter(copied)
        if kept != [result.at(call.named_sizes(record)) for result in record.state_outputs]:
            return self.probe(call, probes)  # the run has found how much state to fetch
        wanted = [next(copies) for _ in probes]
        for out in call.outputs:
            out[...] = next(copies).view(out.dtype).reshape(out.shape)
        if state is not None:
            for name, result in zip(record.state_written, kept, strict=True):
                state[name] = probed(result, next(copies))
        return wanted
