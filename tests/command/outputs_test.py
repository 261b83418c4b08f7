"""The files that the command writes, and those that it must leave alone."""

import csv
import json
import os
import resource
import shutil
import signal
import stat
import subprocess
import tempfile
from pathlib import Path

from calling import CNN, FIXTURES, Command, metafx

DECODER = str(FIXTURES / "decoder.pt2")
WRITERS = [["profile", "--html"], ["profile", "--csv"], ["plan", "--budget", "1GB", "-o"], ["run", "--trace"]]


class Outputs(Command):
    subcommand = "profile"

    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def written(self, call, name="old"):
        self.assertEqual(metafx(*call, str(self.folder / name), CNN).returncode, 0, call)
        return self.folder / name

    def test_no_output_replaces_the_model_or_another_output(self):
        model, page = str(shutil.copy(CNN, self.folder)), str(self.folder / "page")
        self.assertIn("would replace", self.refusal(2, "profile", model, "--html", f"{self.folder}/./cnn.pt2"))
        self.assertIn("would replace", self.refusal(2, "profile", model, "--html", page, "--csv", page))
        self.assertIn("--html", self.refusal(2, "profile", model, "--html", "--json"))
        self.assertIn("give --csv a file", self.refusal(2, "profile", model, "--json", "--csv"))

    def test_an_output_replaces_only_a_file_of_its_own_kind(self):
        ours = {call[-1]: self.written(call, call[-1].strip("-")) for call in WRITERS}
        others = [shutil.copy(FIXTURES / name, self.folder) for name in ("cnn.pt2", "graph_v1.json", "device.json")]
        others += [shutil.copy(CNN, self.folder / name) for name in ("model.html", "weights")]
        (self.folder / "notes.txt").write_text("my notes")
        files = [*ours.values(), *map(Path, others), self.folder / "notes.txt"]
        models = {"cnn.pt2", "graph_v1.json", "model.html", "weights"}
        for call in WRITERS:
            for file in files:
                with self.subTest(f"{call[-1]} {file.name}"):
                    before = file.read_bytes()
                    done = metafx(*call, str(file), CNN)
                    if file == ours[call[-1]]:
                        self.assertEqual(done.returncode, 0)
                    elif call[-1] == "--csv" and file.name in models:
                        self.assertIn(f"\n{CNN},", done.stdout)
                    else:
                        self.assertEqual(done.returncode, 2)
                        self.assertIn(f"{file} is there already, and is not a", done.stderr)
                    self.assertTrue(file == ours[call[-1]] or file.read_bytes() == before)

    def test_an_empty_file_and_a_table_of_another_program_are_replaced(self):
        (self.folder / "empty").touch()
        (self.folder / "sheet.csv").write_text("a,b\n1,2\n")
        for name in ("empty", "sheet.csv"):
            self.assertEqual(self.written(["profile", "--csv"], name).read_text(), self.report(CNN, "--csv"))

    def test_a_replaced_file_keeps_its_mode_and_its_link(self):
        file = self.written(["profile", "--csv"])
        (self.folder / "link").symlink_to(file.name)
        for mode in (0o600, 0o664):
            file.chmod(mode)
            file.write_text("")
            self.assertTrue(self.written(["profile", "--csv"], "link").is_symlink())
            self.assertEqual((stat.S_IMODE(file.stat().st_mode), file.read_text()), (mode, self.report(CNN, "--csv")))

    def test_what_cannot_be_written_is_found_before_the_model_is_opened(self):
        read_only = self.written(WRITERS[2])
        read_only.chmod(0o444)
        for file, cause in (
            (read_only, "read-only"),
            (self.folder / "no/plan", "No such file"),
            (self.folder, "not a file"),
        ):
            self.assertIn(cause, self.refusal(2, *WRITERS[2], str(file), "missing.pt2"))

    def test_standard_output_is_added_to(self):
        log = self.folder / "log.txt"
        for mode, kept in (("a", "earlier\n"), ("w", "")):
            log.write_text("earlier\n")
            with log.open(mode) as output:
                subprocess.run(
                    [os.environ["METAFX"], "profile", CNN, "--csv", "/dev/stdout"], stdout=output, check=True
                )
            self.assertEqual(log.read_text(), kept + self.report(CNN, "--csv") + self.report(CNN))

    def test_a_failed_write_leaves_the_old_file(self):
        def limit_files():
            resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))

        for call in WRITERS[:3]:
            old = self.written(call)
            before = old.read_text()
            command = [os.environ["METAFX"], *call, old, CNN]
            done = subprocess.run(command, capture_output=True, text=True, check=False, preexec_fn=limit_files)
            self.assertEqual((done.returncode, old.read_text(), list(self.folder.iterdir())), (1, before, [old]))
            self.assertIn("cannot be written", done.stderr)
            old.unlink()

    def test_an_interrupted_write_leaves_nothing(self):
        def is_writing(process):
            try:
                return any(link.readlink().parent == self.folder for link in Path(f"/proc/{process.pid}/fd").iterdir())
            except OSError:
                return False

        command = [os.environ["METAFX"], "profile", "llama2-7b", "--html", self.folder / "page.html"]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            while process.poll() is None and not is_writing(process):
                pass
            process.send_signal(signal.SIGINT)
        self.assertLessEqual({file.name for file in self.folder.iterdir()}, {"page.html"})

    def test_several_models_get_a_row_each(self):
        first, second = (str(shutil.copy(model, self.folder)) for model in (CNN, DECODER))
        alone = [self.report(model, "--json") for model in (first, second)]
        rows = csv.DictReader(self.report("--csv", first, second).splitlines())
        self.assertEqual(
            [(row["model"], int(row["peak_bytes"]), int(row["backward_flops"])) for row in rows],
            [
                (model, one["memory"]["peak_bytes"], one["flops"]["backward"])
                for model, one in zip((first, second), alone, strict=True)
            ],
        )
        self.assertEqual(Path(first).read_bytes(), Path(CNN).read_bytes())
        self.assertEqual(
            [{**one, "name": ""} for one in self.report(first, second, "--json")],
            [{**one, "name": ""} for one in alone],
        )
        self.assertRegex(self.report(first, second, "--device", "h100"), r"cnn.pt2 .* yes\n.*decoder.pt2 .* yes\n")
        self.assertEqual(self.report(first, second).count("Memory: "), 1)
        self.assertIn("is for one model", self.refusal(2, "profile", first, second, "--by", "op"))

    def test_one_bad_model_does_not_cost_the_others_their_rows(self):
        done = metafx("profile", CNN, "missing.pt2", DECODER, "--json")
        self.assertEqual((done.returncode, [one["name"] for one in json.loads(done.stdout)]), (1, [CNN, DECODER]))
        self.assertIn("missing.pt2: there is no such file", done.stderr)
