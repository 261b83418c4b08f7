"""The devices that ship, descriptions of others, calibration, and what depends on the device."""

import json
import os
import subprocess
from itertools import pairwise
from unittest import mock

from calling import CNN, FIXTURES, Profiles, metafx


class Devices(Profiles):
    def described(self, name):
        return json.loads(metafx("devices", str(name), "--json").stdout)

    def written(self, description):
        file = self.folder / "device.json"
        file.write_text(json.dumps(description))
        return str(file)

    def test_the_list_says_which_were_fitted(self):
        rows = {line.split()[0]: line for line in metafx("devices").stdout.splitlines() if line}
        self.assertRegex(rows["h100"], "989 +fitted$")
        self.assertRegex(rows["t4"], "7.5 .* scaled from a100$")
        self.assertRegex(rows["b200"], "scaled from h100$")

    def test_a_description_gives_the_figures_of_its_device(self):
        file = self.written(self.described("NVIDIA GeForce RTX 4090"))
        self.assertEqual(self.figures(CNN, "--device", file), self.figures(CNN, "--device", "rtx4090"))

    def test_a_description_without_a_version_opens_and_one_of_a_later_version_does_not(self):
        self.assertEqual(self.described(FIXTURES / "device.json")["processors"], 128)
        later = self.written(self.described("h100") | {"version": 2, "novelty": 1})
        self.assertIn("version 2", self.refusal(2, "profile", CNN, "--device", later))

    def test_wrong_constants_are_refused_by_name(self):
        for kernels, cause in [({"stream_shares": 1}, "stream_shares"), ({"stream_share": 0}, "stream_share")]:
            file = self.written(self.described("h100") | {"kernels": kernels})
            self.assertIn(cause, self.refusal(2, "profile", CNN, "--device", file))

    def test_a_small_model_is_bound_by_the_host_and_a_large_one_is_not(self):
        self.assertIn("bound by     the host", self.report("gpt2", "--device", "h100", "--autocast", "bf16"))
        large = self.figures("gpt2", "--device", "h100", "--input", "input_ids=16,1024")
        self.assertFalse(large["bound_by_host"])
        speed, seconds = large["throughput"], large["seconds"]["total"]
        self.assertAlmostEqual(speed["tokens_per_second"] * seconds, 16 * 1024)
        self.assertAlmostEqual(speed["share_of_peak_flops"], sum(large["flops"].values()) / 66.9e12 / seconds)
        with_tf32 = self.figures("gpt2", "--device", "h100", "--input", "input_ids=16,1024", "--tf32")
        self.assertLess(with_tf32["seconds"]["total"], 0.7 * seconds)

    def test_the_predicted_trace_spans_the_step(self):
        file = self.folder / "trace.json"
        figures = self.figures("resnet50", "--device", "a100", "--loss", "sum", "--trace", file)
        events = json.loads(file.read_text())["traceEvents"]
        kernels = [event for event in events if "cat" in event]
        for first, second in pairwise(kernels):
            self.assertLessEqual(first["ts"] + first["dur"], second["ts"] + 1e-6)
        self.assertAlmostEqual((kernels[-1]["ts"] + kernels[-1]["dur"]) / 1e6 / figures["seconds"]["total"], 1, 2)
        highest = max(event["args"]["bytes"] for event in events if event["name"] == "memory")
        self.assertEqual(highest, figures["memory"]["peak_bytes"])

    def test_the_allocator_has_the_users_settings(self):
        def reserved(*options):
            return self.figures("gpt2", "--device", "h100", "--batch", 64, *options)["memory"]["cuda"]["reserved_bytes"]

        usual, expandable = reserved(), reserved("--allocator", "expandable_segments:True")
        self.assertLess(expandable, usual)
        with mock.patch.dict(os.environ, PYTORCH_CUDA_ALLOC_CONF="expandable_segments:True"):
            self.assertEqual((reserved(), reserved("--allocator", "")), (expandable, usual))
        with mock.patch.dict(os.environ, PYTORCH_ALLOC_CONF="expandable:True"):
            self.assertIn("PYTORCH_ALLOC_CONF", self.refusal(2, "profile", CNN, "--device", "h100"))
            self.report(CNN)

    def test_calibration_describes_this_cpu_for_a_run_that_is_then_timed(self):
        self.assertIn("--output", self.refusal(2, "calibrate"))
        self.assertIn("not a device description", self.refusal(2, "calibrate", "-o", self.written({"mine": 1})))
        file = str(self.folder / "cpu.json")
        call = [os.environ["METAFX"], "calibrate", "--seconds", "0", "--name", "mine", "-o", file]
        self.assertRegex(subprocess.run(call, capture_output=True, text=True, check=True).stdout, "mine .* fitted")
        self.assertNotEqual(self.described(file)["kernels"], self.described("cpu")["kernels"])
        run = json.loads(metafx("run", CNN, "--device", file, "--json").stdout)
        self.assertGreater(run["seconds"], 0)
        self.assertEqual(run["predicted_seconds"], self.figures(CNN, "--device", file)["seconds"]["total"])
