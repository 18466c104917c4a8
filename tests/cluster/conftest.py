import os
import shutil
import tempfile
from pathlib import Path

import pytest
from support.cluster import ON_LOOPBACK, Cluster

os.environ.update(ON_LOOPBACK)  # before any test runs, since Ray reads them when it is first imported


@pytest.fixture(scope="session")
def cluster():
    folder = Path(tempfile.mkdtemp(prefix="av"))  # short, since Ray's sockets go in it
    yield (running := Cluster(folder))
    running.stop()
    shutil.rmtree(folder)
