"""Calls converters: functions from a node's inputs and attributes to its outputs.

A converter's signature says all that it accepts:

- Inputs go to its positional parameters. One that is not annotated with `Value` must be a constant,
  and arrives as the annotation says. One annotated `Dim` or `Dims` may also hold run-time sizes.
- Attributes, with the defaults of the model's opset, go to the parameters of their names. An
  attribute that has no parameter, or is outside a `Literal`, is refused. One that later opsets made
  an input needs only the one parameter.
- `**attributes: Unpack[T]` stands for a parameter for each field of the `TypedDict`.
- `opset` and `outputs`, if it has them, get the model's opset and the number of outputs.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from inspect import Parameter, signature
from types import UnionType
from typing import Any, Literal, get_args, get_origin

from tilewright.artifact.sizes import Dim, Symbolic
from tilewright.errors import Error
from tilewright.frontends.data_sizes import data_dims
from tilewright.frontends.models import MAX_NODES
from tilewright.ir import Value
from tilewright.refusals import shown

Ints = Sequence[int]
Dims = Sequence[Dim]
Converter = Callable[..., Value | Sequence[Value | None]]
Converters = dict[str, Converter]

_SUPPLIED = ("opset", "outputs")


@cache
def _parameters(converter: Converter) -> Mapping[str, Parameter]:
    parameters = dict(signature(converter).parameters)
    if group := parameters.pop("attributes", None):
        for name, kind in get_args(group.annotation)[0].__annotations__.items():
            parameters[name] = Parameter(name, Parameter.KEYWORD_ONLY, annotation=kind)
    return parameters


def _kinds(parameter: Parameter) -> tuple[object, ...]:
    annotation = parameter.annotation
    return get_args(annotation) if isinstance(annotation, UnionType) else (annotation,)


def _input_parameters(converter: Converter, count: int) -> list[Parameter]:
    listed = [p for p in _parameters(converter).values() if p.kind != Parameter.KEYWORD_ONLY]
    return listed * count if listed and listed[0].kind == Parameter.VAR_POSITIONAL else listed


def constant_inputs(converter: Converter, count: int) -> list[int]:
    """Which of `count` inputs must be constants."""
    parameters = _input_parameters(converter, count)[:count]
    return [place for place, parameter in enumerate(parameters) if Value not in _kinds(parameter)]


def refused_attributes(converter: Converter, attributes: Mapping[str, object]) -> Iterator[str]:
    for name, value in attributes.items():
        parameter = _parameters(converter).get(name)
        if parameter is None or name in _SUPPLIED:
            yield f"attribute {name}"
        elif get_origin(kind := parameter.annotation) is Literal and value not in get_args(kind):
            yield f"{name} = {shown(value)}; accepted: {', '.join(map(shown, get_args(kind)))}"


def signature_faults(
    converter: Converter, inputs: Sequence[object], attributes: Mapping[str, object]
) -> Iterator[str]:
    """What a schema would check, for an operator that has none."""
    taken = _input_parameters(converter, len(inputs))
    for place in range(len(taken), len(inputs)):
        if inputs[place] is not None:
            yield f"input {place + 1}"
    for name, parameter in _parameters(converter).items():
        if name in attributes:
            if parameter.annotation in (int, float) and (
                type(attributes[name]) is not parameter.annotation
            ):
                yield f"attribute {name} has the wrong type"
        elif parameter.default is Parameter.empty and name not in _SUPPLIED:
            if parameter not in taken:
                yield f"attribute {name} is missing"
            elif parameter not in taken[: len(inputs)]:
                yield f"input {name} is missing"


def call(
    converter: Converter,
    inputs: Sequence[Value | None],
    attributes: Mapping[str, object],
    opset: int,
    outputs: int,
) -> Sequence[Value | None]:
    """An input that is left out is None, and so is an output that is not supported."""
    keywords: dict[str, object] = {**attributes, "opset": opset, "outputs": outputs}
    keywords = {name: value for name, value in keywords.items() if name in _parameters(converter)}
    parameters = _input_parameters(converter, len(inputs))[: len(inputs)]
    pairs = zip(parameters, inputs, strict=False)
    result = converter(*(_argument(*pair) for pair in pairs), **keywords)
    return [result] if isinstance(result, Value) else result


def _argument(parameter: Parameter, value: Value | None) -> Any:  # noqa: ANN401
    kinds = _kinds(parameter)
    if value is None:
        if parameter.default is Parameter.empty:
            raise Error(f"input {parameter.name} is missing")
        return parameter.default
    if Value in kinds:
        return value
    takes_sizes = Dims in kinds or Symbolic in kinds
    data = data_dims(value) if takes_sizes and value.data is None else value.data
    if data is None:
        accepted = "a constant" + ", or a few integers" * takes_sizes
        raise Error(f"input {parameter.name} is known only at run time; accepted: {accepted}")
    if Ints in kinds or Dims in kinds:
        if data.ndim > 1 or data.size > MAX_NODES:
            raise Error(f"input {parameter.name} has shape {list(value.shape)}")
        return data.ravel().tolist()
    return data.item() if int in kinds or float in kinds else data
