"""What a server allows. This module imports nothing heavy."""

from dataclasses import dataclass, fields

from antivenom.core.errors import InputError


@dataclass(frozen=True)
class Limits:
    idle_seconds: float = 1800
    streams_per_user: int = 1024
    requests_per_second: float = 500  # for each user, with a second's worth at once
    requests_in_flight: int = 64  # for each user
    body_bytes: int = 2**20
    steps_per_request: int = 32_768
    generated_per_request: int = 1024
    outputs_per_request: int = 2**16  # numbers
    stream_bytes: int = 2**28  # only attention's cache grows
    user_bytes: int = 2**30  # of one user's states in memory
    store_bytes: int = 2**32  # and of all
    processes: int = 16  # with a process for each stream

    def __post_init__(self) -> None:
        for field in fields(self):
            if not 0 < getattr(self, field.name) < 2**53:
                raise InputError(f"The limit {field.name} must be above zero, and finite.")
