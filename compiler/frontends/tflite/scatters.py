"""Converters that update a tensor at indices."""

from tilewright.frontends.algebra import broadcast, cast, scalar
from tilewright.frontends.scattering import scattered_nd, with_slice
from tilewright.frontends.tflite.call import Call, Converters
from tilewright.ir import Value


def _scatter_nd(call: Call) -> Value:
    """Updates are added to zeros, as they are stored."""
    call.require_type("int32")
    indices, updates = call.of_rank(0, 1, 2, 3, 4, 5, 6), call[1]
    is_bool = updates.dtype == "bool"
    terms = cast(updates, "uint8") if is_bool else updates
    zeros = broadcast(scalar(0, terms.dtype), call.sizes(2))
    total = scattered_nd(zeros, indices, terms, "maximum" if is_bool else "add", False)
    return cast(total, updates.dtype)


def _update_slice(call: Call) -> Value:
    call.require_type("int32", "int64", number=2)
    return with_slice(call[0], call[1], call[2])


CONVERTERS: Converters = {"DYNAMIC_UPDATE_SLICE": _update_slice, "SCATTER_ND": _scatter_nd}
