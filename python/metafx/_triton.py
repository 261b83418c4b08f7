"""A Triton kernel only writes to tensors that its caller has made, so a program needs the same memory without it."""

import functools
import importlib.util
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from . import _core
from ._run import Run


@functools.cache
def _operator(name: str) -> Callable[[list[Tensor]], Tensor]:
    """It stands for a kernel in the report, as one of unknown cost."""
    qualified = f"triton_kernel::{name}"
    torch.library.define(qualified, "(Tensor[] tensors) -> Tensor")
    torch.library.register_fake(qualified, lambda tensors: torch.empty(0, device="meta"))
    operator: Callable[[list[Tensor]], Tensor] = getattr(torch.ops.triton_kernel, name)
    return operator


def install(run: Run, *, is_rewritten: bool = False) -> None:
    """With `is_rewritten` a kernel is refused, as nothing tells which of its tensors it writes."""
    if importlib.util.find_spec("triton") is None:
        return
    from triton.runtime import Autotuner, JITFunction

    @run.replaces(JITFunction, "run")
    def launch(original: object, kernel: Any, /, *args: Any, **kwargs: Any) -> None:
        if is_rewritten:
            raise _core.Error(
                f"the model launches the Triton kernel {kernel.__name__}, which can be profiled and simulated, but not "
                "planned or changed: wrap it in torch.library.custom_op"
            )
        # A tensor descriptor has its tensor as `base`.
        given = (getattr(leaf, "base", leaf) for leaf in tree_leaves((args, kwargs)))
        tensors = [tensor.detach() for tensor in given if isinstance(tensor, Tensor)]
        for tensor in tensors:
            run.core.forget_values(tensor)
        _operator(kernel.__name__)(tensors)

    @run.replaces(Autotuner, "run")
    def launch_untuned(original: object, tuner: Any, /, *args: Any, **kwargs: Any) -> None:
        tuner.fn.run(*args, **kwargs, **tuner.configs[0].all_kwargs())
