"""The constants of all of a library's graphs, for one target. Equal ones are stored once."""

from hashlib import sha256
from io import BytesIO

import numpy as np

from tilewright.planning.arena import aligned
from tilewright.planning.blocks import Block


class Constants:
    def __init__(self, may_change: bool = False) -> None:
        """If training may change them, those that hold a single value, as a fresh bias does, are
        equal only by chance. They stay apart, so that new weights get the same places."""
        self._may_change = may_change
        self._file = BytesIO()
        self._by_digest: dict[object, int] = {}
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
        is_apart = self._may_change and block.nbytes and _is_uniform(block.data)
        digest = block if is_apart else sha256(space.data).digest()
        del space  # a file that is viewed cannot change its size
        if digest in self._by_digest:
            file.truncate(file.seek(end))
        return self._by_digest.setdefault(digest, end)


def _is_uniform(data: np.ndarray) -> bool:
    return bool(data.flat[0] == data.flat[-1] and (data == data.flat[0]).all())
