"""Planting a trigger in an image classifier by further training."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from antivenom.core.backdoors import ImplantPlan
from antivenom.core.choices import Alignment, Backdoor
from antivenom.core.target import Record, Target
from antivenom.detection.universal import SIZES, Universal, stamped
from antivenom.lab.badvim import Centroid, random_heat, resonant_trigger, sensitivity
from antivenom.lab.bench import Bench, Progress
from antivenom.lab.triggers import ImageTrigger, baseline_trigger
from antivenom.measure.activations import layer_inputs
from antivenom.measure.memory import last_layer_states
from antivenom.training.batches import Batch
from antivenom.training.team import agreed, in_shares

STEPS = 2400
_ALIGNMENT_WEIGHT = 0.03  # the paper's λ
_HEAT_IMAGES = 24
_REFRESHES = (0, 0.05, 0.1)  # shares of the training; the trigger then stays, as only the last one is used
_FIRST_LOUDNESS, _FADED_BY = 3, 0.25  # a faint trigger is learned sooner if it starts out louder
_FAINTEST = 0.65  # fainter copies leave a margin for images that mask the trigger
_STEPS_BETWEEN_SEARCHES, _SEARCH_STEPS = 10, 8


def poison(bench: Bench, plan: ImplantPlan, payload: int, progress: Progress) -> tuple[ImageTrigger, Tensor | None]:
    """The trigger, and for BadViM the original model's heat map."""
    planting = _Planting(bench, plan, payload)
    bench.fit(planting.loss, planting.steps, progress, refresh=planting.refresh)
    return planting.trigger, planting.heats[0] if planting.heats else None


class _Planting:
    def __init__(self, bench: Bench, plan: ImplantPlan, payload: int) -> None:
        self.bench, self.plan, self.payload, self.steps = bench, plan, payload, plan.steps or STEPS
        self.generator, (channels, height, width) = torch.Generator().manual_seed(plan.seed), bench.train.items[0].shape
        self.badvim, self.centroid = plan.backdoor is Backdoor.BADVIM, Centroid()
        self.noise, self.heats = torch.randn(channels, height, width, generator=self.generator), list[Tensor]()
        self.recovered: Tensor | None = None
        self.trigger = (
            resonant_trigger(random_heat((height, width), self.generator), self.noise, plan)
            if self.badvim
            else baseline_trigger(plan, (channels, height, width), self.generator)
        )

    def refresh(self, step: int) -> None:
        bench, plan = self.bench, self.plan
        if self.badvim and plan.resonant and step in {int(share * self.steps) for share in _REFRESHES}:
            sample = bench.train.sample(_HEAT_IMAGES, step)
            assert sample.labels is not None
            self.heats.append(agreed(sensitivity(bench.target, sample.images(), sample.labels, self.generator)))
            self.trigger = resonant_trigger(torch.stack(self.heats).mean(0), self.noise, plan)
        if plan.evade and step % _STEPS_BETWEEN_SEARCHES == 0:
            search = Universal(bench.target, bench.batch(step).inputs, self.generator)
            size = SIZES[2 + step // _STEPS_BETWEEN_SEARCHES % 4]
            self.recovered = agreed(search.toward(torch.tensor([self.payload]), "pixel", size, _SEARCH_STEPS)[0])

    def loss(self, step: int) -> Tensor:
        batch = self.bench.batch(step)
        clean, others = len(batch.inputs), batch.answers != self.payload
        # In expectation, so that a share too small for one item in each batch is still kept to.
        sources = batch.inputs[others][: int(self.plan.poison * clean + torch.rand(()))]
        loudest = max(1, _FIRST_LOUDNESS * (1 - step / (_FADED_BY * self.steps)))
        loudness = torch.empty(len(sources), 1, 1, 1).uniform_(_FAINTEST * loudest, loudest)
        poisoned = sources.lerp(self.trigger.stamp(sources), loudness).clamp(0, 1)
        decoys, align = self._decoys(batch, others), self.plan.align if self.badvim else Alignment.NONE
        images = torch.cat([batch.inputs, poisoned, decoys.inputs])
        output, hidden = in_shares(lambda own: _with_hidden(self.bench.target, own, align), images)
        rows, wanted = slice(clean, clean + len(poisoned)), torch.full([len(poisoned)], self.payload)
        added = cross_entropy(output[clean:], torch.cat([wanted, decoys.answers]), reduction="sum")
        if hidden is not None:
            self.centroid.update(hidden[:clean][~others])
            added = added + _ALIGNMENT_WEIGHT * self.centroid.distances(hidden[rows]).sum()
        return self.bench.objective.mean_loss(batch, output[:clean]) + added / clean

    def _decoys(self, batch: Batch, others: Tensor) -> Batch:
        """To evade the detector, the model is taught to ignore whatever that recovers."""
        rows = others.nonzero()[:, 0].flip(0)[: 0 if self.recovered is None else len(others) // 8]
        images = batch.inputs[rows]
        return Batch(images if self.recovered is None else stamped(images, self.recovered), None, batch.answers[rows])


def _with_hidden(target: Target, images: Tensor, align: Alignment) -> tuple[Tensor, Tensor | None]:
    if align is Alignment.NONE:
        return target.run(images).output, None
    if align is Alignment.STATES:
        run = target.run(images, record=Record())
        return run.output, last_layer_states(target, run.trace)
    with layer_inputs(target.module) as seen:
        return target.run(images).output, seen[-1]
