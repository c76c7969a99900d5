"""Figures and configs, as the commands and the tuning report show them."""

import json
from collections.abc import Mapping


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "-"
    unit, scale = next(
        (pair for pair in (("s", 1), ("ms", 1e3), ("us", 1e6)) if seconds * pair[1] >= 1),
        ("ns", 1e9),
    )
    return f"{seconds * scale:.4g} {unit}"


def number(value: float | None, style: str) -> str:
    return "-" if value is None else format(value, style)


def assignments(values: Mapping[str, object]) -> str:
    return " ".join(f"{key}={value}" for key, value in values.items())


def inline_table(values: Mapping[str, object]) -> str:
    """A config as TOML, ready to be pinned."""
    return "{ " + ", ".join(f"{key} = {json.dumps(value)}" for key, value in values.items()) + " }"
