"""The README and the manual: their code compiles, their output is real, and their links lead somewhere."""

import ast
import os
import re
import shlex
import subprocess
import unittest

from scripting import ROOT, compiler_of, errors_of, output_of

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]
# What cannot stand in a function. It ends with the first line that closes it.
DEFINITION = re.compile(r"^(?:template .*?;$|(?:struct|bool|int main)\b.*?^\};?$)", re.DOTALL | re.MULTILINE)
INCLUDE = re.compile(r"^#include .*", re.MULTILINE)


def blocks(language):
    fenced = (
        (page, found) for page in PAGES for found in re.finditer(r"^```(\w*)\n(.*?)^```", page.read_text(), re.S | re.M)
    )
    return [
        (page, found.string.count("\n", 0, found.start(2)) + 1, found[2])
        for page, found in fenced
        if found[1] == language
    ]


def in_namespace(number, page, line, code):
    """A snippet that never writes `metafx::` is taken to use that namespace."""
    code = INCLUDE.sub("", code)
    definitions = "\n".join(DEFINITION.findall(code)).replace("int main", "void main")
    statements = DEFINITION.sub(lambda found: "\n" * found[0].count("\n"), code)
    using = "" if "metafx::" in code else "using namespace metafx;"
    place = f'#line {line} "{page.name}"'
    if definitions.startswith("template const"):
        return f"{place}\n{definitions}\n"
    return f"namespace manual::s{number} {{ {using}\n{place}\n{definitions}\nvoid run() {{\n{place}\n{statements}}}}}\n"


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


class Docs(unittest.TestCase):
    def test_cpp_compiles(self):
        if compiler_of("compat/cuda.cpp") is None:
            self.skipTest("some snippets need the CUDA Toolkit")
        snippets = blocks("cpp")
        self.assertGreater(len(snippets), 20)
        includes = "\n".join(line for *_, code in snippets for line in INCLUDE.findall(code))
        includes = includes.replace('"net.hpp"', '"fixtures/nested_checkpoints.inc"')
        unit = [
            '#pragma GCC diagnostic ignored "-Wshadow"\n#pragma GCC diagnostic ignored "-Wunused-variable"',
            '#pragma GCC diagnostic ignored "-Wunused-but-set-variable"',
            f'#include "docs/context.hpp"\n{includes}\nusing NetGraph = NestedCheckpointsGraph;',
            *(in_namespace(number, *snippet) for number, snippet in enumerate(snippets)),
        ]
        errors = errors_of("\n".join(unit), like="libtorch_test-unity0.cpp")
        if errors is not None:
            self.fail("\n".join(re.findall(r".*(?:error|required from here).*", errors)))

    def test_build_files_and_the_first_program_are_those_that_the_outside_suite_builds(self):
        built = "".join(
            file.read_text() for file in ROOT.glob("tests/outside/**/*") if file.suffix != ".pyc" and file.is_file()
        )
        for page, line, code in [blocks("cpp")[0], *blocks("cmake"), *blocks("meson"), *blocks("ini")]:
            self.assertIn(code, built, f"{page.name}:{line}")

    def test_python_and_shell_parse_and_the_commands_options_exist(self):
        for page, _, code in blocks("python"):
            ast.parse(code, page.name)
        for page, line, code in blocks("sh"):
            subprocess.run(["bash", "-n"], input=code, text=True, check=True)
            for call in re.findall(r"^metafx (.*)", code, re.MULTILINE):
                subcommand, *words = shlex.split(call, comments=True)
                offered = re.findall(r"-[\w-]+", output_of(os.environ["METAFX"], subcommand, "--help"))
                self.assertLessEqual(
                    {word for word in words if word.startswith("-")}, set(offered), f"{page.name}:{line}"
                )

    def test_links_lead_somewhere(self):
        for page in PAGES:
            prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
            for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", prose):
                with self.subTest(f"{page.name}: {file}#{anchor}"):
                    target = page.parent / file if file else page
                    self.assertTrue(target.exists())
                    self.assertTrue(not anchor or anchor in anchors_of(target))

    def test_the_readme_lists_every_page(self):
        listed = set(re.findall(r"^\| \[.*?\]\(docs/(.*?)\)", PAGES[0].read_text(), re.MULTILINE))
        self.assertEqual(listed, {page.name for page in ROOT.glob("docs/*.md")})
