"""Runs kernels and models on the OpenCL device, copying arrays there and back."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np

from tilewright.artifact.abi import ARENA_PORT, CACHE_OUTCOMES, STATE_PORT
from tilewright.artifact.manifest import ModelRecord
from tilewright.errors import Error
from tilewright.runtime.binding import Binding, Call, ModelArguments, NativeRunner
from tilewright.runtime.opencl_device import Device, default_device
from tilewright.runtime.runner import Callee, ModelCall, Packed, Probe, Sizes
from tilewright.runtime.state import Memory

_LOG_BYTES = 4096
_starting = Lock()


@dataclass
class Program:
    handle: object = None
    outcome: str = CACHE_OUTCOMES[0]
    arena: Any = None
    lock: Lock = field(default_factory=Lock)


class OpenClRunner(NativeRunner):
    def __init__(self, binding: Binding, cache: Path | None, callee: Callee) -> None:
        super().__init__(binding, callee)
        self._cache, self.program = cache, Program()

    def start(self) -> Device:
        """Opens the device and builds the code, on first use."""
        with _starting:
            device = default_device(self._binding.platform)
            if self.program.handle is None:
                self._create(device)
        return device

    def _create(self, device: Device) -> None:
        binding, ffi = self._binding, self._binding.ffi
        if self._cache:
            with suppress(OSError):  # the outcome will be "unsaved"
                self._cache.parent.mkdir(parents=True, exist_ok=True)
        folder = ffi.new("char[]", os.fsencode(self._cache or ""))
        cache, made = ffi.new("cache *", [folder]), ffi.new("void **")
        log, create = ffi.new("char[]", _LOG_BYTES), binding.function("create_cached")
        first = [self._kernel] if self._kernel else binding.weights
        if status := create(*first, device.context, device.id, cache, made, log, _LOG_BYTES):
            details = ffi.string(log).decode(errors="replace")
            raise Error(f"{self._subject}: {binding.message(status)}\n{details}".strip())
        self.program.handle = ffi.gc(made[0], lambda program: binding.function("release")(program))
        self.program.outcome = CACHE_OUTCOMES[cache.outcome]

    def _enqueue(self, function: str, device: Device, *arguments: object) -> None:
        self._call(
            function, self.program.handle, *arguments, device.queue, 0, self._null, self._null
        )


class OpenClKernel(OpenClRunner):
    def pack(self, sizes: Sizes, weights: np.ndarray) -> object:
        device = self.start()
        plain = device.upload(weights)
        call = self._packing_call(sizes, plain)
        packed = device.allocate(self._bytes("packed_bytes", call))
        self._enqueue("pack", device, call.struct, packed)
        return packed

    def run(self, sizes: Sizes, inputs: Sequence[Any], outputs: Sequence[np.ndarray]) -> None:
        device, ffi, tensors = self.start(), self._binding.ffi, self._record.tensors
        call, alive = Call(self._binding, len(tensors), sizes), []
        for tensor, operand, value in zip(tensors, call.operands, inputs, strict=False):
            if type(value) is Packed:
                call.struct.packed = value.data
            else:
                data = ffi.from_buffer(value.copy()) if tensor.on_host else device.upload(value)
                operand.data = data
                alive.append(data)
        results = [device.allocate(out.nbytes) for out in outputs]
        for operand, result in zip(call.operands[len(inputs) :], results, strict=True):
            operand.data = result
        call.struct.workspace = workspace = device.allocate(self._bytes("workspace_bytes", call))
        alive.append(workspace)
        self._enqueue("run", device, call.struct, self._null)
        for result, out in zip(results, outputs, strict=True):
            device.download(result, out)


class _DeviceMemory:
    def __init__(self, device: Device, size: int) -> None:
        self._device, self.data = device, device.upload(np.zeros(size, np.uint8))

    def read(self, start: int, size: int) -> np.ndarray:
        self._device.download(self.data, copy := np.empty(size, np.uint8), start)
        return copy

    def write(self, start: int, contents: np.ndarray) -> None:
        self._device.write(self.data, contents, start)


class OpenClModel(OpenClRunner):
    """A library's models share one program and one arena, and take turns with them, as they would
    on the device's one queue."""

    def __init__(
        self, binding: Binding, cache: Path | None, program: Program, callee: Callee
    ) -> None:
        super().__init__(binding, cache, callee)
        self.program = program
        self._ports: dict[int, tuple[object, int]] = {}
        """Each one's buffer, which grows to the most that it has held, and its bytes."""

    def allocate(self, size: int) -> Memory:
        return _DeviceMemory(self.start(), size)

    def probe(self, call: ModelCall, probes: Sequence[Probe]) -> list[np.ndarray]:
        assert isinstance(self._record, ModelRecord)
        device, state = self.start(), call.state.memory.data if call.state else self._null
        with self.program.lock:
            arguments, first, copies = self._arguments(device, call), 0, []
            arguments.set(call.sizes, state)
            others = {ARENA_PORT: self.program.arena, STATE_PORT: state}
            for end, port, start, size in probes:
                self._enqueue("run_layers", device, *arguments.passed, first, end)
                copies.append(np.empty(size, np.uint8))
                device.download(
                    others[port] if port < 0 else arguments.ports[port], copies[-1], start
                )
                first = end
            self._enqueue("run_layers", device, *arguments.passed, first, len(self._record.layers))
            if not self._binding.is_plain:
                self._call("call_status", arguments.struct, device.queue)
            elif self._binding.has("run_status"):  # which an old library lacks
                self._call("run_status", self.program.arena, device.queue)
            call.sizes = tuple(arguments.sizes)
            for port, out in enumerate(call.results(self._record), len(call.inputs)):
                device.download(arguments.ports[port], out)
            return copies

    def _arguments(self, device: Device, call: ModelCall) -> ModelArguments:
        if self.program.arena is None:
            self.program.arena = device.allocate(self._function("arena_bytes")())
        arguments = ModelArguments(self._binding, self._callee, self.program.arena, 0)
        for port, array in enumerate([*call.inputs, *call.outputs]):
            if (room := self._ports.get(port, (None, -1))[1]) < array.nbytes:
                room = max(array.nbytes, 2 * room)  # a decoder's mask grows with every step
                self._ports[port] = device.allocate(room), room
            arguments.ports[port] = self._ports[port][0]
            if port < len(call.inputs):
                device.write(arguments.ports[port], array)
        return arguments
