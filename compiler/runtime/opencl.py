"""Runs OpenCL kernels, copying arrays to the device and back."""

from collections.abc import Sequence
from threading import Lock
from typing import Any

import numpy as np

from tilewright.errors import Error
from tilewright.runtime.binding import Binding, Call
from tilewright.runtime.kernel import Packed, Sizes
from tilewright.runtime.manifest import KernelRecord
from tilewright.runtime.opencl_device import Device, default_device

_LOG_BYTES = 4096
_starting = Lock()


class OpenClRunner:
    def __init__(self, binding: Binding, index: int, record: KernelRecord) -> None:
        self._binding, self._record = binding, record
        self._subject = f"kernel {record.name!r}"
        self._kernel = binding.function("kernel_at")(index)
        self._program: object = None

    def _start(self) -> Device:
        """Opens the device and builds the kernel, on first use."""
        binding, ffi = self._binding, self._binding.ffi
        with _starting:
            device = default_device()
            if self._program is None:
                made, log = ffi.new("void **"), ffi.new("char[]", _LOG_BYTES)
                create = binding.function("create")
                if status := create(self._kernel, device.context, device.id, made, log, _LOG_BYTES):
                    details = bytes(ffi.buffer(log)).rstrip(b"\0").decode(errors="replace")
                    raise Error(f"{self._subject}: {binding.message(status)}\n{details}".strip())
                self._program = ffi.gc(made[0], lambda p: binding.function("release")(p))
        return device

    def _enqueue(self, function: str, device: Device, call: Call, argument: object) -> None:
        null, enqueue = self._binding.ffi.NULL, self._binding.function(function)
        status = enqueue(self._program, call.struct, argument, device.queue, 0, null, null)
        self._binding.check(status, self._subject)

    def pack(self, sizes: Sizes, weights: np.ndarray) -> object:
        device, names = self._start(), [tensor.name for tensor in self._record.tensors]
        call, plain = Call(self._binding, len(names), sizes), device.upload(weights)
        call.operands[names.index(str(self._record.weights))].data = plain
        size = self._binding.query_bytes("packed_bytes", self._subject, self._kernel, call.struct)
        packed = device.allocate(size)
        self._enqueue("pack", device, call, packed)
        return packed

    def run(self, sizes: Sizes, inputs: Sequence[Any], out: np.ndarray) -> None:
        device, ffi, tensors = self._start(), self._binding.ffi, self._record.tensors
        call, alive = Call(self._binding, len(tensors), sizes), []
        for tensor, operand, value in zip(tensors, call.operands, inputs, strict=False):
            if type(value) is Packed:
                call.struct.packed = value.data
            else:
                data = ffi.from_buffer(value.copy()) if tensor.on_host else device.upload(value)
                operand.data = data
                alive.append(data)
        call.operands[-1].data = result = device.allocate(out.nbytes)
        size = self._binding.query_bytes(
            "workspace_bytes", self._subject, self._kernel, call.struct
        )
        call.struct.workspace = workspace = device.allocate(size)
        alive.append(workspace)
        self._enqueue("run", device, call, ffi.NULL)
        device.download(result, out)
