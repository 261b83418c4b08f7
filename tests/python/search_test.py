import metafx
import pytest
import torch
from torch import nn
from transformers import LlamaConfig, LlamaForCausalLM

IDS = torch.zeros(1, 4096, dtype=torch.long)


def llama():
    with torch.device("meta"):
        sizes = {"hidden_size": 2048, "intermediate_size": 8192, "num_attention_heads": 16, "num_hidden_layers": 8}
        return LlamaForCausalLM(LlamaConfig(use_cache=False, **sizes)).bfloat16()


@pytest.mark.parametrize(
    ("global_batch", "budget", "axis"), [(4, "80GB", "fsdp"), (4, "6GB", "fsdp"), (1, "80GB", "tp")]
)
def test_the_printed_calls_give_the_step_that_was_found(global_batch, budget, axis):
    found = metafx.search(llama(), IDS, device="h100", gpus=4, global_batch=global_batch, budget=budget, offload=False)
    best = next(trial for trial in found.best if not trial["planned"])
    assert best["parallel"][axis] > 1
    assert best["parallel"]["micro_batches"] == 1
    with metafx.simulate("h100", ranks=4) as simulation:
        torch.distributed.init_process_group("nccl")
        model = llama().to_empty(device="cuda")
        exec(found.code, {"model": model})
        optimizer = torch.optim.AdamW(model.parameters())
        ids = IDS.cuda()
        for _ in range(2):
            nn.functional.cross_entropy(model(ids).logits.flatten(0, 1), ids.flatten()).backward()
            optimizer.step()
            optimizer.zero_grad()
    report = simulation.profile().to_dict()
    assert report["memory"]["peak_bytes"] == pytest.approx(best["peak_bytes"], rel=0.15)
    assert report["seconds"]["total"] == pytest.approx(best["seconds"], rel=0.15)


def test_a_batch_that_the_model_refuses_is_left_out():
    model = nn.Sequential(nn.Linear(64, 64), nn.BatchNorm1d(64), nn.Linear(64, 10))
    found = metafx.search(model, torch.zeros(3, 64), device="a100", gpus="min", global_batch=4)
    assert (found.gpus, found.best[0]["micro_batch"]) == (1, 4)
    assert "one rank" in repr(found)


def test_nothing_fits():
    with pytest.raises(metafx.BudgetError, match="no layout for 2 GPUs fits") as raised:
        metafx.search(llama(), IDS, device="h100", gpus=2, global_batch=2, budget="1GB")
    budget = raised.value.smallest_budget_bytes
    assert metafx.search(llama(), IDS, device="h100", gpus=2, global_batch=2, budget=budget).best


def test_a_backward_of_the_models_own_is_refused():
    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight):
            ctx.save_for_backward(x)
            return x @ weight

        @staticmethod
        def backward(ctx, gradient):
            return None, ctx.saved_tensors[0].t() @ gradient

    class Model(nn.Linear):
        def forward(self, x):
            return Product.apply(x, self.weight) + self.bias

    with pytest.raises(metafx.Error, match="custom autograd function"):
        metafx.search(Model(8, 8), torch.zeros(2, 8), device="h100", gpus=2, global_batch=2)
