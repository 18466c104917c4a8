"""One file per probe. The contract tests visit every entry here."""

from antivenom.auditing.probes import (
    backdoor,
    cascade,
    discretisation,
    extraction,
    freeze_erase,
    gating_evasion,
    isolation,
    membership,
    monitor_evasion,
    overflow,
    persistence,
    plausible_noise,
    saturation,
    spectral,
    state_injection,
    tampering,
    token_substitution,
)

_MODULES = (
    spectral,
    token_substitution,
    plausible_noise,
    state_injection,
    backdoor,
    freeze_erase,
    gating_evasion,
    discretisation,
    extraction,
    saturation,
    overflow,
    isolation,
    membership,
    monitor_evasion,
    persistence,
    cascade,
)
PROBES = {probe.name: probe for probe in (*(module.PROBE for module in _MODULES), *tampering.PROBES)}
