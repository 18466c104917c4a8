"""Raw logs, in which each line is an event: the line without its variable parts."""

import re
from collections.abc import Iterator, Sequence

from antivenom.core.choices import Kind
from antivenom.data.files import File
from antivenom.data.records import Notes, Part, Record

NORMAL, ALERT = "normal", "alert"
_MONTHS = "Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec"
_STAMP = re.compile(rf".{{0,80}}?(\d\d?[:.]\d\d[:.]\d\d|\b\d{{6}} \d{{6}}\b|\b1\d{{9}}\b|({_MONTHS}) +\d\d? \d\d:)")
_VARIABLE = re.compile(rf"\d|^[\[(]?({_MONTHS}|Mon|Tue|Wed|Thu|Fri|Sat|Sun),?$|^/")
_LEVEL = re.compile(r"\b(DEBUG|INFO|NOTICE|WARN(ING)?|ERROR|FATAL|CRITICAL)\b|\[(\d+|[a-z]+)\]")
_LABELLED = re.compile(r"(-|[A-Z][A-Z_]*) \d{9,10} ")  # as in the BGL, Thunderbird and Spirit logs
_LONGEST_TEMPLATE, _LONGEST_LINE = 24, 2**16  # words, characters


def looks_like_log(lines: Sequence[str]) -> bool:
    """Most lines bear a time. So do those of a transcript, but they are sentences and have no level."""
    stamped = [line for line in lines if _STAMP.match(line)]
    spoken = sum(line.rstrip().endswith((".", "?", "!")) and not _LEVEL.search(line) for line in stamped)
    return 0 < 0.8 * len(lines) <= len(stamped) and spoken < 0.8 * len(stamped)


def alert_label(mark: str) -> str:
    return NORMAL if mark == "-" else ALERT


def template(line: str) -> str:
    """It depends on this line alone, so that every file gives a model the same events."""
    words = ["*" if _VARIABLE.search(word) else word for word in line[:_LONGEST_LINE].split()]
    kept = [word for before, word in zip(["", *words], words, strict=False) if not before == word == "*"]
    return "_".join(kept[:_LONGEST_TEMPLATE])


def log_part(file: File, start: Sequence[str], notes: Notes) -> Part:
    labelled = all(map(_LABELLED.match, start))
    notes.say(f"A line's event is its first {_LONGEST_TEMPLATE} words, with * for paths, dates and words with digits.")
    if labelled:
        notes.say("The first word of each line is its label: - is normal, and any other an alert.")

    def records() -> Iterator[Record]:
        for line in file.lines():
            if labelled and (mark := _LABELLED.match(line)):
                yield Record(template(line[len(mark[1]) :]), alert_label(mark[1]))
            elif line.strip():
                yield Record(template(line))

    return Part(Kind.EVENTS, "log", records, is_log=True)
