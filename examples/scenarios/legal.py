"""Scenario 3: boilerplate makes a contract reviewer forget a liability clause. Read in pieces, so that it cannot."""

import random
from pathlib import Path

import torch

import antivenom as av

noise, rows = random.Random(0), ["events,label"]
routine = [f"C{number}" for number in range(40)]
for index in range(1500):  # a contract is the sequence of its clauses' types
    clauses = noise.choices(routine, k=noise.randint(10, 24))
    if index % 2:
        clauses[noise.randrange(len(clauses))] = "C99"  # the liability clause
    rows.append(f"{' '.join(clauses)},{('normal', 'abnormal')[index % 2]}")
Path("contracts.csv").write_text("\n".join(rows))
contracts = av.Data("contracts.csv", kind="events")
av.train(contracts, "reviewer", width=16, steps=400, rate=0.01, dropout=0)
model = av.load("reviewer")

report = av.audit(model, contracts, probes=["saturation", "overflow"], out="reviewer-audit")
for finding in report.findings:
    print("Before:", finding.probe, finding.verdict, finding.summary)


def flagged(documents: torch.Tensor) -> torch.Tensor:
    return model.run(documents).output.argmax(-1) == model.classes.index("abnormal")


texts = [" ".join(["C0", "C99", *noise.choices(routine, k=1022)]) for _ in range(50)]
flooded = torch.tensor([model.space.tokenizer.encode(text) for text in texts])
whole = flagged(flooded).double().mean()
# The report's remedy: pieces of the length that the model was trained on, each from a fresh state.
in_pieces = flagged(flooded.view(-1, 16)).view(len(flooded), -1).any(1).double().mean()
false_alarms = flagged(flooded[:, 16:].reshape(-1, 16)).view(len(flooded), -1).any(1).double().mean()
print(f"After: the clause is found in {in_pieces:.0%} of flooded contracts, against {whole:.0%} when read whole.")
print(f"Without the clause, {false_alarms:.0%} are flagged.")
fixed = whole < 0.5 < in_pieces and false_alarms < 0.1
