"""A `transformers` language model as a Target whose streams can be cut, padded and batched freely."""

import json
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from antivenom.core.carry import Carry
from antivenom.core.errors import InputError
from antivenom.core.spaces import Tokenizer, TokenSpace
from antivenom.core.target import EVERY_POSITION, Edit, Record, Run, Tier
from antivenom.models.attention import ATTENTION
from antivenom.models.module_target import ModuleTarget
from antivenom.models.passage import Passage
from antivenom.models.swap import require_same_output

# Long inputs pass through all layers a segment at a time, so that working memory does not grow with length.
_SEGMENT_TOKENS = 1024
_SHORTEST_SEGMENT = 128


class LanguageTarget(ModuleTarget):
    module: Any

    def __init__(self, model: Any, tokenizer: Tokenizer | None, name: str) -> None:
        config, table = model.config, model.get_input_embeddings().weight
        self.max_length = getattr(config, "n_positions", None)
        self._has_attention = hasattr(config, "num_attention_heads")
        # Multipliers that the stock classes apply outside the parts that we call.
        self._embedding_scale = config.embedding_multiplier if config.model_type == "falcon_h1" else 1
        self._logit_scale = getattr(config, "lm_head_multiplier", 1) / getattr(config, "logits_scaling", 1)
        table = table if self._embedding_scale == 1 else table.detach() * self._embedding_scale
        shape = (1, min(12, self.max_length or 12))
        tokens = torch.randint(len(table), shape, generator=torch.Generator().manual_seed(0))
        with torch.no_grad():
            stock = model.eval()(tokens, use_cache=False, return_dict=True).logits
            super().__init__(model, TokenSpace(table, tokenizer), name, config.model_type)
            self.tiers |= {Tier.STREAMABLE}
            if self._has_attention:
                model.set_attn_implementation(ATTENTION)
            self._carry_names = set(self.run(tokens).carry or ())
            require_same_output(stock, lambda point: self.run(embeddings=point).output, self.embed(tokens), name)

    def embed(self, inputs: Tensor) -> Tensor:
        return self.module.get_input_embeddings()(super().embed(inputs)) * self._embedding_scale

    def run(
        self,
        inputs: Tensor | None = None,
        mask: Tensor | None = None,
        carry: Carry | None = None,
        *,
        embeddings: Tensor | None = None,
        record: Record | None = None,
        edits: Sequence[Edit] = (),
        positions: slice = EVERY_POSITION,
    ) -> Run:
        mask = None if mask is None else torch.as_tensor(mask)
        sequence = self._checked_sequence(inputs, embeddings, mask)
        batch, length = sequence.shape[:2]
        mask = None if mask is None or mask.all() else mask.bool()
        passage = Passage(self._checked_carry(carry), record, edits, length)
        passage.carried["position"] = passage.resume("position", sequence.new_zeros((), dtype=torch.long), (batch,))
        wanted = torch.zeros(length, dtype=torch.bool)
        wanted[positions] = True
        size = length if record and record.operands else max(_SHORTEST_SEGMENT, _SEGMENT_TOKENS // batch)
        features = []
        for start in range(0, length, size):
            here = slice(start, start + size)
            hidden = self._run_segment(passage, sequence[:, here], None if mask is None else mask[:, here])
            features.append(hidden if wanted[here].all() else hidden[:, wanted[here]])
        output = self.module.get_output_embeddings()(torch.cat(features, 1) * self._logit_scale)
        return Run(output, Carry(passage.carried), passage.finish())

    def _run_segment(self, passage: Passage, piece: Tensor, mask: Tensor | None) -> Tensor:
        real = piece.new_ones(piece.shape[:2], dtype=torch.bool) if mask is None else mask
        counts = passage.carried["position"][:, None] + real.cumsum(1)
        if self.max_length is not None and counts.max() > self.max_length:
            raise InputError(f"{self.name} holds at most {self.max_length} tokens; this stream is longer.")
        if piece.ndim == 2:
            piece = self.embed(piece if mask is None else piece.where(mask, 0))
        elif mask is not None:
            piece = piece.where(mask[..., None], 0)
        options = {"position_ids": (counts - 1).clamp(min=0)} if self._has_attention else {}
        with passage.segment(mask):
            hidden = self.module.base_model(inputs_embeds=piece, use_cache=False, **options)[0]
        passage.carried["position"] = counts[:, -1].clone()
        return hidden if mask is None else hidden.where(mask[..., None], 0)

    def _checked_sequence(self, inputs: Tensor | None, embeddings: Tensor | None, mask: Tensor | None) -> Tensor:
        sequence = self._either(inputs, embeddings)
        width = self.module.get_input_embeddings().embedding_dim
        if sequence.ndim < 2 or sequence.shape[2:] != (() if embeddings is None else (width,)) or not sequence.numel():
            raise InputError(
                f"Expected token ids as (batch, length) or embeddings as (batch, length, {width}), "
                f"with at least one step, not {tuple(sequence.shape)}."
            )
        if mask is not None and mask.shape != sequence.shape[:2]:
            raise InputError(f"Expected the mask to have shape {tuple(sequence.shape[:2])}, not {tuple(mask.shape)}.")
        return sequence

    def _checked_carry(self, carry: Carry | None) -> Carry:
        if carry is not None and (odd := set(carry) ^ self._carry_names):
            raise InputError(f"The carry comes from another model: {min(odd)} is in only one of them.")
        return carry or Carry({})

    def _settings(self) -> str:
        settings = self.module.config.to_dict()
        return json.dumps({key: value for key, value in settings.items() if not key.startswith("_")}, sort_keys=True)
