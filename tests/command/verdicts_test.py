"""That "fits" and a plan for a GPU hold for the step that the user will really run."""

import json

from calling import CNN, FIXTURES, PROGRAMS, Profiles, metafx

GPT2 = ["gpt2", "--input", "input_ids=8,1024"]
EVALUATING = str(PROGRAMS / "evaluating.pt2")


def needed(cuda):
    return cuda["reserved_bytes"] + cuda["context_bytes"]


class Verdicts(Profiles):
    def gpu_with(self, memory_bytes):
        device = {**json.loads((FIXTURES / "device.json").read_text()), "memory_bytes": memory_bytes}
        (self.folder / "gpu.json").write_text(json.dumps(device))
        return ["--device", str(self.folder / "gpu.json")]

    def test_without_a_loss_the_step_must_fit_with_cross_entropy_too(self):
        summed, entropy = (
            self.figures(*GPT2, *self.gpu_with(1 << 40), "--loss", loss)["memory"] for loss in ("sum", "cross-entropy")
        )
        self.assertGreater(entropy["peak_bytes"], needed(summed["cuda"]))
        self.assertEqual((summed["cross_entropy"], entropy["cross_entropy"]), (None, None))

        between = self.gpu_with(needed(summed["cuda"]))
        memory = self.figures(*GPT2, *between)["memory"]
        self.assertEqual((memory["peak_bytes"], memory["fits"]), (summed["peak_bytes"], False))
        self.assertEqual(memory["cross_entropy"]["peak_bytes"], entropy["peak_bytes"])
        self.assertRegex(
            self.report(*GPT2, *between), r"loss +the sum of the outputs; with cross-entropy(?s:.*)no, not with"
        )
        self.assertTrue(self.figures(*GPT2, *between, "--loss", "sum")["memory"]["fits"])
        self.assertTrue(self.figures(*GPT2, *self.gpu_with(needed(entropy["cuda"])))["memory"]["fits"])

    def test_cross_entropy_beside_the_sum_of_a_file_is_that_which_is_asked_for(self):
        for options in ([], ["--device", "h100", "--autocast", "bf16", "--optimizer", "adamw"]):
            decoder = [FIXTURES / "decoder.pt2", "--batch", 64, *options]
            asked = self.figures(*decoder, "--loss", "cross-entropy")["memory"]
            self.assertEqual(
                self.figures(*decoder)["memory"]["cross_entropy"],
                {key: asked[key] for key in ("peak_bytes", "allocated_bytes", "cuda", "fits")},
            )

    def test_a_plan_for_a_gpu_without_a_loss_is_for_the_one_that_needs_more(self):
        def plan(*options):
            done = metafx("plan", *GPT2, "--device", "h100", "--budget", "12GB", *options, "--json")
            self.assertEqual(done.returncode, 0, done.stderr)
            return json.loads(done.stdout)

        unstated = plan()
        self.assertEqual(unstated["options"]["loss"], "cross-entropy")
        self.assertLessEqual(needed(unstated["cuda"]), 12e9)
        self.assertEqual(unstated["unplanned_peak_bytes"], plan("--loss", "cross-entropy")["unplanned_peak_bytes"])
        self.assertGreater(unstated["seconds"] - unstated["unplanned_seconds"], 0)

    def test_a_model_in_evaluation_mode_gets_no_verdict_until_that_is_said_to_be_meant(self):
        self.assertRegex(
            self.report(EVALUATING, "--device", "h100"), r"^.*training step in evaluation mode(?s:.*)no verdict"
        )
        report = self.figures(EVALUATING, "--device", "h100")
        self.assertEqual((report["eval_mode"], report["memory"]["fits"]), (True, None))
        self.assertIn("--eval-mode", self.refusal(1, "plan", EVALUATING, "--device", "h100"))
        for meant in ("--eval-mode", "--inference"):
            self.assertTrue(self.figures(EVALUATING, "--device", "h100", meant)["memory"]["fits"])
            self.assertEqual(metafx("plan", EVALUATING, "--device", "h100", meant).returncode, 0)
        self.assertTrue(self.figures(FIXTURES / "cnn_decomposed.pt2")["eval_mode"])
        self.assertFalse(self.figures(CNN)["eval_mode"])

    def test_a_fused_optimizer_has_the_same_state_no_temporaries_and_reads_each_tensor_once(self):
        parameters = 4 * self.figures("gpt2")["parameters"]
        for optimizer, states in (("sgd", 0), ("momentum", 1), ("adamw", 2)):
            report = self.figures(
                "gpt2", "--input", "input_ids=1,1", "--device", "h100", "--optimizer", optimizer, "--fused"
            )
            self.assertEqual(report["memory"]["at_peak"]["optimizer_state"], states * parameters)
            self.assertNotEqual(report["memory"]["peak_node"]["phase"], "optimizer")
            moved = (1 + 2 * (1 + states)) * parameters
            least = moved / report["options"]["device"]["bandwidth"]
            self.assertTrue(least < report["seconds"]["optimizer"] < 1.25 * least)
        self.assertIn("both", self.refusal(2, "profile", CNN, "--optimizer", "adam", "--fused", "--foreach"))

    def test_a_plan_for_a_fused_optimizer_is_not_run_with_one_that_needs_more(self):
        plan = self.folder / "plan.json"
        self.assertEqual(
            metafx("plan", CNN, "--budget", "1GB", "--optimizer", "adam", "--fused", "-o", plan).returncode, 0
        )
        self.assertIn("cannot be run", self.refusal(1, "run", CNN, "--plan", plan))
