#!/usr/bin/env python3
"""Runs the built test suites, and ends with their count: `run.py BUILD [SUITE...]`."""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from collections.abc import Callable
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
        command = [str(build / "tests" / f"{suite}_test"), "-r", "console", "-r", f"xml::out={report.name}"]
        try:
            status = subprocess.run(command, timeout=TIME_LIMIT_S, check=False).returncode
            cases = ElementTree.parse(report.name).getroot().findall("OverallResultsCases")[0]
        except (subprocess.TimeoutExpired, ElementTree.ParseError, IndexError) as error:
            print(f"the suite did not finish: {error}")
            return Tally(0, 1)
    return Tally(
        int(cases.attrib["successes"]), max(int(cases.attrib["failures"]), status != 0), int(cases.attrib["skips"])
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


SUITES: dict[str, Callable[[Path], Tally]] = {
    "core": partial(run_catch2, "core"),
    "compile": partial(run_unittest, "compile"),
    "io": partial(run_catch2, "io"),
    "libtorch": partial(run_catch2, "libtorch"),
    "cuda": partial(run_catch2, "cuda"),
    "examples": partial(run_unittest, "examples"),
    "plugins": partial(run_unittest, "plugins"),
    "command": partial(run_unittest, "command"),
    "report": partial(run_unittest, "report"),
    "compat": partial(run_unittest, "compat"),
    "docs": partial(run_unittest, "docs"),
    "headers": partial(run_unittest, "headers"),
    "outside": partial(run_unittest, "outside"),
}


def main() -> int:
    build = Path(sys.argv[1]).resolve()
    configured = {test["name"] for test in json.loads((build / "meson-info/intro-tests.json").read_text())}
    tallies = []
    for suite in sys.argv[2:] or SUITES:
        print(f"== {suite}" if suite in configured else f"== {suite}: this build lacks its libraries", flush=True)
        tallies.append(SUITES[suite](build) if suite in configured else Tally(0, 0, 1))
    passed, failed, skipped = (sum(column) for column in zip(*tallies, strict=True))
    if skipped:
        print(f"{skipped} skipped")
    print(f"{passed} passed, {failed} failed")
    return int(failed > 0 or passed == 0)


if __name__ == "__main__":
    sys.exit(main())
