"""The OpenCL device that Python calls run on."""

import os
from functools import cache
from typing import Any

import cffi
import numpy as np

from tilewright.caches import cache_variables
from tilewright.errors import Error
from tilewright.targets.platform import Platform

_ffi = cffi.FFI()
_DECLARATIONS = """
int clGetPlatformIDs(uint32_t room, void **platforms, uint32_t *count);
int clGetDeviceIDs(void *platform, uint64_t type, uint32_t room, void **devices, uint32_t *count);
void *clCreateContext(void *properties, uint32_t count, void **devices, void *, void *, int *error);
void *clCreateCommandQueue(void *context, void *device, uint64_t properties, int *error);
void *clCreateBuffer(void *context, uint64_t flags, size_t bytes, void *host, int *error);
int clReleaseMemObject(void *buffer);
int clEnqueueReadBuffer(void *queue, void *buffer, uint32_t blocking, size_t offset, size_t bytes,
                        void *host, uint32_t wait_count, void *wait_list, void *event);
int clEnqueueWriteBuffer(void *queue, void *buffer, uint32_t blocking, size_t offset, size_t bytes,
                         void *host, uint32_t wait_count, void *wait_list, void *event);
"""
_GPU, _ACCELERATOR, _CPU = 4, 8, 2
_READ_WRITE, _COPY_HOST_PTR = 1, 32
_MAX_PLATFORMS = 64


class Device:
    """A context and an in-order queue on a GPU, else an accelerator, else a CPU."""

    def __init__(self, platform: Platform) -> None:
        os.environ.update(cache_variables())
        self._cl = _open_opencl(platform)
        found = self._find()
        self.id = found[0]
        self.context = self._create("clCreateContext", _ffi.NULL, 1, found, _ffi.NULL, _ffi.NULL)
        self.queue = self._create("clCreateCommandQueue", self.context, self.id, 0)

    def _find(self) -> cffi.FFI.CData:
        platforms, count = _ffi.new("void *[]", _MAX_PLATFORMS), _ffi.new("uint32_t *")
        device = _ffi.new("void **")
        if self._cl.clGetPlatformIDs(_MAX_PLATFORMS, platforms, count) == 0:
            for kind in (_GPU, _ACCELERATOR, _CPU):
                for platform in list(platforms)[: count[0]]:
                    if self._cl.clGetDeviceIDs(platform, kind, 1, device, _ffi.NULL) == 0:
                        return device
        raise Error("OpenCL has no device: install your GPU's driver, or PoCL (pocl-opencl-icd)")

    def _create(self, function: str, *arguments: object) -> cffi.FFI.CData:
        error = _ffi.new("int *")
        made: cffi.FFI.CData = getattr(self._cl, function)(*arguments, error)
        _check(function, error[0])
        return made

    def allocate(self, size: int, contents: np.ndarray | None = None) -> cffi.FFI.CData:
        """A buffer, which is released with the last reference to it. NULL if `size` is 0."""
        if size == 0:
            return _ffi.NULL
        flags = _READ_WRITE if contents is None else _READ_WRITE | _COPY_HOST_PTR
        host = _ffi.NULL if contents is None else _ffi.from_buffer(_bytes(contents))
        buffer = self._create("clCreateBuffer", self.context, flags, size, host)
        return _ffi.gc(buffer, self._cl.clReleaseMemObject)

    def upload(self, array: np.ndarray) -> cffi.FFI.CData:
        return self.allocate(array.nbytes, np.ascontiguousarray(array))

    def write(self, buffer: cffi.FFI.CData, array: np.ndarray, offset: int = 0) -> None:
        self._copy("clEnqueueWriteBuffer", buffer, offset, np.ascontiguousarray(array))

    def download(self, buffer: cffi.FFI.CData, out: np.ndarray, offset: int = 0) -> None:
        dense = out if out.flags.c_contiguous else np.empty(out.shape, out.dtype)
        self._copy("clEnqueueReadBuffer", buffer, offset, dense)
        if dense is not out:
            out[...] = dense

    def _copy(self, function: str, buffer: cffi.FFI.CData, offset: int, dense: np.ndarray) -> None:
        """Waits for it, and so for all that was enqueued before."""
        if not dense.size:
            return
        host, null, copy = _ffi.from_buffer(_bytes(dense)), _ffi.NULL, getattr(self._cl, function)
        _check(function, copy(self.queue, buffer, 1, offset, dense.nbytes, host, 0, null, null))


@cache
def default_device(platform: Platform) -> Device:
    return Device(platform)


def _open_opencl(platform: Platform) -> Any:  # noqa: ANN401
    """The OpenCL that the library's own loader finds, since handles pass between the two."""
    _ffi.cdef(_DECLARATIONS, override=True)
    for name in (None, *platform.opencl_libraries, *platform.opencl_drivers):
        try:
            library = _ffi.dlopen(name)
        except OSError:
            continue
        if hasattr(library, "clGetPlatformIDs"):
            return library
    raise Error("OpenCL is not installed: install your GPU's driver, or PoCL (pocl-opencl-icd)")


def _bytes(dense: np.ndarray) -> memoryview:
    """A memoryview cannot have every element type."""
    return dense.reshape(-1).view(np.uint8).data


def _check(function: str, status: int) -> None:
    if status:
        raise Error(f"OpenCL's {function} failed with error {status}")
