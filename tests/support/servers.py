"""antivenom's server and a Redis, each a real process on loopback."""

import os
import re
import shutil
import socket
import subprocess
import sys
import time

import httpx
import pytest
import redis


class Server:
    def __init__(self, model, home, *options):
        command = [sys.executable, "-m", "antivenom", "serve", model, "--port", 0, "--home", home, *options]
        self.process = subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True)
        self.said = ""

    def wait(self):
        for line in self.process.stdout:
            self.said += line
            if found := re.search(r"http://127\.0\.0\.1:\d+", line):
                self.url = found[0]
                assert httpx.get(f"{self.url}/healthz", timeout=30, trust_env=False).status_code == 200
                return self
        raise AssertionError(f"The server did not start: {self.said}")

    def client(self, key):
        return httpx.Client(base_url=self.url, headers={"Authorization": f"Bearer {key}"}, timeout=60, trust_env=False)

    def kill(self):
        self.process.kill()
        self.process.communicate()

    def __enter__(self):
        return self.wait()

    def __exit__(self, *_):
        self.kill()


class Redis:
    def __init__(self, folder):
        if not shutil.which("redis-server"):
            (pytest.fail if os.environ.get("CI") else pytest.skip)("redis-server is not installed")
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.folder, self.url = folder, f"redis://127.0.0.1:{self.port}"
        self.client = redis.Redis.from_url(self.url)

    def start(self):
        options = f"--bind 127.0.0.1 --port {self.port} --appendonly yes --appendfsync always".split()
        self.process = subprocess.Popen(["redis-server", *options, "--dir", self.folder], stdout=subprocess.DEVNULL)
        for _ in range(200):
            try:
                self.client.ping()
                return self
            except redis.RedisError:
                time.sleep(0.05)
        raise AssertionError("Redis did not start")

    def kill(self):
        self.process.kill()
        self.process.wait()
