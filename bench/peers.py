#!/usr/bin/env python3
"""PyTorch's side of speed.py: `peers.py PART LLAMA.pt2`. It prints lines of a name and a figure.

Each part imports what it needs, since `count` is timed as a whole process.
"""

import gc
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

IMAGES = (4, 3, 224, 224)
LLAMA3_70B = {
    "vocab_size": 128256,
    "hidden_size": 8192,
    "intermediate_size": 28672,
    "num_hidden_layers": 80,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
}


def report(name: str, work: Callable[[], Any], samples: int = 5) -> None:
    """The median CPU time after a run that warms up, with the garbage collector off."""
    times = []
    for _ in range(samples + 1):
        gc.collect()
        gc.disable()
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
        gc.enable()
    print(name, statistics.median(times[1:]), flush=True)


def llama(**sizes: Any) -> torch.nn.Module:
    from transformers import LlamaConfig, LlamaForCausalLM

    with torch.device("meta"):
        model: torch.nn.Module = LlamaForCausalLM(LlamaConfig(use_cache=False, **sizes)).bfloat16()
        return model


def ids_of(batch: int, length: int) -> torch.Tensor:
    return torch.zeros(batch, length, dtype=torch.long, device="meta")


class Logits(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: torch.Tensor) -> Any:
        return self.model(ids, return_dict=False)[0]


def count_flops(module: torch.nn.Module, ids: torch.Tensor) -> int:
    with FlopCounterMode(display=False) as counter:
        module(ids).sum().backward()
    module.zero_grad()
    return int(counter.get_total_flops())


def export(file: str, sizes: tuple[int, int] = (4, 2048), **config: int) -> None:
    dynamic = {"ids": dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC)}
    torch.export.save(torch.export.export(Logits(llama(**config)), (ids_of(*sizes),), dynamic_shapes=dynamic), file)


def export_large(file: str) -> None:
    export(file, (2, 8192), **LLAMA3_70B)


def count(file: str) -> None:
    print("flops", count_flops(torch.export.load(file).module(), ids_of(4, 2048)))


def time_llama(file: str) -> None:
    report("llama_load", lambda: torch.export.load(file), samples=3)
    module = torch.export.load(file).module()
    report("llama_step", lambda: count_flops(module, ids_of(4, 2048)))


def time_large(file: str) -> None:
    module = torch.export.load(file).module()
    report("large_step", lambda: count_flops(module, ids_of(2, 8192)), samples=3)


def time_resnet() -> None:
    from torch._subclasses.fake_tensor import FakeTensorMode
    from torch.distributed._tools.mem_tracker import MemTracker
    from torch.fx.experimental.proxy_tensor import make_fx
    from torch.fx.passes.shape_prop import ShapeProp
    from torchvision.models import resnet50

    with FakeTensorMode():
        fake, fake_images = resnet50(), torch.empty(IMAGES)

        def peak() -> Any:
            tracker = MemTracker()
            tracker.track_external(fake, fake_images)
            with tracker:
                fake(fake_images).sum().backward()
            fake.zero_grad()
            return tracker.get_tracker_snapshot("peak")

        report("resnet_peak", peak)

    with torch.device("meta"):
        model, images = resnet50(), torch.empty(IMAGES)

    def step(parameters: dict[str, torch.Tensor], buffers: dict[str, torch.Tensor], x: torch.Tensor) -> Any:
        loss = torch.func.functional_call(model, (parameters, buffers), x).sum()
        return torch.autograd.grad(loss, list(parameters.values()))

    report("resnet_joint", lambda: make_fx(step)(dict(model.named_parameters()), dict(model.named_buffers()), images))
    with torch.no_grad():
        report("resnet_trace", lambda: ShapeProp(torch.fx.symbolic_trace(model)).propagate(images))
        traced = torch.fx.symbolic_trace(model)
        report("resnet_shapes", lambda: ShapeProp(traced).propagate(images))


def time_all(file: str) -> None:
    time_resnet()
    time_llama(file)


if __name__ == "__main__":
    torch.set_num_threads(1)
    parts: dict[str, Callable[[str], None]] = {
        "export": export,
        "time": time_all,
        "count": count,
        "export-large": export_large,
        "time-large": time_large,
    }
    parts[sys.argv[1]](sys.argv[2])
