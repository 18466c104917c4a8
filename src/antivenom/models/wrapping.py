"""The user's own module as a Target."""

import copy
import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from antivenom.core.checks import check
from antivenom.core.choices import Goal, Kind
from antivenom.core.errors import InputError, first_line
from antivenom.core.spaces import ImageSpace, InputSpace, SeriesSpace, Tokenizer, TokenSpace, sample_inputs
from antivenom.core.target import WRAPPED, Tier
from antivenom.core.vocabulary import Vocabulary
from antivenom.models.module_target import ModuleTarget
from antivenom.models.passage import current_passage
from antivenom.models.placement import find_device
from antivenom.models.provenance import Provenance
from antivenom.models.swap import require_same_output


def wrap(
    module: nn.Module,
    space: ImageSpace | SeriesSpace | Tokenizer | Any,
    *,
    classes: Sequence[object] = (),
    max_length: int | None = None,
    device: str | None = None,
) -> ModuleTarget:
    """A Target for a copy of `module`. Layers with the parameter names of Mamba, Vim or S4 become sites.

    `space` is an ImageSpace, a SeriesSpace, a Vocabulary or a `transformers` tokenizer. `classes` names the outputs.
    The copy runs on `device`, by default the CPU, wherever `module` is.
    """
    if not isinstance(module, nn.Module):
        raise InputError(f"Expected a torch module, not {type(module).__name__}.")
    chosen = find_device(device)
    with torch.inference_mode(False), torch.no_grad():
        own = copy.deepcopy(module).to("cpu", torch.float32).eval()
        return _WrappedTarget(own, space, type(module).__name__, tuple(map(str, classes)), max_length).move_to(chosen)


class _WrappedTarget(ModuleTarget):
    provenance = Provenance(wrapped=True)

    def __init__(
        self, module: nn.Module, given: Any, name: str, classes: tuple[str, ...], max_length: int | None
    ) -> None:
        self.classes, self.max_length, self.name = classes, max_length, name
        self._mask_name = next(
            (key for key in ("mask", "attention_mask") if key in inspect.signature(module.forward).parameters), None
        )
        space, lookup = (
            (given, None) if isinstance(given, ImageSpace | SeriesSpace) else self._token_space(module, given)
        )
        inputs = sample_inputs(space, 2, max_length)
        stock = self._first_output(module, inputs)
        super().__init__(module, space, name, WRAPPED, self._goal(stock, space, inputs))
        self._lookup = lookup
        if lookup is not None:  # the copy is ours alone, so the hook touches nobody else's model
            lookup.register_forward_hook(lambda *_: current_passage().embeddings)
        require_same_output(stock, lambda point: self.run(embeddings=point).output, self.embed(inputs), name)
        if classes and len(classes) != stock.shape[-1]:
            raise InputError(f"{name} has {stock.shape[-1]} outputs, but {len(classes)} classes are named.")
        if not isinstance(space, ImageSpace):
            self._offer_what_works(inputs)

    def _look_up(self, tokens: Tensor) -> Tensor:
        assert self._lookup is not None
        return self._lookup.forward(tokens)  # not through its hook

    def _token_space(self, module: nn.Module, given: Any) -> tuple[TokenSpace, nn.Embedding]:
        if hasattr(given, "all_special_ids"):
            from antivenom.models.tokenizer import TextTokenizer

            given = TextTokenizer(copy.deepcopy(given))
        if not hasattr(given, "definition"):
            raise InputError(
                f"Expected an ImageSpace, a SeriesSpace, a Vocabulary or a tokenizer, not {type(given).__name__}."
            )
        tokens, readers = sample_inputs(TokenSpace(torch.empty(given.size, 0), given), 2, self.max_length), []
        hooks = [
            layer.register_forward_pre_hook(lambda layer, seen: readers.extend([layer] * seen[0].equal(tokens)))
            for layer in module.modules()
            if isinstance(layer, nn.Embedding)
        ]
        self._first_output(module, tokens)
        for hook in hooks:
            hook.remove()
        if len(readers) != 1:
            raise InputError(f"{self.name} must look its token ids up in one nn.Embedding, and it uses {len(readers)}.")
        table = readers[0](torch.arange(readers[0].num_embeddings))
        return TokenSpace(table, given, given.kind if isinstance(given, Vocabulary) else Kind.TEXT), readers[0]

    def _first_output(self, module: nn.Module, inputs: Tensor) -> Tensor:
        try:
            return self._called(module, inputs, None)
        except Exception as error:  # the user's own code
            raise InputError(
                f"{self.name} does not run on inputs of shape {tuple(inputs.shape)}: {first_line(error)}"
            ) from error

    def _called(self, module: nn.Module, inputs: Tensor, mask: Tensor | None) -> Tensor:
        if self._mask_name is None or inputs.ndim == 4:
            output = module(inputs)
        else:
            real = inputs.new_ones(inputs.shape[:2], dtype=torch.bool) if mask is None else mask
            output = module(inputs, **{self._mask_name: real})
        output = output[0] if isinstance(output, tuple | list) else getattr(output, "logits", output)
        if output.ndim < 3 and output.numel() == len(inputs):  # one logit, for the second of two classes
            return nn.functional.pad(output.reshape(-1, 1), (1, 0))
        return output

    def _goal(self, output: Tensor, space: InputSpace, inputs: Tensor) -> Goal:
        if output.ndim == 2:
            return Goal.CLASSIFY
        if output.shape[:2] == inputs.shape[:2] and output.ndim == 3:
            width = output.shape[2]
            if width >= space.tokenizer.size if isinstance(space, TokenSpace) else inputs.shape[2:] == (width,):
                return Goal.NEXT
        raise InputError(
            f"{self.name} returns shape {tuple(output.shape)}. Expected logits as (batch, classes), or at each step "
            "the next token's logits or the next values."
        )

    def _offer_what_works(self, inputs: Tensor) -> None:
        """If only our layers look across steps, the module streams and takes masks without knowing it."""
        whole, self.tiers, self.takes_mask = self.tiers, self.tiers | {Tier.STREAMABLE}, True
        self._carry_names = set(self.run(inputs).carry or ())
        if not check(self, "chunking").passed:
            self.tiers = whole
        self.takes_mask = self._mask_name is not None or bool(check(self, "padding").passed)

    def _output(self, embeddings: Tensor, inputs: Tensor | None) -> Tensor:
        passage, space = current_passage(), self.space
        if not isinstance(space, TokenSpace):
            return self._called(self.module, embeddings, passage.mask)
        if inputs is None:  # the module may also use the ids themselves, so it gets the nearest
            table = space.table.to(embeddings.device)
            inputs = (embeddings.detach() @ table.T - table.square().sum(1) / 2).argmax(2)
        passage.embeddings = embeddings.clone()
        return self._called(self.module, inputs, passage.mask)
