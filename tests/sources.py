"""A repository of the sources, for tests that build outside the checkout."""

import shutil

from scripting import ROOT, output_of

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


def commit_sources(repository):
    """As they are now, committed or not."""
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, repository / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for file in (file for pattern in FILES for file in ROOT.glob(pattern)):
        shutil.copy(file, repository / file.relative_to(ROOT))
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgsign=false"]
    for arguments in (["init", "-b", "main"], ["add", "."], ["commit", "-m", "Sources"]):
        output_of(*git, *arguments)
