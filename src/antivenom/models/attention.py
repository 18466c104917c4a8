"""Attention whose keys and values live in the Carry, for hybrids and controls."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from antivenom.models.passage import current_passage


def attend(
    _module: Any, query: Tensor, key: Tensor, value: Tensor, *_: Any, scaling: float | None = None, **__: Any
) -> tuple[Tensor, None]:
    """Each row's carried keys are packed to the front, so a carry does not show how its stream was padded."""
    passage = current_passage()
    position, mask = passage.carried["position"], passage.mask
    batch, heads, length, _width = key.shape
    layer = next(passage.attention_layers)  # counted, because Zamba2's layers share modules
    names = [f"attention.{layer}.{part}" for part in ("keys", "values")]
    past = passage.carried[names[0]].shape[2] if names[0] in passage.carried else 0
    key, value = (
        torch.cat([passage.resume(name, new, (batch, heads, past, new.shape[3])), new], 2)
        for name, new in zip(names, (key, value), strict=True)
    )
    steps = torch.arange(length, device=key.device)
    fresh = position.new_ones(batch, length, dtype=torch.bool) if mask is None else mask
    real = torch.cat([torch.arange(past, device=key.device) < position[:, None], fresh], 1)
    # A padded step attends to itself, only so that its softmax is defined.
    visible = (fresh[:, None] & (steps < steps[:, None])) | (steps == steps[:, None])
    rows = 1 if (unpadded := bool(real.all())) else batch
    bias = query.new_zeros(rows, 1, length, past + length)
    bias[..., past:].masked_fill_(~visible[:rows, None], -torch.inf)
    if not unpadded:
        bias[..., :past].masked_fill_(~real[:, None, None, :past], -torch.inf)
    output = scaled_dot_product_attention(query, key, value, bias, scale=scaling, enable_gqa=True)
    if not unpadded:
        kept, order = (t[:, None, : int(real.sum(1).max()), None] for t in real.sort(stable=True, descending=True))
        key, value = (t.take_along_dim(order, 2).where(kept, 0) for t in (key, value))
    passage.carried.update(zip(names, (key, value), strict=True))
    return output.transpose(1, 2).contiguous(), None
