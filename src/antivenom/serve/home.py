"""The server's folder: its secret, digests of its API keys, and by default its log. This imports nothing heavy."""

import hashlib
import json
import os
import re
import secrets
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from antivenom.core.errors import InputError
from antivenom.core.files import write_atomically
from antivenom.streams.secret import Secret

_USER, _KEY_PREFIX, _SECRET_BYTES = re.compile(r"[\w.@+-]{1,128}", re.ASCII), "av_", 32


@dataclass(frozen=True)
class Home:
    folder: Path

    @property
    def log(self) -> Path:
        return self.folder / "audit.sqlite"

    def set_up(self) -> bool:
        """Says whether this was the first start. Of two replicas that start together, one's secret is kept."""
        if (self.folder / "secret").exists():
            return False
        try:
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile("w", dir=self.folder) as made, suppress(FileExistsError):
                json.dump({"version": 1, "secret": secrets.token_hex(_SECRET_BYTES)}, made)
                made.flush()
                os.fsync(made.fileno())
                os.link(made.name, self.folder / "secret")
                return True
        except OSError as error:
            raise InputError(f"Cannot set up {self.folder}: {error.strerror}. Choose another --home.") from error
        return False

    def secret(self) -> Secret:
        try:
            stored = json.loads((self.folder / "secret").read_bytes())
            if stored["version"] != 1 or len(key := bytes.fromhex(stored["secret"])) != _SECRET_BYTES:
                raise ValueError
        except (OSError, ValueError, KeyError, TypeError) as error:
            raise InputError(f"{self.folder} holds no secret that can be read. Name the server's --home.") from error
        return Secret(key)

    def add_key(self, user: str) -> str:
        """Only its digest is kept, so it can be shown just once."""
        if not _USER.fullmatch(user):
            raise InputError("A user's name has 1 to 128 letters, digits and the signs . @ + - _")
        self.set_up()
        key = _KEY_PREFIX + secrets.token_urlsafe(32)
        write_atomically(self._file(key), json.dumps({"version": 1, "user": user}).encode())
        return key

    def revoke(self, user: str) -> int:
        """All of a user's keys. Returns how many there were."""
        files = [file for file in self.folder.glob("keys/*.json") if _user_in(file) == user]
        for file in files:
            file.unlink()
        return len(files)

    def user_of(self, key: str) -> str | None:
        """Read afresh each time, so that a key stops working as soon as it is revoked."""
        return _user_in(self._file(key))

    def _file(self, key: str) -> Path:
        return self.folder / "keys" / f"{hashlib.sha256(key.encode()).hexdigest()}.json"


def _user_in(file: Path) -> str | None:
    try:
        stored = json.loads(file.read_bytes())
        return stored["user"] if stored["version"] == 1 else None
    except (OSError, ValueError, KeyError, TypeError):
        return None
