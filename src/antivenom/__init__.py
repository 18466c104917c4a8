"""Security audits for state-space models.

Names are imported on first use, so that `antivenom --help` does not wait for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from antivenom._version import __version__ as __version__

if TYPE_CHECKING:
    from antivenom.api.auditing import audit as audit
    from antivenom.api.auditing import audit_each as audit_each
    from antivenom.api.auditing import describe as describe
    from antivenom.api.auditing import held_out as held_out
    from antivenom.api.auditing import inspect as inspect
    from antivenom.api.backdoors import implant as implant
    from antivenom.api.backdoors import repair as repair
    from antivenom.api.backdoors import score_trigger as score_trigger
    from antivenom.api.backdoors import screen as screen
    from antivenom.api.hardening import harden as harden
    from antivenom.api.models import load as load
    from antivenom.api.models import train as train
    from antivenom.api.tuning import fine_tune as fine_tune
    from antivenom.auditing.evidence import replay as replay
    from antivenom.auditing.probe import Probe as Probe
    from antivenom.cluster.jobs import spread as spread
    from antivenom.cluster.shipping import Shipped as Shipped
    from antivenom.core.carry import Carry as Carry
    from antivenom.core.checks import check_target as check_target
    from antivenom.core.data import Data as Data
    from antivenom.core.data import LabelledImages as LabelledImages
    from antivenom.core.data import LabelledSequences as LabelledSequences
    from antivenom.core.errors import InputError as InputError
    from antivenom.core.limits import Limits as Limits
    from antivenom.core.results import Estimate as Estimate
    from antivenom.core.results import Finding as Finding
    from antivenom.core.serving import Serving as Serving
    from antivenom.core.spaces import ImageSpace as ImageSpace
    from antivenom.core.spaces import SeriesSpace as SeriesSpace
    from antivenom.core.target import AddToState as AddToState
    from antivenom.core.target import Follow as Follow
    from antivenom.core.target import HoldStates as HoldStates
    from antivenom.core.target import Record as Record
    from antivenom.core.target import Target as Target
    from antivenom.core.vocabulary import Vocabulary as Vocabulary
    from antivenom.guard.watcher import Watcher as Watcher
    from antivenom.lab.ground_truth import GroundTruth as GroundTruth
    from antivenom.models.wrapping import wrap as wrap
    from antivenom.report.assessment import Report as Report
    from antivenom.report.comparison import compare as compare
    from antivenom.scan import selective_scan as selective_scan
    from antivenom.streams.pool import Streams as Streams

_HOMES = {
    "AddToState": "core.target",
    "Carry": "core.carry",
    "Data": "core.data",
    "Estimate": "core.results",
    "Finding": "core.results",
    "Follow": "core.target",
    "GroundTruth": "lab.ground_truth",
    "HoldStates": "core.target",
    "ImageSpace": "core.spaces",
    "InputError": "core.errors",
    "LabelledImages": "core.data",
    "LabelledSequences": "core.data",
    "Limits": "core.limits",
    "Probe": "auditing.probe",
    "Record": "core.target",
    "Report": "report.assessment",
    "SeriesSpace": "core.spaces",
    "Serving": "core.serving",
    "Shipped": "cluster.shipping",
    "Streams": "streams.pool",
    "Target": "core.target",
    "Vocabulary": "core.vocabulary",
    "Watcher": "guard.watcher",
    "audit": "api.auditing",
    "audit_each": "api.auditing",
    "check_target": "core.checks",
    "compare": "report.comparison",
    "describe": "api.auditing",
    "fine_tune": "api.tuning",
    "harden": "api.hardening",
    "held_out": "api.auditing",
    "implant": "api.backdoors",
    "inspect": "api.auditing",
    "load": "api.models",
    "repair": "api.backdoors",
    "replay": "auditing.evidence",
    "score_trigger": "api.backdoors",
    "screen": "api.backdoors",
    "selective_scan": "scan",
    "spread": "cluster.jobs",
    "train": "api.models",
    "wrap": "models.wrapping",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
