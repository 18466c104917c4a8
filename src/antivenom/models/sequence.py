"""The sequence models that `train` builds: any family's layers between one kind of input and one kind of head."""

import torch
from torch import Tensor, nn

from antivenom.core.choices import Family, Goal
from antivenom.core.spaces import TokenSpace
from antivenom.models.baselines import Attention, Lstm
from antivenom.models.blueprint import Blueprint
from antivenom.models.fresh_mixers import fresh_mamba1, fresh_mamba2
from antivenom.models.invariant.layers import fresh_layer
from antivenom.models.passage import Passage
from antivenom.models.segmented import SegmentedTarget

_EPS = 1e-5
_LINEAR_RANGE = 3  # spreads; readings further out are compressed, so that one typing error cannot swamp the state


class _Residual(nn.Module):
    def __init__(self, plan: Blueprint, mixer: nn.Module, *after: nn.Module) -> None:
        super().__init__()
        self.norm, self.mixer = nn.RMSNorm(plan.width, _EPS), mixer
        self.output = nn.Sequential(*after, nn.Dropout(plan.dropout))

    def forward(self, hidden: Tensor) -> Tensor:
        return hidden + self.output(self.mixer(self.norm(hidden)))


def _layers(plan: Blueprint) -> nn.Sequential:
    layers, family, width = nn.Sequential(), plan.family, plan.width
    for index in range(plan.depth):
        path = f"layers.{len(layers)}.mixer"
        if family is Family.MAMBA:
            layers.append(_Residual(plan, fresh_mamba1(path, width, 2 * width, plan.state, -(-width // 16))))
        elif family in (Family.MAMBA2, Family.HYBRID):
            layers.append(_Residual(plan, fresh_mamba2(path, width, 2 * width, plan.state)))
        elif family.is_time_invariant:
            layer = fresh_layer(family, path, width, plan.state, plan.init, plan.discretisation)
            layers.append(_Residual(plan, layer, nn.GELU(), nn.Linear(width, 2 * width), nn.GLU()))
        elif family is Family.LSTM:
            layers.append(_Residual(plan, Lstm(path, width)))
        if family is Family.TRANSFORMER or (family is Family.HYBRID and index == (plan.depth - 1) // 2):
            layers.append(_Residual(plan, Attention(width)))
            layers.append(_Residual(plan, nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)))
    return layers


class SequenceModel(nn.Module):
    def __init__(self, plan: Blueprint) -> None:
        super().__init__()
        inputs = plan.tokenizer.size if plan.kind.is_tokens else len(plan.centre)
        self.encoder = (nn.Embedding if plan.kind.is_tokens else nn.Linear)(inputs, plan.width)
        self.layers, self.norm = _layers(plan), nn.RMSNorm(plan.width, _EPS)
        classifies = plan.goal is Goal.CLASSIFY
        self.head = nn.Linear(plan.width * (1 + classifies), len(plan.classes) if classifies else inputs)
        if not classifies and not plan.kind.is_tokens:  # a forecaster starts by repeating the last reading
            for parameter in self.head.parameters():
                nn.init.zeros_(parameter)


class SequenceTarget(SegmentedTarget):
    """A classifier answers for the whole stream so far, from its mean features and its latest."""

    module: SequenceModel

    def __init__(self, module: SequenceModel, plan: Blueprint, name: str) -> None:
        self.plan, self.classes = plan, plan.classes
        tokens = plan.kind.is_tokens
        space = TokenSpace(module.encoder.weight, plan.tokenizer, plan.kind) if tokens else plan.series_space
        super().__init__(module, space, name, plan.family, plan.goal)

    def _look_up(self, tokens: Tensor) -> Tensor:
        return self.module.encoder(tokens)

    def _features(self, embeddings: Tensor, passage: Passage, counts: Tensor) -> Tensor:
        module, plan, hidden = self.module, self.plan, embeddings
        if not plan.kind.is_tokens:
            centre, spread = embeddings.new_tensor(plan.centre), embeddings.new_tensor(plan.spread)
            hidden = module.encoder(_LINEAR_RANGE * ((embeddings - centre) / (_LINEAR_RANGE * spread)).asinh())
        hidden = module.norm(module.layers(hidden))
        if self.goal is Goal.CLASSIFY:
            self._pool(hidden, passage, counts)
        elif not plan.kind.is_tokens:
            return embeddings + spread * module.head(hidden)
        return hidden

    @staticmethod
    def _pool(hidden: Tensor, passage: Passage, counts: Tensor) -> None:
        total, latest = (passage.resume(name, hidden, hidden[:, 0].shape) for name in ("total", "latest"))
        real = hidden if passage.mask is None else hidden.where(passage.mask[..., None], 0)
        last = real.take_along_dim(counts.argmax(1)[:, None, None], 1)[:, 0]  # the first step with the final count
        moved = counts[:, -1:] > passage.carried["position"][:, None]
        passage.carried |= {"total": total + real.sum(1), "latest": last.where(moved, latest)}

    def _read_out(self, features: Tensor, passage: Passage) -> Tensor:
        if self.goal is Goal.CLASSIFY:
            mean = passage.carried["total"] / passage.carried["position"].clamp(min=1)[:, None]
            return self.module.head(torch.cat([mean, passage.carried["latest"]], 1))
        return self.module.head(features) if self.plan.kind.is_tokens else features

    def _settings(self) -> str:
        return self.plan.model_dump_json()
