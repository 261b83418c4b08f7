"""Follows a page of the manual as its reader does: saves its files, and runs its programs and commands."""

import re
import subprocess

from pages import blocks_of, check_output

COMMAND = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)


def follow(page, folder, environment, test):
    """Returns how many programs and commands it has run."""

    def run(block, command, shown):
        """A terminal shows both streams. A program's block has only what it prints, without progress or warnings."""
        with test.subTest(f"{block}: {command}"):
            done = subprocess.run(
                ["bash", "-euo", "pipefail", "-c", command],
                cwd=folder,
                env=environment,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT if block.language == "console" else subprocess.PIPE,
                text=True,
                check=False,
            )
            test.assertEqual(done.returncode, 0, (done.stderr or done.stdout)[-4000:])
            check_output(block, done.stdout, shown)

    count = 0
    for block in blocks_of(page):
        commands = COMMAND.findall(block.code) if block.language == "console" else []
        if block.file_name:
            (folder / block.file_name).write_text(block.code)
        elif block.language == "python":
            (folder / "example.py").write_text(block.code)
            commands = [("python example.py", block.output)]
        for command, shown in commands:
            run(block, command, shown)
        count += len(commands)
    return count
