"""`tilewright.tune`, `verify` and `bench`. The commands print what the same code gives."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from tilewright import pipeline
from tilewright.codegen.toolchain import Toolchain
from tilewright.emit.library import write_library
from tilewright.emit.variant import Variant
from tilewright.errors import Error
from tilewright.frontends import Source, read_module
from tilewright.ir import Module
from tilewright.ir.fields import MAX_SIZE
from tilewright.measure import built
from tilewright.measure.listener import Listener
from tilewright.measure.options import Sizes, check_count, read_sizes, select_kernels
from tilewright.measure.report import Report
from tilewright.measure.verify.runtimes import NAMES
from tilewright.options import NO_OPTIONS, Data, ModelOptions
from tilewright.refusals import bad_value
from tilewright.runtime.library import Library
from tilewright.schedules import Space
from tilewright.targets import Target, resolve_target
from tilewright.tuning.records import default_records_path
from tilewright.tuning.request import Request
from tilewright.tuning.summary import Summary
from tilewright.tuning.tuner import USUAL_TRIALS

Names = str | Sequence[str]

_SECONDS = {"": 1, "s": 1, "m": 60, "min": 60, "h": 3600}


def tune(
    source: Source,
    target: str = "host",
    *,
    host: str | None = None,
    os: str | None = None,
    device: Names = (),
    trials: int | None = None,
    time: float | str | None = None,
    records: str | Path | None = None,
    kernel: Names = (),
    sizes: Mapping[str, int] | None = None,
    cc: str | None = None,
    scheduler: str | None = None,
    **options: Any,  # noqa: ANN401
) -> Summary:
    """Finds each kernel's fastest config, and records it for `build` to use.

    `options` are those that `build` takes for a model.
    """
    choices = _listed(kernel), sizes or {}, ModelOptions(**options)
    request = tuning_request(source, target, host, trials, time, records, *choices, os)
    return request.run(_listed(device), cc, scheduler, Listener())


def verify(
    library: Library | Source,
    target: str | None = None,
    *,
    device: Names = (),
    kernel: Names = (),
    sizes: Mapping[str, int] | None = None,
    cc: str | None = None,
    scheduler: str | None = None,
    model: str | Path | None = None,
    data: Data | None = None,
    runs: int | None = None,
    threads: int | None = None,
    **building: Any,  # noqa: ANN401
) -> Report:
    """Checks kernels against their references, or a model against its own runtime.

    A source is built first, for `target` and with any other arguments of `build`.
    """
    if isinstance(library, str | PathLike) and Path(library).suffix.lower() in NAMES:
        model = model or Path(library)
    choices = _listed(kernel), sizes or {}, data, threads, Path(model) if model else None, runs
    with _folder(library, cc, data, target=target, **building) as folder:
        request = built.Request(folder, _listed(device), scheduler, cc, *choices)
        return built.BuiltLibrary(request).measure(Listener())


def bench(
    library: Library | Source,
    target: str | None = None,
    *,
    device: Names = (),
    kernel: Names = (),
    sizes: Mapping[str, int] | None = None,
    cc: str | None = None,
    scheduler: str | None = None,
    data: Data | None = None,
    threads: int | None = None,
    beside: str | None = None,
    **building: Any,  # noqa: ANN401
) -> Report:
    """Checks and times kernels, or times a model and its layers. A source is as for `verify`."""
    choices = _listed(kernel), sizes or {}, data, threads
    with _folder(library, cc, data, target=target, **building) as folder:
        request = built.Request(folder, _listed(device), scheduler, cc, *choices, beside=beside)
        return built.BuiltLibrary(request, built.TIMING).measure(Listener())


def tuning_request(
    source: Source,
    target_name: str,
    host: str | None = None,
    trials: int | None = None,
    time: float | str | None = None,
    records: str | Path | None = None,
    kernels: Sequence[str] = (),
    sizes: Sizes = (),
    options: ModelOptions = NO_OPTIONS,
    os: str | None = None,
) -> Request:
    """Refuses any mistake before the work starts."""
    check_count("--trials", trials, MAX_SIZE)
    seconds = None if time is None else _read_time(time)
    target = resolve_target(target_name, host, os)
    module = pipeline.optimised(read_module(source, options), [target])[target]
    every = pipeline.module_nodes(module, target)
    nodes, given = select_kernels(every, kernels), read_sizes(every, sizes)
    if nodes and all(node.nonzero_weights for node in nodes):
        raise Error(f"{nodes[0].name} has pruned weights; accepted: kernels with dense ones")
    nodes = [node for node in nodes if not node.nonzero_weights]
    for node in () if module.graph else nodes:
        Space(node, target).complete(node.pinned)
    path = Path(records) if records else default_records_path(source)
    trials = trials or (None if seconds else USUAL_TRIALS)
    build = partial(_build_model, module, target) if module.graph else None
    return Request(nodes, target, given, path, trials, seconds, build)


def _build_model(
    module: Module, target: Target, cc: str | None, records: Path, folder: Path
) -> Variant:
    variant = pipeline.compile_module(module, target, records)
    write_library(module.name, [variant], Toolchain(target.cpu, cc, target.platform), folder)
    return variant


def _read_time(time: float | str) -> float:
    text = f"{time:f}" if isinstance(time, float) else str(time).lower()
    match = re.fullmatch(r"\s*([0-9]{0,9}\.?[0-9]{1,9})\s*([a-z]*)\s*", text)
    if not match or match[2] not in _SECONDS or not float(match[1]):
        raise Error(bad_value("--time", time, "a time above 0, such as 90s, 5m or 1.5h"))
    return float(match[1]) * _SECONDS[match[2]]


def _listed(names: Names | None) -> list[str]:
    return [names] if isinstance(names, str) else [*(names or ())]


@contextmanager
def _folder(
    library: Library | Source,
    cc: str | None,
    data: Data | None,
    **building: Any,  # noqa: ANN401
) -> Iterator[Path]:
    """That of a built library. A source's lasts as long as the context, unless `out` is given."""
    given = {key: value for key, value in building.items() if value is not None}
    if isinstance(library, Library):
        library = library.folder
    if not (isinstance(library, str | PathLike) and Path(library).is_dir()):
        keys = {key: given.pop(key) for key in vars(NO_OPTIONS) if key in given}
        is_half = str(keys.get("precision")).lower() == "float16"
        options = ModelOptions(**keys, data=data if is_half else None)
        with TemporaryDirectory(prefix="tilewright-") as scratch:
            given = {"out": Path(scratch, "library"), **given}
            yield pipeline.build(library, cc=cc, options=options, **given)
    elif given:
        raise Error(f"{next(iter(given))} is for building a source, but {library} is built already")
    else:
        yield Path(library)
