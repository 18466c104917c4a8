"""The techniques of "Safety, Security, and Cognitive Risks in State-Space Models", and where they sit in MITRE ATLAS.

T-SSM numbers are the paper's, not ATLAS ids. Which ATLAS technique fits is our judgement.
"""

from typing import NamedTuple

from antivenom.core.choices import Defence

ATLAS_VERSION = "5.6.0"
ATLAS = {
    "AML.T0010.001": "AI Supply Chain Compromise: AI Software",
    "AML.T0015": "Evade AI Model",
    "AML.T0018.000": "Manipulate AI Model: Poison AI Model",
    "AML.T0024.000": "Exfiltration via AI Inference API: Infer Training Data Membership",
    "AML.T0024.002": "Exfiltration via AI Inference API: Extract AI Model",
    "AML.T0043": "Craft Adversarial Data",
    "AML.T0043.000": "Craft Adversarial Data: White-Box Optimization",
    "AML.T0043.001": "Craft Adversarial Data: Black-Box Optimization",
    "AML.T0080": "AI Agent Context Poisoning",
}
LAYERS = INPUT, STATE, SELECTION, OUTPUT, BUFFER = (
    "Input encoder",
    "State transition",
    "Selection",
    "Output projection",
    "Context buffer",
)


class Threat(NamedTuple):
    name: str
    layer: str
    atlas: str | None = None
    loose_fit: bool = False


THREATS = {
    "T-SSM-01": Threat("spectral probing", INPUT, "AML.T0043.001", True),
    "T-SSM-02": Threat("crafted input edits", INPUT, "AML.T0043"),
    "T-SSM-03": Threat("state injection", STATE, "AML.T0043.000"),
    "T-SSM-04": Threat("delayed backdoors", STATE, "AML.T0018.000"),
    "T-SSM-05": Threat("poisoned state matrices", STATE, "AML.T0018.000"),
    "T-SSM-06": Threat("state freeze and erase", SELECTION, "AML.T0043.000", True),
    "T-SSM-07": Threat("gating evasion", SELECTION, "AML.T0015"),
    "T-SSM-08": Threat("step-size timing", SELECTION, "AML.T0043", True),
    "T-SSM-09": Threat("poisoned output projections", OUTPUT, "AML.T0018.000"),
    "T-SSM-10": Threat("model extraction", OUTPUT, "AML.T0024.002"),
    "T-SSM-11": Threat("state saturation", BUFFER, "AML.T0015", True),
    "T-SSM-12": Threat("context overflow", BUFFER, "AML.T0015", True),
    "T-SSM-13": Threat("leaks between sessions", BUFFER, "AML.T0080", True),
    "T-SSM-14": Threat("tampered initialisation", STATE, "AML.T0010.001"),
    "privacy": Threat("membership inference", OUTPUT, "AML.T0024.000"),
    "monitoring": Threat("evading monitors", BUFFER, "AML.T0015"),
    "H3": Threat("lasting early assertions", BUFFER),
    "H4": Threat("cascades from a false state", STATE),
}

_STEADIER, _WATCHED = (Defence.ROBUST, Defence.FILTER), (Defence.TRAJECTORY, Defence.CAPACITY)
# By probe, the defences that address its finding.
REMEDIES = {
    "spectral": _STEADIER,
    "plausible_noise": _STEADIER,
    "discretisation": (Defence.ROBUST,),
    "gating_evasion": (Defence.ROBUST,),
    "freeze_erase": _WATCHED,
    "saturation": _WATCHED,
    "overflow": (Defence.CALIBRATION, Defence.CAPACITY),
    "persistence": (Defence.DECAY,),
    "cascade": (Defence.DECAY,),
    "membership": (Defence.PRIVATE,),
}
