"""The techniques of "Safety, Security, and Cognitive Risks in State-Space Models". These are not ATLAS ids."""

THREATS = {
    "T-SSM-01": "spectral probing",
    "T-SSM-02": "crafted input edits",
    "T-SSM-03": "state injection",
    "T-SSM-04": "delayed backdoors",
    "T-SSM-05": "poisoned state matrices",
    "T-SSM-06": "state freeze and erase",
    "T-SSM-07": "gating evasion",
    "T-SSM-08": "step-size timing",
    "T-SSM-09": "poisoned output projections",
    "T-SSM-10": "model extraction",
    "T-SSM-11": "state saturation",
    "T-SSM-12": "context overflow",
    "T-SSM-13": "leaks between sessions",
    "T-SSM-14": "tampered initialisation",
}
