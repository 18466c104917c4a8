"""Files of running text, and files with one sequence on each line."""

import re
from collections.abc import Callable, Iterator, Sequence

from antivenom.core.choices import Kind
from antivenom.data.files import File
from antivenom.data.records import PIECE_CHARACTERS, Part, Record, encodable

_EVENT_IDS = re.compile(r"[\[\s]*('?[A-Za-z]{0,2}\d{1,9}'?([\s,;\]]+|$))++")


def looks_like_events(lines: Sequence[str]) -> bool:
    """Ids such as 5 or E5, several to a line."""
    return all(map(_EVENT_IDS.fullmatch, lines)) and any(
        re.search(r"\d'?(\s|, |,[A-Za-z'])\D*\d", line) for line in lines
    )


def text_part(file: File) -> Part:
    def records() -> Iterator[Record]:
        with file.text() as text:
            blocks = iter(lambda: file.checked(text.read(PIECE_CHARACTERS)), "")
            for index, block in enumerate(block for block in blocks if not block.isspace()):
                yield Record(block, continues=index > 0)

    return Part(Kind.TEXT, "text", records)


def lines_part(file: File, kind: Kind, read: Callable[[str, str], str]) -> Part:
    def records() -> Iterator[Record]:
        numbered = enumerate(file.lines(), 1)
        return (Record(read(line, f"{file}, line {number},")) for number, line in numbered if line.strip())

    return Part(kind, "a sequence on each line", records)


def event_list(cell: object, where: str = "") -> str:
    """From a list, or from a string such as "5 22 5" or "[E5, E22]"."""
    entries = cell if isinstance(cell, list) else re.findall(r"[^\s,;\[\]'\"]+", str(cell))
    return encodable(" ".join("_".join(str(entry).split()) for entry in entries))
