"""Records regions with a QEMU plugin, which is quick and sees every address."""

from collections.abc import Sequence
from itertools import count, takewhile
from pathlib import Path

import numpy as np

from tilewright.measure.simulator.qemu import release
from tilewright.measure.simulator.tools import QEMU, build_library, output_of
from tilewright.measure.simulator.trace import BEGIN, END, NEXT, Block, Recording, Trace
from tilewright.targets.cpus import LINE_BYTES
from tilewright.targets.simulated import SimulatedCore


def available() -> bool:
    return "-plugin" in output_of([QEMU, "-h"])


def record(
    emulator: Sequence[str],
    program: Sequence[str],
    core: SimulatedCore,
    folder: Path,
    qemu: str = QEMU,
    sees_data: bool = True,
) -> Recording:
    """`emulator` is a command that runs `qemu`. Without `sees_data` it is several times faster."""
    # A comma in one of QEMU's option values is written twice.
    library, out = (
        str(path).replace(",", ",,") for path in (_build(core, folder, qemu, sees_data), folder)
    )
    output_of([*emulator, "-plugin", f"file={library},out={out}", *program], what=program[0])
    lines = (folder / "blocks").read_text().splitlines()

    def block(number: int) -> Block:
        address, *words = (int(field, 16) for field in lines[number].split())
        return Block(address, tuple(words))

    traces = [
        Trace(
            np.fromfile(folder / f"{region}.trace", np.uint32),
            np.fromfile(folder / f"{region}.transfers", np.uint64),
        )
        for region in takewhile(lambda region: (folder / f"{region}.ended").exists(), count())
    ]
    return Recording.of(traces, block)


def _build(core: SimulatedCore, folder: Path, qemu: str, sees_data: bool) -> Path:
    # QEMU 9 and 10 load interface 2 and later, and earlier releases load nothing later than 1.
    return build_library(
        "trace",
        folder,
        interface=2 if release(qemu) >= 9 else 1,
        sees_data=sees_data,
        caches=[{"sets": c.bytes // LINE_BYTES // c.ways, "ways": c.ways} for c in core.caches],
        line_bytes=LINE_BYTES,
        begin=BEGIN,
        next=NEXT,
        end=END,
    )
