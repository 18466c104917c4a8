"""Streams by user: ordered steps, retries that apply once, explicit loss, and a log written before the reply."""

import hmac
import logging
import secrets
import threading
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self
from weakref import WeakValueDictionary

from antivenom.core.errors import settings_of
from antivenom.core.limits import Limits
from antivenom.core.target import Target
from antivenom.guard.watcher import Watcher
from antivenom.streams.engine import Engine, Runner
from antivenom.streams.errors import Gone, OutOfOrder, Unavailable, Unknown
from antivenom.streams.log import Log, NoLog
from antivenom.streams.replies import Alert, Reply
from antivenom.streams.requests import Feed, Generate, Request
from antivenom.streams.secret import Secret
from antivenom.streams.state import Facts, State
from antivenom.streams.stepping import NotFinite, Stepper
from antivenom.streams.store import Key, MemoryStore, Store

_HALF_ID, _SWEEP_SECONDS = 24, 10  # hexadecimal digits
_log = logging.getLogger(__name__)


class Streams:
    """Safe to call from many threads; steps that arrive together run as one batch. docs/serving.md has the rules."""

    def __init__(
        self,
        target: Target,
        limits: Limits | None = None,
        *,
        secret: Secret | None = None,
        store: Store | None = None,
        log: Log | None = None,
        runner: Runner | None = None,
    ) -> None:
        self.target, self.limits, watcher = target, limits or Limits(), Watcher(target)
        self.store, self.monitors = store or MemoryStore(self.limits), watcher.names
        self._secret, self._log = secret or Secret(secrets.token_bytes(32)), log or NoLog()
        self.on_alert: Callable[[Alert], None] = lambda alert: None
        self._turns, self._turns_lock = WeakValueDictionary[Key, Any](), threading.Lock()
        self._runner = runner or Engine(watcher)
        self.stepper, self._stopped = Stepper(target, self._runner, self.limits), threading.Event()
        self._sweeper = threading.Thread(target=self._sweep, name="antivenom-sweeper", daemon=True)
        self._sweeper.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        self._sweeper.join()
        self._runner.close()

    def open(self, user: str) -> Reply:
        # The id vouches for its owner, so a stream that is gone can be told from another's with nothing stored.
        key = Key(user, self._signed(user, secrets.token_hex(_HALF_ID // 2)))
        self.store.create(key, state := State(Facts(reply=Reply(stream=key.stream, next_step=0, position=0))))
        try:
            head = self._log.append(_entry("open", key))
        except Unavailable:
            self.store.delete(key)
            raise
        return state.facts.reply.model_copy(update={"log_head": head})

    def status(self, user: str, stream: str) -> Reply:
        """The reply to the latest request that was applied."""
        return self._read(Key(user, stream)).facts.reply

    def feed(self, user: str, stream: str, step: int, **given: Any) -> Reply:
        """Takes one of `text`, `tokens` and `samples`; and `top` and `every_step`."""
        return self.apply(user, stream, settings_of(Feed, given | {"step": step}))

    def generate(self, user: str, stream: str, step: int, **given: Any) -> Reply:
        """Takes `count`, `temperature` and `seed`."""
        return self.apply(user, stream, settings_of(Generate, given | {"step": step}))

    def reset(self, user: str, stream: str, step: int) -> Reply:
        return self.apply(user, stream, settings_of(Request, {"step": step}))

    def close(self, user: str, stream: str) -> str | None:
        """Returns the log's head."""
        state = self._read(key := Key(user, stream))
        head = self._log.append(self._about("close", key, state))
        self.store.delete(key)
        self._runner.release(stream)
        return head

    def apply(self, user: str, stream: str, request: Request) -> Reply:
        with self._turns_lock:
            turn = self._turns.setdefault(Key(user, stream), threading.RLock())
        with turn:  # so that a retry waits for the first try, and does not repeat its work
            return self._apply(user, stream, request)

    def _apply(self, user: str, stream: str, request: Request) -> Reply:
        key, digest = (
            Key(user, stream),
            self._secret.digest("request", type(request).__name__, request.model_dump_json()),
        )
        state = self._read(key)
        if state.step == request.step:
            after, entries = self._advanced(key, state, request)
            # The log comes first: it may then name a step that never took effect, but cannot miss one that did.
            reply = after.facts.reply.model_copy(update={"log_head": self._log.append(*entries) if entries else None})
            facts = after.facts.model_copy(update={"reply": reply, "request": digest})
            if self.store.replace(key, state.step, replace(after, facts=facts)):
                for alert in reply.alerts:
                    self.on_alert(alert)
                return reply
            state = self._read(key)  # another request for this step won, which may have been this one's twin
        if state.step == request.step + 1 and state.facts.request == digest:
            return state.facts.reply
        cause = "Steps were lost, or skipped" if request.step > state.step else "That step was taken by another request"
        raise OutOfOrder(f"This stream is at step {state.step}, not {request.step}. {cause}.")

    def _advanced(self, key: Key, state: State, request: Request) -> tuple[State, list[dict[str, Any]]]:
        if not isinstance(request, Feed | Generate):
            self._runner.release(key.stream)
            fresh = Reply(stream=key.stream, next_step=state.step + 1, position=0)
            return State(Facts(reply=fresh)), [self._about("reset", key, state)]
        try:
            after = (
                self.stepper.feed(state, request)
                if isinstance(request, Feed)
                else self.stepper.generate(state, request)
            )
        except NotFinite:
            self._log.append(self._about("alert", key, state) | {"alerts": [{"monitor": NotFinite.code}]})
            raise
        alerts = [alert.model_dump() for alert in after.facts.reply.alerts]
        return after, [self._about("alert", key, after) | {"step": state.step, "alerts": alerts}] if alerts else []

    def _signed(self, user: str, nonce: str) -> str:
        return nonce + self._secret.digest("stream", user, nonce)[:_HALF_ID]

    def _read(self, key: Key) -> State:
        if not key.stream.isascii() or not hmac.compare_digest(
            key.stream, self._signed(key.user, key.stream[:_HALF_ID])
        ):
            raise Unknown
        if (state := self.store.read(key)) is None:
            self._runner.release(key.stream)
            raise Gone
        return state

    def _about(self, event: str, key: Key, state: State) -> dict[str, Any]:
        """The digest is keyed, or whoever reads the log could test guesses at a short input."""
        tensors = sorted(state.carry.shared().items()) if state.carry else []
        # States lie transposed in memory, and are read that way.
        arrays = ((tensor.mT if name.endswith(".state") else tensor).numpy().ravel().data for name, tensor in tensors)
        digest = self._secret.digest("state digest", *arrays)
        return _entry(event, key) | {"step": state.step, "position": state.facts.reply.position, "state": digest}

    def _sweep(self) -> None:
        while not self._stopped.wait(min(_SWEEP_SECONDS, self.limits.idle_seconds / 2)):
            try:
                if idle := self.store.expired():
                    self._log.append(*(_entry("expire", key) for key in idle))
                for key in idle:
                    self.store.delete(key)
                    self._runner.release(key.stream)
            except Unavailable as error:
                _log.warning("Idle streams could not be swept: %s", error)


def _entry(event: str, key: Key) -> dict[str, Any]:
    return {"event": event, "user": key.user, "stream": key.stream}
