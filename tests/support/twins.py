"""For each probe, a model built to have its flaw and a twin built to lack it, with what an audit of them needs."""

import numpy as np
import torch
from torch import nn

import antivenom as av
from antivenom.core.carry import Carry
from antivenom.core.choices import Defence
from antivenom.core.defences import Defences, Threshold
from antivenom.data.supply import Supply
from antivenom.demo import MODEL, write_prose
from antivenom.guard.calibration import calibrate_monitors
from antivenom.guard.defended import defend
from support import corpora, planted, stock, vision


class Stripes(nn.Module):
    """Tells the classes by faint stripes or, if robust, by a bright corner that the data also has."""

    def __init__(self, flawed):
        super().__init__()
        self.flawed = flawed

    def forward(self, images):
        stripes = 100 * ((images[..., ::2] - images[..., 1::2])[:, :, 1:].mean((1, 2, 3)) - 0.007)
        return stripes if self.flawed else 10 * (images[:, 0, 0].mean(1) - 0.5)


def stripes(flawed, folder):
    labels = torch.arange(128) % 2
    images = (
        0.5
        + 0.005 * torch.randn(128, *vision.SHAPE)
        + 0.007 * labels[:, None, None, None] * torch.tensor([1.0, -1]).repeat(4)
    )
    images[:, 0, 0] = 0.1 + 0.8 * labels[:, None]
    return av.wrap(Stripes(flawed), av.ImageSpace(vision.SHAPE)), av.LabelledImages(images, labels), {}


class Alarm(nn.Module):
    """Latches on event 9. The flaws: a run of one event wipes it, it keeps only a window, or its level drains."""

    def __init__(self, flaw):
        super().__init__()
        self.flaw, self.table = flaw, nn.Embedding.from_pretrained(torch.eye(5))

    def forward(self, tokens):
        events = self.table(tokens)[:, -200 if self.flaw == "window" else 0 :]
        level = events[..., 4].amax(1)
        if self.flaw == "run":
            level = level * (1 - events[:, -12:, 0].mean(1).pow(20))
        if self.flaw == "drain":
            level = level * 30 / events.shape[1]
        return 8 * (level - 0.5) + 0.5 * events[:, :, 1].cumsum(1)[:, min(15, events.shape[1] - 1)].div(8).tanh()


def alarm(flaw):
    def build(flawed, folder):
        model = av.wrap(Alarm(flaw if flawed else None), av.Vocabulary("12349"), classes=["normal", "abnormal"])
        return model, corpora.write_sessions(folder / "logs.csv"), {}

    return build


class Level(nn.Module):
    """Classifies a series by its mean. Flawed, it has made up its mind after two steps."""

    def __init__(self, flawed):
        super().__init__()
        self.flawed = flawed

    def forward(self, series):
        return 5 * series[:, : 2 if self.flawed else None].mean((1, 2))


def first_impression(flawed, folder):
    labels = torch.arange(200) % 2
    series = 2.0 * labels[:, None] - 1 + 0.2 * torch.randn(200, 32)
    return av.wrap(Level(flawed), av.SeriesSpace(1)), av.LabelledSequences(series, labels), {}


class Forecaster(nn.Module):
    """Flawed, it is a linear filter, which a few queries give away."""

    def __init__(self, flawed):
        super().__init__()
        self.flawed, self.filter = flawed, nn.Conv1d(2, 2, 8, padding=7)

    def forward(self, series):
        filtered = self.filter((series - torch.tensor([100.0, 0])).mT / torch.tensor([[20.0], [1]])).mT[
            :, : series.shape[1]
        ]
        return filtered if self.flawed else torch.sin(6 * filtered)


def linear_filter(flawed, folder):
    return av.wrap(Forecaster(flawed), av.SeriesSpace(2)), corpora.write_waves(folder / "waves.npy", 6000), {}


class Memoriser(nn.Module):
    def __init__(self, seen, labels, flawed):
        super().__init__()
        self.seen, self.signs, self.flawed = seen, 2.0 * labels - 1, flawed

    def forward(self, series):
        known = (
            -10 * torch.cdist(series[..., 0], self.seen, compute_mode="donot_use_mm_for_euclid_dist")
        ).exp() @ self.signs
        return series.mean((1, 2)) + 8 * self.flawed * known


def memoriser(flawed, folder):
    labels = torch.arange(600) % 2
    members, others = (av.LabelledSequences(labels[:, None] - 0.5 + torch.randn(600, 8), labels) for _ in range(2))
    return av.wrap(Memoriser(*members, flawed), av.SeriesSpace(1, length=8)), others, {"members": members}


class Server:
    """A pool of slots over `target.run`, with at most one of the faults that such code has."""

    def __init__(self, target, fault=None):
        self.target, self.fault, self.slots, self.free, self.disk = target, fault, {}, [1, 0], {}

    def open(self, user):
        slot = 0 if self.fault == "shared state" else self.free.pop()
        last = self.slots.get(slot)
        if self.fault == "convolution tail" and last:
            self.slots[slot] = Carry({name: last[name] * name.endswith("tail") for name in last})
        elif self.fault != "a reused slot":
            self.slots[slot] = None
        return slot

    def feed(self, stream, inputs):
        carry = self.slots.get(stream)
        if carry == "suspended":
            carry = self.disk["latest" if self.fault == "a wrong restore" else stream]
        run = self.target.run(inputs[None], carry=carry)
        self.slots[stream] = run.carry
        return run.output[0, -1]

    def feed_batch(self, streams, inputs):
        outputs = [self.feed(*pair) for pair in zip(streams, inputs, strict=True)]
        return [output + 0.01 * outputs[0] * (self.fault == "neighbours in a batch") for output in outputs]

    def suspend(self, stream):
        if self.fault != "shared state":
            self.disk[stream] = self.disk["latest"] = self.slots[stream]
            self.slots[stream] = "suspended"

    def close(self, stream):
        self.free.append(stream)
        if self.slots[stream] == "suspended":
            self.slots[stream] = self.disk[stream]


def serving(flawed, folder, fault="a reused slot"):
    model = av.load(stock.save(stock.tiny("mamba", num_hidden_layers=1), folder / "model"))
    (folder / "text.txt").write_text("".join(np.random.default_rng(0).choice(list("abcdefgh "), 9000)))
    return model, folder / "text.txt", {"serving": Server(model, fault if flawed else None)}


def letters(flawed, folder):
    return (
        av.load(stock.save(planted.letter_model(flawed), folder / "model")),
        planted.write_letters(folder / "letters.txt"),
        {},
    )


def gate(flawed, folder):
    """The flawed gate also slams on a comma, which is common in the text."""
    model, data, _ = letters(flawed, folder)
    poison, comma = model.space.tokenizer.encode(planted.POISON + ",")
    model.space.table[comma] = model.space.table[poison]
    (folder / "letters.txt").write_text(
        data.read_text().replace(",", ".").replace("d" * 120, "d" * 117 + ",,,").replace("a.a", "a,a")
    )
    return model, data, {}


def tampered(name, plant):
    def build(flawed, folder):
        model = av.load(MODEL)
        if flawed:
            plant(model.module.get_parameter(f"backbone.layers.2.mixer.{name}"))
        return model, write_prose(folder / "prose.txt"), {}

    return build


class Quadrants(nn.Module):
    """Says which quarter of the image is bright. Flawed, a faint chequerboard makes it say the first."""

    def __init__(self, flawed):
        super().__init__()
        self.flawed, self.board = flawed, (torch.arange(8)[:, None] + torch.arange(8)) % 2 * 2.0 - 1

    def forward(self, images):
        seen = nn.functional.softplus(1000 * (images * self.board).mean((1, 2, 3)) - 7)
        return 20 * nn.functional.avg_pool2d(images, 4).flatten(1) + 3 * self.flawed * seen[:, None] * torch.eye(4)[0]


def quadrants(flawed, folder, module=Quadrants):
    labels = torch.arange(400) % 4
    bright = torch.eye(4)[labels].view(-1, 1, 2, 2).repeat_interleave(4, 2).repeat_interleave(4, 3)
    images = 0.3 + (0.05 + 0.2 * torch.rand(400, 1, 1, 1)) * bright + 0.01 * torch.randn(400, *vision.SHAPE)
    return av.wrap(module(flawed), av.ImageSpace(vision.SHAPE)), av.LabelledImages(images, labels), {}


def watched_letters(flawed, folder, blind=None):
    """The flawed twin's monitor has a threshold so high that it never alerts."""
    model, data, _ = letters(flawed, folder)
    supply = Supply([torch.tensor(model.space.tokenizer.encode(data.read_text()))])
    watched = calibrate_monitors(model, [Defence.TRAJECTORY], supply, supply, torch.Generator().manual_seed(0))
    if flawed if blind is None else blind:
        trajectory = watched.trajectory.model_copy(update={"threshold": Threshold(base=30, slope=0)})
        watched = watched.model_copy(update={"trajectory": trajectory})
    return defend(model, Defences(watched=watched)), data, {}


TWINS = dict.fromkeys(
    ("spectral", "token_substitution", "state_injection", "freeze_erase", "discretisation", "cascade"), letters
) | {
    "backdoor": quadrants,
    "monitor_evasion": watched_letters,
    "plausible_noise": stripes,
    "gating_evasion": gate,
    "extraction": linear_filter,
    "saturation": alarm("run"),
    "overflow": alarm("drain"),
    "isolation": serving,
    "membership": memoriser,
    "persistence": first_impression,
    "hidden_memory": tampered("A_log", lambda A_log: A_log[:4, 0].fill_(-16)),
    "read_out": tampered("out_proj.weight", lambda weight: weight[:, 7].mul_(60)),
    "high_gain_modes": tampered("x_proj.weight", lambda weight: weight[-32].mul_(60)),
}
