"""The NEON table: modelled cycles of Tilewright and its peers, all on one emulated machine."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.case import Case, packs_weights
from benchmarks.ours import Driver, describe_origins
from benchmarks.peers import Declined, acl, litert, ort
from benchmarks.peers.machine import arm_machine
from benchmarks.peers.modelled import Modelled
from benchmarks.progress import each
from benchmarks.table import WRONG, Failed, Outcome, Report, Row, Timed, compare, thousands
from tilewright.measure.simulator import CORE, Region, simulate_regions

PEERS = (acl, litert, ort)

# Of float32 and of int8. N1 starts two 128-bit FMLAs or SDOTs a cycle, and A55 one. V2 starts four
# FMLAs or SMMLAs.
_MULTIPLY_ADDS_PER_CYCLE = {"neoverse-n1": (8, 32), "cortex-a55": (4, 16), "neoverse-v2": (16, 128)}
BYTES_PER_CYCLE = 32  # two 128-bit loads or stores


def multiply_adds_per_cycle(dtype: str, core: str = CORE) -> int:
    floats, integers = _MULTIPLY_ADDS_PER_CYCLE[core]
    return {"float32": floats, "float16": 2 * floats}.get(dtype, integers)


def run(cases: Sequence[Case], records: Path | None, profile: int) -> Report:
    """`profile` is how many of each side's costliest blocks to print."""
    rows, origins = [], []
    for case, *offers in zip(each(cases), *(peer.model(cases) for peer in PEERS), strict=True):
        sides = {"Tilewright": _model_ours(case, records, origins)}
        sides |= {peer.NAME: _best(case, offer) for peer, offer in zip(PEERS, offers, strict=True)}
        rows.append(_row(case, sides))
        for name, side in sides.items():
            if profile and isinstance(side, Modelled):
                print(f"\n==== {case.name}: {name} {side.method}\n{side.region.profile(profile)}")
    caption = f"Thousands of **modelled** cycles on {CORE}. {describe_origins(origins)}"
    return compare("neon", "NEON, modelled on a Neoverse N1", caption, rows, thousands)


def _model_ours(case: Case, records: Path | None, origins: list[str]) -> Modelled | Failed:
    with TemporaryDirectory() as scratch:
        try:
            driver = Driver.of_case(case, f"aarch64:{CORE}", Path(scratch), records)
            (region,) = simulate_regions(
                driver.command(packs_weights(case.operator)), arm_machine()
            )
        except Exception as error:  # one kernel's fault should not lose a long run
            return Failed(f"{type(error).__name__}: {error}")
        origins.append(driver.origin)
        (output,) = driver.outputs()
        return Modelled(region, output) if case.accepts(output) else WRONG


def _best(case: Case, offer: list[Modelled] | Declined) -> Modelled | Failed | Declined:
    if isinstance(offer, Declined):
        return offer
    right = (result for result in offer if case.accepts(result.output, from_peer=True))
    return min(right, key=lambda result: result.cycles, default=WRONG)


def _row(case: Case, sides: dict[str, Modelled | Failed | Declined]) -> Row:
    outcomes: dict[str, Outcome] = {
        name: Timed(side.cycles, side.method) if isinstance(side, Modelled) else side
        for name, side in sides.items()
    }
    ours = outcomes.pop("Tilewright")
    arithmetic = case.multiply_adds / multiply_adds_per_cycle(case.product_dtype)
    misses = (_misses(s.region) if isinstance(s, Modelled) else "-" for s in sides.values())
    work = case.multiply_adds and isinstance(ours, Timed)
    extras = {
        "Multiply-adds a cycle": f"{case.multiply_adds / ours.time:.1f}" if work else "-",
        "L1 misses, thousands": " / ".join(misses),
    }
    roofline = max(arithmetic, case.bytes / BYTES_PER_CYCLE)
    return Row(case.name, ours, outcomes, roofline, extras, case.is_fresh)


def _misses(region: Region) -> str:
    return f"{region.misses[0] / 1000:.1f}" if region.misses else "-"
