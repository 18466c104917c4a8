import importlib
import os
import shutil
import signal
import socket
import sys
import threading
import time
from functools import partial
from pathlib import Path

import pytest
from support.cluster import free_port
from typer.testing import CliRunner

import antivenom as av
from antivenom.cli import app


@pytest.fixture(autouse=True)
def jobs_travel_by_value():
    """The workers cannot import a test module."""
    from ray import cloudpickle

    cloudpickle.register_pickle_by_value(sys.modules[__name__])


def wait_for(path):
    while not path.exists():
        time.sleep(0.02)


def meet(folder):
    """Ends only when both nodes run it at once."""
    (folder / os.environ["NODE"]).touch()
    wait_for(folder / "head"), wait_for(folder / "second")
    return os.environ["NODE"]


def test_without_a_cluster_jobs_run_in_order_and_only_when_asked(tmp_path):
    (file := tmp_path / "a.txt").write_text("here")
    ran = []
    results = av.spread({"b": partial(lambda path: Path(path).read_text(), av.Shipped(file)), 1: lambda: ran.append(1)})
    assert (next(results), ran) == (("b", "here"), [])
    assert (list(results), ran) == ([(1, None)], [1])


def test_files_and_packages_reach_both_nodes_and_do_not_stay(cluster, tmp_path, monkeypatch):
    (package := tmp_path / "home/parcel").mkdir(parents=True)
    (package / "__init__.py").write_text("def read(*paths):\n    from parcel.late import read\n    return read(*paths)")
    (package / "late.py").write_text("def read(*paths):\n    return [open(path).read() for path in paths]")
    (folder := tmp_path / "home/data/inner").mkdir(parents=True)
    (file := tmp_path / "home/é.txt").write_text("file")
    (folder / "link").symlink_to(file)
    monkeypatch.syspath_prepend(package.parent)

    def job(read, file, folder):
        node = meet(tmp_path)
        shutil.rmtree(package.parent, ignore_errors=True)
        return node, read(file, Path(folder, "inner/link")), Path(file)

    sent = partial(job, importlib.import_module("parcel").read, av.Shipped(file), av.Shipped(folder.parent))
    results = dict(av.spread({1: sent, 2: sent}, cluster.address, packages=["parcel"]))
    nodes, texts, copies = zip(*results.values(), strict=True)
    assert set(nodes) == {"head", "second"} and texts == (["file", "file"],) * 2
    assert all(copy.name == file.name and not copy.exists() for copy in copies)


def test_a_job_whose_node_is_killed_runs_again(cluster, tmp_path):
    def job():
        if (tmp_path / "hanging").exists() or meet(tmp_path) == "head":
            return "done"
        (tmp_path / "hanging").touch()
        return signal.pause()

    results = av.spread({"a": job, "b": job}, cluster.address)
    first = next(results)
    wait_for(tmp_path / "hanging")
    cluster.replace_second_node()
    assert dict([first, *results]) == {"a": "done", "b": "done"}


def test_failures_are_raised_after_the_other_jobs_have_ended(cluster, monkeypatch):
    monkeypatch.setattr("antivenom.cluster.jobs._RETRIES", 1)

    def refuse():
        raise av.InputError("Not this.")

    results = av.spread({"bad": refuse, **{number: partial(abs, -number) for number in range(3)}}, cluster.address)
    assert dict(next(results) for _ in range(3)) == {0: 0, 1: 1, 2: 2}
    with pytest.raises(av.InputError, match=r"^Not this\.$"):
        next(results)
    with pytest.raises(RuntimeError, match="'fatal' was lost with its worker"):
        list(av.spread({"fatal": partial(os._exit, 1)}, cluster.address))


def test_what_cannot_run_is_refused_and_the_caller_s_connection_is_kept(cluster, tmp_path):
    import ray

    with ray.init(cluster.address):
        for job, options, message in [
            (int, {"gpus": 1}, "needs 1 CPU and 1 GPU, which no node"),
            (int, {"packages": ["no_such_package"]}, "no_such_package"),
            (threading.Lock().acquire, {}, "'job' cannot be sent"),
            (partial(open, av.Shipped(tmp_path / "missing")), {}, "Cannot send .*missing"),
        ]:
            with pytest.raises(av.InputError, match=message):
                list(av.spread({"job": job}, cluster.address, **options))
        assert ray.is_initialized()


@pytest.mark.parametrize("address", ["", "local", "127.0.0.1", "127.0.0.1:99999", "http://127.0.0.1:1", "[:1"])
def test_a_malformed_address_is_refused(address):
    with pytest.raises(av.InputError, match="HOST:PORT"):
        list(av.spread({"job": int}, address))


def test_an_address_without_ray_is_refused():
    result = CliRunner().invoke(app, ["audit", "model", "--data", "data", "--ray", f"127.0.0.1:{free_port()}"])
    (line,) = result.output.splitlines()
    assert result.exit_code == 2 and "No Ray cluster answers" in line

    def answer():
        with server.accept()[0] as peer:
            peer.recv(100)
            peer.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    with socket.create_server(("127.0.0.1", 0)) as server, pytest.raises(av.InputError, match="something else"):
        threading.Thread(target=answer).start()
        list(av.spread({"job": int}, f"127.0.0.1:{server.getsockname()[1]}"))
