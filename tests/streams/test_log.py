import json
import shutil
import sqlite3
from contextlib import closing

import pytest
from typer.testing import CliRunner

import antivenom as av
from antivenom.cli import app
from antivenom.serve.home import Home
from antivenom.streams import errors
from antivenom.streams.log import SqliteLog, read_entries, verify_log
from antivenom.streams.secret import Secret


@pytest.fixture
def logged(tmp_path):
    (home := Home(tmp_path / "a home?")).set_up()
    with closing(SqliteLog(home.log, home.secret())) as log:
        return home, [log.append({"event": "reset", "step": step}) for step in range(5)]


def altered(home, script):
    with closing(sqlite3.connect(home.log)) as database:
        database.executescript(script)


def verified(home, *options):
    return CliRunner().invoke(app, ["log", "verify", "--home", str(home.folder), *options])


@pytest.mark.parametrize(
    ("script", "fault"),
    [
        ("UPDATE entries SET entry = replace(entry, 'reset', 'open') WHERE number = 3", "entry 3 was edited"),
        ("UPDATE entries SET link = x'ff' WHERE number = 5", "entry 5 was edited"),
        ("UPDATE entries SET entry = CAST(x'ff' AS TEXT) WHERE number = 4", "entry 4 was edited"),
        ("DELETE FROM entries WHERE number = 2", "entry 2 is missing"),
        ("DELETE FROM entries WHERE number = 1", "entry 1 is missing"),
        (
            "UPDATE entries SET number = -number WHERE number IN (2, 3); UPDATE entries SET number = 5 + number "
            "WHERE number < 0",
            "entry 2 was edited or moved",
        ),
    ],
)
def test_edits_removals_and_reordering_are_found(logged, script, fault):
    assert verified(logged[0]).exit_code == 0
    altered(logged[0], script)
    result = verified(logged[0])
    assert result.exit_code == 1 and fault in result.output


def test_a_cut_end_is_found_from_a_saved_head_even_if_the_log_went_on(logged):
    home, heads = logged
    altered(home, "DELETE FROM entries WHERE number > 3")
    assert [verified(home, *head).exit_code for head in ([], ["--head", heads[2]], ["--head", heads[4]])] == [0, 0, 1]
    with closing(SqliteLog(home.log, home.secret())) as log:
        log.append({}, {}, {})
    assert "cut and continued" in verified(home, "--head", heads[4]).output


def test_a_running_server_does_not_sign_over_entries_that_were_removed(logged):
    with closing(SqliteLog(logged[0].log, logged[0].secret())) as log:
        log.append({"event": "alert"})
        altered(logged[0], "DELETE FROM entries WHERE number = 6")
        head = log.append({"event": "stop"})
    assert "removed while the server ran" in verified(logged[0], "--head", head).output


def test_no_chain_is_made_or_continued_without_the_secret(logged):
    assert verify_log(logged[0].log, Secret(bytes(32))).fault
    with pytest.raises(av.InputError, match="another secret"):
        SqliteLog(logged[0].log, Secret(bytes(32)))


def test_a_missing_or_foreign_log_is_bad_input_and_never_intact(logged, tmp_path):
    (tmp_path / "empty").touch()
    shutil.copy(__file__, tmp_path / "text")
    for name in ("absent", "empty", "text"):
        assert verified(logged[0], "--log", str(tmp_path / name)).exit_code == 2


def test_the_log_holds_events_and_digests_but_no_input_and_comes_before_the_step(monitored, logged):
    home, _ = logged
    log = SqliteLog(home.log, home.secret())
    with av.Streams(av.load(monitored[0]), secret=home.secret(), log=log) as streams:
        stream = streams.open("ann").stream
        reply = streams.feed("ann", stream, 0, text="confidential " + "z" * 200)
        assert verify_log(home.log, home.secret(), reply.log_head) == (7, reply.log_head, None)
        streams.reset("ann", stream, 1)
        log.close()
        with pytest.raises(errors.Unavailable):
            streams.reset("ann", stream, 2)
        assert streams.status("ann", stream).next_step == 2
    opened, alert, reset = [json.loads(entry) for _, entry, _ in read_entries(home.log)][5:]
    assert [entry["event"] for entry in (opened, alert, reset)] == ["open", "alert", "reset"]
    assert alert["state"] == reset["state"] and b"confidential" not in home.log.read_bytes()
