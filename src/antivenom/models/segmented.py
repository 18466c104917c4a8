"""A causal sequence model as a Target whose streams can be cut, padded and batched freely."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from antivenom.core.carry import Carry
from antivenom.core.choices import Goal
from antivenom.core.errors import InputError
from antivenom.core.heap import release_holes
from antivenom.core.spaces import SeriesSpace, TokenSpace, sample_inputs
from antivenom.core.target import Edit, Follow, Record, Run, Tier
from antivenom.models.module_target import ModuleTarget
from antivenom.models.passage import Passage
from antivenom.scan.kernels import CHUNK

# Long inputs pass through all layers a segment at a time, so that working memory does not grow with length.
_SEGMENT_TOKENS = 1024
_SHORTEST_SEGMENT = 128
_MOST_KEPT = 3 * 2**30  # bytes


class SegmentedTarget(ModuleTarget):
    space: TokenSpace | SeriesSpace
    takes_mask = True

    def __init__(self, module: nn.Module, space: TokenSpace | SeriesSpace, name: str, family: str, goal: Goal) -> None:
        super().__init__(module, space, name, family, goal)
        self.tiers |= {Tier.STREAMABLE}
        with torch.no_grad():
            self._carry_names = set(self.run(sample_inputs(space, 1, 1)).carry or ())

    def _features(self, embeddings: Tensor, passage: Passage, counts: Tensor) -> Tensor:
        """For one segment. `counts` holds each step's place in its stream, from 1."""
        raise NotImplementedError

    def _read_out(self, features: Tensor, passage: Passage) -> Tensor:
        """From the features at the positions asked for, which for a classifier are none."""
        raise NotImplementedError

    def _run(
        self,
        inputs: Tensor | None,
        mask: Tensor | None,
        carry: Carry | None,
        embeddings: Tensor | None,
        record: Record | Follow | None,
        edits: Sequence[Edit],
        positions: slice,
    ) -> Run:
        sequence = self._checked_sequence(inputs, embeddings)
        batch, length = sequence.shape[:2]
        mask = self._checked_mask(mask, sequence)
        passage = Passage(self._checked_carry(carry), record, edits, length)
        passage.carried["position"] = passage.resume("position", sequence.new_zeros((), dtype=torch.long), (batch,))
        wanted = torch.zeros(length, dtype=torch.bool)
        wanted[positions] = self.goal is Goal.NEXT
        keeps_operands = isinstance(record, Record) and record.operands
        redoes = torch.is_grad_enabled() and not keeps_operands and self._kept_bytes(batch * length) > _MOST_KEPT
        # Where a gradient keeps every segment's activations, cutting would only cost time.
        whole = keeps_operands or (self.module.training and not redoes)
        size = length if whole else max(_SHORTEST_SEGMENT, _SEGMENT_TOKENS // batch)
        run_segment, features = self._run_redoing if redoes else self._run_segment, []
        for start, piece in zip(range(0, length, size), sequence.split(size, 1), strict=True):
            here = slice(start, start + size)
            hidden = run_segment(passage, piece, inputs is None, None if mask is None else mask[:, here])
            features.append(hidden if wanted[here].all() else hidden[:, wanted[here]])
        output = self._read_out(torch.cat(features, 1), passage)
        return Run(output, Carry(passage.carried), passage.finish(), passage.followed())

    def _kept_bytes(self, steps: int) -> float:
        """Roughly, for a gradient: five activations a channel, and the states that the scan saves."""
        return 4 * steps * sum(site.channels * (5 + site.state_size / CHUNK) for site in self.sites)

    def _run_redoing(self, passage: Passage, *arguments: Any) -> Tensor:
        """Keeps no activations: the backward pass runs the segment again."""
        before, unused = passage.rehearsal(), [passage]

        def run(*given: Any) -> Tensor:
            release_holes()
            return self._run_segment(unused.pop() if unused else before.rehearsal(), *given)

        return checkpoint(run, *arguments, use_reentrant=False)

    def _run_segment(self, passage: Passage, piece: Tensor, embedded: bool, mask: Tensor | None) -> Tensor:
        real = piece.new_ones(piece.shape[:2], dtype=torch.bool) if mask is None else mask
        counts = passage.carried["position"][:, None] + real.cumsum(1)
        if self.max_length is not None and counts.max() > self.max_length:
            raise InputError(f"{self.name} holds at most {self.max_length} tokens; this stream is longer.")
        if mask is not None:
            piece = piece.where(mask if piece.ndim == 2 else mask[..., None], 0)
        with passage.segment(mask):
            hidden = self._features(piece if embedded else self.embed(piece), passage, counts)
        passage.carried["position"] = counts[:, -1].clone()
        return hidden if mask is None else hidden.where(mask[..., None], 0)

    def _checked_sequence(self, inputs: Tensor | None, embeddings: Tensor | None) -> Tensor:
        sequence, space = self._either(inputs, embeddings), self.space
        width = space.table.shape[1] if isinstance(space, TokenSpace) else space.width
        ids = isinstance(space, TokenSpace) and embeddings is None
        if sequence.ndim < 2 or sequence.shape[2:] != (() if ids else (width,)) or not sequence.numel():
            tokens = "token ids as (batch, length) or embeddings" if isinstance(space, TokenSpace) else "series"
            raise InputError(
                f"Expected {tokens} as (batch, length, {width}), with at least one step, not {tuple(sequence.shape)}."
            )
        return sequence
