#!/usr/bin/env python3
"""Runs the linters on every file of the project: `lint.py BUILD`, or `lint.py --format` to reformat."""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
SOURCE_FOLDERS = ["include", "src", "tools", "scripts", "tests", "examples", "bench", "python", "docs"]
# torchvision has no types, and parts of PyTorch and Transformers have none.
PARTLY_TYPED = ["--ignore-missing-imports", "--allow-subclassing-any", "--allow-untyped-calls"]
# A renamed main() may not leave out its return; the build checks all other functions.
CLANG_FLAGS = ["-fconstexpr-steps=100000000", "-Wno-return-type"]
SHELL_SCRIPTS = ["dev", ".ci/run", "scripts/build-reference", "scripts/libtorch-candidates"]


def files(*suffixes: str) -> list[str]:
    found = (path for folder in SOURCE_FOLDERS for path in (ROOT / folder).rglob("*") if path.suffix in suffixes)
    return sorted(str(path.relative_to(ROOT)) for path in found)


def passes(*command: str) -> bool:
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, check=False)
    if done.returncode != 0:
        print(done.stdout, flush=True)
    return done.returncode == 0


def implicit_includes() -> list[str]:
    """What the environment's g++ finds by itself: its C++ library, and the environment's packages."""
    probe = subprocess.run(["g++", "-xc++", "-E", "-v", os.devnull], capture_output=True, text=True, check=True)
    listing = probe.stderr.split("#include <...> search starts here:")[1].split("End of search list.")[0]
    folders = [Path(line.strip()).resolve() for line in listing.strip().splitlines()]
    wanted = [*(folder for folder in folders if "c++" in folder.parts), Path(os.environ["CONDA_PREFIX"], "include")]
    return ["-nostdinc++", *(f"-isystem{folder}" for folder in wanted)]


def compile_flags(build: Path) -> list[str]:
    """Those of all targets together, but header-only, so that every definition must be inline."""
    flags: dict[str, None] = {}
    for entry in json.loads((build / "compile_commands.json").read_text()):
        for flag in shlex.split(entry["command"]):
            if folder := re.fullmatch("(-I|-isystem)(.+)", flag):
                flags[f"{folder[1]}{(build / folder[2]).resolve()}"] = None
            elif flag.startswith(("-D", "-std=")) and flag != "-DMETAFX_COMPILED":
                flags[flag] = None
    return [*flags, *implicit_includes(), *CLANG_FLAGS]


def included(source: str) -> str:
    """Lines that include `source` in a unit with other programs."""
    name = re.sub(r"\W", "_", source)
    return f'#define main {name}_main\n#include "{ROOT / source}"  // NOLINT\n#undef main\n'


def passes_clang_tidy(build: Path) -> bool:
    """Checks the sources as two units, since clang-tidy spends most of its time on the headers that they share."""
    sources = files(".cpp")
    with_libtorch = [source for source in sources if re.search(r"#include .*(torch|ATen)", (ROOT / source).read_text())]
    groups = [with_libtorch, [source for source in sources if source not in with_libtorch]]
    flags = compile_flags(build)
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(os.cpu_count()) as pool:
        units = []
        for number, group in enumerate(groups):
            unit = Path(folder, f"unit_{number}.cpp")
            unit.write_text("".join(included(source) for source in group))
            units.append(str(unit))
        tidy = ["clang-tidy", "--quiet", f"--config-file={ROOT / '.clang-tidy'}"]
        return all(list(pool.map(lambda unit: passes(*tidy, unit, "--", *flags), units)))


def main() -> int:
    cpp, python = files(".hpp", ".ipp", ".cpp", ".cu"), files(".py", ".pyi")
    if sys.argv[1:] == ["--format"]:
        formatted = [
            passes("clang-format", "-i", *cpp),
            passes("ruff", "format", *python),
            passes("biome", "check", "--write", "--linter-enabled=false"),
            passes(sys.executable, "scripts/embed_page.py"),
        ]
        return int(not all(formatted))
    results = {
        "clang-format": passes("clang-format", "--dry-run", "--Werror", *cpp),
        "shellcheck": passes("shellcheck", *SHELL_SCRIPTS),
        "ruff": passes("ruff", "check", *python) and passes("ruff", "format", "--diff", *python),
        "biome": passes("biome", "check", "--error-on-warnings"),
        "mypy": passes("mypy", "--strict", "scripts", "tests/run.py", "docs/api/conf.py")
        and passes("mypy", "--strict", *PARTLY_TYPED, "python", "bench", "examples/python"),
        "clang-tidy": passes_clang_tidy(Path(sys.argv[1]).resolve()),
    }
    for linter, passed in results.items():
        print(f"{linter}: {'ok' if passed else 'FAILED'}")
    return int(not all(results.values()))


if __name__ == "__main__":
    sys.exit(main())
