"""Converters of the operators that rank and choose."""

from tilewright.frontends.onnx.converter import Converters
from tilewright.frontends.ranking import top_k
from tilewright.ir import Value


def _top_k(x: Value, k: int, *, axis: int, largest: int = 1, sorted: int = 1) -> list[Value]:
    """The result is sorted either way."""
    return top_k(x, k, axis, "int64", minimum=not largest)


CONVERTERS: Converters = {"TopK": _top_k}
