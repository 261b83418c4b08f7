#!/usr/bin/env python3
"""Does all that needs a GPU, against this Python's PyTorch: `gpu_check.py KIT BUILD [FILE.pt2...]`.

It leaves gpu-check.md and gpu-check.json in BUILD. It fails if a test does, an aim is missed or there is no GPU.
"""

import importlib.util
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
STEPS = [
    "resnet50 --batch 32",
    "resnet50 --batch 64 --autocast fp16 --optimizer momentum --loss cross-entropy",
    "resnet50 --batch 64 --autocast bf16",
    "resnet50 --batch 64 --inference",
    "gpt2 --input input_ids=8,1024",
    "gpt2 --input input_ids=8,1024 --autocast bf16 --optimizer adamw --loss cross-entropy",
    "llama2-7b --batch 2",
]
# The most by which a prediction may be off.
AIMS = {"allocated_bytes": 0.02, "reserved_bytes": 0.05}
COLUMNS = ["Step", "Kernels", "Saved", "Allocated", "Reserved", "Time", "Ops that differ"]
# No further model is started after this, so that the whole takes under ten minutes.
LAST_START_S = 480


def build(kit: Path, folder: Path) -> None:
    torch = importlib.util.find_spec("torch")
    if torch is None or torch.origin is None:
        sys.exit(f"gpu-check: {sys.executable} has no PyTorch")
    if not (folder / "build.ninja").exists():
        options = [f"-Dkit={kit}", f"-Dlibtorch_root={Path(torch.origin).parent}", "-Dcuda=enabled", "-Dtests=enabled"]
        subprocess.run(["meson", "setup", folder, ROOT, *options], check=True)
    subprocess.run(
        ["ninja", "-C", folder, f"-j{os.cpu_count()}", "metafx", "cuda-tests", "libtorch-tests", "rules-tests"],
        check=True,
    )


def run_step(folder: Path, arguments: list[str]) -> dict[str, Any]:
    command = [str(folder / "metafx"), "run", *arguments, "--device", "cuda", "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return json.loads(done.stdout) if done.returncode == 0 else {"error": done.stderr.strip()}


def error_of(figures: dict[str, Any], key: str) -> float:
    return float(figures[f"predicted_{key}"] / figures[key] - 1) if figures[key] else 0.0


def cells_of(run: dict[str, Any]) -> list[str]:
    """Each has the measured figure and then the predicted one."""
    if "error" in run or run["predicted_kernels"] is None:
        return [*["-"] * (len(COLUMNS) - 2), run.get("error", "no prediction")]
    memory = run["memory"]
    sizes = [f"{memory[key] / 1e6:.0f} MB, {error_of(memory, key):+.1%}" for key in ["saved_bytes", *AIMS]]
    differing = [*(f"+{op}" for op in run["unpredicted_ops"]), *(f"-{op}" for op in run["missing_ops"])]
    seconds = f"{run['seconds'] * 1e3:.1f} ms, predicted {run['predicted_seconds'] * 1e3:.1f} ms"
    return [f"{run['kernels']}, {run['predicted_kernels']}", *sizes, seconds, " ".join(differing)]


def meets_aims(run: dict[str, Any]) -> bool:
    if "error" in run:
        return "out of memory" in run["error"]
    return run["predicted_kernels"] is None or all(
        abs(error_of(run["memory"], key)) <= aim for key, aim in AIMS.items()
    )


def table_of(runs: dict[str, dict[str, Any]]) -> str:
    rows = [COLUMNS, ["---"] * len(COLUMNS), *([step, *cells_of(run)] for step, run in runs.items())]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def main() -> int:
    start = time.monotonic()
    kit, folder = Path(sys.argv[1]).resolve(), Path(sys.argv[2]).resolve()
    if not kit.is_dir():
        sys.exit(f"gpu-check: {kit} is missing: run ./dev gpu-kit on a machine that is online, and bring it along")
    build(kit, folder)
    tests = subprocess.run([sys.executable, ROOT / "tests/run.py", folder, "cuda", "libtorch", "rules"], check=False)
    runs: dict[str, dict[str, Any]] = {}
    for arguments in [*(step.split() for step in STEPS), *([file] for file in sys.argv[3:])]:
        is_late = bool(runs) and time.monotonic() - start > LAST_START_S
        run = {"error": "there was no time left"} if is_late else run_step(folder, arguments)
        if "nothing can run on CUDA" in run.get("error", ""):
            sys.exit(run["error"])
        runs[" ".join(arguments)] = run
        (folder / "gpu-check.json").write_text(json.dumps(runs, indent=1))
        (folder / "gpu-check.md").write_text(table_of(runs))
    print(table_of(runs))
    return int(tests.returncode != 0 or not all(map(meets_aims, runs.values())))


if __name__ == "__main__":
    sys.exit(main())
