"""What every operator provides: parameters, shapes, a TE definition and a NumPy reference."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product
from math import prod
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, StrictBool, ValidationError, model_validator
from tvm import ir, tirx

from tilewright.artifact.sizes import (
    UNBOUNDED,
    Bounds,
    Dim,
    Symbolic,
    at_bounds,
    highest,
    ranges_of,
    resolved,
)
from tilewright.artifact.tensors import TensorType
from tilewright.errors import Error
from tilewright.ir.conditions import Precondition, nearest_sizes, needed
from tilewright.ir.dim import expression
from tilewright.ir.fields import BYTES, FLOATS, MAX_SIZE, DTypeName, plain, refuse
from tilewright.ir.quantization import Quantization, QuantParams
from tilewright.ir.rounding import rounded
from tilewright.ir.stages import Requirement, Store, Tensors
from tilewright.ir.tensor import Label, Shape, ValueType
from tilewright.refusals import explain

_FURTHER_SIZES = 5, 17, 64


class Setting(NamedTuple):
    """What a library's header and example say of an input that is `on_host`."""

    order: str
    example: Sequence[int]


class Part(NamedTuple):
    """One kernel of an operator that has several."""

    operator: "Operator"
    reads: tuple[str, ...]
    """For each of its inputs, one of the whole operator's, or what an earlier part writes."""
    writes: str
    """One of the whole operator's outputs, or the name of a tensor that only parts see."""

    def names(self) -> dict[str, str]:
        """What the whole operator calls each of the part's tensors."""
        own = (tensor.name for tensor in self.operator.tensors())
        return dict(zip(own, (*self.reads, self.writes), strict=True))


class Kind(Protocol):
    """Makes operators from keys: a subclass of `Operator`, or a user's function."""

    def __call__(self, **keys: object) -> "Operator": ...

    def key_names(self) -> list[str]: ...


REGISTRY: dict[str, Kind] = {}
"""By `op`. A class that sets `op` adds itself, and so does `tilewright.operator`."""


class Operator(BaseModel, ABC):
    """An operator's fields are its keys in a spec, and their docstrings are the manual's text."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", defer_build=True, serialize_by_alias=True
    )

    op: ClassVar[str]
    arguments: ClassVar[tuple[str, ...]] = ("input",)
    """The keys that are its inputs' shapes, unless it overrides `inputs` and `shape_keys`."""
    takes_scalars: ClassVar[bool] = False
    """Whether it sees a graph's scalar as shape (1,), and makes a scalar of scalars."""
    weights: ClassVar[str | None] = None
    """The input that can be packed once and reused."""
    computes: ClassVar[bool] = False
    """Whether it makes new values, rather than only moving its input's."""
    folds: ClassVar[bool] = True
    """Whether its result follows from its inputs alone."""
    takes_epilogue: ClassVar[bool] = True
    """Whether pointwise operators can be fused onto what it stores."""
    dtypes: ClassVar[tuple[str, ...]] = (*FLOATS, *BYTES)
    """The values of `dtype` that it takes."""

    dtype: DTypeName = "float32"
    """The type of every tensor. For `int8` and `uint8`, a bias is `int32`."""
    quant: Quantization | None = None
    """For `int8` and `uint8`: see [Quantization](#quantization)."""

    exact: StrictBool | None = None
    """Whether to forgo the shortcuts that change how floats round. The default is to do so before a
    [decision](#decisions) in the same kernel."""

    def __init__(self, /, **keys: object) -> None:
        """Raises `Error` for a mistake. NumPy's numbers and arrays count as Python's."""
        keys = {key: plain(value) for key, value in keys.items()}
        try:
            super().__init__(**keys)
        except ValidationError as error:
            raise Error(explain(type(self), keys, error)) from None
        except UnicodeEncodeError:  # from pydantic, when a refusal quotes such a text
            raise Error("a key or value holds a lone surrogate, which is not text") from None

    @classmethod
    def __pydantic_init_subclass__(cls, **settings: object) -> None:
        if isinstance(op := vars(cls).get("op"), str):
            REGISTRY.setdefault(op, cls)

    @classmethod
    def key_names(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items()]

    @classmethod
    def infer(cls, types: Sequence[ValueType], **keys: object) -> Self:
        """The operator for inputs of these types, which give it its shapes and its `dtype`."""
        shapes = [t.shape for t in types]
        return cls(**{"dtype": types[0].dtype, **cls.shape_keys(shapes, keys), **keys})

    @classmethod
    def shape_keys(cls, shapes: Sequence[Shape], keys: Mapping[str, Any]) -> dict[str, object]:
        """The keys that follow from its inputs' shapes, given its other `keys`."""
        named = zip(cls.arguments, shapes, strict=False)
        return {name: (shape or (1,)) if cls.takes_scalars else shape for name, shape in named}

    def with_shapes(self, shapes: Sequence[Shape], **keys: object) -> Self:
        """The same operator for inputs of other shapes, and with some other keys."""
        return self.changed(**self.shape_keys(shapes, dict(self) | keys) | keys)

    def inputs(self) -> tuple[TensorType, ...]:
        """The arguments, in the order that callers pass them."""
        return tuple(TensorType(name, getattr(self, name), self.dtype) for name in self.arguments)

    @abstractmethod
    def output(self) -> TensorType: ...

    def outputs(self) -> tuple[TensorType, ...]:
        """`output`, and any further results. With several, `reference` gives a tuple of arrays."""
        return (self.output(),)

    @abstractmethod
    def define(self, tensors: Tensors) -> Sequence[Store]:
        """The TE definition, given a placeholder for each input, each table and `output`.

        The stores write each element of the output once between them. One that has a reduction
        stands alone.
        """

    @abstractmethod
    def reference(self, *arrays: np.ndarray) -> np.ndarray:
        """The result by NumPy, sharing no logic with `define`: float64, or exact integers."""

    def viewed(self, *arrays: np.ndarray) -> np.ndarray | None:
        """The result as a NumPy view, if it is one, so that folding copies no weights."""
        return None

    def tables(self) -> dict[str, np.ndarray]:
        """Constant 1-D int32 or float32 tensors that its definition or its parts read."""
        return {n: values for part in self.parts() for n, values in part.operator.tables().items()}

    def parts(self) -> tuple[Part, ...]:
        """Its kernels in order, if it has several. `define` is then unused."""
        return ()

    def weights_of_parts(self) -> str | None:
        """The first input that one part can pack, and that no other reads."""
        parts = self.parts()
        reads = [name for part in parts for name in part.reads]
        packed = [p.names()[p.operator.weights] for p in parts if p.operator.weights]
        names = (tensor.name for tensor in self.inputs())
        return next((name for name in names if name in packed and reads.count(name) == 1), None)

    def digest(self) -> str:
        """Tells apart definitions that have the same name and keys. A built-in one has none."""
        return ""

    def input_label(self, label: Label) -> Label | None:
        """Its first input's label, given its output's, if those hold the same elements."""
        return None

    def settings(self) -> dict[str, Setting]:
        return {}

    def conditions(self) -> list[Precondition]:
        """What it needs of its run-time sizes. One that can never hold is refused."""
        return []

    def requirements(self, tensors: Tensors) -> Sequence[Requirement]:
        """Its sizes' ranges, its conditions, and whatever it needs of `on_host` tensors."""
        needs = []
        for name, (low, high) in self.size_ranges().items():
            if (low, high) != (0, UNBOUNDED):
                size = expression(Symbolic.named(name))
                is_inside = tirx.all(size >= low, size <= min(high, MAX_SIZE))
                needs.append(Requirement(is_inside, f"{name} must be from {low} to {high}"))
        return needs + [Requirement(expression(c.condition), c.message) for c in self.conditions()]

    def multiply_adds(self, sizes: Mapping[str, int]) -> int:
        return 0

    def tensor_bytes(self, sizes: Mapping[str, int]) -> int:
        return sum(tensor.nbytes(sizes) for tensor in self.tensors())

    def bytes_moved(self, sizes: Mapping[str, int]) -> int:
        """`tensor_bytes`, less what a run is sure to leave unread."""
        return self.tensor_bytes(sizes)

    def reference_steps(self) -> int:
        """About how much work the reference is, where that is more than a pass over its tensors."""
        return self.multiply_adds(self.sample_sizes(1))

    def check(self) -> None:
        """Refuses keys that make no sense together. An override calls this one first."""
        if self.dtype not in self.dtypes:
            accepted = ", ".join(f'"{dtype}"' for dtype in self.dtypes)
            refuse("dtype", self.dtype, f"{self.op} does not take it", accepted)
        self.check_quant()

    def check_quant(self) -> None:
        if self.quant is None:
            return
        if not self.quantized:
            refuse("dtype", self.dtype, "quant is given", '"int8" or "uint8", or no quant')
        self.quant.check(self.dtype)
        if self.qparams("output") != self.quant.input and not self.computes:
            given = self.qparams("output").model_dump()
            refuse("quant.output", given, f"{self.op} only moves values", "quant.input's, or none")

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        self.check()
        for need in self.conditions():
            if need.condition == 0:
                raise ValueError(need.message)
        for tensor in self.tensors():
            shape = [*map(at_bounds, tensor.shape)]
            if below := [size for size in tensor.shape if highest(size) < 0]:
                raise ValueError(f"{tensor.name} has a size of {below[0]}, which is negative")
            if prod(shape) > MAX_SIZE:
                raise ValueError(
                    f"{tensor.name} has shape {list(shape)}, which is {prod(shape)} elements; "
                    f"accepted: at most {MAX_SIZE}"
                )
        return self

    @property
    def quantized(self) -> bool:
        return self.dtype in BYTES

    @property
    def is_exact(self) -> bool:
        """Whether a schedule must compute its floats by the very operations that `define` has."""
        return bool(self.exact)

    @property
    def tolerance(self) -> float:
        """How far a kernel may be from the reference, relative to the output's norm."""
        return float_tolerance(self.output().dtype)

    def addend(self, product: ir.Expr) -> ir.Expr:
        """A float product that a sum takes next, and which only an exact operator rounds first."""
        return rounded(product) if self.is_exact else product

    def qparams(self, name: str) -> QuantParams:
        """The entry of `quant` that has this name, which defaults to the input's."""
        if self.quant is None:
            return QuantParams(scale=1.0)
        return getattr(self.quant, name) or self.quant.input

    def scale_ratio(self) -> float:
        """The input's scale over the output's."""
        return self.qparams("input").scales.item() / self.qparams("output").scales.item()

    def require_default(self, key: str, reason: str) -> None:
        """Refuses a key that asks for something that the kernel would not do."""
        default = type(self).model_fields[key].default
        if getattr(self, key) != default:
            refuse(key, getattr(self, key), reason, f"no {key}")

    def given_keys(self) -> dict[str, Any]:
        """The keys that differ from their defaults, as JSON data."""
        return self.model_dump(mode="json", exclude_defaults=True)

    def changed(self, **keys: object) -> Self:
        """The same operator with some other keys."""
        fields = type(self).model_fields.items()
        own = {field.alias or name: getattr(self, name) for name, field in fields}
        return type(self)(**own | keys)

    def tensors(self) -> tuple[TensorType, ...]:
        return (*self.inputs(), *self.outputs())

    def size_ranges(self) -> dict[str, Bounds]:
        """The run-time sizes, in the order that they first appear in its tensors, then its keys."""
        extents = (size for tensor in self.tensors() for size in tensor.shape)
        return ranges_of([*extents, *_sizes_in(self)])

    def size_names(self) -> tuple[str, ...]:
        return tuple(self.size_ranges())

    def with_sizes(self, change: Callable[[Symbolic], Dim]) -> Self:
        """With `change(size)` for each run-time size in its keys. Tensors may become empty."""
        keys = {key: _changed(value, change) for key, value in self if any(_sizes_in(value))}
        return self.model_copy(update=keys) if keys else self

    def at(self, sizes: Mapping[str, int]) -> Self:
        """With fixed sizes, which `reference` needs where its arrays do not show them."""
        return self.with_sizes(lambda size: resolved(size, sizes))

    def sample_sizes(self, about: int | Mapping[str, int]) -> dict[str, int]:
        """Valid run-time sizes, each `about` or the nearest that leaves no tensor empty."""
        ranges = self.size_ranges()
        if not ranges:
            return {}
        extents = {size for tensor in self.tensors() for size in tensor.shape}
        filled = [need for size in extents for need in needed(size, ">=", 1)]
        wanted = about if isinstance(about, Mapping) else dict.fromkeys(ranges, about)
        # The search is local, so it starts again further out: narrow ranges may leave none nearby.
        starts = wanted, *(dict.fromkeys(ranges, size) for size in _FURTHER_SIZES)
        for start, conditions in product(starts, (self.conditions() + filled, self.conditions())):
            if found := nearest_sizes(ranges, conditions, start):
                return found
        needs = "; ".join(need.message for need in self.conditions())
        raise Error(f"no sizes near {about} suit {self.op}: {needs}")

    def sample_inputs(self, rng: np.random.Generator, sizes: Mapping[str, int]) -> list[np.ndarray]:
        """Random, valid arguments: floats within ±1, and integers of an 8-bit type's range."""
        return [_sample(rng, t.resolve(sizes), t.dtype) for t in self.inputs()]


def _sizes_in(key: object) -> Iterator[Symbolic]:
    if isinstance(key, Symbolic):
        yield key
    elif isinstance(key, tuple | Operator):
        for item in key if isinstance(key, tuple) else vars(key).values():
            if not isinstance(item, int | float | str | None):
                yield from _sizes_in(item)


def _changed(key: object, change: Callable[[Symbolic], Dim]) -> object:
    if isinstance(key, tuple):
        return getattr(key, "_make", tuple)(_changed(item, change) for item in key)
    if isinstance(key, Operator):
        return key.with_sizes(change)
    return change(key) if isinstance(key, Symbolic) else key


def float_tolerance(dtype: str) -> float:
    return {"float32": 2e-5, "float16": 2e-3, "bfloat16": 8e-3}.get(dtype, 0.0)


def _sample(rng: np.random.Generator, shape: tuple[int, ...], dtype: str) -> np.ndarray:
    if dtype in FLOATS:
        return rng.uniform(-1, 1, shape).astype(dtype)
    octets = rng.integers(0, 256, shape, np.uint8)
    return octets < 128 if dtype == "bool" else octets.view(np.int8).astype(dtype)
