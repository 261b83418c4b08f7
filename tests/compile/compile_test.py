"""What must not compile, beside the nearest program that must."""

import tempfile
import unittest
from pathlib import Path

import scripting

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

OP = """
struct Mine {{
  static constexpr auto name = "mylib::mine";
  static constexpr auto operands = "x y";
  Int repeats = 1;
  static constexpr MetaTensor infer({}) {{ return x; }}
  constexpr Count flops(const MetaTensor&, const MetaTensor&) {} {{ return repeats; }}
}};
AnyOp mine = Mine();
"""
TWO_OPERANDS = "const MetaTensor& x, const MetaTensor&"
PASS = TRACE + "bool h(Graph<>& graph) {{ return pipeline([](Graph<>&) {{ {} }})(graph); }}"


def errors_of(code, prelude=PRELUDE):
    return scripting.errors_of(prelude + code, like="examples/graph.cpp")


class Compile(unittest.TestCase):
    def test_the_right_programs_compile(self):
        self.assertIsNone(
            errors_of(
                VISITOR.format(", [](const ops::Mm&) {}")
                + MEMBER.format("Sin")
                + CONSTANT.format(3)
                + TRACED.format(512)
                + OP.format(TWO_OPERANDS, "const")
                + PASS.format("return false;")
            )
        )

    def test_a_visitor_must_handle_every_op(self):
        self.assertIn("the visitor has no handler", errors_of(VISITOR.format("")))

    def test_a_mistake_in_an_op_or_a_pass_is_one_error(self):
        for code, message in [
            (OP.format("const MetaTensor& x", "const"), "infer must take a const MetaTensor& for each of its operands"),
            (OP.format(TWO_OPERANDS, ""), "flops must be static or const"),
            (PASS.format(""), "a pass must return whether it changed the graph"),
            (TRACE + "Proxy s(Proxy x) { return softplus(x, x); }", "takes its op's operands, and then its attributes"),
        ]:
            with self.subTest(message):
                errors = [line for line in errors_of(code).splitlines() if "error:" in line]
                self.assertEqual(len(errors), 1, errors)
                self.assertIn(message, errors[0])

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

    def test_an_old_libtorch_is_the_first_error(self):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "torch").mkdir()
            Path(folder, "torch/version.h").write_text(
                "#define TORCH_VERSION_MAJOR 2\n#define TORCH_VERSION_MINOR 10\n"
            )
            command = [
                *scripting.compiler_of("examples/graph.cpp"),
                f"-I{folder}",
                "-Wfatal-errors",
                "-E",
                "-xc++",
                "-",
            ]
            for header in ("libtorch.hpp", "libtorch/profile.hpp", "libtorch/runtime.hpp"):
                with self.assertRaisesRegex(AssertionError, "needs LibTorch 2.11 or newer"):
                    scripting.output_of(*command, input=f"#include <metafx/{header}>", cwd=scripting.build_folder())
