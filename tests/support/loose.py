"""Makes a kernel meet the worst that its language allows.

`loosen_floats` rewrites OpenCL C, and `on_loose_device` runs that under PoCL as on a GPU that is
3 ulp off in each quotient and 4 in each root, flushes denormals, also of halves, and fuses products
across statements. `saturate_overflows` gives signed overflow, which is undefined, a wrong result.
"""

import os
import pickle
import re
import subprocess
import sys
from dataclasses import replace

import tvm_ffi
from tvm import tirx

from tilewright.codegen import opencl, parallel
from tilewright.measure.devices.device import Device
from tilewright.schedules.builder.backend import broadcast, element_type, lane_count, vector_type
from tilewright.schedules.builder.ir_builder import IRBuilder

DIRECTIONS = (1, -1)
"""Errors away from zero, and towards it."""

_OVERLOADS = """
__attribute__((overloadable)) int{n} moved(int{n} x, int ulps) { return x; }
__attribute__((overloadable)) uint{n} moved(uint{n} x, int ulps) { return x; }
__attribute__((overloadable)) long{n} moved(long{n} x, int ulps) { return x; }
__attribute__((overloadable)) float{n} moved(float{n} x, int ulps) {
  float{n} y = as_float{n}(as_int{n}(x) + ulps * DIRECTION);
  return isnormal(x) && isnormal(y) ? y : x;
}
__attribute__((overloadable)) float{n} flushed_half(float{n} x) {
  return fabs(x) < 0x1p-14f ? copysign((float{n})0.0f, x) : x;
}
"""
_PRELUDE = f"""
#ifndef LOOSE
#define LOOSE
#undef ROUNDS_DIVISION
#undef KEEPS_DENORMALS
#define __EMBEDDED_PROFILE__ 1
#pragma clang fp contract(fast)
{"".join(_OVERLOADS.replace("{n}", n) for n in ("", "2", "3", "4", "8", "16"))}
#endif
"""
_TOKEN = re.compile(r"\w*\(|\)| / |[^\w() ]+|\w+| ")

_CALLER = """
import pickle, sys, tilewright
folder, calls = pickle.load(sys.stdin.buffer)
library = tilewright.load(folder)
results = [library[name](*arrays) for name, arrays in calls]
pickle.dump(results, sys.stdout.buffer)
"""


def _loosened(code):
    """Every division must stand alone in parentheses, as TVM prints it."""
    groups = [[""]]
    for token in _TOKEN.findall(code):
        if token.endswith("("):
            groups.append([token])
        elif token != ")":
            groups[-1].append(token)
        else:
            opening, *tokens = groups.pop()
            inner = "".join(tokens)
            inner = f"moved({inner}, 3)" if " / " in tokens else inner
            text = f"{opening}{inner})"
            if opening == "sqrt(":
                text = f"moved({text}, 4)"
            elif opening.startswith("vload_half"):
                text = f"flushed_half({text})"
            elif opening.startswith("vstore_half"):
                text = f"{opening}flushed_half({inner.replace(',', '),', 1)})"
            groups[-1].append(text)
    (tokens,) = groups
    assert " / " not in tokens
    return "".join(tokens)


def loosen_floats(monkeypatch):
    source = opencl.source
    monkeypatch.setattr(parallel, "_KERNELS_PER_WORKER", sys.maxsize)  # a worker would lack this
    monkeypatch.setattr(opencl, "source", lambda *given: _PRELUDE + _loosened(source(*given)))


def _flags(direction):
    return f"-cl-denorms-are-zero -DDIRECTION={direction}"


def loose_device(direction):
    """For `measure`."""
    return Device(("env", f"POCL_EXTRA_BUILD_FLAGS={_flags(direction)}"))


def on_loose_device(folder, calls, direction):
    """The result of each pair of a kernel's name and its arguments.

    PoCL reads its flags once, so this takes a process.
    """
    assert {_PRELUDE in path.read_text() for path in folder.glob("src/*.cl")} == {True}
    environment = os.environ | {"POCL_EXTRA_BUILD_FLAGS": _flags(direction)}
    command, given = [sys.executable, "-c", _CALLER], pickle.dumps((folder, calls))
    done = subprocess.run(command, input=given, stdout=subprocess.PIPE, env=environment, check=True)
    return pickle.loads(done.stdout)


def _saturated(node):
    if element_type(node) != "int32":
        return node
    lanes = lane_count(node)
    wide = type(node)(*(tirx.Cast(vector_type("int64", lanes), x) for x in (node.a, node.b)))
    low, high = (broadcast(tirx.const(end, "int64"), lanes) for end in (-(2**31), 2**31 - 1))
    return tirx.Cast(vector_type("int32", lanes), tirx.Min(tirx.Max(wide, low), high))


def saturate_overflows(monkeypatch):
    """On every target, in each int32 operation that promises not to overflow."""
    finish, callbacks = (
        IRBuilder.function,
        [(op, _saturated) for op in (tirx.Add, tirx.Sub, tirx.Mul)],
    )

    def function(*arguments, **keys):
        made = finish(*arguments, **keys)
        body = tvm_ffi.structural_map(made.tir.body, callbacks)
        return replace(made, tir=made.tir.with_body(body))

    monkeypatch.setattr(IRBuilder, "function", function)
