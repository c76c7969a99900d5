"""Camera frames by NumPy, in whole 64ths of a step."""

from collections.abc import Sequence

import numpy as np


def resized(form: str, planes: Sequence[np.ndarray], size: tuple[int, int]) -> np.ndarray:
    """As [height, width, 3], in the order RGB. The planes' rows have no padding."""
    first, *chroma = (plane.astype(np.int64) for plane in planes)
    if chroma:
        pairs = chroma[0].reshape(len(chroma[0]), -1, 2).repeat(2, 0).repeat(2, 1) - 128
        u, v = np.moveaxis(pairs if form == "nv12" else pairs[..., ::-1], 2, 0)
        y = _rounded(np.maximum(first - 16, 0) * 19071 / 256)
        green = y - _rounded(u * 3203 / 128) - _rounded(v * 6660 / 128)
        image = np.dstack([y + _rounded(v * 13074 / 128), green, y + _rounded(u * 16531 / 128)])
    else:
        image = 64 * first.reshape(len(first), -1, len(form))[..., [*map(form.index, "rgb")]]
    image, is_blended = image.clip(0, 255 * 64), False
    for axis, new in enumerate(size):
        old = image.shape[axis]
        places = ((np.arange(new) + 0.5) * old / new - 0.5).clip(0, old - 1)
        before = np.floor(places).astype(int)
        if (places != before).any():
            before, is_blended = before.clip(0, old - 2), True
        shares = np.rint((places - before) * 2**15).clip(0, 2**15 - 1) / 2**15
        a, b = (image.take(before + i, axis, mode="clip") for i in (0, 1))
        image = a + _rounded((b - a) * shares.reshape(-1, *[1] * (2 - axis)))
    return (image + (20 if chroma and is_blended else 32)) // 64


def _rounded(x: np.ndarray) -> np.ndarray:
    return np.floor(x + 0.5).astype(np.int64)
