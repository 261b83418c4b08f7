"""Finds the tensors in what a model is given and returns."""

import dataclasses
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any

from torch import Tensor, nn

Named = list[tuple[str, Tensor]]


def _parts(value: Any, opens_objects: bool) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, Mapping):
        yield from value.items()
    elif isinstance(value, (list, tuple)):
        yield from enumerate(value)
    elif isinstance(value, (type, ModuleType, nn.Module)):
        return
    elif dataclasses.is_dataclass(value):
        yield from ((field.name, getattr(value, field.name, None)) for field in dataclasses.fields(value))
    elif opens_objects:
        yield from getattr(value, "__dict__", {}).items()


def _walk(name: str, value: Any, opens_objects: bool, depth: int) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield name, value
    elif depth > 0:
        for key, part in _parts(value, opens_objects):
            yield from _walk(f"{name}.{key}", part, opens_objects, depth - 1)


def outputs_in(result: Any) -> list[Tensor]:
    """An object beside tensors, such as a cache, is no output. One that is returned alone holds them."""
    found = list(_walk("", result, False, 8)) or list(_walk("", result, True, 4))
    return [tensor for _, tensor in found]


def inputs_in(function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> Named:
    """Each once, under the name of its parameter."""
    try:
        formals = list(inspect.signature(function).parameters.values())
    except ValueError:
        formals = []
    names = [formal.name for formal in formals if formal.kind in (formal.POSITIONAL_ONLY, formal.POSITIONAL_OR_KEYWORD)]
    names += [f"input_{position}" if position else "input" for position in range(len(names), len(args))]
    found: dict[int, tuple[str, Tensor]] = {}
    for name, value in [*zip(names, args, strict=False), *kwargs.items()]:
        for path, tensor in _walk(name, value, True, 4):
            found.setdefault(id(tensor), (path, tensor))
    return list(found.values())
