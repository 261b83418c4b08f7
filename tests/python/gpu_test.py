"""What a modelled GPU takes from the program: its settings, its waits and its scratch space."""

import json
import math

import metafx
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from transformers import LlamaConfig, LlamaForCausalLM


def trained(after_forward=lambda loss: None, **settings):
    """A step of one long kernel and then many short ones."""
    with metafx.simulate("h100") as simulation:
        model = nn.Sequential(nn.Linear(8192, 8192, bias=False), nn.Linear(8192, 8)).cuda()
        model.extend(nn.Linear(8, 8).cuda() for _ in range(100))
        optimizer = torch.optim.AdamW(model.parameters(), **settings)
        for _ in range(3):
            loss = model(torch.empty(8192, 8192, device="cuda")).sum()
            after_forward(loss)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
    return simulation.profile().to_dict()["seconds"]


@pytest.mark.parametrize("wait", [torch.Tensor.item, lambda loss: loss.cpu(), lambda loss: torch.cuda.synchronize()])
def test_the_gpu_idles_after_the_host_has_waited_for_it(wait):
    assert trained()["idle"] == 0
    assert trained(lambda loss: wait(loss))["idle"] > 1e-3


def test_an_update_of_one_tensor_at_a_time_waits_for_the_host():
    assert trained(foreach=False)["optimizer"] > 3 * trained()["optimizer"] > 3 * trained(fused=True)["optimizer"]


def test_tf32_is_as_the_process_has_it():
    def seconds(**options):
        layer = nn.Linear(4096, 4096, device="meta")
        return metafx.profile(layer, torch.empty(8192, 4096), device="h100", **options).to_dict()["seconds"]["total"]

    exact, quick = seconds(), seconds(tf32=True)
    exact_job = trained()["total"]
    torch.set_float32_matmul_precision("high")
    try:
        assert (seconds(), seconds(tf32=False)) == (quick, exact)
        assert trained()["total"] < exact_job / 2
    finally:
        torch.set_float32_matmul_precision("highest")
    assert quick < exact / 4


def test_a_script_may_set_the_allocator_before_it_uses_the_gpu(monkeypatch):
    with metafx.simulate("h100"):
        monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")
        torch.empty(25 << 20, dtype=torch.uint8, device="cuda")
        assert torch.cuda.max_memory_reserved() == 40 << 20


def test_the_allocators_peak_has_the_scratch_space_of_softmax():
    with metafx.simulate("a100"):
        scores = torch.empty(1024, 4096, device="cuda", requires_grad=True)
        scores.softmax(1).backward(torch.ones_like(scores))
        # The scores, the result, the two gradients, and the product of the result and its gradient.
        assert torch.cuda.max_memory_allocated() == 5 * scores.nbytes


def train_after(prelude, device):
    """The report's memory, and the reserved bytes that the program itself sees."""
    with metafx.simulate(device) as simulation:
        kept = prelude()
        model = nn.Linear(1, 8, bias=False).cuda()
        optimizer = torch.optim.SGD(model.parameters())
        for _ in range(2):
            model(kept[:1].float()).sum().backward()
            optimizer.step()
        return simulation.profile().to_dict()["memory"], torch.cuda.max_memory_reserved()


def test_a_report_has_the_segments_that_the_program_has_left_before_its_step():
    def prelude():
        torch.empty(1 << 30, dtype=torch.uint8, device="cuda")
        return torch.empty(1, device="cuda")

    memory, reserved = train_after(prelude, "h100")
    assert memory["cuda"]["reserved_bytes"] == reserved == (1 << 30) + (2 << 20)


@pytest.mark.parametrize("empties_cache", [False, True])
def test_a_job_does_not_fit_where_a_small_tensor_holds_a_large_segment(empties_cache):
    def prelude():
        torch.empty(10 * 10**9, dtype=torch.uint8, device="cuda")
        if empties_cache:
            torch.cuda.empty_cache()
        small = torch.empty(10**8, dtype=torch.uint8, device="cuda")
        torch.empty(11 * 10**9, dtype=torch.uint8, device="cuda")
        return small

    assert train_after(prelude, "t4")[0]["fits"] is empties_cache


def test_a_request_has_the_segments_that_a_growing_cache_leaves():
    class Growing(nn.Linear):
        def forward(self, cache):
            return super().forward(cache[-1:]), torch.cat([cache, cache[: 1 << 17]])

    with metafx.simulate("h100") as simulation, torch.no_grad():
        model, cache = Growing(8, 8).cuda(), torch.empty(1 << 20, 8, device="cuda")
        for _ in range(8):
            cache = model(cache)[1]
        reserved = torch.cuda.max_memory_reserved()
    assert simulation.profile().to_dict()["memory"]["cuda"]["reserved_bytes"] == reserved > 6 * cache.nbytes


def test_a_planned_job_does_not_run_out_of_memory_after_its_first_steps():
    def build():
        with torch.device("meta"):
            sizes = {"hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 22, "num_key_value_heads": 4}
            return LlamaForCausalLM(LlamaConfig(use_cache=False, **sizes)).bfloat16()

    ids = torch.zeros(4, 2048, dtype=torch.long)
    plan = metafx.plan(build(), ids, {"labels": ids}, device="rtx4090", optimizer="adamw", loss=lambda out: out.loss)
    with metafx.simulate("rtx4090") as simulation:
        model, ids = build().to_empty(device="cuda"), ids.cuda()
        plan.apply(model)
        optimizer = torch.optim.AdamW(model.parameters())
        for _ in range(5):
            model(ids, labels=ids).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
    assert "yes: the device has" in str(simulation.profile())


def test_a_report_says_when_the_allocator_frees_its_cache_in_every_step():
    class Restless(nn.Linear):
        def forward(self, x):
            # Each stream has its own cache, and the device has room for only one of these.
            x.new_empty(3 * 10**9)
            with torch.cuda.stream(side):
                x.new_empty(3 * 10**9)
            return super().forward(x)

    with metafx.simulate("t4") as simulation:
        model, side = Restless(8, 8).cuda(), torch.cuda.Stream()
        optimizer = torch.optim.SGD(model.parameters())
        for _ in range(3):
            model(torch.empty(8, device="cuda")).sum().backward()
            optimizer.step()
        assert torch.cuda.memory_stats()["num_alloc_retries"] == 5
    report = simulation.profile()
    assert report.to_dict()["memory"]["fits"] and report.to_dict()["memory"]["cuda"]["frees_cache"]
    assert "barely" in str(report)


@pytest.mark.parametrize("has_out", [False, True])
@pytest.mark.parametrize("product", [torch.mm, torch.addmm, torch.bmm, torch.baddbmm])
def test_a_product_with_a_wider_result_costs_as_one_in_16_bits(product, has_out):
    batch = (3,) if product in (torch.bmm, torch.baddbmm) else ()

    def figures(**dtype):
        def multiply(a, b):
            addend = a.new_empty(*batch, 2048, 1024, dtype=dtype.get("out_dtype"))
            operands = (addend, a, b) if "add" in product.__name__ else (a, b)
            return product(*operands, **dtype, **({"out": addend} if has_out else {}))

        factors = [torch.empty(*batch, *sizes, dtype=torch.bfloat16) for sizes in ((2048, 8192), (8192, 1024))]
        return metafx.profile(multiply, factors, device="h100", inference=True).to_dict()

    wide, plain = figures(out_dtype=torch.float32), figures()
    assert (wide["outputs"][0]["dtype"], wide["uncounted_ops"]) == ("float32", [])
    assert wide["flops"]["forward"] == 2 * math.prod(batch) * 2048 * 8192 * 1024
    assert wide["seconds"]["total"] == pytest.approx(plain["seconds"]["total"], rel=0.05)
    assert wide["memory"]["cuda"]["workspace_bytes"] == 32 << 20
    with pytest.raises(RuntimeError, match="cannot have a result in float64"):
        figures(out_dtype=torch.float64)


@pytest.mark.parametrize(("inner", "is_computed"), [(64, True), (16384, False)])
def test_only_a_cheap_product_of_known_values_is_really_computed(inner, is_computed):
    with metafx.simulate("h100") as simulation:
        rows = torch.ones(64, inner, device="cuda")
        assert (rows @ rows.T)[0, 0].item() == (inner if is_computed else 1)
    assert ("stand-in" not in str(simulation.profile())) == is_computed


def test_a_cuda_graph_is_refused_by_name():
    with metafx.simulate("h100"), pytest.raises(metafx.Error, match="CUDA graph"):
        torch.cuda.CUDAGraph()


def test_a_program_may_record_and_limit_its_memory(tmp_path):
    with metafx.simulate("h100") as simulation:
        torch.cuda.memory._record_memory_history()
        torch.cuda.set_per_process_memory_fraction(0.25)
        torch.ones(8, device="cuda")
        torch.cuda.memory._dump_snapshot(tmp_path / "snapshot.pickle")
    assert "25% of the GPU" in str(simulation.profile())


def test_attention_follows_the_programs_choice_of_kernels(tmp_path):
    def kernel(device):
        heads = torch.empty(2, 4, 256, 64, dtype=torch.bfloat16, device="meta", requires_grad=True)
        report = metafx.profile(lambda x: F.scaled_dot_product_attention(x, x, x), heads, device=device)
        report.to_trace(tmp_path / "trace.json")
        events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
        return next((event["name"].split("_")[4] for event in events if "attention" in event["name"]), "math")

    assert [kernel(device) for device in ("NVIDIA H100 80GB HBM3", "a100", "t4")] == ["cudnn", "flash", "math"]
    with sdpa_kernel([SDPBackend.EFFICIENT_ATTENTION, SDPBackend.CUDNN_ATTENTION], set_priority=True):
        assert kernel("h100") == "efficient"
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        assert kernel("a100") == "cudnn"
        with pytest.raises(RuntimeError, match="none of the attention kernels"):
            kernel("t4")


def test_a_packed_lstm_runs_in_cudnn_for_its_true_lengths():
    class Packed(nn.LSTM):
        def forward(self, x):
            return super().forward(nn.utils.rnn.pack_padded_sequence(x, [9, 4, 2]))[0].data

    report = metafx.profile(Packed(8, 16), torch.empty(9, 3, 8), device="a100").to_dict()
    assert report["flops"]["forward"] == 2 * (9 + 4 + 2) * 4 * 16 * (8 + 16)
    assert "cuDNN" in report["assumptions"][0]


@pytest.mark.parametrize(("device", "bytes_per_second"), [("t4", 12.5e9), ("a100", 25e9), ("h100", 50e9)])
def test_a_copy_to_or_from_the_host_takes_the_time_of_pcie(device, bytes_per_second):
    with metafx.simulate(device) as simulation:
        model = nn.Linear(1, 1).cuda()
        optimizer = torch.optim.SGD(model.parameters())
        for _ in range(2):
            result = model(torch.empty(250_000_000, 1).cuda())
            torch.empty_like(result).copy_(result.detach().cpu())
            result.sum().backward()
            optimizer.step()
    copies = [row for row in simulation.profile().to_dict()["ops"] if "copy" in row["op"]]
    assert sum(row["seconds"] for row in copies) == pytest.approx(3e9 / bytes_per_second, rel=0.01)
