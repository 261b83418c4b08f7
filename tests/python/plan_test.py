import copy
import inspect
import pickle

import metafx
import pytest
import torch
import torchvision
from models import Calls, llama_model, tower
from torch import nn
from torch.utils.checkpoint import checkpoint
from truth import real_step, sum_of


def resnet(batch=16):
    return torchvision.models.ResNet(torchvision.models.resnet.BasicBlock, [1, 1, 1, 1], 10), (
        torch.randn(batch, 3, 160, 160),
    )


def llama(batch=4):
    return llama_model(num_hidden_layers=4, use_cache=False), (torch.randint(300, (batch, 128)),)


def with_dropout(batch=1000):
    return tower(dropout=0.2), (torch.randn(batch, 16),)


def planned(build, share, **options):
    torch.manual_seed(0)
    model, args = build()
    unplanned = metafx.profile(model, args, **options).to_dict()["memory"]["peak_bytes"]
    return metafx.plan(model, args, budget=share * unplanned, **options), int(share * unplanned)


def outcome(model, args, autocast=False):
    torch.manual_seed(1)
    with torch.autocast("cpu", enabled=autocast):
        loss = sum_of(model(*args))
    loss.backward()
    return [loss, torch.get_rng_state(), *model.buffers(), *(weight.grad for weight in model.parameters())]


def assert_same_outcome(plan, model, args, autocast=False):
    wanted = outcome(copy.deepcopy(model), args, autocast)
    assert all(map(torch.equal, outcome(plan.apply(model), args, autocast), wanted))


@pytest.mark.parametrize(("build", "share"), [(with_dropout, 0.7), (with_dropout, 0.35), (llama, 0.6), (resnet, 0.9)])
def test_a_plan_keeps_its_peak_and_the_gradients_at_any_batch(build, share):
    plan, budget = planned(build, share)

    def applied():
        model, args = build()
        return plan.apply(model), args

    flops, peak = real_step(applied)
    figures = plan.profile().to_dict()
    assert plan.peak_bytes <= budget < plan.unplanned_peak_bytes
    assert peak == pytest.approx(plan.peak_bytes, rel=0.01)
    assert flops == sum(figures["flops"].values()) + figures["recompute_flops"]
    for batch in (2, 5):
        assert_same_outcome(plan, *build(batch))


def test_a_smaller_batch_saves_as_much():
    plan, _ = planned(with_dropout, 0.35)
    model, args = with_dropout(700)
    assert real_step(lambda: (plan.apply(copy.deepcopy(model)), args))[1] < 0.8 * plan.peak_bytes


def test_a_plan_holds_under_autocast():
    plan, _ = planned(with_dropout, 0.5, autocast="bf16")

    def applied():
        model, args = with_dropout()
        return Calls(torch.autocast("cpu")(lambda self, x: self.model(x)), model=plan.apply(model)), args

    assert real_step(applied)[1] == pytest.approx(plan.peak_bytes, rel=0.01)
    assert_same_outcome(plan, *with_dropout(7), autocast=True)


def test_the_gradients_are_right_on_a_path_that_was_not_planned():
    def forward(self, x, overwrites=False):
        for layer in self.layers:
            x = layer(x)
            shift = torch.ones(x.shape)
            y = (x + shift).sin()
            if overwrites:
                shift.mul_(3)
                y.data.add_(1)
            x = y.cos().exp() * shift
        return x

    def build():
        return Calls(forward, layers=nn.ModuleList(nn.Linear(32, 32) for _ in range(8))), (torch.randn(500, 32),)

    plan, _ = planned(build, 0.5)
    model, (x,) = build()
    assert_same_outcome(plan, model, (x, True))


def test_a_change_between_forward_and_backward_is_an_error():
    plan, _ = planned(with_dropout, 0.5)
    model, (x,) = with_dropout(4)
    loss = plan.apply(model)(x).sum()
    x.zero_()
    with pytest.raises(RuntimeError, match="changed in place"):
        loss.backward()


def test_the_modules_that_a_plan_names_fit_under_pytorchs_checkpoint():
    plan, budget = planned(with_dropout, 0.6)

    def wrapped(paths):
        model, args = with_dropout()
        for path in paths:
            model[int(path)] = Calls(
                lambda self, x: checkpoint(self.inner, x, use_reentrant=False), inner=model[int(path)]
            )
        return model, args

    paths = plan.checkpoint_modules
    assert real_step(lambda: wrapped(paths))[1] <= budget < real_step(lambda: wrapped(paths[:-1]))[1]
    assert f"wrap {{1..{len(paths)}}} in checkpoint" in str(plan)


def test_a_plan_for_a_gpu_fits_it_in_a_simulated_loop():
    with torch.device("meta"):
        model, x = tower(12), torch.randn(3_000_000, 16)
    plan = metafx.plan(model, x, device="h100", optimizer="adamw", loss="sum")
    assert plan.unplanned_peak_bytes > 85e9 > plan.peak_bytes
    with metafx.simulate("h100", steps=2) as simulation:
        model, x = plan.apply(tower(12).cuda()), torch.randn(3_000_000, 16, device="cuda")
        optimizer = torch.optim.AdamW(model.parameters())
        while True:
            model(x).sum().backward()
            optimizer.step()
            optimizer.zero_grad()
    memory = simulation.profile().to_dict()["memory"]
    assert memory["fits"] and memory["peak_bytes"] == pytest.approx(plan.peak_bytes, rel=0.001)


def test_a_budget_that_is_too_small_tells_one_that_would_do():
    model, args = with_dropout()
    with pytest.raises(metafx.BudgetError, match="no plan fits 100 kB") as raised:
        metafx.plan(model, args, budget="100kB")
    least = raised.value.smallest_budget_bytes
    assert metafx.plan(model, args, budget=least).peak_bytes <= least
    with pytest.raises(ValueError, match="give a budget"):
        metafx.plan(model, args)


def test_a_step_that_fits_changes_nothing():
    model, args = with_dropout()
    plan = metafx.plan(model, args, device="h100")
    assert "recompute nothing" in str(plan) and plan.checkpoint_modules == []
    assert "forward" not in vars(plan.apply(model))


def test_a_planned_module_is_a_module_like_any_other():
    plan, _ = planned(llama, 0.6)
    model, args = llama(2)
    keys, signature = list(model.state_dict()), inspect.signature(model.forward)
    plan.apply(plan.apply(model))
    assert (list(model.state_dict()), inspect.signature(model.forward)) == (keys, signature)
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        sum_of(twin(*args)).backward()
        assert twin.lm_head.weight.grad is not None and model.lm_head.weight.grad is None
    assert "forward" not in vars(plan.remove(model))
    with pytest.raises(metafx.Error, match="for another model"):
        plan.apply(tower())
    plan.to_html("plan.html")
    assert "With the plan" in plan._repr_html_()
