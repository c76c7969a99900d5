"""From a source to a library: read, choose configs, lower, emit."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import as_completed
from multiprocessing import current_process
from pathlib import Path

import loky

from tilewright.emit.entry import Entry
from tilewright.emit.folder import publish
from tilewright.emit.library import library_files
from tilewright.emit.names import kernel_identifiers, library_identifier, symbol_prefix
from tilewright.emit.toolchain import Toolchain
from tilewright.frontends import Source, read_source
from tilewright.graph import Config, Graph, Node
from tilewright.lowering.compiled import CompiledKernel
from tilewright.lowering.lower import lower
from tilewright.targets import Target, resolve_target
from tilewright.tuning.choose import choose_config, find_records

Progress = Callable[[int, int], None]
"""Is told how many distinct kernels have been lowered, and how many there are."""

_Job = tuple[Node, Target, Config, str]

# A worker spends about 1.5 s importing TVM, which is the time to lower about six kernels.
_KERNELS_PER_WORKER = 6


def build(
    source: Source,
    target: str = "host",
    host: str | None = None,
    out: str | Path | None = None,
    records: str | Path | None = None,
    cc: str | None = None,
    progress: Progress | None = None,
) -> Path:
    """Builds a library, and returns its folder."""
    resolved = resolve_target(target, host)
    graph = read_source(source)
    return build_graph(graph, resolved, out, find_records(source, records), cc, progress)


def build_graph(
    graph: Graph,
    target: Target,
    out: str | Path | None = None,
    records: Path | None = None,
    cc: str | None = None,
    progress: Progress | None = None,
) -> Path:
    folder = Path("generated", library_identifier(graph.name)) if out is None else Path(out)
    kernel_identifiers(node.name for node in graph.nodes)  # refuses before the slow part
    toolchain = Toolchain(target.cpu, cc)
    entries = compile_graph(graph, target, records, progress)
    publish(library_files(graph.name, target, entries, toolchain), folder)
    return folder


def compile_graph(
    graph: Graph, target: Target, records: Path | None = None, progress: Progress | None = None
) -> list[Entry]:
    """An entry for each node. Nodes that differ only in name share their compiled kernel."""
    choices = [choose_config(node, target, records) for node in graph.nodes]
    jobs: list[_Job] = []
    known: dict[object, int] = {}
    places = []
    for node, choice in zip(graph.nodes, choices, strict=True):
        key = repr(node.operator), node.strided, tuple(sorted(choice.config.items()))
        places.append(known.setdefault(key, len(jobs)))
        if places[-1] == len(jobs):
            jobs.append((node, target, choice.config, symbol_prefix(graph.name, len(jobs))))

    compiled: dict[int, CompiledKernel] = {}
    report = progress or (lambda done, total: None)
    report(0, len(jobs))
    for place, kernel in _lower_all(jobs):
        compiled[place] = kernel
        report(len(compiled), len(jobs))
    return [
        Entry(node, choice.config, choice.origin, compiled[place], choice.note)
        for node, choice, place in zip(graph.nodes, choices, places, strict=True)
    ]


def _lower_all(jobs: Sequence[_Job]) -> Iterator[tuple[int, CompiledKernel]]:
    """Each job's index and result, as they finish."""
    workers = min(loky.cpu_count(), len(jobs) // _KERNELS_PER_WORKER)
    if workers < 2 or current_process().daemon:  # a daemon may not have children
        yield from ((place, lower(*job)) for place, job in enumerate(jobs))
        return
    # Unlike multiprocessing, loky neither forks our threads nor runs the user's script again.
    pool = loky.ProcessPoolExecutor(workers)
    try:
        futures = {pool.submit(lower, *job): place for place, job in enumerate(jobs)}
        yield from ((futures[future], future.result()) for future in as_completed(futures))
    finally:
        pool.shutdown(kill_workers=True)
