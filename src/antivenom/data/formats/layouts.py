"""What a table holds, judged from its column names and first rows."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from antivenom.core.choices import Kind, Rows
from antivenom.core.data import Data
from antivenom.core.errors import InputError
from antivenom.data.formats.cells import Numbers, is_date
from antivenom.data.formats.headings import IDS, LABELS, TEXTS, TIMES
from antivenom.data.formats.logs import alert_label
from antivenom.data.formats.nucleotides import as_dna, looks_like_dna
from antivenom.data.formats.plain import event_list, looks_like_events
from antivenom.data.formats.roles import Roles
from antivenom.data.formats.series_tables import series_by_row, series_by_step
from antivenom.data.formats.table import Table
from antivenom.data.records import Notes, Part, Picture, Record, Series, label_of, plain_name

_VARIABLES = ("parameter", "variable", "channel", "signal", "sensor", "metric", "measurement", "feature", "name")
_VALUES = ("value", "valuenum", "reading", "result")
_EVENTS = ("eventtemplate", "event", "eventid", "eventtype", "activity")
_CALENDAR = ("year", "month", "day", "hour", "minute")
_SHORTEST_ROW_SERIES, _MOST_CLASSES = 16, 100


def table_part(table: Table, data: Data, notes: Notes) -> Part:
    part = _laid_out(table, data, notes)
    roles = set(part.columns.values())
    lacking = {
        "the id of each series (--id-column)": "id" not in roles and bool(roles & {"channel", "reading"}),
        "the label (--label-column)": "label" not in roles and not data.labels,
    }
    unused = [name[:40] for name, role in part.columns.items() if role == "not used" and not _is_row_number(name)]
    wanted = " or ".join(what for what, lacks in lacking.items() if lacks)
    if unused and not data.columns and (wanted or part.kind is Kind.SERIES):
        notes.say(f"Columns not used: {', '.join(unused[:8])}." + f" Say so if one is {wanted}." * bool(wanted))
    return part


def _laid_out(table: Table, data: Data, notes: Notes) -> Part:
    named = list(dict.fromkeys(column for name in data.columns if (column := table.find((), name)) is not None))
    roles = _roles(table, data, named)
    taken = roles.taken
    chosen = named or [column for column in range(len(table.columns)) if column not in taken]
    event = named[0] if named else table.find(_EVENTS)
    if data.kind != Kind.TEXT and event is not None and _holds_single_events(table, event, data, bool(named)):
        return _event_rows(roles, event, notes)
    if (whole := _whole_items(roles, chosen, data, bool(named))) is not None:
        return _item_rows(roles, *whole, notes)
    variable, value = table.find(_VARIABLES), table.find(_VALUES)
    if variable is not None and value is not None and roles.time is not None and len(named) < 2:
        roles.variable, roles.values = variable, named or [value]
        return series_by_step(roles, data, notes)
    roles.values = named or [c for c in chosen if _is_numeric(roles, c) and not _is_row_number(table.columns[c])]
    if not named and not any(map(table.first_values, roles.values)):
        raise _which_column(table)
    if not _rows_are_series(roles, data):
        _settle_time_and_id(roles, data, notes)
        return series_by_step(roles, data, notes)
    if roles.label is None and not table.has_header and not data.labels:
        roles.label = next((c for c in (0, len(table.columns) - 1) if _holds_classes(roles, c)), None)
        roles.values = [column for column in roles.values if column != roles.label]
    if not roles.values:
        raise _which_column(table)
    roles.time = None
    return series_by_row(roles)


def _which_column(table: Table) -> InputError:
    return InputError(f"Cannot tell which column of {table.file} to read. Pass --column with one of: {table.listing}.")


def _roles(table: Table, data: Data, named: list[int]) -> Roles:
    """What the user says of a column comes before what its name suggests."""
    numbers = Numbers((cell for cells in table.start[:50] for cell in cells[:50]), data.missing)
    said = {*named, *(table.find((), name) for name in (data.id_column, data.time_column, data.label_column))}

    def find(usual: tuple[str, ...], given: str | None) -> int | None:
        column = table.find(usual, given)
        return column if given or column not in said else None

    roles = Roles(table, numbers, id=find(IDS, data.id_column), time=find(TIMES, data.time_column))
    roles.label = None if data.labels else find(LABELS, data.label_column)
    if roles.label is not None and not data.label_column and _holds_readings(roles, roles.label):
        roles.label = None
    return roles


def _holds_readings(roles: Roles, column: int) -> bool:
    """Forecasting tables call their readings y or target, as others call their classes."""
    table, values = roles.table, roles.table.first_values(column)
    if plain_name(table.columns[column]) not in ("y", "target"):
        return False
    if len(roles.taken) == len(table.columns) or any(isinstance(value, list) for value in values):
        return True
    numbers = {label_of(value) or "" for value in values if roles.numbers.is_number(value)}
    return any(re.search("[.,]", number) for number in numbers) or (roles.time is not None and len(numbers) > 20)


def _settle_time_and_id(roles: Roles, data: Data, notes: Notes) -> None:
    """For a table with a step in each row."""
    table = roles.table
    calendar = {column for column, name in enumerate(table.columns) if plain_name(name) in _CALENDAR}
    if len(calendar) > 1 and not data.time_column and (roles.time is None or roles.time in calendar):
        notes.say("The time is split over several columns, so each row is taken for the next step.")
        roles.time = None
        roles.values = [column for column in roles.values if data.columns or column not in calendar]
    if roles.time is None:
        dated = (column for column, cell in enumerate(table.start[0]) if is_date(cell) and column not in roles.taken)
        roles.time = next(dated, None)
    if roles.id is not None and not data.id_column and _counts_rows(roles):
        roles.id = None
    if not roles.values:
        raise _which_column(table)


def _counts_rows(roles: Roles) -> bool:
    """Whether the ids are 1, 2, 3 and so on, each at a time of its own."""
    rows = roles.table.start
    ids = [roles.id_in(cells) for cells in rows]
    counted = any(ids == [str(first + index) for index in range(len(rows))] for first in (0, 1))
    return counted and (roles.time is None or len({str(cells[roles.time]) for cells in rows}) == len(rows))


def _is_row_number(name: str) -> bool:
    """As pandas and R write it."""
    return plain_name(name) in ("", "unnamed0", "index", "indexlevel0", "lineid")


def _is_numeric(roles: Roles, column: int) -> bool:
    cells = [cell for cell in roles.table.first_values(column)[:20] if not roles.numbers.is_gap(cell)]
    numbers = sum(map(roles.numbers.is_number, cells))
    is_text = plain_name(roles.table.columns[column]) in TEXTS  # a text may happen to be a number
    return numbers == len(cells) if is_text else 2 * numbers >= len(cells)


def _holds_classes(roles: Roles, column: int) -> bool:
    labels = [label_of(cell) or "" for cell in roles.table.first_values(column)]
    distinct = set(labels)
    whole = all(label.lstrip("-").isdecimal() for label in distinct) or column not in roles.values
    return whole and len(distinct) <= min(_MOST_CLASSES, max(len(labels) // 2, 2))


def _rows_are_series(roles: Roles, data: Data) -> bool:
    if data.rows:
        return data.rows == Rows.SERIES
    names = [roles.table.columns[column] for column in roles.values]
    if len(names) > 1 and all(is_date(name) or re.fullmatch(r"(19|20)\d\d", name) for name in names):
        return True
    stems = {re.sub(r"\d+$", "#", name) for name in names}
    numbered = len(stems) == 1 and stems.pop().endswith("#")
    return roles.time is None and numbered and len(roles.values) >= _SHORTEST_ROW_SERIES


def _holds_single_events(table: Table, column: int, data: Data, named: bool) -> bool:
    values = table.first_values(column)
    if any(isinstance(value, list) for value in values) or looks_like_events([str(value) for value in values]):
        return False
    if named or data.kind:
        return data.kind == Kind.EVENTS
    return plain_name(table.columns[column]) == "eventtemplate" or len(set(map(str, values))) > 2


def _whole_items(roles: Roles, chosen: list[int], data: Data, named: bool) -> tuple[int, Kind] | None:
    """The column whose cells are whole items, if there is one."""
    kinds = {column: kind for column in chosen if (kind := _kind_of_cells(roles, column, data.kind))}
    if data.kind in (Kind.DNA, Kind.EVENTS) and data.kind not in kinds.values():
        kinds = {column: Kind(data.kind) if kind is Kind.TEXT else kind for column, kind in kinds.items()}
    usual = [column for name in TEXTS for column in kinds if plain_name(roles.table.columns[column]) == name]
    structured = [column for column, kind in kinds.items() if kind is not Kind.TEXT]
    numeric = any(roles.table.first_values(c) and _is_numeric(roles, c) for c in chosen if c not in kinds)
    fits_series = numeric and (roles.time is not None or len(chosen) - len(kinds) > 1) and data.kind != Kind.TEXT
    if not usual and not structured and (fits_series or data.kind == Kind.SERIES):
        return None
    if not (named or usual or structured) and any(_is_nested(roles.table, column) for column in chosen):
        raise _which_column(roles.table)  # such as a chat, of which only the source or the id is a string
    candidates = list(kinds) if named else usual[:1] or structured or _wordiest(roles.table, list(kinds))
    if len(candidates) > 1:
        names = " and ".join(repr(roles.table.columns[column]) for column in candidates)
        raise InputError(f"{names} in {roles.table.file} each hold whole items. Pass --column with one of them.")
    return (candidates[0], kinds[candidates[0]]) if candidates else None


def _is_nested(table: Table, column: int) -> bool:
    return any(isinstance(value, list | dict) for value in table.first_values(column))


def _wordiest(table: Table, columns: list[int]) -> list[int]:
    return [c for c in columns if any(" " in str(value).strip() for value in table.first_values(c))] or columns


def _kind_of_cells(roles: Roles, column: int, asked: Kind | str | None) -> Kind | None:
    values = roles.table.first_values(column)[:50]
    if not values:
        return None
    if all(isinstance(value, bytes) or (isinstance(value, dict) and "bytes" in value) for value in values):
        return Kind.IMAGES
    if all(isinstance(value, list) for value in values):
        entries = [entry for value in values for entry in value if entry is not None]
        if any(isinstance(entry, dict) for entry in entries):
            return None
        discrete = all(isinstance(entry, str | int) for entry in entries)
        return Kind.EVENTS if discrete and asked != Kind.SERIES else Kind.SERIES
    strings = [value for value in values if isinstance(value, str)]
    if 2 * len(strings) < len(values) or asked == Kind.SERIES or all(map(is_date, strings)):
        return None
    if all(map(roles.numbers.is_gap, strings)) or _is_numeric(roles, column):
        return None
    return Kind.DNA if looks_like_dna(strings) else Kind.EVENTS if looks_like_events(strings) else Kind.TEXT


def _item_rows(roles: Roles, column: int, kind: Kind, notes: Notes) -> Part:
    table, roles.values, roles.time = roles.table, [column], None
    if roles.label is None and not table.has_header and len(table.columns) == 2 and _holds_classes(roles, 1 - column):
        roles.label = 1 - column
    readers: dict[Kind, Callable[[Any, str], Any]] = {
        Kind.TEXT: _text,
        Kind.DNA: lambda cell, where: as_dna(str(cell), where, notes),
        Kind.EVENTS: event_list,
        Kind.SERIES: lambda cell, where: _series(cell, where, roles.numbers),
        Kind.IMAGES: _picture,
    }

    def records() -> Iterator[Record]:
        for line, cells in table.rows():
            cell = cells[column]
            if cell is None or cell == [] or (isinstance(cell, str) and not cell.strip()):
                notes.count(f"Rows with nothing in {table.columns[column]!r}, skipped")
            else:
                yield Record(readers[kind](cell, table.where(line, column)), roles.label_in(cells), roles.id_in(cells))

    return Part(kind, table.format, records, roles.described(kind))


def _text(cell: Any, where: str) -> str:
    if isinstance(cell, list | dict | bytes):
        raise InputError(f"{where} is not text, as the cells above it are.")
    return str(cell)


def _series(cell: Any, where: str, numbers: Numbers) -> Series:
    grid = np.array(cell, object)
    if grid.ndim not in (1, 2) or not grid.size:
        raise InputError(f"{where} is not a list of numbers, or of equally long lists of them.")
    values = numbers.read(grid.ravel(), lambda _: where).reshape(len(grid), -1)
    return Series(values.T if grid.ndim == 2 and grid.shape[1] > len(grid) else values, ())


def _picture(cell: Any, where: str) -> Picture:
    content = cell.get("bytes") if isinstance(cell, dict) else cell
    if not isinstance(content, bytes):
        raise InputError(f"{where} holds no image bytes. If it names a file, give the folder of images instead.")
    return Picture(content, where)


def _event_rows(roles: Roles, column: int, notes: Notes) -> Part:
    """One event in each row: a log, or with an id column, one sequence for each id. Rows stay in their order."""
    if roles.time is not None:
        notes.say("Events stay in the order of their rows, whatever their times.")
    table, roles.values, roles.time = roles.table, [column], None
    marks_alerts = roles.label is not None and "-" in table.first_values(roles.label)

    def label(cells: Any) -> str | None:
        found = roles.label_in(cells)
        return alert_label(found) if marks_alerts and found else found

    def records() -> Iterator[Record]:
        for name, rows, _ in roles.groups(limit=None if roles.id is not None else 1):
            events = [cells[column] for _, cells in rows if not roles.numbers.is_gap(cells[column])]
            notes.count("Rows without an event, skipped", len(rows) - len(events))
            if events:
                yield Record(event_list(events), roles.one_label([label(cells) for _, cells in rows], notes), name)

    return Part(Kind.EVENTS, table.format, records, roles.described("event"), is_log=roles.id is None)
