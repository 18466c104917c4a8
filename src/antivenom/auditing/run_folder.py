"""Finished steps of an audit, saved so that a killed one resumes."""

import hashlib
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from pydantic import ValidationError

from antivenom.core.errors import InputError
from antivenom.core.files import require_writable, write_atomically
from antivenom.core.results import SavedStep

_EVIDENCE, _REDACTED, _FINISHED = "evidence", "-redacted", "finished"


def code_digest() -> str:
    """Our source, since a version number would let one commit pass for another, and the libraries that compute.

    A release counts as one whatever its build, so that a driver with a CPU-only torch can use workers with GPUs.
    """
    source = b"".join(path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
    libraries = [version(name).partition("+")[0] for name in ("torch", "transformers", "numba", "scipy", "numpy")]
    return hashlib.sha256(source + str(libraries).encode()).hexdigest()


class RunFolder:
    """A result is filed under a digest of all that decided it, so other runs' results are never read or lost."""

    def __init__(self, out: Path | None, key: str, redacted: bool) -> None:
        key += _REDACTED * redacted
        if out is not None and redacted and any(not run.name.endswith(_REDACTED) for run in out.glob("results/*/")):
            raise InputError(
                f"{out} holds an earlier audit that quotes your data. With --redact, choose another --out."
            )
        self._out, self._folder = out, None if out is None else out / "results" / key
        if self._folder is not None:
            require_writable(self._folder)

    def load(self, step: str) -> SavedStep | None:
        if self._folder is None:
            return None
        try:
            saved = SavedStep.model_validate_json((self._folder / f"{step}.json").read_bytes())
        except (OSError, ValidationError):
            return None
        whole = not (saved.finding and saved.finding.evidence) or (self._folder / f"{step}.safetensors").exists()
        return saved if whole else None

    def save(self, step: str, result: SavedStep) -> None:
        if self._folder is not None:
            write_atomically(self._folder / f"{step}.json", result.model_dump_json().encode())

    def save_evidence(self, step: str, content: bytes) -> str | None:
        """The name under which it will be published."""
        if self._folder is None:
            return None
        write_atomically(self._folder / f"{step}.safetensors", content)
        return f"{_EVIDENCE}/{step}.safetensors"

    def discard_if_finished(self) -> None:
        if self._folder is not None and (self._folder / _FINISHED).exists():
            for file in (*self._folder.glob("*.json"), self._folder / _FINISHED):
                file.unlink()

    def finish(self, steps: Sequence[str]) -> None:
        """Publish these steps' evidence. Beside the reports there is this audit's evidence, and no earlier one's."""
        if self._out is None or self._folder is None:
            return
        write_atomically(self._folder / _FINISHED, b"")
        ours = {file.name for file in self._out.glob("results/*/*.safetensors")}
        for stale in (file for file in (self._out / _EVIDENCE).glob("*.safetensors") if file.name in ours):
            stale.unlink()
        for name in (f"{step}.safetensors" for step in steps):
            write_atomically(self._out / _EVIDENCE / name, (self._folder / name).read_bytes())
