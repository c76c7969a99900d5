"""The types of the keys that operators share, as users write them, and how to refuse one."""

import json
from collections.abc import Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from math import prod
from typing import Annotated, Any, Literal, NoReturn

import numpy as np
from pydantic import (
    BeforeValidator,
    Field,
    PlainSerializer,
    PlainValidator,
    StrictFloat,
    StrictInt,
    StringConstraints,
    TypeAdapter,
)
from pydantic_core import PydanticKnownError

from tilewright.artifact.dtypes import PORT_DTYPES
from tilewright.artifact.size_text import NAME, parsed
from tilewright.artifact.sizes import Bounds, Dim, Symbolic
from tilewright.errors import Error
from tilewright.ir.context import holding
from tilewright.refusals import bad_value

MAX_SIZE = 2**31 - 1
"""The most elements in a tensor, so that a 32-bit index reaches them all."""
MAX_RANK = 6
"""As in ACL."""
MAX_WINDOW = 2**16
"""The largest kernel side, stride, dilation, block side, padding or crop."""
MAX_FLOAT = float(np.finfo(np.float32).max)

AnyCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
Upper = BeforeValidator(lambda value: value.upper() if isinstance(value, str) else value)

Count = Annotated[StrictInt, Field(ge=1, le=MAX_SIZE)]
Step = Annotated[StrictInt, Field(ge=1, le=MAX_WINDOW)]
Margin = Annotated[StrictInt, Field(ge=0, le=MAX_WINDOW)]
Margins = Margin | tuple[Margin, Margin, Margin, Margin]
Real = Annotated[StrictFloat, Field(ge=-MAX_FLOAT, le=MAX_FLOAT, allow_inf_nan=False)]

_ranges: ContextVar[Mapping[str, Bounds] | None] = ContextVar("ranges", default=None)


def ranged(ranges: Mapping[str, Bounds]) -> AbstractContextManager[object]:
    """Within this, the names in a key's text have these bounds."""
    return holding(_ranges, ranges)


def checked_bounds(key: str, given: object) -> Bounds:
    match plain(given):
        case [int(low), int(high)] if 0 <= low <= high <= MAX_SIZE and high:
            return int(low), int(high)
    accepted = f"the least and the greatest value, from 0 to {MAX_SIZE}, such as [1, 256]"
    raise Error(bad_value(key, given, accepted))


def or_size(integer: Any) -> PlainValidator:  # noqa: ANN401
    """Lets a key take such an integer or a run-time size, which a spec gives as text."""
    adapter = TypeAdapter(integer)

    def validate(value: object) -> Dim:
        if isinstance(value, str):
            if not isinstance(parsed(value), Symbolic):
                raise PydanticKnownError("int_type")
            value = parsed(value, _ranges.get())
        return value if isinstance(value, Symbolic) else adapter.validate_python(value)

    text = Annotated[str, StringConstraints(pattern=NAME)]
    return PlainValidator(validate, json_schema_input_type=integer | text)


AsText = PlainSerializer(lambda dim: dim if isinstance(dim, int) else dim.text, when_used="json")
Extent = Annotated[Dim, or_size(Count), AsText]
Offset = Annotated[Dim, or_size(StrictInt), AsText]
Pair = Annotated[
    tuple[Step, Step],
    BeforeValidator(
        lambda value: (value, value) if isinstance(value, int) else value,
        json_schema_input_type=Step | tuple[Step, Step],
    ),
]
Dimensions = Annotated[tuple[Extent, ...], Field(min_length=1, max_length=MAX_RANK)]
FixedDimensions = Annotated[tuple[Count, ...], Field(min_length=1, max_length=MAX_RANK)]
DTypeName = Annotated[
    Literal["float32", "float16", "bfloat16", "int8", "uint8", "int16", "int32", "int64", "bool"],
    AnyCase,
]
HALVES = ("float16", "bfloat16")
FLOATS = ("float32", *HALVES)
BYTES = ("int8", "uint8")
ALL_TYPES = tuple(PORT_DTYPES)
Layout = Annotated[Literal["NHWC", "NCHW"], Upper]


def plain(value: object, depth: int = 4) -> object:
    """`value` with Python's numbers and lists for NumPy's, to a `depth` that no key reaches."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if depth and isinstance(value, list | tuple) and not hasattr(value, "_fields"):
        return [plain(item, depth - 1) for item in value]
    if depth and isinstance(value, Mapping):
        return {key: plain(item, depth - 1) for key, item in value.items()}
    return value


def axis_of(key: str, axis: int, rank: int) -> int:
    """An axis counted from the front. Negative ones count from the end, as in NumPy."""
    if not -rank <= axis < rank:
        refuse(key, axis, f"there are {rank} axes", f"{-rank} to {rank - 1}")
    return axis % rank


def sides(margins: int | tuple[int, int, int, int], axis: int) -> tuple[int, int]:
    """The margins before and after an image's height (axis 0) or width (axis 1)."""
    if isinstance(margins, int):
        return margins, margins
    return margins[2 * axis], margins[2 * axis + 1]


def fixed(key: str, value: object, size: Dim, what: str) -> int:
    """A size that the key's `value` must fix."""
    if isinstance(size, Symbolic):
        refuse(key, value, f"{what} cannot be a run-time size", f"a number in place of {size}")
    return size


def check_kernel(kernel: tuple[int, int]) -> None:
    if prod(kernel) > MAX_WINDOW:
        refuse("kernel", kernel, f"that is {prod(kernel)} elements", f"at most {MAX_WINDOW}")


def check_groups(groups: int, count: int, things: str) -> None:
    if count % groups:
        refuse("groups", groups, f"there are {count} {things}", f"a divisor of {count}")


def refuse(key: str, value: object, reason: str, accepted: str) -> NoReturn:
    """Refuses a key's value, or its absence if `value` is None."""
    given = f"{key} is missing" if value is None else f"{key} = {json.dumps(value, default=str)}"
    raise ValueError(f"{given}: {reason}; accepted: {accepted}")
