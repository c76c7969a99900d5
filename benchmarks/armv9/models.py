"""Whole models on SME2: the instructions that Tilewright and its peers execute under one QEMU."""

import pickle
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType

import numpy as np

from benchmarks.armv9 import tracing
from benchmarks.armv9.tracing import Counts
from benchmarks.models.arm_peers import Entry
from benchmarks.models.ours import Builder
from benchmarks.peers import litert, ort
from benchmarks.peers.emulated import WHEELS, Job, prepare
from benchmarks.peers.machine import arm_machine
from benchmarks.peers.packages import cached
from benchmarks.progress import each
from benchmarks.table import Report, Table, thousands
from tilewright import Error


def run(entries: Sequence[Entry], build: Builder, qemu: Path, has_layers: bool) -> Report:
    rows, details = [], {}
    for entry in each(entries):
        peer = litert if entry.subject.is_tflite else ort
        theirs = _peer_counts(peer, entry, qemu)
        ours, layers = _our_counts(entry, build, qemu, has_layers)
        row = {"Case": entry.name, "Peer": peer.NAME}
        for field, title in ("outer_products", "Outer products"), ("others", "Others"):
            own, other = getattr(ours, field), getattr(theirs, field, 0)
            row[title] = thousands(own)
            row[f"Its {title.lower()}"] = thousands(other) if theirs else "-"
            row[f"{title}, of its"] = f"{own / other:.2f}" if other else "-"
        rows.append(row)
        details |= {entry.name: layers} if layers else {}
    versions = (f"{p.NAME} {WHEELS[p.SESSION].partition('==')[2]}" for p in (ort, litert))
    caption = (
        f"Thousands of executed instructions, at 512 bits, beside {' and '.join(versions)}. "
        "These are **counts, not times**. Tilewright is untuned."
    )
    return Report("armv9-models", "Models on SME2, in instructions", caption, rows, details)


def _our_counts(entry: Entry, build: Builder, qemu: Path, has_layers: bool) -> tuple[Counts, Table]:
    built = build(entry.subject, tracing.TARGET, entry.is_half)
    driver = built.driver()
    parts = tracing.counts(tracing.record(qemu, driver.command(by_layer=has_layers)))
    if not has_layers and not entry.subject.accepts(driver.outputs(), is_half=entry.is_half):
        raise Error(f"{entry.name} is wrong")
    layers = [
        {
            "Layer": layer.summary,
            "Outer products": thousands(part.outer_products),
            "Others": thousands(part.others),
        }
        for layer, part in zip(built.record.layers, parts * has_layers, strict=has_layers)
    ]
    return Counts(sum(x.outer_products for x in parts), sum(x.others for x in parts)), layers


def _peer_counts(peer: ModuleType, entry: Entry, qemu: Path) -> Counts | None:
    """None unless it runs the model rightly."""
    job = next(peer.jobs(entry.subject.for_peers, entry.precision))
    if not isinstance(job, Job):
        return None
    name = f"armv9/{job.memo(tracing.SYSTEM).name}"
    counts, output = pickle.loads((cached(name, _counter(job, qemu)) / "result").read_bytes())
    is_right = output is not None and entry.subject.accepts([output], True, entry.is_half)
    return counts if is_right else None


def _counter(job: Job, qemu: Path) -> Callable[[Path], None]:
    def count(folder: Path) -> None:
        with TemporaryDirectory() as scratch:
            (own,), command, env = prepare([job], arm_machine(tracing.SYSTEM), Path(scratch))
            (counts,) = tracing.counts(tracing.record(qemu, command, env))
            output = np.load(own / "result.npz").get("output")
        (folder / "result").write_bytes(pickle.dumps((counts, output)))

    return count
