"""Where caches are kept: Tilewright's own, Zig's of C libraries, and PoCL's of kernels.

Zig and PoCL fail without one, and many containers have a home folder that is read-only or missing.
"""

import atexit
import os
import shutil
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from tempfile import mkdtemp

IMPORTED_NS = time.time_ns()
"""When this process began to load Tilewright. It may not be running a file changed since."""


def build_cache_folder() -> Path:
    given = os.environ.get("TILEWRIGHT_CACHE_DIR")
    return Path(given).absolute() if given else Path(_user_caches(), "tilewright")


def mesa_folder() -> Path:
    """Apart from the build cache, since it is neither bounded nor made again by itself."""
    return Path(_user_caches(), "tilewright-mesa")


def locks_folder() -> Path:
    return Path(_user_caches(), "tilewright-locks")


def qemu_file() -> Path:
    return Path(_user_caches(), "tilewright-qemu-aarch64")


def cache_variables() -> dict[str, str]:
    """Environment variables that name the usual folders, or a temporary one in their place."""
    caches = _user_caches()
    zig = _writable(os.environ.get("ZIG_GLOBAL_CACHE_DIR") or f"{caches}/zig")
    return {"XDG_CACHE_HOME": caches, "ZIG_GLOBAL_CACHE_DIR": zig}


def _user_caches() -> str:
    return _writable(os.environ.get("XDG_CACHE_HOME") or "~/.cache")


def _writable(name: str) -> str:
    with suppress(OSError, RuntimeError):  # the latter, if the user has no home at all
        folder = Path(name).expanduser().absolute()
        folder.mkdir(parents=True, exist_ok=True)
        if os.access(folder, os.W_OK | os.X_OK):
            return str(folder)
    return temporary_folder()


@cache
def temporary_folder() -> str:
    """Lasts as long as this process. One with a lasting name could be planted by another user."""
    folder = mkdtemp(prefix="tilewright-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
