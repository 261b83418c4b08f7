"""The header that embeds the HTML report's files."""

import shutil
import sys
import tempfile
import unittest
from pathlib import Path

from scripting import ROOT, output_of

GENERATOR = "scripts/embed_page.py"
REPORT = "include/metafx/report"


class Assets(unittest.TestCase):
    def test_the_header_is_current(self):
        output_of(sys.executable, ROOT / GENERATOR, "--check")


class Generator(unittest.TestCase):
    def setUp(self):
        self.copy = Path(self.enterContext(tempfile.TemporaryDirectory()))
        for folder in ("scripts", REPORT):
            shutil.copytree(ROOT / folder, self.copy / folder)

    def append(self, name, text):
        with (self.copy / REPORT / "page" / name).open("a", encoding="utf-8") as file:
            file.write(text)

    def generate(self, *options):
        output_of(sys.executable, self.copy / GENERATOR, *options)

    def test_an_edit_needs_a_new_header(self):
        self.append("numbers.js", "// edited\n")
        self.assertRaisesRegex(AssertionError, "not current: run ./dev format", self.generate, "--check")
        self.generate()
        self.generate("--check")

    def test_an_unused_export_is_refused(self):
        self.append("numbers.js", "export const spare = 1;\n")
        self.assertRaisesRegex(AssertionError, "numbers.js: no script imports spare", self.generate)

    def test_long_text_is_split_into_literals_that_compilers_accept(self):
        self.append("page.css", "/*" + "~" * 100_000 + "*/\n")
        self.generate()
        header = (self.copy / REPORT / "html/page_assets.hpp").read_text()
        literals = [rest.partition(')metafx_page"')[0] for rest in header.split('R"metafx_page(')[1:]]
        self.assertLess(max(map(len, literals)), 2**16)
        self.assertIn("/*" + "~" * 100_000 + "*/", "".join(literals))
