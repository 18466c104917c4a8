import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import httpx
import pytest
import torch
from support.servers import Server
from typer.testing import CliRunner

import antivenom as av
from antivenom.cli import app
from antivenom.serve.home import Home
from antivenom.streams.log import read_entries, verify_log


@pytest.fixture(scope="module")
def served(monitored, tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("served") / "home")
    with Server(
        monitored[0], home.folder, "--limit", "body_bytes=20000", "--limit", "requests-per-second=1e6"
    ) as server:
        yield server, home, server.client(re.search(r"av_\S+", server.said)[0])


def opened(client):
    return "/v1/streams/" + client.post("/v1/streams").raise_for_status().json()["stream"]


def test_a_whole_session(served, monitored):
    _, _, client = served
    stream, text = opened(client), "a small state"
    for step, piece in enumerate((text[:4], text[4:])):
        reply = client.post(f"{stream}/feed", json={"step": step, "text": piece, "top": 0}).json()
    offline = av.load(monitored[0]).run(torch.tensor([list(text.encode())])).output[0, -1]
    torch.testing.assert_close(torch.tensor(reply["outputs"][0]["values"]), offline, atol=1e-4, rtol=0)
    assert len(client.post(f"{stream}/generate", json={"step": 2, "count": 9}).json()["text"]) == 9
    assert client.post(f"{stream}/feed", json={"step": 3, "text": "z" * 200}).json()["alerts"]
    assert client.post(f"{stream}/reset", json={"step": 3}).status_code == 409
    assert client.post(f"{stream}/reset", json={"step": 4}).json()["position"] == 0
    assert [client.delete(stream).status_code, client.get(stream).status_code] == [200, 410]
    assert re.search(r'antivenom_alerts_total{monitor="trajectory"} [1-9]', client.get("/metrics").text)


def test_identity_comes_from_the_key_alone(served):
    server, home, client = served
    stream, bob = opened(client), server.client(key := home.add_key("bob"))
    theirs, none = (
        bob.get(path, headers={"X-User": "owner"}, params={"user": "owner"}) for path in (stream, "/v1/streams/x")
    )
    assert (theirs.status_code, theirs.content) == (404, none.content)
    assert CliRunner().invoke(app, ["key", "revoke", "bob", "--home", str(home.folder)]).exit_code == 0
    for path in ("/v1/model", "/metrics", stream):
        assert bob.get(path).status_code == httpx.get(server.url + path, trust_env=False).status_code == 401
    assert not any(key.encode() in file.read_bytes() for file in home.folder.rglob("*") if file.is_file())
    assert not home.folder.stat().st_mode & 0o077


@pytest.mark.parametrize(
    ("content", "status"),
    [
        (b'{"step": 0, "text": "' + b"a" * 30_000 + b'"}', 413),
        ([b" " * 15_000] * 2, 413),
        (b"[" * 19_000, 400),
        (b'{"step": 0, "text": "\\ud800"}', 422),
        (b'{"step": 0, "text": "a", "\\ud800": 1}', 422),
        (b'{"step": 0, "samples": [[NaN]]}', 422),
        (b'{"step": 0, "tokens": [256]}', 422),
        (b'{"step": 0, "tokens": [1], "text": "a"}', 422),
        (b'{"text": "a"}', 422),
    ],
    ids=lambda value: str(value)[:32],
)
def test_a_bad_body_is_refused_and_changes_nothing(served, content, status):
    stream = opened(client := served[2])
    response = client.post(f"{stream}/feed", content=content, headers={"Content-Type": "application/json"})
    assert response.status_code == status and set(response.json()) == {"error", "message"}
    assert client.get(stream).json()["next_step"] == 0


def test_schemathesis_finds_no_server_error(served, tmp_path):
    server, _, client = served
    stream = opened(client).rpartition("/")[2]
    (tmp_path / "schemathesis.toml").write_text(f'[parameters]\nstream = "{stream}"\n')
    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{server.url}/openapi.json", "--seed", "0"]
    command += ["--header", f"Authorization: {client.headers['Authorization']}", "--max-examples", "30"]
    command += ["--checks", "not_a_server_error,response_schema_conformance", "--exclude-method", "DELETE"]
    result = subprocess.run(
        [*command, "--phases", "coverage,fuzzing"], cwd=tmp_path, capture_output=True, text=True, timeout=600
    )
    assert result.returncode == 0, result.stdout
    assert not re.search(r'status="5', client.get("/metrics").text)


def test_a_thousand_streams_take_little_memory_and_the_next_few_are_the_last(served):
    server, home, owner = served
    client = server.client(home.add_key("busy"))

    def resident():
        return float(re.search(r"^process_resident_memory_bytes (\S+)", owner.get("/metrics").text, re.MULTILINE)[1])

    before = resident()
    for _ in range(av.Limits().streams_per_user):
        client.post(f"{opened(client)}/feed", json={"step": 0, "text": "a small state"}).raise_for_status()
    assert resident() - before < 60e6
    assert client.post("/v1/streams").status_code == 429 and opened(owner)


def test_a_process_for_each_stream_a_rate_limit_and_a_clean_stop(monitored, tmp_path, served):
    key, limits = (
        (home := Home(tmp_path / "home")).add_key("ann"),
        ["--limit", "processes=1", "--limit", "requests_per_second=20"],
    )
    with Server(monitored[0], home.folder, "--isolate", *limits) as server:
        client, body = server.client(key), {"step": 0, "text": "a small", "top": 0}
        first, second = opened(client), opened(client)
        expected = served[2].post(f"{opened(served[2])}/feed", json=body).json()["outputs"]
        assert client.post(f"{first}/feed", json=body).json()["outputs"] == expected
        assert client.post(f"{second}/feed", json=body).json()["outputs"] == expected
        assert 429 in {client.get("/v1/model").status_code for _ in range(200)}
        server.process.send_signal(signal.SIGTERM)
        assert server.process.wait(60) == 0
        head = server.process.stdout.read().split()[-1]
    assert verify_log(home.log, home.secret(), head).fault is None
    assert json.loads(list(read_entries(home.log))[-1][1])["event"] == "stop"
