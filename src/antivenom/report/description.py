"""What `antivenom data` prints. All text goes in as `Text`, so that none is read as markup."""

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from rich.table import Table
from rich.text import Text

from antivenom.core.printable import printable

if TYPE_CHECKING:
    from antivenom.data.description import Channel, Description, Lengths

_MOST_LISTED, _LONGEST_NAME = 12, 100


def render_description(found: "Description") -> Table:
    by_role: dict[str, list[str]] = {}
    for name, role in found.columns.items():
        by_role.setdefault(role, []).append(_cut(name) or "(no name)")
    unlabelled = {"(none)": found.unlabelled} if found.unlabelled and found.labels else {}
    rows: dict[str, list[str]] = {
        "kind": [found.kind],
        "items": [f"{found.items:,}"],
        "files": [_counts(found.files)],
        "splits": [_counts(found.splits)],
        "columns": [f"{role}: {_listed(names)}" for role, names in by_role.items()],
        "labels": [_counts(found.labels | unlabelled) or "none"],
        "length": [_lengths(found.lengths)] if found.lengths else [],
        "channels": _shortened(
            [_channel(_cut(name), channel) for name, channel in found.channels.items()], 4 * _MOST_LISTED
        ),
        "gaps": [f"{found.gaps:,}"] if found.channels else [],
        "preview": found.preview,
        "notes": found.notes,
    }
    table = Table.grid(padding=(0, 2))
    table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    for name, lines in rows.items():
        if any(lines):
            table.add_row(Text(name, "bold"), Text("\n".join(map(printable, lines))))
    return table


def _lengths(lengths: "Lengths") -> str:
    if lengths.shortest == lengths.longest:
        return f"{lengths.longest:,} {lengths.unit}"
    return f"{lengths.shortest:,} to {lengths.longest:,} {lengths.unit}, median {lengths.median:,}"


def _channel(name: str, channel: "Channel") -> str:
    if channel.low is None:
        return f"{name}: no readings"
    return f"{name}: {channel.low:g} to {channel.high:g}; {channel.values:,} readings, {channel.gaps:,} gaps"


def _counts(counts: Mapping[str, int]) -> str:
    return _listed(f"{_cut(name)} ({count:,})" for name, count in counts.items())


def _cut(name: str) -> str:
    return name[:_LONGEST_NAME] + "…" * (len(name) > _LONGEST_NAME)


def _listed(names: Iterable[str]) -> str:
    return ", ".join(_shortened(list(names), _MOST_LISTED))


def _shortened(lines: list[str], most: int) -> list[str]:
    return lines if len(lines) <= most else [*lines[:most], f"and {len(lines) - most:,} more"]
