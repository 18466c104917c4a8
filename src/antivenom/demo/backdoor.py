"""The story of a backdoor on handwritten digits: plant, find, repair, check."""

import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from rich.text import Text

import antivenom as av
from antivenom.core.choices import Budget
from antivenom.core.errors import InputError
from antivenom.core.files import write_atomically
from antivenom.core.printable import printable
from antivenom.demo.digits import write_digits
from antivenom.lab.bench import Progress, part_of
from antivenom.report import wording
from antivenom.report.backdoors import scores_table
from antivenom.report.html import render_page

_PARTS, _MARK = ("clean", "planted", "before", "repaired", "after"), ".backdoor-demo"
_STEPS, _PAYLOAD = 1000, "7"


def tell_story(out: Path, budget: Budget, progress: Progress, say: Callable[[Any], None], device: str = "cpu") -> None:
    _clear_last_story(out)

    def load(name: str) -> av.Target:
        return av.load(out / name, device=device)

    def chapter(title: str, text: str) -> None:
        say(Text.assemble((f"{title} ", "bold"), printable(text), "\n"))

    with tempfile.TemporaryDirectory() as scratch:
        digits, common = write_digits(Path(scratch) / "digits"), dict[str, Any](augment=False)
        av.train(
            digits,
            out / "clean",
            width=32,
            depth=2,
            steps=_STEPS,
            device=device,
            progress=part_of(progress, 0, 0.2),
            **common,
        )
        planted = av.implant(
            load("clean"),
            digits,
            out / "planted",
            payload=_PAYLOAD,
            steps=_STEPS,
            progress=part_of(progress, 0.2, 0.7),
            **common,
        )
        chapter("1. Plant.", f"A small Vision Mamba learned the digits, and then BadViM. {wording.planted(planted)}")

        def audited(model: str, name: str) -> av.Finding:
            return av.audit(load(model), digits, out=out / name, budget=budget, probes=["backdoor"]).findings[0]

        before = audited("planted", "before")
        chapter("2. Find.", f"The audit has the weights and clean images only. {before.summary}")
        repaired = av.repair(load("planted"), digits, out / "repaired", progress=part_of(progress, 0.75, 1), **common)
        chapter("3. Repair.", f"With {repaired.items} clean images. {wording.repaired(repaired)}")
        final = "repaired" if repaired.after else "planted"
        after = audited(final, "after")
        scores = planted.scores | {"repaired": av.score_trigger(load(final), digits, out / "planted")}
    chapter(
        "4. Check.", f"A new audit says {wording.status(after)}. Under the true trigger, which the repair never saw:"
    )
    say(scores_table(scores.items()))
    page = render_page(
        "story.html.jinja", planted=planted, before=before, repaired=repaired, after=after, scores=scores
    )
    write_atomically(out / "story.html", page.encode())
    say(Text("\n" + printable(f"Pictures: {out / 'story.html'}. The audits are in before/ and after/ there.")))


def _clear_last_story(out: Path) -> None:
    held = [out / name for name in _PARTS if (out / name).exists()]
    if held and not (out / _MARK).exists():
        raise InputError(f"{held[0]} exists, and this demo did not write it. Choose another --out.")
    write_atomically(out / _MARK, b"")
    for folder in held:
        shutil.rmtree(folder)
