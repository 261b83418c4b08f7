"""Runs the programs of this folder, and holds the command to the flags and JSON keys of commands.json."""

import json
import os
import tempfile
import unittest
from pathlib import Path

from scripting import ROOT, build_folder, compiler_of, output_of

HERE = Path(__file__).parent


def keys_of(tree, path=""):
    if isinstance(tree, list):
        return {key for item in tree for key in keys_of(item, path)}
    if isinstance(tree, dict):
        return {key for name in tree for key in (path + name, *keys_of(tree[name], f"{path}{name}."))}
    return set()


class Compatibility(unittest.TestCase):
    def setUp(self):
        self.folder = self.enterContext(tempfile.TemporaryDirectory())

    def test_programs(self):
        for source in sorted(HERE.glob("*.cpp")):
            with self.subTest(source.name):
                self.assertNotIn("detail", source.read_text())
                if source.stem == "cuda" and compiler_of("compat/cuda.cpp") is None:
                    continue
                self.assertEqual(output_of(build_folder() / "tests" / f"compat_{source.stem}", cwd=self.folder), "ok\n")

    def test_commands(self):
        for call, keys in json.loads((HERE / "commands.json").read_text()).items():
            with self.subTest(call):
                words = [word.replace("FIXTURES", str(ROOT / "tests/fixtures")) for word in call.split()]
                printed = output_of(os.environ["METAFX"], *words, cwd=self.folder)
                self.assertTrue(printed)
                if keys:
                    self.assertEqual(set(keys.split()) - keys_of(json.loads(printed)), set())
