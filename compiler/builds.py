"""`tilewright.build` and its command. They load the compiler only if no earlier build will do."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from tilewright.codegen.toolchain import Toolchain
from tilewright.emit.linking import link_library, sources_folder
from tilewright.errors import Error
from tilewright.measure.listener import Listener
from tilewright.options import NO_OPTIONS, ModelOptions
from tilewright.refusals import bad_value
from tilewright.repeats import Reading, Repeat
from tilewright.targets import Target, resolve_targets

if TYPE_CHECKING:
    from tilewright.frontends import Source
    from tilewright.ir import Module


@dataclass(frozen=True)
class Request:
    source: "Source"
    target: str = "host"
    host: str | None = None
    out: str | Path | None = None
    records: str | Path | None = None
    cc: str | None = None
    options: ModelOptions = NO_OPTIONS
    name: str | None = None
    os: str | None = None

    def build(self, listener: Listener) -> tuple[Path, Reading]:
        """Returns the library's folder, and what it was made from."""
        targets = resolve_targets(self.target, self.host, self.os)
        options = replace(self.options, data=_path(self.options.data) or self.options.data)
        source = _path(self.source) or object()  # a spec of Python objects is never repeated
        repeat = Repeat(source, targets, _path(self.records), options, self.name)
        with sources_folder() as folder:
            if reading := repeat.restore(folder):
                for text in reading.warnings:
                    warnings.warn(text, stacklevel=1)
                toolchain = Toolchain(targets[0].cpu, self.cc, targets[0].platform)
                return link_library(folder, toolchain, self.out), reading
        return self._compile(targets, repeat, listener)

    def _compile(
        self, targets: Sequence[Target], repeat: Repeat, listener: Listener
    ) -> tuple[Path, Reading]:
        """All these imports load TVM."""
        from tilewright import pipeline
        from tilewright.emit.names import library_identifier
        from tilewright.frontends import read_module
        from tilewright.ops.user.uses import noting_reference_runs, noting_uses
        from tilewright.tuning.choose import find_records
        from tilewright.tuning.records import default_records_path

        if self.name is not None and (usable := library_identifier(self.name)) != self.name:
            accepted = f"one that C can take as it is, such as {usable}"
            raise Error(bad_value("--name", self.name, accepted))
        reading = Reading()

        def read() -> "Module":
            """No variable may keep the result, or its weights would stay in memory."""
            listener.progress("Reading", 0, None)
            with noting_uses(reading.definitions):
                module = read_module(self.source, self.options)
            reading.files += map(str, module.data_files)
            reading.warnings = module.graph.warnings if module.graph else ()
            listener.progress("Planning", 0, None)
            return replace(module, name=self.name or module.name)

        def records() -> Path | None:
            found = find_records(self.source, self.records)
            reading.files += filter(None, map(_path, [self.source, self.options.data, found]))
            reading.missing += [] if found else [str(default_records_path(self.source))]
            return found

        def progress(done: int, total: int) -> None:
            listener.progress("Compiling" if done < total else "Linking", done, total)

        keep = partial(repeat.store, reading)
        with noting_reference_runs(reading.reference_runs):
            folder = pipeline.build_module(
                read(), targets, self.out, records(), self.cc, progress, keep
            )
        return folder, reading


def _path(value: object) -> str | None:
    """Its text, if it is the path of a file."""
    return str(Path(value)) if isinstance(value, str | PathLike) else None
