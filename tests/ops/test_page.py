"""The manual's page of operators."""

import re
import runpy
import tomllib
from pathlib import Path

from tilewright.frontends import read_source
from tilewright.ops import OPERATORS

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "operators.md").read_text(encoding="utf-8")


def test_every_key_is_described():
    docstrings = runpy.run_path(DOCS / "generators/operators.py")["docstrings"]
    for kind in OPERATORS.values():
        assert kind.model_fields.keys() <= docstrings(kind).keys()


def test_the_examples_are_valid_specs():
    examples = re.findall(r"```toml\n(.*?)```", PAGE, re.DOTALL)
    fused, quantized = (read_source(tomllib.loads(text)).nodes[0].operator for text in examples)
    assert [tensor.name for tensor in fused.inputs()] == ["a", "b", "bias", "extra0"]
    assert quantized.output().shape == (1, 14, 14, 2)


def test_every_operator_has_one_section():
    assert all(PAGE.count(f"\n### {op}\n") == 1 for op in OPERATORS)
