"""A compiled kernel as data: all that a wrapper or a plan needs.

Its sizes and its calls' arguments are over these variables, which the caller provides:

| Variable | Meaning |
|---|---|
| `size{i}` | int64: the i-th size of `Node.ranges`, within its bounds |
| `{tensor}` | the address of the tensor's first element (CPU), or its `cl_mem` (OpenCL) |
| `{tensor}_stride{d}` | int64, in elements: strided tensors, every axis but the last |
| `{tensor}_offset` | int64, in elements: strided tensors on OpenCL, the first element's place |
| `{tensor}_{i}` | int64: element i, in row-major order, of a tensor that is `on_host` |
| `{tensor}_block` | A layer on OpenCL: where its tensor starts in its `cl_mem`, in blocks |
| `begin{i}`, `end{i}` | int64: the sub-window to run, along `window[i]`; never empty |
| `packed` | `packed_bytes` of packed weights |
| `scratch` | `scratch_bytes` that this call alone uses |
| `tables` | OpenCL: a `cl_mem` that holds `CompiledKernel.tables` |
| `texels` | OpenCL: an image of `packed`'s `cl_mem`, as `artifact.images` shapes it |
| `input_texels` | OpenCL: likewise, of the first input's |
| `scratch_offset` | int64, OpenCL: where the scratch starts in its `cl_mem`, in bytes |

`begin{i}` is a multiple of the axis's step. `end{i}` is one too, or the axis's extent.
The output must not be empty, though an input may be.

On a CPU, `packed` and `scratch` need 4-byte alignment, and are fastest with 64. On OpenCL every
`cl_mem` starts on a multiple of 16 bytes, `scratch_offset` is a multiple of 256, and kernels index
with 32-bit integers, so no buffer may reach 2^31 elements.
"""

from dataclasses import dataclass

from tilewright.artifact.sizes import Dim
from tilewright.ir.conditions import Precondition
from tilewright.ir.node import Config, Node


@dataclass(frozen=True)
class Argument:
    value: str | Dim
    """A variable's name, or a size."""
    is_pointer: bool
    """If not, it is an `int64_t` on a CPU and a `cl_int` on OpenCL."""


@dataclass(frozen=True)
class Call:
    """One call of a generated `void` function, or one launch of a one-dimensional NDRange."""

    symbol: str
    arguments: tuple[Argument, ...]
    groups: Dim = 1
    group_size: int = 1


@dataclass(frozen=True)
class WindowAxis:
    """An axis of the output along which the work can be split. It runs from 0 to `extent`."""

    name: str
    extent: Dim
    step: int


@dataclass(frozen=True)
class CompiledKernel:
    window: tuple[WindowAxis, ...]
    """One to four axes, outermost first. A layer on OpenCL has none, and always runs whole."""
    borders: dict[str, tuple[tuple[int, int], ...]]
    """For each input and axis, how far before and after it the operator reads logically."""
    preconditions: tuple[Precondition, ...]

    pack: tuple[Call, ...]
    """Fill `packed` from the weights, ignoring the window. Empty if there are no weights."""
    run: tuple[Call, ...]
    """Compute a sub-window, in this order, reading `packed` in place of the weights."""
    run_unpacked: tuple[Call, ...]
    """The same from the plain weights. If empty, do `pack` into the workspace, then `run`."""
    packed_bytes: Dim
    scratch_bytes: Dim

    code: bytes
    """An ELF object (CPU), or UTF-8 source (OpenCL). Every symbol has the requested prefix."""
    tables: bytes = b""
    """OpenCL: the constants that `run` and `run_unpacked` read, in whole words."""
    unpacked_when: Dim = 1
    """Of the run-time sizes. Where it fails, packing first is quicker than `run_unpacked`."""
    stack_bytes: int = 0
    """CPU: the largest frame of any function."""
    local_bytes: int = 0
    """OpenCL: the most local memory that any work-group needs."""
    packer: "CompiledKernel | None" = None
    """For constant weights: `pack` for this machine, to run at build time. This one has none."""

    def reads(self, image: str) -> bool:
        return any(
            argument.is_pointer and argument.value == image
            for call in (*self.run, *self.run_unpacked)
            for argument in call.arguments
        )


@dataclass(frozen=True)
class Kernel:
    """A node with its config and its code. Equal nodes share `compiled`."""

    node: Node
    config: Config
    origin: str
    """Where the config came from."""
    compiled: CompiledKernel
    note: str = ""
    """Anything more that the user should know about the config."""
