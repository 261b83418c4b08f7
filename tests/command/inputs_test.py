"""Inputs that come through a pipe, and errors that say where an input is wrong."""

import json
import os
import subprocess
from pathlib import Path

from calling import CNN, FIXTURES, SCRIPTED, Profiles, metafx


def piped(content, *arguments):
    return subprocess.run(
        [os.environ["METAFX"], *arguments], input=content, capture_output=True, timeout=60, check=False
    )


class Inputs(Profiles):
    def test_a_model_or_a_device_may_come_through_a_pipe(self):
        graph = self.folder / "graph.json"
        graph.write_text(metafx("graph", CNN, "--json").stdout)
        for name, file, options in (
            ("/dev/stdin", CNN, []),
            ("-", CNN, []),
            ("-", graph, []),
            ("-", SCRIPTED, ["--input", "ids=4,7:int64"]),
        ):
            done = piped(Path(file).read_bytes(), "profile", name, *options, "--json")
            self.assertEqual({**json.loads(done.stdout), "name": ""}, self.figures(file, *options))
        device = FIXTURES / "device.json"
        done = piped(device.read_bytes(), "profile", CNN, "--device", "/dev/stdin", "--json")
        self.assertEqual({**json.loads(done.stdout), "name": ""}, self.figures(CNN, "--device", device))
        self.assertRegex(piped(b"", "profile", "/dev/stdin").stderr, b"^metafx: /dev/stdin: it is empty")

    def test_what_is_no_json_is_refused_by_its_line(self):
        file = self.folder / "device.json"
        lines = ["{", '"name": "mine",', '"kind": "cuda",', '"bandwidth": 1e12,', '"flops": {"float32": 1e13}', "}"]
        for place, wrong, named in (
            (2, '"kind": "cuda,', 3),
            (2, "'kind': 'cuda',", 3),
            (2, '"kind": cuda,', 3),
            (2, '"kind": "cuda"', 4),
            (3, '"bandwidth": 1e12, // measured', 4),
            (3, '"bandwidth": 1_008,', 4),
            (4, '"flops": {"float32": 1e13},', 6),
            (5, "", 6),
        ):
            file.write_text("\n".join([*lines[:place], wrong, *lines[place + 1 :]]))
            self.assertIn(f"not valid JSON in line {named},", self.refusal(2, "profile", CNN, "--device", file), wrong)

    def test_a_wrong_value_is_refused_by_its_key_with_the_choices(self):
        def changed(name, edit):
            document = json.loads((FIXTURES / name).read_text())
            edit(document)
            (self.folder / name).write_text(json.dumps(document))
            return str(self.folder / name)

        plan = changed("plan_v1.json", lambda plan: plan["options"].update(optimizer="lion"))
        self.assertRegex(self.refusal(1, "run", CNN, "--plan", plan), "'options.optimizer': 'lion'.*adam, adamw")
        plan = changed("plan_v1.json", lambda plan: plan.update(seconds="soon"))
        self.assertIn("'seconds': a number was expected, not \"soon\"", self.refusal(1, "run", CNN, "--plan", plan))
        graph = changed("graph_v1.json", lambda graph: graph["nodes"][2].pop("module"))
        self.assertIn("'nodes[2]': the key 'module' is missing", self.refusal(1, "profile", graph))
        file = self.edited(CNN, lambda module: module["graph"]["tensor_values"]["x"].update(requires_grad=3))
        self.assertIn("tensor_values.x.requires_grad': true or false", self.refusal(1, "profile", file))

    def test_an_overflow_names_the_option_that_caused_it(self):
        huge = str(1 << 60)
        self.assertIn(f"--batch {huge} is too large", self.refusal(1, "profile", "resnet50", "--batch", huge))
        sizes = f"input_ids={1 << 50},1024"
        self.assertIn(
            f"--input {sizes} is too large", self.refusal(1, "plan", "gpt2", "--input", sizes, "--budget", "1GB")
        )

    def test_a_plan_is_printed_though_its_file_cannot_be_written(self):
        done = metafx("plan", CNN, "--budget", "1GB", "-o", "/dev/full", "--json")
        self.assertEqual((done.returncode, json.loads(done.stdout)["format"]), (1, "metafx-plan"))
        self.assertIn("/dev/full", done.stderr)
