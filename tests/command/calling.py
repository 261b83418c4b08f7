"""Calls the metafx command as a user does. METAFX names the executable."""

import json
import os
import subprocess
import tempfile
import unittest
import zipfile
from pathlib import Path

FIXTURES = Path(__file__).parent.parent / "fixtures"
PROGRAMS = FIXTURES / "programs"
CNN = str(FIXTURES / "cnn.pt2")
SCRIPTED = str(FIXTURES / "scripted.pt")
EXPECTED = json.loads((FIXTURES / "expected.json").read_text())


def metafx(*arguments):
    return subprocess.run([os.environ["METAFX"], *arguments], capture_output=True, text=True, timeout=60, check=False)


class Command(unittest.TestCase):
    subcommand = ""

    def report(self, *arguments):
        done = metafx(self.subcommand, *arguments)
        self.assertEqual((done.returncode, done.stderr), (0, ""))
        return json.loads(done.stdout) if "--json" in arguments else done.stdout

    def refusal(self, status, *arguments):
        done = metafx(*arguments)
        self.assertEqual((done.returncode, done.stdout), (status, ""), arguments)
        return done.stderr


class Profiles(Command):
    subcommand = "profile"

    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def figures(self, *arguments):
        return {**self.report(*map(str, arguments), "--json"), "name": ""}

    def edited(self, file, edit):
        """A copy of a .pt2 file after `edit` has changed its graph module."""
        copy = self.folder / "edited.pt2"
        with zipfile.ZipFile(file) as source, zipfile.ZipFile(copy, "w") as target:
            for name in source.namelist():
                content = source.read(name)
                if name.endswith("models/model.json"):
                    program = json.loads(content)
                    edit(program["graph_module"])
                    content = json.dumps(program)
                target.writestr(name, content)
        return str(copy)
