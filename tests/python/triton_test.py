"""Programs that launch Triton kernels of their own."""

import json

import metafx
import pytest
import torch
import triton
import triton.language as tl
from torch import nn


@triton.autotune([triton.Config({"block": size}) for size in (128, 256)], key=["count"])
@triton.heuristics({"is_even": lambda arguments: arguments["count"] % arguments["block"] == 0})
@triton.jit
def multiply(left, right, result, count, block: tl.constexpr, is_even: tl.constexpr):
    places = tl.program_id(0) * block + tl.arange(0, block)
    inside = places < count
    tl.store(result + places, tl.load(left + places, inside) * tl.load(right + places, inside), inside)


def in_triton(left, right, out):
    multiply[lambda chosen: (triton.cdiv(out.numel(), chosen["block"]),)](left, right, result=out, count=out.numel())
    return out


class Squares(nn.Linear):
    def __init__(self, product):
        super().__init__(64, 4096)

        class Square(torch.autograd.Function):
            @staticmethod
            def forward(context, x):
                context.save_for_backward(x)
                return product(x, x, out=torch.empty_like(x))

            @staticmethod
            def backward(context, gradient):
                return product(gradient, *context.saved_tensors, out=torch.empty_like(gradient)).mul_(2)

        self.square = Square.apply

    def forward(self, x):
        return self.square(super().forward(x))


def profiled(model):
    return metafx.profile(model, torch.empty(1024, 64), device="a100", optimizer="adamw", loss="sum")


def simulated(model):
    with metafx.simulate("a100") as simulation:
        optimizer = torch.optim.AdamW(model.cuda().parameters())
        for _ in range(2):
            model(torch.empty(1024, 64, device="cuda")).sum().backward()
            optimizer.step()
    return simulation.profile()


@pytest.mark.parametrize("report_of", [profiled, simulated])
def test_a_kernel_needs_the_memory_of_pytorchs_own_and_has_an_unknown_cost(report_of, tmp_path):
    report = report_of(Squares(in_triton))
    ours, theirs = report.to_dict(), report_of(Squares(torch.mul)).to_dict()
    for figure in ("peak_bytes", "saved_bytes", "cuda"):
        assert ours["memory"][figure] == theirs["memory"][figure]
    assert ours["uncounted_ops"] == ["triton_kernel::multiply"]
    (row,) = (row for row in ours["ops"] if "multiply" in row["op"])
    assert row["seconds"] > 0
    assert not multiply.cache
    report.to_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert sum("multiply" in event["name"] for event in events) == 2


def test_what_a_kernel_may_have_written_is_not_taken_for_known():
    with metafx.simulate("a100") as simulation:
        twos = torch.full((4,), 2, device="cuda")
        in_triton(twos, twos, torch.zeros_like(twos))[0].item()
    assert "stand-in" in str(simulation.profile())


def test_a_plan_refuses_a_kernel_by_its_name():
    with pytest.raises(metafx.Error, match=r"Triton kernel multiply.*custom_op"):
        metafx.plan(Squares(in_triton), torch.empty(1024, 64), device="a100")
