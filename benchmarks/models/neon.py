"""Models on NEON: modelled cycles of Tilewright and four peers, on one emulated machine."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from statistics import geometric_mean

import numpy as np

from benchmarks.models.arm_peers import PEERS, Entry, Side, fastest, model_peer
from benchmarks.models.ours import Builder, Built, describe_tuning
from benchmarks.models.report import compare_models, layer_table
from benchmarks.models.subject import Subject
from benchmarks.neon import multiply_adds_per_cycle
from benchmarks.peers import mnn, ort
from benchmarks.peers.emulated import WHEELS
from benchmarks.peers.machine import arm_machine
from benchmarks.peers.modelled import Memo, Modelled
from benchmarks.progress import in_parallel
from benchmarks.table import Failed, Report, Row, Table, Timed, thousands
from tilewright import Error
from tilewright.measure.simulator import CORE, simulate_regions

PRECISIONS = "float32", "float16", "int8"
ON_OTHER_CORES = "mobilenet_v2_128", "resnet18_128", "vit_tiny_112", "yolo_160"
"""One network of each kind, for the manual's tables of cores besides the N1."""


@dataclass(frozen=True)
class Settings:
    core: str = CORE
    jobs: int = 1
    """How many models to work on at once."""
    layers: bool = False
    verify: bool = False
    are_large: bool = False


@dataclass(frozen=True)
class _Ours:
    side: Side
    built: Built | None = None
    layers: Table = ()


def entries(subjects: Sequence[Subject], precisions: Sequence[str]) -> list[Entry]:
    """A float model runs at two precisions."""
    return [
        Entry(subject, precision)
        for precision in precisions
        for subject in subjects
        if subject.is_float == (precision != "int8")
    ]


def run(chosen: Sequence[Entry], build: Builder, settings: Settings) -> Report:
    core, rivals = settings.core, (mnn, ort) if settings.are_large else PEERS
    with ThreadPoolExecutor(settings.jobs) as pool:
        by_peer = [*pool.map(lambda peer: model_peer(peer, chosen, core), rivals)]
    peers = [
        {peer.NAME: side for peer, side in zip(rivals, sides, strict=True)}
        for sides in zip(*by_peer, strict=True)
    ]
    ours = in_parallel(chosen, lambda entry: _model_ours(entry, build, settings), settings.jobs)
    times = {
        entry.name: own.side.outcome.time
        for entry, own in zip(chosen, ours, strict=True)
        if isinstance(own.side.outcome, Timed)
    }
    gains = {
        entry.name: times[wide] / times[entry.name]
        for entry in chosen
        if (wide := _in_float32(entry)) in times and entry.name in times
    }
    rows = [_row(*each, gains, core) for each in zip(chosen, ours, peers, strict=True)]
    libraries = [own.built for own in ours if own.built]
    more = {"Errors": [_errors(*each) for each in zip(chosen, ours, peers, strict=True)]}
    more |= {entry.name: own.layers for entry, own in zip(chosen, ours, strict=True) if own.layers}
    versions = (f"{peer.NAME} {WHEELS[peer.SESSION].partition('==')[2]}" for peer in rivals)
    caption = (
        f"Thousands of **modelled** cycles on {core}, with {', '.join(versions)}. "
        f"{describe_tuning(libraries)}{_describe_gains(chosen, gains)}"
    )
    section, sized = ("neon", libraries) if core == CORE else (f"neon-{core}", ())
    title = f"Models on NEON, modelled on {core}"
    if settings.are_large:
        section, title = f"large-{section}", f"Large models on NEON, modelled on {core}"
    return compare_models(section, title, caption, rows, thousands, sized, more)


def _model_ours(entry: Entry, build: Builder, settings: Settings) -> _Ours:
    core = settings.core
    try:
        built = build(entry.subject, f"aarch64:{core}", entry.is_half)
        driver = built.driver()
    except Error as error:  # one model's fault should not lose a long run
        return _Ours(Side(Failed(str(error))))
    command, layers = driver.command(), ()
    inputs = (x.tobytes() for x in entry.subject.inputs.values())
    if not (memo := Memo(command[0].read_bytes(), *inputs, core=core)).exists():
        (region,) = simulate_regions(command, arm_machine(core), core=core)
        memo.write(Modelled(region, np.concatenate([x.ravel() for x in driver.outputs()])))
    side = entry.judge(memo.read(), from_peer=False)
    if settings.verify and (failure := built.verify()):
        side = replace(side, outcome=failure)
    if settings.layers:
        regions = simulate_regions(driver.command(by_layer=True), arm_machine(core), core=core)
        cycles = [x.cycles for x in regions]
        layers = layer_table(built.record.layers, cycles, "Cycles", "a cycle", built.sizes)
    return _Ours(side, built, layers)


def _in_float32(entry: Entry) -> str | None:
    """The name of the same network's row in float32."""
    wide = entry.subject if entry.is_half else entry.subject.original
    return wide and f"float32 {wide.name}"


def _row(
    entry: Entry, ours: _Ours, peers: Mapping[str, Side], gains: Mapping[str, float], core: str
) -> Row:
    floor = ours.built and ours.built.multiply_adds / multiply_adds_per_cycle(entry.precision, core)
    outcomes = {name: side.outcome for name, side in peers.items()}
    extras = {"× own float32": f"{gains[entry.name]:.2f}" if entry.name in gains else "-"}
    return Row(entry.name, ours.side.outcome, outcomes, floor, extras, entry.subject.is_fresh)


def _errors(entry: Entry, ours: _Ours, peers: Mapping[str, Side]) -> dict[str, str]:
    sides = {"Tilewright": ours.side, **peers, "The fastest peer": fastest(peers.values())}
    return {"Case": entry.name} | {
        name: "-" if side is None or side.error is None else f"{side.error:.2g}"
        for name, side in sides.items()
    }


def _describe_gains(chosen: Sequence[Entry], gains: Mapping[str, float]) -> str:
    text = ""
    for precision in "float16", "int8":
        suite = (x for x in chosen if x.precision == precision and not x.subject.is_fresh)
        if found := [gains[entry.name] for entry in suite if entry.name in gains]:
            text += f" Its {precision} is {geometric_mean(found):.2f}× as fast as its float32"
            text += f" ({min(found):.2f}× at worst)."
    return text
