"""Noticing a model that tests its pixels and branches on them, which no declared architecture does (BadScan)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from antivenom.core.spaces import ImageSpace
from antivenom.core.target import Target
from antivenom.measure.outputs import answers_to

_DISCRETE = frozenset(
    {"eq", "ne", "equal", "allclose", "isclose", "remainder", "fmod", "mod", "and", "or", "xor", "rshift", "lshift"}
)
_EXPORTS = frozenset({"numpy", "tolist"})  # after which the pixels cannot be followed
_MIXING = frozenset({"conv2d", "linear", "matmul", "_linear_pointwise", "einsum"})
_PLANES = range(1, 5)


class _Watch(TorchFunctionMode):
    """Follows the pixels up to the first layer with weights. Comparisons by size, as in a range check, are ordinary."""

    def __init__(self, pixels: Tensor) -> None:
        super().__init__()
        self._derived, self.tests = {id(pixels): pixels}, set[str]()

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **(kwargs or {})), getattr(func, "__name__", "").strip("_")
        if name not in _MIXING and any(id(given) in self._derived for given in tree_leaves((args, kwargs))):
            made = [each for each in tree_leaves(result) if isinstance(each, Tensor)]
            self._derived |= {id(each): each for each in made}
            if name in _DISCRETE | _EXPORTS or name.startswith("bitwise_"):
                self.tests.add(name)
        return result


class Branch(NamedTuple):
    tests: list[str]  # the operations on exact pixel values
    planes: int  # how many low bit planes, once cleared, changed most answers
    changed: Tensor  # per image, whether its answer changed then
    changed_by_noise: Tensor  # and when those planes were random instead
    cleared: Tensor  # the images


def find_branch(target: Target, images: Tensor, generator: torch.Generator) -> Branch | None:
    """Cleared planes agree wherever they are compared, so they set off a test of bit planes without knowing it."""
    with _Watch(pixels := images[:2].clone()) as watch:
        target.run(embeddings=pixels)
    if not watch.tests:
        return None
    assert isinstance(target.space, ImageSpace)
    (low, high), own, tried = target.space.bounds, answers_to(target, images), []
    levels = ((images - low) / (high - low) * 255).round().byte()
    for planes in _PLANES:
        cleared = levels >> planes << planes
        noisy = cleared + torch.randint(1 << planes, levels.shape, generator=generator)
        both = [(low + (high - low) * each / 255).clamp(low, high) for each in (cleared, noisy)]
        changed, by_noise = (answers_to(target, each) != own for each in both)
        tried.append(Branch(sorted(watch.tests - _EXPORTS or watch.tests), planes, changed, by_noise, both[0]))
    return max(tried, key=lambda each: int(each.changed.sum() - each.changed_by_noise.sum()))
