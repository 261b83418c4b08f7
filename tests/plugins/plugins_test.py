"""Two shared libraries that each include metafx, and hide their symbols. METAFX_BUILD names the build folder."""

import _ctypes
import ctypes
import multiprocessing
import os
import unittest
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

FLOPS = 3 * (2 * 3 * 5 * 5)  # forward, the same again, and the weight's gradient


def load(name):
    plugin = ctypes.CDLL(str(Path(os.environ["METAFX_BUILD"], "tests", f"lib{name}.so")), ctypes.RTLD_LOCAL)
    plugin.plugin_weight.argtypes, plugin.plugin_weight.restype = [ctypes.c_int64], ctypes.c_void_p
    plugin.plugin_flops.argtypes, plugin.plugin_flops.restype = [ctypes.c_void_p] * 2, ctypes.c_double
    return plugin


def every_pairing():
    plugins = [load("first"), load("second")]
    return {a.plugin_flops(b.plugin_layer, c.plugin_weight(5)) for a in plugins for b in plugins for c in plugins}


def one_after_the_other():
    counts = set()
    for name in ("first", "second", "first"):
        plugin = load(name)
        counts.add(plugin.plugin_flops(plugin.plugin_layer, plugin.plugin_weight(5)))
        _ctypes.dlclose(plugin._handle)
    return counts


def in_new_process(function):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(function).result(timeout=120)


class Plugins(unittest.TestCase):
    def test_each_traces_the_code_and_the_weights_of_the_other(self):
        self.assertEqual(in_new_process(every_pairing), {FLOPS})

    def test_the_one_that_traced_first_may_be_closed(self):
        self.assertEqual(in_new_process(one_after_the_other), {FLOPS})
