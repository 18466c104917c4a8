"""A Target around a module that reads each input whole."""

import copy
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain
from typing import Self

import torch
from torch import Tensor, nn

from antivenom.core.carry import Carry
from antivenom.core.choices import Goal
from antivenom.core.defences import Defences
from antivenom.core.errors import InputError, first_line
from antivenom.core.moving import CPU, moved
from antivenom.core.spaces import InputSpace, TokenSpace, sample_inputs
from antivenom.core.target import EVERY_POSITION, Edit, Follow, Record, Run, Tier
from antivenom.models.mixers import HasSites
from antivenom.models.passage import Passage
from antivenom.models.placement import place
from antivenom.models.provenance import Provenance
from antivenom.models.swap import swap_layers


class ModuleTarget:
    """Takes `module` over: its layers are swapped for ours and its weights are frozen.

    The module may be on any device. `embed` and `run` take values from any other and give their results back there,
    and all else that it offers is on the CPU, so no caller need know of devices.
    """

    max_length: int | None = None
    classes: tuple[str, ...] = ()
    takes_mask = False
    defences = Defences()  # those in force, which only a wrapper puts there
    provenance = Provenance()
    companions: Mapping[str, bytes] = {}  # the files that a saved copy needs beside its weights
    _carry_names: set[str]

    def __init__(
        self, module: nn.Module, space: InputSpace, name: str, family: str, goal: Goal = Goal.CLASSIFY
    ) -> None:
        swap_layers(module)
        self.module = module.eval().requires_grad_(False)
        self.space, self.name, self.family, self.goal = space, name, family, goal
        self.sites = tuple(site for layer in module.modules() if isinstance(layer, HasSites) for site in layer.sites)
        offered = {Tier.TRACEABLE: self.sites, Tier.SELECTIVE: any(site.selective for site in self.sites)}
        self.tiers = frozenset({Tier.DIFFERENTIABLE, *(tier for tier, has in offered.items() if has)})
        self.parameter_count = sum(parameter.numel() for parameter in module.parameters())

    @property
    def device(self) -> torch.device:
        return next((tensor.device for tensor in chain(self.module.parameters(), self.module.buffers())), CPU)

    def move_to(self, device: torch.device) -> Self:
        if device == self.device:
            return self
        try:
            with torch.inference_mode(False), torch.no_grad():
                place(self.module, device)
                self.weights_changed()
                self.run(sample_inputs(self.space, 1, self.max_length))
        except (RuntimeError, TypeError) as error:  # too little memory, or code that is tied to the CPU
            raise InputError(f"{self.name} does not run on {device}: {first_line(error)}") from error
        return self

    def embed(self, inputs: Tensor) -> Tensor:
        self.space.check(inputs)
        return self._look_up(inputs.to(self.device)).to(inputs.device) if self.space.kind.is_tokens else inputs

    def run(
        self,
        inputs: Tensor | None = None,
        mask: Tensor | None = None,
        carry: Carry | None = None,
        *,
        embeddings: Tensor | None = None,
        record: Record | Follow | None = None,
        edits: Sequence[Edit] = (),
        positions: slice = EVERY_POSITION,
    ) -> Run:
        home, device = self._either(inputs, embeddings).device, self.device
        given = inputs, mask, carry, embeddings, record, edits, positions
        return self._run(*given) if home == device == CPU else moved(self._run(*moved(given, device)), home)

    def _run(
        self,
        inputs: Tensor | None,
        mask: Tensor | None,
        carry: Carry | None,
        embeddings: Tensor | None,
        record: Record | Follow | None,
        edits: Sequence[Edit],
        positions: slice,
    ) -> Run:
        given, streams = self._either(inputs, embeddings), Tier.STREAMABLE in self.tiers
        mask = self._checked_mask(mask, given)
        if (mask is not None and not self.takes_mask) or (carry is not None and not streams):
            raise InputError(
                f"{self.name} reads each input whole, so it takes no {'carry' if mask is None else 'mask'}."
            )
        passage = Passage(self._checked_carry(carry), record, edits)
        with passage.segment(mask):
            output = self._output(given if inputs is None else self.embed(given), inputs)
        if streams:
            read = torch.full([len(given)], given.shape[1], device=given.device) if mask is None else mask.sum(1)
            passage.carried["position"] = passage.resume("position", read, read.shape) + read
        output = output[:, positions] if self.goal is Goal.NEXT else output
        return Run(output, Carry(passage.carried) if streams else None, passage.finish(), passage.followed())

    def weights(self) -> dict[str, Tensor]:
        return moved(self.module.state_dict(), CPU)

    def weights_changed(self) -> None:
        """Bring up to date whatever was derived from the weights."""
        if isinstance(self.space, TokenSpace):
            self.space = replace(self.space, table=self.embed(torch.arange(len(self.space.table))[None])[0].detach())

    def fingerprint(self) -> str:
        digest = hashlib.sha256(self._settings().encode())
        for name, tensor in self.module.state_dict().items():
            digest.update(f"{name}{tensor.shape}{tensor.dtype}".encode())
            digest.update(tensor.cpu().reshape(-1).view(torch.uint8).numpy().data)
        return digest.hexdigest()

    def _look_up(self, tokens: Tensor) -> Tensor:
        """A model of tokens gives their embeddings."""
        raise NotImplementedError

    def _output(self, embeddings: Tensor, inputs: Tensor | None) -> Tensor:
        return self.module(embeddings)

    def _settings(self) -> str:
        """What decides the output, apart from the weights. For arbitrary code, its behaviour must stand in."""
        space = "" if isinstance(self.space, TokenSpace) else self.space
        on_cpu = self if self.device == CPU else copy.deepcopy(self).move_to(CPU)  # each device rounds in its own way
        with torch.no_grad():
            output = on_cpu.run(sample_inputs(self.space, longest=self.max_length)).output
        return f"{space}{self.classes}{hashlib.sha256(output.numpy().tobytes()).hexdigest()}"

    @staticmethod
    def _either(inputs: Tensor | None, embeddings: Tensor | None) -> Tensor:
        given = [tensor for tensor in (inputs, embeddings) if tensor is not None]
        if len(given) != 1 or not isinstance(given[0], Tensor):
            raise InputError("Give either inputs or embeddings, as a tensor.")
        return given[0]

    @staticmethod
    def _checked_mask(mask: Tensor | None, sequence: Tensor) -> Tensor | None:
        if mask is None:
            return None
        if (mask := torch.as_tensor(mask, device=sequence.device)).shape != sequence.shape[:2]:
            raise InputError(f"Expected the mask to have shape {tuple(sequence.shape[:2])}, not {tuple(mask.shape)}.")
        return None if mask.all() else mask.bool()

    def _checked_carry(self, carry: Carry | None) -> Carry:
        if carry is not None and (odd := set(carry) ^ self._carry_names):
            raise InputError(f"The carry comes from another model: {min(odd)} is in only one of them.")
        return carry or Carry({})
