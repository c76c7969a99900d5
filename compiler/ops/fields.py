"""The types of the keys that operators share, as users write them."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, StrictInt, StringConstraints

from tilewright.graph import RuntimeSize, Size

MAX_SIZE = 2**31 - 1

AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
Upper = BeforeValidator(lambda value: value.upper() if isinstance(value, str) else value)

Count = Annotated[StrictInt, Field(ge=1, le=MAX_SIZE)]
Margin = Annotated[StrictInt, Field(ge=0, le=MAX_SIZE)]
SizeName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z][A-Za-z0-9_]*$", max_length=64)]
Extent = Count | SizeName
Pair = Annotated[
    tuple[Count, Count],
    BeforeValidator(lambda value: (value, value) if isinstance(value, int) else value),
]
DType = Annotated[Literal["float32"], AnyCase]
Layout = Annotated[Literal["NHWC"], Upper]


def size(extent: int | str) -> Size:
    return RuntimeSize(extent) if isinstance(extent, str) else extent
