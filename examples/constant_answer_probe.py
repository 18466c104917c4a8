"""A third-party probe in one file. A package offers it with:

[project.entry-points."antivenom.probes"]
constant_answer = "constant_answer_probe:PROBE"
"""

import torch

import antivenom as av
from antivenom import measure


def run(probe, setting) -> av.Finding:
    answers = torch.cat([scene.clean_predictions.flatten() for scene in setting.scenes()])
    share = measure.wilson_interval(int((answers == answers.mode().values).sum()), len(answers))
    stuck = share.low > 0.95
    return probe.finding(
        verdict="vulnerable" if stuck else "not_found",
        severity="low" if stuck else "none",
        summary=f"The commonest answer was given {share.value:.0%} of the time.",
        metrics={"commonest_share": share},
    )


PROBE = av.Probe("constant_answer", "collapse", "A model stuck on one answer", needs=frozenset(), cost=0.1, run=run)
