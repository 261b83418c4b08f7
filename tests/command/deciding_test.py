"""Tensors at the peak, what-ifs, advice, limits, cost and gates."""

import json

from calling import CNN, FIXTURES, Profiles, metafx

LLAMA = str(FIXTURES / "parallel/llama.pt2")
TOO_LARGE = ("llama2-7b", "--device", "h100", "--optimizer", "adamw", "--loss", "cross-entropy")


class Tensors(Profiles):
    def test_they_add_up_to_the_peak(self):
        files = [*FIXTURES.glob("*.pt2"), *FIXTURES.glob("programs/*.pt2")]
        reports = json.loads(metafx("profile", *map(str, files), "--json").stdout)
        self.assertGreater(len(reports), 30)
        layout = ("--parallel", "fsdp=2,tp=2,pp=2", "--micro-batches", 2)
        for memory in (report["memory"] for report in (*reports, self.figures(*TOO_LARGE, *layout))):
            self.assertEqual(sum(row["bytes"] for row in memory["tensors"]), memory["peak_bytes"])

    def test_equal_layers_are_one_row(self):
        rows = self.figures(*TOO_LARGE)["memory"]["tensors"]
        self.assertEqual([row["bytes"] for row in rows], sorted((row["bytes"] for row in rows), reverse=True))
        (gates,) = (row for row in rows if row["kind"] == "saved" and "gate_proj" in row["name"])
        self.assertEqual((gates["count"], gates["bytes"]), (32, 32 * 4 * 2048 * 11008 * 2))
        self.assertRegex(gates["saved_by"], r"layers\.\*\.mlp.*silu")

    def test_a_file_gives_their_lines(self):
        def add_traces(module):
            frames = [("/home/train.py", 3), ("/home/net.py", 12), ("/lib/torch/nn/linear.py", 134)]
            for node in module["graph"]["nodes"]:
                node["metadata"]["stack_trace"] = "".join(f'File "{f}", line {n}, in forward\n  x\n' for f, n in frames)

        file = self.edited(LLAMA, add_traces)
        saved = [row for row in self.figures(file)["memory"]["tensors"] if row["kind"] == "saved"]
        self.assertEqual(saved[0]["source"], "net.py:12")
        self.assertRegex(self.report(file, "--tensors", "30"), r"saved by .* net\.py:12\n")


class WhatIfs(Profiles):
    def test_lora_adds_its_parameters(self):
        figures = self.figures("llama2-7b", "--lora", "8:q_proj, v_proj")
        self.assertEqual(figures["trainable_parameters"], 32 * 2 * 2 * 8 * 4096)
        self.assertEqual(figures["parameters"], 6738415616 + figures["trainable_parameters"])

    def test_checkpoints_by_path_are_those_of_a_layout(self):
        named, blocks = self.figures("gpt2", "--checkpoint", "h.*"), self.figures("gpt2", "--checkpoint-blocks")
        self.assertGreater(named["recompute_flops"], 0)
        self.assertEqual(named["memory"]["peak_bytes"], blocks["memory"]["peak_bytes"])

    def test_conversations_fill_the_device(self):
        done = metafx("plan", "llama2-7b", "--device", "h100", "--kv-cache", "4096", "--max-batch", "--json")
        most = json.loads(done.stdout)["max_batch"]
        for batch in (most, most + 1):
            memory = self.figures("llama2-7b", "--device", "h100", "--kv-cache", 4096, "--batch", batch)["memory"]
            self.assertEqual(memory["at_peak"]["kv_cache"], batch * 4096 * 32 * 2 * 4096 * 2)
            self.assertEqual(memory["fits"], batch == most)

    def test_a_changed_graph_is_saved_and_opened(self):
        file = self.folder / "graph.json"
        for changes, step in [(("--weights", "4bit", "--lora", "4"), ()), (("--kv-cache", "64"), ("--inference",))]:
            file.write_text(metafx("graph", "gpt2", *changes, "--json").stdout)
            self.assertEqual(self.figures(file, *step)["memory"], self.figures("gpt2", *changes)["memory"])

    def test_bits_may_be_spelled_as_libraries_spell_them(self):
        for option, usual, others in [
            ("--weights", "4bit", ("int4", "NF4", "4-bit")),
            ("--weights", "8bit", ("torch.int8", "8-bit")),
            ("--optimizer", "adamw-8bit", ("AdamW8bit", "adamw_8bit")),
        ]:
            expected = self.figures("gpt2", "--lora", 4, option, usual)
            for other in others:
                self.assertEqual(self.figures("gpt2", "--lora", 4, option, other), expected, other)

    def test_quantized_layers_run_under_either_autocast(self):
        step = ("gpt2", "--device", "a100", "--weights", "4bit", "--lora", 8, "--autocast")
        self.assertEqual(self.figures(*step, "fp16")["flops"], self.figures(*step, "bf16")["flops"])

    def test_what_tensor_parallelism_would_repeat_is_refused(self):
        step = ("profile", "llama2-7b", "--parallel", "tp=2")
        self.assertIn("which is a KV cache", self.refusal(1, *step, "--kv-cache", "8"))
        self.assertIn("which is quantized", self.refusal(1, *step, "--weights", "8bit"))

    def test_wrong_changes_are_named(self):
        self.assertIn("'attn9'", self.refusal(1, "profile", "gpt2", "--freeze", "attn9"))
        self.assertIn("--kv-cache decodes one token", self.refusal(1, "profile", CNN, "--kv-cache", "8"))
        self.assertIn("--lora", self.refusal(2, "profile", "gpt2", "--lora", "q_proj"))
        self.assertIn("--lora", self.refusal(2, "run", "gpt2", "--lora", "4"))


class Advice(Profiles):
    def test_it_comes_when_a_step_does_not_fit(self):
        self.assertRegex(self.report(*TOO_LARGE), r"checkpoint each block +\d\d\.\d GB +\+\d+% +yes +checkpoint\(")
        self.assertNotIn("what if", self.report(*TOO_LARGE, "--no-advice"))
        self.assertNotIn("what if", self.report("gpt2", "--device", "h100"))

    def test_a_convolutional_net_gets_the_fewest_passes_and_no_adapters(self):
        step = ("resnet50", "--device", "a100", "--batch", 2048, "--advice")
        rows = {row["change"]: row for row in self.figures(*step)["advice"]["suggestions"]}
        self.assertEqual((rows["4 passes of 512"]["fits"], rows["4 passes of 512"]["changes_numbers"]), (True, True))
        self.assertFalse(self.figures(*step[:3], "--batch", 1024, "--accumulate", 2)["memory"]["fits"])
        self.assertNotIn("LoRA", str(rows))

    def test_changes_are_combined_where_none_is_enough(self):
        *single, together = self.figures(*TOO_LARGE[:2], "rtx4090", *TOO_LARGE[3:], "--advice")["advice"]["suggestions"]
        self.assertEqual([row["fits"] for row in (*single, together)], [False] * len(single) + [True])
        self.assertIn("checkpoint each block; 4 passes of 1", together["code"])

    def test_each_row_is_a_simulated_step(self):
        rows = {row["change"]: row for row in self.figures(*TOO_LARGE, "--advice")["advice"]["suggestions"]}
        for change, options in {
            "checkpoint each block": ["--checkpoint-blocks"],
            "2 passes of 2": ["--batch", 2, "--accumulate", 2],
            "LoRA on 4-bit weights": ["--lora", 16, "--weights", "4bit"],
        }.items():
            figures = self.figures(*TOO_LARGE, *options)
            expected = (figures["memory"]["peak_bytes"], figures["seconds"]["total"], figures["memory"]["fits"])
            self.assertEqual((rows[change]["peak_bytes"], rows[change]["seconds"], rows[change]["fits"]), expected)


class Limits(Profiles):
    def plan(self, *arguments):
        done = metafx("plan", *map(str, arguments), "--json")
        self.assertEqual((done.returncode, done.stderr), (0, ""))
        return json.loads(done.stdout)

    def test_the_fastest_batch_beats_the_largest_and_the_smallest(self):
        step = ("gpt2", "--device", "t4", "--budget", "3GB")
        found = self.plan(*step, "--max-batch")
        self.assertLess(found["fastest_batch"], found["max_batch"])
        for batch in (1, found["unplanned_max_batch"], found["max_batch"]):
            seconds = self.plan(*step, "--batch", batch)["seconds"]
            self.assertLessEqual(found["fastest_batch_seconds"] / found["fastest_batch"], seconds / batch * 1.0001)

    def test_the_longest_context_fits_and_the_next_does_not(self):
        step = ("llama2-7b", "--inference", "--device", "rtx4090")
        length = self.plan(*step, "--max-length")["max_length"]
        statuses = [metafx("plan", *step, "--input", f"input_ids=4,{n}").returncode for n in (length, length + 128)]
        self.assertEqual(statuses, [0, 1])

    def test_days_and_cost_follow_from_the_speed(self):
        figures = self.figures(*TOO_LARGE, "--parallel", "fsdp=8", "--batch", 8, "--tokens", "10B", "--price", "$2.50")
        hours = 1e10 / (8 * 2048) * figures["seconds"]["total"] / 3600
        for key, expected in {"days": hours / 24, "gpu_hours": 8 * hours, "cost": 20 * hours}.items():
            self.assertAlmostEqual(figures["training"][key] / expected, 1)
        self.assertIn("token ids", self.refusal(1, "profile", CNN, "--tokens", "1M"))
        self.assertIn("10B or 1.5T", self.refusal(2, "profile", "gpt2", "--tokens", "1,5B"))


class Gates(Profiles):
    def baseline(self, *arguments, encoding="utf-8"):
        file = self.folder / "baseline.json"
        file.write_text(metafx("profile", *arguments, "--json").stdout, encoding=encoding)
        return str(file)

    def test_a_budget_has_a_status_of_its_own(self):
        step = ("profile", "gpt2", "--loss", "sum")
        needed = self.figures(*step[1:])["memory"]["allocated_bytes"]
        self.assertEqual(metafx(*step, "--budget", str(needed)).returncode, 0)
        over = metafx(*step, "--budget", str(needed - 1))
        self.assertEqual(over.returncode, 3)
        self.assertIn("peak memory", over.stdout)
        self.assertIn("does not fit the budget", over.stderr)

    def test_a_report_equals_its_model(self):
        for encoding in ("utf-8", "utf-8-sig"):
            done = metafx("diff", self.baseline("gpt2", encoding=encoding), "gpt2", "--fail-above", "0%")
            self.assertEqual((done.returncode, done.stderr), (0, ""))
            self.assertIn("No module differs", done.stdout)

    def test_growth_is_found_by_module(self):
        baseline = self.baseline("gpt2", "--freeze", "mlp")
        changes = json.loads(metafx("diff", baseline, "gpt2", "--json").stdout)
        self.assertRegex(changes["modules"][0]["path"], r"^h\.\*\.mlp\.c_")
        growth = max(
            100 * (changes[key]["after"] / changes[key]["before"] - 1) for key in ("peak_bytes", "flops", "seconds")
        )
        statuses = [metafx("diff", baseline, "gpt2", "--fail-above", f"{growth + d}%").returncode for d in (-0.1, 0.1)]
        self.assertEqual(statuses, [3, 0])
        self.assertEqual(metafx("diff", "gpt2", baseline, "--fail-above", "0%").returncode, 0)

    def test_wrong_calls_are_named(self):
        self.assertIn("UTF-16", self.refusal(1, "diff", self.baseline("gpt2", encoding="utf-16"), "gpt2"))
        self.assertIn("5%", self.refusal(2, "diff", "gpt2", "gpt2", "--fail-above", "0.05"))
        self.assertIn("device.json", self.refusal(1, "diff", str(FIXTURES / "device.json"), "gpt2"))
