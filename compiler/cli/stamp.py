"""`build --stamp`: lets a build system ask for a build every time, and pay only when one is due."""

import json
import time
from collections.abc import Iterable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from tilewright.errors import Error
from tilewright.host_system import changed_ns

_HEADING = b"Tilewright build stamp\n"


class Stamp:
    def __init__(self, path: Path, request: object) -> None:
        """The `repr` of `request` says what is to be built."""
        self._path, self._started = path, time.time_ns()
        self._request = [version("tilewright"), str(Path.cwd()), repr(request)]
        self._content = path.read_bytes() if path.exists() else b""
        if not _HEADING.startswith(self._content[: len(_HEADING)]):
            raise Error(f"{path} is in the way, and is not a stamp; name another file")

    def is_fresh(self) -> bool:
        """Whether the same build was done, and no file that it read or wrote has changed since."""
        with suppress(ValueError, TypeError):  # a killed build can leave it cut short
            _, states = json.loads(self._content[len(_HEADING) :])
            return self._content == self._describe(map(Path, states))
        return False

    def write(self, read: Iterable[Path], written: Iterable[Path]) -> None:
        """`read` includes those that were looked for, and not found."""
        read = sorted(read)
        content = self._describe([*read, *written])
        if any(self._started <= _changed(path) <= time.time_ns() for path in read):
            content = _HEADING  # edited while the build ran
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._path.write_bytes(content)

    def _describe(self, files: Iterable[Path]) -> bytes:
        states = {str(path): _changed(path) for path in files}
        return _HEADING + json.dumps([self._request, states], indent=1).encode()


def _changed(path: Path) -> int:
    return changed_ns(path.stat()) if path.exists() else 0
