"""What the tables of a spec share: names, and keys in any letter case."""

from collections.abc import Mapping, Sequence

from tilewright.errors import Error
from tilewright.refusals import unknown_key

MAX_NAME_LENGTH = 200
NAME = f"text of 1 to {MAX_NAME_LENGTH} characters"


def check_name(owner: str, name: object) -> str:
    if not isinstance(name, str) or not 0 < len(name) <= MAX_NAME_LENGTH:
        raise Error(f"{owner}'s name must be {NAME}")
    return name


def refuse_other_keys(table: Mapping[str, object], accepted: Sequence[str]) -> None:
    for key, value in table.items():
        if key not in accepted:
            raise Error(unknown_key(key, value, accepted))


def lower_keys(table: Mapping[str, object]) -> dict[str, object]:
    lowered: dict[str, object] = {}
    for key, value in table.items():
        if str(key).lower() in lowered:
            raise Error(f"{key} is given twice, in different letter case")
        lowered[str(key).lower()] = value
    return lowered
