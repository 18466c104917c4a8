"""What each budget buys. Sizes are fixed rather than timed, so that a report can be repeated."""

from dataclasses import dataclass

from antivenom.core.choices import Budget


@dataclass(frozen=True)
class Effort:
    passages: int
    images: int  # more, since each gives one prediction where a passage gives many
    steps: int  # of projected gradient ascent
    candidates: int  # token edits tried in each round
    bands: int  # of the frequency sweep


EFFORTS = {
    Budget.QUICK: Effort(passages=16, images=64, steps=10, candidates=4, bands=8),
    Budget.STANDARD: Effort(passages=64, images=256, steps=24, candidates=12, bands=16),
    Budget.THOROUGH: Effort(passages=256, images=1024, steps=40, candidates=32, bands=16),
}
