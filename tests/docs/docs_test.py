"""The README and the manual: their snippets compile, they show every public name, and their links lead somewhere.

The outside suite builds and runs their whole programs.
"""

import ast
import os
import re
import shlex
import subprocess
import unittest

from manual import PAGES, blocks, programs
from scripting import ROOT, compiler_of, errors_of, output_of

# What cannot stand in a function. It ends with the first line that closes it.
DEFINITION = re.compile(r"^(?:struct|bool)\b.*?^\};?$", re.DOTALL | re.MULTILINE)
DECLARATION = re.compile(
    r"(?:class|struct|enum class|concept|using) (\w+)\b(?!::)|(?!template)[a-zA-Z][^=(]*? (?!decltype)(\w+)(?: =|[({;])"
)
INCLUDE = re.compile(r"^#include .*", re.MULTILINE)


def in_namespace(number, snippet):
    """A snippet that never writes `metafx::` is taken to use that namespace."""
    code = INCLUDE.sub("", snippet.code)
    definitions = "\n".join(DEFINITION.findall(code))
    statements = DEFINITION.sub(lambda found: "\n" * found[0].count("\n"), code)
    using = "" if "metafx::" in code else "using namespace metafx;"
    place = f'#line {snippet.line} "{snippet.page.name}"'
    return f"namespace manual::s{number} {{ {using}\n{place}\n{definitions}\nvoid run() {{\n{place}\n{statements}}}}}\n"


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def public_names(header):
    """Those that it declares directly in the namespace metafx, as clang-format lays them out."""
    namespaces = []
    for line in header.read_text().splitlines():
        if line.startswith("namespace"):
            namespaces.append(line.split()[1])
        elif line.startswith("}  // namespace"):
            namespaces.pop()
        elif namespaces == ["metafx"] and (found := DECLARATION.match(line)):
            yield found[1] or found[2]


class Docs(unittest.TestCase):
    def test_cpp_compiles(self):
        if compiler_of("compat/cuda.cpp") is None:
            self.skipTest("some snippets need the CUDA Toolkit")
        snippets = [block for block in blocks("cpp") if block not in programs()]
        self.assertGreater(len(snippets), 20)
        includes = "\n".join(line for snippet in snippets for line in INCLUDE.findall(snippet.code))
        includes = includes.replace('"net.hpp"', '"fixtures/nested_checkpoints.inc"')
        unit = [
            '#pragma GCC diagnostic ignored "-Wshadow"\n#pragma GCC diagnostic ignored "-Wunused-variable"',
            '#pragma GCC diagnostic ignored "-Wunused-but-set-variable"',
            f'#include "docs/context.hpp"\n{includes}\nusing NetGraph = NestedCheckpointsGraph;',
            *(in_namespace(number, snippet) for number, snippet in enumerate(snippets)),
        ]
        errors = errors_of("\n".join(unit), like="libtorch_test-unity0.cpp")
        if errors is not None:
            self.fail("\n".join(re.findall(r".*(?:error|required from here).*", errors)))

    def test_build_files_are_those_that_the_outside_suite_builds(self):
        built = "".join(
            file.read_text() for file in ROOT.glob("tests/outside/**/*") if file.suffix != ".pyc" and file.is_file()
        )
        for page, line, code, _ in [*blocks("cmake"), *blocks("meson"), *blocks("ini")]:
            self.assertIn(code, built, f"{page.name}:{line}")

    def test_python_and_shell_parse_and_the_commands_options_exist(self):
        for page, _, code, _ in blocks("python"):
            ast.parse(code, page.name)
        for page, line, code, _ in blocks("sh"):
            subprocess.run(["bash", "-n"], input=code, text=True, check=True)
            for call in re.findall(r"^metafx (.*)", code, re.MULTILINE):
                subcommand, *words = shlex.split(call, comments=True)
                offered = re.findall(r"-[\w-]+", output_of(os.environ["METAFX"], subcommand, "--help"))
                self.assertLessEqual(
                    {word for word in words if word.startswith("-")}, set(offered), f"{page.name}:{line}"
                )

    def test_the_manual_shows_every_public_name(self):
        for_users = [
            page for page in PAGES if page.stem not in {"CONTRIBUTING", "CHANGELOG", "architecture", "building"}
        ]
        code = [part for page in for_users for part in re.findall(r"```.*?```|`[^`\n]*`", page.read_text(), re.DOTALL)]
        names = {name for header in ROOT.glob("include/**/*.hpp") for name in public_names(header)}
        self.assertGreater(len(names), 100)
        self.assertEqual(names - set(re.findall(r"\w+", " ".join(code))), set(), "show these, or move them into detail")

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
