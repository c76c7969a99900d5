"""A library with SME code keeps the procedure call standard, and is chosen only where it runs."""

import numpy as np
from support.cprograms import PROGRAMS, emulator, link, run

from tilewright import pipeline
from tilewright.measure.simulator import qemu
from tilewright.ops import Gemm

QUANT = {"input": {"scale": 1.0}, "weights": {"scale": 1.0}, "output": {"scale": 1024.0}}
GEMM = {"m": 256, "n": 256, "k": 256, "dtype": "int8", "quant": QUANT}


def test_each_cpu_gets_its_variant_and_a_callers_za_is_saved(tmp_path):
    gemm = Gemm(**GEMM)
    a, b = gemm.sample_inputs(np.random.default_rng(0), {})
    wanted = gemm.reference(a, b).astype(np.int8).tobytes()
    spec = {"name": "ops", "kernels": {"mm": {"op": "gemm", **GEMM}}}
    library = pipeline.build(spec, "aarch64,aarch64:oryon-3,aarch64:c1-ultra", out=tmp_path / "ops")
    program = link("aarch64", PROGRAMS / "streaming.c", [library], tmp_path / "program")

    old, *options = emulator("aarch64")

    def printed(emulating, cpu):
        return run(emulating, *options, "-cpu", cpu, program, input=a.tobytes() + b.tobytes())

    for bits in "128", "512":
        assert printed(qemu.find(), qemu.sme_cpu(bits)) == b"aarch64:c1-ultra\n" + wanted
    assert printed(qemu.find(), "max,sme=off") == b"aarch64\n" + wanted
    if qemu.release(old) < 10:  # it has SME and not SME2, and 7.2 gets `smopa` wrong
        assert printed(old, "max,sme_fa64=off").startswith(b"aarch64:oryon-3\n")
