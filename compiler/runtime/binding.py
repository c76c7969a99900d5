"""Opens a library's shared object, and declares the untyped part of its header."""

import shutil
from collections.abc import Callable
from itertools import count
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import cffi

from tilewright.artifact.abi import MAX_RANK
from tilewright.artifact.manifest import KernelRecord, Manifest, require_intact, shared_library
from tilewright.artifact.weights import mapped_weights
from tilewright.caches import temporary_folder
from tilewright.errors import Error
from tilewright.runtime.runner import Callee, Runner, Sizes
from tilewright.targets.platform import host_platform

_COMMON = """
const char *P_fingerprint(void);
const char *P_status_message(int status);
int P_supported(void);
"""
_CPU = """
const char *P_variant(void);
int P_threads_create(int count, void **threads);
void P_threads_destroy(void *threads);
int P_threads_default_count(void);
"""
_OPENCL = """
typedef struct { const char *folder; int outcome; } cache;
void P_release(void *program);
"""
_KERNELS = f"""
typedef struct {{ int64_t offset, strides[{MAX_RANK}]; }} layout;
typedef struct {{ void *data; layout *layout; }} operand;
/* An OpenCL library's call ends before workspace_bytes. */
typedef struct {{
  operand *operands; int64_t *sizes; void *packed, *workspace; size_t workspace_bytes;
}} call;
void *P_kernel_at(int index);
int P_packed_bytes(void *kernel, call *, size_t *bytes);
"""
_CPU_KERNELS = """
int P_workspace_bytes(void *kernel, call *, int threads, size_t *bytes);
int P_pack(void *kernel, call *, void *packed, size_t bytes);
int P_run(void *kernel, call *, void *window);
int P_run_parallel(void *kernel, call *, void *window, void *threads);
"""
_OPENCL_KERNELS = """
int P_workspace_bytes(void *kernel, call *, size_t *bytes);
int P_create_cached(void *kernel, void *context, void *device, cache *, void **program,
                    char *log, size_t bytes);
int P_pack(void *program, call *, void *packed, void *queue, uint32_t, void *wait, void *event);
int P_run(void *program, call *, void *window, void *queue, uint32_t, void *wait, void *event);
"""
_MODEL = """
/* An OpenCL library's call ends before arena_bytes, and one with no file before weights. */
typedef struct {
  int entry; int64_t *sizes; void **ports, *state, *arena; size_t arena_bytes; void *weights;
} call;
int P_weights_view(const void *data, size_t bytes, int check, void *weights);
"""
_CPU_MODEL = "size_t P_arena_bytes(int threads);"
_OPENCL_MODEL = """
size_t P_arena_bytes(void);
int P_create_cached({weights}void *context, void *device, cache *, void **program, char *log,
                    size_t bytes);
int P_run_status(void *arena, void *queue);
int P_call_status(call *, void *queue);
"""
_QUEUE = "void *queue, uint32_t, void *wait, void *event"


def _declarations(manifest: Manifest) -> str:
    is_opencl = manifest.target.gpu is not None
    common = _COMMON + (_OPENCL if is_opencl else _CPU)
    if not manifest.models:
        return common + _KERNELS + (_OPENCL_KERNELS if is_opencl else _CPU_KERNELS)
    weights = "void *weights, " * bool(manifest.weights_bytes)
    plain = "void **ports, void *arena, " + f"size_t bytes, {weights}" * (not is_opencl)
    call = f"{plain if manifest.is_plain else 'call *, '}int first, int end"
    run = f"void *program, {call}, {_QUEUE}" if is_opencl else f"{call}, void *threads"
    own = _OPENCL_MODEL.format(weights=weights) if is_opencl else _CPU_MODEL
    return f"{common}{_MODEL}{own}int P_run_layers({run});"


_loads = count()


def _new_spelling(path: Path) -> str:
    """dlopen answers a path that it has seen with the code that was there then, not what is now."""
    # Other systems see through a spelling, and Windows would keep a build from replacing the file.
    if host_platform().family != "linux":
        return shutil.copy(path, mkdtemp(dir=temporary_folder()))
    steps = "".join(".//" if bit == "1" else "./" for bit in f"{next(_loads):b}")
    return f"{path.parent}/{steps}{path.name}"


class Binding:
    """Keeps the shared object open for as long as it lives."""

    def __init__(self, folder: Path, manifest: Manifest, weights: Path) -> None:
        self._prefix, self.platform = f"{manifest.name}_", manifest.target.platform
        self.ffi: Any = cffi.FFI()  # the members of C structs have no static types
        self.ffi.cdef(_declarations(manifest).replace("P_", self._prefix))
        self.is_plain = manifest.is_plain
        path = folder / (name := shared_library(manifest))
        require_intact(folder, name)
        spelling = _new_spelling(path)
        try:
            self._library = self.ffi.dlopen(spelling)
            fingerprint = self.ffi.string(self.function("fingerprint")())
        except (OSError, AttributeError) as error:
            reason = str(error).split(".  Additionally")[0]  # the rest is about cffi's own search
            raise Error(reason.replace(spelling, str(path))) from None
        if fingerprint != manifest.fingerprint.encode():
            raise Error(f"{path} is not from the same build as its manifest; build it again")
        self.weights: list[object] = []
        """What functions take for the file of weights, if there is one."""
        if manifest.weights_bytes:
            self._mapped = self.ffi.from_buffer(mapped_weights(weights))
            self.weights.append(opened := self.ffi.new("void *[3]"))
            status = self.function("weights_view")(self._mapped, len(self._mapped), 0, opened)
            self.check(status, str(weights))

    def function(self, name: str) -> Callable[..., Any]:
        """A C function, named without the library's prefix. Calling it releases the GIL."""
        function: Callable[..., Any] = getattr(self._library, self._prefix + name)
        return function

    def has(self, name: str) -> bool:
        return hasattr(self._library, self._prefix + name)

    def message(self, status: int) -> str:
        return str(self.ffi.string(self.function("status_message")(status)), "utf-8")

    def check(self, status: int, subject: str) -> None:
        if status:
            raise Error(f"{subject}: {self.message(status)}")


class Call:
    """A C `call`, and the arrays that it points to."""

    def __init__(self, binding: Binding, tensor_count: int, sizes: Sizes) -> None:
        self._operands = binding.ffi.new("operand[]", tensor_count)
        self.operands = list(self._operands)
        self.sizes = binding.ffi.new("int64_t[]", sizes)
        self.struct = binding.ffi.new("call *", (self._operands, self.sizes))


class ModelArguments:
    """A model's C `call`, and the arrays that it points to."""

    def __init__(self, binding: Binding, callee: Callee, arena: object, arena_bytes: int) -> None:
        ffi, self._arena = binding.ffi, arena
        self.ports = ffi.new("void *[]", len(callee.record.tensors))
        self.sizes = ffi.new("int64_t[]", len(callee.record.sizes))
        members = callee.index, self.sizes, self.ports, ffi.NULL, arena, arena_bytes
        self.struct = ffi.new("call *", (*members, *binding.weights))
        plain = [self.ports, arena, *([arena_bytes, *binding.weights] if arena_bytes else [])]
        self.passed = plain if binding.is_plain else [self.struct]
        """What `run_layers` takes of them."""

    def set(self, sizes: Sizes, state: object) -> None:
        self.sizes[0 : len(sizes)] = sizes
        self.struct.state = state


class NativeRunner(Runner):
    """Runs in this process."""

    def __init__(self, binding: Binding, callee: Callee) -> None:
        self._binding, self._function, self._null = binding, binding.function, binding.ffi.NULL
        self._subject, self._record = callee.subject, callee.record
        self._callee = callee
        is_kernel = isinstance(callee.record, KernelRecord)
        self._kernel = binding.function("kernel_at")(callee.index) if is_kernel else None

    def _call(self, function: str, *arguments: object) -> None:
        self._binding.check(self._function(function)(*arguments), self._subject)

    def _bytes(self, function: str, call: Call, *arguments: object) -> int:
        answer = self._binding.ffi.new("size_t *")
        self._call(function, self._kernel, call.struct, *arguments, answer)
        return int(answer[0])

    def _packing_call(self, sizes: Sizes, weights: object) -> Call:
        names = [tensor.name for tensor in self._record.tensors]
        call = Call(self._binding, len(names), sizes)
        call.operands[names.index(str(self._record.weights))].data = weights
        return call
