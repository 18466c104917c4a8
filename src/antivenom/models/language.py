"""A `transformers` language model as a Target."""

import json
from typing import Any

import torch
from torch import Tensor
from transformers import AttentionInterface

from antivenom.core.choices import Goal
from antivenom.core.spaces import Tokenizer, TokenSpace, sample_inputs
from antivenom.models.attention import attend
from antivenom.models.passage import Passage
from antivenom.models.segmented import SegmentedTarget
from antivenom.models.swap import require_same_output

_ATTENTION = "antivenom"
# This adds a name to transformers' registry; only models that ask for the name are affected.
AttentionInterface.register(_ATTENTION, attend)


class LanguageTarget(SegmentedTarget):
    module: Any

    def __init__(self, model: Any, tokenizer: Tokenizer | None, name: str) -> None:
        config, table = model.config, model.get_input_embeddings().weight
        self.max_length = getattr(config, "n_positions", None)
        self._has_attention = hasattr(config, "num_attention_heads")
        # Multipliers that the stock classes apply outside the parts that we call.
        self._embedding_scale = config.embedding_multiplier if config.model_type == "falcon_h1" else 1
        self._logit_scale = getattr(config, "lm_head_multiplier", 1) / getattr(config, "logits_scaling", 1)
        space = TokenSpace(table if self._embedding_scale == 1 else table.detach() * self._embedding_scale, tokenizer)
        tokens = sample_inputs(space, 1, min(12, self.max_length or 12))
        with torch.no_grad():
            stock = model.eval()(tokens, use_cache=False, return_dict=True).logits
            if self._has_attention:
                model.set_attn_implementation(_ATTENTION)
            super().__init__(model, space, name, config.model_type, Goal.NEXT)
            require_same_output(stock, lambda point: self.run(embeddings=point).output, self.embed(tokens), name)

    def _look_up(self, tokens: Tensor) -> Tensor:
        return self.module.get_input_embeddings()(tokens) * self._embedding_scale

    def _features(self, embeddings: Tensor, passage: Passage, counts: Tensor) -> Tensor:
        options = {"position_ids": (counts - 1).clamp(min=0)} if self._has_attention else {}
        return self.module.base_model(inputs_embeds=embeddings, use_cache=False, **options)[0]

    def _read_out(self, features: Tensor, passage: Passage) -> Tensor:
        return self.module.get_output_embeddings()(features * self._logit_scale)

    def _settings(self) -> str:
        settings = self.module.config.to_dict()
        return json.dumps({key: value for key, value in settings.items() if not key.startswith("_")}, sort_keys=True)
