"""The metafx command, as a user calls it. METAFX names the executable."""

import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path

FIXTURES = Path(__file__).parent.parent / "fixtures"
CNN = str(FIXTURES / "cnn.pt2")


def metafx(*arguments):
    return subprocess.run([os.environ["METAFX"], *arguments], capture_output=True, text=True, timeout=60, check=False)


class Profile(unittest.TestCase):
    def report(self, *arguments):
        done = metafx("profile", *arguments)
        self.assertEqual((done.returncode, done.stderr), (0, ""))
        return json.loads(done.stdout) if "--json" in arguments else done.stdout

    def refusal(self, status, *arguments):
        done = metafx(*arguments)
        self.assertEqual((done.returncode, done.stdout), (status, ""), arguments)
        return done.stderr

    def test_builtin_models_have_their_published_parameters(self):
        for name, parameters in {"resnet50": 25_557_032, "gpt2": 124_439_808, "llama2-7b": 6_738_415_616}.items():
            report = self.report(name, "--json")
            self.assertEqual((report["parameters"], report["uncounted_ops"]), (parameters, []))

    def test_default_report_fits_a_screen(self):
        lines = self.report("llama2-7b").splitlines()
        self.assertLessEqual(len(lines), 40)
        self.assertLessEqual(max(map(len, lines)), 110)
        self.assertTrue(any("32 x LlamaLayer" in line for line in lines))

    def test_figures_add_up(self):
        report = self.report(CNN, "--json", "--device", "cpu")
        self.assertEqual(sum(report["memory"]["at_peak"].values()), report["memory"]["peak_bytes"])
        for rows in (report["nodes"], report["ops"], report["modules"][:1]):
            self.assertEqual(sum(row["flops"]["backward"] for row in rows), report["flops"]["backward"])
            self.assertEqual(sum(row["saved_bytes"] for row in rows), report["memory"]["saved_bytes"])
            self.assertEqual(sum(row["parameters"] for row in rows), report["parameters"])

    def test_sizes(self):
        self.assertEqual(self.report(CNN, "--json", "--batch", "010")["outputs"][0]["shape"], [10, 5])
        self.assertEqual(self.report(CNN, "--json", "--input", "x=3,3,16,16")["outputs"][0]["shape"], [3, 5])
        self.assertEqual(
            self.report("--input", "input_ids=1,7", "gpt2", "--json")["outputs"][0]["shape"], [1, 7, 50257]
        )

    def test_inference(self):
        training, inference = self.report(CNN, "--json"), self.report(CNN, "--json", "--inference")
        self.assertEqual(inference["flops"], {"forward": training["flops"]["forward"], "backward": 0})
        self.assertLess(inference["memory"]["peak_bytes"], training["memory"]["peak_bytes"])

    def test_tables(self):
        self.assertIn("BatchNorm2d", self.report(CNN))
        self.assertNotIn("BatchNorm2d", self.report(CNN, "--depth", "1"))
        self.assertRegex(self.report(CNN, "--by", "op"), r"conv2d +2 ")
        self.assertIn("conv2d_1", self.report(CNN, "--by", "node"))

    def test_unchecked_guards_are_mentioned(self):
        done = metafx("profile", str(FIXTURES / "pairs.pt2"), "--input", "left=7,4")
        self.assertEqual(done.returncode, 0)
        self.assertIn("not checked", done.stderr)

    def test_input_that_cannot_be_analysed_gets_status_1_and_one_line(self):
        with tempfile.TemporaryDirectory() as folder:
            empty, truncated = Path(folder, "empty.pt2"), Path(folder, "truncated.pt2")
            empty.touch()
            truncated.write_bytes(Path(CNN).read_bytes()[:3000])
            cases = {
                ("resnet5",): "built-in models are resnet50",
                (folder,): "not a file",
                (str(empty),): "not a .pt2 archive",
                (str(truncated),): "damaged or incomplete",
                (CNN, "--batch", "65"): "cannot be 65",
                (CNN, "--input", "y=1"): "its inputs are x",
                ("resnet50", "--input", "x=1,4,224,224"): "conv1 (conv2d): input has 4 channels",
                ("gpt2", "--input", "input_ids=1,2000"): "at most 1024 tokens",
            }
            for arguments, cause in cases.items():
                message = self.refusal(1, "profile", *arguments)
                self.assertIn(cause, message)
                self.assertEqual(message.count("\n"), 1)

    def test_wrong_call_gets_status_2(self):
        self.assertTrue(self.refusal(2))
        self.assertIn("FILE", self.refusal(2, "profile"))
        for option, value in [
            ("--batch", "0"),
            ("--batch", "two"),
            ("--input", "4,5"),
            ("--input", "x=4,,5"),
            ("--input", "x=-1"),
            ("--depth", "-1"),
            ("--by", "layer"),
            ("--device", "tpu"),
            ("--bacth", "2"),
        ]:
            self.assertIn(option, self.refusal(2, "profile", CNN, option, value))
