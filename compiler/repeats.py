"""Keeps a library's sources in the build cache, so that repeating a build only links them again.

That does not even load TVM, unless the user has operators. The C compiler is no part of an entry.
"""

import io
import json
import os
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from zipfile import ZipFile

from tilewright.artifact.manifest import file_hash
from tilewright.codegen.cache import Cache, content_key, forget_source
from tilewright.emit.folder import files_in
from tilewright.errors import Error
from tilewright.host_system import changed_ns
from tilewright.targets import resolve_target

_READERS = ("onnx", "protobuf", "tflite", "flatbuffers", "pydantic")
_NOTES = "notes.json"


@dataclass
class Reading:
    """What reading a source depended on, and what it told the user."""

    files: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    """Files that were looked for, and not found."""
    definitions: list[tuple[str, str]] = field(default_factory=list)
    """Each use of a user's operator: its name, and its keys with the digest of its TE."""
    reference_runs: list[str] = field(default_factory=list)
    """Those whose NumPy references the build ran. Only building again can check such results."""
    warnings: Sequence[str] = ()

    @property
    def paths(self) -> list[Path]:
        return [*map(Path, self.files + self.missing)]


class Repeat:
    """The last build of one request from this folder. It holds if all that it read does."""

    def __init__(self, *request: object) -> None:
        """`request` is what else decides the sources, for `content_key`."""
        self._cache, self._key, self._started = Cache.of_user(), None, time.time_ns()
        with suppress(Error, OSError):  # an unknown host, or no working folder
            setting = str(Path.cwd()), resolve_target("host"), [*map(_version, _READERS)]
            self._key = content_key("sources", request, setting, _users_operators())
        forget_source()

    def restore(self, folder: Path) -> Reading | None:
        """Writes the sources again, unless something has changed."""
        if not (content := self._cache.read(self._key)):
            return None
        with ZipFile(io.BytesIO(content)) as archive:
            fields, states = json.loads(archive.read(_NOTES))
            reading = Reading(**fields)
            if _states(reading) != states or not _are_unchanged(reading.definitions):
                return None
            archive.extractall(folder, set(archive.namelist()) - {_NOTES})
        return reading

    def store(self, reading: Reading, folder: Path) -> None:
        if reading.reference_runs:
            return
        forget_source()
        files = files_in(folder)
        is_small = sum(path.stat().st_size for path in files.values()) < self._cache.max_entry_bytes
        if not (self._key and is_small and content_key()):  # the compiler may have been edited
            return
        states = _states(reading)
        with suppress(OSError):
            if states is None or any(map(self._is_edited, map(Path, reading.files))):
                return
            with ZipFile(content := io.BytesIO(), "w", strict_timestamps=False) as archive:
                archive.writestr(_NOTES, json.dumps([asdict(reading), states]))
                for name, path in files.items():
                    archive.write(path, name)
            self._cache.write(self._key, content.getvalue())

    def _is_edited(self, path: Path) -> bool:
        """Whether it, or the link that it is, changed while this build ran."""
        changed = max(changed_ns(path.stat()), changed_ns(path.lstat()))
        return self._started <= changed <= time.time_ns()


def _states(reading: Reading) -> list[list[str]] | None:
    """Each file's hash, and where links lead to it, since a reader may refuse those.

    None if a missing one has come, or if one is gone or is a pipe, which can be read only once.
    """
    paths = [*map(Path, reading.files)]
    with suppress(OSError):
        if all(path.is_file() for path in paths) and not any(map(os.path.exists, reading.missing)):
            return [[os.path.realpath(path), file_hash(path)] for path in paths]
    return None


def _users_operators() -> list[object]:
    if "tvm" not in sys.modules:  # without which there can be none
        return []
    from tilewright.ops.user.uses import users_operators

    return users_operators()


def _are_unchanged(definitions: Sequence[tuple[str, str]]) -> bool:
    if not definitions:
        return True
    from tilewright.ops.user.uses import is_unchanged

    return all(is_unchanged(*definition) for definition in definitions)


def _version(package: str) -> str | None:
    with suppress(PackageNotFoundError):
        return version(package)
    return None
