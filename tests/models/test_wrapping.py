import json
import sys

import pytest
import torch
from support import corpora, relative_error, stock
from torch import nn
from typer.testing import CliRunner

import antivenom as av
from antivenom.cli import app
from antivenom.core.target import Tier


class Own(nn.Module):
    """A user's model around a stock Mamba mixer."""

    def __init__(self, encoder, outputs, finish=lambda y: y):
        super().__init__()
        self.encoder, self.finish = encoder, finish
        self.ssm, self.head = stock.tiny("mamba").backbone.layers[0].mixer, nn.Linear(20, outputs)

    def forward(self, inputs):
        return self.finish(self.head(self.ssm(self.encoder(inputs))))


def failed(target):
    return {check.name for check in av.check_target(target) if check.passed is False}


def test_a_module_that_looks_back_only_through_our_layers_streams():
    module, tokens = Own(nn.Embedding(4, 20), 4), torch.randint(4, (2, 9))
    target = av.wrap(module, av.Vocabulary("ACGT"))
    assert [site.name for site in target.sites] == ["ssm"] and all(check.passed for check in av.check_target(target))
    assert relative_error(target.run(tokens).output, module(tokens)) < 1e-4


def test_a_module_that_streams_is_hardened_saved_and_served(tmp_path, monkeypatch):
    monkeypatch.setattr("antivenom.guard.calibration._STEPS", 0)
    target = av.wrap(Own(nn.Embedding(5, 20), 5), av.Vocabulary("NACGT"))
    options = {"defences": ["robust", "trajectory"], "probes": ["isolation"], "steps": 3}
    av.harden(target, corpora.write_dna(tmp_path / "dna.csv"), tmp_path / "out", **options)
    model, tokens = av.load(tmp_path / "out", into=target), torch.tensor([[1, 2, 3, 4]])
    assert model.space.table.equal(model.module.encoder.weight) and not model.space.table.equal(target.space.table)
    with av.Streams(model) as streams:
        stream = streams.open("ann").stream
        *_, reply = (streams.feed("ann", stream, step, text=text, top=0) for step, text in enumerate(("ac", "GT")))
    assert reply.position == 4 and "trajectory" in reply.scores
    assert relative_error(torch.tensor(reply.outputs[0].values), model.run(tokens).output[0, -1]) < 1e-5


def test_a_module_that_pools_is_not_offered_as_a_stream():
    target = av.wrap(Own(nn.Linear(3, 20), 1, lambda y: y.mean(1)), av.SeriesSpace(3))
    assert Tier.STREAMABLE not in target.tiers and not failed(target)
    assert target.run(torch.randn(5, 7, 3)).output.shape == (5, 2)
    with pytest.raises(av.InputError, match="takes no mask"):
        target.run(torch.randn(1, 2, 3), torch.tensor([[1, 0]]))


@pytest.mark.parametrize(
    ("finish", "fault"),
    [
        (lambda y: (y - y.mean(0) / 2).mean(1), "batch independence"),
        (lambda y: y.mean(1).detach() + y.mean(1) / 9, "gradients"),
        (lambda y: y + y.mean(1, keepdim=True), "causality"),
    ],
)
def test_check_target_names_the_fault(finish, fault):
    assert failed(av.wrap(Own(nn.Linear(3, 20), 3, finish), av.SeriesSpace(3))) == {fault}


def test_a_module_that_ignores_its_mask_fails_the_padding_check():
    class Careless(nn.Linear):
        def forward(self, series, mask):
            return super().forward(series).mean(1)

    assert failed(av.wrap(Careless(3, 2), av.SeriesSpace(3))) == {"padding"}


def test_a_module_whose_rows_mix_is_not_audited():
    target = av.wrap(Own(nn.Linear(1, 20), 2, lambda y: (y - y.mean(0)).mean(1)), av.SeriesSpace(1))
    with pytest.raises(av.InputError, match="batch independence"):
        av.audit(target, av.LabelledSequences(torch.randn(20, 9), [0, 1] * 10))


FACTORY = """
import torch, antivenom as av
class Composition(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.table = torch.nn.Embedding.from_pretrained(torch.tensor([[-1.0], [1], [1], [-1]]))
    def forward(self, tokens):
        return 20 * (self.table(tokens).mean(1) - 0.25)
def build():
    return av.wrap(Composition(), av.Vocabulary("ACGT"))
def bare():
    return Composition()
"""


def test_a_factory_is_audited_from_the_command_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", list(sys.path))
    (tmp_path / "users_model.py").write_text(FACTORY)
    options = ["--data", str(corpora.write_dna(tmp_path / "dna.csv")), "--probe", "token_substitution"]
    assert CliRunner().invoke(app, ["audit", "users_model:build", *options]).exit_code in (0, 1)
    (finding,) = json.loads((tmp_path / "antivenom-report/report.json").read_bytes())["findings"]
    assert finding["metrics"]["clean_accuracy"]["value"] > 0.85 and finding["metrics"]["harm"]["value"] > 0
    for name, message in (("users_model:bare", "Return av.wrap"), ("users_model:nothing", "AttributeError")):
        result = CliRunner().invoke(app, ["audit", name, *options])
        assert result.exit_code == 2 and message in result.stderr
