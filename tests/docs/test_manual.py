"""The manual's commands and snippets work, and its links lead somewhere."""

import re
import shlex
import shutil
import sys
import tomllib
from unittest import mock

import numpy as np
import pytest
from support import tflite_models
from support.cprograms import ROOT, run
from support.examples import ACTIVATED, EXAMPLES, make_net
from support.manual import blocks

from tilewright.cli import main
from tilewright.frontends import read_source
from tilewright.ir.operator import REGISTRY
from tilewright.targets import resolve_targets
from tilewright.tuning.choose import choose_config

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md"), ROOT / "benchmarks/README.md"]
QUICK = {"README.md", "docs/python.md"}


@pytest.fixture(autouse=True)
def forgetting_the_manuals_operators():
    """Other tests define operators of the same names."""
    with mock.patch.dict(REGISTRY):
        yield


def name(page):
    return str(page.relative_to(ROOT))


def words(text):
    return " ".join(text.split())


def check_command(line):
    """Its command, options and target exist."""
    arguments = shlex.split(line, comments=True)
    if arguments[:1] == ["tilewright"]:
        with pytest.raises(SystemExit, match=r"^0$"):
            main([*arguments[1:], "--help"])
        if "--target" in arguments:
            resolve_targets(arguments[arguments.index("--target") + 1])


def saved_as(block):
    """The file that its first line names."""
    return (named := re.match(r"# (\w+\.(toml|py))\n", block.text)) and named[1]


def check_page(page):
    examples = [words(path.read_text()) for path in EXAMPLES.glob("*/*.*")]
    for block in blocks(page):
        if block.language == "sh":
            for line in block.commands:
                check_command(line)
        elif block.language == "python":
            code = compile(block.text, page.name, "exec")
            if saved_as(block):  # a plugin, whose operators later specs use
                exec(code, {})
        elif block.language == "toml":
            for node in read_source(tomllib.loads(block.text)).nodes:
                choose_config(node, *resolve_targets("aarch64"))
        elif block.language in ("c", "cmake"):
            assert any(words(block.text) in example for example in examples), block.text
        else:
            assert block.language in ("", "text", "xml")


def run_page(page, folder):
    """In order, as one shell script. The Python blocks follow, as one program."""
    shutil.copytree(EXAMPLES, folder / "examples")
    shutil.copy(EXAMPLES / "vision.toml", folder)
    make_net(folder)
    b = tflite_models.Builder()
    image = b.input(np.zeros((1, 224, 224, 3), np.float32), name="image")
    means = b.node("MEAN", image, [1, 2], options="Reducer")
    b.node("FULLY_CONNECTED", means, np.ones((10, 3), np.float32), None)
    (folder / "net.tflite").write_bytes(b.content())

    scripts = {"sh": "", "python": ""}
    for block in blocks(page):
        if block.language in scripts:
            scripts[block.language] += block.runnable
        if file := saved_as(block):
            (folder / file).write_text(block.text)
    # A test must neither install anything nor call another machine.
    assert not re.search(r"(pip|apt-get) install|://", scripts["sh"]), "mark it with # needs"
    run("sh", "-exc", scripts["sh"], cwd=folder, env=ACTIVATED, input=b"")
    run(sys.executable, "-c", scripts["python"], cwd=folder)


@pytest.mark.parametrize("page", sorted(PAGES), ids=name)
def test_snippets_are_valid(page):
    """Marked ones too. C and CMake are excerpts of the examples, which other tests run."""
    check_page(page)


@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=name(page), marks=[] if name(page) in QUICK else [pytest.mark.slow])
        for page in sorted(PAGES)
        if any(block.language in ("sh", "python") and block.runnable for block in blocks(page))
    ],
)
def test_snippets_run(page, tmp_path):
    run_page(page, tmp_path)


@pytest.mark.parametrize(
    ("language", "text", "is_fine"),
    [
        ("sh", "false\ntrue", False),
        ("sh", "false \\\n  --more    # needs a board\ntrue", True),
        ("sh", "true    # needs a board\nfalse", False),
        ("sh", "# needs a phone\nfalse", True),
        ("sh", "tilewright tune a.toml --no-such-option    # needs a board", False),
        ("python", "assert False", False),
        ("c", "no_such_call();", False),
        ("bash", "true", False),
    ],
)
def test_only_a_mark_excuses_a_failure(tmp_path, language, text, is_fine):
    (page := tmp_path / "page.md").write_text(f"```{language}\n{text}\n```\n")
    try:
        check_page(page)
        run_page(page, tmp_path)
    except AssertionError:
        assert not is_fine
    else:
        assert is_fine


@pytest.mark.parametrize("page", sorted(PAGES), ids=name)
def test_links(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.S)
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings], path
