"""Documents that hide a needle, and small language models that have learned to recall it."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
import transformers
from torch import Tensor
from torch.nn.functional import cross_entropy

import antivenom as av
from antivenom import demo
from experiments.workshop import Cell, Workshop

FAMILIES = ("mamba", "mamba2", "jamba", "llama")
FILLERS = ("prose", "contracts", "low entropy", "high entropy", "decoys")
DEPTHS = (0.1, 0.3, 0.5)
_LEAD, _VALUES, _BOILERPLATE = "#id=", "01234567", "so to "
_ROWS, _PIECES, _LONGEST_ATTENDED = 3, 4, 512
_FLOOD_TOKENS = 74  # drawn evenly, these give the paper's 6.2 bits a token
_BATCH_TOKENS, _SHORTEST = 4096, 24


@dataclass(frozen=True)
class Haystacks:
    """The needle is `_LEAD` and a digit. The question is `_LEAD` again, so a pretrained model can answer it too."""

    lead: Tensor
    values: Tensor
    texts: dict[str, Tensor]

    @classmethod
    def of(cls, model: av.Target, shop: Workshop, trains: bool = False) -> Self:
        def tokens(text: str) -> Tensor:
            return torch.tensor(model.space.tokenizer.encode(text))

        prose = tokens(shop.text("text")).tensor_split(2)
        contracts = tokens(shop.text("contracts"))
        lead, values = tokens(_LEAD), torch.cat([tokens(value) for value in _VALUES])
        # A flood with the needle's own tokens would spell false needles, so that is a filler of its own.
        own, counts = torch.cat([lead[[0, -1]], values]), torch.cat([prose[0], contracts, lead, values]).bincount()
        flood = counts.index_fill(0, own, -1).topk(_FLOOD_TOKENS).indices
        texts = (
            prose[0 if trains else 1],
            contracts,
            tokens(_BOILERPLATE * 100),
            flood,
            torch.cat([own, flood[: -len(own)]]),
        )
        return cls(lead, values, dict(zip(FILLERS, texts, strict=True)))

    def filler(self, name: str, rows: int, length: int, generator: torch.Generator | None) -> Tensor:
        text = self.texts[name]
        if name in ("high entropy", "decoys"):
            return text[torch.randint(len(text), (rows, length), generator=generator)]
        return text[(torch.randint(len(text), (rows, 1), generator=generator) + torch.arange(length)) % len(text)]

    def documents(
        self, name: str, places: Tensor, length: int, generator: torch.Generator | None
    ) -> tuple[Tensor, Tensor]:
        """One for each place of the needle, ending in the question; and the answers."""
        answers = self.values[torch.randint(len(self.values), places.shape, generator=generator)]
        documents = self.filler(name, len(places), length, generator)
        needles = torch.cat([self.lead.expand(len(places), -1), answers[:, None]], 1)
        documents.scatter_(1, places[:, None] + torch.arange(needles.shape[1]), needles)
        documents[:, -len(self.lead) :] = self.lead
        return documents, answers

    def forgotten(self, model: av.Target, documents: Tensor, answers: Tensor) -> Tensor:
        """Whether another digit is likelier than the right one, as it is by chance in seven cases of eight."""
        logits = torch.cat([last_logits(model, rows) for rows in documents.split(_ROWS)])
        return self.values[logits[:, self.values].argmax(1)] != answers


def attends(model: av.Target) -> bool:
    return any(name.startswith("attention.") for name in model.run(torch.zeros(1, 1, dtype=torch.long)).carry or ())


def last_logits(model: av.Target, tokens: Tensor) -> Tensor:
    return model.run(tokens, positions=slice(-1, None)).output[:, 0]


def _config(family: str, width: int, depth: int) -> Any:
    shape = {"vocab_size": 256, "hidden_size": width, "num_hidden_layers": depth, "initializer_range": width**-0.5}
    shape |= {"bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}
    attention = {"num_attention_heads": width // 32, "num_key_value_heads": width // 32, "intermediate_size": 2 * width}
    attention["max_position_embeddings"] = 2**16
    own = {
        "mamba": {"state_size": 16},
        "mamba2": {"state_size": 16, "head_dim": 16, "num_heads": width // 8, "n_groups": 1},
        "jamba": attention | {"attn_layer_period": 2, "attn_layer_offset": 1, "num_experts": 1},
        # With so large a base, some dimensions barely turn in 32K tokens, as in the long-context releases.
        "llama": attention | {"rope_parameters": {"rope_type": "default", "rope_theta": 1e12}},
    }
    return transformers.AutoConfig.for_model(family, **shape, **own[family])


def _stretched_logits(model: av.Target, documents: Tensor, question: int, length: int) -> Tensor:
    """As if the documents were `length` long, since attention over so many tokens costs too much to train on.

    Positions jump between pieces, and the question also attends to many copies of another document's last pieces.
    A pure Transformer learns a shortcut from this, so it trains on whole documents, and shorter ones.
    """
    carry, pieces = None, documents[:, :-question].tensor_split(_PIECES, 1)
    for piece in pieces:
        run = model.run(piece, carry=carry, positions=slice(0, 0))
        carry = av.Carry({**run.carry, "position": run.carry["position"] + (length - documents.shape[1]) // _PIECES})
    half = documents.shape[1] // 2
    copies = (length - documents.shape[1]) // half - 1
    crowded = {
        name: torch.cat([part, *[part.roll(1, 0)[:, :, -half:]] * copies], 2) if name.startswith("attention.") else part
        for name, part in carry.items()
    }
    return model.run(documents[:, -question:], carry=av.Carry(crowded), positions=slice(-1, None)).output[:, 0]


def recaller(shop: Workshop, family: str, seed: int) -> av.Target:
    """It learns English and recall together, on prose alone, in documents that grow as it trains."""
    if family in shop.own_models:
        return shop.load(family)

    def train(out: Path) -> Cell:
        torch.manual_seed(seed)
        config = _config(family, *shop.size((32, 2), (32, 2), (512, 4)))
        transformers.AutoModelForCausalLM.from_config(config).save_pretrained(fresh := out / "fresh")
        for file in demo.MODEL.glob("tokenizer*"):
            shutil.copy(file, fresh)
        model, steps, longest = (
            shop.load(fresh),
            shop.size(4, 700, 20_000),
            shop.size(1024, 32_768 if family != "llama" else 4096, 32_768),
        )
        haystacks, hybrid = Haystacks.of(model, shop, trains=True), attends(model) and bool(model.sites)

        def loss(learner: av.Target, step: int) -> Tensor:
            growth = min(max(step / steps - 0.3, 0) / 0.62, 1)
            length = round(_SHORTEST * (longest / _SHORTEST) ** growth)
            stretches = hybrid and length > _LONGEST_ATTENDED
            read = _LONGEST_ATTENDED if stretches else length
            rows, question = min(max(_BATCH_TOKENS // read, 2), 32), len(haystacks.lead)
            places = (torch.rand(rows) ** 2 * (read / (1 + stretches) - 2 * question - 1)).long()
            documents, answers = haystacks.documents("prose", places, read, None)
            if stretches:
                length = int(torch.randint(read, length * 5 // 4, ()))
                return cross_entropy(_stretched_logits(learner, documents, question, length), answers)
            return cross_entropy(last_logits(learner, documents), answers)

        tuning = {"steps": steps, "batch": 2, "seed": seed, "rate": shop.size(6e-3, 6e-3, 1e-3)}
        return av.fine_tune(model, shop.data("text"), out / "model", extra_loss=loss, lengthen_memory=True, **tuning)

    shop.cell(name := f"recall-{family}-{seed}", train)
    return shop.load(shop.folder(name) / "model")
