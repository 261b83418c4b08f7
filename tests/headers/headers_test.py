"""Each header stands alone in the compiled mode, and three compilers accept the core header-only."""

import os
import tempfile
import unittest
from pathlib import Path

from scripting import ROOT, build_folder, build_option, compiler_of, in_parallel, output_of, program

INCLUDE = ROOT / "include"
WARNINGS = ["-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wconversion", "-Werror"]
# By the first part of a header's name: a source that has the libraries which it needs. The rest are the core.
LIKE = {"io": "compat/files.cpp", "cuda": "compat/cuda.cpp", "libtorch": "compat/profile.cpp"}


def headers_of(layer):
    names = sorted(path.relative_to(INCLUDE / "metafx") for path in INCLUDE.rglob("*.hpp"))
    return [name for name in names if (head if (head := Path(name.parts[0]).stem) in LIKE else "core") == layer]


def boost_folder():
    """Where the build finds Boost."""
    command = [*compiler_of("examples/graph.cpp"), "-M", "-xc++", "-"]
    reached = output_of(*command, input="#include <boost/hana/config.hpp>", cwd=build_folder()).split()
    return next((build_folder() / word).resolve().parents[2] for word in reached if word.endswith("hana/config.hpp"))


class Headers(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def check_alone(self, layer, names=None):
        compiler = compiler_of(LIKE.get(layer, "compat/graphs.cpp"))
        if compiler is None:
            self.skipTest(f"this build has no {layer}")

        # From a file that stays where it is, so that a compiler cache can answer.
        def compile_alone(name):
            source = build_folder() / "alone" / name.with_suffix(".cpp")
            source.parent.mkdir(parents=True, exist_ok=True)
            source.write_text(f"#include <metafx/{name}>\n")
            try:
                output_of(*compiler, "-c", source, "-o", source.with_suffix(".o"), cwd=build_folder())
            except AssertionError as error:
                return f"{name}: " + next(line for line in str(error).splitlines() if "error:" in line)
            return None

        names = names or headers_of(layer)
        self.assertTrue(names)
        self.assertEqual(list(filter(None, in_parallel(compile_alone, names))), [])

    def test_the_cores_alone(self):
        self.check_alone("core")

    def test_the_readers_alone(self):
        self.check_alone("io")

    def test_cudas_alone(self):
        self.check_alone("cuda")

    def test_libtorchs_that_users_include_alone(self):
        self.check_alone("libtorch", [Path("libtorch/profile.hpp"), Path("libtorch/runtime.hpp")])

    @unittest.skipUnless(os.environ.get("METAFX_ALL_HEADERS"), "it is slow: set METAFX_ALL_HEADERS=1")
    def test_libtorchs_alone(self):
        self.check_alone("libtorch")

    def check_compiler(self, *compiler):
        """Two units with the whole core, built with one include path for it and one for Boost."""
        flags = ["-std=c++20", *WARNINGS, f"-I{INCLUDE}", f"-isystem{boost_folder()}"]
        second = self.folder / "second.cpp"
        second.write_text(
            "#include <metafx/step.hpp>\nconst metafx::OpTable& table() { return metafx::OpTable::of(); }\n"
        )

        def object_of(source):
            output_of(*compiler, *flags, "-c", source, "-o", self.folder / f"{source.stem}.o")
            return self.folder / f"{source.stem}.o"

        objects = in_parallel(object_of, [ROOT / "tests/compat/graphs.cpp", second])
        output_of(*compiler, *objects, *build_option("cpp_link_args"), "-o", self.folder / "both")
        self.assertEqual(output_of(self.folder / "both"), "ok\n")

    def test_gcc_12(self):
        self.check_compiler(program("g++-12"))

    def test_gcc_12_takes_a_module_holder_for_no_loop(self):
        if not (root := build_option("libtorch_root")):
            self.skipTest("this build names no LibTorch")
        folders = [INCLUDE, f"{root}/include", f"{root}/include/torch/csrc/api/include", boost_folder()]
        flags = ["-std=c++20", "-DMETAFX_COMPILED", *(f"-I{folder}" for folder in folders)]
        source = """
            #include <torch/nn/modules/linear.h>
            #include <metafx/libtorch/eager/simulate.hpp>
            auto of(torch::nn::Linear& layer) { return metafx::simulate(layer, [] {}); }
        """
        output_of(program("g++-12"), *flags, "-fsyntax-only", "-xc++", "-", input=source)

    def test_gcc(self):
        self.check_compiler(program("g++"))

    def test_clang(self):
        self.check_compiler(program("clang++-22", "clang++"), "-fconstexpr-steps=100000000")
