"""Starting and stopping the server."""

import ipaddress
import signal
import socket
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import uvicorn

from antivenom.core.errors import InputError
from antivenom.core.limits import Limits
from antivenom.core.target import Target
from antivenom.guard.watcher import Watcher
from antivenom.scan.launch import dismiss_team
from antivenom.serve.app import create_app
from antivenom.serve.home import Home
from antivenom.streams.log import SqliteLog
from antivenom.streams.pool import Streams
from antivenom.streams.redis_store import RedisStore
from antivenom.streams.sandbox import Sandboxes

FIRST_USER, _GRACE = "owner", 30  # seconds for requests in flight


@dataclass(frozen=True)
class Service:
    host: str
    port: int
    home: Path
    log: Path | None
    store: str | None
    isolate: bool
    allow_planted: bool
    limits: Limits


def run_server(load: Callable[[], Target], service: Service, say: Callable[[str], None]) -> None:
    """Until SIGINT or SIGTERM."""
    with _listening(service) as listener:
        monitors = Watcher(target := load()).names
        if getattr(getattr(target, "provenance", None), "planted", False) and not service.allow_planted:
            raise InputError(
                f"{target.name} is marked as having had a backdoor planted. To serve it anyway, pass --allow-planted."
            )
        if (home := Home(service.home)).set_up():
            say(f"API key for the user {FIRST_USER}, shown only now: {home.add_key(FIRST_USER)}")
        secret, model, limits = home.secret(), target.fingerprint(), service.limits
        store = RedisStore(service.store, limits, secret, model) if service.store else None
        runner = Sandboxes(load, model, limits.processes) if service.isolate else None
        with closing(SqliteLog(service.log or home.log, secret)) as log:
            streams = Streams(target, limits, secret=secret, store=store, log=log, runner=runner)
            config = uvicorn.Config(
                create_app(streams, home), log_level="warning", timeout_graceful_shutdown=_GRACE, server_header=False
            )
            server, (host, port, *_) = uvicorn.Server(config), listener.getsockname()
            # Uvicorn raises the signal again once it has stopped, which would end the process before the log does.
            for stop in (signal.SIGINT, signal.SIGTERM):
                signal.signal(stop, lambda *_: setattr(server, "should_exit", True))
            log.append({"event": "start", "model": model})
            if not ipaddress.ip_address(host).is_loopback:
                say("This address is not loopback, and the server has no TLS. Put a proxy that has in front of it.")
            say(f"Monitors: {', '.join(monitors) or 'none; `antivenom harden` adds them'}.")
            say(f"Serving {target.name} at http://{f'[{host}]' if ':' in host else host}:{port}")
            dismiss_team()
            with streams:
                server.run([listener])
            say(f"Stopped. The audit log's head is {log.append({'event': 'stop'})}")


def _listening(service: Service) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in service.host else socket.AF_INET
        listener = socket.create_server((service.host, service.port), family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        raise InputError(
            f"Cannot listen on {service.host}, port {service.port}: {error}. Choose another --port."
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each reply waits 40 ms for an acknowledgement
    return listener
