"""Scenario 1: a DNA classifier that crafted changes mislead. Audit it, train it against them, and compare."""

import random
from pathlib import Path

import antivenom as av

noise, rows = random.Random(0), ["sequence,label"]
for index in range(1200):
    strong = (0.42, 0.58)[index % 2]  # the share of G and C
    bases = noise.choices("ATGC", [1 - strong, 1 - strong, strong, strong], k=100)
    rows.append(f"{''.join(bases)},{('benign', 'risk')[index % 2]}")
Path("variants.csv").write_text("\n".join(rows))
av.train("variants.csv", "annotator", family="s4d", width=16, depth=1, steps=150)
model = av.load("annotator")

report = av.audit(model, "variants.csv", probes=["spectral"], out="annotator-audit")
before = report.findings[0]
print("Before:", before.verdict, before.summary)

av.harden(model, "variants.csv", "annotator-hardened", findings=report, defences=["filter", "robust"], steps=100)
after = av.Report.model_validate_json(Path("annotator-hardened/after/report.json").read_bytes()).findings[0]
print("After:", after.verdict, after.summary)
gains = [finding.metrics["plain_amplification"].value for finding in (before, after)]
print(f"Amplification went from {gains[0]:.1f} to {gains[1]:.1f}.")
print("Changed bases are real evidence, so no defence can make a classifier ignore them: check where they came from.")
fixed = gains[1] < gains[0] / 2
