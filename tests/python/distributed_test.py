import json
import os
import subprocess
import sys
from pathlib import Path

import metafx
import on_ranks
import pytest
import torch
import torch.distributed as dist
from models import tower
from truth import all_flops


def output_of(*arguments):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, timeout=300, check=True).stdout


@pytest.fixture(scope="module")
def real():
    return json.loads(output_of(on_ranks.__file__))


def simulated(job, device="cpu", ranks=2, **cluster):
    with metafx.simulate(device, ranks=ranks, **cluster) as simulation:
        dist.init_process_group("gloo" if device == "cpu" else "nccl")
        on_ranks.train(job, "cpu" if device == "cpu" else "cuda")
    return simulation.profile().to_dict()


def collectives_of(figures):
    return {kind: [row["calls"], row["bytes"]] for kind, row in figures["collectives"].items()}


@pytest.mark.parametrize("job", on_ranks.JOBS)
def test_a_simulated_rank_is_like_a_real_one(real, job):
    figures = simulated(job)
    assert figures["uncounted_ops"] == []
    assert figures["trainable_parameters"] == figures["parameters"] > 0
    assert (all_flops(figures), collectives_of(figures)) == (real[job]["flops"], real[job]["collectives"])
    assert figures["memory"]["peak_bytes"] == pytest.approx(real[job]["peak"], rel=0.02)


@pytest.mark.parametrize("job", on_ranks.JOBS)
def test_a_gpu_sends_and_holds_the_same(real, job):
    figures = simulated(job, "h100")
    assert (all_flops(figures), collectives_of(figures)) == (real[job]["flops"], real[job]["collectives"])
    assert figures["memory"]["peak_bytes"] == pytest.approx(real[job]["peak"], rel=0.05)


def test_more_ranks_hold_less_and_a_slow_network_shows():
    two, many = simulated("fsdp", "h100"), simulated("fsdp", "h100", 32)
    assert many["memory"]["at_peak"]["optimizer_state"] < two["memory"]["at_peak"]["optimizer_state"] / 14
    slow = simulated("fsdp", "h100", 32, network="0.01 Gb/s")
    assert slow["seconds"]["communication"] > 0.9 * slow["seconds"]["total"] > 5 * many["seconds"]["total"]


def test_the_default_mesh_is_on_the_gpu():
    with metafx.simulate("h100", ranks=4) as simulation:
        dist.init_process_group("nccl")
        model = on_ranks.sharded(tower(3), mesh=None)
        model(torch.ones(8, 16, device="cuda")).sum().backward()
        assert model[0].weight.is_cuda
    assert simulation.profile().to_dict()["parameters"] == sum(weight.numel() for weight in tower(3).parameters()) / 4


def test_a_synchronized_norm_exchanges_its_sums():
    with metafx.simulate("h100", ranks=4) as simulation:
        dist.init_process_group("nccl")
        assert dist.get_backend() == "nccl"
        model = torch.nn.Sequential(torch.nn.Conv1d(3, 8, 1), torch.nn.SyncBatchNorm(8)).to(0)
        model(torch.ones(2, 3, 5, device=0)).sum().backward()
    assert collectives_of(simulation.profile().to_dict()) == {"all_gather": [1, 4 * 17 * 4], "all_reduce": [1, 16 * 4]}


def test_nothing_of_the_group_is_left():
    before = dict(os.environ)
    simulated("ddp")
    assert (dist.is_initialized(), dict(os.environ)) == (False, before)


def test_the_number_of_ranks_must_be_known():
    with pytest.raises(metafx.Error, match="ranks=N"), metafx.simulate("h100"):
        dist.init_process_group("nccl")
    with pytest.raises(metafx.Error, match="of 4 ranks, and 2"), metafx.simulate("h100", ranks=2):
        dist.init_process_group("nccl", rank=0, world_size=4)


def test_a_script_for_torchrun():
    Path("train.py").write_text("""
import os, torch, torch.distributed as dist
dist.init_process_group("nccl")
local = int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(local)
layers = torch.nn.Sequential(torch.nn.Linear(100, 50), torch.nn.BatchNorm1d(50)).to(local)
model = torch.nn.parallel.DistributedDataParallel(layers, device_ids=[local], find_unused_parameters=True)
rows = torch.utils.data.TensorDataset(torch.ones(4096, 100))
optimizer = torch.optim.SGD(model.parameters())
for (x,) in torch.utils.data.DataLoader(rows, 8, sampler=torch.utils.data.DistributedSampler(rows)):
    loss = model(x.to(local)).sum()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    dist.all_reduce(torch.tensor(loss.item(), device=local))
    dist.barrier()
dist.destroy_process_group()
""")
    figures = json.loads(output_of("-m", "metafx", "--device", "h100", "--ranks", "64", "--json", "train.py"))
    used_flags, loss = 4 * 4, 4
    assert figures["collectives"]["all_reduce"]["bytes"] == 4 * figures["parameters"] + used_flags + loss
    assert figures["job"]["ranks"] == 64


def test_zero_divides_an_eager_models_state():
    def at_peak(**options):
        return metafx.profile(tower(), torch.empty(8, 16), optimizer="adam", **options).to_dict()["memory"]["at_peak"]

    assert at_peak(zero=3, ranks=8)["optimizer_state"] == at_peak()["optimizer_state"] / 8
