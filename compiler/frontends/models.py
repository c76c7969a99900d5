"""What the readers of model files share: limits, input shapes, and the list of what is missing."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence
from math import prod
from pathlib import Path

from tilewright.artifact.sizes import Dim, at_bounds, highest
from tilewright.errors import Error
from tilewright.ir import Value
from tilewright.ir.fields import MAX_RANK, MAX_SIZE

MAX_MODEL_BYTES = 2 << 30
"""What a flatbuffer or a protocol buffer can address."""
MAX_NODES = 20_000
"""Over ten times as many as a BERT-base encoder has before any is fused."""
MAX_DEPTH = 32
"""Of functions, branches and loops within each other."""
MAX_FORMULA = 1000
"""The characters of a size. A speech model's, after seven strided layers, has 36."""
MAX_NAME = 200
"""The characters of a name that a message shows."""


def quoted(name: str) -> str:
    """A name from a file, on one line and with no control characters."""
    text = json.dumps(name[:MAX_NAME], ensure_ascii=not name.isprintable())
    return text + "..." * (len(name) > MAX_NAME)


def read_model_bytes(path: Path) -> bytes:
    try:
        if path.exists() and not path.is_file():  # a pipe or a device may never end
            raise Error("cannot read the model: it is not a regular file")
        if path.stat().st_size > MAX_MODEL_BYTES:
            raise Error(f"the file is too large; accepted: at most {MAX_MODEL_BYTES >> 30} GiB")
        content = path.read_bytes()
    except OSError as error:
        raise Error(f"cannot read the model: {error.strerror}") from None
    if content.startswith(b"version https://git-lfs"):
        raise Error("the file is a Git LFS pointer, not the model; run: git lfs pull")
    return content


def check_node_count(count: int) -> None:
    if count > MAX_NODES:
        raise Error(f"the model has {count} operators; accepted: at most {MAX_NODES}")


def check_formulas(values: Iterable[Value]) -> None:
    """Each operator can double a formula's length, so this is tested after every one."""
    for size in (size for value in values for size in value.shape):
        if not isinstance(size, int) and len(size.text) > MAX_FORMULA:
            accepted = f"formulas of at most {MAX_FORMULA} characters"
            raise Error(
                f"a size follows from the run-time ones in too many steps; accepted: {accepted}"
            )


def check_shape(name: str, shape: Sequence[Dim], least: int = 1) -> None:
    """Refuses a tensor that no kernel could take. `least` is 0 where it need not reach one."""
    if len(shape) > MAX_RANK:
        raise Error(f"{quoted(name)} has {len(shape)} axes; accepted: at most {MAX_RANK}")
    count = at_bounds(prod(size or 1 for size in shape))
    if min(map(highest, shape), default=1) < least or count > MAX_SIZE:
        accepted = f"sizes of at least {least}, and at most {MAX_SIZE} elements"
        raise Error(f"{quoted(name)} has shape {list(shape)}; accepted: {accepted}")


def output_names(listed: Sequence[str]) -> list[str]:
    """A name for each output. One that is listed again gets `_N`, where N is its place."""
    taken, names = set(listed), dict[str, None]()
    for place, name in enumerate(listed):
        key = name
        while key in names or (key != name and key in taken):
            key += f"_{place}"
        names[key] = None
    return list(names)


class Missing:
    """Collects all that a model needs and a reader lacks, so that one message lists it."""

    def __init__(self) -> None:
        self._places: dict[str, list[str]] = defaultdict(list)
        self.has_custom_node = False

    def add(self, what: str, where: str) -> None:
        """`where` is the name of a node or tensor that needs it."""
        self._places[what].append(where)

    def check(self) -> None:
        lines = [
            f"\n  {what} (at {quoted(first)}{f' and {len(others)} more' if others else ''})"
            for what, (first, *others) in self._places.items()
        ]
        if lines and self.has_custom_node:
            lines.append(
                "\nTo build a custom node, define it in TE and pass the file with --plugin"
            )
        if lines:
            raise Error(f"the model needs what is not supported:{''.join(lines)}")
