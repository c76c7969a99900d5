"""Run this to write docs/operators.md from the operators' definitions."""

import inspect
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args, get_origin

from jinja2 import StrictUndefined, Template
from pydantic.fields import FieldInfo

from tilewright.ops import OPERATORS, Operator, fields, gemm_reshape, requantize, stack

HERE = Path(__file__).parent
PAGE = HERE.parent / "operators.md"


@dataclass(frozen=True)
class Key:
    name: str
    default: str
    words: str
    meaning: str


def words(annotation: object) -> Iterator[str]:
    """The words that a key of this type accepts."""
    if get_origin(annotation) is Literal:
        yield from get_args(annotation)
    else:
        for part in get_args(annotation):
            yield from words(part)


def describe(name: str, field: FieldInfo) -> Key:
    if field.is_required():
        default = "required"
    else:
        default = "" if field.default is None else f"`{json.dumps(field.default)}`"
    choices = ", ".join(f"`{word}`" for word in words(field.annotation))
    return Key(field.alias or name, default, choices, " ".join(str(field.description).split()))


def keys(kind: type[Operator]) -> list[Key]:
    """The operator's own keys, the required ones first."""
    own = [item for item in kind.model_fields.items() if item[0] not in Operator.model_fields]
    return [describe(*item) for item in sorted(own, key=lambda item: not item[1].is_required())]


def choices(kind: type[Operator], key: str) -> str:
    field = kind.model_fields.get(key)
    return ", ".join(words(field.annotation)) if field else ""


def render() -> str:
    text = (HERE / "operators.md.j2").read_text(encoding="utf-8")
    template = Template(
        text, trim_blocks=True, keep_trailing_newline=True, undefined=StrictUndefined
    )
    return template.render(
        operators=[
            {
                "name": name,
                "text": inspect.getdoc(kind),
                "keys": keys(kind),
                "types": choices(kind, "dtype"),
                "layouts": choices(kind, "layout"),
            }
            for name, kind in OPERATORS.items()
        ],
        common=[describe(*item) for item in Operator.model_fields.items()],
        fields=fields,
        gemm_reshape=gemm_reshape,
        requantize=requantize,
        stack=stack,
    )


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
