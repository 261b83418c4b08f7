"""The ways in which Python reaches a tensor's data without the dispatcher."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from . import _core
from ._run import Run

# No process has memory there.
_UNMAPPED = 1 << 62


def bytes_of(storage: torch.UntypedStorage) -> Tensor:
    return torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage)


def install(run: Run) -> None:
    def read(original: Callable[..., Any], tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
        if not _core.is_simulated(tensor):
            return original(tensor, *args, **kwargs)
        values = run.core.readable(tensor)
        with run.paused():
            return original(values.clone() if _core.lacks_values(tensor) else values, *args, **kwargs)

    run.replaces(Tensor, "numpy")(read)
    run.replaces(Tensor, "tolist")(read)

    @run.replaces(Tensor, "__repr__")
    def describe(original: Callable[..., str], tensor: Tensor, **kwargs: Any) -> str:
        if _core.lacks_values(tensor):
            return f"tensor(..., device='{tensor.device}', size={tuple(tensor.shape)}, dtype={tensor.dtype})"
        return str(read(original, tensor, **kwargs))

    # Libraries tell tied weights by their addresses.
    @run.replaces(torch.UntypedStorage, "data_ptr")
    def address_of_storage(original: Callable[..., int], storage: torch.UntypedStorage) -> int:
        try:
            return original(storage)
        except RuntimeError:
            return _UNMAPPED + (storage._cdata >> 4 & (1 << 24) - 1 << 37)

    @run.replaces(Tensor, "data_ptr")
    def address(original: Callable[..., int], tensor: Tensor) -> int:
        if not _core.lacks_values(tensor):
            return original(tensor)
        return tensor.untyped_storage().data_ptr() + int(tensor.storage_offset()) * tensor.element_size()

    # `copy.deepcopy` of a buffer comes here.
    @run.replaces(torch.UntypedStorage, "clone")
    def clone(original: Callable[..., Any], storage: torch.UntypedStorage) -> Any:
        if run.core.is_paused() or storage.device.type == "meta":
            return original(storage)
        return bytes_of(storage).clone().untyped_storage()
