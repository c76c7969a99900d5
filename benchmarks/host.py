"""The host's tables: one thread, then all cores. The sides take turns on the same cores."""

import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean
from tempfile import TemporaryDirectory

import numpy as np

import tilewright
from benchmarks.case import SMALLEST, Case, packs_weights
from benchmarks.ours import HERE, KERNEL, Driver, describe_origins
from benchmarks.peers import Declined, litert, openblas, ort
from benchmarks.peers.packages import output_of
from benchmarks.progress import each
from benchmarks.rounds import INSTANCES, Sampler, fastest, in_program, in_python, pinned
from benchmarks.table import WRONG, Failed, Outcome, Report, Row, Timed, compare, microseconds
from tilewright.codegen.parallel import run_isolated
from tilewright.measure.devices.device import Device, identify
from tilewright.targets import host_cpu, resolve_target

PEERS = (litert, ort, openblas)
LARGE_MULTIPLY_ADDS = 50_000_000  # about a millisecond, so a thread's start-up is no part of it
_BUILD_SECONDS = 600  # the first build on a machine waits a minute for Zig's C library
_CALL_NOISE = 0.05  # the share of a Python call's time by which two measurements of it differ


def run(cases: Sequence[Case], records: Path | None) -> list[Report]:
    cores = sorted(os.sched_getaffinity(0))
    with TemporaryDirectory() as scratch, ExitStack() as programs:
        smallest, *drivers = _build([SMALLEST, *cases], Path(scratch), records)
        if isinstance(smallest, Failed):
            raise tilewright.Error(smallest.reason)
        with pinned(cores[-1:]):
            race = _Race(Path(scratch), programs)
            overheads = race.call_overheads(smallest)
        alone, together = [], []
        for case, driver in zip(each(cases), drivers, strict=True):
            with pinned(cores[-1:]):
                alone.append(race.alone(case, driver))
            if len(cores) > 1:
                together.append(race.together(case, driver, alone[-1], len(cores)))

    setting = (
        f"{identify(Device(), resolve_target())}, with LiteRT {version('ai-edge-litert')}, ONNX "
        f"Runtime {version('onnxruntime')} and OpenBLAS {openblas.version()}. "
        f"{describe_origins(driver.origin for driver in drivers if isinstance(driver, Driver))}"
    )
    calls = ", ".join(f"{side} {microseconds(time)} µs" for side, time in overheads.items())
    caption = f"Microseconds on one thread of {setting}\nA whole call of a 1x1x1 GEMM: {calls}."
    reports = [compare("host", "Host CPU, one thread", caption, alone, microseconds)]
    if together:
        pairs = zip(cases, alone, together, strict=True)
        large = [pair for case, *pair in pairs if case.multiply_adds >= LARGE_MULTIPLY_ADDS]
        caption = f"Microseconds on {len(cores)} threads of {setting}{_scaling(large, len(cores))}"
        title = f"Host CPU, {len(cores)} threads"
        reports.append(compare("threads", title, caption, together, microseconds))
    return reports


def _build(cases: Sequence[Case], folder: Path, records: Path | None) -> list[Driver | Failed]:
    """All before any timing."""
    calls = [
        partial(Driver.of_case, c, "host", folder / str(i), records) for i, c in enumerate(cases)
    ]
    return [Failed(x) if isinstance(x, str) else x for x in run_isolated(calls, _BUILD_SECONDS)]


class _Race:
    def __init__(self, folder: Path, programs: ExitStack) -> None:
        self._empty_calls = {peer.NAME: [in_python(peer.prepare(SMALLEST).run)] for peer in PEERS}
        self._peak, self._peak_multiply_adds = peak(folder, programs)

    def call_overheads(self, smallest: Driver) -> dict[str, float]:
        kernel = tilewright.load(smallest.library)[KERNEL]
        call = partial(kernel, *SMALLEST.inputs, out=kernel(*SMALLEST.inputs))
        with in_program(smallest.command(packs=True)) as from_c:
            ours = {"Tilewright from C": [from_c], "Tilewright from Python": [in_python(call)]}
            return fastest(ours | self._empty_calls)

    def alone(self, case: Case, driver: Driver | Failed) -> Row:
        limits = {"peak": [self._peak], "copy": [_copy(case.bytes) for _ in range(INSTANCES)]}
        row, seconds = self._race(case, driver, 1, limits | {"empty copy": [_copy(0)]})
        arithmetic = seconds["peak"] * case.multiply_adds / self._peak_multiply_adds
        plain = microseconds(seconds["plain"]) if "plain" in seconds else "-"
        copy = seconds["copy"] - seconds["empty copy"]
        roofline = max(arithmetic * (case.product_dtype == "float32"), copy)
        return replace(row, roofline=roofline, extras={"With plain weights": plain})

    def together(self, case: Case, driver: Driver | Failed, alone: Row, threads: int) -> Row:
        row, _ = self._race(case, driver, threads, {})
        shares = _efficiencies(alone, row, threads).values()
        efficiency = " / ".join(f"{share:.0%}" if share else "-" for share in shares)
        return replace(row, roofline=alone.roofline / threads, extras={"Efficiency": efficiency})

    def _race(
        self, case: Case, driver: Driver | Failed, threads: int, others: dict[str, list[Sampler]]
    ) -> tuple[Row, dict[str, float]]:
        """The row without its roofline, and the seconds of every side and of the `others`."""
        outcomes: dict[str, Outcome] = {}
        methods: dict[str, str] = {}
        samplers = dict(others)
        for peer in PEERS:
            try:
                instances = [peer.prepare(case, threads) for _ in range(INSTANCES)]
            except Declined as reason:
                outcomes[peer.NAME] = reason
                continue
            if case.accepts(instances[0].output, from_peer=True):
                methods[peer.NAME] = instances[0].method
                samplers[peer.NAME] = [in_python(instance.run) for instance in instances]
                samplers[f"empty {peer.NAME}"] = self._empty_calls[peer.NAME]
            else:
                outcomes[peer.NAME] = WRONG
        with ExitStack() as programs:
            ours = _ours(case, driver, threads, programs) if isinstance(driver, Driver) else driver
            seconds = fastest(samplers if isinstance(ours, Failed) else samplers | ours, threads)
        for name, method in methods.items():
            call = seconds[f"empty {name}"]
            net = seconds[name] - call
            is_clear = net > _CALL_NOISE * call
            outcomes[name] = Timed(net, method) if is_clear else Declined("lost in its call's time")
        own = ours if isinstance(ours, Failed) else Timed(seconds["ours"])
        peers = {peer.NAME: outcomes[peer.NAME] for peer in PEERS}
        return Row(case.name, own, peers, None, is_fresh=case.is_fresh), seconds


def _ours(
    case: Case, driver: Driver, threads: int, programs: ExitStack
) -> dict[str, list[Sampler]] | Failed:
    samplers = {}
    for name in ["ours", *["plain"] * (threads == 1 and packs_weights(case.operator))]:
        command = driver.command(name == "ours" and packs_weights(case.operator), threads)
        try:
            samplers[name] = [programs.enter_context(in_program(command)) for _ in range(INSTANCES)]
        except tilewright.Error as error:
            return Failed(str(error))
        if not case.accepts(*driver.outputs()):
            return WRONG
    return samplers


def _efficiencies(alone: Row, together: Row, threads: int) -> dict[str, float | None]:
    """Each side's speed, as a share of `threads` times its speed on one."""
    return {
        side: one.time / (threads * many.time)
        if isinstance(one, Timed) and isinstance(many := together.sides[side], Timed)
        else None
        for side, one in alone.sides.items()
    }


def _scaling(pairs: Sequence[Sequence[Row]], threads: int) -> str:
    shares: dict[str, list[float]] = {}
    for alone, together in pairs:
        for side, share in _efficiencies(alone, together, threads).items():
            if share:
                shares.setdefault(side, []).append(share)
    means = ", ".join(f"{side} {geometric_mean(found):.0%}" for side, found in shares.items())
    cases = f"cases of {LARGE_MULTIPLY_ADDS // 10**6} million multiply-adds or more"
    return f"\nScaling efficiency on the {cases}: {means}." if shares else ""


def _copy(traffic: int) -> Sampler:
    """Between cache lines half a page apart: x86-64 copies some other pairs many times slower."""
    size, page = traffic // 2, 4096
    source, target = (np.ones(size + 2 * page, np.uint8) for _ in range(2))
    source = source[-source.ctypes.data % page :][:size]
    target = target[-target.ctypes.data % page + page // 2 :][:size]
    return in_python(partial(np.copyto, target, source))


def peak(folder: Path, programs: ExitStack) -> tuple[Sampler, int]:
    """A sampler of peak.c, and the multiply-adds in one of its runs."""
    cpu, program = host_cpu(), folder / "peak"
    chains = cpu.registers - 4  # more than any core's pipes times its latency
    sizes = f"-DCHAINS={chains}", f"-DVECTOR_BYTES={cpu.vector_bytes}"
    options = "-O2", "-mcpu=native", "-ffp-contract=fast", *sizes
    output_of(sys.executable, "-m", "ziglang", "cc", *options, HERE / "peak.c", "-o", program)
    return programs.enter_context(in_program([program])), chains * cpu.vector_bytes // 4
