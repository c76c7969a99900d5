"""The Jinja environment, and the filters that keep text from becoming code."""

import re
from functools import cache
from importlib.resources import files

import jinja2

from tilewright.artifact.size_text import c_text
from tilewright.artifact.sizes import Symbolic


def c_string(text: str) -> str:
    """A C string literal of `text` in UTF-8."""
    return '"' + "".join(map(_escape, text.encode(errors="backslashreplace"))) + '"'


def _escape(byte: int) -> str:
    character = chr(byte)
    if character in '"\\?':  # two question marks would start a trigraph
        return "\\" + character
    if character == "\n":
        return "\\n"
    return character if " " <= character <= "~" else f"\\{byte:03o}"


def comment(text: str) -> str:
    """`text` as one line that can neither end a C comment nor draw a warning inside one."""
    return re.sub(r"\*(?=/)|/(?=\*)|\?(?=\?)", r"\g<0> ", " ".join(text.split()))


def c_value(value: object) -> object:
    return c_text(value) if isinstance(value, Symbolic) else value


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(str(files("tilewright.templates"))),
        undefined=jinja2.StrictUndefined,
        finalize=c_value,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(c_string=c_string, c_value=c_value, comment=comment)
    return environment


def render(template: str, **values: object) -> str:
    return _environment().get_template(template).render(values)
