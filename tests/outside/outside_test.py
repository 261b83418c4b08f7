"""Builds a project outside the checkout in each way that docs/installing.md names."""

import os
import re
import shutil
import tempfile
import unittest
from pathlib import Path

from installing import Home
from pages import block_with, check_output, readme_program
from scripting import ROOT, compiler_of, output_of, program

JOBS = f"-j{min(os.cpu_count(), 4)}"
README = readme_program("cpp")


class Outside(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.home = Home(Path(cls.enterClassContext(tempfile.TemporaryDirectory())).resolve())
        cls.folder, cls.prefix, cls.url = cls.home.folder, cls.home.prefix, cls.home.repository.as_uri()
        cls.has_cuda = compiler_of("compat/cuda.cpp") is not None
        for name in ("outside", "compat"):
            shutil.copytree(ROOT / "tests" / name, cls.folder / name)
        for name in ("main.cpp", "outside/main.cpp"):
            (cls.folder / name).write_text(README.code)
        cls.home.install_library_from_archive()

    def printed_by(self, program_file):
        """It needs no variable to find its libraries."""
        return output_of(self.folder / program_file, env={})

    def check_prints(self, program_file, expected):
        self.assertEqual(self.printed_by(program_file), expected)

    def check_cmake_project(self, name, *options):
        options = [*options, f"-DCMAKE_PREFIX_PATH={self.prefix}", f"-DWITH_CUDA={self.has_cuda}"]
        self.home.run("cmake", "-G", "Ninja", "-S", f"outside/{name}", "-B", name, *options)
        self.home.run("ninja", "-C", name, JOBS)
        check_output(README, self.printed_by(f"{name}/app"))
        self.check_prints(f"{name}/core", f"{self.version()} 1.00 MB\n")
        self.check_prints(f"{name}/compiled", "true\n")
        if self.has_cuda:
            self.check_prints(f"{name}/cuda", "ok\n")

    def version(self):
        return re.search(r"version: '([\d.]+)'", (ROOT / "meson.build").read_text())[1]

    def test_the_installed_command_needs_no_environment(self):
        command = self.prefix / "bin/metafx"
        self.assertEqual(output_of(command, "--version", env={}), f"metafx {self.version()}\n")
        self.assertIn("peak memory", output_of(command, "profile", ROOT / "tests/fixtures/cnn.pt2", env={}))

    def test_find_package(self):
        self.check_cmake_project("find_package")
        check_output(README, self.printed_by("find_package/quick"))

    def test_find_package_refuses_the_library_of_another_libtorch(self):
        other = self.folder / "other_libtorch/include/torch/csrc/api/include/torch"
        other.mkdir(parents=True)
        (other / "torch.h").touch()
        (other / "version.h").write_text("#define TORCH_VERSION_MINOR 99\n")
        options = [f"-DCMAKE_PREFIX_PATH={self.prefix}", f"-DMETAFX_LIBTORCH_ROOT={self.folder / 'other_libtorch'}"]
        with self.assertRaisesRegex(AssertionError, r"(?s)libtorch_compiled.*same\s+LibTorch"):
            self.home.run("cmake", "-G", "Ninja", "-S", "outside/find_package", "-B", "other", *options)

    def test_find_package_says_what_is_missing(self):
        options = [f"-DCMAKE_PREFIX_PATH={self.prefix}", f"-DMETAFX_LIBTORCH_ROOT={self.prefix}"]
        with self.assertRaisesRegex(AssertionError, r"It needs\s+LibTorch"):
            self.home.run("cmake", "-G", "Ninja", "-S", "outside/find_package", "-B", "missing", *options)

    def test_fetch_content(self):
        self.check_cmake_project("fetch_content", f"-DMETAFX_URL={self.url}")

    def test_meson_subproject(self):
        wrap = self.folder / "outside/subproject/subprojects/metafx.wrap"
        wrap.write_text(wrap.read_text().replace("METAFX_URL", self.url))
        self.home.run("meson", "setup", "subproject", "outside/subproject", "--force-fallback-for=metafx")
        self.home.run("ninja", "-C", "subproject", JOBS)
        check_output(README, self.printed_by("subproject/app"))
        self.check_prints("subproject/compiled", "true\n")

    def test_pkg_config(self):
        program("pkg-config")
        self.home.run_lines(block_with("sh", "pkg-config").code)
        check_output(README, self.printed_by("app"))

    def test_pkg_config_of_cuda(self):
        if not self.has_cuda:
            self.skipTest("there is no CUDA Toolkit")
        self.home.run_lines(f"g++ -std=c++20 compat/cuda.cpp $({program('pkg-config')} --cflags --libs metafx-cuda)")
        self.check_prints("a.out", "ok\n")
