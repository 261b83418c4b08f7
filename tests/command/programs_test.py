"""Exported programs of unusual kinds, against what PyTorch did in a real step of each."""

import json
import shutil
import zipfile

from calling import CNN, EXPECTED, PROGRAMS, Profiles, metafx

REAL = json.loads((PROGRAMS / "expected.json").read_text())
FORKS = {"cond", "counts", "offsets"}
# The watch that measured them changes what autograd does, so their peaks are held to `metafx run`.
RUNNABLE = {"associative_scan", "complex", "jvp", "map", "quantile", "scan", "sparse_bags", "sparse_rows", "vmap"}
PRODUCT = 2 * 8 * 12 * 12


def program(name):
    return str(PROGRAMS / f"{name}.pt2")


class Programs(Profiles):
    def test_each_has_the_outputs_flops_and_peak_of_its_real_step(self):
        for name in REAL.keys() - FORKS:
            with self.subTest(name):
                (real,), report = REAL[name], self.figures(program(name))
                self.assertEqual([output["shape"] for output in report["outputs"]], real["outputs"])
                self.assertEqual((report["flops"], report["uncounted_ops"]), (real["flops"], []))
                self.assertEqual(report["upper_bound"], name == "while_bounded")
                if name not in RUNNABLE:
                    self.assertAlmostEqual(report["memory"]["peak_bytes"], real["peak_bytes"], delta=32)

    def test_what_runs_has_pythons_loss_and_gradients_and_the_predicted_peak(self):
        for name in RUNNABLE | {"while_counted"}:
            with self.subTest(name):
                (real,), run = REAL[name], json.loads(metafx("run", program(name), "--json").stdout)
                for figure in ("loss", "gradient_norm"):
                    self.assertAlmostEqual(run[figure] / real[figure], 1, delta=1e-4)
                self.assertAlmostEqual(
                    run["memory"]["peak_bytes"] / run["memory"]["predicted_peak_bytes"], 1, delta=0.01
                )

    def test_each_has_the_same_flops_under_autocast_on_a_gpu(self):
        for name in REAL.keys() - {"quantile"}:
            with self.subTest(name):
                report = self.figures(program(name), "--device", "h100", "--autocast", "fp16")
                self.assertEqual(report["flops"], self.figures(program(name))["flops"])

    def test_a_saved_graph_has_the_figures_of_its_file(self):
        saved = self.folder / "graph.json"
        for name in ("complex", "cond", "cuda_autocast", "experts", "jvp", "roi_pool"):
            saved.write_text(metafx("graph", program(name), "--json").stdout)
            on_gpu = ["--device", "h100", "--optimizer", "sgd"]
            self.assertEqual(self.figures(saved, *on_gpu), self.figures(program(name), *on_gpu), name)

    def test_where_data_decides_each_figure_is_the_largest_of_any_case(self):
        for name in FORKS:
            with self.subTest(name):
                report = self.figures(program(name))
                self.assertTrue(report["upper_bound"])
                for direction, flops in report["flops"].items():
                    self.assertEqual(flops, max(case["flops"][direction] for case in REAL[name]))
                peak = max(case["peak_bytes"] for case in REAL[name])
                self.assertAlmostEqual(report["memory"]["peak_bytes"], peak, delta=32)

    def test_an_optimizer_has_state_for_both_branches(self):
        memory = self.figures(program("cond"), "--optimizer", "adam")["memory"]
        self.assertEqual(memory["at_peak"]["optimizer_state"], 2 * 4 * (12 * 64 + 12))

    def test_a_loop_that_nothing_bounds_is_refused_and_one_that_data_may_end_does_not_run(self):
        self.assertIn("has no bound", self.refusal(1, "profile", program("while_unbounded")))
        self.assertIn("not run", self.refusal(1, "run", program("while_bounded")))

    def test_sizes_that_are_in_data_are_the_largest(self):
        for name, shape, flops in (("nms", [8, 12], PRODUCT), ("packed", [21, 12], 2 * 2 * 21 * 12 * 12)):
            report = self.figures(program(name))
            self.assertEqual((report["outputs"][0]["shape"], report["flops"]["forward"]), (shape, flops))
            self.assertEqual((report["upper_bound"], report["uncounted_ops"]), (True, []))
        self.assertIn("below its minlength", *self.figures(program("bincount"))["assumptions"])

    def test_adam_refuses_a_sparse_gradient_as_pytorch_does(self):
        self.assertIn(
            "table.weight has a sparse gradient",
            self.refusal(1, "profile", program("sparse_rows"), "--optimizer", "adam"),
        )

    def test_blocks_of_autocast_for_a_gpu_hold_there_alone(self):
        def dtypes(*options):
            return [output["dtype"] for output in self.figures(program("cuda_autocast"), *options)["outputs"]]

        self.assertEqual(dtypes(), ["float32"] * 4)
        self.assertEqual(dtypes("--autocast", "bf16"), ["bfloat16", "bfloat16", "bfloat16", "float32"])
        self.assertEqual(dtypes("--device", "h100"), ["bfloat16", "float32", "float32", "float32"])
        self.assertEqual(
            dtypes("--device", "h100", "--autocast", "fp16"), ["bfloat16", "float32", "float16", "float32"]
        )

    def test_a_block_that_was_enabled_shows_that_the_others_were_not(self):
        def enable_last(module):
            blocks = [node for node in module["graph"]["nodes"] if node["target"].endswith("wrap_with_autocast")]
            blocks[-1]["inputs"][2]["arg"] = {"as_bool": True}

        report = self.figures(self.edited(program("cuda_autocast"), enable_last), "--device", "h100")
        self.assertEqual(
            [output["dtype"] for output in report["outputs"]], ["float32", "float32", "float16", "float32"]
        )

    def test_tokens_only_order_calls(self):
        report = self.figures(program("tokens"))
        self.assertEqual((report["flops"]["forward"], report["ops_without_rule"]), (2 * 12**3, []))
        self.assertIn("_linalg_check_errors", [node["op"] for node in report["nodes"]])

    def test_a_custom_op_may_take_any_kind_of_argument(self):
        weight = {"name": "p_w"}
        for argument in (
            {"as_strings": ["a", "b"]},
            {"as_int_lists": [[1], [2, 3]]},
            {"as_float_lists": [[0.5], []]},
            {"as_nested_tensors": [[weight], []]},
            {"as_string_to_argument": {"scale": {"as_float": 0.5}, "by": {"as_tensor": weight}}},
            {"as_custom_obj": {"name": "queue", "class_fqn": "mylib.Queue"}},
        ):

            def give(module, argument=argument):
                module["graph"]["nodes"][-1]["inputs"][-1]["arg"] = argument
                spec = {"arg": {"name": "queue", "class_fqn": "mylib.Queue"}, "custom_obj_name": "queue"}
                module["signature"]["input_specs"].append({"custom_obj": spec})

            done = metafx("profile", self.edited(program("labelled"), give), "--json")
            self.assertEqual(done.returncode, 0, done.stderr)
            self.assertEqual(json.loads(done.stdout)["ops_without_rule"], ["fixtures::labelled"])

    def test_an_unknown_higher_order_op_has_an_unknown_cost(self):
        def rename(module):
            module["graph"]["nodes"][-1]["target"] = "torch.ops.higher_order.flex_attention"

        report = json.loads(metafx("profile", self.edited(program("map"), rename), "--json").stdout)
        self.assertIn("higher_order::flex_attention", report["uncounted_ops"])

    def test_sizes_must_meet_the_guards_of_the_file(self):
        for file in (program("guarded"), program("guarded_strict")):
            self.assertEqual(self.figures(file, "--input", "inputs_0=256,12")["flops"]["forward"], 32 * PRODUCT)
            for sizes, guard in (
                ("inputs_0=260,12", "1 to 256"),
                ("inputs_0=6,12", "% 4"),
                ("inputs_1_extra=20", "< 10"),
            ):
                self.assertIn(guard, self.refusal(1, "profile", file, "--input", sizes))
            plan = json.loads(
                metafx("plan", file, "--budget", "1GB", "--max-batch", "--input", "inputs_0=8,12", "--json").stdout
            )
            self.assertEqual((plan["max_batch"], plan["unplanned_max_batch"]), (256, 256))

    def test_the_largest_batch_is_one_that_the_guards_allow(self):
        sizes = ["--input", "inputs_0=100,12"]
        budget = self.figures(program("guarded"), *sizes)["memory"]["allocated_bytes"] + 200
        plan = json.loads(
            metafx("plan", program("guarded"), "--budget", str(budget), "--max-batch", *sizes, "--json").stdout
        )
        self.assertEqual(plan["unplanned_max_batch"], 100)

    def test_weights_in_the_older_record_are_used(self):
        run = json.loads(metafx("run", program("older_weights"), "--json").stdout)
        self.assertEqual(run["weights"], "file")
        self.assertAlmostEqual(run["loss"], EXPECTED["train_cnn"]["steps"][0]["loss"], delta=1e-5)

    def test_a_newer_layout_of_the_archive_is_refused(self):
        copy = shutil.copy(CNN, self.folder)
        with zipfile.ZipFile(CNN) as source, zipfile.ZipFile(copy, "w") as target:
            for name in source.namelist():
                target.writestr(name, "1" if name.endswith("/archive_version") else source.read(name))
        self.assertIn("version 1 of the archive", self.refusal(1, "profile", copy))
