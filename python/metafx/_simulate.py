"""A whole job, unmodified, on tensors without data."""

import gc
from contextlib import ExitStack
from types import TracebackType
from typing import Any

import torch
from torch import nn
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler
from torch.optim.optimizer import register_optimizer_step_post_hook, register_optimizer_step_pre_hook
from typing_extensions import Unpack

from . import _compile, _core, _cuda, _distributed, _libraries, _loaders, _tensors, _triton
from ._checkpoints import Checkpoints
from ._modules import ModuleTracker
from ._options import ClusterOptions, DeviceLike, cluster_for, device_for
from ._report import Report
from ._run import Run
from ._snapshot import Snapshot

_STATEFUL = (nn.Module, nn.Parameter, Optimizer, LRScheduler, torch.amp.GradScaler)


class _EnoughSteps(BaseException):
    """Leaves the program's loop. It is no `Exception`, so that the program does not catch it."""


class Simulation:
    """Inside its `with` block, any PyTorch code runs without data on a modelled device. See `simulate`."""

    def __init__(
        self,
        device: DeviceLike = "cpu",
        steps: int | None = None,
        ranks: int | None = None,
        **cluster: Unpack[ClusterOptions],
    ) -> None:
        if ranks is not None and (type(ranks) is not int or ranks < 1):
            raise ValueError(f"a job cannot have {ranks!r} ranks")
        if steps is not None and steps < 1:
            raise ValueError(f"a simulation cannot stop after {steps} steps")
        self._device = device_for(device)
        self._steps = steps
        self._ranks = ranks
        self._cluster = cluster_for(self._device, cluster)
        self._run: Run | None = None
        self._last: _core.Report | None = None
        # An optimizer may call the step of another.
        self._updating: list[int] = []

    def __enter__(self) -> "Simulation":
        with ExitStack() as stack:
            run = stack.enter_context(Run(self._device, self._ranks, self._cluster))
            run.callback(Snapshot(found for found in gc.get_objects() if issubclass(type(found), _STATEFUL)).restore)
            run.start()
            for part in (_libraries, _cuda, _tensors, _compile, _triton, _loaders, _distributed):
                part.install(run)
            ModuleTracker(run, on_forward=Checkpoints(run).note_model_ran)
            self._watch_optimizers(run)
            hook = register_module_parameter_registration_hook(
                lambda module, name, weight: run.core.forget_values(weight) if run.is_here() else None
            )
            run.callback(hook.remove)
            self._run, self._stack = run, stack.pop_all()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        run, self._run = self._run, None
        assert run is not None
        with self._stack:
            self._last = run.core.last_step()
        return isinstance(error, _EnoughSteps)

    def profile(self) -> Report:
        """The `Report` of the last whole step, inside the block or after it.

        A step runs from one update of the optimizer to the next. In serving it is the last request.
        """
        last = self._last if self._run is None else self._run.core.last_step()
        if last is None:
            raise _core.Error("the simulation has run nothing on the device")
        return Report(last)

    def _watch_optimizers(self, run: Run) -> None:
        def before(optimizer: Optimizer, args: Any, kwargs: Any) -> None:
            if run.is_here():
                self._updating.append(id(optimizer))
                run.core.begin_update()

        def after(optimizer: Optimizer, args: Any, kwargs: Any) -> None:
            if not run.is_here() or id(optimizer) not in self._updating:
                return
            del self._updating[len(self._updating) - 1 - self._updating[::-1].index(id(optimizer)) :]
            if not self._updating:
                run.core.end_update(optimizer, type(optimizer).__name__)
                if self._steps is not None and run.core.steps() >= self._steps:
                    raise _EnoughSteps

        self._updating.clear()
        run.callback(register_optimizer_step_pre_hook(before).remove)
        run.callback(register_optimizer_step_post_hook(after).remove)


def simulate(
    device: DeviceLike = "cpu", *, steps: int | None = None, ranks: int | None = None, **cluster: Unpack[ClusterOptions]
) -> Simulation:
    """Gives a `Simulation`: a context in which a training loop or `generate` runs unmodified, without data.

    Real models and files are left as they were.

    Args:
        device: The modelled device, as in `Options`.
        steps: The block ends after so many steps of the optimizer. By default it runs to its end.
        ranks: The program is the first of so many ranks under torchrun.
        cluster: The `ClusterOptions` of those ranks.
    """
    return Simulation(device, steps, ranks, **cluster)
