"""The peaks and recomputed FLOPs of PyTorch's own tools, for one eager step on fake CPU tensors."""

import bisect
import copy
import functools
import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch._functorch import config
from torch._functorch.aot_autograd import aot_function
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

PARTITIONER_STEPS = 20


@dataclass
class Trade:
    peak_bytes: int
    recompute_flops: int


def product_flops(op: str, args: Any, result: Any) -> int:
    """Only of the kernels that a forward can have. The products of backward are the same in every run."""
    if op in ("mm", "bmm", "addmm"):
        return int(2 * result.numel() * args[-1].shape[-2])
    if op == "convolution":
        return int(2 * result.numel() * args[1][0].numel())
    if op == "_scaled_dot_product_flash_attention_for_cpu":
        return int(4 * args[0].numel() * args[1].shape[-2])
    return 0


class Watch(TorchDispatchMode):
    def __init__(self, resident: Iterable[torch.Tensor]) -> None:
        super().__init__()
        self.alive: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()
        self.bytes = self.peak_bytes = self.flops = 0
        self.note(resident)

    def note(self, values: Iterable[Any]) -> None:
        for value in values:
            if isinstance(value, torch.Tensor) and (storage := value.untyped_storage()) not in self.alive:
                self.alive.add(storage)
                self.bytes += storage.nbytes()
                weakref.finalize(storage, self.forget, storage.nbytes())
        self.peak_bytes = max(self.peak_bytes, self.bytes)

    def forget(self, size: int) -> None:
        self.bytes -= size

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        self.flops += product_flops(func.overloadpacket.__name__, args, result)
        self.note(tree_leaves(result))
        return result


def fake_copy(mode: FakeTensorMode, module: torch.nn.Module) -> torch.nn.Module:
    state = [*module.parameters(), *module.buffers()]
    return copy.deepcopy(module, {id(tensor): mode.from_tensor(tensor) for tensor in state})


def watch_step(module: torch.nn.Module, forward: Callable[[torch.Tensor], torch.Tensor], x: torch.Tensor) -> Watch:
    module.zero_grad()
    watch = Watch([*module.parameters(), *module.buffers(), x])
    with watch:
        forward(x).sum().backward()
    return watch


def as_trades(watches: list[Watch]) -> list[Trade]:
    least = min(watch.flops for watch in watches)
    return [Trade(watch.peak_bytes, watch.flops - least) for watch in watches]


def checkpointed_blocks(module: torch.nn.Module, x: torch.Tensor, block_class: str) -> list[Trade]:
    """With the first n blocks each in a checkpoint, for every n."""
    with FakeTensorMode() as mode:
        module, x = fake_copy(mode, module), mode.from_tensor(x)
        watches = [watch_step(module, module, x)]
        for block in [inner for inner in module.modules() if type(inner).__name__ == block_class]:
            block.forward = functools.partial(in_checkpoint, block.forward)
            watches.append(watch_step(module, module, x))
    return as_trades(watches)


def in_checkpoint(forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    # A DenseNet goes on adding to the list that it passes.
    frozen = [list(arg) if isinstance(arg, list) else arg for arg in args]
    return checkpoint(forward, *frozen, use_reentrant=False, **kwargs)


def interpreted(gm: torch.fx.GraphModule, example_inputs: Any) -> Callable[[list[Any]], Any]:
    """Runs a graph so that each value, an input too, is freed after its last use."""

    def run(args: list[Any]) -> Any:
        return torch.fx.Interpreter(gm).boxed_run(args)

    run._boxed_call = True  # type: ignore[attr-defined]
    return run


def partitioned(module: torch.nn.Module, x: torch.Tensor, budgets: list[int]) -> list[Trade]:
    """For the values of `activation_memory_budget` that a bisection for each of `budgets` tries."""
    watches: dict[int, Watch] = {}
    with FakeTensorMode() as mode:
        module, x = fake_copy(mode, module), mode.from_tensor(x)
        state: tuple[Any, Any] = (dict(module.named_parameters()), dict(module.named_buffers()))

        # The partitioner would run a batch norm again on statistics that have been updated since.
        def forward(parameters: dict[str, torch.Tensor], buffers: dict[str, torch.Tensor], given: torch.Tensor) -> Any:
            copies = {name: buffer.clone() for name, buffer in buffers.items()}
            return torch.func.functional_call(module, (parameters, copies), given)

        def peak_bytes(step: int) -> int:
            if step not in watches:
                with config.patch(activation_memory_budget=step / PARTITIONER_STEPS):
                    traced = aot_function(forward, interpreted, partition_fn=min_cut_rematerialization_partition)
                    traced(*state, x).sum().backward()
                watches[step] = watch_step(module, functools.partial(traced, *state), x)
            return watches[step].peak_bytes

        peak_bytes(PARTITIONER_STEPS)
        for budget in budgets:
            bisect.bisect_right(range(PARTITIONER_STEPS + 1), budget, key=peak_bytes)
    return as_trades(list(watches.values()))
