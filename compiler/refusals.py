"""Words a refusal: the key, the value, and what is accepted, read from an operator's fields."""

import difflib
import json
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from pydantic import BaseModel, ValidationError

Schema = Mapping[str, Any]

_SHOWN_LENGTH = 80


def shown(value: object) -> str:
    """The value much as TOML spells it, on one line and cut short."""
    try:
        text = json.dumps(value, ensure_ascii=False, default=repr)
    except (TypeError, ValueError, RecursionError):
        text = f"a {type(value).__name__}"
    return text if len(text) <= _SHOWN_LENGTH else text[: _SHOWN_LENGTH - 3] + "..."


def bad_value(
    key: str, value: object, accepted: str, words: Sequence[str] = (), misspelt: object = None
) -> str:
    hint = _suggestion(value if misspelt is None else misspelt, words)
    return f"{key} = {shown(value)} is not valid{hint}; accepted: {accepted}"


def unknown_key(key: str, value: object, keys: Sequence[str]) -> str:
    hint = _suggestion(key.rpartition(".")[2], keys)
    name = key if key.isprintable() and len(key) <= _SHOWN_LENGTH else shown(key)
    return f"unknown key {name} = {shown(value)}{hint}; accepted: {', '.join(keys)}"


def explain(model: type[BaseModel], data: Mapping[str, object], error: ValidationError) -> str:
    """One message for the `error` that `data` caused."""
    # A misspelt key is the cause of the missing one that comes with it.
    problem = min(error.errors(), key=lambda e: e["type"] != "extra_forbidden")
    schema: Schema = model.model_json_schema()
    definitions = schema.get("$defs", {})
    path: list[str] = []
    value: object = data
    # Follow the location through tables. Its other parts name list items and union members.
    for part in problem["loc"]:
        fields = _fields(schema, definitions)
        if not isinstance(value, Mapping) or not isinstance(part, str):
            break
        if part in fields:
            path.append(part)
            schema = fields[part]
            if part not in value:
                return f"{'.'.join(path)} is missing; accepted: {_accepted(schema, definitions)}"
            value = value[part]
        elif part in value and problem["type"] == "extra_forbidden":
            return unknown_key(".".join([*path, part]), value[part], list(fields))
    key = ".".join(path)
    if problem["type"] == "value_error":
        reason = str(problem["ctx"]["error"])
        return reason if not path or key in reason else f"{key} = {shown(value)}: {reason}"
    words = [w for o in _options(schema, definitions) for w in _literals(o) if isinstance(w, str)]
    return bad_value(key, value, _accepted(schema, definitions), words)


def _suggestion(word: object, words: Sequence[str]) -> str:
    if not isinstance(word, str):
        return ""
    lowered = {candidate.lower(): candidate for candidate in words}
    near = difflib.get_close_matches(word[:_SHOWN_LENGTH].lower(), lowered, n=1)
    return f" (did you mean {lowered[near[0]]}?)" if near else ""


def _options(schema: Schema, definitions: Schema) -> list[Schema]:
    """The members of a union, or the schema alone. A spec cannot hold null, so that is left out."""
    if "$ref" in schema:
        return _options(definitions[schema["$ref"].rpartition("/")[2]], definitions)
    if members := schema.get("anyOf") or schema.get("oneOf"):
        return [option for member in members for option in _options(member, definitions)]
    return [] if schema.get("type") == "null" else [schema]


def _fields(schema: Schema, definitions: Schema) -> dict[str, Schema]:
    options = _options(schema, definitions)
    return {key: field for o in options for key, field in o.get("properties", {}).items()}


def _literals(schema: Schema) -> list[object]:
    if schema.get("type") == "boolean" and "const" not in schema:
        return [True, False]
    return [schema["const"]] if "const" in schema else schema.get("enum", [])


def _accepted(schema: Schema, definitions: Schema) -> str:
    phrases: list[str] = []
    for option in _options(schema, definitions):
        phrases += (
            map(shown, _literals(option)) if _literals(option) else [_kind(option, definitions)]
        )
    *most, last = dict.fromkeys(phrases)
    return f"{', '.join(most)} or {last}" if most else last


def _kind(schema: Schema, definitions: Schema) -> str:
    match schema.get("type"):
        case "integer":
            return "an integer" + _bounds(schema)
        case "number":
            return "a finite number" + _bounds(schema)
        case "string":
            return f"a name matching {schema['pattern']}" if "pattern" in schema else "text"
        case "array":
            items = schema.get("prefixItems") or [schema.get("items", {})]
            each = [_accepted(item, definitions) for item in items]
            low, high = schema.get("minItems", 0), schema.get("maxItems")
            count = low if low == high else f"{low} to {high}" if high else f"{low} or more"
            runs = [phrase for phrase, _ in groupby(each)]
            if len(runs) == 1:
                return f"a list of {count} values, each {each[0]}"
            return f"a list of {count} values: first {'; then '.join(runs)}"
        case "object":
            return f"a table with the keys {', '.join(schema.get('properties', {}))}"
    return "any value"


def _bounds(schema: Schema) -> str:
    words = {
        "minimum": "from",
        "exclusiveMinimum": "above",
        "maximum": "up to",
        "exclusiveMaximum": "below",
    }
    style = ".0f" if schema["type"] == "integer" else ".3g"
    return "".join(f" {word} {schema[key]:{style}}" for key, word in words.items() if key in schema)
