"""`av.audit`: the runner and the reports, joined."""

from collections.abc import Sequence
from pathlib import Path

import torch

from antivenom.auditing.runner import Progress, run_audit, select_probes
from antivenom.auditing.sample import Data
from antivenom.core.choices import Budget
from antivenom.core.errors import InputError
from antivenom.core.results import Report
from antivenom.core.target import Target
from antivenom.report import write_reports


def audit(
    target: Target,
    data: Data,
    *,
    out: str | Path | None = None,
    budget: Budget | str = Budget.QUICK,
    probes: Sequence[str] | None = None,
    seed: int = 0,
    progress: Progress = lambda step, done: None,
) -> Report:
    """Audit `target` on a text file, a folder of images or `LabelledImages`. The target is left as it was.

    With `out`, write report.html, report.json and report.sarif there, and resume an audit that was cut short.
    """
    if budget not in list(Budget):
        raise InputError(f"There is no budget named {budget!r}. Choose from: {', '.join(Budget)}.")
    if not 0 <= seed < 2**63:
        raise InputError(f"The seed must be from 0 to 2**63 - 1, not {seed}.")
    folder = None if out is None else Path(out)
    chosen = select_probes([probes] if isinstance(probes, str) else probes)
    # Searches turn gradients on for themselves, which inference mode would forbid.
    with torch.inference_mode(False), torch.no_grad():
        report = run_audit(target, data, chosen, Budget(budget), seed, folder, progress)
    if folder is not None:
        write_reports(report, folder)
    return report
