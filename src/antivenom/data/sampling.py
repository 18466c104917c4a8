"""Drawing a sample in one pass, in memory that does not grow with the data."""

import hashlib
import random
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice

from antivenom.data.files import File
from antivenom.data.records import PIECE_CHARACTERS, Picture, Record, content_digest
from antivenom.data.turns import in_turn


def class_by_class(records: Iterable[Record], count: int, seed: int) -> tuple[list[Record], set[str | None]]:
    """Up to `count` distinct records in random order, and every label that was met.

    The classes take turns, so that a rare one is drawn too. Records without a label come only if none has one.
    """
    by_label: dict[str | None, dict[bytes, Record]] = defaultdict(dict)
    salt, added = str(seed).encode(), 0

    def drawn(labels: Iterable[str | None]) -> Iterator[tuple[bytes, Record]]:
        queues = [sorted(by_label[label].items(), key=lambda pair: pair[0]) for label in labels]
        queues.sort(key=lambda queue: queue[0][0] if queue else b"")
        return islice(in_turn(queues), count)

    for record in records:
        by_label[record.label][hashlib.sha256(salt + _identity(record.value)).digest()] = record
        if (added := added + 1) % (4 * count + len(by_label)) == 0:
            kept = list(drawn(by_label.keys() - {None} or {None}))
            by_label = defaultdict(dict, {label: {} for label in by_label})
            for rank, each in kept:
                by_label[each.label][rank] = each
    labels = set(by_label)
    return [record for _, record in drawn(labels - {None} or labels)], labels


def _identity(value: object) -> bytes:
    """An image file goes by its name, so that only those drawn are read."""
    if not isinstance(value, Picture):
        return content_digest(value)
    source = value.source
    return source if isinstance(source, bytes) else content_digest(source.name if isinstance(source, File) else source)


def blocks_of_text(
    records: Iterable[Record], count: int, generator: random.Random, joiner: str
) -> tuple[list[str], str]:
    """A uniform sample of blocks, by reservoir sampling, and a digest of them all."""
    digest, kept = hashlib.sha256(), []
    for index, block in enumerate(_packed(records, joiner)):
        digest.update(block.encode(errors="replace"))
        if index < count:
            kept.append(block)
        elif (place := generator.randrange(index + 1)) < count:
            kept[place] = block
    return generator.sample(kept, len(kept)), digest.hexdigest()


def _packed(records: Iterable[Record], joiner: str) -> Iterator[str]:
    """Short items are joined by line ends, as language models are trained on them."""
    block = ""
    for record in records:
        block += ((joiner if record.continues else "\n") if block else "") + record.value
        while len(block) >= 2 * PIECE_CHARACTERS:
            cut = max(block.find(joiner, PIECE_CHARACTERS), PIECE_CHARACTERS)
            yield block[:cut]
            block = block[cut:]
        if len(block) >= PIECE_CHARACTERS:
            yield block
            block = ""
    if block:
        yield block
