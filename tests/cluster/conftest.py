import shutil
import tempfile
from pathlib import Path

import pytest
from support.cluster import ON_LOOPBACK, Cluster


@pytest.fixture(autouse=True)
def on_loopback(monkeypatch):
    for name, value in ON_LOOPBACK.items():
        monkeypatch.setenv(name, value)


@pytest.fixture(scope="session")
def cluster():
    folder = Path(tempfile.mkdtemp(prefix="av"))  # short, since Ray's sockets go in it
    yield (running := Cluster(folder))
    running.stop()
    shutil.rmtree(folder)
