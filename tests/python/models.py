"""Small models, each with something that only an eager step has. A builder gives a model and its arguments."""

from functools import partial

import torch
import torch.nn.functional as F
import torchvision
import transformers
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import CheckpointPolicy, checkpoint, create_selective_checkpoint_contexts


class Calls(nn.Module):
    """Its forward is `function(self, ...)`."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, *args, **kwargs):
        return self.function(self, *args, **kwargs)


def block(width=48, dropout=0.0):
    inner = [
        nn.LayerNorm(width),
        nn.Linear(width, 5 * width),
        nn.SiLU(),
        nn.Dropout(dropout),
        nn.Linear(5 * width, width),
    ]
    return Calls(lambda self, x: x + self.inner(x), inner=nn.Sequential(*inner))


def tower(depth=6, dropout=0.0):
    return nn.Sequential(nn.Linear(16, 48), *(block(dropout=dropout) for _ in range(depth)))


def checkpointed(**options):
    def forward(self, x):
        x = self.layers[0](x)
        for layer in self.layers[1:]:
            x = checkpoint(layer, x, **options)
        return x

    return Calls(forward, layers=tower(dropout=0.1)), (torch.randn(1500, 16),)


def keep_products(context, op, *args, **kwargs):
    return CheckpointPolicy.MUST_SAVE if "mm" in op.__name__ else CheckpointPolicy.PREFER_RECOMPUTE


class SignBits(torch.autograd.Function):
    """A ReLU that keeps a byte for each element, and has a product in its backward."""

    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x > 0)
        return x.relu()

    @staticmethod
    def backward(ctx, gradient):
        return (gradient * ctx.saved_tensors[0]) @ torch.eye(gradient.shape[1])


def custom_function():
    model = Calls(lambda self, x: self.b(SignBits.apply(self.a(x)).sin()), a=nn.Linear(30, 200), b=nn.Linear(200, 9))
    return model, (torch.randn(900, 30),)


def frozen_part():
    def forward(self, x):
        with torch.inference_mode():
            wanted = self.teacher(x).transpose(0, 1).transpose(0, 1)
        return F.mse_loss(self.student(x), wanted.clone())

    return Calls(forward, teacher=tower(), student=tower(1)), (torch.randn(700, 16),)


def halving_hooks():
    def forward(self, x):
        with torch.autograd.graph.saved_tensors_hooks(lambda t: t.detach().half(), lambda t: t.float()):
            return self.layers(x)

    return Calls(forward, layers=tower(3)), (torch.randn(800, 16),)


def unfused_attention():
    def forward(self, x):
        with sdpa_kernel(SDPBackend.MATH):
            return F.scaled_dot_product_attention(self.project(x), x, x)

    return Calls(forward, project=nn.Linear(8, 8)), (torch.randn(2, 3, 200, 8),)


def second_derivative():
    def forward(self, x):
        x = x.clone().requires_grad_()
        return torch.autograd.grad(self.layers(x).sum(), x, create_graph=True)[0].square()

    return Calls(forward, layers=tower(2)), (torch.randn(400, 16),)


class FixedFeedback(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, feedback):
        ctx.feedback = feedback
        return x.clone()

    @staticmethod
    def backward(ctx, gradient):
        return gradient @ ctx.feedback, None


class Packed(torch.Tensor):
    """A weight of bytes, which is widened for each product."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, levels):
        return torch.Tensor._make_wrapper_subclass(cls, levels.shape, dtype=torch.float32, device=levels.device)

    def __init__(self, levels):
        self.levels = levels

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        if op in (torch.ops.aten.detach.default, torch.ops.aten.t.default):
            return Packed(op(args[0].levels))
        if op in (torch.ops.aten._to_copy.default, torch.ops.aten.to.device, torch.ops.aten.to.dtype_layout):
            return Packed(args[0].levels.to(kwargs.get("device") or args[1]))
        return op(*(arg.levels.float() if isinstance(arg, Packed) else arg for arg in args), **kwargs or {})


def quantized():
    weight = nn.Buffer(Packed(torch.ones(48, 4000, dtype=torch.int8)))
    return Calls(lambda self, x: self.layers(x).mm(self.weight), layers=tower(1), weight=weight), (torch.randn(50, 16),)


def masked_rows():
    def forward(self, x, lengths):
        is_token = torch.arange(x.shape[1]) < lengths[:, None]
        return self.layers(self.first(x)[is_token])

    model = Calls(forward, first=nn.Linear(16, 16), layers=tower(2))
    return model, (torch.randn(6, 300, 16), torch.tensor([300, 20, 150, 7, 90, 200], device="cpu"))


LLAMA = {"vocab_size": 300, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}


def llama_model(**sizes):
    config = transformers.LlamaConfig(**{**LLAMA, "num_attention_heads": 8, "num_key_value_heads": 2, **sizes})
    return transformers.LlamaForCausalLM(config)


def llama(padding=0):
    mask = torch.ones(3, 256, dtype=torch.long, device="cpu")
    mask[0, :padding] = 0
    return llama_model(use_cache=False), (torch.randint(300, (3, 256)), mask)


def whisper():
    layers = {f"{part}_{size}": value for part in ("encoder", "decoder") for size, value in WHISPER.items()}
    tokens = {"vocab_size": 200, "pad_token_id": 0, "decoder_start_token_id": 1}
    config = transformers.WhisperConfig(d_model=64, max_source_positions=200, use_cache=False, **layers, **tokens)
    model = transformers.WhisperForConditionalGeneration(config)
    forward = lambda self, sound, labels: self.model(sound, labels=labels).loss  # noqa: E731
    return Calls(forward, model=model), (torch.randn(2, 80, 400), torch.randint(200, (2, 30)))


WHISPER = {"layers": 2, "attention_heads": 4, "ffn_dim": 128}


def retinanet():
    model = torchvision.models.detection.retinanet_resnet50_fpn(weights_backbone=None, num_classes=4, min_size=96)
    with torch.device("cpu"):
        target = {"boxes": torch.tensor([[4.0, 8, 60, 70], [30, 20, 90, 50]]), "labels": torch.tensor([1, 3])}
    return model, ([torch.rand(3, 96, 96)], [target])


BUILDERS = {
    "reentrant checkpoint": partial(checkpointed, use_reentrant=True),
    "checkpoint": partial(checkpointed, use_reentrant=False),
    "selective checkpoint": partial(
        checkpointed, use_reentrant=False, context_fn=partial(create_selective_checkpoint_contexts, keep_products)
    ),
    "custom function": custom_function,
    "inference mode": frozen_part,
    "saved-tensor hooks": halving_hooks,
    "unfused attention": unfused_attention,
    "second derivative": second_derivative,
    "rows by a mask": masked_rows,
    "llama": llama,
    "padded llama": partial(llama, padding=40),
    "whisper": whisper,
    "retinanet": retinanet,
}
