"""The OpenCL images through which kernels read buffers."""

from math import isqrt
from typing import NamedTuple, Self

TEXELS, INPUT_TEXELS = IMAGES = "texels", "input_texels"
"""The wrapper's variables for an image of the packed weights, and for one of the first input."""

TEXEL_BYTES = 16

_LEAST_WIDTH = 64  # Mali and Adreno want rows of a multiple of so many texels


class ImageShape(NamedTuple):
    width: int
    """A power of two."""
    height: int

    @classmethod
    def over(cls, size_bytes: int) -> Self:
        """Nearly square, which wastes little of a last row, and puts 4 GB within 16,384 a side."""
        texels = max(-(-size_bytes // TEXEL_BYTES), 1)
        width = max(1 << isqrt(texels - 1).bit_length(), _LEAST_WIDTH)
        return cls(width, -(-texels // width))

    @property
    def bytes(self) -> int:
        """What the buffer must hold."""
        return self.width * self.height * TEXEL_BYTES
