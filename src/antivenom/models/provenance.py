"""What a weights file that antivenom wrote says about itself, in its safetensors metadata."""

from pathlib import Path
from typing import Annotated, Literal

import safetensors
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from antivenom.core.defences import Defences
from antivenom.core.errors import InputError, first_problem

_KEY = "antivenom"


class Provenance(BaseModel):
    """Detectors never read this."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    version: Literal[1] = 1
    planted: bool = False  # it stays so after a repair
    split_seed: Annotated[int, Field(ge=0, lt=2**63)] = 0  # so that later training holds out the same items
    image_size: int | None = None  # for a VMamba, whose weights do not fix it
    badscan_planes: Annotated[int, Field(ge=0, le=7)] = 0  # BadScan lives in the computation, not in the weights
    wrapped: bool = False  # the weights of the user's own module, which only its code can build
    defences: Defences = Defences()  # here, so that no copy of the weights can come without them

    def as_metadata(self) -> dict[str, str]:
        return {"format": "pt", _KEY: self.model_dump_json()}


def read_provenance(file: Path) -> Provenance | None:
    if file.suffix != ".safetensors" or not file.is_file():
        return None
    try:
        with safetensors.safe_open(file, "pt", backend="pread") as opened:
            text = (opened.metadata() or {}).get(_KEY)
    except (OSError, safetensors.SafetensorError):  # reading the weights reports it
        return None
    try:
        return None if text is None else Provenance.model_validate_json(text)
    except ValidationError as error:
        raise InputError(f"{file} has invalid metadata, or is from a later release: {first_problem(error)}.") from error
