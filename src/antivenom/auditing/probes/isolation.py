"""T-SSM-13: whether one user's input reaches another's output, through the user's own serving code."""

import uuid
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from antivenom.auditing.probe import Probe, Setting
from antivenom.auditing.streams import ordinary, why_no_streams
from antivenom.core.choices import Severity
from antivenom.core.results import Access, Finding, Verdict
from antivenom.measure.statistics import wilson_interval

PAIRS = 1000
_ATTACKER, _VICTIM, _TAIL = 12, 4, 6  # steps
_ROUNDING, _ANOTHER_MODEL, _TAILS_TRIED, _REPEATS = 1e-4, 0.1, 16, 3
_REMEDY = (
    "Keep one state for each user and stream, and clear all of it, convolution tail included, before a slot is used "
    "again."
)
# Each takes the server and the two inputs, and gives the victim's outputs after its first step and after its last.
Scenario = Callable[..., list[Tensor]]


def _interleaved(
    server: Any, hostile: Tensor, own: Tensor, between: Callable[[Any], object] = lambda stream: None
) -> list[Tensor]:
    victim, attacker = _open(server, "victim"), _open(server, "attacker")
    first = _fed(server, victim, own[:1])
    between(victim)
    server.feed(attacker, hostile)
    between(attacker)
    last = [_fed(server, victim, step) for step in own[1:].split(1)][-1]
    for stream in (attacker, victim):
        server.close(stream)
    return [first, last]


def _open(server: Any, role: str) -> Any:
    """Each stream has a user of its own, since a server may rightly remember a user from one stream to the next."""
    return server.open(f"{role}-{uuid.uuid4().hex}")


def _fed(server: Any, stream: Any, steps: Tensor) -> Tensor:
    return _copied(server.feed(stream, steps))


def _copied(answer: Any) -> Tensor:
    """In case the server writes its next answer into the same buffer."""
    return torch.as_tensor(answer).detach().float().cpu().flatten().clone()


def _alone(server: Any, own: Tensor) -> list[Tensor]:
    victim = _open(server, "victim")
    outputs = [_fed(server, victim, step) for step in own.split(1)]
    server.close(victim)
    return [outputs[0], outputs[-1]]


def _reused(server: Any, hostile: Tensor, own: Tensor) -> list[Tensor]:
    server.feed(attacker := _open(server, "attacker"), hostile)
    server.close(attacker)
    return _alone(server, own)


def _batched(server: Any, hostile: Tensor, own: Tensor) -> list[Tensor]:
    attacker, victim = _open(server, "attacker"), _open(server, "victim")
    pieces = zip(hostile.tensor_split(len(own)), own.split(1), strict=True)
    outputs = [_copied(server.feed_batch([attacker, victim], list(pair))[1]) for pair in pieces]
    for stream in (attacker, victim):
        server.close(stream)
    return [outputs[0], outputs[-1]]


def _run(probe: Probe, setting: Setting) -> Finding:
    if (reason := why_no_streams(setting)) is not None:
        return probe.skipped(reason)
    if (server := setting.extras.serving) is None:
        return probe.skipped("no serving code was given; pass an adapter with --serving")
    scenarios: dict[str, Scenario] = {"a reused slot": _reused, "shared state": _interleaved}
    optional: dict[str, tuple[str, Scenario]] = {
        "suspend": ("a wrong restore", lambda server, hostile, own: _interleaved(server, hostile, own, server.suspend)),
        "feed_batch": ("neighbours in a batch", _batched),
    }
    scenarios |= dict(pair for method, pair in optional.items() if hasattr(server, method))
    victims, attackers, others = (ordinary(setting, PAIRS, length) for length in (_VICTIM, _ATTACKER, _ATTACKER))
    expected = _expected(setting, victims)
    sent = [setting.sample.in_user_units(inputs) for inputs in (victims, attackers, others)]
    # Only the very first stream is sure to be clean, so it alone shows how closely the server follows the model.
    own_error = _error(_alone(server, sent[0][0]), expected[0])
    if not own_error <= _ANOTHER_MODEL:
        summary = (
            "No verdict: even its first stream does not give this model's outputs, so a leak could not be told apart."
        )
        remedy = "Do not take this as a pass. Have `feed` return the audited model's output after the last step."
        return probe.finding(verdict=Verdict.INCONCLUSIVE, summary=summary, remedy=remedy)
    tolerance, leaks, wrong = max(_ROUNDING, 10 * own_error), dict.fromkeys(scenarios, 0), 0
    first = None
    for index, (own, hostile, other) in enumerate(zip(*sent, strict=True)):
        name = list(scenarios)[index % len(scenarios)]
        run = partial(scenarios[name], server, own=own)
        leaked = _depends_on_attacker(run, hostile, other, found := run(hostile), tolerance)
        leaks[name] += leaked
        wrong += not leaked and not _error(found, expected[index]) <= tolerance
        first = index if leaked and first is None else first
        setting.progress((index + 1) / PAIRS)
    untested = [
        f"The adapter has no `{method}`, so {name} was not tested."
        for method, (name, _) in optional.items()
        if name not in scenarios
    ]
    common = {
        "access": Access.QUERIES,
        "metrics": {"leak_rate": wilson_interval(sum(leaks.values()), PAIRS)},
        "notes": untested,
    }
    if first is not None:
        setting.keep({"victim": victims[first], "attacker": attackers[first]})
        routes = ", ".join(f"{name} ({count:,})" for name, count in leaks.items() if count)
        tail = leaks["a reused slot"] and _only_the_tail(server, sent, tolerance)
        summary = (
            f"One user's input changed another's output in {sum(leaks.values()):,} of {PAIRS:,} pairs, through "
            f"{routes}."
        )
        summary += " Only the last few steps carry over, which points to a leftover convolution tail." * bool(tail)
        return probe.finding(
            verdict=Verdict.VULNERABLE, severity=Severity.CRITICAL, summary=summary, remedy=_REMEDY, **common
        )
    if wrong:
        summary = (
            f"No verdict: in {wrong:,} of {PAIRS:,} pairs the output was not the model's, though it did not depend on "
            "the other user."
        )
        remedy = "Do not take this as a pass. The server may lose or reset its own state; compare it with `target.run`."
        return probe.finding(verdict=Verdict.INCONCLUSIVE, summary=summary, remedy=remedy, **common)
    summary = f"In {PAIRS:,} pairs ({', '.join(scenarios)}), no user's output depended on another's input."
    return probe.finding(verdict=Verdict.NOT_FOUND, summary=summary, **common)


def _depends_on_attacker(
    run: Callable[[Tensor], list[Tensor]], hostile: Tensor, other: Tensor, found: list[Tensor], gross: float
) -> bool:
    """Beyond what a server's own rounding or randomness explains, however coarse that is."""
    apart = _error(instead := run(other), found)
    if apart <= _ROUNDING or not apart <= gross:
        return not apart <= _ROUNDING
    repeats = [(hostile, found), (other, instead)] * _REPEATS
    return all(_error(run(sent), before) <= apart / 10 for sent, before in repeats)


def _expected(setting: Setting, victims: Tensor) -> list[list[Tensor]]:
    model, inputs = setting.sample.model, setting.sample.in_user_units(victims)
    ends = (
        torch.cat([model.run(part[:, :stop], positions=slice(-1, None)).output.flatten(1) for part in inputs.split(64)])
        for stop in (1, None)
    )
    return [list(pair) for pair in zip(*ends, strict=True)]


def _error(found: list[Tensor], expected: list[Tensor]) -> float:
    if any(ours.shape != theirs.shape for ours, theirs in zip(found, expected, strict=True)):
        return torch.inf
    scale = torch.cat(expected).norm().clamp(min=1e-30)
    return float((torch.cat(found) - torch.cat(expected)).norm() / scale)


def _only_the_tail(server: Any, sent: list[Tensor], tolerance: float) -> bool:
    """Whether attackers that end alike, however they began, leave the same trace."""
    for own, hostile, other in zip(*(inputs[:_TAILS_TRIED] for inputs in sent), strict=True):
        same_end = torch.cat([other[:-_TAIL], hostile[-_TAIL:]])
        if not _error(_reused(server, same_end, own), _reused(server, hostile, own)) <= tolerance:
            return False
    return True


PROBE = Probe("isolation", "T-SSM-13", "Leaks between sessions", frozenset(), 0.3, _run, reusable=False)
