"""Calibrates this CPU, and compares the predicted time of each model's step with that of real ones.

    python bench/cpu_accuracy.py build/metafx resnet50 gpt2 MODEL.pt2 ...

A shared machine's speed drifts, so all of that is done in several rounds, and a model's error is that of the medians.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

ROUNDS = 3


def main() -> None:
    command, *models = sys.argv[1:]
    runs = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        device = str(Path(folder, "cpu.json"))
        for _ in range(ROUNDS):
            subprocess.run([command, "calibrate", "--output", device], check=True)
            for model in models:
                call = [command, "run", model, "--device", device, "--json"]
                # One that does not fit this machine says so itself.
                if printed := subprocess.run(call, stdout=subprocess.PIPE, check=False).stdout:
                    runs[model].append(json.loads(printed))
    errors = []
    for model, rounds in runs.items():
        predicted, measured = ([run[key] for run in rounds] for key in ("predicted_seconds", "seconds"))
        errors.append(statistics.median(predicted) / statistics.median(measured) - 1)
        print(f"{Path(model).name}: {min(measured):.3f} to {max(measured):.3f} s measured, error {errors[-1]:+.1%}")
    sizes = [abs(error) for error in errors]
    print(f"median {statistics.median(sizes):.1%}, worst {max(sizes):.1%} of {len(sizes)}")


if __name__ == "__main__":
    main()
