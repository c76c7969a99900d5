"""Lays constant weights out in panels, in the fewest bits that lose nothing, and applies them."""

from math import prod
from typing import NamedTuple

import numpy as np

from tilewright.ir import Value, apply, constant
from tilewright.ops.base.panels import K_STEP, in_panels
from tilewright.ops.compressed_gather import CompressedGather
from tilewright.ops.compressed_gemm import CompressedGemm
from tilewright.ops.reshape import reshaped

FEWEST_WEIGHTS = 2**12
"""Below this, floats are not worth a panel's padding and its kernel."""


def is_widened_matrix(x: Value, dtype: str) -> bool:
    """Whether casting a constant should wait, since a product may take its float16 as it is."""
    is_matrix = x.data is not None and x.data.ndim == 2 and x.data.size >= FEWEST_WEIGHTS
    return is_matrix and (x.dtype, dtype) == ("float16", "float32")


class Compressed(NamedTuple):
    """The arguments and the keys that both operators have for their weights. Equal weights give
    equal bytes, which a library stores once."""

    arguments: list[Value]
    keys: dict[str, object]

    @classmethod
    def of_integers(
        cls,
        steps: np.ndarray,
        zero_point: np.ndarray,
        scale: np.ndarray | None = None,
        block: int | None = None,
    ) -> "Compressed":
        """`steps` is `[n, k]`, of int8 or uint8. The others broadcast to `[n, blocks]`. A zero
        point is in the range of the same type, and `block` a multiple of `K_STEP`."""
        n, k = steps.shape
        block = block if block and block < k else None
        shape = n, -(-k // (block or k))
        zero_point = np.broadcast_to(zero_point, shape).astype(np.int16)
        b_dtype, shift = _narrowest(steps, zero_point)
        octets = steps.view(np.uint8) + np.uint8(shift % 256)
        octets = np.pad(octets, [(0, 0), (0, -k % (block or K_STEP))])
        if b_dtype == "uint4":
            octets = octets[:, ::2] | octets[:, 1::2] << np.uint8(4)
        arrays = [np.ascontiguousarray(octets).view(np.int32)]
        keys: dict[str, object] = {"n": n, "k": k, "b_dtype": b_dtype, "block": block}
        if b_dtype == "int8" and _has_reduced_range(octets.view(np.int8)):
            keys["reduce_range"] = True
        if scale is not None:
            arrays.append(np.broadcast_to(narrowed(scale), shape))
            keys["b_scale"] = arrays[-1].dtype.name
        if (zero_point + shift != 8 * (b_dtype == "uint4")).any():
            arrays.append((zero_point + shift).astype(np.int8))
            keys["b_zero_point"] = True
        return cls([constant(in_panels(array)) for array in arrays], keys)

    @classmethod
    def of_floats(cls, weights: np.ndarray) -> "Compressed":
        """`weights` is `[n, k]`."""
        n, k = weights.shape
        panels = in_panels(np.pad(narrowed(weights), [(0, 0), (0, -k % K_STEP)]))
        return cls([constant(panels)], {"n": n, "k": k, "b_dtype": panels.dtype.name})

    def times(self, a: Value, *others: Value, **keys: object) -> Value:
        """`a[..., k]` by the weights. `others` are the operator's later arguments."""
        *rows, k = a.shape
        matrix = reshaped(a, (prod(rows), k))
        result = apply(CompressedGemm, matrix, *self.arguments, *others, **self.keys | keys)
        return reshaped(result, (*rows, result.shape[-1]))

    def at(self, indices: Value, dtype: str) -> Value:
        """An index out of range reads some column."""
        keys = self.keys | {"dtype": dtype, "index_dtype": indices.dtype}
        keys.pop("reduce_range", None)
        flat = reshaped(indices, (indices.size,))
        result = apply(CompressedGather, flat, *self.arguments, **keys)
        return reshaped(result, (*indices.shape, result.shape[-1]))


@np.errstate(all="ignore")
def narrowed(floats: np.ndarray) -> np.ndarray:
    """As float16, if that changes none of them, and else as float32."""
    for part in floats.flat[:64], floats:  # the first few usually settle it
        if not np.array_equal(halves := part.astype(np.float16), part):
            return floats.astype(np.float32, copy=False)
    return halves


def _has_reduced_range(steps: np.ndarray) -> bool:
    return bool(-64 <= steps.min() <= steps.max() <= 64 and (steps == -64).sum(1).max() < 4)


def _narrowest(steps: np.ndarray, zero_point: np.ndarray) -> tuple[str, int]:
    """A type, and what to add to the steps: if possible, what makes zero points the usual one."""
    low, high, zero = int(steps.min()), int(steps.max()), int(zero_point.flat[0])
    is_shared = not np.ptp(zero_point)
    if is_shared and -8 <= low - zero <= high - zero < 8:
        return "uint4", 8 - zero
    least = min(low, int(zero_point.min()))
    if max(high, int(zero_point.max())) - least < 16:
        return "uint4", -least
    if is_shared and -128 <= low - zero <= high - zero < 128:
        return "int8", -zero
    return "int8", -128 * (steps.dtype == np.uint8)
