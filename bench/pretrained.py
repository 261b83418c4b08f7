#!/usr/bin/env python3
"""Checks that pretrained models infer and train in C++ as they do in Python: `pretrained.py build/bench/pretrained`.

It needs PyTorch and Transformers, and downloads the models from the Hugging Face hub.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import torch
import transformers

TOLERANCE = 1e-4


class Logits(torch.nn.Module):
    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.model(x).logits
        return logits


def train(model: Logits, x: torch.Tensor) -> torch.Tensor:
    """The losses of the ten steps that pretrained.cpp takes, with dropout on."""
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    torch.manual_seed(0)
    losses = []
    for _ in range(10):
        optimizer.zero_grad()
        scores = model(x).flatten(0, -2)
        loss = torch.nn.functional.cross_entropy(scores, torch.arange(len(scores)))
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return torch.tensor(losses, dtype=torch.double)


def agrees(program: str, name: str, model: Logits, x: torch.Tensor) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        torch.export.save(torch.export.export(model.eval(), (x,)), Path(folder, "eval.pt2"))
        expected_logits = model(x).detach()
        torch.export.save(torch.export.export(model.train(), (x,)), Path(folder, "train.pt2"))
        subprocess.run([program, folder], check=True)
        logits, losses = torch.load(Path(folder, "results.pt"), weights_only=True)
    expected_losses = train(model, x)
    logit_error = ((logits - expected_logits).abs().max() / expected_logits.abs().max()).item()
    loss_error = ((losses - expected_losses) / expected_losses).abs().max().item()
    print(
        f"{name}: logits differ by {logit_error:.1e}, losses by {loss_error:.1e}; {losses[0]:.3f} to {losses[-1]:.3f}"
    )
    return bool(logit_error <= TOLERANCE and loss_error <= TOLERANCE)


def main() -> int:
    torch.manual_seed(0)
    resnet = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    gpt2 = transformers.AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2", use_cache=False)
    results = [
        agrees(sys.argv[1], "microsoft/resnet-50", Logits(resnet), torch.randn(4, 3, 224, 224)),
        agrees(sys.argv[1], "distilbert/distilgpt2", Logits(gpt2), torch.randint(50257, (2, 32))),
    ]
    return int(not all(results))


if __name__ == "__main__":
    sys.exit(main())
