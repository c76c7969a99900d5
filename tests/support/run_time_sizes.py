"""Seeded random operators in which any sizes are run-time ones."""

from support.chance import between, flip, pick
from support.draw import draw_operator

from tilewright import Error
from tilewright.ir import Symbolic

_SHAPE_KEYS = {"input", "a", "b", "condition", "indices", "shapes", "shape", "size", "sizes"}
_SHAPE_KEYS |= {"m", "n", "k", "batch", "count", "values"}


def _opened(keys, name):
    def opened(value):
        if isinstance(value, list | tuple):
            return [*map(opened, value)]
        return name(value) if type(value) is int and value > 1 else value

    new = {key: opened(value) if key in _SHAPE_KEYS else value for key, value in keys.items()}
    is_fused = isinstance(keys.get("steps"), list)
    return new | ({"steps": [_opened(s, name) for s in keys["steps"]]} if is_fused else {})


def draw_sized(rng, op=None, dtype=None):
    """An operator and valid sizes for it, or None if the sizes that were opened cannot be.

    Sizes that were equal get one name, and sometimes another that must then equal it.
    """
    fixed, names = draw_operator(rng, op, dtype), {}
    if fixed.size_names():
        return fixed, fixed.sample_sizes(between(rng, 1, 9))

    def name(size):
        if size not in names:
            bounds = pick(rng, 0, 1, size), size + pick(rng, 0, 1, 7, 30)
            is_open = flip(rng, 0.6) and bounds[0] < bounds[1]
            names[size] = [Symbolic.named(f"{c}{size}", bounds) for c in "sssssst"] * is_open
        return pick(rng, *names[size]) if names[size] else size

    try:
        operator = type(fixed)(**_opened(fixed.given_keys(), name))
        return operator, operator.sample_sizes(pick(rng, 1, 2, 5, 8, 17, 33))
    except Error:
        return None
