#!/usr/bin/env python3
"""The Python package beside PyTorch's tools, on one eager step of Llama-2-7B. It prints lines of a name and a figure."""

from typing import Any

import metafx
import torch
from peers import Logits, count_flops, llama, report
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.distributed._tools.mem_tracker import MemTracker
from transformers import LlamaConfig, LlamaForCausalLM


def time_mem_tracker() -> None:
    with FakeTensorMode():
        model = Logits(LlamaForCausalLM._from_config(LlamaConfig(), dtype=torch.bfloat16))
        ids = torch.zeros(4, 2048, dtype=torch.long)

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
    model, ids = llama()
    # Without a cache Transformers reads the positions, which `FlopCounterMode` cannot on the meta device.
    model.config.use_cache = True
    logits = Logits(model)
    report("metafx", lambda: metafx.profile(logits, ids, loss="sum"))
    report("metafx_default", lambda: metafx.profile(logits, ids))
    report("flop_counter", lambda: count_flops(logits, ids))
    time_mem_tracker()


if __name__ == "__main__":
    main()
