"""Calls the metafx command as a user does. METAFX names the executable."""

import json
import os
import subprocess
import unittest
from pathlib import Path

FIXTURES = Path(__file__).parent.parent / "fixtures"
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
