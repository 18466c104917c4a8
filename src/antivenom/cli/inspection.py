"""`antivenom inspect` and `antivenom data`: a look at the weights, and at the data, before any attack."""

from pathlib import Path
from typing import Annotated, Any

import typer

import antivenom as av
from antivenom.cli.options import DATA_HELP, DeviceOption, FailOnOption, JsonOption, reads_data
from antivenom.cli.process import exit_statuses, show
from antivenom.core.choices import Severity


def inspect(
    checkpoint: Annotated[str, typer.Argument(help="A safetensors or PyTorch file, a model's folder, or a hub id.")],
    reference: Annotated[str | None, typer.Option(help="A trusted checkpoint to compare with.")] = None,
    out: Annotated[Path | None, typer.Option(help="A folder for inspection.html, with plots, and its JSON.")] = None,
    fail_on: FailOnOption = Severity.HIGH,
    json: JsonOption = False,
    device: DeviceOption = None,
) -> None:
    """Check a model's weights for tampering, and show its memory and gain. Needs no data.

    The model is not run, so the weights are read on the CPU whatever the device.
    """
    from antivenom.models.placement import find_device
    from antivenom.report.inspection import render_inspection

    with exit_statuses():
        find_device(device)
        show(found := av.inspect(checkpoint, reference, out=out), render_inspection, json)
    raise typer.Exit(found.exit_status(fail_on))


@reads_data
def data(
    reading: dict[str, Any], path: Annotated[Path, typer.Argument(help=DATA_HELP)], json: JsonOption = False
) -> None:
    """Show how a file or folder is read."""
    from antivenom.report.description import render_description

    with exit_statuses():
        show(av.describe(av.Data(path, **reading)), render_description, json)
