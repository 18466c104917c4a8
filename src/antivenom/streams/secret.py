"""The server's secret, and the keyed digests made from it."""

import hmac
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Secret:
    key: bytes = field(repr=False)

    def digest(self, purpose: str, *parts: bytes | memoryview | str) -> str:
        """Digests made for one purpose are worthless for another, and no part can run into the next."""
        mac = hmac.new(self.key, digestmod="sha256")
        for part in (purpose, *parts):
            content = part.encode(errors="surrogatepass") if isinstance(part, str) else part
            mac.update(memoryview(content).nbytes.to_bytes(8))
            mac.update(content)
        return mac.hexdigest()
