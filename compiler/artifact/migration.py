"""Brings the manifest of an earlier release to today's form. Its fingerprint stays its own."""

from typing import Any

Fields = dict[str, Any]


def from_version_1(fields: Fields) -> Fields:
    """There, each further variant was a whole manifest, and a model's kernel was a spec's table."""
    shared = {key: fields[key] for key in ("name", "code_hash")}
    return shared | _variant(fields) | {"further_variants": [*map(_variant, fields["richer"])]}


def _variant(fields: Fields) -> Fields:
    model = fields["model"]
    return {
        "target": fields["target"] | {"platform": "linux"},
        "kernels": [k | {"tensors": [*map(_tensor, k["tensors"])]} for k in fields["kernels"]],
        "models": [model | {"kernels": [*map(_model_kernel, model["kernels"])]}] if model else [],
    }


def _tensor(fields: Fields) -> Fields:
    """A run-time extent was one size times a fraction, rounded up."""
    formula = "({name} * {times} + {over} - 1) // {over}"
    shape = [size if isinstance(size, int) else formula.format(**size) for size in fields["shape"]]
    return fields | {"shape": shape}


def _model_kernel(fields: Fields) -> Fields:
    """Its name, tensors and window were not recorded."""
    keys = dict(fields["table"])
    operator = {"op": keys.pop("op"), "strided": keys.pop("strided", []), "keys": keys}
    chosen = {key: fields[key] for key in ("config", "origin", "note")}
    unknown: Fields = {"name": "", "sizes": [], "tensors": [], "weights": None, "window": []}
    return operator | chosen | unknown
