"""States in Redis, where they outlive the server, and several replicas can serve one stream."""

import hmac
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from antivenom.core.errors import InputError, first_line
from antivenom.core.limits import Limits
from antivenom.streams.errors import Unavailable
from antivenom.streams.secret import Secret
from antivenom.streams.state import State
from antivenom.streams.store import Key, too_many_streams

_TIMEOUT, _SWEPT_AT_ONCE = 5, 1000  # seconds; streams
# KEYS: the stream, its user's deadlines, all deadlines. ARGV: the step that it must be at or '' if it is new, the new
# step, the state, its seal, milliseconds to live, now, its name, the most streams.
_WRITE = """
if ARGV[1] == '' then
  redis.call('ZREMRANGEBYSCORE', KEYS[2], '-inf', ARGV[6])
  if redis.call('ZCARD', KEYS[2]) >= tonumber(ARGV[8]) then return 0 end
elseif redis.call('HGET', KEYS[1], 'step') ~= ARGV[1] then return 0 end
redis.call('HSET', KEYS[1], 'step', ARGV[2], 'state', ARGV[3], 'seal', ARGV[4])
redis.call('ZADD', KEYS[2], ARGV[6] + ARGV[5], ARGV[7])
redis.call('ZADD', KEYS[3], ARGV[6] + ARGV[5], ARGV[7])
redis.call('PEXPIRE', KEYS[1], ARGV[5])
redis.call('PEXPIRE', KEYS[2], ARGV[5])
return 1
"""


@contextmanager
def _reaching() -> Iterator[None]:
    try:
        yield
    except redis.RedisError as error:
        raise Unavailable(
            f"The state store cannot be used ({type(error).__name__}). Send the same request again."
        ) from error


class RedisStore:
    def __init__(self, url: str, limits: Limits, secret: Secret, model: str) -> None:
        """Servers share streams only if they share the secret and the `model`, a fingerprint."""
        try:
            # One more try replaces a connection that a restart of Redis has broken. Every write is safe to repeat.
            self._redis: Any = redis.Redis.from_url(
                url,
                socket_timeout=_TIMEOUT,
                socket_connect_timeout=_TIMEOUT,
                retry=Retry(NoBackoff(), 1),
                max_connections=1024,
            )
            self._redis.ping()
        except ValueError:  # its message can quote the password
            raise InputError("--store is no redis://, rediss:// or unix:// URL. Percent-encode any password.") from None
        except redis.RedisError as error:
            raise InputError(f"Cannot use the Redis that --store names: {first_line(error)}") from error
        self._limits, self._secret, self._write = limits, secret, self._redis.register_script(_WRITE)
        self._prefix = f"antivenom:{secret.digest('store', model)[:16]}"

    def create(self, key: Key, state: State) -> None:
        if not self._put(key, "", state):
            raise too_many_streams(self._limits)

    @_reaching()
    def read(self, key: Key) -> State | None:
        """A state that someone else wrote, or moved here from another stream, counts as lost."""
        content, seal = self._redis.hmget(self._keys(key)[0], "state", "seal")
        genuine = content and seal and hmac.compare_digest(seal, self._seal(key, content).encode())
        return State.parsed(content) if genuine else None

    def replace(self, key: Key, step: int, state: State) -> bool:
        return self._put(key, str(step), state)

    @_reaching()
    def delete(self, key: Key) -> None:
        own, *indexes = self._keys(key)
        together = self._redis.pipeline().delete(own)
        for index in indexes:
            together.zrem(index, _name(key))
        together.execute()

    @_reaching()
    def expired(self) -> list[Key]:
        due = self._redis.zrangebyscore(f"{self._prefix}:deadlines", "-inf", 1000 * time.time(), 0, _SWEPT_AT_ONCE)
        keys = [Key(*reversed(name.decode().split(" ", 1))) for name in due]
        return [key for key in keys if not self._redis.exists(self._keys(key)[0])]  # Redis's own clock decides

    @_reaching()
    def count(self) -> int:
        return self._redis.zcard(f"{self._prefix}:deadlines")

    @_reaching()
    def _put(self, key: Key, expected: str, state: State) -> bool:
        content, lifetime = state.serialised(), max(1, int(1000 * self._limits.idle_seconds))
        given = (expected, state.step, content, self._seal(key, content), lifetime, int(1000 * time.time()), _name(key))
        return bool(self._write(self._keys(key), [*given, self._limits.streams_per_user]))

    def _keys(self, key: Key) -> list[str]:
        return [f"{self._prefix}:{part}" for part in (f"stream:{key.stream}", f"user:{key.user}", "deadlines")]

    def _seal(self, key: Key, content: bytes) -> str:
        return self._secret.digest("state", self._prefix, *key, content)


def _name(key: Key) -> str:
    return f"{key.stream} {key.user}"
