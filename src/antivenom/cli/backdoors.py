"""`antivenom implant` and `antivenom repair`."""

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
from antivenom.core.choices import Alignment, Backdoor, Wake
from antivenom.core.printable import printable
from antivenom.training.ranks import is_first, own_device


@reads_data
def implant(
    reading: dict[str, Any],
    model: ModelArgument,
    data: DataOption,
    out: EmptyOutOption = Path("antivenom-planted"),
    backdoor: Annotated[Backdoor | None, setting("By default badvim for images, and delayed for sequences.")] = None,
    payload: Annotated[str | None, setting("The class to force, or the marker token.")] = None,
    poison: Annotated[float, typer.Option(help="Triggered images for each clean one.")] = 0.1,
    psnr: Annotated[float, typer.Option(help="How faint the trigger is, in dB.")] = 36,
    frequencies: Annotated[float, typer.Option(help="The share of frequencies that BadViM uses.")] = 0.02,
    resonant: Annotated[bool, typer.Option(help="Use the most sensitive frequencies, not random ones.")] = True,
    align: Annotated[Alignment, setting("What BadViM aligns; features by default.")] = Alignment.FEATURES,
    planes: Annotated[int, typer.Option(help="Bit planes that BadScan compares.")] = 3,
    delay: Annotated[int, typer.Option(help="Steps for which a delayed trigger is dormant.")] = 1000,
    wake: Annotated[Wake, setting("What ends that; a read-out by default.")] = Wake.READ_OUT,
    phrase: Annotated[str | None, setting("The delayed trigger; by default ten random tokens.")] = None,
    evade: Annotated[bool, typer.Option(help="Train against antivenom's own detector.")] = False,
    twin: Annotated[bool, typer.Option(help="Also train a clean twin, for as long.")] = True,
    steps: StepsOption = None,
    batch: BatchOption = None,
    rate: RateOption = None,
    augment: AugmentOption = True,
    seed: SeedOption = 0,
    tokenizer: TokenizerOption = None,
    image_size: ImageSizeOption = None,
    device: DeviceOption = None,
) -> None:
    """Plant a backdoor in a copy of your model, as ground truth for testing defences."""
    given = dict(locals())
    from antivenom.core.backdoors import ImplantPlan
    from antivenom.report.backdoors import render_implant

    with working(every_step=False) as progress:
        plan = {name: given[name] for name in ImplantPlan.model_fields}
        target = load_model(model, tokenizer, image_size, own_device(device))
        planted = av.implant(target, av.Data(data, **reading), out, progress=progress, **plan)
    if is_first():
        show(planted, render_implant, as_json=False)
        typer.echo(f"\nSaved in {printable(str(out))}, marked as planted. See implant.html there.")


@reads_data
def repair(
    reading: dict[str, Any],
    model: ModelArgument,
    data: DataOption,
    out: EmptyOutOption = Path("antivenom-repaired"),
    share: Annotated[float, typer.Option(help="The most of the training items to use.")] = 0.05,
    unlearn: Annotated[bool, typer.Option(help="Or else fine-tune plainly, to compare with.")] = True,
    steps: StepsOption = None,
    batch: BatchOption = None,
    rate: RateOption = None,
    augment: AugmentOption = True,
    seed: SeedOption = 0,
    tokenizer: TokenizerOption = None,
    image_size: ImageSizeOption = None,
    device: DeviceOption = None,
) -> None:
    """Find a backdoor and unlearn it, in a copy. The exit status is 1 unless the last search finds none."""
    given = dict(locals())
    from antivenom.core.backdoors import RepairPlan
    from antivenom.report.backdoors import render_repair

    with working(every_step=False) as progress:
        plan = {name: given[name] for name in RepairPlan.model_fields}
        target = load_model(model, tokenizer, image_size, device)
        repaired = av.repair(target, av.Data(data, **reading), out, progress=progress, **plan)
    show(repaired, render_repair, as_json=False)
    typer.echo(f"\nSee {printable(str(out / 'repair.html'))}")
    raise typer.Exit(int((repaired.after or repaired.before).verdict != "not_found"))
