"""What to recompute so that a step fits, and how an unmodified module comes to do that."""

import os
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint
from typing_extensions import Unpack

from . import _core
from ._options import Options, budget_bytes, step_options
from ._profile import Program
from ._report import Report, framed

Module = TypeVar("Module", bound=nn.Module)


class _PlannedForward:
    """It stands in the module's own attributes, and so is copied and pickled with it."""

    def __init__(self, module: nn.Module, dropped: _core.DroppedKernels) -> None:
        self.module = module
        self.dropped = dropped
        self.own_forward: Callable[..., Any] | None = vars(module).get("forward")

    @property
    def __wrapped__(self) -> Callable[..., Any]:
        return self.own_forward or type(self.module).forward.__get__(self.module)

    @property
    def __func__(self) -> Callable[..., Any]:
        """Accelerate takes the forward that it wraps for a method."""
        return lambda module, *args, **kwargs: self(*args, **kwargs)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not torch.is_grad_enabled():
            return self.__wrapped__(*args, **kwargs)
        recomputer = _core.Recomputer(self.dropped, _weights(self.module, self.dropped))
        try:
            with torch.autograd.graph.saved_tensors_hooks(recomputer.pack, _core.SavedTensor.unpack):
                return self.__wrapped__(*args, **kwargs)
        finally:
            recomputer.close()


def _weights(module: nn.Module, dropped: _core.DroppedKernels) -> list[torch.Tensor]:
    own = dict(module.named_parameters(remove_duplicate=False))
    if missing := [path for path in dropped.weights if path not in own]:
        raise _core.Error(f"the plan is for another model: this one has no parameter {missing[0]}")
    return [own[path] for path in dropped.weights]


def _remove(module: nn.Module) -> None:
    planned = vars(module).get("forward")
    if isinstance(planned, _PlannedForward):
        del module.forward
        if planned.own_forward is not None:
            module.forward = planned.own_forward


def _apply(module: nn.Module, dropped: _core.DroppedKernels) -> None:
    _weights(module, dropped)
    _remove(module)
    if len(dropped) > 0:
        module.forward = _PlannedForward(module, dropped)


def _wrap_in_checkpoint(module: nn.Module) -> None:
    forward = module.forward
    module.forward = lambda *args, **kwargs: checkpoint(forward, *args, use_reentrant=False, **kwargs)


class Plan:
    """What to recompute so that one step fits a budget, as `plan` returns it. Print it, or let a notebook show it."""

    def __init__(self, made: _core.Plan) -> None:
        self._plan = made

    @property
    def peak_bytes(self) -> int:
        """The most storage alive between two kernels, under the plan."""
        return self._plan.peak_bytes

    @property
    def unplanned_peak_bytes(self) -> int:
        """The most storage alive between two kernels, without the plan."""
        return self._plan.unplanned_peak_bytes

    @property
    def checkpoint_modules(self) -> list[str] | None:
        """The paths of the modules to wrap in `torch.utils.checkpoint` instead of `apply`. None if that cannot fit."""
        return self._plan.checkpoint_modules

    def profile(self) -> Report:
        """The `Report` of the step under the plan."""
        return Report(self._plan.report)

    def apply(self, model: Module) -> Module:
        """Makes `model` follow the plan from now on, and returns it. Its gradients stay the same.

        It takes inputs of any size, and those up to the planned ones keep the budget.
        """
        _apply(getattr(model, "_orig_mod", model), self._plan.dropped)
        return model

    @staticmethod
    def remove(model: Module) -> Module:
        """Takes a plan off `model` again, and returns the model."""
        _remove(getattr(model, "_orig_mod", model))
        return model

    def to_html(self, file: str | os.PathLike[str]) -> None:
        """Writes to `file` a page with the memory of the step, without the plan and with it."""
        self._plan.save_html(os.path.expanduser(file))

    def __repr__(self) -> str:
        return self._plan.text().rstrip("\n")

    def _repr_html_(self) -> str:
        return framed(self._plan.html())


def plan(
    model: nn.Module,
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    budget: int | float | str | None = None,
    **options: Unpack[Options],
) -> Plan:
    """Gives the `Plan` of what a step of `model(*args, **kwargs)` is to recompute, so as to fit a budget.

    Args:
        model: The module, as for `profile`.
        args: Its positional arguments as a tuple or a list, or the only one.
        kwargs: Its keyword arguments.
        budget: Bytes, or a text such as `"24GB"`. By default it is the device's memory.
        options: The `Options` of the step.

    Raises:
        BudgetError: No plan fits. It tells the smallest budget that would do.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"a plan is for a module, and the model is a {type(model).__name__}")
    step = step_options(options)
    most_bytes = budget_bytes(budget, step)
    program = Program(model, args, kwargs, options.get("loss"))
    root: nn.Module = getattr(model, "_orig_mod", model)

    def capture(step: _core.StepOptions, dropped: _core.DroppedKernels, wrapped: list[str]) -> _core.Step | None:
        def change() -> None:
            _apply(root, dropped)
            for path in wrapped:
                _wrap_in_checkpoint(root.get_submodule(path))

        try:
            return program.capture(step, change)
        except RuntimeError:
            # A module that fills a cache, or overwrites its input, cannot run twice.
            if wrapped:
                return None
            raise

    return Plan(_core.plan(capture, step, most_bytes))
