"""This process's place among those that torchrun started. This module imports nothing heavy."""

import os


def process_count() -> int:
    return int(os.environ.get("WORLD_SIZE", 1)) if "TORCHELASTIC_RUN_ID" in os.environ else 1


def is_first() -> bool:
    """The first process alone writes and prints."""
    return process_count() == 1 or os.environ["RANK"] == "0"


def own_device(name: str | None) -> str | None:
    """The processes on one machine take a GPU each."""
    return f"cuda:{os.environ['LOCAL_RANK']}" if name == "cuda" and process_count() > 1 else name
