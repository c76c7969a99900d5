"""What the compiler needs of the system that it runs on, where Windows does it another way."""

import ctypes
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from hashlib import sha256
from pathlib import Path

from filelock import FileLock, lock_descriptor

from tilewright.caches import locks_folder

_IS_WINDOWS = os.name == "nt"


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Makes processes take turns at an existing file or folder. Leaves no file beside it."""
    if _IS_WINDOWS:  # which cannot open a folder, nor read a locked file, nor replace an open one
        with FileLock(locks_folder() / sha256(os.fsencode(path.resolve())).hexdigest()):
            yield
        return
    while True:
        descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
        try:
            lock_descriptor(descriptor, poll_interval=0.005)
            if os.path.samestat(os.fstat(descriptor), path.stat()):  # else it has been replaced
                yield
                return
        finally:
            os.close(descriptor)


def changed_ns(state: os.stat_result) -> int:
    """When a file last changed. Unlike the time of modification, which is all that Windows has,
    this moves when an older copy is put back."""
    return state.st_mtime_ns if _IS_WINDOWS else state.st_ctime_ns


def is_private(folder: Path) -> bool:
    """Whether no other user can write there. Windows sees to that within a user's own folders."""
    state = folder.stat()
    return _IS_WINDOWS or (state.st_uid == os.geteuid() and not state.st_mode & 0o022)


def c_function(name: str) -> Callable[..., int] | None:
    """One of the C library's, if this system has it."""
    return None if _IS_WINDOWS else getattr(ctypes.CDLL(None), name, None)
