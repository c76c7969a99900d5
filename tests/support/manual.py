"""Reads the manual's code blocks.

A comment `# needs ...` marks what the tests cannot run: alone on the first line, the whole block;
at the end of a shell command, that command.
"""

import re
from dataclasses import dataclass
from textwrap import dedent

_BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.M | re.S)
_MARK = re.compile(r"(^|\s)# needs \S")


@dataclass(frozen=True)
class Block:
    language: str
    text: str

    @property
    def commands(self):
        return self.text.replace("\\\n", " ").splitlines()

    @property
    def runnable(self):
        if _MARK.match(self.text):
            return ""
        if self.language != "sh":
            return self.text
        return "".join(f"{line}\n" for line in self.commands if not _MARK.search(line))


def blocks(page):
    return [Block(language, dedent(text)) for _, language, text in _BLOCK.findall(page.read_text())]
