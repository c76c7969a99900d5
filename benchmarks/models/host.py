"""Models on the host, on one thread and on two. The sides take turns on the same cores."""

import ctypes
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.case import SMALLEST
from benchmarks.host import peak
from benchmarks.models.idle import idle_model
from benchmarks.models.large import Call
from benchmarks.models.ours import Builder, Built, describe_tuning
from benchmarks.models.report import compare_models
from benchmarks.models.subject import Subject
from benchmarks.ours import Driver
from benchmarks.peers import Declined, Prepared, litert, openvino, ort
from benchmarks.peers.files import OTHER_FORMAT
from benchmarks.peers.sessions import ort_session
from benchmarks.peers.tflite import Model
from benchmarks.progress import each
from benchmarks.rounds import INSTANCES, Sampler, fastest, in_program, in_python, pinned
from benchmarks.table import WRONG, Report, Row, Timed, best, microseconds
from tilewright.measure.devices.device import Device, identify
from tilewright.targets import resolve_target

_THREADS = {"host": 1, "threads": 2}
_LARGE = {"large-host": 1}
_Methods = dict[str, list[Prepared]]
"""Instances of each of a peer's methods."""


def run(subjects: Sequence[Subject], build: Builder, are_large: bool = False) -> list[Report]:
    cores = sorted(os.sched_getaffinity(0))
    libraries = [build(subject, "host") for subject in each(subjects)]
    fixed = [subject.fixed and build(subject.fixed, "host").driver() for subject in each(subjects)]
    # All before any timing.
    pairs = [(x, x.driver(), other) for x, other in zip(libraries, fixed, strict=True)]
    setting = (
        f"{identify(Device(), resolve_target())}, with LiteRT {version('ai-edge-litert')}, ONNX "
        f"Runtime {version('onnxruntime')} and OpenVINO {version('openvino')}. "
        f"{describe_tuning(libraries)}"
    )
    reports = []
    for section, threads in (_LARGE if are_large else _THREADS).items():
        if threads > len(cores):
            continue
        with TemporaryDirectory() as scratch, ExitStack() as programs, pinned(cores[-threads:]):
            limit = peak(Path(scratch), programs)
            rows = [
                _race(*pair, threads, *limit) for _, pair in zip(each(subjects), pairs, strict=True)
            ]
        count = "one thread" if threads == 1 else f"{threads} threads"
        title, caption = f"Models on the host CPU, {count}", f"Microseconds on {count} of {setting}"
        title = f"Large {title[0].lower()}{title[1:]}" if are_large else title
        sized = libraries * (threads == 1)
        reports.append(compare_models(section, title, caption, rows, microseconds, sized))
    return reports


def _race(
    built: Built,
    driver: Driver,
    fixed: Driver | None,
    threads: int,
    at_peak: Sampler,
    peak_multiply_adds: int,
) -> Row:
    subject = built.subject
    ctypes.CDLL(None).malloc_trim(0)  # glibc would keep gigabytes of each race's peers
    offers = {name: _offer(prepare, subject, threads) for name, prepare in _PEERS.items()}
    right = {
        (name, method): instances
        for name, offer in offers.items()
        if not isinstance(offer, Declined)
        for method, instances in offer.items()
        if subject.accepts([instances[0].output], from_peer=True)
    }
    samplers = {key: [in_python(x.run) for x in instances] for key, instances in right.items()}
    samplers |= {name: [in_python(_idle(name).run)] for name, _ in right} | {"peak": [at_peak]}
    if not built.record.state_inputs:  # Python's state would grow with each run
        samplers["Python"] = [in_python(built.in_python(threads))]
    with ExitStack() as programs:
        for name, each_driver in ("C", driver), ("Fixed", fixed):
            if command := each_driver and each_driver.command(threads=threads):
                started = (programs.enter_context(in_program(command)) for _ in _copies(subject))
                samplers[name] = list(started)
        seconds = fastest(samplers, threads)
    timed = Timed(seconds["C"]) if subject.accepts(driver.outputs()) else WRONG
    ours = built.verify(threads) or timed
    times = {key: Timed(seconds[key] - seconds[key[0]], key[1]) for key in right}
    peers = {
        name: offer
        if isinstance(offer, Declined)
        else best([time for (peer, _), time in times.items() if peer == name] or [WRONG])
        for name, offer in offers.items()
    }
    roofline = seconds["peak"] * built.multiply_adds / peak_multiply_adds / threads
    extras = {
        "From Python": microseconds(seconds["Python"]) if "Python" in seconds else "-",
        "Error": f"{subject.error(driver.outputs()):.2g}",
        "Fastest peer's error": "-",
    }
    if isinstance(subject, Call):
        extras["× own fixed shapes"] = f"{seconds['Fixed'] / seconds['C']:.2f}" if fixed else "-"
    if times:
        rival = right[min(times, key=lambda key: times[key].time)][0]
        extras["Fastest peer's error"] = f"{subject.error([rival.output]):.2g}"
    floor = roofline if subject.is_float else None
    return Row(built.name, ours, peers, floor, extras, subject.is_fresh)


def _copies(subject: Subject) -> range:
    """Several of each side of a large model would not fit in memory."""
    return range(1 if isinstance(subject, Call) else INSTANCES)


def _offer(
    prepare: Callable[[Subject, int], _Methods], subject: Subject, threads: int
) -> _Methods | Declined:
    try:
        return prepare(subject, threads)
    except Declined as reason:
        return reason


def _idle(peer: str) -> Prepared:
    """A run with next to no work, whose time is the call from Python."""
    if peer == openvino.NAME:
        return openvino.prepare_file(idle_model(1), threads=1, count=1)[0]
    return (litert if peer == litert.NAME else ort).prepare(SMALLEST)


def _litert(subject: Subject, threads: int) -> _Methods:
    if not subject.is_tflite:
        raise OTHER_FORMAT
    file = Model(subject.path.read_bytes(), [*subject.inputs.values()])
    instances = [litert.prepare_file(file, threads) for _ in _copies(subject)]
    return {instances[0].method: instances}


def _onnx_runtime(subject: Subject, threads: int) -> _Methods:
    """Its faster 8-bit sums can saturate on CPUs without VNNI, so it is tried both ways."""
    if subject.is_tflite:
        raise OTHER_FORMAT
    file = subject.for_peers

    def prepare(saturates: bool) -> Prepared:
        content = file.path.read_bytes()
        session = ort_session.Session(
            content, file.inputs, file.outputs, threads, saturates, file.shared
        )
        session.invoke()
        return Prepared(session.invoke, session.output())

    ways = {"default": True} | ({} if subject.is_float else {"without saturation": False})
    methods = {}
    for name, way in ways.items():
        with suppress(RuntimeError):  # its rewrite against saturation fails on some files
            methods[name] = [prepare(way) for _ in _copies(subject)]
    return methods


def _openvino(subject: Subject, threads: int) -> _Methods:
    return {"": openvino.prepare_file(subject.for_peers, threads, len(_copies(subject)))}


_PEERS = {litert.NAME: _litert, ort.NAME: _onnx_runtime, openvino.NAME: _openvino}
