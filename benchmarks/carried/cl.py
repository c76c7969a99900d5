"""As much of OpenCL as the peers need, through ctypes."""

import ctypes
from collections.abc import Callable
from ctypes import byref, c_char_p, c_int, c_size_t, c_void_p
from math import ceil
from pathlib import Path
from time import perf_counter

import numpy as np

HERE = Path(__file__).absolute().parent
SAMPLES, SAMPLE_SECONDS, CASE_SECONDS = 15, 0.01, 3.0

_ALL_TYPES, _DEVICE_NAME, _DRIVER_VERSION = 0xFFFFFFFF, 0x102B, 0x102D
_READ_WRITE, _COPY_HOST_PTR = 1, 32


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
        self.loops = ctypes.CDLL(str(HERE / "repeat.so"))
        self._device = next(
            device
            for platform in self._list(self.api.clGetPlatformIDs)
            for device in self._list(self.api.clGetDeviceIDs, platform, _ALL_TYPES)
            if self._text(device, _DEVICE_NAME) == name
        )
        self.driver = self._text(self._device, _DRIVER_VERSION)
        self._context = self._create("clCreateContext", None, 1, byref(self._device), None, None)
        self.handle = self._create("clCreateCommandQueue", self._context, self._device, 0)

    def buffer(self, array: np.ndarray) -> c_void_p:
        flags, array = _READ_WRITE | _COPY_HOST_PTR, np.ascontiguousarray(array)
        return self._create("clCreateBuffer", self._context, flags, array.nbytes, array.ctypes)

    def read(self, buffer: c_void_p, like: np.ndarray) -> np.ndarray:
        array = np.empty(like.shape, like.dtype)
        place = buffer, 1, 0, array.nbytes, array.ctypes
        call(self.api.clEnqueueReadBuffer, self.handle, *place, 0, None, None)
        return array

    def release(self, *buffers: c_void_p) -> None:
        for buffer in buffers:
            call(self.api.clReleaseMemObject, buffer)

    def kernel(self, source: str, name: str, *buffers: c_void_p) -> c_void_p:
        text = byref(c_char_p(source.encode()))
        program = self._create("clCreateProgramWithSource", self._context, 1, text, None)
        call(self.api.clBuildProgram, program, 1, byref(self._device), b"", None, None)
        kernel = self._create("clCreateKernel", program, name.encode())
        for index, buffer in enumerate(buffers):
            call(self.api.clSetKernelArg, kernel, index, ctypes.sizeof(buffer), byref(buffer))
        return kernel

    def time(self, loop: str, function: object, *arguments: object) -> float:
        """Times one of repeat.c's loops."""

        def run(count: int) -> None:
            call(self.loops[loop], count, function, self.handle, *arguments)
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
