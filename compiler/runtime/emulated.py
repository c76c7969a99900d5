"""Runs kernels for another CPU, through the measuring program under QEMU."""

import shutil
import weakref
from collections.abc import Sequence
from pathlib import Path
from tempfile import mkdtemp
from threading import Lock
from typing import TYPE_CHECKING, Any

import numpy as np

from tilewright.errors import Error
from tilewright.runtime.kernel import Packed, Sizes
from tilewright.runtime.manifest import KernelRecord, Manifest, copy_linkables

if TYPE_CHECKING:
    from tilewright.measure.emulate import Emulator


class EmulatedLibrary:
    """Needs no emulator until a kernel is called."""

    def __init__(self, folder: Path, manifest: Manifest) -> None:
        self._folder, self._target = folder, manifest.target
        self._lock = Lock()
        self._emulator: Emulator | None = None
        # Copied now, so that a later build into the folder cannot change what runs.
        self._copy = Path(mkdtemp(prefix="tilewright-"))
        weakref.finalize(self, shutil.rmtree, self._copy, ignore_errors=True)
        copy_linkables(folder, manifest.name, self._copy)

    def run(
        self, name: str, sizes: dict[str, int], inputs: list[np.ndarray], packed: bool
    ) -> np.ndarray:
        with self._lock:
            if self._emulator is None:
                self._emulator = self._start()
            return self._emulator.run(name, sizes, inputs, packed)

    def _start(self) -> "Emulator":
        from tilewright.measure.emulate import Emulator

        target = self._target
        if target.gpu:
            raise Error(
                f"{self._folder} drives OpenCL from {target.cpu.arch} Linux, which this machine is "
                "not; to call it here, build it without `host`"
            )
        return Emulator(self._copy)


class EmulatedRunner:
    def __init__(self, library: EmulatedLibrary, record: KernelRecord) -> None:
        self._library, self._record = library, record

    def pack(self, sizes: Sizes, weights: np.ndarray) -> object:
        """Keeps a copy, which the emulated program packs."""
        return weights.copy()

    def run(self, sizes: Sizes, inputs: Sequence[Any], out: np.ndarray) -> None:
        arrays = [x.data if type(x) is Packed else np.ascontiguousarray(x) for x in inputs]
        named = dict(zip(self._record.sizes, sizes, strict=True))
        is_packed = Packed in map(type, inputs)
        out[...] = self._library.run(self._record.name, named, arrays, is_packed)
