"""`antivenom harden`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import antivenom as av
from antivenom.cli.options import (
    AugmentOption,
    BatchOption,
    DataOption,
    DeviceOption,
    EmptyOutOption,
    ImageSizeOption,
    ModelArgument,
    RateOption,
    SeedOption,
    StepsOption,
    TokenizerOption,
    reads_data,
    setting,
)
from antivenom.cli.process import load_model, show, working
from antivenom.core.choices import Budget, Defence
from antivenom.core.printable import printable


@reads_data
def harden(
    reading: dict[str, Any],
    model: ModelArgument,
    data: DataOption,
    out: EmptyOutOption = Path("antivenom-hardened"),
    findings: Annotated[Path | None, setting("An audit's --out folder; by default an audit is run first.")] = None,
    defences: Annotated[
        list[Defence] | None, typer.Option("--defence", case_sensitive=False, help="Apply just this; may be repeated.")
    ] = None,
    probe: Annotated[list[str] | None, setting("Audit with only this probe; may be repeated.")] = None,
    budget: Annotated[Budget | None, setting("Of the audits; by default that of --findings, or quick.")] = None,
    members: Annotated[Path | None, setting("The training data, for membership inference.")] = None,
    epsilon: Annotated[float, typer.Option(help="The privacy budget.")] = 3,
    delta: Annotated[float, typer.Option(help="The chance that the privacy bound fails.")] = 1e-5,
    length: Annotated[int | None, setting("The length that the model was trained at.")] = None,
    steps: StepsOption = None,
    batch: BatchOption = None,
    rate: RateOption = None,
    augment: AugmentOption = True,
    seed: SeedOption = 0,
    tokenizer: TokenizerOption = None,
    image_size: ImageSizeOption = None,
    device: DeviceOption = None,
) -> None:
    """Apply the defences that an audit calls for, to a copy, and audit that. The exit status is 1 if it got worse."""
    given = dict(locals())
    from antivenom.core.defences import HardenPlan
    from antivenom.report.hardening import render_hardening

    with working(every_step=False) as progress:
        record = av.harden(
            load_model(model, tokenizer, image_size, device),
            av.Data(data, **reading),
            out,
            findings=findings,
            probes=probe,
            budget=budget,
            members=av.Data(members, **reading) if members else None,
            progress=progress,
            **{name: given[name] for name in HardenPlan.model_fields},
        )
    show(record, render_hardening, as_json=False)
    typer.echo(f"\nSee {printable(str(out / 'harden.html'))}")
    raise typer.Exit(int(bool(record.comparison and record.comparison.regressed)))
