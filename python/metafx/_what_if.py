"""Changes to a model that are tried on its recorded calls, and advice on which to make."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from torch import nn
from typing_extensions import Unpack

from . import _core
from ._options import Options, budget_bytes, step_options
from ._profile import Program
from ._report import Report, Table
from ._resizing import resized

Modules = str | type[nn.Module] | Iterable[str | type[nn.Module]]


def _names(modules: Modules) -> list[str]:
    if isinstance(modules, (str, type)):
        modules = [modules]
    return [module if isinstance(module, str) else module.__name__ for module in modules]


@dataclass(frozen=True, kw_only=True)
class WhatIf:
    """Changes to try on a model, which stays as it is.

    Modules are given by a class, its name or the end of a path, or by several of those. In a path, `*` is any one part
    and `0..15` a range of numbers.

    Attributes:
        checkpoint: The modules that run again in backward.
        freeze: The modules whose parameters get no gradient.
        lora: The rank of the adapters that linear layers get. All else is frozen.
        lora_modules: The modules whose linear layers get them. By default, all but the last projection do.
        weights: `"bf16"`, `"8bit"` or `"4bit"`. With the last two, linear layers are stored so and frozen.
        loss_chunks: The last projection and cross-entropy take the rows in so many checkpointed chunks.
        causal: Attention with a square mask becomes causal.
        kv_cache: The step decodes one token for each row, and attention reads a full cache of so many.
    """

    checkpoint: Modules = ()
    freeze: Modules = ()
    lora: int | None = None
    lora_modules: Modules = ()
    weights: str | None = None
    loss_chunks: int | None = None
    causal: bool = False
    kv_cache: int | None = None

    def _for_core(self) -> _core.WhatIf:
        if self.lora is None and _names(self.lora_modules):
            raise ValueError("lora_modules needs a rank: give lora too")
        checkpoint, freeze, adapted = map(_names, (self.checkpoint, self.freeze, self.lora_modules))
        weights = None if self.weights is None else str(self.weights)
        return _core.WhatIf(
            checkpoint, freeze, self.lora, adapted, weights, self.loss_chunks, self.causal, self.kv_cache
        )


def _options_for_a_graph(options: Options) -> _core.StepOptions:
    if callable(options.get("loss")):
        raise TypeError("the loss must be 'sum' or 'cross-entropy' here: let the model return one of its own")
    return step_options(options)


def what_if(
    model: nn.Module,
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    changes: WhatIf,
    **options: Unpack[Options],
) -> Report:
    """The `Report` that a step of `model(*args, **kwargs)` would have after some changes.

    Args:
        model: The module, as for `profile`.
        args: Its positional arguments as a tuple or a list, or the only one.
        kwargs: Its keyword arguments.
        changes: What to change. A change that finds nothing to change is an `Error`.
        options: The `Options` of the step. The loss cannot be a function here.
    """
    step = _options_for_a_graph(options)
    return Report(_core.what_if(Program(model, args, kwargs, None).capture, step, changes._for_core()))


def advise(
    model: nn.Module,
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    changes: WhatIf | None = None,
    **options: Unpack[Options],
) -> Table:
    """Simulates each change that could lower the peak of a step of `model(*args, **kwargs)`.

    Args:
        model: The module, as for `profile`.
        args: Its positional arguments as a tuple or a list, or the only one.
        kwargs: Its keyword arguments.
        changes: Changes that every row has as well.
        options: The `Options` of the step. The loss cannot be a function here.

    Returns:
        The step as it is under `unchanged`, and under `suggestions` each change that helps, with its peak and time.
    """
    step = _options_for_a_graph(options)
    return Table(*_core.advise(Program(model, args, kwargs, None).capture, step, (changes or WhatIf())._for_core()))


def limits(
    model: nn.Module,
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
    *,
    of: Literal["batch", "length"] = "batch",
    budget: int | float | str | None = None,
    changes: WhatIf | None = None,
    **options: Unpack[Options],
) -> Table:
    """Finds the largest batch or length of `model(*args, **kwargs)` within a budget, and the fastest batch.

    Args:
        model: The module, as for `profile`.
        args: Its positional arguments as a tuple or a list, or the only one.
        kwargs: Its keyword arguments.
        of: The size to vary. The batch is the first dimension of the inputs, and the length is the second.
        budget: Bytes, or a text such as `"24GB"`. By default it is the device's memory.
        changes: Changes to make first.
        options: The `Options` of the step. The loss cannot be a function here.

    Returns:
        The largest size with recomputation under `max_batch` or `max_length`, and without it under
        `unplanned_max_batch` or `unplanned_max_length`. A batch also has `fastest_batch`.

    Raises:
        BudgetError: No size fits.
    """
    if of not in ("batch", "length"):
        raise ValueError(f"limits are of 'batch' or of 'length', not of {of!r}")
    step = _options_for_a_graph(options)

    def capture(size: int, plain: _core.StepOptions) -> _core.Step:
        its_args, its_kwargs = resized((args, dict(kwargs or {})), int(of == "length"), size)
        return Program(model, its_args, its_kwargs, None).capture(plain)

    changed = (changes or WhatIf())._for_core()
    return Table(*_core.limits(capture, step, changed, budget_bytes(budget, step), of == "length"))
