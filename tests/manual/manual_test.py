"""Follows each page of the manual with nothing but the library and the package, installed from source archives."""

import tempfile
import unittest
from pathlib import Path

from installing import Home
from pages import MANUAL
from reader import follow


class Manual(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.home = Home(Path(cls.enterClassContext(tempfile.TemporaryDirectory())).resolve())
        cls.home.install_library_from_archive()
        cls.home.install_package_from_archive()

    def follow_each(self, pages):
        """How many programs and commands each page has run."""
        counts = []
        for page in pages:
            folder = self.home.folder / page.stem
            folder.mkdir()
            counts.append(follow(page, folder, self.home.environment, self))
        return counts

    def test_the_readme(self):
        self.assertEqual(self.follow_each(MANUAL[:1]), [1])

    def test_each_guide(self):
        self.assertGreaterEqual(min(self.follow_each(page for page in MANUAL if page.parent.name == "guides")), 2)

    def test_the_reference_pages(self):
        self.assertGreater(sum(self.follow_each(page for page in MANUAL if page.parent.name == "docs")), 20)
