"""Makes a library of a folder of sources, with the C toolchain. None of this needs TVM.

Besides the manifest and the files that users get, the folder holds these in `PARTS`:

| File | Is |
|---|---|
| `*.o` | A CPU kernel |
| `SYMBOL.bin` | Read-only data, which may be huge, and so is never read into memory |
| `*.s` | Reserves the space for all of that data |
"""

import mmap
import shutil
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from hashlib import sha256
from pathlib import Path
from tempfile import TemporaryDirectory

from tilewright.artifact.manifest import (
    MANIFEST,
    file_hash,
    list_files,
    read_manifest,
    shared_library,
)
from tilewright.codegen.toolchain import Toolchain
from tilewright.emit.folder import files_in, publish
from tilewright.errors import Error

PARTS = "parts"


@contextmanager
def sources_folder() -> Iterator[Path]:
    try:
        with TemporaryDirectory(prefix="tilewright-") as folder:
            yield Path(folder)
    except OSError as error:
        raise Error(f"cannot compile the library: {error}") from None


def link_library(folder: Path, toolchain: Toolchain, out: str | Path | None) -> Path:
    """Puts the whole library in `out`, by default generated/NAME, and returns that."""
    name = link(folder, toolchain, is_shared=True)
    out = Path("generated", name) if out is None else Path(out)
    new, old = read_manifest(folder), None
    with suppress(Error):
        old = read_manifest(out) if new.weights_bytes else None
    publish(files_in(folder), out)
    if old and old.weights_bytes and old.code_hash != new.code_hash:
        warnings.warn(
            f"the code in {out} has changed, so the library that was there refuses the new weights",
            stacklevel=1,
        )
    return out


def link(folder: Path, toolchain: Toolchain, is_shared: bool) -> str:
    """Turns the folder into a library's, and returns its name. It always has a static library,
    which lacks the wrappers if the toolchain cannot compile those."""
    manifest, parts = read_manifest(folder), folder / PARTS
    name, platform, is_whole = manifest.name, manifest.target.platform, toolchain.has_c_library
    parts.mkdir(exist_ok=True)  # the cache keeps no empty folder
    kernels = sorted(parts.glob("*.o"), key=lambda path: (len(path.name), path.name))
    sources = [*sorted(folder.glob("src/*.c") if is_whole else ()), *parts.glob("*.s")]
    objects = [parts / f"{source.stem}.o" for source in sources]
    with ThreadPoolExecutor() as pool:
        list(pool.map(toolchain.compile, sources, objects))
    for data in parts.glob("*.bin"):
        _fill(objects[-1], data)
    archive = platform.static_library(name) if is_whole else platform.kernel_library(name)
    toolchain.archive(objects + kernels, folder / "lib" / archive)
    if is_shared and is_whole:
        toolchain.link_shared(objects + kernels, folder / shared_library(manifest))
    shutil.rmtree(parts)
    files = files_in(folder)
    list_files(folder, {each: file_hash(files[each]) for each in files.keys() - {MANIFEST}})
    return name


def data_marker(symbol: str) -> bytes:
    """What the space for a symbol's data starts with, until it is filled."""
    return sha256(symbol.encode()).digest()


def _fill(path: Path, data: Path) -> None:
    """Moves data into its space in an object. With `.incbin`, the assembler holds two copies."""
    with path.open("r+b") as file, data.open("rb") as content:
        with mmap.mmap(file.fileno(), 0) as mapped:
            file.seek(mapped.find(data_marker(data.stem)))
        shutil.copyfileobj(content, file)
    data.unlink()
