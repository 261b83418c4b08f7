"""The subcommands profile, graph and run."""

import json
import tempfile
from pathlib import Path

from calling import CNN, EXPECTED, FIXTURES, SCRIPTED, Command, metafx


class Profile(Command):
    subcommand = "profile"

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

    def test_torchscript(self):
        report = self.report(SCRIPTED, "--input", "ids=4,7:int64", "--json")
        self.assertEqual([output["shape"] for output in report["outputs"]], EXPECTED["scripted"]["outputs"])
        self.assertEqual(report["memory"]["saved_bytes"], EXPECTED["scripted"]["saved_bytes"])
        self.assertEqual(report["flops"]["forward"], 2 * 4 * 7 * 8 * 6)
        self.assertEqual(
            [row["path"] for row in report["modules"]], ["", "embed", "body", "body.0", "body.1", "body.2"]
        )

    def test_torchscript_that_was_traced(self):
        report = self.report(str(FIXTURES / "traced.pt"), "--input", "x=1,2,7,7", "--json")
        self.assertEqual(report["memory"]["saved_bytes"], EXPECTED["traced"]["saved_bytes"])
        self.assertEqual(report["flops"]["forward"], 2 * (25 + 9) * 2 * 2 * 9)
        modules = [node["module"] for node in report["nodes"][:4]]
        self.assertEqual(modules, ["layers.0.0", "layers.0.1", "layers.1.0", "layers.1.1"])

    def test_inference(self):
        training, inference = self.report(CNN, "--json"), self.report(CNN, "--json", "--inference")
        self.assertEqual(inference["flops"], {"forward": training["flops"]["forward"], "backward": 0})
        self.assertLess(inference["memory"]["peak_bytes"], training["memory"]["peak_bytes"])

    def test_tables(self):
        self.assertIn("BatchNorm2d", self.report(CNN))
        self.assertNotIn("BatchNorm2d", self.report(CNN, "--depth", "1"))
        self.assertRegex(self.report(CNN, "--by", "op"), r"conv2d +2 ")
        self.assertIn("conv2d_1", self.report(CNN, "--by", "node"))

    def test_input_that_cannot_be_analysed_gets_status_1_and_one_line(self):
        cases = {
            ("resnet5",): "built-in models are resnet50",
            (CNN, "--batch", "65"): "cannot be 65",
            (CNN, "--input", "y=1"): "its inputs are x",
            ("resnet50", "--input", "x=1,4,224,224"): "conv1 (conv2d): input has 4 channels",
            (CNN, "--input", "x=2,3,16,16:int64"): "is float32, and cannot be int64",
            (SCRIPTED,): "add --input ids=",
            (SCRIPTED, "--input", "x=4"): "the inputs are ids, scale",
            (SCRIPTED, "--input", "ids=4,7"): "index: indices must be",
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
            ("--input", "x=4:long_double"),
            ("--depth", "-1"),
            ("--by", "layer"),
            ("--device", "tpu"),
            ("--bacth", "2"),
        ]:
            self.assertIn(option, self.refusal(2, "profile", CNN, option, value))


class Graph(Command):
    subcommand = "graph"

    def test_parameters_come_just_before_their_first_use(self):
        nodes = self.report(CNN, "--json")["nodes"]
        self.assertEqual(
            [(node["op"], node["target"], node["outputs"][0]["shape"]) for node in nodes[:4]],
            [
                ("placeholder", "x", [2, 3, 16, 16]),
                ("get_attr", "stem.0.weight", [8, 3, 3, 3]),
                ("get_attr", "stem.0.bias", [8]),
                ("call_function", "conv2d", [2, 8, 16, 16]),
            ],
        )
        self.assertEqual([node["name"] for node in nodes[-4:]], ["head_weight", "head_bias", "linear", "output"])

    def test_options(self):
        self.assertRegex(self.report(CNN), r"^opcode +name +target +args +kwargs")
        self.assertRegex(self.report("resnet50"), r"call_module +layer1_0_bn1 +layer1.0.bn1 +\(layer1_0_conv1\)")
        self.assertRegex(self.report(CNN, "--joint"), r"convolution_backward.* backward\n")
        self.assertRegex(self.report(CNN, "--split-bias"), r"call_method +view .*float32\[8, 1, 1\]")
        self.assertRegex(self.report(str(FIXTURES / "mixed.pt2"), "--split-bias"), r"add .*bfloat16\[8, 4\]")
        self.assertRegex(self.report(CNN, "--dot"), r"(?s)^digraph.*n0 -> n3;.*\}\n$")
        self.assertRegex(self.report(CNN, "--code"), r"(?s)struct CnnGraph.*at::Tensor forward\(at::Tensor x\)")
        self.assertIn("excludes", self.refusal(2, "graph", CNN, "--dot", "--json"))

    def test_the_json_is_a_file_that_the_command_takes(self):
        with tempfile.TemporaryDirectory() as folder:
            forward, joint = Path(folder, "forward.json"), Path(folder, "joint.json")
            forward.write_text(json.dumps(self.report(CNN, "--json")))
            joint.write_text(json.dumps(self.report(CNN, "--json", "--joint")))
            self.assertEqual(self.report(str(joint)), self.report(CNN, "--joint"))
            saved, original = (json.loads(metafx("profile", file, "--json").stdout) for file in (str(forward), CNN))
            self.assertEqual({**saved, "name": ""}, {**original, "name": ""})
            self.assertIn("needs a forward graph", self.refusal(1, "profile", str(joint)))
            self.assertIn("measured", metafx("run", str(forward)).stdout)


class Run(Command):
    subcommand = "run"

    def test_a_step_gives_what_python_did(self):
        for name in ("train_cnn", "train_decoder", "train_recurrent"):
            report = self.report(str(FIXTURES / f"{name}.pt2"), "--json")
            for key, expected in EXPECTED[name]["steps"][0].items():
                self.assertAlmostEqual(report[key] / expected, 1, places=4)
            self.assertEqual((report["weights"], report["inputs"]), ("file", "file"))

    def test_the_measured_peak_is_the_predicted_one(self):
        for arguments in ([CNN, "--batch", "8"], [CNN, "--inference"], [SCRIPTED, "--input", "ids=4,7:int64"]):
            memory = self.report(*arguments, "--json")["memory"]
            self.assertAlmostEqual(memory["peak_bytes"], memory["predicted_peak_bytes"], delta=64)
        self.assertRegex(self.report("resnet50", "--input", "x=2,3,32,32"), r" (\d+ MB) measured, \1 predicted")

    def test_what_the_file_lacks_is_seeded(self):
        losses = [
            self.report(str(FIXTURES / "decoder_weightless.pt2"), "--json", "--seed", seed)["loss"] for seed in "112"
        ]
        self.assertEqual(losses[0], losses[1])
        self.assertNotEqual(losses[0], losses[2])

    def test_an_lstm_has_the_predicted_peak(self):
        memory = self.report(str(FIXTURES / "train_recurrent.pt2"), "--json")["memory"]
        self.assertAlmostEqual(memory["peak_bytes"], memory["predicted_peak_bytes"], delta=64)

    def test_it_refuses_what_would_not_fit(self):
        message = self.refusal(1, "run", str(FIXTURES / "decoder.pt2"), "--batch", "100000000000")
        self.assertRegex(message, r"predicted to need .* TB, and this machine has .*B available")
