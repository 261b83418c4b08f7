#!/usr/bin/env python3
"""The table of docs/performance.md: `planning.py build/bench/planned [MODEL...]`.

It needs PyTorch, torchvision and Transformers. It fails if a plan misses its peak or its budget, changes a bit of the
gradients or statistics, or recomputes more than one of PyTorch's own tools does within the same budget.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import torchvision
import transformers
from torch_peers import Trade, checkpointed_blocks, partitioned


class Logits(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.model(ids, use_cache=False).logits
        return logits


def gpt2() -> torch.nn.Module:
    return Logits(transformers.GPT2LMHeadModel(transformers.GPT2Config()))


def llama_small() -> torch.nn.Module:
    config = transformers.LlamaConfig(
        vocab_size=8000,
        hidden_size=512,
        intermediate_size=1376,
        num_hidden_layers=4,
        num_attention_heads=8,
        num_key_value_heads=2,
    )
    return Logits(transformers.LlamaForCausalLM(config))


@dataclass
class Model:
    build: Callable[[], torch.nn.Module]
    sizes: tuple[int, ...]
    dtype: torch.dtype
    block_class: str


MODELS = {
    "resnet50": Model(torchvision.models.resnet50, (16, 3, 224, 224), torch.float32, "Bottleneck"),
    "gpt2": Model(gpt2, (8, 128), torch.long, "GPT2Block"),
    "llama_small": Model(llama_small, (7, 256), torch.long, "LlamaDecoderLayer"),
    "densenet121": Model(torchvision.models.densenet121, (4, 3, 224, 224), torch.float32, "_DenseLayer"),
}


def planned_runs(program: str, exported: torch.export.ExportedProgram) -> list[dict[str, Any]]:
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "model.pt2")
        torch.export.save(exported, file)
        lines = subprocess.check_output([program, file], text=True).splitlines()
    return [json.loads(line) for line in lines]


def least_flops(trades: list[Trade], budget: int) -> int | None:
    return min((trade.recompute_flops for trade in trades if trade.peak_bytes <= budget), default=None)


def is_sound(run: dict[str, Any]) -> bool:
    return bool(run["same"] and run["allocated"] <= run["budget"] and abs(run["measured"] / run["planned"] - 1) <= 0.01)


def print_row(name: str, runs: list[dict[str, Any]], peers: list[list[Trade]]) -> bool:
    ours = runs[0]
    made = [run for run in runs if "planned" in run]
    theirs = [least_flops(trades, ours["budget"]) for trades in peers]
    cells = [name, f"{ours['percent']}%: {ours['budget'] / 1e6:.0f} MB"]
    for run in runs:
        cells.append(f"{run['flops'] / run['forward']:.1%} (+{run['time'] - 1:.1%})" if run in made else "no fit")
    cells += ["no fit" if flops is None else f"{flops / made[0]['forward']:.1%}" for flops in theirs]
    cells.append(f"{max(abs(run['measured'] / run['planned'] - 1) for run in made):.4%}")
    print("|", " | ".join(cells), "|", flush=True)
    for run in made:
        if not is_sound(run):
            print(f"unsound: {run}", file=sys.stderr)
    return (
        ours in made and all(map(is_sound, made)) and all(flops is None or ours["flops"] <= flops for flops in theirs)
    )


def main() -> int:
    print("| Model | Budget | Min-cut | Rotor | Chen | `checkpoint` | Partitioner | Peak's error |")
    print("|---" * 8 + "|")
    passed = []
    for name in sys.argv[2:] or MODELS:
        model = MODELS[name]
        module, x = model.build().train(), torch.zeros(model.sizes, dtype=model.dtype)
        exported = torch.export.export(module, (x,))
        runs = planned_runs(sys.argv[1], exported)
        peers = [
            checkpointed_blocks(module, x, model.block_class),
            partitioned(exported.module(), x, [run["budget"] for run in runs]),
        ]
        passed += [print_row(name, runs[first : first + 3], peers) for first in range(0, len(runs), 3)]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
