"""The API reference builds without a warning, describes every public name, and has every op with its fields."""

import html
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from xml.etree import ElementTree

from scripting import ROOT, build_folder, output_of

BUILD_REFERENCE = ROOT / "scripts/build-reference"


def is_described(element):
    parts = (element.find(name) for name in ("briefdescription", "detaileddescription"))
    return any("".join(part.itertext()).strip() for part in parts)


class Reference(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        output_of(BUILD_REFERENCE, build_folder() / "python", cls.folder, "GENERATE_XML=YES")
        files = [
            file for kind in ("class", "struct", "concept", "namespace") for file in cls.folder.glob(f"xml/{kind}*")
        ]
        compounds = (ElementTree.parse(file).find("compounddef") for file in files)
        cls.compounds = {compound.findtext("compoundname"): compound for compound in compounds}

    def members_of(self, name):
        return [member for member in self.compounds[name].iter("memberdef") if member.get("prot") == "public"]

    def test_every_name_of_the_namespace_is_described(self):
        types = {name: [compound] for name, compound in self.compounds.items() if re.fullmatch(r"metafx::\w+", name)}
        others = {}
        for member in self.members_of("metafx"):
            others.setdefault(member.findtext("name"), []).append(member)
        self.assertGreater(min(len(types), len(others)), 100)
        # Overloads may share a comment.
        self.assertEqual([name for name, forms in (types | others).items() if not any(map(is_described, forms))], [])

    def test_nothing_of_detail_has_a_page(self):
        self.assertEqual([name for name in self.compounds if "detail" in name.split("::")], [])

    def test_the_fields_of_a_measurement_are_described(self):
        fields = self.members_of("metafx::Measurement")
        self.assertGreater(len(fields), 5)
        self.assertEqual([field.findtext("name") for field in fields if not is_described(field)], [])

    def test_every_op_is_there_with_each_of_its_fields(self):
        sources = "".join(header.read_text() for header in ROOT.glob("include/metafx/ops/**/*.hpp"))
        shown = {member.findtext("name") for member in self.members_of("metafx::ops")}
        shown |= {name.removeprefix("metafx::ops::") for name in self.compounds}
        ops = re.findall(r"ops::(\w+)", " ".join(re.findall(r"using \w+Ops =(.*?);", sources, re.DOTALL)))
        self.assertGreater(len(set(ops)), 300)
        self.assertEqual(set(ops) - shown, set())

        fields = set(re.findall(r'Field\{"\w+", &(\w+)::(\w+)\}', sources))
        self.assertGreater(len(fields), 300)
        members = {
            (name.split("::")[-1], member.findtext("name"))
            for name in self.compounds
            for member in self.members_of(name)
        }
        self.assertEqual(fields - members, set())

    def test_every_name_of_the_python_package_is_there_with_its_docstring(self):
        listing = "import metafx\nfor name in set(metafx.__all__) - {'__version__'}:\n"
        listing += "  print(name, getattr(metafx, name).__doc__.split()[0])"
        names = output_of(sys.executable, "-c", listing, cwd=build_folder() / "python").splitlines()
        page = html.unescape((self.folder / "python/index.html").read_text())
        self.assertGreater(len(names), 10)
        for name, first_word in map(str.split, names):
            self.assertRegex(page, rf'(?s)id="metafx\.{name}"(?:(?!<dd>).)*(?:<dd>)(?:<p>)?{re.escape(first_word)}')

    def test_a_warning_fails_the_build(self):
        (self.folder / "wrong.hpp").write_text("/// See @ref nowhere.\nstruct Wrong {};\n")
        command = [BUILD_REFERENCE, build_folder() / "python", self.folder / "wrong", f"INPUT+={self.folder}/wrong.hpp"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        self.assertNotEqual(done.returncode, 0)
        self.assertIn("nowhere", done.stderr)
