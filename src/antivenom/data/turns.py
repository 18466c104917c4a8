"""Drawing evenly from groups of unequal size."""

from collections.abc import Iterable, Iterator
from itertools import chain, zip_longest
from typing import TypeVar

Item = TypeVar("Item")


def in_turn(groups: Iterable[Iterable[Item]]) -> Iterator[Item]:
    """One item from each group before a second from any."""
    return (item for item in chain.from_iterable(zip_longest(*groups)) if item is not None)
