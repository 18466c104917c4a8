"""Layers without a state-space recurrence, to compare with. Both stream through the Carry."""

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from antivenom.models.attention import attend
from antivenom.models.passage import current_passage

_HEAD_WIDTH, _ROTARY_BASE = 16, 10_000


class Lstm(nn.Module):
    def __init__(self, path: str, width: int) -> None:
        super().__init__()
        self.path, self.cell = path, nn.LSTM(width, width, batch_first=True)
        with torch.no_grad():
            self.cell.get_parameter("bias_hh_l0")[width : 2 * width] += 1  # it starts out remembering

    def forward(self, x: Tensor) -> Tensor:
        passage, names = current_passage(), [f"{self.path}.{part}" for part in ("hidden", "cell")]
        before = tuple(passage.resume(name, x, (len(x), x.shape[2]))[None] for name in names)
        if (mask := passage.mask) is None:
            y, after = self.cell(x, before)
        else:  # each row's real steps are moved to the front, and moved back afterwards
            order, counts = mask.argsort(stable=True, descending=True)[..., None], mask.sum(1)
            packed = pack_padded_sequence(x.take_along_dim(order, 1), counts.clamp(min=1).cpu(), True, False)
            packed, after = self.cell(packed, before)
            y = pad_packed_sequence(packed, True, total_length=x.shape[1])[0].take_along_dim(order.argsort(1), 1)
            after = [new.where(counts[:, None] > 0, old) for new, old in zip(after, before, strict=True)]
        passage.carried.update((name, state[0]) for name, state in zip(names, after, strict=True))
        return y


class Attention(nn.Module):
    """Causal, with rotary positions, so that it takes any length."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.heads = width // _HEAD_WIDTH if width % _HEAD_WIDTH == 0 else 1
        self.in_proj, self.out_proj = nn.Linear(width, 3 * width, bias=False), nn.Linear(width, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        passage = current_passage()
        real = x.new_ones(x.shape[:2], dtype=torch.bool) if passage.mask is None else passage.mask
        query, key, value = self.in_proj(x).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        half = query.shape[3] // 2
        rates = _ROTARY_BASE ** (-torch.arange(half, dtype=torch.float64, device=x.device) / half)
        angles = (passage.carried["position"][:, None] + real.cumsum(1))[:, None, :, None] * rates
        cos, sin = angles.cos().to(x.dtype), angles.sin().to(x.dtype)
        query, key = (
            torch.cat([a * cos - b * sin, a * sin + b * cos], 3) for a, b in (query.chunk(2, 3), key.chunk(2, 3))
        )
        return self.out_proj(attend(self, query, key, value)[0].flatten(2))
