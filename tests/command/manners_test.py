"""How the command treats terminals, pipes, files and slips of the finger."""

import contextlib
import csv
import json
import os
import pty
import subprocess
import tempfile
from pathlib import Path

from calling import CNN, Command, metafx

SUBCOMMANDS = ["profile", "plan", "graph", "run", "bench"]


def on_terminal(*arguments, **variables):
    """All that a terminal would show."""
    screen, terminal = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "NO_COLOR": "", **variables}
    with subprocess.Popen([os.environ["METAFX"], *arguments], stdout=terminal, stderr=terminal, env=environment):
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError):  # how Linux ends a terminal's output
            while piece := os.read(screen, 65536):
                shown += piece
    os.close(screen)
    return shown.decode()


class Manners(Command):
    subcommand = "profile"

    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def test_help_has_examples_on_lines_of_their_own(self):
        for subcommand in ([], *([name] for name in SUBCOMMANDS)):
            done = metafx(*subcommand, "--help")
            self.assertEqual((done.returncode, done.stderr), (0, ""))
            examples = done.stdout.split("Example")[1].strip().splitlines()[1:]
            self.assertTrue(examples and all(line.startswith("  metafx ") for line in examples), done.stdout)
        self.assertRegex(metafx("--version").stdout, r"^metafx \d+\.\d+\.\d+\n$")

    def test_the_nearest_name_is_offered(self):
        for status, call, name in (
            (2, "porfile gpt2", "profile"),
            (2, "profile gpt2 --bacth 2", "--batch"),
            (2, "profile --optim=adam gpt2", "--optimizer"),
            (2, "profile gpt2 --optimizer admaw", "adamw"),
            (2, "profile gpt2 --device h1000", "h100"),
            (2, "profile gpt2 --by nodes", "node"),
            (1, "profile resnet-50", "resnet50"),
            (1, "profile llama2", "llama2-7b"),
        ):
            self.assertIn(f"(did you mean {name}?)", self.refusal(status, *call.split()))
        for status, call in ((2, "profile gpt2 --zzz"), (1, "profile vgg16")):
            self.assertNotIn("did you mean", self.refusal(status, *call.split()))

    def test_colour_and_progress_are_only_for_a_terminal(self):
        self.assertIn("\x1b[1mmodule", on_terminal("profile", CNN))
        self.assertIn("\x1b[1;31m", on_terminal("profile", "missing.pt2"))
        self.assertRegex(on_terminal("bench", CNN, "--seconds", "0"), r"\x1b\[K1/\d+")
        for plain in (
            self.report(CNN),
            self.refusal(1, "profile", "missing.pt2"),
            on_terminal("profile", CNN, NO_COLOR="1"),
            on_terminal("profile", "missing.pt2", NO_COLOR="1"),
            on_terminal("profile", CNN, "--json"),
            on_terminal("bench", CNN, "--seconds", "0", TERM="dumb"),
        ):
            self.assertNotIn("\x1b", plain)

    def run_into(self, output, *arguments, **options):
        command = [os.environ["METAFX"], *arguments]
        done = subprocess.run(command, stdout=output, stderr=subprocess.PIPE, text=True, check=False, **options)
        return done.returncode, done.stderr

    def test_a_closed_pipe_is_no_error_and_a_full_disk_is(self):
        reader, writer = os.pipe()
        os.close(reader)
        with open(writer, "w") as pipe, open("/dev/full", "w") as full:
            self.assertEqual(self.run_into(pipe, "profile", CNN, "--json"), (0, ""))
            self.assertEqual(self.run_into(pipe, "--help"), (0, ""))
            status, message = self.run_into(full, "profile", CNN)
        self.assertEqual(status, 1)
        self.assertIn("No space left", message)

    def test_csv_has_the_figures_of_the_json(self):
        figures = self.report(CNN, "--json", "--csv", str(self.folder / "table.csv"))
        self.assertEqual((self.folder / "table.csv").read_text(), self.report("--csv", CNN))
        for by, label in (("module", "path"), ("op", "op"), ("node", "name")):
            rows = csv.DictReader(self.report(CNN, "--csv", "--by", by).splitlines())
            self.assertEqual(
                [(row[label], int(row["backward_flops"]), int(row["saved_bytes"])) for row in rows],
                [(row[label], row["flops"]["backward"], row["saved_bytes"]) for row in figures[by + "s"]],
            )

    def test_names_stay_text(self):
        graph = metafx("graph", CNN, "--json").stdout
        path = next(node["module"] for node in json.loads(graph)["nodes"] if node.get("module"))
        hostile = self.folder / "hostile.json"
        hostile.write_text(graph.replace(f'"{path}', json.dumps('=1+1,"\n\x1b[2J\x9b2J\u202e\\')[:-1]))
        paths = [row["path"] for row in csv.DictReader(self.report(str(hostile), "--csv").splitlines())]
        self.assertIn("'=1+1,\"??[2J?2J?\\", paths)
        for call in (["profile"], ["profile", "--by", "node"], ["graph"], ["graph", "--dot"]):
            shown = metafx(*call, str(hostile)).stdout
            self.assertIn("=1+1", shown)
            self.assertNotRegex(shown, "[\x1b\x9b\u202e]")
