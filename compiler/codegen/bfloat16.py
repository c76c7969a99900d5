"""Takes bfloat16 out of TIR, since TVM's code generators lack it.

Schedules only move it, convert it, and pass it to intrinsics. Each conversion becomes a call of
`from_bfloat{n}` or `to_bfloat{n}`, and the type becomes uint16.
"""

import re
from collections.abc import Iterable

import numpy as np
import tvm_ffi
from tvm import ir, tirx

from tilewright.schedules.builder.backend import SCALABLE, element_type, lane_count, vector_type
from tilewright.targets import Cpu

_TYPE = '"dtype":"bfloat16'

# Adding just under a half, and the last bit that is kept, rounds to nearest even. That could carry
# a NaN into another number, so those are cut off and made quiet instead.
OPENCL_FUNCTIONS = {
    "from_bfloat": """\
float{n} from_bfloat{n}(ushort{n} x) { return as_float{n}(convert_uint{n}(x) << 16); }""",
    "to_bfloat": """\
ushort{n} to_bfloat{n}(float{n} x) {
  uint{n} bits = as_uint{n}(x), rounded = bits + 0x7fff + (bits >> 16 & 1);
  return convert_ushort{n}(((bits & 0x7fffffff) > 0x7f800000 ? bits | 0x400000 : rounded) >> 16);
}""",
}

# In LLVM's IR, `[type]` stands for a vector of the function's length, and `[number]` for a splat.
_WIDENING = """define [float] @NAME([i16] %x) {
%wide = zext [i16] %x to [i32]
%bits = shl [i32] %wide, [16]
%y = bitcast [i32] %bits to [float]
ret [float] %y }"""
_ROUNDING = """define [i16] @NAME([float] %x) {
%bits = bitcast [float] %x to [i32]
%kept = lshr [i32] %bits, [16]
%last = and [i32] %kept, [1]
%half = add [i32] %last, [32767]
%rounded = add [i32] %bits, %half
%quiet = or [i32] %bits, [4194304]
%is_nan = fcmp uno [float] %x, %x
%chosen = select [i1] %is_nan, [i32] %quiet, [i32] %rounded
%high = lshr [i32] %chosen, [16]
%y = trunc [i32] %high to [i16]
ret [i16] %y }"""
_BFCVT = """define [i16] @NAME([float] %x) {
%rounded = fptrunc [float] %x to [bfloat]
%y = bitcast [bfloat] %rounded to [i16]
ret [i16] %y }"""
_NEON_PRODUCTS = """define [float] @NAME([float] %total, <8 x i16> %a, <8 x i16> %b) {
%x = bitcast <8 x i16> %a to <8 x bfloat>
%y = bitcast <8 x i16> %b to <8 x bfloat>
%sum = call [float] @llvm.aarch64.neon.STEM([float] %total, <8 x bfloat> %x, <8 x bfloat> %y)
ret [float] %sum }"""
_CALL = re.compile(r'"(from_bfloat|to_bfloat|bfdot|bfmmla)(\d*)"')


def without_bfloat16(function: tirx.PrimFunc) -> tirx.PrimFunc:
    if _TYPE not in ir.save_json(function):
        return function
    callbacks = [(tirx.Cast, _converted), (tirx.FloatImm, _as_bits)]
    function = function.with_body(tvm_ffi.structural_map(function.body, callbacks, order="pre"))
    # The type is also that of variables, buffers and pointers, which no rewriting of TVM's reaches.
    return ir.load_json(ir.save_json(function).replace(_TYPE, '"dtype":"uint16'))


def _converted(cast: tirx.Cast) -> ir.Expr:
    value, dtype, lanes = cast.value, element_type(cast), lane_count(cast)
    if "bfloat16" not in (dtype, element_type(value)):
        return cast
    wide, suffix = vector_type("float32", lanes), str(lanes) * (lanes > 1)
    if element_type(value) == "bfloat16":
        value = tirx.call_pure_extern(wide, f"from_bfloat{suffix}", value)
    if dtype == "bfloat16":
        return tirx.call_pure_extern(cast.ty, f"to_bfloat{suffix}", value.astype(wide))
    return value.astype(cast.ty)


def _as_bits(constant: tirx.FloatImm) -> ir.Expr:
    if element_type(constant) != "bfloat16":
        return constant
    return tirx.const(np.array(constant.value, "bfloat16").view(np.uint16).item(), "uint16")


def llvm_functions(functions: Iterable[tirx.PrimFunc], cpu: Cpu) -> str:
    """Defines those that are called, for LLVM to inline."""
    calls = {call for function in functions for call in _CALL.findall(ir.save_json(function))}
    rounding = _BFCVT if "bf16" in cpu.features else _ROUNDING
    texts = {"from_bfloat": _WIDENING, "to_bfloat": rounding}
    return "".join(_defined(texts.get(stem, _NEON_PRODUCTS), stem, n) for stem, n in sorted(calls))


def _defined(text: str, stem: str, suffix: str) -> str:
    lanes = int(suffix or 1)
    length = f"vscale x {SCALABLE - lanes}" if lanes > SCALABLE // 2 else lanes
    text = re.sub(r"\[(\d+)\]", r"splat (i32 \1)" if suffix else r"\1", text)
    text = re.sub(r"\[(\w+)\]", rf"<{length} x \1>" if suffix else r"\1", text)
    return "\n" + text.replace("NAME", stem + suffix).replace("STEM", stem)
