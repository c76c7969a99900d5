"""The simulator's figures for each marked region of a program."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from tilewright.errors import Error
from tilewright.measure.simulator import log, plugin
from tilewright.measure.simulator.replay import Replayer
from tilewright.measure.simulator.tools import QEMU, require_tools
from tilewright.measure.simulator.trace import BEGIN, END, Block, Trace
from tilewright.targets.simulated import CORES

CORE = "neoverse-n1"
"""The usual core. It stands for Cortex-A76 too, whose own LLVM model has wrong FMA rates."""

_VERSION = 1  # to be raised when the same core would give other figures

_FUSED = frozenset({"fmla", "fmls", "fmadd", "fmsub", "fnmadd", "fnmsub"})


@dataclass(frozen=True)
class BlockProfile:
    address: int
    listing: tuple[str, ...]
    runs: int
    cycles: float
    """Over all its runs."""
    stall_cycles: float
    """Those of them spent waiting for memory."""


@dataclass(frozen=True)
class Region:
    blocks: tuple[BlockProfile, ...]
    """The costliest first."""
    misses: tuple[int, ...] | None
    """Lines read into L1, L2 and L3. None if QEMU was built without plugins."""
    writebacks: tuple[int, ...] | None
    """Lines written back from each."""

    @property
    def cycles(self) -> int:
        return round(sum(block.cycles for block in self.blocks))

    @property
    def stall_cycles(self) -> int:
        """Those of the cycles that were spent waiting for memory."""
        return round(sum(block.stall_cycles for block in self.blocks))

    @property
    def instructions(self) -> int:
        return sum(block.runs * len(block.listing) for block in self.blocks)

    @property
    def fmas(self) -> int:
        """Floating-point fused multiply-add instructions, of any width."""
        return sum(runs for mnemonic, runs in self.mnemonics().items() if mnemonic in _FUSED)

    def mnemonics(self) -> Counter[str]:
        counts: Counter[str] = Counter()
        for block in self.blocks:
            for line in block.listing:
                counts[line.split()[0]] += block.runs
        return counts

    def profile(self, blocks: int = 5) -> str:
        """The totals, the commonest instructions and the costliest blocks, as text."""
        lines = [
            f"{self.cycles} modelled cycles, {self.instructions} instructions, {self.fmas} FMAs"
        ]
        if self.misses:
            lines.append(
                f"{self.stall_cycles} cycles wait for memory; L1, L2 and L3 read {self.misses} "
                f"lines and write back {self.writebacks}"
            )
        lines.append(_histogram(self.mnemonics()))
        for block in self.blocks[:blocks]:
            lines += [
                f"\n{block.cycles / self.cycles:.1%} at {block.address:#x}: {block.runs} runs of "
                f"{len(block.listing)} instructions, {block.cycles / block.runs:.1f} cycles each"
                f", of which {block.stall_cycles / block.runs:.1f} wait for memory",
                _histogram(Counter(line.split()[0] for line in block.listing)),
                *(f"    {line}" for line in block.listing),
            ]
        return "\n".join(lines)


def identity(core: str = CORE) -> str:
    """Equal wherever the same program gives the same figures, so it can key a cache."""
    causes = _VERSION, CORES[core], plugin.available()
    return f"{core}-{sha256(repr(causes).encode()).hexdigest()[:8]}"


def simulate_regions(
    command: Sequence[str | Path],
    sysroot: Path | None = None,
    env: Mapping[str, str] | None = None,
    core: str = CORE,
) -> list[Region]:
    """Runs an aarch64 program and simulates each region that it marks, on the marking thread.

    A dynamically linked program finds its libraries under `sysroot`. `env` adds to its environment.
    """
    require_tools()
    # QEMU hands its own environment on. Its -E would split a value at each comma.
    variables = [f"{name}={value}" for name, value in (env or {}).items()]
    emulator = ["env", *variables, QEMU, "-cpu", CORES[core].qemu]
    emulator += ["-L", str(sysroot)] if sysroot else []
    program = [str(Path(command[0]).absolute()), *map(str, command[1:])]
    with TemporaryDirectory(prefix="tilewright-simulator-") as folder:
        if plugin.available():
            recording = plugin.record(emulator, program, CORES[core], Path(folder))
        else:
            recording = log.record(emulator, program)
        if not recording.traces:
            raise Error(f"{command[0]} marked no region with close({BEGIN}) and close({END})")
        replayer = Replayer(recording.blocks, CORES[core], Path(folder))
    return [_simulate(trace, recording.blocks, replayer) for trace in recording.traces]


def _simulate(trace: Trace, blocks: Sequence[Block], replayer: Replayer) -> Region:
    busy, stalled = replayer.cycles(trace)
    runs, cycles = np.bincount(trace.order, minlength=len(blocks)), busy + stalled
    profiles = tuple(
        BlockProfile(
            blocks[i].address, replayer.listings[i], int(runs[i]), cycles.item(i), stalled.item(i)
        )
        for i in sorted(np.flatnonzero(runs).tolist(), key=lambda i: -cycles[i])
    )
    if trace.transfers is None:
        return Region(profiles, None, None)
    counts = np.bincount((trace.transfers % 8).astype(np.int64), minlength=6).tolist()
    return Region(profiles, tuple(counts[::2]), tuple(counts[1::2]))


def _histogram(counts: Counter[str]) -> str:
    return ", ".join(f"{mnemonic} {count}" for mnemonic, count in counts.most_common(16))
