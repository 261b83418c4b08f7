"""Installs the Python package as a user does, and runs the programs of the manual with it."""

import os
import sys
import tempfile
import unittest
from pathlib import Path

from manual import blocks
from scripting import output_of
from sources import commit_sources


class Wheel(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory())).resolve()
        cls.python = cls.folder / "venv/bin/python"
        commit_sources(cls.folder / "repository")
        cls.run_here(sys.executable, "-m", "build", "--sdist", "--outdir", "dist", "repository")
        cls.run_here(sys.executable, "-m", "venv", "--system-site-packages", "venv")
        # Without optimisation it is built in half the time.
        sources = next(cls.folder.glob("dist/metafx-*.tar.gz"))
        cls.run_here(cls.python, "-m", "pip", "install", sources, "-Csetup-args=-Doptimization=0")

    @classmethod
    def run_here(cls, *command):
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        return output_of(*command, cwd=cls.folder, env=environment)

    def test_it_installs_the_package_and_nothing_else(self):
        listing = self.run_here(self.python, "-m", "pip", "show", "--files", "metafx").split("Files:")[1].split()
        self.assertEqual({file.split("/")[0].split("-")[0] for file in listing}, {"metafx"})
        self.assertLessEqual({"metafx/py.typed", "metafx/_core.pyi"}, set(listing))

    def test_the_programs_of_the_manual_print_what_it_shows(self):
        programs = [block for block in blocks("python") if "import metafx" in block.code]
        self.assertGreaterEqual(len(programs), 4)
        for program in programs:
            with self.subTest(str(program)):
                (self.folder / "train.py").write_text(program.code)
                printed = self.run_here(self.python, "train.py")
                # The manual may leave out the end.
                self.assertTrue(printed.startswith(program.output or "VisionTransformer: one training step"), printed)
