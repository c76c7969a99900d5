"""Decides everything that the templates say about a spec's kernels."""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, cycle
from math import prod
from typing import NamedTuple

import numpy as np

from tilewright.artifact.abi import FIRST_REQUIREMENT
from tilewright.artifact.dtypes import DTYPES
from tilewright.artifact.images import INPUT_TEXELS, TEXELS, ImageShape
from tilewright.artifact.size_text import c_text
from tilewright.artifact.sizes import Symbolic, greater, highest, ranges_of, replaced
from tilewright.artifact.tensors import TensorType
from tilewright.emit.names import c_types, kernel_identifiers, name_sizes, size_fields
from tilewright.emit.variant import Contents, Variant, code_hash
from tilewright.errors import Error
from tilewright.ir import Dim
from tilewright.ir.conditions import Precondition
from tilewright.ir.dim import known
from tilewright.ir.fields import MAX_SIZE
from tilewright.ir.kernel import Call, Kernel
from tilewright.ir.node import input_image

_MAX_LITERAL = 4095  # the longest string that a C99 compiler must accept
_SUMMARY_ITEMS = 8  # a longer list, such as per-channel scales, is left to the manifest


def kernel_contents(library: str, variants: Sequence[Variant]) -> Contents:
    opencl = variants[0].target.gpu is not None
    identifiers = kernel_identifiers(kernel.node.name for kernel in variants[0].kernels)
    every = [kernel for variant in variants for kernel in variant.kernels]
    owners: dict[bytes, int] = {}
    wrappers = [
        Wrapper(kernel, library, identifier, i, owners.setdefault(kernel.compiled.code, i), opencl)
        for i, (kernel, identifier) in enumerate(zip(every, cycle(identifiers)))
    ]
    messages = [check.message for kernel in every for check in kernel.compiled.preconditions]
    if any(wrapper.output_count > 1 for wrapper in wrappers):
        messages.append("either all of a kernel's outputs must be empty, or none")
    values = {
        "kernels": wrappers[: len(identifiers)],
        "descriptors": wrappers,
        "max_outputs": max((wrapper.output_count for wrapper in wrappers), default=1),
        "requirements": list(dict.fromkeys(messages)),
        "first_requirement": FIRST_REQUIREMENT,
        "has_images": any(any(wrapper.images) for wrapper in wrappers),
    }
    return Contents(
        "kernel",
        values,
        code_hash([*owners, *(kernel.compiled.tables for kernel in every)]),
        objects=[] if opencl else list(owners),
        listings={k.identifier: k.compiled.code for k in wrappers if opencl},
    )


class Axis(NamedTuple):
    """The members of the C struct `axis`."""

    formula: str
    fixed: int
    border_before: int
    border_after: int


@dataclass(frozen=True)
class Tensor:
    name: str
    dtype: str
    c_type: str
    pointer_type: str
    element_bytes: int
    is_strided: bool
    is_on_host: bool
    runtime_rank: int
    fixed_elements: int
    axes: tuple[Axis, ...]
    summary: str


@dataclass(frozen=True)
class Body:
    """A C function's calls, after the declarations of the variables that it uses."""

    declarations: list[str]
    calls: tuple[Call, ...] = ()


class Wrapper:
    def __init__(
        self, kernel: Kernel, library: str, identifier: str, index: int, owner: int, opencl: bool
    ) -> None:
        """`owner` is the index of the first kernel that has the same compiled code."""
        self._node, self._operator = kernel.node, kernel.node.operator
        self._library, self._opencl = library, opencl
        self.identifier, self.index, self.owner = identifier, index, owner
        self.name, self.op = kernel.node.name, self._operator.op
        self.weights = self._operator.weights
        self.prefix = f"{library}_{identifier}"
        self.compiled = compiled = kernel.compiled

        self.size_names = self._operator.size_names()
        self._types = self._operator.tensors()
        self.output_count = len(self._operator.outputs())
        names = [tensor.name for tensor in self._types]
        members = {*names, *(f"{name}_layout" for name in names)}
        self.size_fields = size_fields(
            self.size_names, members | {"packed", "workspace", "workspace_bytes"}
        )
        self.weights_index = names.index(self.weights) if self.weights else -1
        self.settings = self._operator.settings()
        self.formulas: dict[str, str] = {}
        """The function for the C of each run-time extent."""
        self.tensors = [self._tensor(tensor) for tensor in self._types]

        self.packed_bytes = Body(self._declare([compiled.packed_bytes]))
        self.weight_checks, self.size_checks, self.other_checks = self._checks()
        self.admit = Body(self._declare(c.condition for c in self.weight_checks + self.size_checks))
        conditions = [check.condition for check in self.other_checks]
        extents = [axis.extent for axis in compiled.window]
        self.reads_plain_weights = compiled.unpacked_when if compiled.run_unpacked else 0
        needs = compiled.scratch_bytes, self.reads_plain_weights
        self.plan = Body(self._declare([*conditions, *extents, *needs]))
        # Only the tuner's trial of a layer reads its input as an image.
        self.images = [
            compiled.reads(TEXELS) and ImageShape.over(known(compiled.packed_bytes)),
            compiled.reads(INPUT_TEXELS) and input_image(self._node),
        ]
        self.image_arguments = {
            TEXELS: "{kImage, packed, kOfWeights}",
            INPUT_TEXELS: "{kImage, (cl_mem)call->operands[0].data, kOfInput}",
        }
        self.pack = self._body(compiled.pack)
        self.run = self._body(compiled.run)
        self.run_unpacked = self._body(compiled.run_unpacked)
        self._calls = (*compiled.pack, *compiled.run, *compiled.run_unpacked)

    def _tensor(self, tensor: TensorType) -> Tensor:
        is_strided = tensor.name in self._node.strided
        elements = prod(size if isinstance(size, int) else 1 for size in tensor.shape)
        borders = self.compiled.borders.get(tensor.name) or ((0, 0),) * len(tensor.shape)
        axes = tuple(map(self._axis, tensor.shape, borders))
        is_output = tensor in self._types[-self.output_count :]
        is_buffer = self._opencl and not tensor.on_host
        c_type, pointer_type = c_types(self._library, tensor.dtype, is_output, is_buffer)
        order = f": {self.settings[tensor.name].order}" if tensor.on_host else ""
        return Tensor(
            name=tensor.name,
            dtype=tensor.dtype,
            c_type=c_type,
            pointer_type=pointer_type,
            element_bytes=DTYPES[tensor.dtype].bytes,
            is_strided=is_strided,
            is_on_host=tensor.on_host,
            runtime_rank=max((d + 1 for d, axis in enumerate(axes) if not axis.fixed), default=0),
            fixed_elements=elements,
            axes=axes,
            summary=f"{tensor.dtype} {tensor.shape_text}{order}",
        )

    def _axis(self, size: Dim, border: tuple[int, int]) -> Axis:
        if isinstance(size, int):
            return Axis("NULL", size, *border)
        capped = {
            n: Symbolic.named(n, (0, min(high, MAX_SIZE))) for n, (_, high) in size.ranges.items()
        }
        if highest(replaced(size, capped)) >= 2**63:
            raise Error(
                f"kernel {self.name!r}: {size} could overflow 64 bits; give its sizes ranges"
            )
        text = c_text(greater(size, 0), lambda name: f"sizes[{self.size_names.index(name)}]")
        return Axis(
            self.formulas.setdefault(text, f"extent{self.index}f{len(self.formulas)}"), 0, *border
        )

    def _checks(self) -> tuple[list[Precondition], ...]:
        """What the weights' sizes alone must meet, what all the sizes must, and the rest."""
        shapes = (tensor.shape for tensor in self._types if tensor.name == self.weights)
        numbered = {name: f"size{i}" for i, name in enumerate(self.size_names)}
        packed = {numbered[name] for name in ranges_of(chain(*shapes))}
        groups: tuple[list[Precondition], ...] = [], [], []
        for check in self.compiled.preconditions:
            names = ranges_of([check.condition]).keys()
            kind = 0 if names <= packed else 1 if names <= {*numbered.values()} else 2
            groups[kind].append(check)
        return groups

    @cached_property
    def _variables(self) -> dict[str, str]:
        """The declaration of each variable that `ir.kernel` promises."""
        integers = {f"size{i}": f"call->sizes[{i}]" for i in range(len(self.size_names))}
        pointers = {}
        for i, tensor in enumerate(self.tensors):
            name, data = tensor.name, f"call->operands[{i}].data"
            offset = f"offsetOf(&call->operands[{i}])"
            if self._opencl:
                pointers[name] = f"const cl_mem {name} = (cl_mem){data}"
            else:
                first = f"(const {tensor.c_type} *){data} + {offset}" if tensor.is_strided else data
                pointers[name] = f"const {tensor.c_type} *{name} = {first}"
            if tensor.is_strided:
                integers[f"{name}_offset"] = offset
                for d in range(len(tensor.axes) - 1):
                    integers[f"{name}_stride{d}"] = f"strideOf(tensors{self.index}, call, {i}, {d})"
            if tensor.is_on_host:
                for j in range(tensor.fixed_elements):
                    integers[f"{name}_{j}"] = f"((const int32_t *){data})[{j}]"
        for i in range(len(self.compiled.window)):
            integers |= {f"begin{i}": f"axes[{i}].start", f"end{i}": f"axes[{i}].end"}
        return {n: f"const int64_t {n} = {value}" for n, value in integers.items()} | pointers

    def _declare(self, expressions: Iterable[str | Dim]) -> list[str]:
        used = set(re.findall(r"\w+", " ".join(map(str, expressions))))
        return [declaration for name, declaration in self._variables.items() if name in used]

    def _body(self, calls: tuple[Call, ...]) -> Body:
        values = (argument.value for call in calls for argument in call.arguments)
        return Body(self._declare(chain(values, (call.groups for call in calls))), calls)

    @property
    def summary(self) -> str:
        keys = self._operator.given_keys()
        keys |= self._operator.model_dump(mode="json", include={"layout"})
        return ", ".join(f"{key} = {_brief(value)}" for key, value in keys.items())

    @property
    def window_summary(self) -> str:
        return "; ".join(
            f"{axis.name} to {name_sizes(axis.extent, self.size_names)}, step {axis.step}"
            for axis in self.compiled.window
        )

    @property
    def prototypes(self) -> dict[str, list[str]]:
        return {
            call.symbol: ["const void *" if a.is_pointer else "int64_t" for a in call.arguments]
            for call in self._calls
        }

    @property
    def stack_bytes(self) -> int:
        """The wrappers' deepest frames take under 2 KB, besides their copies of the arguments."""
        return self.compiled.stack_bytes + 2048 + 32 * len(self.tensors)

    @property
    def depth(self) -> int:
        """The multiply-adds for each element of the last output."""
        sizes = self._sample_sizes
        return self._operator.multiply_adds(sizes) // prod(self._types[-1].resolve(sizes))

    @property
    def code_hash(self) -> str:
        return code_hash([self.compiled.code])

    @cached_property
    def functions(self) -> list[tuple[str, int]]:
        return list(dict.fromkeys((call.symbol, call.group_size) for call in self._calls))

    @property
    def group_size(self) -> int:
        return max(call.group_size for call in self._calls)

    @cached_property
    def source_pieces(self) -> list[list[str]]:
        """The OpenCL source's lines, in groups that each fit one string literal."""
        pieces: list[list[str]] = []
        room = 0
        for line in re.findall(r".{1,1000}\n?|\n", self.compiled.code.decode()):
            if len(line.encode()) > room:
                pieces.append([])
                room = _MAX_LITERAL
            pieces[-1].append(line)
            room -= len(line.encode())
        return pieces

    @property
    def table_words(self) -> list[str]:
        return [f"0x{word:x}" for word in np.frombuffer(self.compiled.tables, "<u4").tolist()]

    @cached_property
    def _sample_sizes(self) -> dict[str, int]:
        return self._operator.sample_sizes(2)

    @property
    def example_sizes(self) -> dict[str, int]:
        values = (self._sample_sizes[name] for name in self.size_names)
        return dict(zip(self.size_fields, values, strict=True))

    @cached_property
    def example_shapes(self) -> dict[str, tuple[int, ...]]:
        return {tensor.name: tensor.resolve(self._sample_sizes) for tensor in self._types}


def _brief(value: object) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {_brief(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list) and len(value) > _SUMMARY_ITEMS:
        return f"[{len(value)} values]"
    return json.dumps(value)
