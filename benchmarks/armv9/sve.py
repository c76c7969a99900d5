"""Whether SVE would gain on Neoverse V1, the only target whose vectors are wider than NEON's."""

from benchmarks.armv9 import llvm
from benchmarks.table import Report

_CORE, _ITERATIONS = "neoverse-v1", 1000
_REGISTERS = range(8, 32)  # as many accumulators as a micro-kernel has
_FORMS = {
    "float32 products": ("fmla v{}.4s, v0.4s, v1.s[0]", "fmla z{}.s, z0.s, z1.s[0]"),
    "float16 products": ("fmla v{}.8h, v0.8h, v1.h[0]", "fmla z{}.h, z0.h, z1.h[0]"),
    "bfloat16 products": ("bfmmla v{}.4s, v0.8h, v1.8h", "bfmmla z{}.s, z0.h, z1.h"),
    "8-bit products": ("smmla v{}.4s, v0.16b, v1.16b", "smmla z{}.s, z0.b, z1.b"),
    "Sums": ("fadd v{}.4s, v0.4s, v1.4s", "fadd z{}.s, z0.s, z1.s"),
    "Loads from L1": ("ldr q{}, [x0]", "ld1w z{}.s, p0/z, [x0]"),
    "Stores to L1": ("str q{}, [x0]", "st1w z{}.s, p0, [x0]"),
}


def run() -> Report:
    rows = []
    for name, forms in _FORMS.items():
        neon, sve = map(_bytes_per_cycle, forms, (16, 32))
        rows.append({"Work": name, "NEON": f"{neon:.0f}", "SVE": f"{sve:.0f}"})
    caption = f"Bytes of results a cycle, **modelled** by llvm-mca 23 on {_CORE}."
    return Report("armv9-sve", "SVE beside NEON, modelled", caption, rows)


def _bytes_per_cycle(form: str, width: int) -> float:
    loop = "\n".join(form.format(register) for register in _REGISTERS)
    return width * len(_REGISTERS) * _ITERATIONS / llvm.cycles(loop, _CORE, _ITERATIONS)
