"""The tables of single operators, on the host and modelled on NEON."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from importlib import import_module

from benchmarks.case import SMALLEST
from benchmarks.models.idle import idle_model
from benchmarks.operators.layers import Layer, joined
from benchmarks.ours import Driver
from benchmarks.peers import Declined, litert, ort
from benchmarks.peers.emulated import Job, model_jobs
from benchmarks.peers.machine import arm_machine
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
_CALL_NOISE = 0.05  # the share of a Python call's time by which two measurements of it differ


def _idle_job(peer: str) -> Job:
    """Its time is the call from Python, which is taken off the peer's others."""
    return litert.job_of(SMALLEST) if peer == litert.NAME else next(ort.jobs(idle_model(1), ""))


def _driver(layer: Layer, target: str) -> Driver | Failed:
    try:
        inputs, folder = layer.inputs, layer.path.parent
        return Driver(build(layer.path, target, out=folder / "library"), inputs, folder)
    except Error as error:  # one case's fault should not lose a long run
        return Failed(str(error))


def _row(layer: Layer, ours: Outcome, theirs: Outcome) -> Row:
    peers = dict.fromkeys(_PEERS, Declined("not its format")) | {layer.peer: theirs}
    return Row(layer.name, ours, peers, None)


def _session(job: Job) -> object:
    module = import_module(f"benchmarks.peers.sessions.{job.session}")
    session = module.Session(job.model, job.inputs, job.outputs)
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
    idle = _session(_idle_job(layer.peer))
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
        theirs = theirs if layer.accepts(sessions[0].output(), from_peer=True) else WRONG
    return _row(
        layer, Timed(seconds["ours"]) if layer.accepts(joined(driver.outputs())) else WRONG, theirs
    )


def on_host(layers: Sequence[Layer]) -> Report:
    drivers = [_driver(layer, "host") for layer in each(layers)]  # all before any timing
    with pinned(sorted(os.sched_getaffinity(0))[-1:]):
        rows = [*map(_race, each(layers), drivers)]
    caption = f"Microseconds on one thread of {identify(Device(), resolve_target())}, untuned."
    return compare("operators-host", "Operators on the host CPU", caption, rows, microseconds)


def on_neon(layers: Sequence[Layer], profile: int) -> Report:
    """`profile` is how many of each side's costliest blocks to print."""
    results, rows = {}, []
    for peer in _PEERS:
        own = [layer for layer in layers if layer.peer == peer]
        idle, *found = model_jobs([_idle_job(peer), *(layer.job for layer in own)], CORE)
        results |= {
            layer.name: (result, idle.cycles) for layer, result in zip(own, found, strict=True)
        }
    for layer in each(layers):
        ours = driver = _driver(layer, f"aarch64:{CORE}")
        theirs, call = results[layer.name]
        regions = {} if isinstance(theirs, Declined) else {layer.peer: theirs.region}
        if not isinstance(theirs, Declined):
            is_right = layer.accepts(theirs.output, from_peer=True)
            theirs = Timed(theirs.cycles - call, theirs.method) if is_right else WRONG
        if isinstance(driver, Driver):
            (regions["Tilewright"],) = simulate_regions(driver.command(), arm_machine())
            is_right = layer.accepts(joined(driver.outputs()))
            ours = Timed(regions["Tilewright"].cycles) if is_right else WRONG
        rows.append(_row(layer, ours, theirs))
        for side, region in regions.items() if profile else ():
            print(f"\n==== {layer.name}: {side}\n{region.profile(profile)}")
    caption = f"Thousands of **modelled** cycles on {CORE}, untuned."
    return compare("operators-neon", "Operators on NEON, modelled", caption, rows, thousands)
