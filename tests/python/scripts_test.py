"""`python -m metafx`, and the scripts in examples/python/."""

import json
import os
import runpy
import subprocess
import sys
from pathlib import Path
from unittest import mock

import metafx
import pytest
from truth import assert_agrees, real_job

EXAMPLES = Path(__file__).parents[2] / "examples/python"
SMALL = {
    "train_classifier.py": "--model resnet18 --batch-size 4 --image-size 64 --images 12 --workers 0",
    "finetune_lora.py": "--size tiny --length 128 --steps 3",
    "generate.py": "--size tiny --batch-size 4 --prompt 100 --new-tokens 10",
}


def run_metafx(*arguments):
    command = [sys.executable, "-m", "metafx", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return done.returncode, done.stdout, done.stderr


@pytest.mark.parametrize("script", SMALL)
def test_an_example_agrees_with_its_real_run(script):
    def job():
        with mock.patch.object(sys, "argv", [script, *SMALL[script].split()]):
            runpy.run_path(str(EXAMPLES / script), run_name="__main__")

    truth = real_job(job)
    with metafx.simulate() as simulation:
        job()
    assert_agrees(simulation.profile(), truth)


@pytest.mark.parametrize(
    ("script", "parameters"),
    [
        ("train_classifier.py", 25_557_032),
        ("finetune_lora.py", 6_738_415_616 + 8_388_608),
        ("generate.py", 6_738_415_616),
    ],
)
def test_an_example_simulates_at_its_full_size(script, parameters):
    status, out, err = run_metafx("--device", "h100", "--json", "--html", "page.html", EXAMPLES / script)
    assert status == 0, err
    report = json.loads(out)
    assert (report["parameters"], report["memory"]["fits"], report["uncounted_ops"]) == (parameters, True, [])
    assert report["job"]["steps"] == 3 or report["job"]["decode"]["passes"] == 127
    assert report["name"] in Path("page.html").read_text()


ENDLESS = """
import sys, torch, neighbour
print("given", sys.argv[1:])
model = torch.nn.Linear(neighbour.WIDTH, 4).cuda()
optimizer = torch.optim.SGD(model.parameters())
while True:
    try:
        model(torch.ones(int(sys.argv[2])).cuda()).sum().backward()
        optimizer.step()
    except ZeroDivisionError:
        pass
"""


def test_a_script_gets_its_arguments_and_is_stopped_and_its_error_is_its_own():
    os.mkdir("a b")
    Path("a b/train.py").write_text(ENDLESS)
    Path("a b/neighbour.py").write_text("WIDTH = 8")
    status, out, err = run_metafx("--device", "H100", "--steps", 2, "a b/train.py", "--steps", 8)
    assert status == 0, err
    assert out.startswith("given ['--steps', '8']\nLinear: one training step on a modelled h100")
    assert "SGD, the last of 2 steps" in out

    status, out, err = run_metafx("--device", "h100", "a b/train.py", "--steps", 9)
    assert status == 1 and "training step" not in out
    assert err.splitlines()[1].endswith('train.py", line 8, in <module>')


def test_a_wrong_call_is_refused_before_the_script_runs():
    Path("train.py").write_text("print('ran')")
    for arguments, cause in [
        (["missing.py"], "no script 'missing.py'"),
        (["--html", "train.py", "train.py"], "there already"),
    ]:
        status, out, err = run_metafx(*arguments)
        assert (status, out) == (2, "") and cause in err


def test_another_pytorch_is_an_import_error_that_says_what_to_do():
    program = "import torch; torch.__version__ = '9.1.0'; import metafx"
    error = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False).stderr
    assert "ImportError: metafx was built for PyTorch" in error and "9.1.0" in error and "--force-reinstall" in error
