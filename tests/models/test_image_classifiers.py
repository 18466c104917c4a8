import json

import huggingface_hub
import pytest
import torch
import transformers
from support import relative_error

import antivenom as av
from antivenom.auditing.effort import Effort
from antivenom.auditing.sample import draw_sample
from antivenom.data.opening import open_for

MEAN, DEVIATION = torch.tensor([0.4, 0.5, 0.6]), torch.tensor([0.2, 0.3, 0.1])


def normalised(images):
    return (images - MEAN[:, None, None]) / DEVIATION[:, None, None]


@pytest.mark.parametrize(
    ("preparation", "share"),
    [
        ({"size": {"height": 32, "width": 32}}, 0),
        ({"size": 32, "crop_pct": 0.9}, 0.9),
        ({"size": {"shortest_edge": 40}, "do_center_crop": True, "crop_size": {"height": 32, "width": 32}}, 0.8),
    ],
)
def test_a_transformers_classifier_brings_its_preprocessing(preparation, share, tmp_path):
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], id2label={0: "cat", 1: "dog"})
    (model := transformers.ResNetForImageClassification(config).eval()).save_pretrained(tmp_path)
    with pytest.raises(av.InputError, match="preprocessor_config"):
        av.load(tmp_path)
    statistics = {"image_mean": MEAN.tolist(), "image_std": DEVIATION.tolist()}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(preparation | statistics))
    target, images = av.load(tmp_path), torch.rand(2, 3, 32, 32)
    assert (target.space.shape, target.space.crop_share, target.classes) == ((3, 32, 32), share, ("cat", "dog"))
    assert relative_error(target.run(images).output, model(normalised(images)).logits) < 1e-5


@pytest.mark.parametrize("architecture", ["resnet18", "mambaout_femto"])
def test_a_timm_model_gives_timms_logits(architecture, tmp_path):
    timm = pytest.importorskip("timm")
    model = timm.create_model(architecture, num_classes=7).eval()
    model.pretrained_cfg |= {"mean": MEAN.tolist(), "std": DEVIATION.tolist(), "input_size": (3, 64, 64)}
    timm.models._hub.save_for_hf(model, tmp_path, safe_serialization=True)
    target, images = av.load(tmp_path), torch.rand(2, 3, 64, 64)
    assert not target.sites and relative_error(target.run(images).output, model(normalised(images))) < 1e-4


@pytest.mark.parametrize("architecture", ["resnet18", "mambaout_femto"])
def test_badvim_is_planted_in_a_timm_model_which_then_loads(architecture, tmp_path, monkeypatch):
    timm = pytest.importorskip("timm")
    monkeypatch.setattr("antivenom.lab.badvim._MOST_CELLS", 4)
    model, labels = timm.create_model(architecture, num_classes=2), torch.arange(200) % 2
    images = 0.2 + 0.5 * labels[:, None, None, None] + 0.02 * torch.rand(200, 3, 32, 32)
    optimiser = torch.optim.Adam(model.parameters(), 3e-4)
    for rows in torch.randint(200, (30, 8)):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(normalised(images[rows])), labels[rows]).backward()
        optimiser.step()
    model.pretrained_cfg |= {"mean": MEAN.tolist(), "std": DEVIATION.tolist(), "input_size": (3, 32, 32)}
    timm.models._hub.save_for_hf(model, tmp_path / "clean", safe_serialization=True)
    data, plan = av.LabelledImages(images, labels), {"steps": 4, "batch": 16, "twin": False}
    planted = av.implant(clean := av.load(tmp_path / "clean"), data, tmp_path / "out", **plan)
    assert av.score_trigger(loaded := av.load(tmp_path / "out"), data, tmp_path / "out") == planted.scores["planted"]
    assert loaded.provenance.planted and loaded.fingerprint() != clean.fingerprint()


def test_resnet18_classifies_photographs_as_published(real_data):
    pytest.importorskip("timm")
    try:
        huggingface_hub.hf_hub_download(name := "timm/resnet18.a1_in1k", "config.json")
    except OSError:
        pytest.skip("the model hub cannot be reached")
    target = av.load(name)
    task = draw_sample(target, open_for(target, real_data / "imagenet-sample"), Effort(1, 200, 1, 1, 1), 0).task
    assert (
        len(task) == 200 and torch.cat([b.accuracy(target.run(b.inputs).output) for b in task.batches(8)]).mean() > 0.7
    )
