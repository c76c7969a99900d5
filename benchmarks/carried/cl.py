"""As much of OpenCL as the peers need, through ctypes."""

import ctypes
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from math import ceil
from pathlib import Path
from time import perf_counter

import numpy as np

HERE = Path(__file__).absolute().parent
SAMPLES, SAMPLE_SECONDS, CASE_SECONDS = 10, 0.003, 1.0

_ALL_TYPES, _DEVICE_NAME, _DRIVER_VERSION = 0xFFFFFFFF, 0x102B, 0x102D
_READ_WRITE, _COPY_HOST_PTR = 1, 32
_CALL_WORDS = 23  # of repeat.c's struct

Call = Sequence[object]
"""A C function and its arguments, less any alpha and beta, which are 1 and 0."""


def call(function: Callable[..., int], *arguments: object) -> None:
    """Passes integers as 64 bits, which also suits narrower parameters on x86-64 and aarch64."""
    if status := function(*_widened(arguments)):
        raise RuntimeError(f"{function.__name__} gave status {status}")


def _widened(arguments: tuple[object, ...]) -> list[object]:
    return [c_size_t(x) if isinstance(x, int) else x for x in arguments]


def fastest(run: Callable[[int], object]) -> float:
    """Seconds for one run by the wall clock. `run(count)` returns once the device has finished."""

    def sample(count: int) -> float:
        start = perf_counter()
        run(count)
        return (perf_counter() - start) / count

    sample(1)
    count = ceil(SAMPLE_SECONDS / sample(ceil(SAMPLE_SECONDS / sample(1))))
    seconds = [sample(count)]
    while len(seconds) < SAMPLES and sum(seconds) * count < CASE_SECONDS:
        seconds.append(sample(count))
    return min(seconds)


class Queue:
    def __init__(self, name: str) -> None:
        self.api = ctypes.CDLL("libOpenCL.so.1")
        self._repeat = ctypes.CDLL(str(HERE / "repeat.so")).repeat
        self.place, self.device = next(
            ((i, j), device)
            for i, platform in enumerate(self._list(self.api.clGetPlatformIDs))
            for j, device in enumerate(self._list(self.api.clGetDeviceIDs, platform, _ALL_TYPES))
            if self._text(device, _DEVICE_NAME) == name
        )
        self.driver = self._text(self.device, _DRIVER_VERSION)
        self._context = self._create("clCreateContext", None, 1, byref(self.device), None, None)
        self.handle = self._create("clCreateCommandQueue", self._context, self.device, 0)

    @contextmanager
    def buffers(self, *arrays: np.ndarray) -> Iterator[list[c_void_p]]:
        flags, made = _READ_WRITE | _COPY_HOST_PTR, []
        try:
            for x in map(np.ascontiguousarray, arrays):
                made.append(
                    self._create("clCreateBuffer", self._context, flags, x.nbytes, x.ctypes)
                )
            yield made
        finally:
            for buffer in made:
                call(self.api.clReleaseMemObject, buffer)

    def read(self, buffer: c_void_p, like: np.ndarray) -> np.ndarray:
        array = np.empty(like.shape, like.dtype)
        place = buffer, 1, 0, array.nbytes, array.ctypes
        call(self.api.clEnqueueReadBuffer, self.handle, *place, 0, None, None)
        return array

    def kernel(self, source: str, name: str) -> c_void_p:
        text = byref(c_char_p(source.encode()))
        program = self._create("clCreateProgramWithSource", self._context, 1, text, None)
        call(self.api.clBuildProgram, program, 1, byref(self.device), b"", None, None)
        return self._create("clCreateKernel", program, name.encode())

    def time_kernel(self, kernel: c_void_p, items: int, group: int, *buffers: c_void_p) -> float:
        for index, buffer in enumerate(buffers):
            call(self.api.clSetKernelArg, kernel, index, ctypes.sizeof(buffer), byref(buffer))
        sizes = byref(c_size_t(items)), byref(c_size_t(group))
        return self.time((self.api.clEnqueueNDRangeKernel, self.handle, kernel, 1, 0, *sizes))

    def time(self, *calls: Call) -> float:
        """Of the calls together. Arguments that are left off are 0."""
        words = np.zeros((len(calls), _CALL_WORDS), np.uint64)
        for row, parts in zip(words, calls, strict=True):
            row[: len(parts)] = [ctypes.cast(part, c_void_p).value or 0 for part in parts]

        def run(count: int) -> None:
            call(self._repeat, count, words.ctypes, len(words))
            call(self.api.clFinish, self.handle)

        return fastest(run)

    def _create(self, name: str, *arguments: object) -> c_void_p:
        function, status = self.api[name], c_int()
        function.restype = c_void_p
        handle = function(*_widened(arguments), byref(status))
        if status.value:
            raise RuntimeError(f"{name} gave status {status.value}")
        return c_void_p(handle)

    def _list(self, function: Callable[..., int], *arguments: object) -> list[c_void_p]:
        handles = (c_void_p * 64)()
        function(*_widened((*arguments, len(handles))), handles, None)  # a failure finds none
        return [c_void_p(handle) for handle in handles if handle]

    def _text(self, device: c_void_p, key: int) -> str:
        text = ctypes.create_string_buffer(1024)
        call(self.api.clGetDeviceInfo, device, key, len(text), text, None)
        return text.value.decode().strip()
