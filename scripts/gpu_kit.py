#!/usr/bin/env python3
"""Copies from the environment what `gpu_check.py` needs besides nvcc, g++, Meson and PyTorch: `gpu_kit.py FOLDER`."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
HEADERS = ["catch2", "CLI", "nlohmann", "simdjson.h"]
# The first three were built for this C++ library, which also serves an older compiler's programs.
LIBRARIES = ["libCatch2.so", "libCatch2Main.so", "libsimdjson.so", "libstdc++.so", "libgcc_s.so.1"]


def boost_headers(include: Path) -> list[Path]:
    """Only those that metafx reaches, as Boost is large."""
    command = ["g++", "-std=c++20", "-M", f"-I{ROOT / 'include'}", "-xc++", str(ROOT / "include/metafx/metafx.hpp")]
    reached = (Path(word).resolve() for word in subprocess.check_output(command, text=True).split())
    return [path for path in reached if path.is_relative_to(include / "boost")]


def copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, target, dirs_exist_ok=True)
    else:
        shutil.copy(source, target)


def main() -> int:
    environment, kit = Path(os.environ["CONDA_PREFIX"]).resolve(), Path(sys.argv[1])
    include = environment / "include"
    for header in [*(include / name for name in HEADERS), *boost_headers(include)]:
        copy(header, kit / header.relative_to(environment))
    (kit / "lib").mkdir(exist_ok=True)
    for name in LIBRARIES:
        real = (environment / "lib" / name).resolve()
        subprocess.run(["strip", "--strip-unneeded", "-o", kit / "lib" / real.name, real], check=True)
        for link in (environment / "lib").glob(f"{name}*"):
            if link.name != real.name and link.resolve() == real:
                (kit / "lib" / link.name).unlink(missing_ok=True)
                (kit / "lib" / link.name).symlink_to(real.name)
    size = sum(path.lstat().st_size for path in kit.rglob("*") if not path.is_dir())
    print(f"{kit} has {size / 1e6:.0f} MB: take it along with the checkout")
    return 0


if __name__ == "__main__":
    sys.exit(main())
