"""The manual's C++ fragments print what it shows, and its links lead somewhere.

The suites `manual` and `outside` run its whole programs and its commands.
"""

import re
import shutil
import tempfile
import unittest
from pathlib import Path

from fragments import fragments
from pages import MANUAL, PAGES, blocks, blocks_of, check_output
from scripting import ROOT, build_folder, output_of


def anchors_of(page):
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


class Docs(unittest.TestCase):
    def test_each_fragment_prints_what_its_page_shows(self):
        self.assertGreater(len(fragments()), 20)
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        shutil.copy(ROOT / "tests/fixtures/train_cnn.pt2", folder / "model.pt2")
        for number, fragment in enumerate(fragments()):
            with self.subTest(str(fragment)):
                check_output(fragment, output_of(build_folder() / "tests/fragments", number, cwd=folder))

    def test_build_files_are_those_that_the_outside_suite_builds(self):
        built = "".join(
            file.read_text() for file in ROOT.glob("tests/outside/**/*") if file.suffix != ".pyc" and file.is_file()
        )
        for block in [*blocks("cmake"), *blocks("meson"), *blocks("ini")]:
            self.assertIn(block.code, built, block)

    def test_shell_lines_without_an_output_stand_only_where_a_test_takes_them(self):
        with_lines = {page.name for page in MANUAL if any(block.language == "sh" for block in blocks_of(page))}
        self.assertEqual(with_lines, {"README.md", "installing.md"})

    def test_each_block_is_of_a_kind_that_a_test_takes(self):
        languages = {block.language for page in MANUAL for block in blocks_of(page)}
        self.assertEqual(languages, {"", "cmake", "console", "cpp", "ini", "meson", "python", "sh"})

    def test_links_lead_somewhere(self):
        for page in PAGES:
            prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
            for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
                with self.subTest(f"{page.name}: {file}#{anchor}"):
                    target = page.parent / file if file else page
                    self.assertTrue(target.exists())
                    self.assertTrue(not anchor or anchor in anchors_of(target))

    def test_the_readme_leads_to_every_page(self):
        linked = {ROOT / file for file in re.findall(r"\]\((docs/[^)#]*)\)", MANUAL[0].read_text())}
        self.assertEqual(set(MANUAL[1:]) - linked, set())
