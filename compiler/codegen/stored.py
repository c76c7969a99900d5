"""Compiled kernels as bytes, for the cache."""

import io
import pickle
from dataclasses import is_dataclass
from typing import Any

from tilewright.artifact import sizes
from tilewright.ir import kernel

_RECORDS = [each for each in vars(kernel).values() if isinstance(each, type) and is_dataclass(each)]
# TVM's strings are pickled as a call of `str`.
_CLASSES: list[type] = [str, sizes.Symbolic, sizes.Name, sizes.Call, *_RECORDS]
_ALLOWED = {(each.__module__, each.__name__): each for each in _CLASSES}


class _Reader(pickle.Unpickler):
    """Makes only Python's own data, sizes and a kernel's records: it calls no other."""

    def find_class(self, module: str, name: str) -> type:
        if (module, name) not in _ALLOWED:
            raise pickle.UnpicklingError(f"{module}.{name} is no part of a kernel")
        return _ALLOWED[module, name]


def stored(value: object) -> bytes:
    return pickle.dumps(value)


def restored(content: bytes | None) -> Any:  # noqa: ANN401
    """None, if there is nothing that `stored` could have made of a kernel."""
    try:
        return _Reader(io.BytesIO(content)).load() if content else None
    except pickle.UnpicklingError:
        return None
