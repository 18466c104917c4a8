"""The HTTP API."""

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import asdict
from typing import Annotated, Any

import anyio.to_thread
from fastapi import APIRouter, Depends, FastAPI, Response
from fastapi import Request as HttpRequest
from fastapi.exceptions import RequestValidationError
from fastapi.responses import PlainTextResponse
from fastapi.security import HTTPBearer
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Counter, Gauge, ProcessCollector, generate_latest
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from antivenom._version import __version__
from antivenom.core.errors import InputError
from antivenom.core.printable import printable
from antivenom.core.spaces import SeriesSpace
from antivenom.serve.gate import Gate, refusal
from antivenom.serve.home import Home
from antivenom.streams import errors
from antivenom.streams.pool import Streams
from antivenom.streams.replies import Reply
from antivenom.streams.requests import Feed, Generate, Request

_STATUS = {
    errors.Unknown: 404,
    errors.OutOfOrder: 409,
    errors.Gone: 410,
    errors.TooLarge: 413,
    errors.TooMany: 429,
    errors.Unavailable: 503,
}
_THREADS = 256  # most of them wait for the engine


class Refusal(BaseModel):
    error: str
    message: str


class Closed(BaseModel):
    log_head: str | None


class Served(BaseModel):
    name: str
    kind: str
    goal: str
    classes: list[str]
    channels: list[str] | int | None
    monitors: list[str]
    longest_stream: int | None
    limits: dict[str, float]


async def _user(request: HttpRequest, _: Annotated[Any, Depends(HTTPBearer(auto_error=False))]) -> str:
    """As the gate found it from the key. Nothing else in a request can name a user."""
    return request.scope["user"]


User = Annotated[str, Depends(_user)]


def create_app(streams: Streams, home: Home) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        anyio.to_thread.current_default_thread_limiter().total_tokens = _THREADS
        yield

    # The pages of interactive docs would load scripts from elsewhere.
    app = FastAPI(title="antivenom", version=__version__, lifespan=lifespan, docs_url=None, redoc_url=None)
    app.add_middleware(Gate, home=home, limits=streams.limits, registry=(registry := CollectorRegistry()))
    for kind in (InputError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _refuse)
    app.include_router(_stream_routes(streams, registry))
    app.include_router(_operator_routes(streams, registry))
    return app


async def _refuse(_: HttpRequest, error: Exception) -> Response:
    if isinstance(error, RequestValidationError):  # FastAPI's own answer would repeat the input
        problem = error.errors()[0]
        where = ".".join(map(str, problem["loc"]))
        return refusal(
            422,
            errors.StreamError.code,
            printable(f"{where}: {problem['msg']}"[:300].encode(errors="replace").decode()),
        )
    if isinstance(error, HTTPException):
        response = refusal(
            error.status_code, errors.TooLarge.code if error.status_code == 413 else "bad_request", error.detail
        )
        response.headers.update(error.headers or {})
        return response
    return refusal(_STATUS.get(type(error), 422), getattr(error, "code", errors.StreamError.code), str(error))


def _stream_routes(streams: Streams, registry: CollectorRegistry) -> APIRouter:
    refusals: Any = {status: {"model": Refusal} for status in (400, 401, 422, *_STATUS.values())}
    routes = APIRouter(prefix="/v1", responses=refusals)
    alerts = Counter("antivenom_alerts", "Alerts in replies", ["monitor"], registry=registry)
    for name in streams.monitors:
        alerts.labels(name)
    streams.on_alert = lambda alert: alerts.labels(alert.monitor).inc()

    @routes.get("/model")
    async def model(user: User) -> Served:
        target, longest = streams.target, streams.stepper.longest
        channels = target.space.channels if isinstance(target.space, SeriesSpace) else None
        return Served(
            name=printable(target.name),
            kind=target.space.kind,
            goal=target.goal,
            classes=list(target.classes),
            channels=channels if channels is None or isinstance(channels, int) else list(channels),
            monitors=streams.monitors,
            longest_stream=int(longest) if math.isfinite(longest) else None,
            limits=asdict(streams.limits),
        )

    @routes.post("/streams", status_code=201)
    def open_stream(user: User) -> Reply:
        return streams.open(user)

    @routes.get("/streams/{stream}")
    def status(user: User, stream: str) -> Reply:
        """The reply to the latest request that was applied."""
        return streams.status(user, stream)

    @routes.post("/streams/{stream}/feed")
    def feed(user: User, stream: str, request: Feed) -> Reply:
        return streams.apply(user, stream, request)

    @routes.post("/streams/{stream}/generate")
    def generate(user: User, stream: str, request: Generate) -> Reply:
        return streams.apply(user, stream, request)

    @routes.post("/streams/{stream}/reset")
    def reset(user: User, stream: str, request: Request) -> Reply:
        return streams.apply(user, stream, request)

    @routes.delete("/streams/{stream}")
    def close(user: User, stream: str) -> Closed:
        return Closed(log_head=streams.close(user, stream))

    return routes


def _operator_routes(streams: Streams, registry: CollectorRegistry) -> APIRouter:
    routes = APIRouter()
    ProcessCollector(registry=registry)
    open_streams = Gauge("antivenom_open_streams", "In the store; NaN while it is out of reach", registry=registry)

    @routes.get("/healthz")
    async def alive() -> dict[str, str]:
        return {"status": "alive"}

    @routes.get("/readyz", responses={503: {"model": Refusal}})
    def ready() -> dict[str, str]:
        streams.store.count()
        return {"status": "ready"}

    @routes.get("/metrics", response_class=PlainTextResponse, responses={401: {}, 429: {}})
    def metrics(user: User) -> Response:
        try:
            open_streams.set(streams.store.count())
        except errors.Unavailable:
            open_streams.set(math.nan)
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)

    return routes
