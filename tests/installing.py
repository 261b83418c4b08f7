"""Installs the sources as they are now, committed or not, outside the checkout and by the manual's own commands."""

import os
import shutil
import sys
import tarfile

from pages import block_with
from scripting import ROOT, build_option, output_of

FOLDERS = [
    "bench",
    "docs",
    "examples",
    "include",
    "packaging",
    "python",
    "scripts",
    "src",
    "tests",
    "tools",
    "subprojects/packagefiles",
]
FILES = ["CMakeLists.txt", "README.md", "meson.build", "meson.options", "pyproject.toml", "subprojects/*.wrap"]


class Home:
    """A user's home folder, with a repository of the sources in it."""

    def __init__(self, folder):
        self.folder, self.repository, self.prefix = folder, folder / "repository", folder / ".local"
        self.environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        self.environment |= {"LIBTORCH": build_option("libtorch_root"), "METAFX_URL": self.repository.as_uri()}
        self._commit_sources()

    def run(self, *command, **variables):
        return output_of(*command, cwd=self.folder, env=self.environment | variables)

    def run_lines(self, lines, **variables):
        """`~` is this folder, and nothing else changes, so caches stay where they are."""
        return self.run("bash", "-euc", lines.replace("~/", f"{self.folder}/"), **variables)

    def install_library_from_archive(self):
        self.run("meson", "setup", "dist", self.repository, "-Dcommand=disabled", "-Dtests=disabled")
        self.run("meson", "dist", "-C", "dist", "--no-tests", "--formats=gztar")
        with tarfile.open(next(self.folder.glob("dist/meson-dist/*.tar.gz"))) as archive:
            archive.extractall(self.folder / "unpacked", filter="data")
        # With the options and the layout of the checkout's build, a compiler cache has every object already.
        options = " ".join(f"-D{name}={str(build_option(name)).lower()}" for name in ("werror", "optimization"))
        lines = block_with("sh", "meson install").code.replace("meson setup", f"meson setup {options}")
        self.run_lines(f"cd unpacked/*\n{lines}")
        for name in ("dist", "unpacked"):
            shutil.rmtree(self.folder / name)
        self._put_first("PATH", self.prefix / "bin")
        self._put_first("PKG_CONFIG_PATH", self.prefix / "lib/pkgconfig")

    def install_package_from_archive(self):
        self.run(sys.executable, "-m", "build", "--sdist", "--outdir", "sdist", self.repository)
        self._install_package("pip install sdist/metafx-*.tar.gz")

    def install_package_from_git(self):
        self._install_package(block_with("sh", "pip install").code)

    def _install_package(self, line):
        self.run(sys.executable, "-m", "venv", "--system-site-packages", "venv")
        self._put_first("PATH", self.folder / "venv/bin")
        # Without optimisation it is built in half the time.
        self.run_lines(line, PIP_CONFIG_SETTINGS="setup-args=-Doptimization=0")

    def _put_first(self, variable, folder):
        self.environment[variable] = os.pathsep.join(filter(None, [str(folder), self.environment.get(variable)]))

    def _commit_sources(self):
        for folder in FOLDERS:
            shutil.copytree(ROOT / folder, self.repository / folder, ignore=shutil.ignore_patterns("__pycache__"))
        for file in (file for pattern in FILES for file in ROOT.glob(pattern)):
            shutil.copy(file, self.repository / file.relative_to(ROOT))
        git = ["git", "-C", self.repository, "-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgsign=false"]
        for arguments in (["init", "-b", "main"], ["add", "."], ["commit", "-m", "Sources"]):
            output_of(*git, *arguments)
