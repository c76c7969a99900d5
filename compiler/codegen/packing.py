"""Packs constant weights at build time, by running each kernel's own packing code here."""

import shutil
import weakref
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from tempfile import mkdtemp

import cffi
import numpy as np

from tilewright.codegen.toolchain import Toolchain
from tilewright.ir.dim import known
from tilewright.ir.kernel import Kernel
from tilewright.targets import resolve_target


class Packer:
    def __init__(self, kernels: Sequence[Kernel]) -> None:
        packers = {k.compiled.packer.code: k.compiled.packer for k in kernels if k.compiled.packer}
        if not packers:
            return
        host, ffi, folder = resolve_target("host"), cffi.FFI(), Path(mkdtemp(prefix="tilewright-"))
        cleanup = ExitStack()  # Windows removes a library only once it is closed
        cleanup.callback(shutil.rmtree, folder, ignore_errors=True)
        weakref.finalize(self, cleanup.close)
        objects = [folder / f"{i}.o" for i in range(len(packers))]
        for path, code in zip(objects, packers, strict=True):
            path.write_bytes(code)
        library = folder / host.platform.shared_library("packers")
        Toolchain(host.cpu, platform=host.platform).link_shared(objects, library)
        calls = (call for packer in packers.values() for call in packer.pack)
        ffi.cdef(
            "".join(f"void {c.symbol}({','.join(['int64_t'] * len(c.arguments))});" for c in calls)
        )
        self._library = ffi.dlopen(str(library))
        cleanup.callback(ffi.dlclose, self._library)

    def pack(self, kernel: Kernel, weights: np.ndarray, packed: np.ndarray) -> None:
        name, packer = kernel.node.operator.weights, kernel.compiled.packer
        assert name and packer and packed.nbytes == known(kernel.compiled.packed_bytes)
        arrays = {name: np.require(weights, requirements=["C", "A"]), "packed": packed}
        values = {key: array.ctypes.data for key, array in arrays.items()}
        values |= {f"{key}_block": 0 for key in arrays}
        for call in packer.pack:
            given = (argument.value for argument in call.arguments)
            arguments = (values[a] if isinstance(a, str) else known(a) for a in given)
            getattr(self._library, call.symbol)(*arguments)
