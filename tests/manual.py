"""The fenced blocks of the README and the manual."""

import re
from pathlib import Path
from typing import NamedTuple

from scripting import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"^```(\w*)\n(.*?)^```(?=(?:\n\n```\n(.*?)^```)?)", re.DOTALL | re.MULTILINE)


class Block(NamedTuple):
    page: Path
    line: int
    code: str
    # The block without a language that follows at once, if there is one.
    output: str | None

    def __str__(self):
        return f"{self.page.name}:{self.line}"


def blocks(language):
    return [
        Block(page, found.string.count("\n", 0, found.start(2)) + 1, found[2], found[3])
        for page in PAGES
        for found in FENCE.finditer(page.read_text())
        if found[1] == language
    ]


def programs():
    """The C++ blocks that are whole programs. The README's is the first."""
    return [block for block in blocks("cpp") if "int main" in block.code]
