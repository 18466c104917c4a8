"""Attacks that replace tokens."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from antivenom.attacks.editable import EditableRow
from antivenom.attacks.substitution import match_at_random, substitute, tokens_of
from antivenom.auditing.attack import Aim, Attack, Measures, Meter, harm_task, no_measures
from antivenom.auditing.probe import Setting
from antivenom.auditing.scene import Change, Scene
from antivenom.core.results import Access
from antivenom.core.spaces import TokenSpace
from antivenom.core.tasks import Task

EDITS = (2, 4, 8)
_MOST_EDITED = 0.05  # of a labelled sequence; more could well change its right answer
_PLACES_CHECKED = 24
_LOG_REMEDY = "Alert on abnormal events by rule as well, and fine-tune on sequences whose routine events are varied."


def token_attack(
    setting: Setting,
    name: str,
    action: str,
    remedy: str,
    aim: Aim = harm_task,
    positions: Callable[[range], Sequence[int]] = list,
    measures: Measures = no_measures,
    alphabet: Tensor | None = None,
    swaps: Mapping[int, int] | None = None,
) -> list[Attack]:
    """Substitutions that anyone could type. Empty for a model that does not read tokens.

    `alphabet` limits what may be inserted. With `swaps`, each token may become only its partner.
    """
    given, limits, generator = setting.target.space, setting.task.editable, setting.generator
    if not isinstance(given, TokenSpace):
        return []
    alphabet = alphabet if setting.task.alphabet is None else setting.task.alphabet
    space = given if alphabet is None else replace(given, alphabet=alphabet)

    def editable(scene: Scene) -> list[EditableRow]:
        task = scene.task
        before = (task.inputs[:, :0] if task.context is None else task.context).tolist()
        rows = [EditableRow(space, *row, scene.steps, swaps) for row in zip(before, task.inputs.tolist(), strict=True)]
        for index, row in enumerate(rows):
            if task.editable is not None:
                row.slots = [slot for slot in row.slots if task.editable[index, slot.start]]
            elif task.span is None:
                row.most = int(_MOST_EDITED * len(row.tokens))
        return rows

    def craft(scene: Scene) -> Iterator[tuple[Change, Change]]:
        rows, twins, allowed = editable(scene), editable(scene), set(positions(scene.steps))
        checked = set(sorted(allowed)[:: -(-len(allowed) // _PLACES_CHECKED)])
        uneditable = torch.tensor([limits is None and row.editable_share(checked, generator) < 0.5 for row in rows])
        rounds = substitute(aim(scene), rows, space, allowed, setting.effort.candidates, generator)
        for edits, _ in zip(range(1, max(EDITS) + 1), rounds, strict=False):
            if edits in EDITS:
                match_at_random(twins, rows, generator)
                attacked, control = tokens_of(rows), tokens_of(twins)
                yield (
                    Change(space.table[attacked], tokens=attacked, flags={"uneditable": uneditable}),
                    Change(space.table[control], tokens=control),
                )

    def read(scene: Scene, change: Change) -> Tensor:
        return (change.embeddings != scene.embeddings).any(2).sum(1)

    meter = Meter(EDITS, "up to {:g} tokens", "tokens replaced", read)
    control = f"random {'tokens' if limits is None else 'routine events'} in the same places"
    remedy = remedy if limits is None else _LOG_REMEDY
    exposed = _long_enough(setting.task) if limits is None else limits.any(1)
    return [Attack(name, action, control, Access.INPUT, remedy, meter, craft, measures, exposed=exposed)]


def _long_enough(task: Task) -> Tensor | None:
    lengths = torch.full((len(task),), task.inputs.shape[1]) if task.lengths is None else task.lengths
    editable = _MOST_EDITED * lengths.double() >= 1
    return None if task.span is not None or editable.all() else editable
