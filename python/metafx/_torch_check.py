"""It is imported before the extension, which would crash or fail to link with another PyTorch than its own."""

import torch

from ._built_for import TORCH_VERSION

if str(torch.__version__) != TORCH_VERSION:
    raise ImportError(
        f"metafx was built for PyTorch {TORCH_VERSION}, and this is {torch.__version__}. Build it again: repeat its "
        "`pip install` command with --force-reinstall --no-deps --no-cache-dir."
    )
