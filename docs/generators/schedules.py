"""Writes docs/schedules.md from the schedules' docstrings."""

from inspect import cleandoc
from pathlib import Path

from jinja2 import StrictUndefined, Template

from tilewright.schedules import cpu, opencl
from tilewright.schedules.schedule import Schedule

HERE = Path(__file__).parent
PAGE = HERE.parent / "schedules.md"


def section(kind: type[Schedule]) -> dict[str, str]:
    """A docstring's first line is its heading."""
    assert kind.__doc__, f"{kind.__name__} needs a docstring that explains its keys"
    title, _, text = cleandoc(kind.__doc__).partition("\n\n")
    return {"name": kind.name, "title": title.removesuffix("."), "text": text}


def render() -> str:
    text = (HERE / "schedules.md.j2").read_text(encoding="utf-8")
    template = Template(
        text, trim_blocks=True, keep_trailing_newline=True, undefined=StrictUndefined
    )
    cpus, gpus = (sorted(each.SCHEDULES, key=lambda kind: kind.name) for each in (cpu, opencl))
    return template.render(cpu=map(section, cpus), opencl=map(section, gpus))


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
