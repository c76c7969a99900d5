"""The tables of single operators, on the host and modelled on NEON."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from importlib import import_module
from pathlib import Path

from benchmarks.operators.layers import Layer, joined
from benchmarks.ours import Driver, program_causes
from benchmarks.peers import Declined, litert, ort
from benchmarks.peers.emulated import Job, model_jobs
from benchmarks.peers.machine import arm_machine
from benchmarks.peers.modelled import Memo, Modelled
from benchmarks.progress import each
from benchmarks.rounds import INSTANCES, fastest, in_program, in_python, pinned
from benchmarks.table import (
    WRONG,
    Failed,
    Outcome,
    Report,
    Row,
    Timed,
    compare,
    microseconds,
    thousands,
)
from tilewright import Error
from tilewright.measure.devices.device import Device, identify
from tilewright.measure.simulator import CORE, simulate_regions
from tilewright.pipeline import build
from tilewright.targets import resolve_target

_PEERS = ort.NAME, litert.NAME
_NOTE = """
A peer's figure is less its time for a copy of one element, and Tilewright's is a whole call.
[What limits the cases under 1×](../../benchmarks/README.md#single-operators)."""
_CALL_NOISE = 0.05  # the share of a Python call's time by which two measurements of it differ


def _library(layer: Layer, target: str) -> Path | Failed:
    try:
        out = layer.job and layer.path.with_name("library")
        return build(layer.path, target, out=out, options=layer.options)
    except Error as error:  # one case's fault should not lose a long run
        return Failed(str(error))


def _driver(layer: Layer, library: Path | Failed) -> Driver | Failed:
    return Driver(library, layer.inputs, library.parent) if isinstance(library, Path) else library


def _row(layer: Layer, ours: Outcome, theirs: Outcome) -> Row:
    peers = dict.fromkeys(_PEERS, Declined("not its format")) | {layer.peer: theirs}
    return Row(layer.name, ours, peers, None)


def _session(job: Job) -> object:
    module = import_module(f"benchmarks.peers.sessions.{job.session}")
    session = module.Session(job.model, job.inputs, job.outputs)
    for _ in range(2):  # as on the simulator
        session.invoke()
    return session


def _race(layer: Layer, driver: Driver | Failed) -> Row:
    if isinstance(driver, Failed):
        return _row(layer, driver, Declined("not run"))
    try:
        sessions = [_session(layer.job) for _ in range(INSTANCES)]
    except RuntimeError as error:
        sessions, theirs = [], Declined(str(error))
    sides = {"peer": [in_python(session.invoke) for session in sessions]} if sessions else {}
    is_right = bool(sessions) and layer.accepts(sessions[0].output(), from_peer=True)
    idle = _session(layer.idle.job)
    with ExitStack() as programs:
        command = driver.command()
        sides["ours"] = [programs.enter_context(in_program(command)) for _ in range(INSTANCES)]
        seconds = fastest(sides | {"idle": [in_python(idle.invoke)]})
    if sessions:
        net = seconds["peer"] - seconds["idle"]
        theirs = Timed(net, getattr(sessions[0], "method", ""))
        theirs = (
            theirs if net > _CALL_NOISE * seconds["idle"] else Declined("lost in its call's time")
        )
        theirs = theirs if is_right else WRONG
    return _row(
        layer, Timed(seconds["ours"]) if layer.accepts(joined(driver.outputs())) else WRONG, theirs
    )


def on_host(layers: Sequence[Layer]) -> Report:
    drivers = [_driver(x, _library(x, "host")) for x in each(layers)]  # all before any timing
    with pinned(sorted(os.sched_getaffinity(0))[-1:]):
        rows = [*map(_race, each(layers), drivers)]
    caption = f"Microseconds on one thread of {identify(Device(), resolve_target())}, untuned."
    return compare(
        "operators-host", "Operators on the host CPU", caption + _NOTE, rows, microseconds
    )


def _modelled(layer: Layer) -> Modelled | Failed:
    """Only a program that differs from every earlier one is linked and simulated."""
    library = _library(layer, f"aarch64:{CORE}")
    if isinstance(library, Failed):
        return library
    memo = Memo(*program_causes(library), *(x.tobytes() for x in layer.inputs))
    if not memo.exists():
        driver = Driver(library, layer.inputs, library.parent)
        (region,) = simulate_regions(driver.command(), arm_machine())
        memo.write(Modelled(region, joined(driver.outputs())))
    return memo.read()


def _checked(layer: Layer, result: Modelled | Failed | Declined, from_peer: bool) -> Outcome:
    if not isinstance(result, Modelled):
        return result
    return Timed(result.cycles, result.method) if layer.accepts(result.output, from_peer) else WRONG


def on_neon(layers: Sequence[Layer], profile: int) -> Report:
    """`profile` is how many of each side's costliest blocks to print."""
    rows = []
    for peer in _PEERS:  # in batches now, so that the cache has each below
        model_jobs([layer.job for layer in layers if layer.peer == peer], CORE)
    for layer in each(layers):
        ours, (idle, theirs) = _modelled(layer), model_jobs([layer.idle.job, layer.job], CORE)
        if isinstance(theirs, Modelled):
            theirs = replace(theirs, overhead=idle.cycles)
        rows.append(_row(layer, _checked(layer, ours, False), _checked(layer, theirs, True)))
        for side, result in (layer.peer, theirs), ("Tilewright", ours):
            if profile and isinstance(result, Modelled):
                print(f"\n==== {layer.name}: {side}\n{result.region.profile(profile)}")
    caption = f"Thousands of **modelled** cycles on {CORE}, untuned."
    return compare(
        "operators-neon", "Operators on NEON, modelled", caption + _NOTE, rows, thousands
    )
