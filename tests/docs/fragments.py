#!/usr/bin/env python3
"""Writes the manual's C++ fragments as one program, which runs the fragment of the number that it is given."""

import re
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

from pages import blocks, readme_program
from scripting import ROOT

# What cannot stand in a function. It ends with the first line that closes it.
DEFINITION = re.compile(r"^(?:struct|bool)\b.*?^\};?$", re.DOTALL | re.MULTILINE)
CONTEXT = """#include <torch/torch.h>

#include <array>
#include <iostream>
#include <metafx/libtorch.hpp>

using namespace metafx;
namespace nn = torch::nn;

struct Context {{
  nn::Sequential model{{{layers}}};
  torch::Tensor x = torch::randn({{64, 1024}});
  GraphModule<> gm = symbolic_trace(model, x);
}};
"""
FRAGMENT = """
namespace fragment_{number} {{  // of {page}
{definitions}
struct Fragment : Context {{
  void run() {{
{statements}  }}
}};
}}
"""
MAIN = """
int main(int, char** arguments) {{
  const std::array fragments{{{functions}}};
  fragments.at(std::stoul(arguments[1]))();
}}
"""


def fragments():
    """The blocks that are neither whole programs nor lines from an example, which has its own test."""
    examples = "".join(file.read_text() for file in ROOT.glob("examples/*.cpp"))
    return [block for block in blocks("cpp") if "#include" not in block.code and block.code not in examples]


def program():
    parts = [CONTEXT.format(layers=re.search(r"Sequential model\((.*)\);", readme_program("cpp").code)[1])]
    for number, fragment in enumerate(fragments()):
        definitions, statements = "\n".join(DEFINITION.findall(fragment.code)), DEFINITION.sub("", fragment.code)
        parts.append(
            FRAGMENT.format(number=number, page=fragment.page.name, definitions=definitions, statements=statements)
        )
    functions = (f"+[] {{ fragment_{number}::Fragment().run(); }}" for number in range(len(fragments())))
    return "".join([*parts, MAIN.format(functions=", ".join(functions))])


if __name__ == "__main__":
    print(program(), end="")
