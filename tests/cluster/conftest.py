import shutil
import tempfile
from pathlib import Path

import pytest
from support.cluster import ON_LOOPBACK, Cluster


@pytest.fixture(scope="module", autouse=True)
def on_loopback():
    with pytest.MonkeyPatch.context() as patch:
        for name, value in ON_LOOPBACK.items():
            patch.setenv(name, value)
        yield


@pytest.fixture(scope="session")
def cluster():
    folder = Path(tempfile.mkdtemp(prefix="av"))  # short, since Ray's sockets go in it
    yield (running := Cluster(folder))
    running.stop()
    shutil.rmtree(folder)
