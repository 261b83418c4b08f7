"""The subcommand bench, traces, and what asks for a GPU."""

import itertools
import json
import os
import pty
import runpy
import subprocess
import tempfile
from pathlib import Path

from calling import CNN, FIXTURES, Command, metafx

QUICK = ("--seconds", "0.001", "--memory", "2MB")


class Bench(Command):
    subcommand = "bench"

    def test_it_times_the_kernels_that_profile_counts(self):
        kernels = self.report(CNN, *QUICK, "--json")["kernels"]
        flops = json.loads(metafx("profile", CNN, "--json").stdout)["flops"]
        self.assertEqual(sum(kernel["calls"] * kernel["flops"] for kernel in kernels), sum(flops.values()))
        for kernel in kernels:
            self.assertTrue(0 < kernel["low_seconds"] <= kernel["median_seconds"] <= kernel["high_seconds"])
            self.assertAlmostEqual(kernel["bytes_per_second"] * kernel["median_seconds"], kernel["bytes_moved"])

    def test_it_needs_no_room_for_the_model(self):
        text = self.report("llama2-7b", *QUICK)
        self.assertRegex(text, r"Skipped mm\(bfloat16\[8192, 4096\], .*: it needs .* MB, and there are 2.00 MB")
        self.assertRegex(text, r"\nrsqrt\(float32\[4, 2048, 1\]\) +65 ")

    def test_progress_is_for_a_terminal(self):
        reader, terminal = pty.openpty()
        with subprocess.Popen([os.environ["METAFX"], "bench", CNN, *QUICK], stdout=subprocess.DEVNULL, stderr=terminal):
            self.assertRegex(os.read(reader, 3) + os.read(reader, 1) + os.read(reader, 1), rb"\[K1$")
        os.close(reader)
        os.close(terminal)


class Trace(Command):
    subcommand = "run"

    def test_a_trace_has_the_kernels_and_the_peak(self):
        with tempfile.TemporaryDirectory() as folder:
            report = self.report(CNN, "--trace", f"{folder}/out.json", "--json")
            events = json.loads(Path(folder, "out.json").read_text())["traceEvents"]
        kernels = [event for event in events if "cat" in event]
        self.assertEqual({event["cat"] for event in kernels}, {"forward", "loss", "backward"})
        self.assertTrue(all(a["ts"] + a["dur"] <= b["ts"] + 1e-6 for a, b in itertools.pairwise(kernels)))
        peak = max(event["args"]["bytes"] for event in events if event["ph"] == "C")
        self.assertEqual(peak, report["memory"]["predicted_peak_bytes"])
        self.assertEqual((report["kernels"], report["unpredicted_ops"]), (report["predicted_kernels"], []))
        self.assertAlmostEqual(report["memory"]["saved_bytes"], report["memory"]["predicted_saved_bytes"], delta=64)

    def test_a_step_that_cannot_run_kernel_by_kernel_has_none(self):
        self.assertIn(
            "kernel by kernel", self.refusal(1, "run", str(FIXTURES / "train_recurrent.pt2"), "--trace", os.devnull)
        )

    def test_without_a_gpu_one_line_says_so(self):
        if metafx("run", CNN, "--device", "cuda").returncode == 0:
            self.skipTest("there is a GPU")
        for subcommand in ("run", "bench"):
            self.assertRegex(
                self.refusal(1, subcommand, CNN, "--device", "cuda"), r"\Ametafx: nothing can run on CUDA, as .*\n\Z"
            )

    def test_gpu_check_tabulates_a_run(self):
        check = runpy.run_path(str(FIXTURES.parent.parent / "scripts" / "gpu_check.py"))
        run = self.report(CNN, "--json") | {"seconds": 0.002, "predicted_seconds": 0.001}
        run["memory"] |= {"allocated_bytes": 1e9, "predicted_allocated_bytes": 0.99e9}
        run["memory"] |= {"reserved_bytes": 2e9, "predicted_reserved_bytes": 2.2e9}
        self.assertIn(
            "| 1000 MB, -1.0% | 2000 MB, +10.0% | 2.0 ms, predicted 1.0 ms |", check["table_of"]({"cnn": run})
        )
        self.assertFalse(check["meets_aims"](run))
