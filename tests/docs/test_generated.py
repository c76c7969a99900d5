"""The generated pages are fresh."""

import pytest

from docs.generators import cli, operators, schedules


@pytest.mark.parametrize(
    "generator", [cli, operators, schedules], ids=lambda module: module.PAGE.name
)
def test_a_generated_page_is_fresh(generator):
    assert generator.render() == generator.PAGE.read_text(), f"run python {generator.__file__}"
