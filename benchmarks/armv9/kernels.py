"""How near large GEMMs come to their peaks: SME's by llvm-mca, and bfloat16's on a modelled V2."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.armv9 import llvm, tracing
from benchmarks.case import Case
from benchmarks.ours import Driver
from benchmarks.peers.machine import arm_machine
from benchmarks.progress import each
from benchmarks.table import Report
from tilewright import Error
from tilewright.measure.simulator import simulate_regions
from tilewright.ops import Gemm

_QUANT = {"input": {"scale": 0.02}, "weights": {"scale": 0.001}, "output": {"scale": 0.1}}
_SME_CORE, _V2 = "c1-ultra", "neoverse-v2"
_V2_PEAK = 64  # four bfmmla a cycle, of 16 multiply-adds each
_PRODUCT_CYCLES = 2  # for which LLVM's C1-Ultra holds its unit


def _gemm(unit: str, dtype: str, m: int, n: int, k: int) -> Case:
    keys = {"quant": _QUANT} if dtype == "int8" else {}
    gemm = Gemm(m=m, n=n, k=k, dtype=dtype, bias=True, activation="relu", **keys)
    return Case(f"{unit} {dtype} {m}×{n}×{k}", gemm)


# Its time is that of one block of rows, repeated, and llvm-mca takes a minute over a million
# instructions. So M is small.
CASES = [
    *(_gemm("SME", dtype, 64, 1024, 1024) for dtype in ("float32", "float16", "bfloat16")),
    _gemm("SME", "int8", 64, 1024, 2048),
    _gemm("V2", "bfloat16", 512, 512, 512),
]


def run(cases: Sequence[Case], qemu: Path) -> Report:
    rows = []
    for case in each(cases):
        is_sme = case.name.startswith("SME")
        with TemporaryDirectory() as scratch:
            target = tracing.TARGET if is_sme else f"aarch64:{_V2}"
            driver = Driver.of_case(case, target, Path(scratch), None)
            command = driver.command(packs=True)
            cycles, busy = _on_sme(qemu, command) if is_sme else _on_v2(case, command)
            if not case.accepts(*driver.outputs()):
                raise Error(f"{case.name} is wrong")
        rows.append({"Case": case.name, "Cycles": f"{cycles:,}", "Of peak": f"{busy / cycles:.1%}"})
    caption = (
        "**Modelled** cycles of a whole untuned call, with a bias and a ReLU. For SME, llvm-mca 23 "
        "replays every instruction on its C1-Ultra, which has no caches, and the peak is an outer "
        "product every two cycles. On the simulator's V2 it is four `bfmmla` a cycle."
    )
    return Report("armv9-kernels", "Large GEMMs on Armv9, modelled", caption, rows)


def _on_v2(case: Case, command: Sequence[str | Path]) -> tuple[int, float]:
    (region,) = simulate_regions(command, arm_machine(_V2), core=_V2)
    return region.cycles, case.multiply_adds / _V2_PEAK


def _on_sme(qemu: Path, command: Sequence[str | Path]) -> tuple[int, float]:
    recording = tracing.record(qemu, command)
    words = sorted({word for block in recording.blocks for word in block.words})
    encoded = "\n".join(" ".join(map(hex, word.to_bytes(4, "little"))) for word in words)
    listing = llvm.tool(
        "llvm-mc", encoded, "-triple=aarch64", f"-mcpu={_SME_CORE}", "-disassemble"
    ).splitlines()
    lines = dict(zip(words, (x for x in listing if not x.strip().startswith(".")), strict=True))
    # llvm-mca takes a call for 100 cycles of work, and the wrapper's are followed here.
    texts = ["".join(_without_call(lines[word]) for word in b.words) for b in recording.blocks]
    trace = "".join(texts[block] for block in recording.traces[0].order)
    (counts,) = tracing.counts(recording)
    return llvm.cycles(trace, _SME_CORE), counts.outer_products * _PRODUCT_CYCLES


def _without_call(line: str) -> str:
    return "nop\n" if line.split()[0] in ("bl", "blr", "ret") else f"{line}\n"
