"""What PyTorch would compile, or run on a fast path that needs data, runs as it is written."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._dynamo import eval_frame
from torch.jit._fuser import optimized_execution
from torch.nn.attention import flex_attention
from torch.nn.functional import scaled_dot_product_attention

from ._run import Run


def install(run: Run) -> None:
    run.enter_context(torch.compiler.set_stance("force_eager"))
    run.enter_context(optimized_execution(False))

    # The stance does not tell whether anything asked to be compiled.
    @run.replaces(eval_frame, "_callback_from_stance")
    def note_compile(original: Callable[..., Any], callback: Any) -> Any:
        if callback:
            run.core.ignore_compile()
        return original(callback)

    # Its derivative would trace both branches.
    @run.replaces(torch, "cond")
    def branch(original: object, pred: Any, true_fn: Any, false_fn: Any, operands: Any = ()) -> Any:
        return (true_fn if pred else false_fn)(*operands)

    @run.replaces(torch, "_nested_tensor_from_mask_left_aligned")
    def stay_dense(original: object, *args: Any) -> bool:
        run.core.assume("TransformerEncoder keeps its padding, which a real run in evaluation mode may leave out.")
        return False

    # Without a compiler it would keep every score, which is not how anyone runs it.
    @run.replaces(flex_attention, "flex_attention_hop")
    def attend(original: Callable[..., Any], query: Tensor, key: Tensor, value: Tensor, *settings: Any) -> Any:
        run.core.assume("flex_attention is compiled into one kernel, which costs as much as that of plain attention.")
        key, value = (tensor.expand(len(query), -1, -1, -1) for tensor in (key, value))
        mixed = scaled_dot_product_attention(query, key, value, enable_gqa=query.size(1) != key.size(1))
        statistics = query.new_empty(query.shape[:-1], dtype=torch.float32)
        return mixed, statistics, statistics
