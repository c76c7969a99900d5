"""What `@tilewright.operator` makes: checks the keys, and calls the user's function on them."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import update_wrapper
from hashlib import sha256
from inspect import Parameter, signature
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, StrictBool, StrictInt, ValidationError
from tvm import te

from tilewright.artifact.identifiers import KEYWORDS
from tilewright.errors import Error
from tilewright.ir import Shape, TensorType
from tilewright.ir.fields import ALL_TYPES, MAX_RANK, Count, DTypeName, FixedDimensions, plain
from tilewright.ir.operator import REGISTRY, Operator
from tilewright.ops.user.definition import Definition, Stage
from tilewright.ops.user.mistakes import described
from tilewright.ops.user.operator import Trace, UserOperator, UserPointwise, traced_operator
from tilewright.ops.user.oracle import Reference
from tilewright.refusals import bad_value, explain, shown, unknown_key

_DIGEST_DIGITS = 16
_TABLE_KEYS = ("op", "strided", "config", "reads")
"""What a spec's table has besides an operator's keys."""
_WRAPPER_NAMES = re.compile(
    r"axes|call|out|launch(er)?|packed|scratch|tables|workspace|(output|input|part|extra|size|begin|end"
    r"|tensors)\d+|output|.*_(layout|offset|block|bytes|half|stride\d+|t)"
)
"""What the C wrappers and `fused` call their own variables."""

USES: ContextVar[list[tuple[str, str]]] = ContextVar("uses")
"""Where `uses.noting_uses` wants operators to be listed."""


class _Keys(BaseModel):
    """Those that every user's operator has. The last three are written by `given_keys` alone."""

    model_config = ConfigDict(extra="forbid")

    inputs: tuple[Annotated[tuple[Count, ...], Field(max_length=MAX_RANK)], ...]
    dtype: DTypeName | tuple[DTypeName, ...] = "float32"
    exact: StrictBool | None = None
    digest: str | None = None
    part: Annotated[StrictInt, Field(ge=0)] | None = None
    reshaped: tuple[FixedDimensions, ...] | None = None


class UserFunction:
    """Call it with `inputs` and keys for an operator, or with TE tensors for its results."""

    def __init__(
        self,
        function: Callable,
        name: str | None = None,
        reference: Callable | None = None,
        onnx: str | None = None,
        tflite: str | None = None,
    ) -> None:
        if not callable(function):
            raise Error(f"tilewright.operator decorates a function, not {shown(function)}")
        update_wrapper(self, function)
        name = getattr(function, "__name__", "") if name is None else name
        self._function, self._reference = function, reference
        self.op, self.nodes = str(name).lower(), {"onnx": onnx, "tflite": tflite}
        self._parameters = [*signature(function).parameters.values()]
        self._check()
        REGISTRY.pop(self.op, None)  # so the latest definition of a custom node comes last
        REGISTRY[self.op] = self

    def _check(self) -> None:
        rename = "rename the function, or give @tilewright.operator(name=...)"
        if not re.fullmatch(r"[a-z_][a-z0-9_]{0,63}", self.op):
            raise Error(f"{shown(self.op)} is not up to 64 ASCII letters, digits and _; {rename}")
        if not isinstance(REGISTRY.get(self.op, self), UserFunction):
            raise Error(f"{self.op} is a built-in operator; {rename}")
        if self._reference is not None and not callable(self._reference):
            raise Error(f"{self.op}: " + bad_value("reference", self._reference, "a function"))
        for key, node in self.nodes.items():
            if node is not None and not (isinstance(node, str) and node):
                raise Error(f"{self.op}: " + bad_value(key, node, "the name of a custom node"))
        names = [parameter.name.lower() for parameter in self._named()]
        for name in names:
            if name in (*_TABLE_KEYS, *_Keys.model_fields) or names.count(name) > 1:
                raise Error(f"{self.op}: the key {name} is taken; rename that parameter")

    def _named(self) -> list[Parameter]:
        return [p for p in self._parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]

    def key_names(self) -> list[str]:
        return [*_Keys.model_fields, *(parameter.name.lower() for parameter in self._named())]

    def __call__(self, /, *tensors: object, **keys: object) -> Any:  # noqa: ANN401
        if tensors and isinstance(tensors[0], te.Tensor):
            return self._function(*tensors, **keys)
        if tensors:
            raise Error(f"{self.op} takes its shapes by name, as in {self.op}(inputs=[(2, 32)])")
        try:
            return self._operator({key.lower(): plain(value) for key, value in keys.items()})
        except Error as error:
            raise Error(f"{self.op}: {error}") from error.__cause__

    def for_node(
        self, inputs: Sequence[tuple[Shape, str]], attributes: Mapping[str, object]
    ) -> UserOperator:
        """For a custom node that has inputs of these shapes and types."""
        own = [parameter.name.lower() for parameter in self._split_parameters(len(inputs))[1]]
        for key, value in attributes.items():
            if key.lower() not in own:
                raise Error(f"{self.op} has no key for the attribute {shown(key)} = {shown(value)}")
        return self(inputs=[x[0] for x in inputs], dtype=[x[1] for x in inputs], **attributes)

    def _operator(self, given: dict[str, object]) -> Operator:
        common = {key: given.pop(key) for key in _Keys.model_fields if key in given}
        try:
            keys = _Keys.model_validate(common)
        except ValidationError as error:
            raise Error(explain(_Keys, common, error)) from None
        dtypes = [keys.dtype] * len(keys.inputs) if isinstance(keys.dtype, str) else [*keys.dtype]
        if len(dtypes) != len(keys.inputs):
            raise Error(bad_value("dtype", dtypes, f"one type, or a list of {len(keys.inputs)}"))
        names, parameters = self._split_parameters(len(keys.inputs))
        values = _values(given, parameters)
        typed = [*zip(names, keys.inputs, dtypes, strict=True)]
        definition = self._traced([te.placeholder(s, t, n) for n, s, t in typed], values)
        reference = self._bound_reference(values, parameters)
        text = definition.digest + (reference.source() if reference else "")
        digest = sha256(text.encode()).hexdigest()[:_DIGEST_DIGITS]
        if keys.digest not in (None, digest):
            raise Error("its definition has changed since `digest` was noted; build again")
        table: dict[str, object] = {"inputs": keys.inputs}
        if set(dtypes) - {"float32"}:
            table["dtype"] = dtypes if len(set(dtypes)) > 1 else dtypes[0]
        table |= {name.lower(): value for name, value in values.items()} | {"digest": digest}
        inputs = tuple(TensorType(name, shape or (1,), dtype) for name, shape, dtype in typed)
        trace = Trace(self.op, json.dumps(table), inputs, definition, reference=reference)
        USES.get([]).append((self.op, trace.table))
        return _selected(traced_operator(trace, keys.exact), keys)

    def _split_parameters(self, count: int) -> tuple[list[str], list[Parameter]]:
        """The names of so many tensors, and the parameters that are left for keys."""
        places = [
            p
            for p in self._named()
            if p.kind != p.KEYWORD_ONLY and (p.default is p.empty or p.default is None)
        ]
        places = [p for p, own in zip(places, self._parameters, strict=False) if p is own]
        is_open = any(p.kind == p.VAR_POSITIONAL for p in self._parameters)
        if count > len(places) and not is_open:
            listed = ", ".join(p.name for p in places) or "none"
            raise Error(f"inputs has {count} shapes; accepted: one for each tensor: {listed}")
        names = [p.name.lower() for p in places[:count]] + [""] * (count - len(places))
        names = [name if _is_free(name) else f"input{i}" for i, name in enumerate(names)]
        return names, self._named()[min(count, len(places)) :]

    def _traced(self, inputs: Sequence[te.Tensor], keys: Mapping[str, object]) -> Definition:
        try:
            found = self._function(*inputs, **keys)
        except Exception as error:
            raise Error(f"it {described(error)}") from error
        results = [*found] if isinstance(found, Sequence) else [found]
        if not results or not all(isinstance(result, te.Tensor) for result in results):
            kinds = ", ".join(type(result).__name__ for result in results) or "nothing"
            raise Error(f"it returns {kinds}; accepted: one or more tensors from te.compute")
        Definition(inputs, results).check()
        taken = [*map(Stage.of, inputs)]
        for place, result in enumerate(results):
            if str(result.dtype) not in ALL_TYPES or result.ndim > MAX_RANK:
                raise Error(
                    f"it returns {result.dtype} with {result.ndim} axes; "
                    f"accepted: {', '.join(ALL_TYPES)}, with up to {MAX_RANK}"
                )
            if Stage.of(result) in taken:  # each output is memory of its own
                results[place] = te.compute(result.shape, lambda *i: result(*i))  # noqa: B023
            taken.append(Stage.of(result))
        return Definition(inputs, results)

    def _bound_reference(
        self, values: Mapping[str, object], parameters: Sequence[Parameter]
    ) -> Reference | None:
        """It gets the keys that were given, and the defaults of any others that it names."""
        if self._reference is None:
            return None
        defaults = {}
        with suppress(ValueError):  # NumPy's own functions have no signature
            named = signature(self._reference).parameters
            defaults = {p.name: p.default for p in parameters if p.name in named}
        return Reference(self.op, self._reference, defaults | dict(values))


def _is_free(name: str) -> bool:
    """Whether a tensor can have this name in C."""
    is_plain = re.fullmatch(r"[a-z][a-z0-9]{0,31}(_[a-z0-9]{1,15}){0,2}", name)
    return bool(is_plain) and name not in KEYWORDS and not _WRAPPER_NAMES.fullmatch(name)


def _values(given: Mapping[str, object], parameters: Sequence[Parameter]) -> dict[str, object]:
    """The function's keyword arguments, without those that have their defaults."""
    names = [parameter.name.lower() for parameter in parameters]
    for key, value in given.items():
        if key not in names:
            raise Error(unknown_key(key, value, ["inputs", "dtype", "exact", *names]))
    values = {}
    for key, parameter in zip(names, parameters, strict=True):
        if key in given:
            value = _like(key, given[key], parameter.default)
            if repr(value) != repr(parameter.default):
                values[parameter.name] = value
        elif parameter.default is parameter.empty:
            raise Error(f"{key} is missing: give it a shape in inputs, or a value as a key")
    return values


def _like(key: str, value: object, default: object) -> object:
    """A key's value, the same from Python, a spec or a model. Its default tells its type."""
    if isinstance(value, list):
        return tuple(_like(key, item, None) for item in value)
    if not isinstance(value, bool | int | float | str | None):
        raise Error(bad_value(key, value, "a number, true, false, text, or a list of those"))
    if isinstance(default, bool) and value in (0, 1):  # ONNX has no other attribute for them
        return bool(value)
    if isinstance(default, float) and isinstance(value, int):
        return float(value)
    if isinstance(default, int | float) and isinstance(value, str):
        raise Error(bad_value(key, value, f"a value like its default, {shown(default)}"))
    return value


def _selected(operator: UserOperator, keys: _Keys) -> Operator:
    """One of a model's kernels, as `explain` shows it."""
    parts = [part.operator.changed(exact=keys.exact) for part in operator.parts()]
    if keys.part is not None and keys.part >= len(parts):
        raise Error(bad_value("part", keys.part, f"below {len(parts)}, or no part"))
    kernel = operator if keys.part is None else parts[keys.part]
    if keys.reshaped is None:
        return kernel
    if not isinstance(kernel, UserPointwise) or len(keys.reshaped) != len(kernel.inputs()):
        raise Error(bad_value("reshaped", keys.reshaped, "a shape for each input, if pointwise"))
    return kernel.with_shapes(keys.reshaped)


def custom_node(model_format: str, name: str) -> UserFunction | None:
    """The latest operator that stands for a custom node of "onnx" or "tflite"."""
    kinds = (kind for kind in reversed(REGISTRY.values()) if isinstance(kind, UserFunction))
    return next((kind for kind in kinds if kind.nodes[model_format] == name), None)
