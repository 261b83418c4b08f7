"""The options of a step and its device, as Python's callers write them."""

import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypedDict

import torch

from . import _core

DeviceLike = str | os.PathLike[str] | torch.device | Mapping[str, Any]


class Options(TypedDict, total=False):
    """What one step does, and where: the keywords of `profile` and of the functions like it. Each may be left out.

    Attributes:
        device: A name such as `"h100"`, or a description as a dict or a JSON file. By default it is `"cpu"`.
        inference: Runs only forward, without gradients.
        autocast: `"bf16"`, `"fp16"` or the dtype in which forward and the loss run.
        loss: `"sum"`, `"cross-entropy"`, or a function of the model's result. Without one the step takes the sum, and
            is captured with cross-entropy too if the output could be logits.
        keep_outputs: The outputs live until backward ends, as when a variable holds them.
        accumulation: The batches whose gradients are added up for one update. The step is the last of them.
        optimizer: `"sgd"`, `"momentum"`, `"adam"`, `"adamw"` or `"adamw-8bit"`, or a class of such a name. Its state is
            there from the start. Without one the step has no update.
        foreach: The optimizer runs each op on all tensors at once. As in `torch.optim`, that is the default on a GPU.
        fused: The update is one kernel with no temporaries.
        master_weights: The optimizer keeps a float32 copy of each 16-bit parameter.
        zero: The stage of ZeRO. 1 divides the optimizer's state among `ranks`, 2 also the gradients, and 3 also the
            parameters.
        ranks: The data-parallel ranks. `zero` and `ranks` need each other.
        eval_mode: A model whose dropout and batch norm are in evaluation mode is meant to train like that.
        tf32: A GPU may run float32 matrix products in TF32. By default that is as `torch.backends` has it.
        allocator: Settings such as `"expandable_segments:True"`. By default they are as `PYTORCH_CUDA_ALLOC_CONF` has
            them.
    """

    device: DeviceLike
    inference: bool
    autocast: str | torch.dtype | None
    loss: str | Callable[[Any], torch.Tensor] | None
    keep_outputs: bool
    accumulation: int
    optimizer: str | type[torch.optim.Optimizer] | None
    foreach: bool | None
    fused: bool
    master_weights: bool
    zero: int
    ranks: int
    eval_mode: bool
    tf32: bool | None
    allocator: str | None


class ClusterOptions(TypedDict, total=False):
    """How the nodes differ from those that the device is most often in.

    Attributes:
        gpus_per_node: The GPUs of one node.
        link: What each GPU sends within a node, such as `"200GB/s"`.
        network: Each GPU's share of the network, such as `"400Gb/s"`.
    """

    gpus_per_node: int | None
    link: str | None
    network: str | None


def cluster_for(device: _core.Device, options: ClusterOptions) -> _core.Cluster | None:
    if unknown := sorted(options.keys() - ClusterOptions.__annotations__.keys()):
        raise TypeError(
            f"there is no option {unknown[0]!r}: there are steps, ranks, {', '.join(ClusterOptions.__annotations__)}"
        )
    link, network = (None if rate is None else str(rate) for rate in (options.get("link"), options.get("network")))
    return _core.described_cluster(device, options.get("gpus_per_node"), link, network)


def device_for(given: DeviceLike) -> _core.Device:
    """One that ships, or that a mapping or a JSON file describes."""
    if isinstance(given, Mapping):
        return _core.Device.described(dict(given))
    if known := _core.Device.named(str(given)):
        return known
    file = Path(str(given)).expanduser()
    if not file.is_file():
        raise ValueError(f"device: {str(given)!r} is none of {', '.join(_core.Device.names())}, and no file")
    try:
        description = json.loads(file.read_bytes())
        if not isinstance(description, dict):
            raise ValueError("it is no JSON object")
        return _core.Device.described(description)
    except (ValueError, _core.Error) as error:
        raise ValueError(f"{file} describes no device: {error}") from None


def step_options(options: Options) -> _core.StepOptions:
    if unknown := sorted(options.keys() - Options.__annotations__.keys()):
        raise TypeError(f"there is no option {unknown[0]!r}: there are {', '.join(Options.__annotations__)}")
    for name in ("accumulation", "zero", "ranks"):
        if not isinstance(options.get(name, 0), int):
            raise TypeError(f"{name} must be a whole number, not {options.get(name)!r}")
    for name in ("inference", "keep_outputs", "foreach", "fused", "master_weights", "eval_mode", "tf32"):
        if options.get(name) not in (None, False, True):
            raise TypeError(f"{name} must be True or False, not {options.get(name)!r}")
    loss, autocast, optimizer = options.get("loss"), options.get("autocast"), options.get("optimizer")
    if isinstance(optimizer, torch.optim.Optimizer):
        raise TypeError("optimizer takes a name such as 'adamw'. To run your own, use metafx.simulate")
    return _core.StepOptions(
        device=device_for(options.get("device", "cpu")),
        inference=bool(options.get("inference")),
        autocast=str(autocast) if autocast else None,
        loss=None if loss is None or callable(loss) else str(loss),
        has_own_loss=callable(loss),
        keep_outputs=bool(options.get("keep_outputs")),
        accumulation=options.get("accumulation", 1),
        optimizer=optimizer.__name__ if isinstance(optimizer, type) else str(optimizer),
        foreach=options.get("foreach"),
        master_weights=bool(options.get("master_weights")),
        zero=options.get("zero", 0),
        ranks=options.get("ranks", 1),
        fused=bool(options.get("fused")),
        eval_mode=bool(options.get("eval_mode")),
        tf32=options.get("tf32"),
        allocator=options.get("allocator"),
    )


def budget_bytes(budget: int | float | str | None, step: _core.StepOptions) -> int:
    """By default the device's memory."""
    budget = step.device.memory_bytes if budget is None else budget
    if budget is None:
        raise ValueError(f"the memory of {step.device.name} is not stated: give a budget, such as '24GB'")
    return _core.parse_bytes(budget) if isinstance(budget, str) else int(budget)
