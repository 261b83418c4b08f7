"""The costs that users state for the operators of other libraries."""

from collections.abc import Callable
from typing import Any

import torch

COSTS: dict[str, Callable[..., int]] = {}


def register_cost(op: Any, flops: float | Callable[..., float]) -> None:
    """States the FLOPs of a custom operator, whose cost is otherwise listed as unknown.

    Args:
        op: A name such as `"mylib::rope"`, a member of `torch.ops`, or what `torch.library.custom_op` returned. It
            cannot be one of PyTorch's own.
        flops: A number, or a function of the operator's arguments.
    """
    name = _name_of(op)

    def cost(*args: Any, **kwargs: Any) -> int:
        count = round(flops(*args, **kwargs) if callable(flops) else flops)
        if not 0 <= count < 2**63:
            raise ValueError(f"{name} cannot take {count} FLOPs")
        return count

    COSTS[name] = cost


def _name_of(op: Any) -> str:
    if isinstance(op, str):
        namespace, _, name = op.removeprefix("torch.ops.").replace("::", ".").partition(".")
        if not name or not hasattr(getattr(torch.ops, namespace), name.partition(".")[0]):
            raise ValueError(f"there is no operator {op!r}: import its library first, and name it as 'mylib::rope'")
        op = getattr(getattr(torch.ops, namespace), name.partition(".")[0])
    packet = getattr(getattr(op, "_opoverload", op), "overloadpacket", op)
    if not isinstance(packet, torch._ops.OpOverloadPacket):
        raise TypeError(f"{op!r} is no operator: name one as 'mylib::rope'")
    qualified: str = packet._qualified_op_name
    if qualified.startswith("aten::"):
        raise ValueError(f"{qualified} is one of PyTorch's own operators, whose costs cannot be replaced")
    return qualified
