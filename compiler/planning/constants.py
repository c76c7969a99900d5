"""The constants of all of a library's graphs, for one target. Equal ones are stored once."""

from hashlib import sha256
from io import BytesIO

import numpy as np

from tilewright.planning.arena import aligned
from tilewright.planning.blocks import Block


class Constants:
    def __init__(self) -> None:
        self._file = BytesIO()
        self._by_digest: dict[bytes, int] = {}
        self._by_block: dict[Block, int] = {}

    @property
    def data(self) -> bytes:
        return self._file.getvalue()  # which, unlike a bytearray's `bytes`, copies nothing

    @property
    def starts(self) -> tuple[int, ...]:
        return tuple(self._by_digest.values())

    def start(self, block: Block) -> int:
        """Stores it on first use."""
        if block not in self._by_block:
            self._by_block[block] = self._store(block)
        return self._by_block[block]

    def _store(self, block: Block) -> int:
        """Writes it in place, since one constant may be most of a large model."""
        assert block.data is not None
        end, file = self._file.tell(), self._file
        if block.nbytes:
            file.seek(end + aligned(block.nbytes) - 1)
            file.write(b"\0")  # and zeros up to there
        space = np.frombuffer(file.getbuffer(), np.uint8, block.nbytes, end)
        if block.pack:
            block.pack(block.data, space)
        else:
            np.copyto(space.view(block.data.dtype).reshape(block.data.shape), block.data)
        digest = sha256(space.data).digest()
        del space  # a file that is viewed cannot change its size
        if digest in self._by_digest:
            file.truncate(file.seek(end))
        return self._by_digest.setdefault(digest, end)
