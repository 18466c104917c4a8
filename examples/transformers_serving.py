"""A serving adapter around the stock `transformers` cache, for the isolation probe.

    antivenom audit MODEL --data TEXT --probe isolation --serving examples.transformers_serving:pooled
    antivenom audit MODEL --data TEXT --probe isolation --serving examples.transformers_serving:careless

Both serve the folder or hub id in the environment variable MODEL, or else the demo model.
"""

import os
from typing import Any

import torch
from transformers import AutoModelForCausalLM, DynamicCache

import antivenom as av
from antivenom.demo import MODEL


class CachePool:
    """Keeps the caches of closed streams for later ones, as servers do to save allocating them."""

    def __init__(self, clears: bool) -> None:
        self._model = AutoModelForCausalLM.from_pretrained(os.environ.get("MODEL", MODEL)).eval()
        self._clears, self._spare = clears, list[DynamicCache]()

    def open(self, user: str) -> DynamicCache:
        return self._spare.pop() if self._spare else DynamicCache(config=self._model.config)

    @torch.no_grad()
    def feed(self, stream: Any, inputs: torch.Tensor) -> torch.Tensor:
        return self._model(inputs[None], cache=stream, use_cache=True).logits[0, -1]

    def close(self, stream: DynamicCache) -> None:
        if self._clears:
            stream.reset()
        self._spare.append(stream)


def pooled(target: av.Target) -> av.Serving:
    return CachePool(clears=True)


def careless(target: av.Target) -> av.Serving:
    return CachePool(clears=False)
