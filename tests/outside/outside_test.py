"""Builds a project outside the checkout in each way that docs/installing.md names."""

import os
import re
import shlex
import shutil
import tarfile
import tempfile
import unittest
from pathlib import Path

from scripting import ROOT, build_option, compiler_of, output_of, program

FOLDERS = ["bench", "docs", "examples", "include", "packaging", "scripts", "tests", "tools", "subprojects/packagefiles"]
FILES = ["CMakeLists.txt", "meson.build", "meson.options", "subprojects/*.wrap"]
JOBS = f"-j{min(os.cpu_count(), 4)}"


def commit_sources(repository):
    """As they are now, committed or not."""
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, repository / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in (file for pattern in FILES for file in ROOT.glob(pattern)):
        shutil.copy(file, repository / file.relative_to(ROOT))
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgsign=false"]
    for arguments in (["init", "-b", "main"], ["add", "."], ["commit", "-m", "Sources"]):
        output_of(*git, *arguments)


class Outside(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory())).resolve()
        cls.repository, cls.prefix = cls.folder / "repository", cls.folder / "prefix"
        cls.libtorch = build_option("libtorch_root")
        cls.has_cuda = compiler_of("compat/cuda.cpp") is not None
        cls.environment = {**os.environ, "CCACHE_BASEDIR": str(cls.folder), "LIBTORCH": cls.libtorch}
        commit_sources(cls.repository)
        for name in ("outside", "compat"):
            shutil.copytree(ROOT / "tests" / name, cls.folder / name)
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
        options = [
            f"--prefix={cls.prefix}",
            "--libdir=lib",
            "-Dcommand=enabled",
            "-Dtests=disabled",
            "-Doptimization=0",
        ]
        cls.run_here("meson", "setup", "release", next((cls.folder / "unpacked").iterdir()), *options)
        cls.run_here("ninja", "-C", "release", JOBS)
        cls.run_here("meson", "install", "-C", "release")
        for name in ("dist", "release", "unpacked"):
            shutil.rmtree(cls.folder / name)

    def check_app(self, app):
        """It prints what the README says that it does, and needs no variable to find its libraries."""
        shown = re.search(r"```cpp\n.*?```\n\n```\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
        printed = output_of(app, env={})
        self.assertIn(f"{2 * 2 * 64 * 512 * 1024 * 4096 / 1e9:.0f} GFLOP forward", printed)
        self.assertIn(shown, printed)

    def check_cmake_project(self, name, *options):
        options = [*options, f"-DCMAKE_PREFIX_PATH={self.prefix}", f"-DWITH_CUDA={self.has_cuda}"]
        self.run_here("cmake", "-G", "Ninja", "-S", f"outside/{name}", "-B", name, *options)
        self.run_here("ninja", "-C", name, JOBS)
        self.check_app(self.folder / name / "app")
        self.assertEqual(output_of(self.folder / name / "core"), f"{self.version()} 1.00 MB\n")
        if self.has_cuda:
            self.assertEqual(output_of(self.folder / name / "cuda", env={}), "ok\n")

    def version(self):
        return re.search(r"version: '([\d.]+)'", (ROOT / "meson.build").read_text())[1]

    def test_the_installed_command_needs_no_environment(self):
        command = self.prefix / "bin/metafx"
        self.assertEqual(output_of(command, "--version", env={}), f"metafx {self.version()}\n")
        self.assertIn("peak memory", output_of(command, "profile", ROOT / "tests/fixtures/cnn.pt2", env={}))

    def test_find_package(self):
        self.check_cmake_project("find_package")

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
        self.run_here("ninja", "-C", "subproject")
        self.check_app(self.folder / "subproject/app")

    def test_pkg_config(self):
        folders = os.pathsep.join([str(self.prefix / "lib/pkgconfig"), os.environ.get("PKG_CONFIG_PATH", "")])
        compiler = shlex.split(os.environ.get("CXX", "c++"))
        for package, source in (("libtorch", "outside/main.cpp"), ("cuda", "compat/cuda.cpp"))[: 1 + self.has_cuda]:
            flags = self.run_here(
                program("pkg-config"), "--cflags", "--libs", f"metafx-{package}", PKG_CONFIG_PATH=folders
            )
            self.run_here(*compiler, "-std=c++20", source, *shlex.split(flags), "-o", f"with_{package}")
        self.check_app(self.folder / "with_libtorch")
