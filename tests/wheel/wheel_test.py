"""Installs the Python package from a git URL, as the manual says to."""

import tempfile
import unittest
from pathlib import Path

from installing import Home
from pages import check_output, readme_program


class Wheel(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.home = Home(Path(cls.enterClassContext(tempfile.TemporaryDirectory())).resolve())
        cls.home.install_package_from_git()

    def test_it_installs_the_package_and_nothing_else(self):
        listing = self.home.run("pip", "show", "--files", "metafx").split("Files:")[1].split()
        self.assertEqual({file.split("/")[0].split("-")[0] for file in listing}, {"metafx"})
        self.assertLessEqual({"metafx/py.typed", "metafx/_core.pyi"}, set(listing))

    def test_the_readmes_program_prints_what_it_shows(self):
        program = readme_program("python")
        check_output(program, self.home.run("python", "-c", program.code))
