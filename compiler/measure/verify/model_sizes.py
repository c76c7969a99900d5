"""The run-time sizes at which a model is checked and timed."""

from collections.abc import Mapping, Sequence
from math import prod

import numpy as np

from tilewright.artifact.manifest import ModelRecord
from tilewright.artifact.sizes import Bounds, ranges_of, resolved, size_part_way
from tilewright.errors import Error
from tilewright.ir.conditions import Precondition, nearest_sizes

# A run is followed in float64 too, and this much takes about a minute.
_MOST_CHECKED_WORK = 4e9
_MOST_CHECKED_ELEMENTS = 1 << 24
_SHRINKINGS = 12


def sizes_at(record: ModelRecord, part: float, given: Mapping[str, int]) -> dict[str, int]:
    """Valid ones. Those not given are near `part` of the way through their ranges, by ratios.

    Only a cache is ever empty.
    """
    cached = ranges_of(size for tensor in record.state_inputs for size in tensor.shape)
    ranges: dict[str, Bounds] = {}
    about = {}
    for name, (low, high) in record.given_ranges.items():
        if name in given and not low <= given[name] <= high:
            raise Error(f"--size {name} is {given[name]}; accepted: {low} to {high}")
        ranges[name] = (given[name],) * 2 if name in given else (low, high)
        is_empty = part == 0 and name in cached
        about[name] = low if is_empty else size_part_way((low, high), part)
    conditions = [Precondition(*each) for each in record.conditions]
    if (found := nearest_sizes(ranges, conditions, about)) is None:
        nearest = {name: min(max(about[name], low), high) for name, (low, high) in ranges.items()}
        raise Error(f"{record.refusal(nearest)}; choose other sizes with --size")
    return found


def seeded_sizes(record: ModelRecord, count: int, given: Mapping[str, int]) -> list[dict[str, int]]:
    """Middling ones, the least, the greatest that are quick to check, and then any between."""
    parts = (1 - step / _SHRINKINGS for step in range(_SHRINKINGS))
    most = next((part for part in parts if _is_quick(record, sizes_at(record, part, given))), 0)
    chosen: Sequence[float] = [most / 2, 0, most, *np.random.default_rng(0).uniform(0, most, count)]
    return [sizes_at(record, part, given) for part in chosen[:count]]


def _is_quick(record: ModelRecord, given: Mapping[str, int]) -> bool:
    sizes = record.padded(given)
    work = sum(resolved(layer.multiply_adds, sizes) for layer in record.layers)
    elements = sum(resolved(prod(x.result.shape), sizes) for x in record.layers if x.result)
    return work <= _MOST_CHECKED_WORK and elements <= _MOST_CHECKED_ELEMENTS
