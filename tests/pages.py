"""The fenced blocks of the README and the manual, and how their output is compared.

- A block whose first line is a comment with a file's name is that file.
- In a `console` block, each `$` line is a command, and its output follows.
- Any other program or C++ fragment prints the block without a language that follows it, or nothing.
- In an output, `...` stands for any lines, or within a line for any text.
- After the comment `<!-- measured -->`, the figures of an output and the order of its lines may differ.
"""

import difflib
import os
import re
from pathlib import Path
from typing import NamedTuple

from scripting import ROOT

MANUAL = [ROOT / "README.md", *sorted(ROOT.glob("docs/guides/*.md")), *sorted(ROOT.glob("docs/*.md"))]
PAGES = [*MANUAL, ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md"]

FENCE = re.compile(r"^(<!-- measured -->\n)?```(\w*)\n(.*?)^```(?=(?:\n\n```\n(.*?)^```)?)", re.DOTALL | re.MULTILINE)
FILE_NAME = re.compile(r"(?:#|//) (\w+\.\w+)\n")
FIGURE = re.compile(r"[-+<]?\d[\d.,]*(?:e[-+]\d+)?(?:%| [kMGTPnum]?(?:B|s|FLOP)\b(?:/s)?)?|--+")


class Block(NamedTuple):
    page: Path
    line: int
    language: str
    code: str
    output: str
    is_measured: bool

    def __str__(self):
        return f"{self.page.name}:{self.line}"

    @property
    def file_name(self):
        found = FILE_NAME.match(self.code)
        return found[1] if found else None


def blocks_of(page):
    text = page.read_text()
    return [
        Block(page, text.count("\n", 0, found.start(3)) + 1, found[2], found[3], found[4] or "", bool(found[1]))
        for found in FENCE.finditer(text)
    ]


def blocks(language):
    return [block for page in PAGES for block in blocks_of(page) if block.language == language]


def block_with(language, text):
    (found,) = (block for block in blocks(language) if text in block.code)
    return found


def readme_program(language):
    (found,) = (block for block in blocks_of(MANUAL[0]) if block.language == language)
    return found


def is_shown(printed, shown, is_measured=False):
    if is_measured:
        printed, shown = (FIGURE.sub("0", text).splitlines() for text in (printed, shown))
        lines = {" ".join(line.split()) for line in printed}
        return all(" ".join(line.split()) in lines for line in shown if line != "...")
    patterns = (
        r"(?:.*\n)*?" if line == "..." else ".*".join(map(re.escape, line.split("..."))) + r" *\n"
        for line in shown.splitlines()
    )
    return re.fullmatch("".join(patterns), printed) is not None


def most_like(line, lines):
    same_start = [each for each in lines if each.split(" ")[0] == line.split(" ")[0]]
    return difflib.get_close_matches(line, same_start or lines, 1, 0)[0]


def refreshed(printed, shown):
    """`shown` with each run of its lines taken from `printed`, from the line that is most like its first."""
    if "...\n" not in shown:
        return printed
    rest, runs = printed.splitlines(keepends=True), []
    for run in (part.splitlines() for part in re.split(r"^\.\.\.\n", shown, flags=re.MULTILINE)):
        start = rest.index(most_like(run[0], rest)) if run and runs else 0
        runs.append("".join(rest[start : start + len(run)]))
        rest = rest[start + len(run) :]
    return "...\n".join(runs)


def check_output(block, printed, shown=None):
    """With METAFX_UPDATE_DOCS=1, an output that differs is written into its page."""
    shown = block.output if shown is None else shown
    if is_shown(printed, shown, block.is_measured):
        return
    if os.environ.get("METAFX_UPDATE_DOCS") and shown:
        before, code, after = block.page.read_text().partition(block.code.partition("\n" + shown)[0])
        block.page.write_text(before + code + after.replace("\n" + shown, "\n" + refreshed(printed, shown), 1))
    raise AssertionError(f"{block} shows\n{shown}\nand this was printed:\n{printed[:8000]}")
