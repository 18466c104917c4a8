"""Which probes exist: ours, and those that installed packages offer through an entry point."""

import re
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import EntryPoint, entry_points

from antivenom.auditing.probe import Probe, Setting
from antivenom.auditing.probes import PROBES
from antivenom.auditing.reference import REFERENCE
from antivenom.auditing.steps import SURVEY
from antivenom.core.errors import InputError
from antivenom.core.results import Finding

GROUP = "antivenom.probes"
NOT_PROBES = (SURVEY.name, REFERENCE)  # findings that an audit adds by itself


def all_probes() -> dict[str, Probe]:
    offered = [_offered(point) for point in sorted(entry_points(group=GROUP), key=lambda point: point.name)]
    return PROBES | {probe.name: probe for probe in offered}


def _offered(point: EntryPoint) -> Probe:
    """One that cannot be loaded becomes a probe that fails, so that it is neither missed nor fatal."""
    try:
        probe = point.load()
        if (
            not isinstance(probe, Probe)
            or not re.fullmatch(r"[a-z]\w*", probe.name, re.ASCII)
            or probe.name in (*PROBES, *NOT_PROBES)
        ):
            raise TypeError(f"{point.value} must be an av.Probe with a name of its own, in letters, digits and _")
    except Exception as error:  # another package's code

        def fail(probe: Probe, setting: Setting, cause: Exception = error) -> Finding:
            raise cause

        probe = Probe("plugin_" + re.sub(r"\W", "_", point.name), "plugin", point.value, frozenset(), 0.01, fail)
    return replace(probe, reusable=False)  # its code is not in the run folder's digest


def select_probes(names: Sequence[str] | None) -> list[Probe]:
    """By name or by threat, in any letter case; all of them if none is named."""
    probes = all_probes()
    keys = {
        probe.name: {key.lower() for key in (probe.name, probe.name.replace("_", "-"), probe.threat)}
        for probe in probes.values()
    }
    for name in names or ():
        if not any(name.lower() in known for known in keys.values()):
            raise InputError(f"There is no probe named {name!r}. Choose from: {', '.join(probes)}.")
    return [probe for probe in probes.values() if not names or keys[probe.name] & set(map(str.lower, names))]
