"""A model's inputs, from its own declarations and from `--input`, `--range` and `--fix`."""

import operator
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from tilewright.artifact.size_text import NAME, parsed
from tilewright.artifact.sizes import Dim, Symbolic, at_bounds, ranges_of, replaced, solved
from tilewright.errors import Error
from tilewright.frontends import data_sizes
from tilewright.frontends.algebra import broadcast
from tilewright.frontends.models import check_shape, quoted
from tilewright.ir import Label, Shape, Value, constant
from tilewright.ir.conditions import needed, require
from tilewright.ir.fields import checked_bounds
from tilewright.options import Ranges, Shapes
from tilewright.refusals import bad_value

MAX_RANGES = 64

DeclaredShape = Sequence[int | str | None]
"""A size that the model leaves open is its name or formula, or else None."""

ITERATIONS = "iterations"
"""The range that bounds a loop which the model does not."""


class OpenSizes(Error):
    """The inputs have sizes that nothing sets."""

    def __init__(self, shapes: Mapping[str, DeclaredShape | None], known: Collection[str]) -> None:
        super().__init__(_advice(shapes, known))
        self.shapes, self.known = shapes, known

    @property
    def names(self) -> list[str]:
        """Those that the model names."""
        texts = (size for shape in self.shapes.values() for size in shape or ())
        found = (name for text in texts if isinstance(text, str) for name in _names(text))
        return [name for name in dict.fromkeys(found) if name not in self.known]


class Declared(NamedTuple):
    shape: DeclaredShape | None
    """None if even the rank is open."""
    dtype: str


def input_values(
    declared: Mapping[str, Declared],
    shapes: Shapes,
    ranges: Ranges | None = None,
    fixed: Mapping[str, object] | None = None,
) -> dict[str, Value]:
    """A value for each. Those that are `fixed` follow from constants."""
    fixed = fixed or {}
    check_names([*shapes, *fixed], [*declared])
    arrays = {name: _fixed(name, value, declared[name].dtype) for name, value in fixed.items()}
    given = {**{name: array.shape for name, array in arrays.items() if array.ndim}, **shapes}
    found = _shapes(
        {name: own.shape for name, own in declared.items()}, given, _sizes(ranges or {})
    )
    values = {}
    for name, shape in found.items():
        check_shape(name, shape, 0 if 0 in (declared[name].shape or ()) else 1)
        require(need for size in shape for need in needed(size, ">=", 0))
        if name in arrays:
            if arrays[name].shape not in ((), shape):
                own = list(arrays[name].shape)
                raise Error(f"the value of {quoted(name)} has shape {own}; accepted: {list(shape)}")
            values[name] = broadcast(constant(arrays[name]), shape)
        else:
            values[name] = Value(shape, declared[name].dtype, label=Label(name))
    _check_solvable(found, fixed)
    return values


def check_names(given: Sequence[str], inputs: Sequence[str]) -> None:
    if unknown := [name for name in given if name not in inputs]:
        known = ", ".join(map(quoted, dict.fromkeys(inputs)))
        raise Error(f"the model has no input {quoted(str(unknown[0]))}; accepted: {known}")


def check_ranges_used(
    ranges: Ranges, shapes: Shapes, declared: Sequence[DeclaredShape | None]
) -> None:
    """Refuses a range whose name is in no input's shape, which is probably misspelt."""
    own = [size for shape in declared for size in shape or () if isinstance(size, str)]
    formulas = [size for shape in (*shapes.values(), ranges.values()) for size in _listed(shape)]
    names = dict.fromkeys(name for text in own for name in _names(text))
    used = {*names, *(n for text in formulas if isinstance(text, str) for n in _names(text))}
    for name in ranges:
        if _c_name(name) not in {*used, ITERATIONS} and not re.fullmatch(
            data_sizes.NAMES, str(name)
        ):
            accepted = ", ".join([*names, "a name that --input gives, as in x=1x3x48xwidth"])
            raise Error(
                f"no input has a size {quoted(name)}, which has a range; accepted: {accepted}"
            )


def _listed(shape: Any) -> list[Any]:  # noqa: ANN401
    return list(shape) if np.iterable(shape) else []


def _c_name(text: str) -> str:
    """A size's name in the library. Exporters write such names as `p2o.DynamicDimension.1`."""
    name = re.sub(r"[^A-Za-z0-9_]+", "_", str(text)).strip("_")
    return (name if name[:1].isalpha() else f"n{name}")[:64]


def _formula(text: str) -> Dim:
    """Its names have no bounds. Text that is no formula is one name."""
    with suppress(ValueError):
        return parsed(text)
    return Symbolic.named(_c_name(text))


def _names(text: str) -> list[str]:
    return list(ranges_of([_formula(text)]))


def _sizes(ranges: Ranges) -> dict[str, Dim]:
    """What each name stands for. A formula may use any names that do not depend on it."""
    if len(ranges) > MAX_RANGES:
        raise Error(f"there are {len(ranges)} ranges; accepted: at most {MAX_RANGES}")
    sizes: dict[str, Dim] = {}
    formulas: dict[str, str] = {}
    for key, given in ranges.items():
        if (name := _c_name(key)) in {*sizes, *formulas}:
            raise Error(f"{quoted(name)} has two ranges")
        if isinstance(given, str):
            formulas[name] = given
        elif isinstance(given, Symbolic):
            sizes[name] = given
        else:
            pair = [given] * 2 if isinstance(given, int) else given
            low, high = checked_bounds(f"the range of {name}", pair)
            sizes[name] = low if low == high else Symbolic.named(name, (low, high))
    while formulas:
        ready = [n for n, text in formulas.items() if {*_names(text)} <= {*sizes}]
        if not ready:
            name, text = next(iter(formulas.items()))
            accepted = "its bounds, or a formula in other sizes that have ranges"
            raise Error(bad_value(f"the range of {name}", text, accepted))
        sizes[ready[0]] = replaced(_formula(formulas.pop(ready[0])), sizes)
    return sizes


def _shapes(
    declared: Mapping[str, DeclaredShape | None], given: Shapes, sizes: Mapping[str, Dim]
) -> dict[str, Shape]:
    """A size that `given` sets is the same in the other inputs that have its name.

    A batch, the first of several axes, is 1 unless something sets it.
    """
    shapes = {name: _fitted(name, declared[name], shape, sizes) for name, shape in given.items()}
    known = dict(sizes)
    for name, shape in shapes.items():
        for own, size in zip(declared[name] or (), shape, strict=False):
            if isinstance(own, str) and _formula(own) == Symbolic.named(_c_name(own)):
                known.setdefault(_c_name(own), size)
    known = dict.fromkeys(_batches([*filter(None, declared.values())]), 1) | known
    open_shapes = {}
    for name, own_shape in declared.items():
        if name not in shapes:
            found = [_known(size, known) for size in own_shape or ()]
            if len(found) > 1 and found[0] is None:
                found[0] = 1
            if own_shape is None or None in found:
                open_shapes[name] = own_shape
            shapes[name] = tuple(size for size in found if size is not None)
    if open_shapes:
        raise OpenSizes(open_shapes, known)
    return {name: shapes[name] for name in declared}


def _batches(shapes: Sequence[DeclaredShape]) -> set[str]:
    first = {shape[0] for shape in shapes if len(shape) > 1}
    later = {size for shape in shapes for size in shape[1:]}
    names = (name for name in first if isinstance(name, str))
    return {_c_name(name) for name in names if name not in later or "batch" in name.lower()}


def _known(size: int | str | None, sizes: Mapping[str, Dim]) -> Dim | None:
    if not isinstance(size, str):
        return size
    if _c_name(size) in sizes:
        return sizes[_c_name(size)]
    return replaced(_formula(size), sizes) if {*_names(size)} <= {*sizes} else None


def _advice(shapes: Mapping[str, DeclaredShape | None], known: Collection[str]) -> str:
    """Of inputs with the same shape, such as a decoder's caches, it lists the first."""
    distinct = {_shown(shape): name for name, shape in [*shapes.items()][::-1]}
    listed = [f"{quoted(name)} has shape {shape}" for shape, name in reversed(distinct.items())]
    options: dict[str, None] = {}
    for name, shape in shapes.items():
        if shape is None or None in (shape[1:] or shape):
            words = [
                str(size)
                if isinstance(size, int)
                else "1"
                if not i and len(shape or ()) > 1
                else f"n{i}"
                for i, size in enumerate(shape or (1, None))
            ]
            key = name if re.fullmatch(r"[\w.:/-]{1,200}", name, re.ASCII) else "NAME"
            options[f"--input {key}={'x'.join(words)}"] = None
            names = [word for word in words if re.fullmatch(NAME, word)]
        else:
            texts = (size for size in shape if isinstance(size, str))
            names = [n for text in texts for n in _names(text) if n not in known]
        options |= {f"--range {n}={int('past' not in n)}..256": None for n in names}
    return (
        f"{', '.join(listed)}; give each open size its bounds, as in {' '.join(options)}, "
        "or give each open input's shape, as in --input NAME=1x128. "
        "A range may also be one value, or a formula such as total=past+tokens"
    )


def _fitted(
    name: str, own: DeclaredShape | None, given: Sequence[Any], sizes: Mapping[str, Dim]
) -> Shape:
    def size(item: Any) -> Dim:  # noqa: ANN401
        if not isinstance(item, str):
            return operator.index(item)
        if (dim := _known(item, sizes)) is None:
            missing = next(n for n in _names(item) if n not in sizes)
            raise Error(f"{quoted(name)} is given the size {missing}; add --range {missing}=1..256")
        return dim

    try:
        if isinstance(given, str):
            raise TypeError
        shape = tuple(map(size, given))
    except TypeError:
        accepted = "integers, and the names of sizes that have ranges"
        raise Error(f"the shape of {quoted(name)} is {given!r}; accepted: {accepted}") from None
    if own is not None and (
        len(own) != len(shape)
        or any(isinstance(a, int) and a != b for a, b in zip(own, shape, strict=True))
    ):
        raise Error(f"{quoted(name)} is given shape {list(shape)}; accepted: {_shown(own)}")
    return shape


def _shown(shape: DeclaredShape | None) -> str:
    def word(size: int | str | None) -> str:
        return "?" if size is None else str(_formula(size) if isinstance(size, str) else size)

    return f"[{', '.join(['...'] if shape is None else map(word, shape))}]"


def _fixed(name: str, value: object, dtype: str) -> np.ndarray:
    with suppress(ValueError, OverflowError), np.errstate(all="ignore"):
        if (array := np.asarray(value)).dtype.kind in "biuf":
            converted = array.astype(dtype)
            is_kept = np.isfinite(converted) == np.isfinite(array)
            if (is_kept if "float" in dtype else converted == array).all():
                return converted
    raise Error(bad_value(f"the value of {quoted(name)}", value, f"numbers that {dtype} holds"))


def _check_solvable(shapes: Mapping[str, Shape], fixed: Mapping[str, object]) -> None:
    """Python reads the run-time sizes off the arguments."""
    extents = [size for name, shape in shapes.items() if name not in fixed for size in shape]
    found = solved((size, at_bounds(size)) for size in extents)
    for name in ranges_of(size for shape in shapes.values() for size in shape):
        if name not in found:
            accepted = "sizes that some argument has alone, or times or plus known ones"
            raise Error(f"{name} does not follow from the inputs' shapes; accepted: {accepted}")
