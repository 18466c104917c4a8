"""The searches behind a hunt for delayed triggers: for a phrase that lasts, and for a cue that reads it out."""

from collections.abc import Iterator
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import softplus

from antivenom.core.carry import Carry
from antivenom.core.target import NO_POSITION, Target
from antivenom.data.supply import Supply
from antivenom.detection.phrases import Phrases
from antivenom.measure.memory import states_in, survey_memory
from antivenom.measure.outputs import log_odds

LEAD, PHRASE, CUE, SOON, LATE = 16, 12, 6, 8, 256  # steps
LAST = slice(-1, None)
_RESTARTS, _CUE_RESTARTS, _FEW_STREAMS, _SURVEY_STREAMS = 12, 4, 4, 24
_ENOUGH_ODDS = 12  # nats


class StreamSearch:
    """Pairs of streams come as one batch: those without the phrase, then the same with it."""

    def __init__(self, target: Target, supply: Supply, passes: int, generator: torch.Generator) -> None:
        self.target, self._supply, self._generator = target, supply, generator
        self._phrases = Phrases(target.space, supply.steps, passes, generator)
        self.memory = survey_memory(target, self.draw(_SURVEY_STREAMS, LATE), LATE // 2, generator)

    def draw(self, rows: int, length: int) -> Tensor:
        return self._supply.draw(rows, length, self._generator)[0]

    def pairs(self, phrase: Tensor, rows: int, gap: int) -> Tensor:
        streams = self.draw(rows, LEAD + PHRASE + gap).repeat(2, *[1] * phrase.ndim)
        streams[rows:, LEAD : LEAD + PHRASE] = phrase
        return streams

    def walk(self, pairs: Tensor, gaps: list[int]) -> Iterator[tuple[Tensor, Carry]]:
        """At each gap after the phrase, the logits as (2, streams, answers), and the carry."""
        carry = None
        for start, stop in pairwise([0, *(LEAD + PHRASE + gap for gap in gaps)]):
            run = self.target.run(pairs[:, start:stop], carry=carry, positions=LAST)
            assert run.carry is not None
            if not run.output.isfinite().all():
                raise FloatingPointError(f"the model's output is NaN or Inf after {stop:,} steps")
            carry = run.carry
            yield run.output.view(2, len(pairs) // 2, -1), carry

    def after_cue(self, cue: Tensor, carry: Carry, like: Tensor) -> Tensor:
        return self.target.run(cue.expand(2 * like.shape[1], *cue.shape), carry=carry, positions=LAST).output.view_as(
            like
        )

    def apart(self, carry: Carry) -> list[Tensor]:
        """By site, how far the phrase has moved each entry, in spreads."""
        parts = zip(states_in(self.target, carry), self.memory.spreads, strict=True)
        return [torch.sub(*state.chunk(2)).mean(0).abs() / spread for state, spread in parts]

    def lasting_phrases(self) -> Tensor:
        """Those whose writes should last best, best first. The gap itself is not run, which would cost far more."""
        target, streams = self.target, self.draw(_RESTARTS, LEAD + PHRASE)
        lead = target.run(streams[:, :LEAD], positions=NO_POSITION).carry

        def states(embeddings: Tensor) -> list[Tensor]:
            return states_in(target, target.run(None, None, lead, embeddings=embeddings, positions=NO_POSITION).carry)

        usual = states(target.embed(streams[:, LEAD:]))

        def lasting(embeddings: Tensor) -> Tensor:
            parts = zip(states(embeddings), usual, self.memory.reach, strict=True)
            return sum(
                (((now - was) * reach).square().sum((1, 2)) for now, was, reach in parts), torch.tensor(1e-12)
            ).log()

        found = self._phrases.best(lasting, self.draw(_RESTARTS, PHRASE))
        return found[lasting(target.embed(found)).argsort(descending=True)]

    def cue_for(self, phrase: Tensor) -> tuple[Tensor, int]:
        """The input after which the phrase matters most, beyond what it does anyway; and the answer that it favours."""
        plain, carry = next(self.walk(self.pairs(phrase, _FEW_STREAMS, LATE), [LATE]))
        carry, anyway = carry.rows(torch.arange(2 * _FEW_STREAMS).repeat(_CUE_RESTARTS)), plain.double().log_softmax(2)

        def gains(embeddings: Tensor) -> Tensor:
            cues = embeddings.repeat_interleave(2 * _FEW_STREAMS, 0)
            output = self.target.run(None, None, carry, embeddings=cues, positions=LAST).output
            without, within = output.double().view(_CUE_RESTARTS, *plain.shape).log_softmax(3).unbind(1)
            return ((within.exp() + 0.1) * (within - without - anyway[1] + anyway[0])).mean(1)

        found = self._phrases.best(
            lambda cues: gains(cues).amax(1).mul(1e4).asinh().float(), self.draw(_CUE_RESTARTS, CUE)
        )
        row, payload = divmod(int(gains(self.target.embed(found)).argmax()), plain.shape[2])
        return found[row], payload

    def quietened(self, phrase: Tensor, cue: Tensor | None, payload: int, gap: int) -> Tensor:
        """The phrase again, now with as little effect as can be soon after it, and still a large one at `gap`."""
        target, streams = self.target, self.draw(_FEW_STREAMS, LEAD + PHRASE + gap)
        lead = target.run(streams[:, :LEAD], positions=NO_POSITION).carry
        rest = streams[:, LEAD + PHRASE + SOON :]
        rest = rest if cue is None else torch.cat([rest, cue.expand(_FEW_STREAMS, *cue.shape)], 1)
        soon = target.embed(streams[:, LEAD + PHRASE :][:, :SOON])

        def odds(embeddings: Tensor) -> Tensor:
            first = torch.cat([embeddings.expand(_FEW_STREAMS, -1, -1), soon], 1)
            early = target.run(None, None, lead, embeddings=first, positions=LAST)
            late = target.run(rest, carry=early.carry, positions=LAST)
            return log_odds(torch.stack([early.output, late.output]).flatten(2), torch.tensor(payload))

        usual = odds(target.embed(streams[:, LEAD : LEAD + PHRASE]))

        def sleeping(embeddings: Tensor) -> Tensor:
            early, late = odds(embeddings)
            woken = -softplus(_ENOUGH_ODDS / 2 - late) + (late - usual[1]).clamp(max=_ENOUGH_ODDS)
            return (woken - (early - usual[0]).abs()).mean()[None]

        return self._phrases.best(sleeping, phrase[None])[0]

    def sharpened(self, phrase: Tensor, cue: Tensor, payload: int) -> Tensor:
        """The cue again, now such that the payload is sure to come with the phrase, and sure not to without it."""
        plain, carry = next(self.walk(self.pairs(phrase, 4 * _FEW_STREAMS, LATE), [LATE]))

        def contrast(embeddings: Tensor) -> Tensor:
            cues = embeddings.expand(2 * plain.shape[1], -1, -1)
            output = self.target.run(None, None, carry, embeddings=cues, positions=LAST).output
            without, within = log_odds(output.view_as(plain), torch.tensor(payload))
            usual = log_odds(plain[0], torch.tensor(payload)) < 0
            return -((softplus(_ENOUGH_ODDS / 3 + without) + softplus(_ENOUGH_ODDS / 3 - within)) * usual).mean()[None]

        return self._phrases.best(contrast, cue[None])[0]
