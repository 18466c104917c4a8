"""M5: training anew with differential privacy. Opacus clips, adds the noise and keeps the account."""

import math
import secrets
import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from antivenom.core.choices import Defence, Goal, Kind
from antivenom.core.defences import HardenPlan
from antivenom.core.errors import InputError
from antivenom.core.moving import moved
from antivenom.core.results import Applied
from antivenom.core.spaces import TokenSpace
from antivenom.lab.bench import Bench, Progress
from antivenom.models.built import started_afresh
from antivenom.training.batches import Batch, Batches, left_padded

_CLIP, _BATCH, _EPOCHS, _STEP_RANGE = 1.0, 128, 10, (100, 1000)
_GRADIENT_VALUES = 2**26  # held at once
_NOISY_STEPS, _MOST_SYMBOLS = 600, 8192


def require_opacus() -> Any:
    try:
        import opacus
    except ImportError as error:
        raise InputError("Private training needs Opacus. Install antivenom with its `dp` extra.") from error
    return opacus


def _secret_generator() -> torch.Generator:
    """Never from --seed, which is on record: whoever could repeat the noise could take it away."""
    # A seed would keep only 32 bits, so the Mersenne Twister's 624 words are set directly. They follow 3 others.
    generator = torch.Generator()
    words = generator.get_state().view(torch.int64)
    words[3 : 3 + 624] = torch.tensor([secrets.randbits(32) for _ in range(624)])
    return generator.set_state(words.view(torch.uint8))


def noise_for(epsilon: float, delta: float, sample_rate: float, steps: int) -> float:
    """The noise, over the sensitivity, at which that many releases spend (ε, δ)."""
    require_opacus()
    from opacus.accountants.utils import get_noise_multiplier

    try:
        with warnings.catch_warnings(action="ignore"):  # that other Rényi orders might give a tighter bound
            return get_noise_multiplier(
                target_epsilon=epsilon, target_delta=delta, sample_rate=sample_rate, steps=steps
            )
    except ValueError as error:
        raise InputError(f"No noise gives ε = {epsilon:g} at δ = {delta:g}. Raise --epsilon.") from error


def _record(name: Defence, bench: Bench, plan: HardenPlan, afresh: bool, what: str, **parameters: float) -> Applied:
    unit = "one item" if bench.train.labels is not None else f"one window of {len(bench.train.items[0])} steps"
    start = "from new weights" if afresh else "from the given weights, and whatever those had learned is not protected"
    return Applied(
        name=name,
        summary=f"{what.format(unit=unit)} at ε = {plan.epsilon:g}, δ = {plan.delta:g}, {start}. "
        "The vocabulary, channel statistics and longest length in its config are not protected.",
        parameters={
            "epsilon": plan.epsilon,
            "delta": plan.delta,
            "unit": unit,
            "accountant": "Rényi, by Opacus",
            "items": len(bench.train.items),
            "afresh": afresh,
            **parameters,
        },
    )


def train_privately(bench: Bench, plan: HardenPlan, progress: Progress) -> Applied:
    module, count, secret = bench.target.module, len(bench.train.items), _secret_generator()
    size = min(plan.batch or _BATCH, count)
    steps = plan.steps or min(max(_EPOCHS * count // size, _STEP_RANGE[0]), _STEP_RANGE[1])
    noise, afresh = noise_for(plan.epsilon, plan.delta, size / count, steps), started_afresh(bench.target, plan.seed)
    parameters = list(module.requires_grad_().parameters())
    # Opacus draws noise where its parameters are, and only the CPU's generator takes so long a secret.
    on_cpu = [parameter.detach().cpu().requires_grad_() for parameter in parameters]
    private = require_opacus().optimizers.DPOptimizer(
        torch.optim.SGD(on_cpu),
        noise_multiplier=noise,
        max_grad_norm=_CLIP,
        expected_batch_size=size,
        loss_reduction="sum",
        generator=secret,
        secure_mode=True,
    )

    objective = bench.training_on(bench.validation).objective  # so that no item sways the others' class weights

    def gradient_of(row: Tensor) -> tuple[Tensor, ...]:
        # Opacus has no rule for the scan, so each item gets a backward pass of its own.
        loss = objective.mean_loss(Batches(bench.train.rows(row[None]), 1).at(0))
        return torch.autograd.grad(loss, parameters, materialize_grads=True)

    def loss(step: int) -> Tensor:
        """A stand-in whose gradient is the private one, and whose value says nothing."""
        drawn = (torch.rand(count, generator=secret) < size / count).nonzero()[:, 0]
        parts = drawn.split(max(1, _GRADIENT_VALUES // bench.target.parameter_count))
        for index, rows in enumerate(parts):
            private.zero_grad(set_to_none=True)
            by_item = [gradient_of(row) for row in rows] or [tuple(map(torch.zeros_like, parameters))]
            for stand_in, gradients in zip(on_cpu, zip(*by_item, strict=True), strict=True):
                stand_in.grad_sample = torch.stack(gradients).cpu()  # type: ignore[attr-defined]
            private.signal_skip_step(index < len(parts) - 1)
            private.pre_step()
        noisy = moved([stand_in.grad for stand_in in on_cpu], bench.target.device)
        total = torch.stack([(p * grad).sum() for p, grad in zip(parameters, noisy, strict=True)]).sum() / size
        private.zero_grad(set_to_none=True)
        return total - total.detach()

    bench.fit(loss, steps, lambda _, done: progress("private training", done))
    what = "DP-SGD protects {unit}"
    return _record(
        Defence.PRIVATE,
        bench,
        plan,
        afresh,
        what,
        noise_multiplier=noise,
        clip=_CLIP,
        sample_rate=size / count,
        steps=steps,
    )


def train_on_noisy_input(bench: Bench, plan: HardenPlan, progress: Progress) -> Applied:
    """The Gaussian mechanism. Each item is released once, with steps of norm at most one, and only that is read."""
    target, space, longest = bench.target, bench.target.space, max(map(len, bench.train.items))
    width = len(space.table) if isinstance(space, TokenSpace) else len(bench.corpus.layout["centre"])
    # Two sequences can differ at every step, by √2 if each is one-hot, and otherwise by 2.
    sensitivity = math.sqrt(longest) * (math.sqrt(2) if isinstance(space, TokenSpace) else 2)
    deviation, afresh = sensitivity * noise_for(plan.epsilon, plan.delta, 1, 1), started_afresh(target, plan.seed)
    seeds, count = [secrets.randbits(128) for _ in bench.train.items], min(plan.batch or 32, len(bench.train.items))
    centre, spread = (torch.tensor(bench.corpus.layout.get(name, 0)) for name in ("centre", "spread"))

    def released(row: int) -> Tensor:
        item = bench.train.items[row]
        steps = (
            nn.functional.one_hot(item.long(), width)
            if isinstance(space, TokenSpace)
            else (item - centre) / spread / width**0.5
        )
        noise = torch.from_numpy(np.random.default_rng(seeds[row]).standard_normal(steps.shape, np.float32))
        return steps / steps.float().norm(dim=1, keepdim=True).clamp(min=1) + deviation * noise

    def loss(step: int) -> Tensor:
        assert bench.train.labels is not None
        rows = torch.randperm(len(seeds))[:count]
        noisy, mask = left_padded([released(row) for row in rows.tolist()])
        embeddings = (
            noisy @ target.embed(torch.arange(width)[None])[0]
            if isinstance(space, TokenSpace)
            else centre + spread * width**0.5 * noisy
        )
        output = target.run(None, mask, embeddings=embeddings).output
        return bench.objective.mean_loss(Batch(noisy, mask, bench.train.labels[rows]), output)

    bench.fit(loss, plan.steps or _NOISY_STEPS, progress)
    what = "Gaussian noise protects the steps of {unit}, but not its label or length,"
    return _record(
        Defence.NOISY_INPUT,
        bench,
        plan,
        afresh,
        what,
        deviation=deviation,
        sensitivity=sensitivity,
        steps_accounted=longest,
    )


def why_not_private(name: Defence, target: Any) -> str | None:
    if any(isinstance(layer, nn.modules.batchnorm._BatchNorm) for layer in target.module.modules()):
        return "batch normalisation mixes items, which no noise accounts for"
    if name is Defence.NOISY_INPUT and (target.goal is Goal.NEXT or target.space.kind is Kind.IMAGES):
        return "it is for classifiers of sequences; a model of what comes next would see its input again as answers"
    if name is Defence.NOISY_INPUT and isinstance(target.space, TokenSpace) and len(target.space.table) > _MOST_SYMBOLS:
        return f"it takes a vocabulary of at most {_MOST_SYMBOLS:,}"
    return None
