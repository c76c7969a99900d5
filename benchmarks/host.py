"""The host table: one thread of this machine, all sides in turn on one core."""

import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import tilewright
from benchmarks.case import SMALLEST, Case, packs_weights
from benchmarks.ours import HERE, KERNEL, Driver, describe_origins
from benchmarks.peers import Declined, litert, ort
from benchmarks.peers.packages import output_of
from benchmarks.progress import each
from benchmarks.rounds import INSTANCES, Sampler, fastest, in_program, in_python
from benchmarks.table import WRONG, Failed, Outcome, Report, Row, Timed, compare, microseconds
from tilewright.measure.device import Device, identify
from tilewright.targets import host_cpu, resolve_target

PEERS = (ort, litert)


def run(cases: Sequence[Case], records: Path | None) -> Report:
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    with TemporaryDirectory() as scratch, ExitStack() as programs:
        race = _Race(Path(scratch), programs, records)
        overheads = race.call_overheads()
        rows = [race.row(case) for case in each(cases)]
    calls = ", ".join(f"{side} {microseconds(time)} µs" for side, time in overheads.items())
    caption = (
        f"Microseconds on one thread of {identify(Device(), resolve_target())}, with ONNX Runtime "
        f"{version('onnxruntime')} and LiteRT {version('ai-edge-litert')}. "
        f"{describe_origins(race.origins)}\nA whole call of a 1x1x1 GEMM: {calls}."
    )
    return compare(caption, rows, microseconds)


class _Race:
    def __init__(self, folder: Path, programs: ExitStack, records: Path | None) -> None:
        self._folder, self._records = folder, records
        self._empty_calls = {peer.NAME: [in_python(peer.prepare(SMALLEST).run)] for peer in PEERS}
        self._peak, self._peak_multiply_adds = _peak(folder, programs)
        self.origins: list[str] = []

    def call_overheads(self) -> dict[str, float]:
        driver = Driver(SMALLEST, "host", self._folder, None)
        kernel = tilewright.load(driver.library)[KERNEL]
        call = partial(kernel, *SMALLEST.inputs, out=kernel(*SMALLEST.inputs))
        with in_program(driver.command()) as from_c:
            ours = {"Tilewright from C": [from_c], "Tilewright from Python": [in_python(call)]}
            return fastest(ours | self._empty_calls)

    def row(self, case: Case) -> Row:
        outcomes: dict[str, Outcome] = {}
        methods: dict[str, str] = {}
        samplers = {"peak": [self._peak], "copy": [_copy(case.bytes) for _ in range(INSTANCES)]}
        for peer in PEERS:
            try:
                instances = [peer.prepare(case) for _ in range(INSTANCES)]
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
            try:
                samplers |= self._ours(case, programs)
            except tilewright.Error as error:
                outcomes["ours"] = Failed(str(error))
            seconds = fastest(samplers)

        for name, method in methods.items():
            outcomes[name] = Timed(seconds[name] - seconds[f"empty {name}"], method)
        arithmetic = seconds["peak"] * case.multiply_adds / self._peak_multiply_adds
        return Row(
            case.name,
            outcomes.get("ours") or Timed(seconds["ours"]),
            {peer.NAME: outcomes[peer.NAME] for peer in PEERS},
            max(arithmetic * (case.operator.dtype == "float32"), seconds["copy"]),
            {"With plain weights": microseconds(seconds["plain"]) if "plain" in seconds else "-"},
        )

    def _ours(self, case: Case, programs: ExitStack) -> dict[str, list[Sampler]]:
        driver = Driver(case, "host", self._folder, self._records)
        self.origins.append(driver.origin)
        samplers = {}
        for name in ["ours", *["plain"] * packs_weights(case.operator)]:
            command = driver.command(plain=name == "plain")
            samplers[name] = [programs.enter_context(in_program(command)) for _ in range(INSTANCES)]
            if not case.accepts(driver.output()):
                raise tilewright.Error(WRONG.reason)
        return samplers


def _copy(traffic: int) -> Sampler:
    source = np.ones(traffic // 2, np.uint8)
    return in_python(partial(np.copyto, np.empty_like(source), source))


def _peak(folder: Path, programs: ExitStack) -> tuple[Sampler, int]:
    """A sampler of peak.c, and the multiply-adds in one of its runs."""
    cpu, program = host_cpu(), folder / "peak"
    chains = cpu.registers - 4  # more than any core's pipes times its latency
    sizes = f"-DCHAINS={chains}", f"-DVECTOR_BYTES={cpu.vector_bytes}"
    options = "-O2", "-mcpu=native", "-ffp-contract=fast", *sizes
    output_of(sys.executable, "-m", "ziglang", "cc", *options, HERE / "peak.c", "-o", program)
    return programs.enter_context(in_program([program])), chains * cpu.vector_bytes // 4
