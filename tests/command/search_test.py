"""plan --gpus and sweep, against single profiles and real ranks."""

import csv
import io
import json
import os
import pty
import subprocess

from calling import FIXTURES, Profiles, metafx

LLAMA = str(FIXTURES / "parallel/llama.pt2")
FIXED = str(FIXTURES / "parallel/llama_fixed.pt2")


def options_of(trial):
    layout = trial["parallel"]
    batch = trial["micro_batch"] * layout["micro_batches"] * layout["dp"] * layout["fsdp"]
    words = ["--parallel", ",".join(f"{axis}={layout[axis]}" for axis in ("dp", "fsdp", "tp", "pp"))]
    words += ["--batch", batch, "--micro-batches", layout["micro_batches"]]
    words += ["--zero", trial["zero"]] if trial["zero"] else []
    if layout["schedule"] == "interleaved":
        words += ["--schedule", "interleaved", "--stages-per-rank", layout["stages_per_rank"]]
    flags = ("sequence_parallel", "checkpoint_blocks", "offload_activations", "offload_optimizer")
    return words + ["--" + flag.replace("_", "-") for flag in flags if layout[flag]]


class Searches(Profiles):
    def search(self, *arguments):
        done = metafx("plan", *map(str, arguments))
        self.assertEqual((done.returncode, done.stderr), (0, ""))
        return json.loads(done.stdout) if "--json" in arguments else done.stdout

    def test_each_of_the_best_is_what_a_profile_gives(self):
        found = self.search("llama2-7b", "--device", "a100", "--gpus", 16, "--global-batch", 64, "--json")
        self.assertEqual((found["gpus"], found["global_batch"], len(found["best"])), (16, 64, 3))
        self.assertLessEqual(found["least_seconds"], found["best"][0]["seconds"])
        for trial in found["best"]:
            step = ("--device", "a100", "--optimizer", "adamw", "--loss", "cross-entropy")
            report = self.figures("llama2-7b", *step, *options_of(trial))
            self.assertTrue(report["memory"]["fits"])
            self.assertEqual(report["memory"]["peak_bytes"], trial["peak_bytes"])
            self.assertEqual(report["seconds"]["total"], trial["seconds"])

    def test_it_says_why_the_obvious_layouts_lose(self):
        text = self.search("llama2-7b", "--device", "a100-40gb", "--gpus", 16, "--global-batch", 64, "--no-offload")
        self.assertRegex(text, r"not dp=16 +needs at least \d\d\.\d GB")
        self.assertRegex(text, r"not fsdp=2,tp=8 +(at least )?\d+% slower: .* waiting for collectives")
        self.assertIn("fully_shard(unit", text)
        self.assertRegex(self.search("gpt2", "--device", "a100", "--gpus", 8), r"not tp=8 +h\.0\.attn")

    def test_the_fewest_gpus(self):
        step = ("llama2-7b", "--device", "a100-40gb", "--global-batch", 8, "--no-offload", "--best", 1)
        fewest = self.search(*step, "--gpus", "min", "--json")["gpus"]
        # Parameters, gradients and two moments in bfloat16 are 54 GB.
        self.assertEqual(fewest, 2)
        self.assertIn("no layout for 1 GPU fits", metafx("plan", *map(str, step), "--gpus", "1").stderr)

    def test_offload_lets_one_gpu_hold_what_it_otherwise_cannot(self):
        best = self.search("llama2-7b", "--device", "a100-40gb", "--gpus", 1, "--batch", 2, "--json")["best"][0]
        self.assertTrue(best["parallel"]["offload_optimizer"])
        self.assertGreaterEqual(best["host_bytes"], 2 * 2 * 6_738_415_616)

    def test_real_ranks_follow_the_saved_plan(self):
        plan = self.folder / "plan.json"
        for model in (LLAMA, FIXED):
            for share in (1, 0.6):
                roomy = self.search(model, "--gpus", 2, "--batch", 4, "--budget", "1GB", "--json")["best"][0]
                budget = int(share * roomy["needed_bytes"])
                best = self.search(model, "--gpus", 2, "--batch", 4, "--budget", budget, "-o", plan, "--json")["best"][
                    0
                ]
                ran = json.loads(metafx("run", model, "--plan", str(plan), "--json").stdout)
                whole = json.loads(
                    metafx(
                        "run", model, "--batch", "4", "--loss", "cross-entropy", "--optimizer", "adamw", "--json"
                    ).stdout
                )
                self.assertAlmostEqual(ran["memory"]["peak_bytes"] / best["peak_bytes"], 1, delta=0.02)
                self.assertAlmostEqual(ran["loss"] / whole["loss"], 1, delta=1e-4)

    def test_wrong_calls(self):
        for words, cause in (
            (("--gpus", "0"), "--gpus"),
            (("--global-batch", "8"), "--gpus"),
            (("--gpus", "2", "--parallel", "dp=2"), "--parallel"),
            (("--gpus", "2", "--inference"), "--inference"),
        ):
            self.assertIn(cause, self.refusal(2, "plan", "gpt2", "--device", "h100", *words))
        self.assertIn("--budget", self.refusal(2, "plan", "gpt2", "--gpus", "2"))
        self.assertIn("from a GPU", self.refusal(2, "profile", "gpt2", "--offload-activations"))
        self.assertIn(
            "no layout for 13 GPUs", self.refusal(1, "plan", "gpt2", "--device", "h100", "--gpus", "13", "--batch", "1")
        )


class Sweeps(Profiles):
    def sweep(self, *arguments):
        done = metafx("sweep", *arguments)
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stdout

    def test_each_point_is_what_a_profile_gives(self):
        axes = ("--device", "cpu,h100", "--batch", "1..24", "--length", "32,65", "--optimizer", "adam")
        points = json.loads(self.sweep("gpt2", *axes, "--json"))["points"]
        self.assertEqual(len(points), 2 * 24 * 2)
        for point in points[::7]:
            sizes = f"input_ids={point['batch']},{point['length']}"
            report = self.figures("gpt2", "--device", point["device"], "--input", sizes, "--optimizer", "adam")
            self.assertEqual(point["flops"], report["flops"]["forward"] + report["flops"]["backward"])
            self.assertEqual(point["peak_bytes"], report["memory"]["peak_bytes"])
            self.assertEqual(point["seconds"], report["seconds"]["total"])
            self.assertEqual(point["fits"], report["memory"]["fits"])

    def test_ranges_as_people_type_them(self):
        for text, batches in (("4, 1,2", [1, 2, 4]), ("2..9:3", [2, 5, 8]), ("1..9:x2,3", [1, 2, 3, 4, 8])):
            rows = csv.DictReader(io.StringIO(self.sweep(LLAMA, "--batch", text, "--csv")))
            self.assertEqual([int(row["batch"]) for row in rows], batches)
        for text in ("4..2", "", "1..", "1..8:x1", "0", "1..999999999"):
            self.assertIn("--batch", self.refusal(2, "sweep", LLAMA, "--batch", text))

    def test_a_size_that_the_model_refuses_has_no_figures(self):
        text = self.sweep("gpt2", "--length", "128,5000")
        self.assertRegex(text, r"cpu +5000 +2 +refused")
        self.assertIn("Refused at batch 2, length 5000", text)

    def test_long_work_tells_a_terminal_of_its_progress(self):
        ours, theirs = pty.openpty()
        call = [os.environ["METAFX"], "sweep", "llama2-7b", "--batch", "1..9000"]
        with (
            subprocess.Popen(call, stderr=theirs, env={**os.environ, "TERM": "xterm"}) as process,
            open(ours, "rb") as terminal,
        ):
            os.close(theirs)
            shown = terminal.read(40)
            process.kill()
        self.assertRegex(shown, rb"\[Kstep \d+ of 9000")
