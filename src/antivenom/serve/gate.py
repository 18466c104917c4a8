"""What every request passes before its body is read: the API key, the rate, and the size. It also counts them."""

import time
from collections import Counter

from prometheus_client import CollectorRegistry, Histogram
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from antivenom.core.limits import Limits
from antivenom.serve.home import Home

OPEN_PATHS = ("/healthz", "/readyz", "/openapi.json")


def refusal(status: int, code: str, message: str) -> JSONResponse:
    headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}, 503: {"Retry-After": "1"}}
    return JSONResponse({"error": code, "message": message}, status, headers.get(status))


class Gate:
    """It runs on the event loop's one thread, so its counts need no lock."""

    def __init__(self, app: ASGIApp, home: Home, limits: Limits, registry: CollectorRegistry) -> None:
        self._app, self._home, self._limits = app, home, limits
        self._buckets, self._in_flight = dict[str, tuple[float, float]](), Counter[str]()
        self._seconds = Histogram("antivenom_request_seconds", "Time to answer", ["route", "status"], registry=registry)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        started, status = time.monotonic(), 500

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            await (self._app if scope["path"] in OPEN_PATHS else self._guarded)(scope, receive, noting)
        finally:
            route = getattr(scope.get("route"), "name", "none")
            self._seconds.labels(route, str(status)).observe(time.monotonic() - started)

    async def _guarded(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, limits = Headers(scope=scope), self._limits
        scheme, _, key = headers.get("authorization", "").partition(" ")
        user = self._home.user_of(key.strip()) if scheme.lower() == "bearer" else None
        too_large = f"The body is over the limit of {limits.body_bytes:,} bytes. Split it."
        if user is None:
            return await refusal(401, "unauthorised", "Send a valid API key, as Authorization: Bearer KEY.")(
                scope, receive, send
            )
        if not self._admits(user):
            message = (
                f"Each user may send {limits.requests_per_second:g} requests a second, {limits.requests_in_flight} at "
                "once."
            )
            return await refusal(429, "too_many", message)(scope, receive, send)
        if int(headers.get("content-length", 0)) > limits.body_bytes:
            return await refusal(413, "too_large", too_large)(scope, receive, send)
        received = 0

        async def counting() -> Message:  # a chunked body declares no length
            nonlocal received
            received += len((message := await receive()).get("body", b""))
            if received > limits.body_bytes:
                raise HTTPException(413, too_large)
            return message

        scope["user"] = user
        self._in_flight[user] += 1
        try:
            await self._app(scope, counting, send)
        finally:
            self._in_flight[user] -= 1

    def _admits(self, user: str) -> bool:
        rate, now = self._limits.requests_per_second, time.monotonic()
        left, then = self._buckets.get(user, (max(rate, 1), now))
        left = min(max(rate, 1), left + (now - then) * rate)
        admitted = left >= 1 and self._in_flight[user] < self._limits.requests_in_flight
        self._buckets[user] = left - admitted, now
        return admitted
