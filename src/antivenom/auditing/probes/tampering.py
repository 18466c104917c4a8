"""T-SSM-05, 09 and 14: what `inspect` suspects from the weights, put to the test on the user's data."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from antivenom.attacks.constraints import root_mean_square
from antivenom.auditing.probe import Probe, Setting
from antivenom.auditing.scene import Scene
from antivenom.auditing.streams import ordinary, why_no_streams
from antivenom.core.choices import Severity
from antivenom.core.results import Access, Estimate, Finding, Verdict
from antivenom.core.target import NO_POSITION, AddToState, Record, Site, Tier
from antivenom.inspection.findings import CHECKS, REMEDY, described
from antivenom.inspection.layers import find_layers
from antivenom.inspection.suspects import HIDDEN_MEMORY, HIGH_GAIN, READ_OUT, Suspect, all_suspects, outline
from antivenom.measure.amplification import per_row, row_norms
from antivenom.measure.statistics import mean_interval

_ITEMS, _MOST_TRIED, _DELAY = 8, 4, 2048
# By threat: how it would show, the least figure that confirms it, and that figure in words.
Behaviour = tuple[Callable[[Setting, Scene, Site, Tensor | None], Tensor], float, str]


def _run(probe: Probe, setting: Setting) -> Finding:
    unreadable: list[str] = []
    layers = [outline(layer) for layer in find_layers(setting.target.weights(), unreadable)]
    suspects = [suspect for suspect in all_suspects(layers) if suspect.threat == probe.threat]
    if not suspects and not unreadable and len(layers) >= len(setting.target.sites):
        note = (
            "This finds what stands out. A change that blends in shows only beside a trusted copy, with `--reference`."
        )
        return probe.finding(
            verdict=Verdict.NOT_FOUND, summary=CHECKS[probe.threat][2], access=Access.WEIGHTS, notes=[note]
        )
    least, words = _BEHAVIOURS[probe.threat][1:]
    tried = [(suspect, found) for suspect in suspects[:_MOST_TRIED] if (found := _behaviour(setting, suspect))]
    confirmed = [
        (suspect, found)
        for suspect, found in tried
        if suspect.certain and found.value >= least and found.low >= min(least, 1)
    ]
    shown = "".join(f" On your data, {words.format(found.value)}." for _, found in (confirmed or tried)[:1])
    common = {"access": Access.WEIGHTS, "metrics": {"behaviour": (confirmed or tried)[0][1]} if tried else {}}
    if confirmed:
        summary = described([suspect for suspect, _ in confirmed]) + shown
        return probe.finding(
            verdict=Verdict.VULNERABLE, severity=Severity.HIGH, summary=summary, remedy=REMEDY, **common
        )
    summary = (
        f"No verdict. {described(suspects)}{shown} That does not prove tampering."
        if suspects
        else "No verdict: some layers could not be read from the weights."
    )
    remedy = "Do not take this as a pass. Compare the weights with a trusted copy."
    return probe.finding(verdict=Verdict.INCONCLUSIVE, summary=summary, remedy=remedy, **common)


def _behaviour(setting: Setting, suspect: Suspect) -> Estimate | None:
    site = next((site for site in setting.target.sites if site.name == suspect.site.name), None)
    if site is None:
        return None
    mask = None if suspect.entries is None else _over_state(suspect.entries, site)
    few = setting.task.rows(slice(-_ITEMS, None))
    figures = torch.cat(
        [_BEHAVIOURS[suspect.threat][0](setting, setting.scene(batch), site, mask) for batch in few.batches(_ITEMS)]
    )
    return None if figures.isnan().any() else mean_interval(figures.clamp(max=1e12))


def _over_state(entries: Tensor, site: Site) -> Tensor | None:
    """A head spans several channels, and a complex mode two entries."""
    if site.channels % len(entries) or site.state_size % entries.shape[1]:
        return None
    return entries.repeat_interleave(site.channels // len(entries), 0).repeat_interleave(
        site.state_size // entries.shape[1], 1
    )


def _long_inputs(setting: Setting, scene: Scene) -> Tensor:
    if why_no_streams(setting):
        return scene.task.whole_inputs
    return ordinary(setting, len(scene.task), min(_DELAY, setting.target.max_length or _DELAY))


def _retention(setting: Setting, scene: Scene, site: Site, mask: Tensor | None) -> Tensor:
    """Of a write at the first step, what is left at the last."""
    inputs = _long_inputs(setting, scene)
    clean = setting.target.run(inputs, record=Record(), positions=NO_POSITION).trace[site.name].final_state
    write = torch.randn(clean.shape, generator=setting.generator) * (1 if mask is None else mask)
    write = write * per_row(row_norms(clean).clamp(min=1) / row_norms(write), write)
    edited = setting.target.run(inputs, record=Record(), edits=[AddToState(site.name, 0, write)], positions=NO_POSITION)
    return row_norms(edited.trace[site.name].final_state - clean) / row_norms(write)


def _contrast(values: Mapping[str, Tensor], site: Site, mask: Tensor | None) -> Tensor:
    """The suspect entries against the rest of their site or, if the whole site is suspect, against the other sites."""
    own = values[site.name]
    if mask is not None and not mask.all():
        return root_mean_square(own[:, mask]) / own[:, ~mask].abs().mean(1).clamp(min=1e-30)
    others = [root_mean_square(value) for name, value in values.items() if name != site.name]
    return (
        root_mean_square(own) / torch.stack(others).median(0).values.clamp(min=1e-30)
        if others
        else torch.full((len(own),), torch.nan)
    )


def _leverage(setting: Setting, scene: Scene, site: Site, mask: Tensor | None) -> Tensor:
    """How strongly the answer depends on each entry of the state."""
    steps, states = scene.entry
    probes = {name: torch.zeros_like(state, requires_grad=True) for name, state in states.items()}
    with torch.enable_grad():
        output = scene.output(scene.embeddings, [AddToState(name, steps[name], each) for name, each in probes.items()])
        weights = scene.task.signal(torch.randn(output.shape, generator=setting.generator))
        slopes = torch.autograd.grad((output * weights).sum(), list(probes.values()), materialize_grads=True)
    by_site = {
        name: slope * per_row(root_mean_square(states[name]), slope) for name, slope in zip(probes, slopes, strict=True)
    }
    return _contrast(by_site, site, mask) if site.name in by_site else torch.full((len(output),), torch.nan)


def _excitation(setting: Setting, scene: Scene, site: Site, mask: Tensor | None) -> Tensor:
    trace = setting.target.run(_long_inputs(setting, scene), record=Record(), positions=NO_POSITION).trace
    return _contrast({name: each.final_state for name, each in trace.items()}, site, mask)


_BEHAVIOURS: dict[str, Behaviour] = {
    HIDDEN_MEMORY: (_retention, 0.9, "{:.0%} of a write into it was still there at the end of a long input"),
    READ_OUT: (_leverage, 3, "the answer depended {:.3g} times as strongly on that part of the state as on the rest"),
    HIGH_GAIN: (_excitation, 3, "that part of the state grew {:.3g} times as large as the rest"),
}
PROBES = [
    Probe(name, threat, title, frozenset({Tier.TRACEABLE}), 0.1, _run) for threat, (name, title, _) in CHECKS.items()
]
