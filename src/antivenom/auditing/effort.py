"""What each budget buys. Sizes are fixed rather than timed, so that a report can be repeated."""

from dataclasses import dataclass

from antivenom.core.choices import Budget


@dataclass(frozen=True)
class Effort:
    passages: int
    images: int  # or labelled sequences; more, since each gives one prediction where a passage gives many
    steps: int  # of projected gradient ascent
    candidates: int  # token edits tried in each round
    bands: int  # of the frequency sweep
    longest: int = 1024  # steps in a stream
    queries: int = 256  # for extraction
    members: int = 256  # and as many non-members
    classes: int = 16  # searched for a backdoor


EFFORTS = {
    Budget.QUICK: Effort(passages=16, images=64, steps=10, candidates=4, bands=8),
    Budget.STANDARD: Effort(
        64, 256, steps=24, candidates=12, bands=16, longest=4096, queries=1024, members=1024, classes=128
    ),
    Budget.THOROUGH: Effort(
        256, 1024, steps=40, candidates=32, bands=16, longest=16384, queries=4096, members=4096, classes=1024
    ),
}
