"""One step of a model, with its own forward and autograd, on tensors without data."""

import functools
import gc
import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy
from typing_extensions import Unpack

from . import _compile, _core, _cuda, _tensors, _triton
from ._modules import ModuleTracker
from ._options import Options, step_options
from ._report import Report
from ._run import Run
from ._snapshot import Snapshot
from ._trees import inputs_in, outputs_in


def _modules_behind(function: Any) -> list[nn.Module]:
    """The models that a callable is, belongs to or refers to."""
    if isinstance(function, nn.Module):
        return [getattr(function, "_orig_mod", function)]
    if isinstance(function, functools.partial):
        near = [*_modules_behind(function.func), *function.args, *function.keywords.values()]
    elif inspect.ismethod(function):
        owner = function.__self__
        near = [owner] if isinstance(owner, nn.Module) else list(getattr(owner, "__dict__", {}).values())
    elif inspect.isfunction(function):
        variables = inspect.getclosurevars(inspect.unwrap(function))
        near = [*variables.nonlocals.values(), *variables.globals.values()]
    else:
        near = list(getattr(function, "__dict__", {}).values())
    return [module for value in near if isinstance(value, nn.Module) for module in _modules_behind(value)]


def _outermost(modules: list[nn.Module]) -> list[nn.Module]:
    inner = {id(part) for module in modules for child in module.children() for part in child.modules()}
    return list({id(module): module for module in modules if id(module) not in inner}.values())


@contextmanager
def _without_collector() -> Iterator[None]:
    """It runs at no fixed time, and the figures must not depend on that."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class Program:
    """A model with its arguments and its loss, of which steps can be captured."""

    def __init__(self, model: Callable[..., Any], args: Any, kwargs: Mapping[str, Any] | None, loss: object) -> None:
        if not callable(model):
            raise TypeError(f"the model must be a module or a function, and is a {type(model).__name__}")
        self._model = model
        self._args = tuple(args) if type(args) in (tuple, list) else (args,)
        self._kwargs = dict(kwargs or {})
        self._loss = loss
        near = [*_modules_behind(model), *(value for value in self._args if isinstance(value, nn.Module))]
        beside_loss = _modules_behind(loss) if callable(loss) else []
        self._models = _outermost(near + [module for module in beside_loss if module.state_dict()])

    def capture(
        self, options: _core.StepOptions, changes: Callable[[], object] = lambda: None, *, is_rewritten: bool = True
    ) -> _core.Step:
        """`changes` may alter the model, which is put back afterwards in any case."""
        with _without_collector(), torch.inference_mode(False), Run(options.device) as run:
            run.callback(Snapshot([self._model, *self._models, self._args, self._kwargs, self._loss]).restore)
            run.start()
            for part in (_cuda, _tensors, _compile):
                part.install(run)
            _triton.install(run, is_rewritten=is_rewritten)
            self._declare(run, ModuleTracker(run))
            changes()
            results: list[Any] = []

            def forward() -> list[Tensor]:
                results[:] = [self._model(*self._args, **self._kwargs)]
                outputs = outputs_in(results[0])
                if not (callable(self._loss) or options.keep_outputs):
                    results.clear()
                return outputs

            def loss() -> Tensor:
                assert callable(self._loss)
                value = self._loss(results[0] if options.keep_outputs else results.pop())
                if not isinstance(value, Tensor):
                    raise TypeError(f"the loss must return a tensor, and returned {type(value).__name__}")
                return value

            return run.core.run_step(options, forward, loss)

    def _declare(self, run: Run, tracker: ModuleTracker) -> None:
        inputs = inputs_in(getattr(self._model, "forward", self._model), self._args, self._kwargs)
        run.core.declare(tracker.inventory(self._models, inputs), True)
        lazy = [
            weight for model in self._models for weight in (*model.parameters(), *model.buffers()) if is_lazy(weight)
        ]
        if lazy:
            run.core.declare(
                _core.Inventory([], [], [(str(i), weight) for i, weight in enumerate(lazy)], [], set()), True
            )
            with torch.no_grad():
                self._model(*self._args, **self._kwargs)
            run.core.declare(tracker.inventory(self._models, []), True)


def profile(
    model: Callable[..., Any], args: Any = (), kwargs: Mapping[str, Any] | None = None, **options: Unpack[Options]
) -> Report:
    """The shapes, FLOPs, memory and time of one step of `model(*args, **kwargs)`, as a `Report`.

    Args:
        model: A module, a method or a function. It may be on the CPU or the meta device, and is left as it was.
        args: Its positional arguments as a tuple or a list, or the only one.
        kwargs: Its keyword arguments.
        options: The `Options` of the step.
    """
    step = step_options(options)
    program = Program(model, args, kwargs, options.get("loss"))
    return Report(_core.profile(functools.partial(program.capture, is_rewritten=False), step))
