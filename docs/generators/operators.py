"""Run this to write docs/operators.md from the operators' definitions."""

import ast
import inspect
import json
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import chain, pairwise
from pathlib import Path
from typing import Literal, get_args, get_origin

from jinja2 import StrictUndefined, Template
from pydantic.fields import FieldInfo

from tilewright.ir import fields
from tilewright.ops import OPERATORS, Fused, Operator, fused, gemm_reshape
from tilewright.ops.arithmetic import requantize
from tilewright.ops.base import joining, resampling
from tilewright.ops.base.image import ImageOperator
from tilewright.ops.base.pointwise import Pointwise

HERE = Path(__file__).parent
PAGE = HERE.parent / "operators.md"


POINTWISE = [op for op, kind in OPERATORS.items() if issubclass(kind, Pointwise)]
FAMILIES = {
    "Products": (
        "gemm",
        "conv2d",
        "depthwise_conv2d",
        "transposed_conv2d",
        "conv3d",
        "fft",
        "attention",
    ),
    "Compressed weights": ("compressed_gemm", "compressed_gather"),
    "Recurrent layers": ("lstm", "gru", "rnn", "quantized_lstm"),
    "Reductions": (
        "pool2d",
        "pool3d",
        "arg_max_pool2d",
        "reduce",
        "arg_max",
        "softmax",
        "layer_norm",
    ),
    "Detection and warping": (
        "top_k",
        "non_max_suppression",
        "roi_align",
        "grid_sample",
        "resample",
        "resize_frame",
    ),
    "Pointwise": (*POINTWISE, "batch_norm", "fused"),
}
OTHERS = "Data movement"
MIN_SHARERS = 3
"""A key that means the same in so many operators is described once."""


@dataclass(frozen=True)
class Key:
    name: str
    default: str
    meaning: str


def words(annotation: object) -> Iterator[str]:
    """The words that a key of this type accepts."""
    if get_origin(annotation) is Literal:
        yield from get_args(annotation)
    else:
        for part in get_args(annotation):
            yield from words(part)


@cache
@cache
def docstrings(kind: type) -> dict[str, str]:
    """Of its fields. Pydantic can read them too, but would slow the start of every build."""
    found = {}
    for base in reversed(kind.__mro__):
        if base.__module__.startswith("tilewright."):
            (definition,) = ast.parse(inspect.getsource(base)).body
            for field, text in pairwise(definition.body):
                match field, text:
                    case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(docstring))):
                        found[name] = docstring
    return found


def describe(kind: type[Operator], name: str, field: FieldInfo) -> Key:
    if field.is_required():
        default = "required"
    else:
        default = "" if field.default is None else f"`{json.dumps(field.default)}`"
    meaning, choices = (
        " ".join(docstrings(kind)[name].split()),
        [*dict.fromkeys(words(field.annotation))],
    )
    if not all(f'`"{word}"`' in meaning for word in choices):
        meaning = f"{', '.join(f'`{word}`' for word in choices)}. {meaning}"
    return Key(field.alias or name, default, meaning)


def keys(kind: type[Operator]) -> list[Key]:
    """The operator's own keys, the required ones first."""
    own = [item for item in kind.model_fields.items() if item[0] not in Operator.model_fields]
    own.sort(key=lambda item: not item[1].is_required())
    return [describe(kind, *item) for item in own]


def shared_keys() -> list[Key]:
    """The commonest meaning of each name, if enough operators have it."""
    counts = Counter(key for kind in OPERATORS.values() for key in keys(kind))
    commonest = {key.name: key for key, count in counts.most_common()[::-1] if count >= MIN_SHARERS}
    return sorted(commonest.values(), key=lambda key: key.name)


def types(kind: type[Operator]) -> str:
    if kind is Fused:
        return "its steps'"
    return "all" if set(kind.dtypes) == set(fields.ALL_TYPES) else ", ".join(kind.dtypes)


def section(kind: type[Operator], shared: list[Key]) -> dict[str, object]:
    """The page describes an image's `input` once, apart from other inputs."""
    listed = [*shared, *keys(ImageOperator)]
    return {
        "name": kind.op,
        "types": types(kind),
        "text": " ".join(str(inspect.getdoc(kind)).split()),
        "own": [key for key in keys(kind) if key not in listed],
        "shared": [f"`{key.name}`" for key in keys(kind) if key in listed],
    }


def render() -> str:
    text = (HERE / "operators.md.j2").read_text(encoding="utf-8")
    template = Template(
        text, trim_blocks=True, keep_trailing_newline=True, undefined=StrictUndefined
    )
    shared, placed = shared_keys(), set(chain(*FAMILIES.values()))
    families = FAMILIES | {OTHERS: tuple(op for op in OPERATORS if op not in placed)}
    return template.render(
        families={
            title: [section(OPERATORS[op], shared) for op in members]
            for title, members in families.items()
        },
        common=[describe(Operator, *item) for item in Operator.model_fields.items()],
        shared=shared,
        fields=fields,
        fused=fused,
        gemm_reshape=gemm_reshape,
        joining=joining,
        requantize=requantize,
        resampling=resampling,
    )


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
