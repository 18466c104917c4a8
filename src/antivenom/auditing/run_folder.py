"""Finished steps of an audit, saved so that a killed one resumes."""

import hashlib
from importlib.metadata import version
from pathlib import Path

from pydantic import ValidationError

from antivenom.core.files import require_writable, write_atomically
from antivenom.core.results import SavedStep


def code_digest() -> str:
    """Our source, since a version number would let one commit pass for another, and the libraries that compute."""
    source = b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
    libraries = [version(name) for name in ("torch", "transformers", "numba", "scipy", "numpy")]
    return hashlib.sha256(source + str(libraries).encode()).hexdigest()


class RunFolder:
    """A result is filed under a digest of all that decided it, so other runs' results are never read or lost."""

    def __init__(self, out: Path | None, key: str) -> None:
        self._folder = None if out is None else out / "results" / key
        if self._folder is not None:
            require_writable(self._folder)

    def load(self, step: str) -> SavedStep | None:
        if self._folder is None:
            return None
        try:
            return SavedStep.model_validate_json((self._folder / f"{step}.json").read_bytes())
        except (OSError, ValidationError):
            return None

    def save(self, step: str, result: SavedStep) -> None:
        if self._folder is not None:
            write_atomically(self._folder / f"{step}.json", result.model_dump_json().encode())
