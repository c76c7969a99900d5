"""The build cache: results that are slow to make, stored under a hash of all that decides them.

An entry is one file, which holds a checksum and then its content, and appears by a rename. So
builds need no lock, and whatever is wrong with an entry or the folder only makes a miss.
"""

import os
import re
import sys
import time
from collections.abc import Mapping, Set
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass
from functools import cache
from hashlib import file_digest, sha256
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from uuid import uuid4

from tilewright.artifact.sizes import Symbolic
from tilewright.caches import IMPORTED_NS, build_cache_folder
from tilewright.errors import Error
from tilewright.host_system import changed_ns, is_private

_DEFAULT_MEGABYTES = 1024
_PAGE = 4096  # a file takes whole pages of the disk
_CHECKSUM_BYTES = 32
_ENTRY_NAME = re.compile(r"[0-9a-f]{64}(\.[0-9a-f]{32})?")  # the suffix, while it is written
# NumPy computes tables and folds constants, and Jinja lays out the wrappers.
_TOOLS = ("tilewright", "apache-tvm", "apache-tvm-ffi", "ziglang", "numpy", "jinja2")
_PACKAGES = ("tilewright", "tilewright.schedules", "tilewright.templates")


class _UnknownContent(Exception):
    """Something that decides a result cannot be hashed."""


def content_key(*parts: object) -> str | None:
    """A hash of `parts` and of the compiler itself, or None if the result must not be cached."""
    with suppress(_UnknownContent, OSError):
        if compiler := _compiler_digest():
            return sha256(ascii((compiler, _described(parts))).encode()).hexdigest()
    return None


def forget_source() -> None:
    """Has the next key read the compiler's source again, for when more of it has been loaded."""
    _compiler_digest.cache_clear()


def file_state(path: Path, max_bytes: int) -> object:
    """For `content_key`, of a file that is read later. Its time never recurs, so a result that was
    made from an edit in between is never found."""
    with suppress(OSError):
        if path.is_file() and (state := path.stat()).st_size <= max_bytes:
            with path.open("rb") as file:
                return changed_ns(state), file_digest(file, "sha256").hexdigest()
    return _UnknownContent()


def _described(value: object) -> object:
    """As nested lists, whose text is the same in every process."""
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, bytes):
        return sha256(value).digest()
    if isinstance(value, Symbolic):
        return value.text, sorted(value.ranges.items())
    if isinstance(value, Set):
        return sorted(map(_described, value), key=ascii)
    if isinstance(value, Mapping):
        return [_described(item) for item in value.items()]
    if isinstance(value, list | tuple):
        return [_described(item) for item in value]
    # A record's meaning is in its class's code. That is either ours, or stands behind a digest.
    kind = type(value)
    if hasattr(kind, "model_fields"):
        names = list(kind.model_fields)
    elif is_dataclass(value):
        names = [field.name for field in fields(value) if field.compare]
    else:
        raise _UnknownContent
    digest = value.digest() if hasattr(value, "digest") else ""
    if not (digest or kind.__module__.startswith("tilewright.")):
        raise _UnknownContent
    return kind.__qualname__, digest, _described({name: getattr(value, name) for name in names})


@cache
def _compiler_digest() -> str | None:
    """Of the source too, since an editable install changes without its version."""
    digest = sha256(ascii([sys.version, *map(version, _TOOLS)]).encode())
    for package in _PACKAGES:
        spec = find_spec(package)
        assert spec and spec.submodule_search_locations
        root = next(iter(spec.submodule_search_locations))
        for folder, inner, names in os.walk(root):
            inner[:] = sorted(set(inner) - {"__pycache__"})
            for path in (Path(folder, name) for name in sorted(names) if name[0] != "."):
                content = path.read_bytes()
                if IMPORTED_NS <= changed_ns(path.stat()) <= time.time_ns():
                    return None
                digest.update(ascii((str(path).removeprefix(root), len(content))).encode())
                digest.update(content)
    return digest.hexdigest()


@dataclass(frozen=True)
class Cache:
    folder: Path
    max_bytes: int

    @classmethod
    def of_user(cls) -> "Cache":
        megabytes = os.environ.get("TILEWRIGHT_CACHE_MB") or str(_DEFAULT_MEGABYTES)
        if not megabytes.isdecimal():
            raise Error(
                f"TILEWRIGHT_CACHE_MB = {megabytes!r}; accepted: a whole number, or 0 for no cache"
            )
        return cls(build_cache_folder(), int(megabytes) << 20)

    @property
    def max_entry_bytes(self) -> int:
        """A larger one would push out too much else."""
        return self.max_bytes // 4

    def read(self, key: str | None) -> bytes | None:
        with suppress(OSError):
            if key and self._is_usable() and (path := self.folder / key).is_file():
                with path.open("rb") as file:
                    size = min(path.stat().st_size, self.max_entry_bytes)
                    checksum, content = file.read(_CHECKSUM_BYTES), file.read(size)
                if checksum == _checksum(key, content):
                    with suppress(OSError):
                        os.utime(path)  # marks it as recently used
                    return content
        return None

    def write(self, key: str | None, content: bytes) -> None:
        if not key or not self.max_bytes or len(content) > self.max_entry_bytes:
            return
        with suppress(OSError):
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            if not self._is_usable():
                return
            self._make_room(_CHECKSUM_BYTES + len(content))
            partial = self.folder / f"{key}.{uuid4().hex}"
            try:
                with partial.open("xb") as file:
                    file.writelines([_checksum(key, content), content])
                partial.replace(self.folder / key)
            finally:
                partial.unlink(missing_ok=True)

    def _is_usable(self) -> bool:
        """Entries hold machine code, so nobody else may be able to write them."""
        return self.max_bytes > 0 and is_private(self.folder)

    def _make_room(self, nbytes: int) -> None:
        """The ledger grows by a byte for each page written, so that few writes list the folder."""
        with (self.folder / "tilewright-ledger").open("ab", buffering=0) as ledger:
            ledger.write(bytes(_pages(nbytes)))
            if ledger.tell() * _PAGE > self.max_bytes:
                kept = self._keep_newest(self.max_bytes - self.max_entry_bytes)
                ledger.truncate(kept + _pages(nbytes))

    def _keep_newest(self, nbytes: int) -> int:
        """Removes the least recently used entries, and returns the pages that are left."""
        entries = []
        for path in self.folder.iterdir():
            if _ENTRY_NAME.fullmatch(path.name):
                with suppress(OSError):  # another build removed it
                    state = path.stat()
                    entries.append((state.st_mtime_ns, _pages(state.st_size), path))
        total = sum(pages for _, pages, _ in entries)
        for _, pages, path in sorted(entries):
            if total * _PAGE <= nbytes:
                break
            with suppress(OSError):
                path.unlink()
            total -= pages
        return total


def _pages(nbytes: int) -> int:
    return -(-nbytes // _PAGE)


def _checksum(key: str, content: bytes) -> bytes:
    """Covers the key, so that an entry under another's name is damaged too."""
    digest = sha256(key.encode())
    digest.update(content)
    return digest.digest()
