"""The manual's page of operators."""

import re
import runpy
import tomllib
from pathlib import Path

from tilewright.frontends import read_source
from tilewright.ops import OPERATORS

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "operators.md").read_text(encoding="utf-8")


def test_the_page_is_fresh():
    generator = DOCS / "generators/operators.py"
    assert runpy.run_path(generator)["render"]() == PAGE, f"run python {generator}"


def test_every_key_is_described():
    for kind in OPERATORS.values():
        assert [key for key, field in kind.model_fields.items() if not field.description] == []


def test_the_example_is_a_valid_spec():
    (example,) = re.findall(r"```toml\n(.*?)```", PAGE, re.DOTALL)
    (node,) = read_source(tomllib.loads(example)).nodes
    assert node.operator.output().shape == (1, 14, 14, 2)
