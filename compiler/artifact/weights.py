"""NAME.weights: a header of 64 bytes, and then a library's constants just as its kernels read them.

`templates/model/weights.c` checks it. Numbers are little-endian, and checksums are XXH64's.
"""

import struct
from collections.abc import Sequence
from mmap import ACCESS_READ, mmap
from pathlib import Path

from tilewright.errors import Error

MAGIC = b"TWWEIGHT"
VERSION = 1
"""Every version starts with the magic and this number."""
# The magic, the version, the hash of the code that can use it, the constants' bytes, their
# checksum, and the header's own, for which that last field is 0.
_HEADER = struct.Struct("<8sQ16sQQ8xQ")


def weights_file(library: str) -> str:
    """Within its folder."""
    return f"{library}.weights"


def mapped_weights(path: Path) -> memoryview:
    """The whole file, unchecked. It stays as it is if a build replaces it."""
    try:
        if path.exists() and not path.is_file():  # a pipe would wait for a writer
            raise Error(f"cannot load {path}: it is not a regular file")
        with path.open("rb") as file:
            is_empty = not path.stat().st_size
            return memoryview(b"" if is_empty else mmap(file.fileno(), 0, access=ACCESS_READ))
    except OSError as error:
        raise Error(f"cannot load {path}: {error.strerror}") from None


def weights_header(code_hash: str, constants: Sequence[bytes | memoryview]) -> bytes:
    import xxhash  # which loading a library does without

    checksum = xxhash.xxh64()
    for piece in constants:
        checksum.update(piece)
    fields = MAGIC, VERSION, code_hash.encode(), sum(map(len, constants)), checksum.intdigest()
    return _HEADER.pack(*fields, xxhash.xxh64_intdigest(_HEADER.pack(*fields, 0)))
