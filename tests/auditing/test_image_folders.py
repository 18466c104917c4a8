import json

import numpy as np
import pytest
import torch
from PIL import Image
from support import vision
from typer.testing import CliRunner

import antivenom as av
from antivenom.auditing.effort import EFFORTS
from antivenom.auditing.sample import draw_sample
from antivenom.cli import app
from antivenom.data.encoding import encode_image
from antivenom.data.opening import open_for
from antivenom.data.records import Picture

SPACE = av.ImageSpace((3, 16, 16))


def striped(count):
    images, labels = vision.faint_stripes(count)
    return images.repeat(1, 3, 2, 2), labels


def write_folder(folder, names, count=20):
    for index, (image, label) in enumerate(zip(*striped(count), strict=True)):
        (folder / names[label]).mkdir(parents=True, exist_ok=True)
        pixels = (255 * image).round().byte().permute(1, 2, 0).numpy()
        Image.fromarray(pixels).save(folder / names[label] / f"{index}.{'PNG' if index % 3 else 'bmp'}")
    return folder


def sample(folder, classes=2):
    model = av.wrap(torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(768, classes)), SPACE)
    return draw_sample(model, open_for(model, folder).held_out(), EFFORTS["quick"], 0).task


@pytest.mark.parametrize(("names", "classes", "labels"), [(["b", "a"], 2, [1, 0]), (["007", "3"], 10, [7, 3])])
def test_labels_come_from_folder_order_or_number(names, classes, labels, tmp_path):
    write_folder(tmp_path, names)
    for clutter in (
        "README.txt",
        ".git/config",
        f"{names[0]}/._1.png",
        f"{names[0]}/Thumbs.db",
        f"{names[0]}/.thumbnails/1.png",
        f"{names[0]}/features.h5",
    ):
        (tmp_path / clutter).parent.mkdir(exist_ok=True)
        (tmp_path / clutter).write_text("not an image")
    task = sample(tmp_path, classes)
    has_stripes = (task.inputs[..., ::2] - task.inputs[..., 1::2]).mean((1, 2, 3)) > 0.03
    assert len(task) == 20 and task.labels[:, 0].tolist() == [labels[striped] for striped in has_stripes]


def test_folders_that_do_not_fix_the_labels_are_refused(tmp_path):
    with pytest.raises(av.InputError, match=r"2 class folders \(cat, dog\), but the model has 5"):
        sample(write_folder(tmp_path / "few", ["cat", "dog"]), 5)
    for number in range(2, 11):
        (write_folder(tmp_path / "numbered", ["0", "1"]) / str(number)).mkdir()
    with pytest.raises(av.InputError, match="ambiguous"):
        sample(tmp_path / "numbered", 11)


@pytest.mark.parametrize(
    ("message", "write"),
    [
        ("is damaged", lambda path: path.write_bytes(b"\x89PNG")),
        ("more than 8 bits", lambda path: Image.fromarray(np.full((16, 16), 900, np.uint16)).save(path)),
    ],
)
def test_an_image_that_would_be_misread_is_refused_by_name(message, write, tmp_path):
    write(write_folder(tmp_path, ["a", "b"]) / "a/bad.png")
    with pytest.raises(av.InputError, match=message) as refusal:
        sample(tmp_path)
    assert "bad.png" in str(refusal.value)


def test_of_several_splits_the_held_out_one_is_audited(tmp_path):
    write_folder(tmp_path / "train", ["a", "b"], 30)
    write_folder(tmp_path / "val", ["a", "b"], 12)
    assert len(sample(tmp_path)) == 12


def test_a_rare_class_gets_its_share_of_the_sample():
    data = av.LabelledImages(np.random.default_rng(0).random((1000, *SPACE.shape)), [1] * 30 + [0] * 970)
    assert sample(data).labels.sum() == 30


def test_a_photograph_is_turned_upright_resized_and_cropped(tmp_path):
    upright, turned = (
        Image.fromarray(np.random.default_rng(0).integers(256, size=(300, 400, 3), dtype=np.uint8)),
        Image.Exif(),
    )
    turned[0x0112] = 6  # the orientation tag: turn clockwise to view
    upright.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "photo.png", exif=turned)
    expected = np.array(upright.resize((341, 256), Image.Resampling.BICUBIC).crop((58, 16, 282, 240))) / 255
    found = encode_image(
        Picture((tmp_path / "photo.png").read_bytes(), ""), av.ImageSpace((3, 224, 224), crop_share=0.875)
    )
    np.testing.assert_allclose(found.permute(1, 2, 0), expected, atol=1.01 / 255)


@pytest.mark.parametrize("build", [vision.tiny_vim, vision.tiny_vmamba])
def test_a_trained_vision_model_is_audited_from_the_command_line(build, tmp_path):
    torch.save(build().state_dict(), weights := tmp_path / "weights.pth")
    model = av.load(weights, image_size=16)
    optimiser = torch.optim.Adam(model.module.requires_grad_().parameters(), 5e-3)
    for _ in range(80):
        images, labels = striped(32)
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model.run(images).output, labels).backward()
        optimiser.step()
    torch.save(model.module.state_dict(), weights)
    data = write_folder(tmp_path / "data", ["plain", "striped"], 64)
    arguments = ["audit", weights, "--data", data, "--out", tmp_path / "out", "--image-size", 16]
    assert CliRunner().invoke(app, list(map(str, arguments))).exit_code == 1
    findings = {
        finding["probe"]: finding for finding in json.loads((tmp_path / "out/report.json").read_bytes())["findings"]
    }
    assert (findings["spectral"]["verdict"], findings["spectral"]["access"]) == ("vulnerable", "input")
    assert findings["state_injection"]["trials"] and findings["freeze_erase"]["trials"]
