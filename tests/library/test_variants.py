"""A library for several CPUs picks the last variant that the CPU can run."""

import platform
import subprocess

import numpy as np
import pytest
from support import handmade_model
from support.cprograms import PROGRAMS, emulator, link, run
from support.handmade_model import COLUMNS, ROWS, SCALES
from support.networks import build_graph

import tilewright
from tilewright import Error, pipeline
from tilewright.codegen.toolchain import Toolchain
from tilewright.emit.library import write_library
from tilewright.ir import Graph, Value, apply, constant
from tilewright.ops import Gemm
from tilewright.targets import resolve_targets

ARM = {
    "cortex-a53": "aarch64",
    "cortex-a76": "aarch64:cortex-a76",
    "max": "aarch64:neoverse-v2",
}
X86 = {"qemu64": None, "Nehalem": "x86-64:x86-64-v2", "max": "x86-64:x86-64-v3"}
GEMM = {
    "m": 9,
    "n": 24,
    "k": 32,
    "dtype": "int8",
    "quant": {"input": {"scale": 1.0}, "weights": {"scale": 1.0}, "output": {"scale": 1024.0}},
}


def test_a_kernel_and_a_model_are_exact_on_each_cpu(tmp_path):
    rng, gemm, targets = np.random.default_rng(0), Gemm(**GEMM), ",".join(reversed(ARM.values()))
    a, b = gemm.sample_inputs(rng, {})
    wanted = gemm.reference(a, b).astype(np.int8)
    spec = {"name": "ops", "kernels": {"mm": {"op": "gemm", **GEMM}}}
    kernels = pipeline.build(spec, targets, out=tmp_path / "ops")
    x, (baseline, *further) = Value(a.shape, "int8"), resolve_targets(targets)
    network = Graph({"x": x}, {"y": apply(gemm, x, constant(b))})
    model = build_graph(network, baseline, tmp_path / "net", richer=further)

    code = run("aarch64-linux-gnu-objdump", "-d", model / "lib/libnet.a")
    assert b"sdot" in code
    assert b"smmla" in code
    program = link("aarch64", PROGRAMS / "variants.c", [kernels, model], tmp_path / "program")
    for cpu, target in ARM.items():
        printed = run(*emulator("aarch64", cpu), program, input=a.tobytes() + b.tobytes())
        assert printed == f"{target}\n".encode() * 2 + wanted.tobytes() * 2


def test_each_variant_has_its_own_code_and_equal_constants_are_stored_once(tmp_path):
    targets = resolve_targets("x86-64:x86-64-v4, x86-64:x86-64-v3,x86-64:x86-64-v2")
    variants = [handmade_model.variant("net", target, i) for i, target in enumerate(targets)]
    write_library("net", variants, Toolchain(targets[0].cpu), folder := tmp_path / "net")
    assert (folder / "lib/libnet.a").read_bytes().count(SCALES.tobytes()) == 1

    source = tmp_path / "shift.c"
    source.write_text("""#include <stdio.h>
        #include "net.h"
        static float x[160], y[160]; static int64_t k; static uint8_t flags[10];
        static char arena[NET_ARENA_BYTES];
        int main(void) {
          const net_args args = {x, &k, y, flags, arena, sizeof arena};
          x[5] = 10;
          const int status = net_run(&args);
          printf("%s %g", net_variant() ? net_variant() : "None", y[5]);
          return status;
        }""")
    program = link("x86_64", source, [folder], tmp_path / "program")
    for (cpu, target), y in zip(X86.items(), (0, 60, 61), strict=True):
        done = subprocess.run([*emulator("x86_64", cpu), program], capture_output=True, text=True)
        assert (done.stdout, done.returncode) == (f"{target} {y}", target is None)

    if platform.machine() == "x86_64":
        library, x = tilewright.load(folder), np.ones((ROWS, COLUMNS), np.float32)
        shift = targets.index(library.variant.target)
        np.testing.assert_array_equal(library["run"](x, 0)[0], x * SCALES + shift)


@pytest.mark.parametrize(
    ("targets", "message"),
    [
        ("aarch64,x86-64", "cannot be for both aarch64 and x86-64"),
        ("opencl,host", "cannot be for both opencl and host"),
        ("aarch64,aarch64:cortex-a53", "aarch64 and aarch64:cortex-a53 have the same"),
        ("aarch64,", "unknown target ''"),
    ],
)
def test_targets_that_cannot_be_chosen_between_are_refused(targets, message):
    with pytest.raises(Error, match=message):
        resolve_targets(targets)
