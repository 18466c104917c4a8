"""Building, saving and reading back a model from its Blueprint."""

from pathlib import Path

import torch
from pydantic import ValidationError
from torch import nn

from antivenom.core.choices import Family, Init
from antivenom.core.errors import InputError, first_problem
from antivenom.core.files import write_atomically
from antivenom.models.blueprint import Blueprint
from antivenom.models.convolutional import MambaOut, ResNet18
from antivenom.models.module_target import ModuleTarget
from antivenom.models.provenance import Provenance
from antivenom.models.saving import CONFIG, WEIGHTS, save_weights
from antivenom.models.sequence import SequenceModel, SequenceTarget
from antivenom.models.vim import Vim
from antivenom.models.vision import NormalisingTarget
from antivenom.models.vmamba import Variant, VMamba
from antivenom.models.weight_file import load_strictly, read_weight_file


def build_module(plan: Blueprint) -> nn.Module:
    width, channels, classes = plan.width, len(plan.centre), len(plan.classes)
    if plan.family is Family.VIM:
        # Not doubling the channels, as the releases do, buys half again as many steps in the same time.
        shape = {"width": width, "depth": plan.depth, "inner": width, "state": plan.state, "rank": -(-width // 16)}
        grid = plan.image_size // plan.patch
        return Vim(channels=channels, patch=plan.patch, stride=plan.patch, grid=grid, classes=classes, **shape)
    if plan.family is Family.VMAMBA:
        variant = Variant(plan.state, expand=1, mlp_expand=2, gated=False, conv_bias=False, convolutional=True)
        return VMamba(
            variant, [depth for depth in (plan.depth // 2, -(-plan.depth // 2)) if depth], width, channels, classes
        )
    if plan.family is Family.MAMBAOUT:
        return MambaOut(channels, width, plan.depth, classes)
    return ResNet18(channels, width, classes) if plan.family is Family.RESNET18 else SequenceModel(plan)


def as_target(module: nn.Module, plan: Blueprint, name: str) -> ModuleTarget:
    if isinstance(module, SequenceModel):
        return SequenceTarget(module, plan, name)
    return NormalisingTarget(module, plan.image_space, name, plan.family, plan.centre, plan.spread, plan.classes)


def save_model(module: nn.Module, plan: Blueprint, folder: Path, split_seed: int) -> None:
    """The config goes last, so that a folder that has one is whole."""
    save_weights(module, Provenance(split_seed=split_seed), folder)
    write_atomically(folder / CONFIG, plan.model_dump_json(indent=1).encode())


def load_built(folder: Path, settings: dict[str, object], name: str) -> ModuleTarget:
    try:
        plan = Blueprint.model_validate(settings)
    except ValidationError as error:
        raise InputError(f"{folder / CONFIG} is invalid, or from a later release: {first_problem(error)}.") from error
    weights = read_weight_file(folder / WEIGHTS)
    if plan.width * plan.depth * max(plan.width, plan.state) > 8 * sum(tensor.numel() for tensor in weights.values()):
        raise InputError(f"{folder / CONFIG} declares a far larger model than its weights hold.")
    with torch.random.fork_rng([]):  # loading must not disturb the caller's random numbers
        module = build_module(plan.model_copy(update={"init": Init.COMPLEX}))
    return as_target(load_strictly(module, weights, folder / WEIGHTS), plan, name)


def started_afresh(target: ModuleTarget, seed: int) -> bool:
    """Give a model that `train` built new weights, as it alone can be. Says whether this was one."""
    try:
        plan = Blueprint.model_validate_json(target.companions.get(CONFIG, b""))
    except ValidationError:
        return False
    with torch.random.fork_rng([]):
        torch.manual_seed(seed)
        target.module.load_state_dict(build_module(plan).state_dict())
    return True
