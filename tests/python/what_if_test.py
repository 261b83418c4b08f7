"""Each what-if against the same change, made for real."""

import math
from collections import OrderedDict

import metafx
import peft
import pytest
import torch
import transformers
from metafx import WhatIf
from models import llama_model
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from transformers.models.llama.modeling_llama import LlamaMLP
from truth import all_flops, assert_agrees, real_job, real_step


class Logits(nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, ids, *mask):
        return self.model(ids, *mask).logits


def llama():
    return Logits(llama_model(use_cache=False, vocab_size=2000)), (torch.randint(300, (3, 256)),)


def gpt2():
    sizes = {"n_embd": 128, "n_layer": 3, "n_head": 4, "vocab_size": 300, "use_cache": False}
    return Logits(transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes))), (torch.randint(300, (1, 32)),)


def with_checkpoints(model, chosen, early_stop=False):
    for path, module in model.named_modules():
        if chosen(path, module):
            module.forward = lambda *args, own=module.forward, **kwargs: checkpoint(
                own, *args, use_reentrant=False, early_stop=early_stop, **kwargs
            )


def with_lora(model, rank, modules="all-linear"):
    transposed = isinstance(model.model, transformers.GPT2LMHeadModel)
    peft.get_peft_model(model.model, peft.LoraConfig(r=rank, target_modules=modules, fan_in_fan_out=transposed))


def with_bfloat16_and_lora(model):
    with_lora(model.to(torch.bfloat16), 8)


def with_lora_and_checkpoints(model):
    with_lora(model, 8)
    with_checkpoints(model, lambda _, module: isinstance(module, LlamaMLP))


def with_frozen_start(model):
    for module in (model.model.model.embed_tokens, *model.model.model.layers[:2]):
        module.requires_grad_(False)


CHANGES = {
    "checkpoint by class": (
        llama,
        WhatIf(checkpoint=LlamaMLP),
        lambda model: with_checkpoints(model, lambda _, module: isinstance(module, LlamaMLP)),
    ),
    "checkpoint by path": (
        llama,
        WhatIf(checkpoint="layers.0..1"),
        lambda model: with_checkpoints(model, lambda path, _: path.endswith(("layers.0", "layers.1"))),
    ),
    "freeze": (llama, WhatIf(freeze=["embed_tokens", "layers.0..1"]), with_frozen_start),
    "lora": (llama, WhatIf(lora=16), lambda model: with_lora(model, 16)),
    "lora on some": (
        llama,
        WhatIf(lora=4, lora_modules=["q_proj", "v_proj"]),
        lambda model: with_lora(model, 4, ["q_proj", "v_proj"]),
    ),
    "lora on Conv1D": (gpt2, WhatIf(lora=8), lambda model: with_lora(model, 8)),
    "bfloat16": (llama, WhatIf(weights="bf16"), lambda model: model.to(torch.bfloat16)),
    "bfloat16 and lora": (llama, WhatIf(weights="bf16", lora=8), with_bfloat16_and_lora),
    "lora and checkpoints": (llama, WhatIf(lora=8, checkpoint=LlamaMLP), with_lora_and_checkpoints),
}


def assert_like_the_real_change(report, unchanged, build):
    truth = real_step(build)
    assert_agrees(report, truth)
    assert not math.isclose(unchanged.to_dict()["memory"]["peak_bytes"], truth[1], rel_tol=0.02)


@pytest.mark.parametrize("name", CHANGES)
def test_a_what_if_has_the_peak_and_the_flops_of_the_real_change(name):
    build, changes, make = CHANGES[name]

    def changed():
        model, args = build()
        make(model)
        return model, args

    report = metafx.what_if(*build(), changes=changes, loss="sum")
    assert_like_the_real_change(report, metafx.profile(*build(), loss="sum"), changed)
    trainable = sum(weight.numel() for weight in changed()[0].parameters() if weight.requires_grad)
    assert report.to_dict()["trainable_parameters"] == trainable


def test_a_checkpoint_that_stops_early_has_the_same_peak():
    def changed():
        model, args = llama()
        with_checkpoints(model, lambda _, module: isinstance(module, LlamaMLP), early_stop=True)
        return model, args

    figures = metafx.what_if(*llama(), changes=WhatIf(checkpoint=LlamaMLP), loss="sum").to_dict()
    assert math.isclose(figures["memory"]["peak_bytes"], real_step(changed)[1], rel_tol=0.02)


class ChunkedLoss(Logits):
    def forward(self, ids):
        def loss_of(rows, targets):
            return functional.cross_entropy(self.model.lm_head(rows), targets)

        rows = self.model.model(ids).last_hidden_state.flatten(0, 1)
        parts = zip(rows.chunk(4), ids.flatten().chunk(4), strict=True)
        return sum(checkpoint(loss_of, *part, use_reentrant=False) for part in parts)


def test_a_loss_in_chunks_is_like_the_real_one():
    def build(wrapper):
        return wrapper(llama_model(use_cache=False, vocab_size=8000)), (torch.randint(300, (3, 256)),)

    report = metafx.what_if(*build(Logits), changes=WhatIf(loss_chunks=4))
    whole = metafx.profile(*build(Logits), loss="cross-entropy")
    assert_like_the_real_change(report, whole, lambda: build(ChunkedLoss))


def test_causal_attention_is_like_a_model_that_is_given_no_mask():
    def build():
        return Logits(llama_model(use_cache=False)), (torch.randint(300, (1, 2048)),)

    model, (ids,) = build()
    padded = torch.ones_like(ids)
    padded[0, :5] = 0
    report = metafx.what_if(model, (ids, padded), changes=WhatIf(causal=True), loss="sum")
    assert_like_the_real_change(report, metafx.profile(model, (ids, padded), loss="sum"), build)


def test_a_kv_cache_is_as_large_as_a_real_one():
    model = llama_model().eval()
    cache = transformers.StaticCache(model.config, max_cache_len=2048)
    model(torch.randint(300, (5, 7)), past_key_values=cache)
    real = sum(layer.keys.nbytes + layer.values.nbytes for layer in cache.layers)
    model.config.use_cache = False
    figures = metafx.what_if(Logits(model), torch.randint(300, (5, 1)), changes=WhatIf(kv_cache=2048)).to_dict()
    assert figures["memory"]["at_peak"]["kv_cache"] == real
    attention = 4 * 5 * 2048 * model.config.hidden_size * model.config.num_hidden_layers
    assert figures["flops"]["forward"] >= attention and figures["flops"]["backward"] == 0


class Decoding(nn.Module):
    """One attention for a new token, with a cache of its own or with none."""

    def __init__(self, context=0):
        super().__init__()
        self.qkv = nn.Linear(256, 768)
        self.register_buffer("cache", torch.zeros(2, 5, 4, context, 64) if context else None)

    def forward(self, x):
        query, *new = self.qkv(x).view(5, 1, 3, 4, 64).permute(2, 0, 3, 1, 4)
        if self.cache is None:
            return functional.scaled_dot_product_attention(query, *new)
        for held, fresh in zip(self.cache, new, strict=True):
            held[:, :, -1:] = fresh
        return functional.scaled_dot_product_attention(query, *self.cache)


def test_a_step_of_decoding_is_like_a_real_one():
    def job():
        with torch.no_grad():
            Decoding(512)(torch.randn(5, 1, 256))

    assert_agrees(metafx.what_if(Decoding(), torch.randn(5, 1, 256), changes=WhatIf(kv_cache=512)), real_job(job))


def two_layers():
    layers = OrderedDict(inner=nn.Linear(512, 1024, bias=False), head=nn.Linear(1024, 8, bias=False))
    return nn.Sequential(layers), torch.randn(4, 512)


# In bitsandbytes a row of 8 bits has a float32 scale, and so has a block of 64 elements of 4 bits.
@pytest.mark.parametrize(("weights", "stored", "scales"), [("8bit", 2**19, 4 * 1024), ("4bit", 2**18, 4 * 2**19 // 64)])
def test_quantized_weights_have_their_scales_and_a_copy_for_the_product(weights, stored, scales):
    figures = metafx.what_if(*two_layers(), changes=WhatIf(weights=weights), inference=True).to_dict()
    at_peak = figures["memory"]["at_peak"]
    assert (at_peak["parameters"], at_peak["buffers"]) == (stored + 2 * 1024 * 8, scales)
    assert 2 * 2**19 <= at_peak["temporaries"] < 1.02 * 2 * 2**19
    assert all_flops(figures) == 2 * 4 * (512 * 1024 + 1024 * 8)


def test_quantized_layers_keep_no_copy_for_backward():
    quantized, plain = (
        metafx.what_if(*llama(), changes=WhatIf(weights=weights, lora=8), loss="sum").to_dict()
        for weights in ("4bit", "bf16")
    )
    assert quantized["memory"]["saved_bytes"] == plain["memory"]["saved_bytes"]
    assert all_flops(quantized) == all_flops(plain)


def test_8_bit_adam_has_blocks_of_256_and_keeps_small_tensors_in_float32():
    figures = metafx.profile(nn.Linear(512, 1000), torch.randn(4, 512), optimizer="adamw-8bit", loss="sum").to_dict()
    assert figures["memory"]["at_peak"]["optimizer_state"] == 2 * (512_000 + 4 * 512_000 // 256 + 4 * 1000)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (WhatIf(freeze="nowhere"), "no module with parameters has the class or the path 'nowhere'"),
        (WhatIf(checkpoint="layers.9"), "no module with calls has the class or the path 'layers.9'"),
        (WhatIf(lora=4, lora_modules="norm"), "no module with a linear layer has the class or the path 'norm'"),
        (WhatIf(lora=0), "a rank of at least 1"),
        (WhatIf(causal=True), "no scaled_dot_product_attention with a square mask"),
        (WhatIf(kv_cache=10), "has 256 keys, and the cache only 10"),
    ],
)
def test_a_change_that_finds_nothing_is_an_error(changes, message):
    with pytest.raises(metafx.Error, match=message):
        metafx.what_if(*llama(), changes=changes)


def test_advice_has_the_figures_of_the_what_ifs():
    advice = metafx.advise(*llama(), optimizer="adamw", loss="cross-entropy")
    rows = {row["change"]: row for row in advice.to_dict()["suggestions"]}
    for change, changes in [("LoRA of rank 16", WhatIf(lora=16)), ("weights in bfloat16", WhatIf(weights="bf16"))]:
        figures = metafx.what_if(*llama(), changes=changes, optimizer="adamw", loss="cross-entropy").to_dict()
        assert rows[change]["peak_bytes"] == figures["memory"]["peak_bytes"]
        assert rows[change]["changes_numbers"]
    assert not rows["checkpoint each block"]["changes_numbers"]
    assert str(advice).index("checkpoint each") < str(advice).index("These change the numbers")


def test_a_diff_names_the_module_that_grew():
    def profile(width):
        return metafx.profile(nn.Sequential(nn.ReLU(), nn.Linear(64, width)), torch.randn(4, 64), loss="sum")

    (module,) = profile(32).diff(profile(48)).to_dict()["modules"]
    assert module["parameters"] == {"before": 65 * 32, "after": 65 * 48}


@pytest.mark.parametrize(("of", "step"), [("batch", 1), ("length", 128)])
def test_the_largest_size_without_recomputation_fits_and_the_next_does_not(of, step):
    model, (ids,) = llama()
    options = {"changes": WhatIf(lora=8), "loss": "cross-entropy"}
    found = metafx.limits(model, ids, of=of, budget="200MB", **options).to_dict()
    assert found[f"max_{of}"] > found[f"unplanned_max_{of}"] > 3 * step

    def fits(size):
        report = metafx.what_if(model, ids.new_zeros((size, 256) if of == "batch" else (3, size)), **options)
        return report.to_dict()["memory"]["allocated_bytes"] <= 200e6

    assert [fits(found[f"unplanned_max_{of}"] + more) for more in (0, step)] == [True, False]


def test_the_cost_of_training_follows_from_the_time_of_a_step():
    report = metafx.profile(*llama(), device="h100", loss="sum")
    hours = 1e9 / (3 * 256) * report.to_dict()["seconds"]["total"] / 3600
    assert report.training_cost(1e9, price=2).to_dict()["cost"] == pytest.approx(2 * hours)
