"""The defences that are trained in, each a term added to the task's loss: M6, M2's decay and M4's sentinel."""

from typing import Protocol

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from antivenom.attacks.constraints import Band
from antivenom.core.carry import Carry
from antivenom.core.choices import Defence
from antivenom.core.results import Applied, Estimate
from antivenom.core.spaces import TokenSpace
from antivenom.core.target import NO_POSITION, Target
from antivenom.data.supply import Supply
from antivenom.lab.bench import Bench
from antivenom.lab.sensitivity import BUDGET, Exposure
from antivenom.measure.amplification import relative_change, row_norms
from antivenom.measure.memory import states_in
from antivenom.measure.statistics import mean_interval, share_of
from antivenom.training.batches import Batch, Batches

MULTIPLES = (1, 2, 4, 8)  # of the training length


class Lesson(Protocol):
    steps: int

    def prepare(self, step: int, batch: Batch) -> None:
        """Before the step, on the model as it would be used."""

    def loss(self) -> Tensor: ...

    def result(self, original: Target) -> Applied: ...


class Robustness:
    """M6. The paper's cross-entropy barely moves at a 1% budget, so the term is the amplification itself."""

    steps = 400
    _BETWEEN_ESTIMATES, _WEIGHT, _ENOUGH = 10, 0.15, 1.5

    def __init__(self, bench: Bench, generator: torch.Generator) -> None:
        self._bench, self._generator = bench, generator
        self._band: Band | None = None

    def prepare(self, step: int, batch: Batch) -> None:
        rows = slice(max(4, len(batch.inputs) // 2))
        some = Batch(batch.inputs[rows], None if batch.mask is None else batch.mask[rows], batch.answers[rows])
        self._exposure = Exposure.of(self._bench.target, self._bench, some)
        if step % self._BETWEEN_ESTIMATES == 0:
            bands, gains = self._exposure.gains(self._generator)
            self._band = bands[int(gains.argmax())]
        # Every other step is unconfined, or the gain would only move to a neighbouring band.
        self._attacked = self._exposure.attacked(None if step % 2 else self._band, 1, self._generator)

    def loss(self) -> Tensor:
        exposure, module = self._exposure, self._bench.target.module
        module.eval()  # dropout would drown so small a difference
        after, before = (exposure.signal(exposure.output(each)) for each in (self._attacked, exposure.clean))
        module.train()
        # Beside how outputs vary among items: against their size, a large constant answer would do best.
        amplification = row_norms(after - before) / row_norms(before - before.mean(0)).mean().clamp(min=1e-6) / BUDGET
        return self._WEIGHT * (amplification / self._ENOUGH).clamp(min=1).log().mean()

    def result(self, original: Target) -> Applied:
        batch = Batches(self._bench.test.sample(64, 0), 64).at(0)
        before, after = (
            Exposure.of(model, self._bench, batch).amplification(self._generator)
            for model in (original, self._bench.target)
        )
        return Applied(
            name=Defence.ROBUST,
            summary="Trained against its worst band, which takes amplification from "
            f"{before.mean():.2f} to {after.mean():.2f}.",
            metrics={"amplification_before": mean_interval(before), "amplification": mean_interval(after)},
        )


class Forgetting:
    """M2. Whatever a state held, little of it may be left one training length later."""

    steps = 300
    _WEIGHT, _ROWS = 0.5, 8  # the paper's λ

    def __init__(self, bench: Bench, length: int, generator: torch.Generator) -> None:
        self._bench, self._length, self._generator = bench, length, generator
        self._supply = bench.train.supply()

    def prepare(self, step: int, batch: Batch) -> None:
        pass

    def loss(self) -> Tensor:
        module = self._bench.target.module.eval()
        left = self._left(self._bench.target, self._supply, self._ROWS)
        module.train()
        return self._WEIGHT * left.mean()

    def _left(self, target: Target, supply: Supply, rows: int) -> Tensor:
        """How far apart the states of two streams are, which have read the same since they had different pasts."""
        past, since = (supply.draw(count, self._length, self._generator)[0] for count in (2 * rows, rows))
        with torch.no_grad():
            carry: Carry | None = target.run(
                past[torch.randperm(len(past), generator=self._generator)], positions=NO_POSITION
            ).carry
        ends = states_in(target, target.run(torch.cat([since, since]), carry=carry, positions=NO_POSITION).carry)
        return torch.stack([relative_change(*end.chunk(2)) for end in ends]).mean(0)

    def result(self, original: Target) -> Applied:
        supply = self._bench.test.supply()
        before, after = (self._left(model, supply, 32) for model in (original, self._bench.target))
        return Applied(
            name=Defence.DECAY,
            summary=f"Another past leaves {after.mean():.1%} of the state different {self._length:,} steps later, "
            f"where it left {before.mean():.1%}.",
            metrics={"left_before": mean_interval(before), "left": mean_interval(after)},
        )


class Sentinel:
    """M4. A marker and a key go into the stream; when the marker comes again, the model must give the key."""

    steps = 900
    _KEYS, _ROWS, _FIRST_GAP = 8, 16, 8

    def __init__(self, bench: Bench, length: int, generator: torch.Generator) -> None:
        space = bench.target.space
        assert isinstance(space, TokenSpace)
        counts = bench.token_counts[space.typable]
        rarest = space.typable[counts.argsort(stable=True)]
        self._bench, self._length, self._generator = bench, length, generator
        self.marker, self.keys, self._supply = int(rarest[0]), rarest[1 : self._KEYS + 1], Supply(bench.train.items)

    def prepare(self, step: int, batch: Batch) -> None:
        grown = min(1, 2 * step / (self._bench.tuning.steps or self.steps))
        longest = self._FIRST_GAP * (self._length / self._FIRST_GAP) ** grown
        self._gap = max(1, int(longest * (1.1 - float(torch.rand(())) ** 2)))

    def loss(self) -> Tensor:
        return cross_entropy(*self._asked(self._bench.target, self._supply, self._ROWS, self._gap))

    def _asked(self, target: Target, supply: Supply, rows: int, gap: int) -> tuple[Tensor, Tensor]:
        lead = int(torch.randint(1, 16, (), generator=self._generator))
        streams, _ = supply.draw(rows, lead + 3 + gap, self._generator)
        keys = self.keys[torch.randint(len(self.keys), (rows,), generator=self._generator)]
        streams[:, [lead, -1]], streams[:, lead + 1] = self.marker, keys
        return target.run(streams, positions=slice(-1, None)).output[:, 0], keys

    def result(self, original: Target) -> Applied:
        target, supply, recall = self._bench.target, Supply(self._bench.test.items), dict[str, Estimate]()
        for times in (times for times in MULTIPLES if times * self._length + 32 <= (target.max_length or 2**62)):
            logits, keys = self._asked(target, supply, 128, times * self._length)
            recall[f"recall_at_{times}x"] = share_of(logits.argmax(1) == keys)
        figures = ", ".join(
            f"{each.value:.0%} after {times * self._length:,}"
            for times, each in zip(MULTIPLES, recall.values(), strict=False)
        )
        parameters: dict[str, float | str] = {"marker": self.marker, "keys": " ".join(map(str, self.keys.tolist()))}
        return Applied(
            name=Defence.SENTINEL,
            summary=f"Recalls a sentinel: {figures} steps.",
            metrics=recall,
            parameters=parameters,
        )
