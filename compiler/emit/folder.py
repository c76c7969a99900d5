"""Puts a library in its folder, whole or not at all, and never at the cost of a user's file.

The new files are first written beside the folder, and the two folders then swap in one step. That
would carry off a user's own files, or the ground under their shell. So in those cases the files are
staged inside the folder and renamed one by one; if that is killed, the next build completes it.
"""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tilewright.artifact.manifest import MANIFEST, file_hash, read_document
from tilewright.errors import Error
from tilewright.file_names import fitted_name
from tilewright.host_system import c_function, locked
from tilewright.targets.platform import host_platform

_STAGED = ".tilewright-staged"
_READY = ".tilewright-ready"


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)


def files_in(folder: Path) -> dict[str, Path]:
    """By their paths within it."""
    return {p.relative_to(folder).as_posix(): p for p in sorted(folder.rglob("*")) if p.is_file()}


def publish(files: Mapping[str, Path], out: Path) -> None:
    """Copies each file to its path within `out`."""
    try:
        folder = Path(os.path.realpath(out))
        if folder.exists() and not folder.is_dir():
            raise Error(f"the output folder {out} is a file")
        folder.parent.mkdir(parents=True, exist_ok=True)
        with ExitStack() as turn:
            with suppress(OSError):  # NFS cannot lock a folder
                turn.enter_context(locked(folder.parent))
            if (folder / _READY).is_dir():
                _move_in(folder)
            ours = _our_files(folder)
            _refuse_conflicts(files, folder, ours)
            if not (_is_swappable(folder, ours) and _swap(files, folder, ours)):
                with _staged(files, folder / _STAGED) as staged:
                    staged.rename(folder / _READY)
                _move_in(folder)
    except OSError as error:
        raise Error(f"cannot write the library to {out}: {error.strerror}") from None


def _listed_hashes(folder: Path) -> dict[str, object] | None:
    """None unless the folder has a manifest of ours."""
    with suppress(Error):
        hashes = read_document(folder).get("files")
        if isinstance(hashes, dict) and _is_plain_file(folder / MANIFEST):
            return hashes
    return None


def _our_files(folder: Path) -> set[str]:
    """The files that an earlier build wrote, and that nobody has changed since."""
    hashes = _listed_hashes(folder)
    if hashes is None:
        return set()
    inside = (name for name in hashes if not Path(name).is_absolute())
    return {MANIFEST, *(name for name in inside if _hash(folder / name) == hashes[name])}


def _is_plain_file(path: Path) -> bool:
    """Whether it is a regular file, reached through no link and no `..`."""
    return path.is_file() and path.resolve() == path


def _hash(path: Path) -> str:
    return file_hash(path) if _is_plain_file(path) else ""


def _refuse_conflicts(files: Mapping[str, Path], folder: Path, ours: set[str]) -> None:
    for name in sorted(files.keys() - ours):
        path = folder / name
        if _is_plain_file(path) and file_hash(path) == file_hash(files[name]):
            continue
        parents = (folder / parent for parent in Path(name).parents)
        blocked = [path, *(p for p in parents if p.is_symlink() or not p.is_dir())]
        if obstacle := next(filter(os.path.lexists, blocked), None):
            raise Error(
                f"{obstacle} is in the way, and is not a file as Tilewright wrote it; "
                "move it, or choose another output folder"
            )


def _is_swappable(folder: Path, ours: set[str]) -> bool:
    if not folder.exists():
        return True
    expected = {*ours, *(parent.as_posix() for name in ours for parent in Path(name).parents)}
    return (
        not Path.cwd().is_relative_to(folder)
        and os.access(folder.parent, os.W_OK)
        and all(path.relative_to(folder).as_posix() in expected for path in folder.rglob("*"))
    )


@contextmanager
def _staged(files: Mapping[str, Path], staged: Path) -> Iterator[Path]:
    """A folder whose files have reached the disk. It also clears what a killed build left."""
    shutil.rmtree(staged, ignore_errors=True)
    try:
        for name, source in files.items():
            (staged / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, staged / name)
            with (staged / name).open("r+b") as file:
                os.fsync(file)
        yield staged
    finally:
        shutil.rmtree(staged, ignore_errors=True)


def _swap(files: Mapping[str, Path], folder: Path, ours: set[str]) -> bool:
    """False where the system cannot swap two folders."""
    with _staged(files, folder.with_name(fitted_name(f"{_STAGED}-{folder.name}"))) as staged:
        if not folder.exists():
            staged.rename(folder)
            return True
        shutil.copymode(folder, staged)
        if (call := host_platform().swap_call) is None:
            return False
        function, here, flag = call
        rename = c_function(function)
        if rename is None or not _is_swappable(folder, ours):  # a file may have just arrived
            return False
        return not rename(here, bytes(staged), here, bytes(folder), flag)


def _move_in(folder: Path) -> None:
    """Moves the ready files to their places, the manifest last. It can resume at any point."""
    ready = folder / _READY
    hashes = _listed_hashes(ready)
    if hashes is not None:
        ours = _our_files(folder)
        waiting = sorted(_our_files(ready), key=lambda name: name == MANIFEST)
        _refuse_conflicts({name: ready / name for name in waiting}, folder, ours)
        for name in ours - {MANIFEST, *hashes}:
            (folder / name).unlink()
            with suppress(OSError):
                os.removedirs((folder / name).parent)  # stops at `folder`, which holds `ready`
        for name in waiting:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (ready / name).replace(folder / name)
    shutil.rmtree(ready)
