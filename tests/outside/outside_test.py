"""Builds a project outside the checkout in each way that docs/installing.md names."""

import os
import re
import shutil
import tarfile
import tempfile
import unittest
from pathlib import Path

from manual import blocks, programs
from scripting import ROOT, build_option, compiler_of, output_of, program
from sources import commit_sources

JOBS = f"-j{min(os.cpu_count(), 4)}"


class Outside(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory())).resolve()
        cls.repository, cls.prefix = cls.folder / "repository", cls.folder / ".local"
        cls.libtorch = build_option("libtorch_root")
        cls.has_cuda = compiler_of("compat/cuda.cpp") is not None
        cls.environment = {**os.environ, "LIBTORCH": cls.libtorch}
        commit_sources(cls.repository)
        for name in ("outside", "compat"):
            shutil.copytree(ROOT / "tests" / name, cls.folder / name)
        (cls.folder / "outside/readme.cpp").write_text(programs()[0].code)
        cls.install_from_archive()

    @classmethod
    def run_here(cls, *command, **variables):
        return output_of(*command, cwd=cls.folder, env={**cls.environment, **variables})

    @classmethod
    def install_from_archive(cls):
        cls.run_here("meson", "setup", "dist", cls.repository, "-Dcommand=disabled", "-Dtests=disabled")
        cls.run_here("meson", "dist", "-C", "dist", "--no-tests", "--formats=gztar")
        with tarfile.open(next(cls.folder.glob("dist/meson-dist/*.tar.gz"))) as archive:
            archive.extractall(cls.folder / "unpacked", filter="data")
        # With the options and the layout of the checkout's build, a compiler cache has every object already.
        sources = next((cls.folder / "unpacked").iterdir())
        options = [f"--prefix={cls.prefix}", "-Dcommand=enabled", "-Dtests=disabled"]
        options += [f"-D{name}={str(build_option(name)).lower()}" for name in ("werror", "optimization")]
        cls.run_here("meson", "setup", sources / "build", sources, *options)
        cls.run_here("ninja", "-C", sources / "build", JOBS)
        cls.run_here("meson", "install", "-C", sources / "build")
        for name in ("dist", "unpacked"):
            shutil.rmtree(cls.folder / name)

    def check_prints(self, program_file, expected):
        """It needs no variable to find its libraries."""
        self.assertEqual(output_of(self.folder / program_file, env={}), expected)

    def check_cmake_project(self, name, *options):
        options = [*options, f"-DCMAKE_PREFIX_PATH={self.prefix}", f"-DWITH_CUDA={self.has_cuda}"]
        self.run_here("cmake", "-G", "Ninja", "-S", f"outside/{name}", "-B", name, *options)
        self.run_here("ninja", "-C", name, JOBS)
        self.check_prints(f"{name}/app", "float32[]\n")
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
        self.check_prints("find_package/quick", programs()[0].output)

    def test_find_package_refuses_the_library_of_another_libtorch(self):
        other = self.folder / "other_libtorch/include/torch/csrc/api/include/torch"
        other.mkdir(parents=True)
        (other / "torch.h").touch()
        (other / "version.h").write_text("#define TORCH_VERSION_MINOR 99\n")
        options = [f"-DCMAKE_PREFIX_PATH={self.prefix}", f"-DMETAFX_LIBTORCH_ROOT={self.folder / 'other_libtorch'}"]
        with self.assertRaisesRegex(AssertionError, r"(?s)libtorch_compiled.*same\s+LibTorch"):
            self.run_here("cmake", "-G", "Ninja", "-S", "outside/find_package", "-B", "other", *options)

    def test_find_package_says_what_is_missing(self):
        options = [f"-DCMAKE_PREFIX_PATH={self.prefix}", f"-DMETAFX_LIBTORCH_ROOT={self.prefix}"]
        with self.assertRaisesRegex(AssertionError, r"It needs\s+LibTorch"):
            self.run_here("cmake", "-G", "Ninja", "-S", "outside/find_package", "-B", "missing", *options)

    def test_fetch_content(self):
        self.check_cmake_project("fetch_content", f"-DMETAFX_URL={self.repository.as_uri()}")

    def test_meson_subproject(self):
        wrap = self.folder / "outside/subproject/subprojects/metafx.wrap"
        wrap.write_text(wrap.read_text().replace("METAFX_URL", self.repository.as_uri()))
        self.run_here("meson", "setup", "subproject", "outside/subproject", "--force-fallback-for=metafx")
        self.run_here("ninja", "-C", "subproject", JOBS)
        self.check_prints("subproject/app", "float32[]\n")
        self.check_prints("subproject/compiled", "true\n")

    def test_each_program_of_the_docs_builds_by_their_pkg_config_lines_and_prints_what_they_show(self):
        program("pkg-config")
        lines = next(block.code for block in blocks("sh") if "pkg-config" in block.code)
        for block in programs():
            with self.subTest(str(block)):
                (self.folder / "main.cpp").write_text(block.code)
                self.run_here("bash", "-euc", lines, HOME=str(self.folder))
                self.check_prints("app", block.output)

    def test_pkg_config_of_the_compiled_mode_and_of_cuda(self):
        builds = [
            ("libtorch-compiled", "outside/readme.cpp", programs()[0].output),
            ("cuda", "compat/cuda.cpp", "ok\n"),
        ]
        for package, source, expected in builds[: 1 + self.has_cuda]:
            line = f"g++ -std=c++20 {source} $({program('pkg-config')} --cflags --libs metafx-{package}) -o {package}"
            self.run_here("bash", "-euc", line, PKG_CONFIG_PATH=str(self.prefix / "lib/pkgconfig"))
            self.check_prints(package, expected)
