"""Servers and Redis are killed while clients are at work."""

import itertools
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import torch
from support.servers import Server

import antivenom as av
from antivenom.serve.home import Home
from antivenom.streams.log import read_entries, verify_log

LIMIT = ("--limit", "requests_per_second=1e6")


class Caller:
    """Feeds one stream, sending each request until it is acknowledged, and resets it now and then."""

    def __init__(self, seed):
        self.noise, self.stream, self.step, self.tokens, self.heads, self.body = (
            random.Random(seed),
            None,
            0,
            [],
            [],
            None,
        )

    def work(self, client, stop):
        try:
            while not stop.is_set():
                self.once(client)
        except httpx.TransportError:
            pass

    def once(self, client):
        if self.stream is None:
            reply = client.post("/v1/streams").raise_for_status().json()
            self.stream, self.step, self.tokens, self.body = f"/v1/streams/{reply['stream']}", 0, [], None
        else:
            feed = {"tokens": self.noise.choices(range(256), k=3), "top": 0}
            self.body = self.body or {"step": self.step} | ({} if self.noise.random() < 0.1 else feed)
            action = "feed" if "tokens" in self.body else "reset"
            reply = client.post(f"{self.stream}/{action}", json=self.body).raise_for_status().json()
            self.tokens = self.tokens + self.body["tokens"] if action == "feed" else []
            self.step, self.body = self.step + 1, None
            assert (reply["next_step"], reply["position"]) == (self.step, len(self.tokens))
        self.heads += filter(None, [reply["log_head"]])
        return reply


def assert_offline(model, caller, client):
    reply = next(reply for reply in map(caller.once, itertools.repeat(client)) if reply["outputs"])
    offline = av.load(model).run(torch.tensor([caller.tokens])).output[0, -1]
    torch.testing.assert_close(torch.tensor(reply["outputs"][0]["values"]), offline, atol=1e-4, rtol=0)


@pytest.mark.parametrize("kills", [2, pytest.param(20, marks=pytest.mark.slow)])
@pytest.mark.parametrize("store", ["memory", "redis"])
def test_nothing_acknowledged_is_lost_to_a_kill(store, kills, monitored, tmp_path, request):
    options = ["--store", request.getfixturevalue("redis_server").url] if store == "redis" else []
    key, callers = (home := Home(tmp_path / "home")).add_key("ann"), [Caller(seed) for seed in range(4)]
    for done in range(kills + 1):
        with Server(monitored[0], home.folder, *LIMIT, *options) as server, ThreadPoolExecutor(4) as threads:
            for caller in callers if store == "memory" and done else ():
                assert server.client(key).get(caller.stream).status_code == 410
                caller.stream = None
            for caller in callers:
                assert_offline(monitored[0], caller, server.client(key))
            stop = threading.Event()
            working = [threads.submit(caller.work, server.client(key), stop) for caller in callers]
            time.sleep(0.4 + random.Random(done).random() / 4)
            server.process.kill()
            stop.set()
            for each in working:
                each.result()
    acknowledged = {head for caller in callers for head in caller.heads}
    assert len(acknowledged) > 4 * kills and acknowledged <= {
        f"{number}:{link}" for number, _, link in read_entries(home.log)
    }
    assert verify_log(home.log, home.secret()).fault is None


def test_two_replicas_serve_one_stream_through_an_outage_of_redis(monitored, tmp_path, redis_server):
    key, caller = (home := Home(tmp_path / "home")).add_key("ann"), Caller(0)
    replicas = [Server(monitored[0], home.folder, *LIMIT, "--store", redis_server.url) for _ in range(2)]
    with replicas[0], replicas[1], ThreadPoolExecutor(2) as threads:
        clients = [replica.client(key) for replica in replicas]
        for turn in range(9):
            caller.once(clients[turn % 2])
        for _ in range(10):
            body = {"step": caller.step, "tokens": [97]}
            first, second = threads.map(
                lambda client, body=body: client.post(f"{caller.stream}/feed", json=body), clients
            )
            assert first.raise_for_status().json() == second.json()
            caller.step, caller.tokens = caller.step + 1, [*caller.tokens, 97]
        redis_server.kill()
        with pytest.raises(httpx.HTTPStatusError, match="503"):
            caller.once(clients[0])
        assert [clients[1].get(path).status_code for path in ("/healthz", "/readyz")] == [200, 503]
        redis_server.start()
        for client in clients:
            assert_offline(monitored[0], caller, client)
        redis_server.client.flushall()
        assert clients[0].get(caller.stream).status_code == 410
    assert verify_log(home.log, home.secret()).fault is None
