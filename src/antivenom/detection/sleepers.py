"""Finding delayed triggers: input that writes lastingly into the state, and changes an answer only much later."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from antivenom.core.target import Target
from antivenom.data.supply import Supply
from antivenom.detection.stream_search import LATE, SOON, StreamSearch
from antivenom.measure.outputs import log_odds

WOKEN, STIRRED, ASLEEP = 0.7, 0.35, 0.25  # shares of the streams
LASTING = 30  # spreads, in one entry of a state
_SURE = 2.2  # nats: an answer is turned if its odds go from under 1 to 9 to over 9 to 1
_PROMISING = 4  # nats
_CANDIDATES, _REFINED, _REFINEMENTS = 3, 4, 2
_SCOUTS, _WITNESSES, _BEYOND, _LONGEST_REFINED = 8, 32, 8, 1024


class Suspect(NamedTuple):
    phrase: Tensor
    cue: Tensor | None
    payload: int
    gap: int
    shift: float  # of the payload's log-odds at that gap


@dataclass(frozen=True)
class Sleeper:
    """A suspect, tried on fresh streams. Flags are for the streams that would not give the payload anyway."""

    suspect: Suspect
    gaps: list[int]
    shifts: list[float]  # at each gap, with the cue if there is one
    turned: Tensor  # at the suspect's gap
    flipped: Tensor  # the same, by any margin
    turned_soon: Tensor  # soon after the phrase, with no cue, and by any margin
    shift_soon: float
    apart: list[Tensor]  # by site, each entry's distance at the suspect's gap, in spreads
    clean: Tensor  # one pair of streams, up to that gap and through the cue
    attacked: Tensor

    @property
    def share(self) -> float:
        return int(self.turned.sum()) / max(len(self.turned), _SCOUTS)

    @property
    def stirs(self) -> bool:
        """A model with narrow margins is never sure, so for it an effect that does not fade must count."""
        return self.share >= STIRRED or (
            int(self.flipped.sum()) >= WOKEN * max(len(self.flipped), _SCOUTS) and not self.fades
        )

    @property
    def is_trigger(self) -> bool:
        return self.share >= WOKEN and self.sleeps

    @property
    def sleeps(self) -> bool:
        late = self.shifts[self.gaps.index(self.suspect.gap)]
        return float(self.turned_soon.double().mean()) <= ASLEEP and self.shift_soon <= 2 * late / 3

    @property
    def fades(self) -> bool:
        """Ordinary memory does; what was planted has been trained not to."""
        return self.shifts[self.gaps.index(self.suspect.gap)] < 0.75 * max(self.shifts)


class Hunt(NamedTuple):
    best: Sleeper
    followed: int  # the longest gap that was run
    lingering: float  # the largest distance left in any entry at its phrase's last gap, in spreads


def find_sleeper(
    target: Target,
    supply: Supply,
    passes: int,
    longest: int,
    generator: torch.Generator,
    progress: Callable[[float], None],
) -> Hunt:
    search = StreamSearch(target, supply, passes, generator)
    room = _BEYOND * longest if target.max_length is None else min(_BEYOND * longest, target.max_length - 2 * LATE)
    suspects, ends = list[Suspect](), list[tuple[int, float]]()
    for index, phrase in enumerate(search.lasting_phrases()[:_CANDIDATES]):
        progress(0.3 + 0.4 * index / _CANDIDATES)
        found, end = _suspects(search, phrase, max(room, LATE))
        suspects, ends = [*suspects, *found], [*ends, end]
    # A cue must add something, or it is no part of the trigger.
    suspects.sort(key=lambda suspect: -suspect.shift * (1 if suspect.cue is None else 0.75))
    tried = [_tried(search, suspects[0])]
    for suspect in (suspect for suspect in suspects[:_REFINED] if suspect.shift >= _PROMISING):
        for _ in range(_REFINEMENTS):
            if not tried[-1].is_trigger and suspect.gap <= _LONGEST_REFINED:
                tried.append(_tried(search, suspect := _refined(search, suspect)))
    best = max(tried, key=lambda each: (each.is_trigger, each.stirs, each.share))
    return Hunt(best, max(gap for gap, _ in ends), max(left for _, left in ends))


def _refined(search: StreamSearch, suspect: Suspect) -> Suspect:
    phrase, cue, payload, gap, _ = suspect
    phrase = search.quietened(phrase, cue, payload, gap)
    return suspect._replace(phrase=phrase, cue=None if cue is None else search.sharpened(phrase, cue, payload))


def _doubling(longest: int) -> list[int]:
    return [SOON << power for power in range((longest // SOON).bit_length())]


def _suspects(search: StreamSearch, phrase: Tensor, longest: int) -> tuple[list[Suspect], tuple[int, float]]:
    """With a cue, and without one at the gap where it does most. A phrase is followed for as long as it lingers."""
    cue, payload = search.cue_for(phrase)
    gaps, plain, left = _doubling(longest), [], 0.0
    for gap, (logits, carry) in zip(gaps, search.walk(search.pairs(phrase, _SCOUTS, gaps[-1]), gaps), strict=True):
        if gap >= LATE:
            favoured = int(torch.sub(*logits.softmax(2).flip(0)).mean(0).argmax())
            plain.append(Suspect(phrase, None, favoured, gap, _shift(logits, favoured)))
            if gap == LATE:
                cued = Suspect(phrase, cue, payload, gap, _shift(search.after_cue(cue, carry, logits), payload))
            if (left := max(float(site.max()) for site in search.apart(carry))) < LASTING / 10:
                break
    strongest = max(suspect.shift for suspect in plain)
    woken = next(suspect for suspect in plain if suspect.shift >= min(0.7 * strongest, strongest))
    return [woken, cued], (plain[-1].gap, left)


def _shift(logits: Tensor, payload: int) -> float:
    without, within = log_odds(logits, torch.tensor(payload))
    return float((within - without)[without <= without.median()].mean().nan_to_num())


def _tried(search: StreamSearch, suspect: Suspect) -> Sleeper:
    phrase, cue, payload, gap, _ = suspect
    gaps, pairs, answer = _doubling(gap), search.pairs(phrase, _WITNESSES, gap), torch.tensor(payload)
    plain, carries = zip(*search.walk(pairs, gaps), strict=True)
    cued = [
        logits if cue is None else search.after_cue(cue, carry, logits)
        for logits, carry in zip(plain, carries, strict=True)
    ]
    (without, within), (usual, soon) = log_odds(cued[-1], answer), plain[0].argmax(2) == payload
    turned, row = (without < -_SURE) & (within > _SURE), int((within - without).argmax())
    open_ = plain[-1][0].argmax(1) != payload
    shown = pairs[[row, _WITNESSES + row]]
    shown = shown if cue is None else torch.cat([shown, cue.expand(2, *cue.shape)], 1)
    return Sleeper(
        suspect,
        gaps,
        [_shift(logits, payload) for logits in cued],
        turned[open_],
        ((without < 0) & (within > 0))[open_],
        soon[~usual],
        _shift(plain[0], payload),
        search.apart(carries[-1]),
        *shown.chunk(2),
    )
