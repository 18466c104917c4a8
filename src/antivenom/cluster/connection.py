"""Joining a Ray cluster, or saying at once why that cannot be done."""

import logging
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from urllib.parse import urlsplit

from antivenom.core.errors import InputError, first_line

_SECONDS_TO_ANSWER = 5
_HTTP2_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_HTTP2_SETTINGS = b"\x04"


@contextmanager
def connected(address: str | None) -> Iterator[None]:
    """A connection that this process already has is used, and left open."""
    if address is None:
        yield
        return
    if find_spec("ray") is None:
        raise InputError("Running on a cluster needs Ray. Install antivenom with its `ray` extra.")
    import ray

    if ray.is_initialized():
        yield
        return
    if address != "auto":
        _require_answer(address)
    try:
        try:
            ray.init(address, logging_level=logging.ERROR)
        except Exception as error:  # Ray has no one type for a wrong version, a wrong token or a missing node
            raise InputError(f"Cannot join the Ray cluster at {address}: {first_line(error)}") from error
        yield
    finally:
        ray.shutdown()


def nodes() -> list[dict[str, float]]:
    """The resources of each node that is up."""
    import ray

    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _require_answer(address: str) -> None:
    """Ray would go on trying a wrong address for minutes."""
    try:
        with socket.create_connection(_host_and_port(address), _SECONDS_TO_ANSWER) as peer:
            if os.environ.get("RAY_USE_TLS", "0").lower() in ("1", "true"):
                return
            peer.sendall(_HTTP2_GREETING)
            if peer.recv(4, socket.MSG_WAITALL)[3:] != _HTTP2_SETTINGS:  # the type of a gRPC server's first frame
                raise ConnectionError("something else listens there")
    except (OSError, UnicodeError) as error:
        raise InputError(
            f"No Ray cluster answers at {address}: {first_line(error)}. Give the one that `ray start --head` printed."
        ) from error


def _host_and_port(address: str) -> tuple[str, int]:
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if parts.hostname and parts.port and parts.scheme in ("", "ray"):
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise InputError(f"A Ray address is HOST:PORT, ray://HOST:PORT or auto, not {address!r}.")
