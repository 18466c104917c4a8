import os
import shutil
import tempfile
from pathlib import Path

import pytest
import torch
from support.cluster import ON_LOOPBACK, Cluster

os.environ.update(ON_LOOPBACK)  # before any test runs, since Ray reads them when it is first imported


@pytest.fixture(scope="session")
def cluster():
    folder = Path(tempfile.mkdtemp(prefix="av"))  # short, since Ray's sockets go in it
    yield (running := Cluster(folder))
    running.stop()
    shutil.rmtree(folder)


@pytest.fixture(autouse=True)
def as_many_threads_as_a_node():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)
