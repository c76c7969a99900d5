"""What a build owes to users' operators, so that a later one can tell whether that has changed.

A function may read any file or variable, so only calling it again can tell.
"""

import json
from contextlib import AbstractContextManager

from tilewright.errors import Error
from tilewright.ir.context import holding
from tilewright.ir.operator import REGISTRY
from tilewright.ops.user.function import USES, UserFunction
from tilewright.ops.user.oracle import REFERENCE_RUNS


def users_operators() -> list[object]:
    """For a cache's key. Nothing can describe a user's own class, so `object()` stands for one."""
    return [
        (op, kind.nodes) if isinstance(kind, UserFunction) else object()
        for op, kind in REGISTRY.items()
        if isinstance(kind, UserFunction) or not kind.__module__.startswith("tilewright.")
    ]


def noting_uses(uses: list[tuple[str, str]]) -> AbstractContextManager[object]:
    """Adds the name and the keys of each user's operator that this thread makes meanwhile."""
    return holding(USES, uses)


def noting_reference_runs(names: list[str]) -> AbstractContextManager[object]:
    """Adds the name of each one whose NumPy reference it runs, as it does to fold a constant."""
    return holding(REFERENCE_RUNS, names)


def is_unchanged(op: str, keys: str) -> bool:
    """Whether it still gives the TE whose digest is among the keys."""
    try:
        REGISTRY[op](**json.loads(keys))
    except Error:
        return False
    return True
