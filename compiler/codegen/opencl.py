"""Compiles TIR into OpenCL C."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from math import prod

import numpy as np
import tvm
import tvm_ffi
from tvm import tirx

from tilewright.artifact.dtypes import DTYPES
from tilewright.artifact.images import IMAGES
from tilewright.artifact.sizes import highest
from tilewright.codegen.addresses import share_addresses
from tilewright.codegen.bfloat16 import OPENCL_FUNCTIONS, without_bfloat16
from tilewright.codegen.division import cheapen_divisions, truncate_divisions
from tilewright.codegen.opencl_dots import DOT_FUNCTIONS
from tilewright.codegen.opencl_floats import FLOAT_FUNCTIONS
from tilewright.codegen.opencl_halves import HALF_FUNCTIONS, HALF_TYPES, with_portable_halves
from tilewright.codegen.opencl_integers import INTEGER_FUNCTIONS
from tilewright.codegen.ranges import INT_MAX, Ranges
from tilewright.ir import Node
from tilewright.schedules.opencl.backend import call
from tilewright.schedules.program import Function, Program

_DEVICE_KERNEL = 2  # TVM's calling convention for a function that a host launches

# The wrapper gives each image's width, or 0 if it has one dimension.
_TEXEL = """\
#ifndef {type}_WIDTH
#define {type}_WIDTH 1024
#endif
#if {type}_WIDTH
#define {type} read_only image2d_t
int4 read_{name}({type} image, uint i) {{
  return read_imagei(image, (int2)(i % {type}_WIDTH, i / {type}_WIDTH));
}}
#else
#define {type} read_only image1d_buffer_t
int4 read_{name}({type} image, int i) {{ return read_imagei(image, i); }}
#endif"""

_FUNCTIONS = DOT_FUNCTIONS | INTEGER_FUNCTIONS | FLOAT_FUNCTIONS | HALF_FUNCTIONS
_FUNCTIONS |= OPENCL_FUNCTIONS
_FUNCTIONS |= {f"read_{name}": _TEXEL.format(name=name, type=name.upper()) for name in IMAGES}
_CALL = re.compile(rf"\b({'|'.join(_FUNCTIONS)})(\d*)\(")


def with_cheap_indices(program: Program, node: Node) -> Program:
    """For GPUs on which index arithmetic is slow beside multiply-adds."""
    in_bytes = _has_small_buffers(node)

    def cheapened(function: Function) -> tirx.PrimFunc:
        ranges = Ranges(function, program.window)
        tir = share_addresses(ranges.decided(function.tir), ranges, in_bytes)
        tir = cheapen_divisions(tir, ranges)
        return _with_hidden_trip_counts(tir) if function.keeps_loops else tir

    done = {function.name: cheapened(function) for function in program.functions()}
    pack, run, run_unpacked = (
        tuple(replace(function, tir=done[function.name]) for function in functions)
        for functions in (program.pack, program.run, program.run_unpacked)
    )
    return replace(program, pack=pack, run=run, run_unpacked=run_unpacked)


def _with_hidden_trip_counts(function: tirx.PrimFunc) -> tirx.PrimFunc:
    """Mesa unrolls short loops until they spill, whatever a pragma says."""
    zero = call("int32", 1, "(int)get_num_groups", 1) - 1  # launches have one dimension

    def hidden(loop: tirx.For) -> tirx.Stmt:
        return tirx.For(loop.loop_var, loop.min, loop.extent + zero, loop.kind, loop.body)

    return function.with_body(tvm_ffi.structural_map(function.body, [(tirx.For, hidden)]))


def _has_small_buffers(node: Node) -> bool:
    """Whether all stay under 2^31 bytes. The scratch, packed weights and a model's arena must."""
    return not node.has_large_port and all(
        DTYPES[tensor.dtype].bytes == 1
        or (
            tensor.name not in node.strided
            and highest(prod(tensor.shape)) * DTYPES[tensor.dtype].bytes <= INT_MAX
        )
        for tensor in node.operator.tensors()
    )


def source(functions: Mapping[str, Function], tables: Mapping[str, np.ndarray]) -> str:
    kernels = "".join(_kernel(name, function) for name, function in functions.items())
    return "\n".join([*_definitions(kernels, tables), kernels])


def _kernel(name: str, function: Function) -> str:
    target = tvm.target.Target({"kind": "opencl"})
    attributes = {"target": target, "tirx.noalias": True, "calling_conv": _DEVICE_KERNEL}
    tir = truncate_divisions(without_bfloat16(function.tir))
    tir = tir.with_attr({"global_symbol": name, **attributes})
    module = tvm.IRModule({name: tir})
    text = tvm.get_global_func("target.build.opencl")(module, target).inspect_source()
    # TVM prints a prototype first, and has no way to state the size of the group, without which
    # a compiler may use too many registers to launch it.
    size = f"__attribute__((reqd_work_group_size({function.group_size}, 1, 1)))"
    # Its images need its own runtime.
    for image in IMAGES:
        text = text.replace(f"__global int* restrict {image}_", f"{image.upper()} {image}_")
    return f"{size}\n{with_portable_halves(text[text.rindex('__kernel ') :])}"


def _once(name: str, definition: str) -> str:
    """A model's kernels are joined into one program, in which only the first definition counts."""
    return f"#ifndef HAS_{name}\n#define HAS_{name}\n{definition}\n#endif"


def _with_lanes(definition: str, lanes: str) -> str:
    def items(found: re.Match[str]) -> str:
        suffixes = [f".s{lane:x}" for lane in range(int(lanes))] if lanes else [""]
        return ", ".join(found[1].replace(".s#", suffix) for suffix in suffixes)

    return re.sub(r"\[\[(.*?)\]\]", items, definition.replace("{n}", lanes))


def _called(code: str, known: set[str]) -> Iterator[str]:
    """Defines each function that the code calls, after those that it calls in turn."""
    for name, lanes in sorted(set(_CALL.findall(code))):
        if name + lanes not in known:
            known.add(name + lanes)
            definition = _with_lanes(_FUNCTIONS[name], lanes)
            yield from _called(definition, known)
            yield _once(name + lanes, definition)


def _definitions(kernels: str, tables: Mapping[str, np.ndarray]) -> Iterator[str]:
    """What the back end calls, since TIR cannot express it."""
    if "fast_half" in kernels:
        yield _once("fast_half", HALF_TYPES)
    yield from _called(kernels, set())
    for name, values in tables.items():
        words = ", ".join(f"{value.hex()}f" for value in values.tolist())
        array = f"__constant float all_{name}[] = {{{words}}};"
        yield _once(name, f"{array}\nfloat table_{name}(int i) {{ return all_{name}[i]; }}")
