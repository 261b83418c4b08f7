"""Prints what the extension is built against, for Meson: on each line a name, a tab and a value."""

import importlib.metadata
import os
import subprocess
import sys
from pathlib import Path

DESCRIBE_TORCH = "import torch; print(torch.__version__); print(*torch.__path__)"


def users_torch() -> list[str]:
    """pip hides the user's packages from a build with these two variables, and it is their PyTorch that counts."""
    environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONNOUSERSITE")}
    for variables in (environment, os.environ):
        command = [sys.executable, "-c", DESCRIBE_TORCH]
        found = subprocess.run(command, env=variables, capture_output=True, text=True, check=False)
        if found.returncode == 0:
            return found.stdout.splitlines()[-2:]
    sys.exit(
        f"metafx is built against the PyTorch that you have, and {sys.executable} cannot import one. Install PyTorch "
        "first. With uv, also install meson-python, ninja and cmeel-boost, and pass --no-build-isolation."
    )


def main() -> None:
    version, package = users_torch()
    # conda keeps the headers and libraries at the top of the environment that holds the package.
    folders = (Path(package), *Path(package).parents)
    roots = [root for root in folders if (root / "include/torch/csrc/api/include/torch/torch.h").exists()]
    if not roots:
        sys.exit(f"metafx is built with PyTorch's C++ headers, and the PyTorch in {package} has none")
    print(f"torch_version\t{version}")
    print(f"torch_root\t{roots[0]}")
    for boost in importlib.metadata.distributions(name="cmeel-boost"):
        print(f"boost_include\t{boost.locate_file('cmeel.prefix/include')}")


if __name__ == "__main__":
    main()
