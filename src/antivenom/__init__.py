"""Security audits for state-space models.

Names are imported on first use, so that `antivenom --help` does not wait for torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from antivenom._version import __version__ as __version__

if TYPE_CHECKING:
    from antivenom.api import audit as audit
    from antivenom.core.carry import Carry as Carry
    from antivenom.core.errors import InputError as InputError
    from antivenom.core.results import Report as Report
    from antivenom.core.spaces import ImageSpace as ImageSpace
    from antivenom.core.target import AddToState as AddToState
    from antivenom.core.target import HoldStates as HoldStates
    from antivenom.core.target import Record as Record
    from antivenom.core.target import Target as Target
    from antivenom.core.tasks import LabelledImages as LabelledImages
    from antivenom.models.loading import load as load
    from antivenom.models.module_target import wrap as wrap
    from antivenom.scan import selective_scan as selective_scan

_HOMES = {
    "AddToState": "core.target",
    "Carry": "core.carry",
    "HoldStates": "core.target",
    "ImageSpace": "core.spaces",
    "InputError": "core.errors",
    "LabelledImages": "core.tasks",
    "Record": "core.target",
    "Report": "core.results",
    "Target": "core.target",
    "audit": "api",
    "load": "models.loading",
    "selective_scan": "scan",
    "wrap": "models.module_target",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
