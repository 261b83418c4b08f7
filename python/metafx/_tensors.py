"""The ways in which Python reaches a tensor without the dispatcher."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from . import _core, _subclasses
from ._run import Run

# No process has memory there.
_UNMAPPED = 2**62
_ADDRESSES_OF_A_STORAGE = 2**40


def bytes_of(storage: torch.UntypedStorage) -> Tensor:
    return torch.empty(0, dtype=torch.uint8, device="cpu").set_(storage)


def install(run: Run) -> None:
    _subclasses.install(run)

    def read(original: Callable[..., Any], tensor: Tensor, *args: Any, **kwargs: Any) -> Any:
        tensor.detach()  # any call makes a real tensor one of the simulation's
        if not _core.is_simulated(tensor):
            return original(tensor, *args, **kwargs)
        values = run.core.readable(tensor)
        with run.paused():
            return original(values.clone() if _core.lacks_values(tensor) else values, *args, **kwargs)

    run.replaces(Tensor, "numpy")(read)
    run.replaces(Tensor, "tolist")(read)

    # These two go by the tensor's dispatch key, and would not know ours.
    def make_like(original: Callable[..., Tensor], tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if not _core.is_simulated(tensor):
            return original(tensor, *args, **kwargs)
        options: dict[str, Any] = {"dtype": tensor.dtype, "device": tensor.device}
        kwargs = options | {name: value for name, value in kwargs.items() if value is not None}
        if original.__name__ == "new" and args and isinstance(args[0], Tensor):
            return args[0].view_as(args[0])
        if original.__name__ == "new" and all(isinstance(size, (int, torch.Size)) for size in args):
            return torch.empty(*args or (0,), **kwargs)
        return torch.tensor(*args, **kwargs)

    run.replaces(Tensor, "new")(make_like)
    run.replaces(Tensor, "new_tensor")(make_like)

    # It draws until every element is within its bounds.
    @run.replaces(torch.nn.init, "_no_grad_trunc_normal_")
    def draw_once(original: Callable[..., Tensor], tensor: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if not _core.lacks_values(tensor.detach()):
            return original(tensor, *args, **kwargs)
        return torch.nn.init.normal_(tensor)

    # Higher-order operators are dispatched in Python, which has no kernels for our keys either.
    @run.replaces(torch._ops, "_compute_keyset")
    def keys_of(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return _subclasses.without_hook_keys(original(*args, **kwargs))

    @run.replaces(Tensor, "__repr__")
    def describe(original: Callable[..., str], tensor: Tensor, **kwargs: Any) -> str:
        if _core.lacks_values(tensor):
            return f"tensor(..., device='{tensor.device}', size={tuple(tensor.shape)}, dtype={tensor.dtype})"
        return str(read(original, tensor, **kwargs))

    # Libraries tell tied weights by their addresses.
    addresses: dict[int, int] = {}

    @run.replaces(torch.UntypedStorage, "data_ptr")
    def address_of_storage(original: Callable[..., int], storage: torch.UntypedStorage) -> int:
        try:
            return original(storage)
        except RuntimeError:
            return addresses.setdefault(storage._cdata, _UNMAPPED + len(addresses) * _ADDRESSES_OF_A_STORAGE)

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
