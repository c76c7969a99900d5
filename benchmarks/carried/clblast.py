"""CLBlast's ways to run each operator. Its times leave out the bias and the activation."""

import ctypes
from collections.abc import Iterator
from ctypes import byref, c_char_p, c_size_t, c_void_p
from functools import partial
from math import prod
from typing import Any

import numpy as np
from cl import HERE, Call, Queue, call
from problem import Methods, Problem

_ROW_MAJOR, _PLAIN, _TRANSPOSED, _CORRELATION, _SINGLE = 101, 111, 112, 151, 32
_FROM_SIZE = {"direct": 1 << 20, "indirect": 1}  # the size at which GEMM starts to repack


class CLBlast:
    def __init__(self, device: str, version: str, tuning: dict[str, Any]) -> None:
        """Raises OSError if this version needs a newer C library than the machine has."""
        self._queue, self.name, self._is_tuned = Queue(device), f"CLBlast {version}", bool(tuning)
        self._library = ctypes.CDLL(str(HERE / f"clblast-{version}.so"))
        self._on_queue = byref(self._queue.handle)
        for kernel, found in tuning.items():
            self._override(kernel, found["parameters"])
        self.note = f"{self.name} has the better of shipped and tuned parameters" * self._is_tuned

    def gemm(self, problem: Problem) -> Methods:
        a, b = problem.matrices()
        for method, seconds, sums in self._products(a, b):
            yield method, seconds, partial(problem.finished, sums)

    def im2col(self, problem: Problem) -> Methods:
        """Its matrix is the transpose of ours, and it takes one image at a time."""
        image, geometry, (height, width) = _window(problem)
        columns = np.zeros((*image.shape[:2], *problem.keys["kernel"], height * width), np.float32)
        with self._queue.buffers(image, columns) as (source, result):
            seconds = self._queue.time(
                *(
                    self._unfold(geometry, source, i * image[0].size, result, i * columns[0].size)
                    for i in range(len(image))
                )
            )
            columns = self._queue.read(result, columns)
        order = (0, 4, 2, 3, 1) if problem.is_nhwc else (0, 4, 1, 2, 3)
        yield "Im2col", seconds, partial(columns.transpose, order)

    def conv2d(self, problem: Problem) -> Methods:
        image, geometry, plane = _window(problem)
        weights, queue = problem.to_nchw(problem.inputs[1]), self._queue
        filters, pixels, depth = len(weights), prod(plane), weights[0].size
        empty = np.zeros((len(image), filters, *plane), np.float32)

        def result(sums: np.ndarray) -> np.ndarray:
            return problem.from_nchw(problem.finished(sums, channels=1))

        with queue.buffers(image, weights, empty) as (x, w, y):
            arguments = *geometry, filters, len(image), x, 0, w, 0, y, 0, self._on_queue
            seconds = queue.time((self._library.CLBlastSconvgemm, *arguments))
            yield self._named("Convgemm"), seconds, partial(result, queue.read(y, empty))
        if depth == image.shape[1] and image.shape[2:] == plane:
            rows = image.transpose(0, 2, 3, 1).reshape(-1, depth)
            for method, seconds, sums in self._products(rows, weights.reshape(filters, depth).T):
                sums = sums.reshape(len(image), *plane, filters).transpose(0, 3, 1, 2)
                yield method, seconds, partial(result, sums)
            return
        columns = np.zeros((len(image), depth, pixels), np.float32)
        for route in self._routes():
            with queue.buffers(image, weights, columns, empty) as (x, w, c, y):
                unfolding = (
                    self._unfold(geometry, x, i * image[0].size, c, i * columns[0].size)
                    for i in range(len(image))
                )
                sides = w, 0, depth, 0, c, 0, pixels, depth * pixels, y, 0, pixels, filters * pixels
                product = self._batched(_PLAIN, (filters, pixels, depth), sides, len(image))
                seconds = queue.time(*unfolding, product)
                yield f"Im2col and {route}", seconds, partial(result, queue.read(y, empty))

    def _products(self, a: np.ndarray, b: np.ndarray) -> Iterator[tuple[str, float, np.ndarray]]:
        """With B stored either way, and the temporary buffer made beforehand."""
        queue, library, (m, k), n = self._queue, self._library, a.shape[-2:], b.shape[-1]
        empty = np.zeros((*a.shape[:-1], n), np.float32)
        for way, flag, stored in (
            ("plain", _PLAIN, b),
            ("transposed", _TRANSPOSED, b.swapaxes(-1, -2)),
        ):
            shape, pitch = (_ROW_MAJOR, _PLAIN, flag, m, n, k), stored.shape[-1]
            for route in self._routes():
                needed = c_size_t()
                asked = 0, k, 0, pitch, 0, n, self._on_queue, byref(needed)
                call(library.CLBlastSGemmTempBufferSize, *shape, *asked)
                with queue.buffers(a, stored, empty, np.zeros(needed.value + 1, np.uint8)) as made:
                    x, w, y, temporary = made
                    if a.ndim == 3:
                        sides = x, 0, k, m * k, w, 0, pitch, n * k, y, 0, n, m * n
                        product = self._batched(flag, (m, n, k), sides, len(a))
                    else:
                        sides = x, 0, k, w, 0, pitch, y, 0, n, self._on_queue, 0, temporary
                        product = library.CLBlastSgemmWithTempBuffer, *shape, *sides
                    yield f"{route}, B {way}", queue.time(product), queue.read(y, empty)
            if empty.size == n:
                with queue.buffers(a, stored, empty) as (x, w, y):
                    matrix = _ROW_MAJOR, _PLAIN + _TRANSPOSED - flag, *stored.shape, w, 0, pitch
                    product = library.CLBlastSgemv, *matrix, x, 0, 1, y, 0, 1, self._on_queue
                    yield f"Gemv, B {way}", queue.time(product), queue.read(y, empty)

    def _routes(self) -> Iterator[str]:
        """Tuned, each case has the better of GEMM's two kernels, which no threshold could beat."""
        for route, size in _FROM_SIZE.items() if self._is_tuned else ():
            self._override("GemmRoutine", {"XGEMM_MIN_INDIRECT_SIZE": size})
            yield self._named(f"{route} Gemm")
        if not self._is_tuned:
            yield "Gemm"

    def _named(self, method: str) -> str:
        return f"tuned {method}" if self._is_tuned else method

    def _batched(self, flag: int, sizes: tuple[int, ...], sides: Call, count: int) -> Call:
        function = self._library.CLBlastSgemmStridedBatched
        return function, _ROW_MAJOR, _PLAIN, flag, *sizes, *sides, count, self._on_queue

    def _unfold(self, geometry: Call, *places: c_void_p | int) -> Call:
        return self._library.CLBlastSim2col, *geometry, *places, self._on_queue

    def _override(self, kernel: str, parameters: dict[str, int]) -> None:
        count = len(parameters)
        names = (c_char_p * count)(*(name.encode() for name in parameters))
        arguments = kernel.encode(), _SINGLE, count, names, (c_size_t * count)(*parameters.values())
        call(self._library.CLBlastOverrideParameters, self._queue.device, *arguments)


def _window(problem: Problem) -> tuple[np.ndarray, Call, tuple[int, int]]:
    """The image, the arguments that describe it and the window, and the output's plane."""
    (image, padding), keys = problem.image(), problem.keys
    window = keys["kernel"], padding, keys["stride"], keys["dilation"]
    height, width = (
        (extent + 2 * pad - (kernel - 1) * dilation - 1) // stride + 1
        for extent, kernel, pad, stride, dilation in zip(image.shape[2:], *window, strict=True)
    )
    geometry = _CORRELATION, *image.shape[1:], *(size for pair in window for size in pair)
    return image, geometry, (height, width)
