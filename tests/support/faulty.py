"""A hand-written GEMM with faults to choose from, in place of the compiler, to test the checker."""

import os
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from tilewright.codegen.toolchain import Toolchain
from tilewright.ir.kernel import Argument, Call, CompiledKernel, WindowAxis

# Statements that end the work on element (i, j), whose right value is in `sum`.
FAULTS = {
    "none": "",
    "slightly_off": "sum *= 1.0001f;",
    "last_element_off": "if (i == m - 1 && j == N - 1) sum += 1;",
    "wrong_past_30_rows": "if (i > 30) sum = -sum;",
    "skips_an_element": "if (i == m - 1 && j == 0) continue;",
    "reads_after_a": "sink = a[(m - 1) * lda + K + 3];",
    "reads_before_a": "sink = a[-1];",
    "reads_after_b": "sink = b[K * N];",
    "reads_a_gap": "if (i == 0) sum += a[K] * 1e-30f;",
    "writes_a": "a[0] = 1;",
    "writes_a_gap": "if (i == 0) y[N] = 0;",
    "writes_after_y": "y[(m - 1) * ldy + N] = 0;",
    "reads_scratch": "sum += scratch[0] * 1e-30f;",
    "overruns_scratch": "scratch[16] = 0;",
    "oversteps_window": "if (end0 < m) y[end0 * ldy + j] = dot(a + end0 * lda, b + j);",
    "depends_on_window": "if (begin0 > 0) sum *= 1.0000002f;",
    "packs_wrongly": "",
    "traps": "__builtin_trap();",
    "hangs": "for (;;) sink = 0;",
    "slow": "for (int t = 0; t < 2000; t++) sink = 0;",
    "races": "scratch[0] = j;",
    "does_not_parse": "?",
}

_SOURCE = """
#define FOR(i, begin, end) for (INT i = begin; i < end; i++)
static float dot(GLOBAL float *a, GLOBAL float *b) {
  float sum = 0;
  FOR(k, 0, K) sum += a[k] * b[k * N];
  return sum;
}
KERNEL void PREFIXpack(GLOBAL float *b, GLOBAL float *packed) {
  FOR(i, 0, K * N) packed[i] = b[i] * SCALE;
}
KERNEL void PREFIXrun(GLOBAL float *a, GLOBAL float *b, GLOBAL float *y, GLOBAL float *scratch,
    INT m, INT lda, INT ldy, INT a0, INT y0, INT begin0, INT end0, INT begin1, INT end1) {
  volatile float sink;
  a += a0, y += y0;
  FOR(i, begin0, end0) FOR(j, begin1, end1) {
    if (!IS_MINE(j)) continue;
    float sum = dot(a + i * lda, b + j);
    FAULT
    y[i * ldy + j] = sum;
  }
}
"""
_C = {"KERNEL": "", "GLOBAL": "", "INT": "long", "IS_MINE(j)": "1"}
_OPENCL = {
    "KERNEL": "__kernel",
    "GLOBAL": "__global",
    "INT": "int",
    "IS_MINE(j)": "(j % get_global_size(0) == get_global_id(0))",
}


def lower_faulty(node, target, config, prefix):
    """Stands in for `lower`. The config's key `fault` says what goes wrong."""
    gemm, fault = node.operator, config["fault"]
    if fault == "compiler_raises":
        raise ValueError("no such tile")
    if fault == "compiler_dies":
        os._exit(9)
    if fault == "compiler_hangs":
        time.sleep(1000)
    macros = (_OPENCL if target.gpu else _C) | {"N": gemm.n, "K": gemm.k}
    macros["SCALE"] = 2 if fault == "packs_wrongly" else 1
    source = "".join(f"#define {name} {value}\n" for name, value in macros.items())
    source += _SOURCE.replace("PREFIX", prefix).replace("FAULT", FAULTS[fault])
    m = str(gemm.m) if isinstance(gemm.m, int) else "size0"
    lengths = {"a": gemm.k, "output": gemm.n}
    strides = [f"{t}_stride0" if t in node.strided else str(n) for t, n in lengths.items()]
    offsets = [f"{t}_offset" if t in node.strided and target.gpu else "0" for t in lengths]
    scalars = [m, *strides, *offsets, "begin0", "end0", "begin1", "end1"]

    def run(weights):
        pointers = [Argument(name, True) for name in ("a", weights, "output", "scratch")]
        return (Call(f"{prefix}run", (*pointers, *(Argument(s, False) for s in scalars)), "1", 2),)

    return CompiledKernel(
        window=(WindowAxis("m", m, 2), WindowAxis("n", str(gemm.n), 4)),
        borders={"a": ((0, 0), (0, 0)), "b": ((0, 0), (0, 0))},
        preconditions=(),
        pack=(Call(f"{prefix}pack", (Argument("b", True), Argument("packed", True))),),
        run=run("packed"),
        run_unpacked=run("b"),
        packed_bytes=str(4 * gemm.k * gemm.n),
        scratch_bytes="64",
        code=source.encode() if target.gpu else _compile(source, target),
    )


def _compile(source, target):
    with TemporaryDirectory() as folder:
        Path(folder, "kernel.c").write_text(source)
        Toolchain(target.cpu).compile(Path(folder, "kernel.c"), Path(folder, "kernel.o"))
        return Path(folder, "kernel.o").read_bytes()
