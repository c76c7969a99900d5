"""Runs kernels and models on this machine's CPU."""

import os
import weakref
from abc import abstractmethod
from collections.abc import Callable, Sequence
from threading import Lock
from typing import Any

import _cffi_backend
import numpy as np

from tilewright.artifact.abi import ARENA_PORT, STATE_PORT, Status
from tilewright.artifact.manifest import ModelRecord
from tilewright.runtime.arrays import aligned_bytes
from tilewright.runtime.binding import Binding, Call, ModelArguments, NativeRunner
from tilewright.runtime.runner import Callee, ModelCall, Packed, Probe, Sizes

# cffi's compiled FFI does this in half the time of the one that parses declarations.
address: Callable[[Any], Any] = _cffi_backend.FFI().from_buffer

# What the library says of arrays that need copying first.
_NEEDS_COPIES = (Status.ERROR_ALIGNMENT, Status.ERROR_OVERLAP, Status.ERROR_LAYOUT)


class Pool:
    """The library's own threads, started on first use in each process."""

    def __init__(self, binding: Binding, count: int) -> None:
        self._binding, self.count = binding, count
        self._lock = Lock()
        self._by_process: dict[int, object] = {}

    def handle(self) -> object:
        process = os.getpid()
        if process not in self._by_process:
            with self._lock:
                if process not in self._by_process:
                    self._by_process[process] = self._start(process)
        return self._by_process[process]

    def _start(self, process: int) -> object:
        binding, made = self._binding, self._binding.ffi.new("void **")
        binding.check(binding.function("threads_create")(self.count, made), "cannot start threads")

        def stop() -> None:
            if os.getpid() == process:  # a child of fork() has none of the threads
                binding.function("threads_destroy")(made[0])

        weakref.finalize(self, stop).atexit = False  # a daemon thread may be running a kernel
        return made[0]


class _CpuRunner(NativeRunner):
    """Each Python thread takes a frame of its own: the C arguments, and a workspace or arena."""

    def __init__(self, binding: Binding, pool: Pool | None, callee: Callee) -> None:
        super().__init__(binding, callee)
        self._pool, self._threads = pool, pool.count if pool else 1
        parallel = "run_parallel" if pool else "run"
        self._run = binding.function(parallel if self._kernel else "run_layers")
        self._idle: list[Any] = []

    @abstractmethod
    def _new_frame(self) -> object: ...

    @abstractmethod
    def _launch(self, frame: Any, sizes: Sizes, arrays: Sequence[Any]) -> int:  # noqa: ANN401
        """Raises ValueError for an array that is not dense."""

    def _launch_views(self, frame: Any, sizes: Sizes, arrays: Sequence[Any]) -> int:  # noqa: ANN401
        """Each array is dense, unless the record lists its tensor as strided."""
        return self._launch(frame, sizes, arrays)

    def _take_frame(self) -> Any:  # noqa: ANN401
        try:
            return self._idle.pop()
        except IndexError:
            return self._new_frame()

    def _run_in(
        self, frame: object, sizes: Sizes, inputs: Sequence[Any], outputs: Sequence[np.ndarray]
    ) -> None:
        # Nearly always, the arrays are dense, aligned and apart. The library says if they are not.
        try:
            status = self._launch(frame, sizes, (*inputs, *outputs))
        except ValueError:
            status = Status.ERROR_LAYOUT
        if status and status in _NEEDS_COPIES:
            arrays = self._usable(inputs, outputs)
            status = self._launch_views(frame, sizes, arrays)
            for out, result in zip(outputs, arrays[len(inputs) :], strict=True):
                if not status and result is not out:
                    out[...] = result
        if status:
            self._binding.check(status, self._subject)

    def _usable(self, inputs: Sequence[Any], outputs: Sequence[np.ndarray]) -> list[Any]:
        """Each array itself if it can be used in place, and otherwise a dense one."""
        arrays = [
            x if type(x) is Packed or self._is_usable(tensor.name, x) else np.array(x, order="C")
            for tensor, x in zip(self._record.inputs, inputs, strict=True)
        ]
        for tensor, out in zip(self._record.outputs, outputs, strict=True):
            is_apart = not any(np.may_share_memory(x, out) for x in arrays if type(x) is not Packed)
            is_in_place = is_apart and self._is_usable(tensor.name, out) and _is_ordered(out)
            arrays.append(out if is_in_place else np.empty(out.shape, out.dtype))
        return arrays

    def _is_usable(self, name: str, array: np.ndarray) -> bool:
        if not array.flags.aligned or array.flags.c_contiguous:
            return array.flags.aligned
        strides = _strides(array)
        return name in self._record.strided and strides[-1] == 1 and min(strides) >= 0


class _KernelFrame(Call):
    current_sizes: Sizes | None = None
    workspace: np.ndarray | None = None


class CpuKernel(_CpuRunner):
    def run(self, sizes: Sizes, inputs: Sequence[Any], outputs: Sequence[np.ndarray]) -> None:
        self._run_in(frame := self._take_frame(), sizes, inputs, outputs)
        self._idle.append(frame)

    def pack(self, sizes: Sizes, weights: np.ndarray) -> object:
        dense = np.require(weights, requirements=["C", "A"])
        call = self._packing_call(sizes, address(dense))
        size = self._bytes("packed_bytes", call)
        packed = address(aligned_bytes(size))
        self._call("pack", self._kernel, call.struct, packed, size)
        return packed

    def _new_frame(self) -> _KernelFrame:
        record = self._record
        return _KernelFrame(self._binding, len(record.tensors), (0,) * len(record.sizes))

    def _launch(
        self,
        frame: _KernelFrame,
        sizes: Sizes,
        arrays: Sequence[Any],
        locate: Callable[[Any], Any] = address,
    ) -> int:
        if frame.current_sizes is not sizes:
            frame.sizes[0 : len(sizes)] = frame.current_sizes = sizes
        packed = self._null
        for operand, value in zip(frame.operands, arrays):  # noqa: B905 (a keyword is slow)
            if type(value) is Packed:
                packed = value.data
            else:
                operand.data = locate(value)
        frame.struct.packed = packed
        if self._pool:
            status: int = self._run(self._kernel, frame.struct, self._null, self._pool.handle())
        else:
            status = self._run(self._kernel, frame.struct, self._null)
        if not status or status != Status.ERROR_WORKSPACE:
            return status
        size = self._bytes("workspace_bytes", frame, self._threads)
        frame.workspace = np.empty(size, np.uint8)
        frame.struct.workspace, frame.struct.workspace_bytes = address(frame.workspace), size
        return self._launch(frame, sizes, arrays, locate)

    def _launch_views(self, frame: _KernelFrame, sizes: Sizes, arrays: Sequence[Any]) -> int:
        ffi, alive = self._binding.ffi, []
        for operand, array in zip(frame.operands, arrays, strict=True):
            if type(array) is not Packed and not array.flags.c_contiguous:
                operand.layout = layout = ffi.new("layout *", (0, _strides(array)))
                alive.append(layout)
        status = self._launch(frame, sizes, arrays, lambda x: ffi.cast("void *", x.ctypes.data))
        for operand in frame.operands:
            operand.layout = self._null
        return status


class _ModelFrame(ModelArguments):
    def __init__(self, binding: Binding, callee: Callee, threads: int) -> None:
        assert isinstance(callee.record, ModelRecord)
        self.arena = aligned_bytes(binding.function("arena_bytes")(threads))
        super().__init__(binding, callee, address(self.arena), self.arena.size)
        self.layers = 0, len(callee.record.layers)


class CpuModel(_CpuRunner):
    def run_model(self, call: ModelCall) -> None:
        frame = self._take_frame()
        if call.sizes or call.state:
            self._set(frame, call)
        self._run_in(frame, call.sizes, call.inputs, call.outputs)
        if call.sizes:
            call.sizes = tuple(frame.sizes)
        self._idle.append(frame)

    def probe(self, call: ModelCall, probes: Sequence[Probe]) -> list[np.ndarray]:
        frame, ports = self._new_frame(), self._usable(call.inputs, call.outputs)
        self._set(frame, call)
        regions = {i: port.reshape(-1).view(np.uint8) for i, port in enumerate(ports)}
        regions |= {ARENA_PORT: frame.arena, STATE_PORT: call.state and call.state.memory.data}
        first, copies = 0, []
        for end, port, start, size in [*probes, Probe(frame.layers[1], ARENA_PORT, 0, 0)]:
            frame.layers, first = (first, end), end
            self._binding.check(self._launch(frame, call.sizes, ports), self._subject)
            copies.append(regions[port][start : start + size].copy())
        return copies[:-1]

    def _set(self, frame: _ModelFrame, call: ModelCall) -> None:
        frame.set(call.sizes, address(call.state.memory.data) if call.state else self._null)

    def _new_frame(self) -> _ModelFrame:
        return _ModelFrame(self._binding, self._callee, self._threads)

    def _launch(self, frame: _ModelFrame, sizes: Sizes, arrays: Sequence[Any]) -> int:
        for index, array in enumerate(arrays):
            frame.ports[index] = address(array)
        threads = self._pool.handle() if self._pool else self._null
        status: int = self._run(*frame.passed, *frame.layers, threads)
        return status


def _strides(array: np.ndarray) -> list[int]:
    """In elements. NumPy leaves any stride on an axis of size 1."""
    axes = zip(array.shape, array.strides, strict=True)
    return [stride // array.itemsize if size > 1 else 1 for size, stride in axes]


def _is_ordered(array: np.ndarray) -> bool:
    """Whether each stride clears the axes after it, as an output's must."""
    span = 1
    for size, stride in zip(array.shape[::-1], _strides(array)[::-1], strict=True):
        if size > 1 and stride < span:
            return False
        span += (size - 1) * stride
    return True
