#!/usr/bin/env python3
"""Runs the built test suites, and ends with their count: `run.py BUILD [SUITE...]`."""

import io
import json
import os
import subprocess
import sys
import tempfile
import time
import unittest
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

TESTS = Path(__file__).resolve().parent
TIME_LIMIT_S = 900


class Tally(NamedTuple):
    passed: int
    failed: int
    skipped: int = 0


def run_catch2(suite: str, build: Path) -> Tally:
    with tempfile.NamedTemporaryFile(suffix=".xml") as report:
        command = [str(build / "tests" / f"{suite}_test"), "--warn", "NoAssertions"]
        command += ["-r", "console", "-r", f"xml::out={report.name}"]
        try:
            done = subprocess.run(
                command, timeout=TIME_LIMIT_S, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, check=False
            )
            print(done.stdout.decode(errors="replace"), end="")
            cases = ElementTree.parse(report.name).getroot().findall("OverallResultsCases")[0]
        except (subprocess.TimeoutExpired, ElementTree.ParseError, IndexError) as error:
            print(f"the suite did not finish: {error}")
            return Tally(0, 1)
    return Tally(
        int(cases.attrib["successes"]),
        max(int(cases.attrib["failures"]), done.returncode != 0),
        int(cases.attrib["skips"]),
    )


def run_unittest(folder: str, build: Path) -> Tally:
    os.environ.update(METAFX=str(build / "metafx"), METAFX_BUILD=str(build))
    tests = unittest.TestLoader().discover(str(TESTS / folder), "*_test.py")
    result = unittest.TextTestRunner(sys.stdout).run(tests)
    # A test may fail in several subtests, and a class's set-up before any test runs.
    failed = {getattr(test, "test_case", test) for test, _ in [*result.failures, *result.errors]}
    not_passed = {
        test for test in [*failed, *(test for test, _ in result.skipped)] if isinstance(test, unittest.TestCase)
    }
    return Tally(result.testsRun - len(not_passed), len(failed), len(result.skipped))


def run_pytest(folder: str, build: Path) -> Tally:
    variables = {"METAFX": str(build / "metafx"), "PYTHONPATH": str(build / "python")}
    with tempfile.NamedTemporaryFile(suffix=".xml") as report:
        command = [sys.executable, "-m", "pytest", "-q", f"--junit-xml={report.name}", str(TESTS / folder)]
        done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, check=False)
        print(done.stdout + done.stderr, end="")
        try:
            counts = ElementTree.parse(report.name).getroot()[0].attrib
        except ElementTree.ParseError as error:
            print(f"the suite did not finish: {error}")
            return Tally(0, 1)
    failed, skipped = int(counts["failures"]) + int(counts["errors"]), int(counts["skipped"])
    return Tally(int(counts["tests"]) - failed - skipped, max(failed, done.returncode != 0), skipped)


# The slowest first, as they run side by side.
SUITES: dict[str, Callable[[Path], Tally]] = {
    "manual": partial(run_unittest, "manual"),
    "outside": partial(run_unittest, "outside"),
    "headers": partial(run_unittest, "headers"),
    "wheel": partial(run_unittest, "wheel"),
    "python": partial(run_pytest, "python"),
    "libtorch": partial(run_catch2, "libtorch"),
    "command": partial(run_unittest, "command"),
    "core": partial(run_catch2, "core"),
    "compile": partial(run_unittest, "compile"),
    "docs": partial(run_unittest, "docs"),
    "reference": partial(run_unittest, "reference"),
    "report": partial(run_unittest, "report"),
    "rules": partial(run_catch2, "rules"),
    "io": partial(run_catch2, "io"),
    "cuda": partial(run_catch2, "cuda"),
    "examples": partial(run_unittest, "examples"),
    "plugins": partial(run_unittest, "plugins"),
    "modes": partial(run_unittest, "modes"),
    "compat": partial(run_unittest, "compat"),
}


def run_suite(build: Path, suite: str) -> tuple[str, Tally]:
    """What it prints, and its count."""
    configured = {test["name"] for test in json.loads((build / "meson-info/intro-tests.json").read_text())}
    if suite not in configured:
        return f"== {suite}: this build lacks its libraries\n", Tally(0, 0, 1)
    start = time.monotonic()
    with redirect_stdout(io.StringIO()) as printed:
        tally = SUITES[suite](build)
    return f"== {suite} ({time.monotonic() - start:.0f} s)\n{printed.getvalue()}", tally


def main() -> int:
    tallies = []
    with ProcessPoolExecutor(max_tasks_per_child=1) as pool:
        for printed, tally in pool.map(partial(run_suite, Path(sys.argv[1]).resolve()), sys.argv[2:] or SUITES):
            print(printed, end="", flush=True)
            tallies.append(tally)
    passed, failed, skipped = (sum(column) for column in zip(*tallies, strict=True))
    if skipped:
        print(f"{skipped} skipped")
    print(f"{passed} passed, {failed} failed")
    return int(failed > 0 or passed == 0)


if __name__ == "__main__":
    sys.exit(main())
