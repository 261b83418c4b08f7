"""The quickest way to train a module on so many GPUs."""

import sys
import time
from collections.abc import Mapping
from typing import Any, Literal

from torch import nn
from typing_extensions import Unpack

from . import _core
from ._options import ClusterOptions, Options, cluster_for, step_options
from ._profile import Program
from ._report import Table
from ._resizing import resized


class Search(Table):
    """The best layouts and why others lose, as `search` returns them. Print it."""

    @property
    def gpus(self) -> int:
        """The number of GPUs that was given, or else the fewest on which a layout fits."""
        return int(self.to_dict()["gpus"])

    @property
    def best(self) -> list[dict[str, Any]]:
        """The layouts that fit, the quickest first, each as in the command's JSON."""
        return list(self.to_dict()["best"])

    @property
    def code(self) -> str:
        """PyTorch's calls that give the model the best layout."""
        return str(self.to_dict()["code"])


class _Progress:
    def __init__(self) -> None:
        self._next = time.monotonic() + 2

    def __call__(self, gpus: int, bounded: int, simulated: int) -> None:
        if time.monotonic() >= self._next and sys.stderr is not None:
            print(
                f"metafx: searching for {gpus} GPUs: {bounded} setups bounded, {simulated} simulated", file=sys.stderr
            )
            self._next = time.monotonic() + 10


def search(
    model: nn.Module,
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    gpus: int | Literal["min"],
    global_batch: int,
    budget: int | float | str | None = None,
    offload: bool = True,
    count: int = 3,
    thorough: bool = False,
    cluster: ClusterOptions | None = None,
    **options: Unpack[Options],
) -> Search:
    """Finds the quickest layouts for training `model(*args, **kwargs)`, and returns them as a `Search`.

    Args:
        model: The module, as for `profile`. Its inputs may have any batch.
        args: Its positional arguments as a tuple or a list, or the only one.
        kwargs: Its keyword arguments.
        gpus: How many GPUs to use, or `"min"` for the fewest on which a layout fits.
        global_batch: The samples of one update, on all GPUs together.
        budget: What a step may take of each GPU, in bytes or as a text such as `"70GB"`. By default it is its memory.
        offload: Whether layouts may use the host's memory.
        count: How many layouts to give.
        thorough: The search does not stop early.
        cluster: The `ClusterOptions`, as a dict.
        options: The `Options` of the step. The optimizer is AdamW by default, and the loss cannot be a function.

    Raises:
        BudgetError: No layout fits.
    """
    if gpus != "min" and not isinstance(gpus, int):
        raise TypeError(f"gpus must be a whole number or 'min', not {gpus!r}")
    for name, number in (("global_batch", global_batch), ("count", count)):
        if not isinstance(number, int) or number < 1:
            raise ValueError(f"{name} must be a whole number of at least 1, not {number!r}")
    if callable(options.get("loss")):
        raise TypeError("a search takes 'sum' or 'cross-entropy' for the loss: let the model return one of its own")
    step = step_options({"optimizer": "adamw", **options})

    def capture(batch: int, plain: _core.StepOptions) -> _core.Step:
        its_args, its_kwargs = resized((args, dict(kwargs or {})), 0, batch)
        return Program(model, its_args, its_kwargs, None).capture(plain)

    if budget is not None:
        budget = _core.parse_bytes(budget) if isinstance(budget, str) else int(budget)
    nodes = cluster_for(step.device, cluster or {})
    wanted = None if gpus == "min" else gpus
    found = _core.search(capture, step, nodes, wanted, global_batch, budget, offload, count, thorough, _Progress())
    return Search(found.text(), found.json())
