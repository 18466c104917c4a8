"""One file per probe. The contract tests visit every entry here."""

from antivenom.auditing.probes import freeze_erase, spectral, state_injection, token_substitution

PROBES = {module.PROBE.name: module.PROBE for module in (spectral, token_substitution, state_injection, freeze_erase)}
