"""The audit log: a keyed hash chain in SQLite. It holds events and digests of states, never inputs or states."""

import hmac
import json
import re
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from antivenom.core.errors import InputError, first_line
from antivenom.streams.errors import Unavailable
from antivenom.streams.secret import Secret

_VERSION, _WAIT = 1, 10  # seconds, for another replica's write
_HEAD = re.compile(r"(\d{1,18}):([0-9a-f]{64})")
_NO_ENTRY, _CUT = "0" * 64, "cut"


class Log(Protocol):
    def append(self, *entries: dict[str, Any]) -> str | None:
        """Returns, once they would survive a crash, the new head."""


class NoLog:
    def append(self, *entries: dict[str, Any]) -> None:
        pass


class Verification(NamedTuple):
    entries: int  # that are sound, from the first on
    head: str
    fault: str | None


class SqliteLog:
    def __init__(self, path: Path, secret: Secret) -> None:
        self._secret, self._lock = secret, threading.Lock()
        self._written: tuple[int, str] | None = None
        try:
            path.touch(0o600)
            self._database = sqlite3.connect(path, _WAIT, isolation_level=None, check_same_thread=False)
            _require_version(self._database, path, 0)
            self._database.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
                "CREATE TABLE IF NOT EXISTS entries (number INTEGER PRIMARY KEY, entry TEXT NOT NULL, link TEXT NOT "
                "NULL);"
                f"PRAGMA user_version = {_VERSION};"
            )
            last = self._database.execute(
                "SELECT number, entry, link FROM entries ORDER BY number DESC LIMIT 2"
            ).fetchall()
        except (OSError, sqlite3.Error) as error:
            raise InputError(f"Cannot open the audit log {path}: {first_line(error)}.") from error
        if last and last[0][2] != _link(secret, last[0][0], last[0][1], last[1][2] if last[1:] else _NO_ENTRY):
            raise InputError(
                f"The audit log {path} was altered, or written under another secret. Keep it, and name another --log."
            )

    def append(self, *entries: dict[str, Any]) -> str:
        try:
            with self._lock, self._database as database:
                database.execute("BEGIN IMMEDIATE")
                latest = database.execute("SELECT number, link FROM entries ORDER BY number DESC LIMIT 1").fetchone()
                number, link = latest or (0, _NO_ENTRY)
                ours = "SELECT 1 FROM entries WHERE number = ? AND link = ?"
                if self._written and not database.execute(ours, self._written).fetchone():
                    entries = ({"event": _CUT, "missing": self._written[0]}, *entries)  # or we would sign over the gap
                for entry in entries:
                    number, text = number + 1, json.dumps({"time": datetime.now(UTC).isoformat(), **entry})
                    link = _link(self._secret, number, text, link)
                    database.execute("INSERT INTO entries VALUES (?, ?, ?)", (number, text, link))
                database.commit()
                self._written = number, link
        except sqlite3.Error as error:
            raise Unavailable(
                "The audit log cannot be written, so nothing was done. Send the same request again."
            ) from error
        return f"{number}:{link}"

    def close(self) -> None:
        with self._lock:
            self._database.close()


def _link(secret: Secret, number: int, entry: object, before: object) -> str:
    return secret.digest("log", str(number), str(before), str(entry))


def _require_version(database: sqlite3.Connection, path: Path, *others: int) -> None:
    if database.execute("PRAGMA user_version").fetchone()[0] not in (_VERSION, *others):
        raise InputError(f"{path} is not an audit log that this release of antivenom can read.")


def read_entries(path: Path) -> Iterator[tuple[int, str, str]]:
    """Each one's number, JSON and link."""
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", _WAIT, uri=True)) as database:
            _require_version(database, path)
            database.text_factory = lambda text: text.decode(errors="replace")
            yield from database.execute("SELECT number, entry, link FROM entries ORDER BY number")
    except sqlite3.Error as error:
        raise InputError(f"Cannot read the audit log {path}: {first_line(error)}.") from error


def verify_log(path: Path, secret: Secret, head: str | None = None) -> Verification:
    """A chain cannot show that its end was cut off, so that takes a `head` saved earlier."""
    if not (saved := _HEAD.fullmatch((head or f"0:{_NO_ENTRY}").strip().lower())):
        raise InputError("A head is an entry's number, a colon and 64 hexadecimal digits, as `log verify` prints it.")
    count, link, fault = 0, _NO_ENTRY, None
    for number, entry, stored in read_entries(path):
        if number != count + 1:
            fault = f"entry {count + 1:,} is missing"
        elif not hmac.compare_digest(str(stored).encode(), _link(secret, number, entry, link).encode()):
            fault = f"entry {number:,} was edited or moved{', or the secret is another' * (number == 1)}"
        elif json.loads(entry).get("event") == _CUT:
            fault = f"entries up to {json.loads(entry)['missing']:,} were removed while the server ran"
        elif number == int(saved[1]) and stored != saved[2]:
            fault = f"entry {number:,} is not the one that the saved head names, so the log was cut and continued"
        if fault:
            break
        count, link = number, stored
    if not fault and count < int(saved[1]):
        fault = f"the log ends at entry {count:,}, and the saved head names entry {int(saved[1]):,}"
    return Verification(count, f"{count}:{link}", fault)
