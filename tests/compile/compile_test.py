"""What must not compile, beside the nearest program that must. METAFX_BUILD names the build folder."""

import json
import os
import shlex
import subprocess
import unittest
from pathlib import Path

PRELUDE = """
#include <metafx/analysis/cost.hpp>
#include <metafx/ir/graph.hpp>
#include <metafx/ops/matmul.hpp>
#include <metafx/ops/unary.hpp>
using namespace metafx;
using Two = OpSet<ops::Sin, ops::Mm>;
"""

VISITOR = "void f(AnyOp op) {{ visit<Two>(op, [](const Opaque&) {{}}, [](const ops::Sin&) {{}} {}); }}"
MEMBER = "void g(Graph<Two>& graph, Value x) {{ graph.call_function(ops::{}{{}}, {{x}}); }}"
CONSTANT = "static_assert(ops::Mm::infer(meta({{2, 3}}), meta({{{}, 5}})).numel() == 10);"
TRACE = "\n#include <metafx/metafx.hpp>\nusing namespace metafx;\n"
TRACED = (
    TRACE
    + """constexpr auto block = [](auto& t) {{
  return relu(linear(t.input("x", {{8, 512}}), t.parameter("w", {{64, {}}})));
}};
static_assert(flops(block) == 2 * 8 * 512 * 64);"""
)


def build_folder():
    return Path(os.environ["METAFX_BUILD"])


def errors_of(code, prelude=PRELUDE):
    """Compiles `code` as the core example is compiled."""
    entries = json.loads((build_folder() / "compile_commands.json").read_text())
    words = shlex.split(next(entry["command"] for entry in entries if entry["file"].endswith("examples/graph.cpp")))
    command = [*words[: words.index("-MD")], "-fdiagnostics-color=never", "-fsyntax-only", "-xc++", "-"]
    done = subprocess.run(
        command, input=prelude + code, cwd=build_folder(), capture_output=True, text=True, check=False
    )
    return done.stderr if done.returncode != 0 else None


class Compile(unittest.TestCase):
    def test_the_right_programs_compile(self):
        self.assertIsNone(
            errors_of(
                VISITOR.format(", [](const ops::Mm&) {}")
                + MEMBER.format("Sin")
                + CONSTANT.format(3)
                + TRACED.format(512)
            )
        )

    def test_a_visitor_must_handle_every_op(self):
        self.assertIn("the visitor has no handler", errors_of(VISITOR.format("")))

    def test_a_graph_takes_only_the_ops_of_its_set(self):
        self.assertIn("OpIn", errors_of(MEMBER.format("Cos")))

    def test_a_shape_error_in_constant_evaluation_is_a_compile_error(self):
        self.assertIn("product_sizes", errors_of(CONSTANT.format(4)))

    def test_the_first_lines_of_a_failed_trace_name_the_op(self):
        first_lines = errors_of(TRACED.format(256), prelude="").splitlines()[:8]
        self.assertRegex("\n".join(first_lines), r"expansion of .metafx::linear")

    def test_a_size_that_is_not_known_is_a_compile_error(self):
        self.assertIn(
            "not known: pass meta args",
            errors_of(TRACE + "static_assert(trace([](auto x) { return x * x.size(0); }).size());"),
        )
