"""`tilewright tune`."""

import sys
from collections.abc import Sequence
from pathlib import Path

from tilewright.cli.display import assignments, duration, print_table, progress_bar
from tilewright.cli.options import read_sizes, select_kernels, timing_device
from tilewright.frontends import read_source
from tilewright.schedules import Space
from tilewright.targets import resolve_target
from tilewright.tuning.records import default_records_path
from tilewright.tuning.tuner import Standing, Tuner, distinct


def run(
    source: Path,
    target_name: str,
    device: str | None,
    trials: int,
    records: Path | None,
    kernels: Sequence[str],
    sizes: Sequence[str],
    cc: str | None,
) -> int:
    """Returns the exit status: 1 if some kernel has no config that works."""
    target, graph = resolve_target(target_name), read_source(source)
    nodes, given = select_kernels(graph.nodes, kernels), read_sizes(graph.nodes, sizes)
    for node in nodes:
        Space(node, target).complete(node.pinned)  # refuses a bad pin before any work
    tuner = Tuner(
        target, timing_device(device, target), records or default_records_path(source), cc
    )
    groups = distinct(nodes)
    standings: list[Standing] = []
    with progress_bar() as bar:
        task = bar.add_task("Tuning", total=trials * len(groups))

        def progress(standing: Standing) -> None:
            best = f": best {duration(standing.ranked[0].seconds)}" if standing.ranked else ""
            done = trials * len(standings) + min(trials, len(standing.trials))
            bar.update(
                task, description=standing.nodes[0].name + best, completed=done, refresh=True
            )

        for group in groups:
            standings.append(tuner.tune(group, trials, given, progress))
    headings = ["kernel", "sizes", ">trials", "failed", ">default", ">tuned", ">speed-up"]
    print_table(headings, map(_row, standings))
    print(f"Tuned for {target.name} on {tuner.device_name}. The records are in {tuner.records}")
    losers = [standing for standing in standings if not standing.winner]
    for standing in losers:
        first = next(trial for trial in standing.trials if trial.status != "ok")
        reason = f"{first.status}: {first.message}"
        print(f"{standing.nodes[0].name}: no config won; one is {reason}", file=sys.stderr)
    return 1 if losers else 0


def _row(standing: Standing) -> list[object]:
    winner = standing.winner
    default, tuned = (winner.default_seconds, winner.seconds) if winner else (None, None)
    return [
        ", ".join(node.name for node in standing.nodes),
        assignments(standing.sizes),
        len(standing.trials),
        ", ".join(f"{count} {status}" for status, count in standing.failures.items()),
        duration(default),
        duration(tuned),
        f"{default / tuned:.2f}x" if default and tuned else "-",
    ]
