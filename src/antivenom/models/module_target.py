"""A Target around any module that maps a batch of inputs to logits."""

import copy
import hashlib
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from antivenom.core.carry import Carry
from antivenom.core.errors import InputError, first_line
from antivenom.core.spaces import ImageSpace, InputSpace
from antivenom.core.target import EVERY_POSITION, Edit, Record, Run, Tier
from antivenom.models.mixers import HasSites
from antivenom.models.passage import Passage
from antivenom.models.swap import require_same_output, swap_layers


class ModuleTarget:
    """Takes `module` over: its layers are swapped for ours and its weights are frozen."""

    max_length: int | None = None

    def __init__(self, module: nn.Module, space: InputSpace, name: str, family: str) -> None:
        swap_layers(module)
        self.module = module.eval().requires_grad_(False)
        self.space, self.name, self.family = space, name, family
        self.sites = tuple(site for layer in module.modules() if isinstance(layer, HasSites) for site in layer.sites)
        self.tiers = frozenset({Tier.DIFFERENTIABLE, Tier.TRACEABLE} if self.sites else {Tier.DIFFERENTIABLE})
        self.parameter_count = sum(parameter.numel() for parameter in module.parameters())

    def embed(self, inputs: Tensor) -> Tensor:
        self.space.check(inputs)
        return inputs

    def run(
        self,
        inputs: Tensor | None = None,
        mask: Tensor | None = None,
        carry: Carry | None = None,
        *,
        embeddings: Tensor | None = None,
        record: Record | None = None,
        edits: Sequence[Edit] = (),
        positions: slice = EVERY_POSITION,
    ) -> Run:
        if mask is not None or carry is not None:
            raise InputError(f"{self.name} reads each input whole, so it takes no mask and no carry.")
        given, passage = self._either(inputs, embeddings), Passage({}, record, edits)
        with passage.segment(None):
            output = self._logits(given if inputs is None else self.embed(given))
        return Run(output, None, passage.finish())

    def fingerprint(self) -> str:
        digest = hashlib.sha256(self._settings().encode())
        for name, tensor in self.module.state_dict().items():
            digest.update(f"{name}{tensor.shape}{tensor.dtype}".encode())
            digest.update(tensor.cpu().reshape(-1).view(torch.uint8).numpy().data)
        return digest.hexdigest()

    def _logits(self, inputs: Tensor) -> Tensor:
        return self.module(inputs)

    def _settings(self) -> str:
        """What decides the output, apart from the weights. For arbitrary code, its behaviour must stand in."""
        assert isinstance(self.space, ImageSpace)
        with torch.no_grad():
            return f"{self.space}{self.run(_sample_images(self.space)).output.tolist()}"

    @staticmethod
    def _either(inputs: Tensor | None, embeddings: Tensor | None) -> Tensor:
        given = [tensor for tensor in (inputs, embeddings) if tensor is not None]
        if len(given) != 1 or not isinstance(given[0], Tensor):
            raise InputError("Give either inputs or embeddings, as a tensor.")
        return given[0]


def wrap(module: nn.Module, space: ImageSpace) -> ModuleTarget:
    """A Target for a copy of an image classifier. Layers with Mamba's or Vim's parameter names become sites."""
    name = type(module).__name__
    with torch.inference_mode(False), torch.no_grad():
        own, images = copy.deepcopy(module).eval(), _sample_images(space)
        try:
            stock = own(images)
        except RuntimeError as error:
            raise InputError(f"{name} does not run on images of shape {space.shape}: {first_line(error)}") from error
        target = ModuleTarget(own, space, name, "wrapped module")
        require_same_output(stock, lambda point: target.run(embeddings=point).output, images, name)
    return target


def _sample_images(space: ImageSpace) -> Tensor:
    return torch.empty(2, *space.shape).uniform_(*space.bounds, generator=torch.Generator().manual_seed(0))
