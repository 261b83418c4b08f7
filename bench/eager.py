#!/usr/bin/env python3
"""The Python package beside PyTorch's tools, on a step of Llama-2-7B. It prints lines of a name and a figure."""

from typing import Any

import metafx
import torch
from peers import Logits, count_flops, report
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.distributed._tools.mem_tracker import MemTracker
from transformers import LlamaConfig, LlamaForCausalLM


def llama() -> tuple[Logits, torch.Tensor]:
    """It has its cache. Without one Transformers reads the positions, which the peers cannot."""
    model = LlamaForCausalLM._from_config(LlamaConfig(), dtype=torch.bfloat16)
    return Logits(model), torch.zeros(4, 2048, dtype=torch.long)


def time_mem_tracker() -> None:
    with FakeTensorMode():
        model, ids = llama()

        def peak() -> Any:
            tracker = MemTracker()
            tracker.track_external(model, ids)
            with tracker:
                model(ids).sum().backward()
            model.zero_grad()
            return tracker.get_tracker_snapshot("peak")

        report("mem_tracker", peak, samples=3)


def main() -> None:
    torch.set_num_threads(1)
    with torch.device("meta"):
        logits, ids = llama()
    report("metafx", lambda: metafx.profile(logits, ids, loss="sum"))
    report("metafx_default", lambda: metafx.profile(logits, ids))
    report("flop_counter", lambda: count_flops(logits, ids))
    time_mem_tracker()


if __name__ == "__main__":
    main()
