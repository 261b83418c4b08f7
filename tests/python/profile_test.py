import copy
import json
import os
import random
import subprocess
from pathlib import Path

import metafx
import pytest
import torch
import torch.nn.functional as F
from models import BUILDERS, Calls, FixedFeedback, Packed, llama, quantized, tower
from torch import nn
from truth import all_flops, assert_agrees, real_step

FIXTURES = Path(__file__).parents[1] / "fixtures"


def figures(*args, **options):
    return metafx.profile(*args, **options).to_dict()


def peak(*args, **options):
    return figures(*args, **options)["memory"]["peak_bytes"]


@pytest.mark.parametrize("build", BUILDERS.values(), ids=BUILDERS)
def test_a_step_is_the_real_one_wherever_the_model_was_built(build):
    truth = real_step(build)
    for place in ("cpu", "meta"):
        with torch.device(place):
            model, args = build()
        report = metafx.profile(model, args)
        assert_agrees(report, truth)
        assert not report.to_dict()["upper_bound"]


def test_a_checkpoint_recomputes_in_the_module_that_it_wraps():
    report = figures(*BUILDERS["reentrant checkpoint"]())
    modules = {row["path"]: row for row in report["modules"]}
    for layer in ("layers.1.inner.1", "layers.6.inner.4"):
        assert modules[layer]["recompute_flops"] == modules[layer]["flops"]["forward"] == 2 * 1500 * 48 * 240
        assert modules[layer]["flops"]["backward"] == 2 * modules[layer]["flops"]["forward"]
    # What each checkpoint is given, and nothing from inside.
    assert report["memory"]["saved_bytes"] == 6 * 1500 * 48 * 4


def test_the_parameters_are_those_that_a_kernel_reads():
    def forward(self, x):
        return FixedFeedback.apply(self.inner(x.type_as(self.unused)), self.feedback)

    weights = {"unused": nn.Parameter(torch.ones(7)), "feedback": nn.Parameter(torch.ones(4, 4), requires_grad=False)}
    report = figures(Calls(forward, inner=nn.Linear(4, 4), **weights), torch.ones(2, 4), optimizer="sgd")
    assert (report["parameters"], [row["name"] for row in report["unread_parameters"]]) == (20 + 16, ["unused"])


def test_a_tensor_that_wraps_another_takes_the_memory_of_that():
    report = figures(*quantized())
    assert (all_flops(report), report["uncounted_ops"]) == (real_step(quantized)[0], [])
    # The operands and the result of the product, with the weight widened.
    assert report["memory"]["at_peak"]["temporaries"] == 4 * (50 * 48 + 48 * 4000 + 50 * 4000)
    assert figures(*quantized(), device="h100")["memory"]["at_peak"]["buffers"] == 48 * 4000
    with metafx.simulate("h100"):
        model, (x,) = quantized()
        assert model.cuda().weight.is_cuda and torch.cuda.memory_allocated() > 48 * 4000
        model(x.cuda()).sum().backward()


def test_a_trained_wrapper_counts_as_trained_and_needs_its_own_optimizer():
    weight = nn.Parameter(Packed(torch.ones(4, 6, dtype=torch.int8)))
    model, x = Calls(lambda self, x: x.mm(self.weight), weight=weight), torch.ones(2, 4)
    assert figures(model, x)["trainable_parameters"] == 24
    with pytest.raises(metafx.Error, match="weight is trained inside a tensor subclass"):
        figures(model, x, optimizer="adamw")
    weight.requires_grad_(False)
    assert figures(model, x.requires_grad_(), optimizer="adamw")["trainable_parameters"] == 0


def test_a_mask_without_values_has_no_padding():
    model, (ids, mask) = llama()
    assert peak(model, (ids, mask.to("meta"))) == peak(model, (ids, mask)) < peak(*llama(padding=1))


def test_a_loss_is_a_function_of_the_result():
    def build():
        return tower(2), (torch.randn(500, 16),)

    def loss(scores):
        return F.cross_entropy(scores.repeat(1, 20), torch.zeros(len(scores), dtype=torch.long))

    assert_agrees(metafx.profile(*build(), loss=loss), real_step(build, loss))
    with pytest.raises(metafx.Error, match=r"one number, and is float32\[500, 48\]"):
        metafx.profile(*build(), loss=lambda scores: scores)
    with pytest.raises(TypeError, match="must return a tensor"):
        metafx.profile(*build(), loss=lambda scores: 1.0)


@pytest.mark.parametrize(
    ("options", "flags"),
    [
        ({}, ""),
        ({"inference": True}, "--inference"),
        (
            {"device": "H100", "autocast": torch.bfloat16, "optimizer": "AdamW"},
            "--device h100 --autocast bf16 --optimizer adamw",
        ),
        (
            {"loss": "cross_entropy", "keep_outputs": True, "accumulation": 3},
            "--loss cross-entropy --keep-outputs --accumulate 3",
        ),
        (
            {"optimizer": torch.optim.Adam, "fused": True, "zero": 2, "ranks": 4},
            "--optimizer adam --fused --zero 2 --ranks 4",
        ),
        (
            {"device": FIXTURES / "device.json", "optimizer": "sgd", "foreach": False},
            f"--device {FIXTURES}/device.json --optimizer sgd --no-foreach",
        ),
    ],
)
def test_each_option_gives_the_json_of_the_command(options, flags):
    model, x = nn.Sequential(nn.Linear(64, 256), nn.ReLU(), nn.Linear(256, 10)), torch.randn(128, 64)
    torch.export.save(torch.export.export(model, (x,)), "model.pt2")
    command = [os.environ["METAFX"], "profile", "model.pt2", "--json", *flags.split()]
    wanted = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    found = figures(model, x, **options)
    assert found.keys() == wanted.keys()
    for key in ("options", "parameters", "flops", "outputs"):
        assert found[key] == wanted[key]
    for key in ("peak_bytes", "saved_bytes", "at_peak", "cuda", "fits", "cross_entropy"):
        assert found["memory"][key] == wanted["memory"][key]
    assert found["seconds"] == pytest.approx(wanted["seconds"])


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"device": "h1000"}, ValueError, "'h1000' is none of cpu"),
        ({"device": {"name": "x", "kind": "cuda", "bandwidth": 900}}, metafx.Error, "'bandwidth': no device has 900"),
        ({"optimiser": "adam"}, TypeError, "no option 'optimiser'"),
        ({"optimizer": "lion"}, ValueError, "'lion' is none of"),
        ({"autocast": torch.float32}, ValueError, "none of bf16, fp16"),
        ({"accumulation": 0}, metafx.Error, "over 0 batches"),
        ({"inference": "no"}, TypeError, "True or False"),
        ({"zero": 2}, metafx.Error, "zero and ranks"),
    ],
)
def test_a_wrong_option_is_named(options, error, cause):
    with pytest.raises(error, match=cause):
        metafx.profile(nn.Linear(2, 2), torch.ones(2), **options)


def test_a_device_file_is_read_however_it_was_saved():
    text = (FIXTURES / "device.json").read_text()
    wanted = figures(nn.Linear(2, 2), torch.ones(2), device=json.loads(text))["options"]
    for encoding in ("utf-8-sig", "utf-16"):
        Path("gpu.json").write_text(text, encoding, newline="\r\n")
        assert figures(nn.Linear(2, 2), torch.ones(2), device="gpu.json")["options"] == wanted


class Stateful(nn.Module):
    def __init__(self, failure=None):
        super().__init__()
        self.linear, self.norm, self.late = nn.Linear(8, 8), nn.BatchNorm1d(8), nn.LazyLinear(3)
        self.register_buffer("total", torch.zeros(8))
        self.calls, self.history, self.cache, self.failure = 0, {"outputs": []}, None, failure
        self.generator = torch.Generator().manual_seed(1)

    def forward(self, x):
        x.mul_(2)
        y = self.norm(F.dropout(self.linear(x))) * random.random() + torch.rand(8, generator=self.generator)
        self.calls += 1
        self.cache = self.extra = y
        self.history["outputs"].append(y)
        self.total += y.detach().sum(0)
        self.linear.bias.data.zero_()
        self.norm.weight.requires_grad_(False)
        self.norm.bias.data = torch.ones(8)
        self.norm.eval()
        if self.failure:
            raise self.failure
        return self.late(y)


@pytest.mark.parametrize("device", ["cpu", "h100"])
@pytest.mark.parametrize("failure", [None, ValueError("bad"), KeyboardInterrupt()])
def test_the_model_is_left_as_it_was(failure, device):
    model, x = Stateful(failure), torch.randn(20, 8)[:4]
    pending = model.linear(x).square().sum()
    pending.backward(retain_graph=True)
    gradient, address = model.linear.weight.grad, model.linear.weight.data_ptr()
    state = copy.deepcopy({name: value for name, value in model.state_dict().items() if "late" not in name})
    before = x.clone(), gradient.clone(), torch.get_rng_state(), model.generator.get_state()
    python_state = random.getstate()
    if failure:
        with pytest.raises(type(failure)):
            metafx.profile(model, x, device=device)
    else:
        assert figures(model, x, device=device)["parameters"] == 72 + 16 + 27

    assert all(torch.equal(value, model.state_dict()[name]) for name, value in state.items())
    assert all(map(torch.equal, before, (x, gradient, torch.get_rng_state(), model.generator.get_state())))
    assert (model.calls, model.history, model.cache, hasattr(model, "extra")) == (0, {"outputs": []}, None, False)
    assert model.linear.weight.grad is gradient and model.linear.weight.data_ptr() == address
    assert model.norm.training and model.norm.weight.requires_grad and model.norm.weight.grad is None
    assert type(model.late) is nn.LazyLinear and random.getstate() == python_state
    assert not torch.cuda.is_available() and not torch.is_autocast_enabled("cuda") and torch.is_grad_enabled()
    pending.backward()
    assert torch.equal(gradient, 2 * before[1])
    model.failure = None
    assert model(x).shape == (4, 3)


def test_backward_does_not_reach_the_graph_that_made_an_input():
    source = nn.Linear(4, 16)
    x = source(torch.ones(3, 4))
    assert figures(tower(1), x)["inputs"][0]["shape"] == [3, 16]
    x.sum().backward()
    assert torch.equal(source.bias.grad, torch.full((16,), 3.0))


def test_a_call_has_its_module_and_its_line():
    def forward(self, x):
        return self.inner(x).tanh()

    line = f"profile_test.py:{forward.__code__.co_firstlineno + 1}"
    report = metafx.profile(nn.Sequential(Calls(forward, inner=nn.Linear(4, 4))), torch.ones(2, 4))
    calls = [(row["op"], row["module"], row["source"]) for row in report.to_dict()["nodes"]]
    assert calls == [("linear", "0.inner", line), ("tanh", "0", line)]
    assert line in report.to_text(by="node")


def test_an_error_points_to_the_users_line():
    def forward(self, x):
        return self.inner(x.repeat(1, 2))

    with pytest.raises(RuntimeError, match=r"0\.inner \(linear\): .*\[2, 8\]") as raised:
        metafx.profile(nn.Sequential(Calls(forward, inner=nn.Linear(4, 4))), torch.ones(2, 4))
    assert "self.inner(x.repeat(1, 2))" in [str(entry.statement).split("return ")[-1] for entry in raised.traceback]


def test_a_function_or_a_method_has_the_parameters_of_its_modules():
    model, x = tower(1), torch.ones(5, 16)
    wanted = figures(model, x)
    for function in (lambda x: model(x), model.forward):
        found = figures(function, x)
        assert (found["parameters"], found["modules"]) == (wanted["parameters"], wanted["modules"])


def test_on_a_gpu_the_model_sees_one():
    seen = []

    def forward(self, x):
        with torch.autocast(x.device.type, enabled=False):
            exact = self.inner(x)
        seen.append((str(x.device), self.inner.weight.is_cuda, self.inner(x).dtype, exact.dtype))
        return exact + torch.arange(4, device=x.device) + torch.ones(4).cuda()

    metafx.profile(Calls(forward, inner=nn.Linear(4, 4)), torch.ones(2, 4), device="a100", autocast="bf16", loss="sum")
    assert seen == [("cuda:0", True, torch.bfloat16, torch.float32)]


def test_a_gpu_is_given_the_batch_and_not_the_data_set_around_it():
    data = torch.ones(100_000, 16)
    assert peak(tower(1), data[:8], device="h100") == peak(tower(1), data[:8].clone(), device="h100")


def test_the_choice_of_attention_kernel_holds_on_a_gpu():
    model, args = BUILDERS["unfused attention"]()
    fused = Calls(lambda self, x: F.scaled_dot_product_attention(self.project(x), x, x), project=model.project)
    scores = 2 * 3 * 200 * 200 * 4
    assert peak(fused, args, device="h100") < scores < peak(model, args, device="h100") / 2


def test_a_branch_on_data_is_listed_with_its_line():
    def forward(self, x):
        y = self.inner(x)
        assert torch.isfinite(y).all() and not y.isnan().any()
        return y if torch.rand(()) < 2 else -y

    first = forward.__code__.co_firstlineno
    stand_in, draw = figures(Calls(forward, inner=nn.Linear(4, 4)), torch.ones(2, 4))["assumptions"]
    assert stand_in.startswith(f"profile_test.py:{first + 2} reads a tensor that has no data")
    assert draw.startswith(f"profile_test.py:{first + 3} reads a random number")


def test_sizes_that_depend_on_weights_are_bounded():
    model = Calls(lambda self, x: self.b(x[self.a(x)[:, 0] > 0]), a=nn.Linear(16, 1), b=nn.Linear(16, 16))
    report = figures(model, torch.ones(50, 16))
    assert report["upper_bound"] and report["flops"]["forward"] == 2 * 50 * 16 * 17


def test_ctc_loss_with_unknown_lengths_takes_the_longest():
    def build(place):
        model = Calls(lambda self, x, *rest: F.ctc_loss(self.a(x).log_softmax(2), *rest), a=nn.Linear(16, 20))
        lengths = [torch.full((4,), length, device=place) for length in (300, 40)]
        return model, (torch.randn(300, 4, 16), torch.ones(4, 40, dtype=torch.long), *lengths)

    truth = real_step(lambda: build("cpu"))
    for place in ("cpu", "meta"):
        report = metafx.profile(*build(place))
        assert_agrees(report, truth)
        assert report.to_dict()["upper_bound"] == (place == "meta")


@torch.library.custom_op("tests::spread", mutates_args=())
def spread(x: torch.Tensor, *, times: int) -> torch.Tensor:
    raise AssertionError("the real kernel has run")


@torch.library.custom_op("tests::shapeless", mutates_args=())
def shapeless(x: torch.Tensor) -> torch.Tensor:
    return x.clone()


spread.register_fake(lambda x, *, times: x.new_empty(len(x), times))
spread.register_autograd(lambda ctx, gradient: gradient[:, :4].clone())


def test_an_operator_of_another_library_has_no_cost_until_one_is_given():
    model = Calls(lambda self, x: spread(self.inner(x), times=100), inner=nn.Linear(4, 4))
    unknown = metafx.profile(model, torch.ones(2, 4))
    assert unknown.to_dict()["outputs"][0]["shape"] == [2, 100]
    assert unknown.to_dict()["uncounted_ops"] == ["tests::spread"] and "at least" in str(unknown)
    metafx.register_cost("tests::spread", lambda x, *, times: x.numel() * times)
    known = figures(model, torch.ones(2, 4))
    assert known["uncounted_ops"] == [] and all_flops(known) == all_flops(unknown.to_dict()) + 800
    with pytest.raises(ValueError, match="no operator 'tests::sprad'"):
        metafx.register_cost("tests::sprad", 0)
    with pytest.raises(RuntimeError, match="fake"):
        metafx.profile(Calls(lambda self, x: shapeless(self.inner(x)), inner=model.inner), torch.ones(2, 4))


def test_a_compiled_model_runs_eagerly_and_the_title_says_so():
    model, x = tower(1), torch.ones(5, 16)
    plain = metafx.profile(model, x)
    for compiled in (torch.compile(model), torch.compile(lambda x: model(x))):
        report = metafx.profile(compiled, x)
        assert "without torch.compile" in str(report).splitlines()[0]
        assert report.to_dict()["modules"] == plain.to_dict()["modules"]
    assert "compile" not in str(plain)


def test_a_model_in_evaluation_mode_gets_no_verdict_unless_that_is_meant():
    model, x = tower(1, dropout=0.5).eval(), torch.ones(5, 16)
    assert "call train() first" in str(metafx.profile(model, x, device="h100"))
    assert figures(model, x, device="h100", eval_mode=True)["memory"]["fits"] is True


def test_the_page_and_the_table_are_written_and_a_notebook_gets_the_page():
    model, args = llama()
    model.model.add_module("</script>", nn.Linear(2, 2))
    report = metafx.profile(model, args)
    report.to_html(Path("report.html"))
    report.to_csv("report.csv", by="op")
    page = Path("report.html").read_text()
    assert "LlamaDecoderLayer" in page and page.count("</script>") == page.count("<script")
    assert Path("report.csv").read_text().startswith("op,calls,")
    assert report._repr_html_().startswith("<iframe") and "<script" not in report._repr_html_()
    Path("weights.pt").write_text("precious")
    with pytest.raises(metafx.Error, match="is there already"):
        report.to_html("weights.pt")
