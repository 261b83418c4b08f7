"""One program of two source files, built header-only and in the compiled mode."""

import unittest

from scripting import build_folder, compiler_of, output_of


class Modes(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.header_only = output_of(build_folder() / "tests/header_only")

    def test_both_give_the_same_reports(self):
        self.assertNotIn("-DMETAFX_COMPILED", compiler_of("modes/main.cpp"))
        self.assertIn("-DMETAFX_COMPILED", compiler_of("compiled-unity0.cpp"))
        self.assertEqual(output_of(build_folder() / "tests/compiled"), self.header_only)

    def test_an_op_a_pass_and_an_observer_of_ones_own_take_effect(self):
        self.assertIn(f"own op: {7 * 3 * 5} FLOPs", self.header_only)
        self.assertEqual(self.header_only.count("at::silu("), 4)
        self.assertRegex(self.header_only, r"observed: ([1-9]\d+) of \1 kernels")
