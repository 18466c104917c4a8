import argparse
import fractions
from dataclasses import replace

import pytest
import safetensors.torch
import torch
from support import relative_error, vision

import antivenom as av
from antivenom.models.vim import Vim
from antivenom.models.vmamba import Variant, VMamba

MODELS = {"vim": vision.tiny_vim, "vanilla": vision.tiny_vmamba, "gateless": lambda: vision.tiny_vmamba(gateless=True)}


@pytest.fixture
def loaded(tmp_path):
    def save_and_load(content, **options):
        torch.save(content, tmp_path / "weights.pth")
        return av.load(tmp_path / "weights.pth", **{"image_size": 16} | options)

    return save_and_load


@pytest.mark.parametrize(
    ("build", "count"),
    [
        (Vim, 7_148_008),
        (lambda: VMamba(Variant(), [2, 2, 9, 2]), 22_893_448),
        (lambda: VMamba(replace(vision.GATELESS, expand=2), [2, 2, 5, 2]), 30_705_832),
        (lambda: VMamba(vision.GATELESS, [2, 2, 8, 2]), 30_249_064),
    ],
)
def test_the_released_sizes_are_recognised_from_their_shapes(build, count):
    with torch.device("meta"):
        model = build()
        rebuilt = type(model).shaped_like(model.state_dict())
    assert sum(parameter.numel() for parameter in rebuilt.parameters()) == count and rebuilt.image_size == 224


@pytest.mark.parametrize("name", MODELS)
def test_outputs_and_pixel_gradients_match_float64_and_each_image_alone(name, loaded):
    model, images = loaded(MODELS[name]().state_dict()), torch.rand(3, 3, 16, 16)

    def run(images):
        output = model.run(leaf := images.clone().requires_grad_()).output
        return output, torch.autograd.grad(output[:, 0].sum(), leaf)[0]

    fast, alone = run(images), run(images[1:2])
    model.module.double()
    for found, single, exact in zip(fast, alone, run(images.double()), strict=True):
        assert relative_error(found, exact) < 1e-5 and relative_error(single[0], exact[1]) < 1e-5


def test_vmamba_s_sites_scan_in_their_own_orders(loaded):
    model = loaded(vision.tiny_vmamba().state_dict(), image_size=24)
    images = torch.rand(1, 3, 24, 24).repeat(2, 1, 1, 1)
    images[1, :, 8:12, 16:20] = 0  # patch (2, 4) of 6 x 6; the convolution spreads it over rows 1-3, columns 3-5
    trace = model.run(images, record=av.Record(distance=True)).trace
    first_moved = {site.direction: int((trace[site.name].distance[0] > 1e-6).nonzero()[0]) for site in model.sites[:4]}
    assert first_moved == {"rows": 9, "columns": 19, "rows reversed": 12, "columns reversed": 2}
    assert len(model.sites) == 12


def test_every_way_of_saving_gives_the_same_model(loaded, tmp_path):
    weights, images = vision.tiny_vmamba().state_dict(), torch.rand(1, 3, 16, 16)
    old = {}
    for name, tensor in weights.items():
        name = name.replace("patch_embed.0", "patch_embed.proj").replace("patch_embed.2", "patch_embed.norm")
        name = name.replace(".norm.", ".ln_1.") if ".blocks." in name else name.removeprefix("classifier.")
        old[name.replace(".op.", ".self_attention.")] = tensor[..., None, None] if "in_proj" in name else tensor
    safetensors.torch.save_file(weights, tmp_path / "model.safetensors")
    averaged = {name: tensor * 0 for name, tensor in weights.items()}
    others = [
        loaded({"model_ema": averaged, "model": weights, "args": argparse.Namespace(rate=1), "epoch": 3}),
        loaded(
            {
                "model": "its name",
                "model_state_dict": {f"module._orig_mod.{name}": tensor for name, tensor in weights.items()},
            }
        ),
        loaded({"model": old}),
        av.load(tmp_path / "model.safetensors", image_size=16),
    ]
    expected = loaded(weights).run(images).output
    assert all(torch.equal(model.run(images).output, expected) for model in others)


@pytest.mark.parametrize(
    ("message", "damage"),
    [
        ("lacks the tensor layers.1.mixer.D_b", lambda w: w.pop("layers.1.mixer.D_b")),
        ("lacks the tensor head.weight", lambda w: w.pop("head.weight")),
        ("unexpected tensor layers.0.norm.bias", lambda w: w.update({"layers.0.norm.bias": torch.zeros(16)})),
        ("wrong shape for norm_f.weight", lambda w: w.update({"norm_f.weight": torch.ones(5)})),
        ("NaN or Inf in cls_token", lambda w: w["cls_token"].fill_(torch.nan)),
        ("no square grid", lambda w: w.update(pos_embed=torch.zeros(1, 16, 16))),
        ("20 pixels only", lambda w: w.update(pos_embed=torch.zeros(1, 26, 16))),
        ("fractions.Fraction", lambda w: w.update(extra=fractions.Fraction(1, 2))),
        ("holds no weights", lambda w: w.update(epoch=3)),
        ("not Vim, VMamba or S4", lambda w: w.clear()),
    ],
)
def test_a_wrong_file_is_refused_by_cause(message, damage, loaded):
    weights = vision.tiny_vim().state_dict()
    damage(weights)
    with pytest.raises(av.InputError, match=message):
        loaded(weights)


def test_a_file_of_another_kind_is_refused(tmp_path):
    (tmp_path / "notes.txt").write_text("Not weights.")
    with pytest.raises(av.InputError, match="not a PyTorch or safetensors file"):
        av.load(tmp_path / "notes.txt")
