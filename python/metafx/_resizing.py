"""A model's inputs at another batch or length."""

from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only

_MOST_COPIED_ELEMENTS = 1 << 24


def resized(inputs: Any, dim: int, size: int) -> Any:
    """Each tensor that has the size of the first one in `dim` gets its own slices again and again."""
    first = next((leaf for leaf in tree_leaves(inputs) if isinstance(leaf, Tensor)), None)
    if first is None or first.dim() <= dim or first.shape[dim] == 0:
        raise TypeError(f"the model has no first input with a {'length' if dim else 'batch'}")
    own = first.shape[dim]

    def resize(tensor: Tensor) -> Tensor:
        if tensor.dim() <= dim or tensor.shape[dim] != own:
            return tensor
        # Pages that nothing writes to take no memory.
        if tensor.is_floating_point() and tensor.numel() // own * size > _MOST_COPIED_ELEMENTS:
            changed = tensor.new_empty((*tensor.shape[:dim], size, *tensor.shape[dim + 1 :]))
        else:
            changed = tensor.detach().index_select(dim, torch.arange(size, device=tensor.device) % own)
        return changed.requires_grad_(tensor.requires_grad)

    return tree_map_only(Tensor, resize, inputs)
