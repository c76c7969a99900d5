"""Writes docs/cli.md from the commands' own help."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer.main
from jinja2 import StrictUndefined, Template

from tilewright.cli import app

HERE = Path(__file__).parent
PAGE = HERE.parent / "cli.md"


def commands(group: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:  # noqa: ANN401
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{name} ")
        else:
            yield prefix + name, command


def render() -> str:
    usages, options = [], defaultdict(list)
    for name, command in commands(typer.main.get_command(app)):
        arguments = [each.metavar for each in command.params if each.param_type_name == "argument"]
        usages.append((" ".join([name, *arguments]), " ".join(command.help.split())))
        for option in (each for each in command.params if each.param_type_name == "option"):
            default = f" Default: {option.default}." if option.default else ""
            usage = f"{', '.join(option.opts)} {option.metavar or ''}".strip()
            options[usage, option.help + default].append(name)
    text = (HERE / "cli.md.j2").read_text(encoding="utf-8")
    template = Template(
        text, trim_blocks=True, keep_trailing_newline=True, undefined=StrictUndefined
    )
    return template.render(commands=usages, options=options)


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
