"""The inputs behind a finding, as a safetensors file that can be run again."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from antivenom.auditing.scene import Change, Scene
from antivenom.core.errors import InputError, first_line
from antivenom.core.target import AddToState, Target
from antivenom.data.encoding import Units

_FORMAT = {"format": "antivenom-evidence-1"}
_INPUTS = ("clean", "attacked", "victim", "attacker", "queries", "members", "non_members", "trigger", "cue")


class Replay(NamedTuple):
    clean: Tensor  # the output at the scored steps, with a batch of one
    attacked: Tensor
    answers: Tensor  # the right ones


def evidence_of(scene: Scene, change: Change, row: int) -> dict[str, Tensor]:
    """One item from the start of its stream. Attacked tokens are ids if they can be sent, and embeddings if not."""
    task = scene.task.rows(slice(row, row + 1))
    clean, before = task.whole_inputs, 0 if task.context is None else task.context.shape[1]
    if change.stream is not None:
        attacked = change.stream[row, None]
    elif change.tokens is not None:
        attacked = torch.cat([clean[:, :before], change.tokens[row, None]], 1)
    elif change.embeddings is scene.embeddings:
        attacked = clean
    else:
        context = [scene.target.embed(clean[:, :before])] if before else []
        attacked = torch.cat([*context, change.embeddings[row, None]], 1)
    edits = {f"state/{before + edit.step}/{edit.site}": edit.delta[row, None].clone() for edit in change.edits}
    answers = (
        task.labels
        if task.readout is None or not task.labels.is_floating_point()
        else task.labels.view(1, len(task.readout), -1)
    )
    return {"clean": clean, "attacked": attacked, "answers": answers, **edits}


def serialised(tensors: Mapping[str, Tensor], units: Units | None) -> bytes:
    """Series go back into the user's units."""
    stored = {name: tensor.detach().clone(memory_format=torch.contiguous_format) for name, tensor in tensors.items()}
    for name, tensor in stored.items():
        if units is not None and name in (*_INPUTS, "answers") and tensor.is_floating_point():
            stored[name] = units.raw(tensor)
    return safetensors.torch.save(stored, _FORMAT)


@torch.no_grad()
def replay(target: Target, path: str | Path) -> Replay:
    """Run the worst item of an attack again, from the file that its finding names."""
    try:
        with safetensors.safe_open(path, "pt", backend="pread") as file:
            known, tensors = file.metadata() == _FORMAT, file.get_tensors()
    except (OSError, safetensors.SafetensorError) as error:
        raise InputError(f"Cannot read the evidence {path}: {first_line(error)}") from error
    if not known or "attacked" not in tensors:
        raise InputError(f"{path} does not hold an attacked input. Its tensors are: {', '.join(list(tensors)[:8])}.")
    places = {name: name.split("/", 2) for name in tensors if name.startswith("state/")}
    edits = [AddToState(site, int(step), tensors[name]) for name, (_, step, site) in places.items()]
    scored = slice(-tensors["answers"].shape[1], None)
    clean, attacked = (
        tensors[name] if tensors[name].is_floating_point() else target.embed(tensors[name]) for name in _INPUTS[:2]
    )
    outputs = (
        target.run(embeddings=each, edits=made, positions=scored).output
        for each, made in ((clean, []), (attacked, edits))
    )
    return Replay(next(outputs), next(outputs), tensors["answers"])
