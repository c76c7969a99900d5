"""The types of elements. Elsewhere a type goes by its name, which is TVM's and NumPy's."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class DType:
    kind: Literal["float", "int", "uint", "bool"]
    bits: int
    storage: str
    """The C type that holds one element or, if it has fewer bits, several."""

    @property
    def bytes(self) -> int:
        """Of one element, for code that cannot address a part of a byte."""
        assert self.bits % 8 == 0, self
        return self.bits // 8

    def nbytes(self, count: int) -> int:
        return -(-count * self.bits // 8)


PORT_DTYPES = {
    "float32": DType("float", 32, "float"),
    "float16": DType("float", 16, "{library}_half"),
    "int8": DType("int", 8, "int8_t"),
    "uint8": DType("uint", 8, "uint8_t"),
    "int32": DType("int", 32, "int32_t"),
    "int64": DType("int", 64, "int64_t"),
    "bool": DType("bool", 8, "uint8_t"),
    "int16": DType("int", 16, "int16_t"),
    "bfloat16": DType("float", 16, "{library}_bfloat16"),
}
"""Those that operators take and give, in the order of the C interface's enumeration."""

DTYPES = PORT_DTYPES | {
    "float64": DType("float", 64, "double"),
    "uint16": DType("uint", 16, "uint16_t"),
    "uint32": DType("uint", 32, "uint32_t"),
    "uint64": DType("uint", 64, "uint64_t"),
}
"""With those that only constants and the insides of kernels have."""


def is_float(dtype: object) -> bool:
    """Of a name or of NumPy's type, whose own `kind` leaves out bfloat16."""
    return str(dtype).startswith(("float", "bfloat"))
