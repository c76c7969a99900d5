"""A hand-written plan that uses every part of a model's wrapper, whatever the planner chooses.

y = x * SCALES + k + shift, and flags = y[:, 0] > 0. The first layer has a window, the second is a
chain that goes through scratch, and the third is too small to share. The names are hostile.
"""

from dataclasses import replace

import numpy as np
from support.handmade import compile_object

from tilewright.artifact.tensors import Place, Result
from tilewright.codegen.toolchain import Toolchain
from tilewright.emit.library import write_library
from tilewright.emit.names import symbol_prefix
from tilewright.emit.variant import Variant
from tilewright.ir import Node, TensorType
from tilewright.ir.kernel import CompiledKernel, Kernel
from tilewright.ops import Gemm
from tilewright.planning.plan import BandImage, Bound, Launch, Layer, Link, Plan, Range
from tilewright.targets import resolve_target

ROWS, COLUMNS, BAND = 10, 16, 2
SCALES = np.arange(1, COLUMNS + 1, dtype=np.float32)
X, K, Y, FLAGS = "class", 'k"*/\n??/', "../größe", "../GR-E"
LAYER_NAMES = ['a "b" \\ */\n', "é" * 5000, "\udcff\0"]

CPU = """
#include <stdint.h>
void @scale(const float *x, const float *scales, float *t, long m0, long m1, long n0, long n1) {
  for (long m = m0; m < m1; m++)
    for (long n = n0; n < n1; n++) t[m * 16 + n] = x[m * 16 + n] * scales[n];
}
void @add(const float *t, const int64_t *k, float *image, long m0, long m1) {
  for (long i = m0 * 16; i < m1 * 16; i++) image[i] = t[i] + *k;
}
void @store(const float *image, const float *shift, float *y, long m0, long m1) {
  for (long i = m0 * 16; i < m1 * 16; i++) y[i] = image[i] + *shift;
}
void @flag(const float *y, uint8_t *flags) {
  for (int m = 0; m < 10; m++) flags[m] = y[m * 16] > 0;
}
"""
OPENCL = """
#define I get_global_id(0)
kernel void @scale(global const float *x, global const float *scales, global float *t) {
  t[16 + I] = x[I] * scales[I % 16];
}
kernel void @add(global const float *t, global const long *k, global const float *constants,
                 global float *y, int start) {
  y[start + I] = t[16 + start + I] + *k + constants[16];
}
kernel void @flag(global const float *y, global uchar *flags) { flags[I] = y[I * 16] > 0; }
"""


def expected(x, k, shift=0):
    y = x * SCALES + np.float32(k + shift)
    return y, y[:, 0] > 0


def variant(name, target, shift=0):
    """Those that differ in `shift` differ in their symbols, and in one of their two constants."""
    p = symbol_prefix(name, shift)
    x, k, y, flags = (Place("port", 0, port) for port in range(4))
    t, scales, starts = Place("arena", 64), Place("constants"), range(0, ROWS * COLUMNS, 32)
    if target.gpu:
        code, arena, window = OPENCL.replace("@", p).encode(), Place("arena"), ()
        scale = Launch(p + "scale", (x, scales, arena), 40, 4)
        add = tuple(Launch(p + "add", (arena, k, scales, y, start), 8, 4) for start in starts)
        chain = {}
        flag = Launch(p + "flag", (y, flags), 5, 2)
    else:
        code, window = compile_object(CPU.replace("@", p), target), (Range(10, 3), Range(16, 8))
        bounds = [Bound(axis, is_end) for axis in (0, 1) for is_end in (False, True)]
        scale = Launch(p + "scale", (x, scales, t, *bounds))
        add = (
            Launch(p + "add", (t, k, BandImage(0, 0), *bounds[:2])),
            Launch(p + "store", (BandImage(0, 0), Place("constants", 64, 64), y, *bounds[2:])),
        )
        links = (Link(ROWS, 1, 1, 4 * COLUMNS, 1, 0, 1, ROWS),) * 2
        chain = {"window": (Range(ROWS, 1),), "links": links, "band_rows": BAND}
        flag = Launch(p + "flag", (y, flags))
    turned = Result("turned", "float32", (COLUMNS, ROWS), (-1, COLUMNS), Place("arena", 64 + 60))
    result = Result(Y, "float32", (ROWS, COLUMNS), (COLUMNS, 1), y)
    plan = Plan(
        inputs=(TensorType(X, (ROWS, COLUMNS), "float32"), TensorType(K, (), "int64")),
        outputs=(TensorType(Y, (ROWS, COLUMNS), "float32"), TensorType(FLAGS, (ROWS,), "bool")),
        layers=(
            Layer(LAYER_NAMES[0], "scale", 10**12, 0, (scale,), window, turned),
            Layer(LAYER_NAMES[1], "add", 0, 10**9, add, result=result, **chain),
            Layer(LAYER_NAMES[2], "flag", 10, 50, (flag,), step_count=1),
        ),
        constants=SCALES.tobytes() + np.full(16, shift, np.float32).tobytes(),
        constant_starts=(0, 64),
        arena_bytes=64 + 4 * ROWS * COLUMNS,
        live_bytes=4 * ROWS * COLUMNS,
        scratch_bytes=0 if target.gpu else 4 * BAND * COLUMNS,
    )
    compiled = CompiledKernel((), {}, (), (), (), (), 0, 0, code)
    node = Node("handmade", Gemm(m=ROWS, n=COLUMNS, k=1))
    return Variant(target, [Kernel(node, {"schedule": "none"}, "default", compiled)], [plan])


def with_plan(variant, **changes):
    return replace(variant, plans=[replace(variant.plans[0], **changes)])


def build(out, target="host", name="net", cc=None):
    resolved = resolve_target(target)
    write_library(name, [variant(name, resolved)], Toolchain(resolved.cpu, cc), out)
    return out
