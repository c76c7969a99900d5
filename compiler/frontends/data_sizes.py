"""Sizes that a model computes from its data, such as a count of boxes or the length of a sound.

Each becomes a named size, which a run reads from the value that holds it and tests against its
bounds. A count has bounds of its own. Any other needs a `--range`.
"""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import count

import numpy as np

from tilewright.artifact.sizes import Dim, Symbolic
from tilewright.errors import Error
from tilewright.frontends.algebra import sliced
from tilewright.frontends.shape_tensors import as_dims
from tilewright.ir import Value
from tilewright.ir.context import holding
from tilewright.ir.dim import known, known_shape
from tilewright.ir.fields import MAX_RANK, checked_bounds
from tilewright.ops import Cast, Concat, Reshape
from tilewright.ops.reshape import reshaped
from tilewright.options import Ranges

MAX_SIZES = 256
NAMES = r"(count|length)[0-9]*"
"""The first count is `count`, the next `count2`, and so on. The other sizes are lengths."""


@dataclass
class DataSizes:
    ranges: Ranges
    taken: set[str]
    """The names of all sizes."""
    values: dict[Symbolic, Value] = field(default_factory=dict)
    known: dict[object, Symbolic] = field(default_factory=dict)
    """By what each was made for."""

    def add(self, key: object, value: Value, stem: str, most: int | None) -> Symbolic:
        if key not in self.known:
            if _is_inside.get():
                raise Error("a size comes from data, within a branch or a loop")
            if len(self.values) == MAX_SIZES:
                raise Error(f"too many sizes come from data; accepted: at most {MAX_SIZES}")
            names = (f"{stem}{n if n > 1 else ''}" for n in count(1))
            name = next(name for name in names if name not in self.taken)
            self.taken.add(name)
            if most is None and name not in self.ranges:
                raise Error(
                    f"a size comes from data; give its bounds, as in --range {name}=0..1024"
                )
            bounds = checked_bounds(f"the range of {name}", self.ranges.get(name, (0, most)))
            self.known[key] = size = Symbolic.named(name, bounds)
            self.values[size] = value
        return self.known[key]


_current: ContextVar[DataSizes] = ContextVar("data_sizes")
_is_inside = ContextVar("is_inside", default=False)


def without_data_sizes() -> AbstractContextManager[object]:
    """For a branch or a loop's body, since a run reads each size exactly once."""
    return holding(_is_inside, True)


def noting_data_sizes(
    ranges: Ranges, inputs: Mapping[str, Value]
) -> AbstractContextManager[DataSizes]:
    sizes = (size for value in inputs.values() for size in value.shape)
    taken = {name for size in sizes if isinstance(size, Symbolic) for name in size.names}
    return holding(_current, DataSizes(ranges, taken))


def counted(total: Value, most: int, key: object = None) -> Dim:
    """The size that a value holds, which is never above `most`. Equal keys give the same size."""
    if (dims := as_dims(total)) is not None:
        return dims.item()
    return _current.get().add(key or total, total, "count", most)


def data_dims(value: Value) -> np.ndarray | None:
    """As `as_dims`, with a new size for each element that comes from data."""
    if (dims := as_dims(value)) is not None:
        return dims
    if not isinstance(value.size, int) or value.size > 2 * MAX_RANK or len(value.shape) > 1:
        return None
    if value.dtype not in ("int32", "int64"):
        return None
    dims = np.array([_element(value, place) for place in range(value.size)], object)
    return dims.reshape(known_shape(value.shape))


def _element(value: Value, place: int) -> Dim:
    """It looks through what only moves integers, so that all uses of one have the same size."""
    while (dims := as_dims(value)) is None:
        operator = value.operator
        if isinstance(operator, Concat) and len(value.shape) == 1:
            starts = [*map(known, operator.starts())]
            number = sum(start <= place for start in starts[1:])
            value, place = value.inputs[number], place - starts[number]
        elif isinstance(operator, Reshape) or (
            isinstance(operator, Cast) and (operator.dtype, operator.to) == ("int32", "int64")
        ):
            value = value.inputs[0]
        else:
            element = sliced(reshaped(value, [value.size]), {0: slice(place, place + 1)})
            held = value if value.size == 1 else element
            return _current.get().add((value, place), held, "length", None)
    return dims.flat[place]
