#!/usr/bin/env python3
"""Fuzzes the parsers with libFuzzer, under ASan and UBSan. A find is left in BUILD/finds/TARGET/."""

import argparse
import json
import os
import subprocess
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path

from lint import CLANG_FLAGS, ROOT, implicit_includes

FIXTURES = ROOT / "tests" / "fixtures"
TARGETS = ["program", "expression", "guard", "graph", "plan", "budget"]
SANITIZERS = ["-fsanitize=fuzzer,address,undefined", "-fno-sanitize-recover=all", "-D_GLIBCXX_ASSERTIONS"]


def compact(text: str | bytes) -> str:
    """Without white space and most metadata, which only make each run slower."""
    unread = {"stack_trace", "torch_fn", "from_node", "source_fn_stack", "kind", "verifiers"}
    tree = json.loads(text, object_hook=lambda members: {key: members[key] for key in members if key not in unread})
    return json.dumps(tree, separators=(",", ":"))


def seeds(target: str) -> Iterator[str]:
    if target == "program":
        for file in FIXTURES.rglob("*.pt2"):
            with zipfile.ZipFile(file) as archive:
                yield from (compact(archive.read(name)) for name in archive.namelist() if name.endswith("/model.json"))
    elif target == "graph":
        yield from (
            file.read_text() for pattern in ("graph_v*.json", "step_v*.json") for file in FIXTURES.glob(pattern)
        )
    elif target == "plan":
        yield from (file.read_text() for file in FIXTURES.glob("plan_*.json"))
    elif target == "expression":
        yield "Add(Mul(Integer(2), Symbol('s0', positive=True)), FloorDiv(Pow(Integer(3), 4), PythonMod(-7, 5)))"
        yield "TruncToInt(Max(Float('1.5', precision=53), IntTrueDiv(lshift(1, 62), CeilToInt(ToFloat(3)))))"
    elif target == "guard":
        yield "(L['x'][0].size()[1] % 8) == 0 and not max(3, L['n']) ** 2 // -4 >= 1e3"
        yield "math.ceil(L['a'].b.stride()[0] / 2) << 1 if 1 != 2 else abs(round(2.5))"
    else:
        yield from ("80GB", " 79.5 GiB", "1000000")


def build_fuzzer(build: Path) -> Path:
    """Clang has libFuzzer, and takes the C++ library and the linker's files from the environment's g++."""
    environment = Path(os.environ["CONDA_PREFIX"])
    machine = subprocess.check_output(["g++", "-dumpmachine"], text=True).strip()
    sources = [ROOT / "tests/fuzz/fuzzer.cpp"]
    flags = ["-std=c++20", "-O1", "-gline-tables-only", f"-I{ROOT / 'include'}", *implicit_includes(), *CLANG_FLAGS]
    linking = [
        f"--gcc-toolchain={environment}",
        f"--target={machine}",
        f"-L{environment / 'lib'}",
        f"-Wl,-rpath,{environment / 'lib'}",
        "-lsimdjson",
    ]
    subprocess.run(["clang++-22", *flags, *SANITIZERS, *sources, *linking, "-o", build / "fuzzer"], check=True)
    return build / "fuzzer"


def survives(fuzzer: Path, target: str, seconds: int) -> bool:
    corpus, finds = fuzzer.parent / "corpus" / target, fuzzer.parent / "finds" / target
    for folder in (corpus, finds):
        folder.mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds(target)):
        (corpus / f"seed_{number}").write_text(seed)
    options = [
        f"-max_total_time={seconds}",
        "-timeout=20",
        "-verbosity=0",
        "-print_final_stats=1",
        f"-artifact_prefix={finds}/",
    ]
    print(f"== {target}", flush=True)
    return (
        subprocess.run([fuzzer, *options, corpus], env={**os.environ, "METAFX_FUZZ": target}, check=False).returncode
        == 0
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("targets", nargs="*", help=", ".join(TARGETS))
    parser.add_argument("--seconds", type=int, default=600, help="for each target")
    arguments = parser.parse_intermixed_args()
    if not set(arguments.targets) <= set(TARGETS):
        parser.error("the targets are " + ", ".join(TARGETS))
    arguments.build.mkdir(exist_ok=True)
    fuzzer = build_fuzzer(arguments.build)
    outcomes = [survives(fuzzer, target, arguments.seconds) for target in arguments.targets or TARGETS]
    return int(not all(outcomes))


if __name__ == "__main__":
    sys.exit(main())
