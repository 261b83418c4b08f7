"""Tells the simulation which module is running."""

import gc
import weakref
from collections.abc import Callable, Iterable
from typing import Any

from torch import nn
from torch.nn.parameter import is_lazy

from . import _core
from ._run import Run
from ._subclasses import plain_tensors
from ._trees import Named, inputs_in, outputs_in


def _joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix and name else prefix or name


class ModuleTracker:
    """The first model that runs is the report's root, and any other is named after its class."""

    def __init__(self, run: Run, on_forward: Callable[[], None] | None = None) -> None:
        """With `on_forward`, the program has a loop of its own, whose calls of models are reported too."""
        self._run = run
        self._on_forward = on_forward
        # By id, since a module may not be hashable.
        self._paths: dict[int, tuple[weakref.ref[nn.Module], str, weakref.ref[nn.Module]]] = {}
        self._prefixes: dict[str, weakref.ref[nn.Module]] = {}
        run.replaces(nn.Module, "__call__")(self._call)

    def inventory(self, models: Iterable[nn.Module], inputs: Named) -> _core.Inventory:
        modules: list[tuple[str, str]] = []
        parameters: Named = []
        buffers: Named = []
        seen: set[int] = set()
        trained_parts: set[str] = set()
        for model in models:
            for path, module in model.named_modules(prefix=self._prefix_for(model)):
                self._paths[id(module)] = weakref.ref(module), path, weakref.ref(model)
                modules.append((path, getattr(module, "original_name", type(module).__name__)))
                for state, members in ((parameters, module._parameters), (buffers, module._buffers)):
                    for name, tensor in members.items():
                        if tensor is not None and id(tensor) not in seen and not is_lazy(tensor):
                            seen.add(id(tensor))
                            parts = list(plain_tensors(_joined(path, name), tensor))
                            state += parts
                            if tensor.requires_grad:
                                trained_parts.update(name for name, part in parts if part is not tensor)
        return _core.Inventory(modules, parameters, buffers, inputs, trained_parts)

    def _prefix_for(self, model: nn.Module) -> str:
        """A model takes the place of one that is gone, or that has become a part of it."""
        for prefix, known in self._prefixes.items():
            if known() is model:
                return prefix
        members = {id(module) for module in model.modules()}
        free = [prefix for prefix, known in self._prefixes.items() if known() is None or id(known()) in members]
        name = type(model).__name__
        names = ["", name, *(f"{name}_{number}" for number in range(2, len(self._prefixes) + 2))]
        prefix = free[0] if free else next(name for name in names if name not in self._prefixes)
        self._prefixes[prefix] = weakref.ref(model)
        return prefix

    def _path_of(self, module: nn.Module) -> str | None:
        known = self._paths.get(id(module))
        return known[1] if known is not None and known[0]() is module else None

    def _model_of(self, module: nn.Module) -> nn.Module:
        """The outermost module that holds it. A program may call only a part of its model, or `forward` itself."""
        known = self._paths.get(id(module))
        if known is not None and known[0]() is module and (model := known[2]()) is not None:
            return model
        everything = [found for found in gc.get_objects() if issubclass(type(found), nn.Module)]
        parents = {id(child): parent for parent in everything for child in vars(parent).get("_modules", {}).values()}
        while id(module) in parents and type(parents[id(module)]).__name__ != "OptimizedModule":
            module = parents.pop(id(module))
        return module

    def _call(self, original: Callable[..., Any], module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
        core = self._run.core
        if core.is_paused():
            return original(module, *args, **kwargs)
        is_model = False
        if self._on_forward is not None and not core.is_in_model():
            # A loss or a transform has no weights, and a compiled module only passes the call on.
            if next(module.parameters(), None) is None or type(module).__name__ == "OptimizedModule":
                return original(module, *args, **kwargs)
            is_model = True
            self._on_forward()
            model = self._model_of(module)
            core.begin_forward(module, self.inventory([model], inputs_in(module.forward, args, kwargs)))
        core.enter_module(self._path_of(module))
        try:
            result = original(module, *args, **kwargs)
        finally:
            core.leave_module()
        if is_model:
            core.end_forward(outputs_in(result))
        return result
