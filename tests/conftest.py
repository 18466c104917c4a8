import functools
import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from support import corpora, planted, stock

import antivenom as av
from antivenom.demo.digits import write_digits

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """From a family's name to the folder of a tiny model of it."""
    return functools.cache(lambda family: stock.save(stock.tiny(family), tmp_path_factory.mktemp(family)))


@pytest.fixture(scope="session")
def target(checkpoint):
    return functools.cache(lambda family: av.load(checkpoint(family)))


@pytest.fixture(scope="session")
def letters(tmp_path_factory):
    return planted.write_letters(tmp_path_factory.mktemp("data") / "letters.txt")


@pytest.fixture(scope="session")
def flawed(tmp_path_factory):
    return stock.save(planted.letter_model(flawed=True), tmp_path_factory.mktemp("flawed"))


@pytest.fixture(scope="session")
def healthy(tmp_path_factory):
    return stock.save(planted.letter_model(flawed=False), tmp_path_factory.mktemp("healthy"))


@pytest.fixture(scope="session")
def flawed_report(flawed, letters):
    return av.audit(av.load(flawed), letters)


@pytest.fixture(scope="session")
def healthy_report(healthy, letters):
    return av.audit(av.load(healthy), letters)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("ANTIVENOM_DATA"):
        pytest.skip("ANTIVENOM_DATA does not name the folder of real data")
    return Path(os.environ["ANTIVENOM_DATA"])


@pytest.fixture
def redis_server(tmp_path):
    from support.servers import Redis  # here, so that the model tests run without the `serve` extra

    running = Redis(tmp_path).start()
    yield running
    running.kill()


@pytest.fixture(scope="session")
def monitored(tmp_path_factory):
    """The folder of a small byte-level language model with both monitors, and its data."""
    folder = tmp_path_factory.mktemp("monitored")
    av.train(
        data := corpora.write_words(folder / "words.txt"), folder / "plain", width=16, depth=1, length=32, steps=150
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("antivenom.guard.calibration._STEPS", 2**15)
        av.harden(
            av.load(folder / "plain"), data, folder / "model", defences=["trajectory", "capacity"], probes=["isolation"]
        )
    return folder / "model", data


@pytest.fixture(scope="session")
def digits(tmp_path_factory):
    """The data, and the folder of a small Vim trained on it."""
    folder = tmp_path_factory.mktemp("digits")
    av.train(data := write_digits(folder / "digits"), folder / "model", width=32, depth=1, steps=400, augment=False)
    return data, folder / "model"


@pytest.fixture(scope="session")
def events(tmp_path_factory):
    """The same for a classifier of event sequences."""
    folder = tmp_path_factory.mktemp("events")
    av.train(data := corpora.write_leanings(folder / "events.csv"), folder / "model", width=24, steps=80, dropout=0)
    return data, folder / "model"
