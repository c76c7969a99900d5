"""The options of every command that reads a model."""

import json
import re
from collections.abc import Callable, Collection, Sequence
from functools import wraps
from inspect import signature
from pathlib import Path
from typing import Annotated, Any, TypeVar

import typer

from tilewright.errors import Error
from tilewright.options import ModelOptions

T = TypeVar("T")


def _repeated(option: str, metavar: str, text: str) -> Any:  # noqa: ANN401
    return typer.Option(option, metavar=metavar, help=f"{text} Repeatable.")


def model_options(
    inputs: Annotated[
        list[str] | None, _repeated("--input", "NAME=1x3x224x224", "The shape of a model's input.")
    ] = None,
    ranges: Annotated[
        list[str] | None, _repeated("--range", "NAME=1..256", "A run-time size, and its bounds.")
    ] = None,
    fixed: Annotated[
        list[str] | None, _repeated("--fix", "NAME=VALUE", "Makes an input a constant.")
    ] = None,
    state: Annotated[
        list[str] | None,
        _repeated(
            "--state", "INPUT=OUTPUT", "That output is the next run's input. * matches many."
        ),
    ] = None,
    frames: Annotated[
        list[str] | None,
        _repeated("--frame", "NAME=nv12,1280x720,...", "An image input takes a camera's frames."),
    ] = None,
    precision: Annotated[
        str | None,
        typer.Option(
            metavar="TYPE", help="Compute a model's floats in float16, bfloat16 or float32."
        ),
    ] = None,
    data: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE", help="Inputs, as an .npz, that show which layers need float32."
        ),
    ] = None,
    weights: Annotated[
        str | None,
        typer.Option(metavar="WHERE", help="linked, the default, or file: in NAME.weights."),
    ] = None,
) -> ModelOptions:
    bounds = _pairs("--range", ranges, _range, "NAME=LOW..HIGH, such as tokens=1..256")
    shape = "NAME=SHAPE, such as image=1x3x224x224 or, with a --range for width, x=1x3x48xwidth"
    return ModelOptions(
        _pairs("--input", inputs, lambda text: _shape(text, bounds or ()), shape),
        precision,
        data,
        bounds,
        _pairs("--fix", fixed, _value, "NAME=VALUE, such as sr=16000 or scales=[0,1,0]"),
        _pairs("--state", state, str, "INPUT=OUTPUT, such as past.*=present.*"),
        _pairs("--frame", frames, str, "NAME=FORMAT,SIZE, such as x=nv12,1280x720", str.partition),
        weights,
    )


def with_model_options(command: Callable[..., None]) -> Callable[..., None]:
    """Shows Typer the parameters of `model_options` in place of the command's `options`."""
    shared = signature(model_options).parameters

    @wraps(command)
    def run(**given: Any) -> None:  # noqa: ANN401
        command(options=model_options(**{name: given.pop(name) for name in shared}), **given)

    own = [each for each in signature(command).parameters.values() if each.name != "options"]
    vars(run)["__signature__"] = signature(command).replace(parameters=[*own, *shared.values()])
    return run


def _pairs(
    option: str,
    texts: Sequence[str] | None,
    read: Callable[[str], T],
    accepted: str,
    split: Callable[[str, str], tuple[str, str, str]] = str.rpartition,
) -> dict[str, T] | None:
    """`read` raises `ValueError` for a mistake."""
    if not texts:
        return None
    from tilewright.refusals import bad_value, shown  # loads pydantic, which --help does without

    pairs: dict[str, T] = {}
    for text in texts:
        name, _, value = split(text, "=")
        if name in pairs:
            raise Error(f"{option} gives {shown(name)} twice")
        try:
            if not name or not value.strip():
                raise ValueError
            pairs[name] = read(value.strip())
        except (ValueError, RecursionError):
            raise Error(bad_value(option, text, accepted)) from None
    return pairs


def _shape(text: str, names: Collection[str]) -> tuple[int | str, ...]:
    """An x within the name of a size is no separator."""
    word = "|".join([*map(re.escape, sorted(names, key=len, reverse=True)), "[0-9]{1,10}"])
    size = rf"\s*((?:{word})(?:\s*(?:[-+*]|//)\s*(?:{word}))*)\s*"
    if not re.fullmatch(f"{size}(?:[xX×,]{size})*", text):
        raise ValueError
    return tuple(int(s) if s.isdigit() else s for s in re.findall(f"{size}(?:[xX×,]|$)", text))


def _range(text: str) -> tuple[int, int] | str:
    """Bounds, one value, or a formula in other sizes."""
    if ".." not in text and re.search("[A-Za-z]", text):
        return text
    low, _, high = text.partition("..")
    return int(low), int(high if _ else low)


def _value(text: str) -> object:
    return json.loads(text.lower() if "," not in text or text[0] == "[" else f"[{text.lower()}]")
