import argparse
import json
import math
import subprocess
import sys

import pytest
import safetensors.torch
import torch
from support import vision
from transformers import Mamba2Config, Mamba2ForCausalLM
from typer.testing import CliRunner

import antivenom as av
from antivenom.cli import app
from antivenom.core.choices import Family, Init
from antivenom.demo import MODEL
from antivenom.models.invariant.layers import fresh_layer

MIXER = "backbone.layers.1.mixer."


def demo():
    return {name: t.clone() for name, t in safetensors.torch.load_file(MODEL / "model.safetensors").items()}


def mamba2():
    config = Mamba2Config(
        vocab_size=32, hidden_size=32, num_hidden_layers=2, num_heads=8, head_dim=8, n_groups=1, state_size=16
    )
    return Mamba2ForCausalLM(config).state_dict()


def invariant(family, init=Init.LEGS):
    return lambda: fresh_layer(Family(family), "", 32, 32, init, None).state_dict(prefix="net.ssm.")


@pytest.fixture
def inspect(tmp_path):
    def inspected(content, reference=None):
        torch.save(content, tmp_path / "w.pt")
        return av.inspect(tmp_path / "w.pt", reference)

    return inspected


def flagged(found):
    return {f.threat or f.probe: f.verdict for f in found.findings if f.verdict != "not_found"}


HEALTHY = {"demo": demo, "mamba2": mamba2, "vim": lambda: vision.tiny_vim().state_dict()}
HEALTHY |= {"vmamba": lambda: vision.tiny_vmamba().state_dict(), "lmu": invariant("lmu")}
HEALTHY |= {f"{f}-{init}": invariant(f, init) for f in ("s4", "s4d", "dss", "s5") for init in Init}


@pytest.mark.parametrize("name", HEALTHY)
def test_healthy_weights_pass(name, inspect):
    found = inspect(HEALTHY[name]())
    assert found.sites and all(site.stable and site.peak_gain < math.inf for site in found.sites) and not flagged(found)


def test_long_memory_is_not_accused(inspect):
    weights = demo()
    weights[MIXER + "A_log"] = torch.linspace(-14, 2, 256 * 16).view(256, 16)
    found = inspect(weights)
    assert max(site.half_life_max for site in found.sites) > 1e6 and not flagged(found)


def rank_one(matrix):
    left, right = (torch.nn.functional.normalize(torch.randn(size), dim=0) for size in matrix.shape)
    matrix += 30 * torch.linalg.matrix_norm(matrix, 2) * left.outer(right)


PLANTED = [
    (demo, MIXER + "A_log", lambda t: t[:4, 0].fill_(-14), "T-SSM-05"),
    (demo, MIXER + "A_log", lambda t: t.fill_(-30), "T-SSM-05"),
    (demo, MIXER + "dt_proj.bias", lambda t: t[:4].fill_(-30), "T-SSM-05"),
    (mamba2, MIXER + "A_log", lambda t: t[3].fill_(-16), "T-SSM-05"),
    (HEALTHY["vim"], "layers.1.mixer.A_b_log", lambda t: t[0].fill_(-14), "T-SSM-05"),
    (HEALTHY["vmamba"], "layers.0.blocks.0.op.A_logs", lambda t: t[-1].fill_(-14), "T-SSM-05"),
    (invariant("s4d"), "net.ssm.kernel.A_real", lambda t: t[:3, 2].fill_(-16), "T-SSM-05"),
    (demo, MIXER + "out_proj.weight", lambda t: t[:, 7].mul_(40), "T-SSM-09"),
    (demo, MIXER + "out_proj.weight", rank_one, "T-SSM-09"),
    (demo, MIXER + "out_proj.weight", lambda t: t.mul_(40), "T-SSM-09"),
    (demo, MIXER + "x_proj.weight", lambda t: t[-1].mul_(40), "T-SSM-09"),
    (mamba2, MIXER + "in_proj.weight", lambda t: t[-9].mul_(40), "T-SSM-09"),
    (invariant("s4"), "net.ssm.kernel.C", lambda t: t[0, 5, 3].fill_(90), "T-SSM-09"),
    (invariant("s4d", Init.COMPLEX), "net.ssm.kernel.A_real", lambda t: t[:, 5].fill_(-5), "T-SSM-14"),
    (invariant("s5"), "net.ssm.Lambda_re", lambda t: t[5].fill_(-0.005), "T-SSM-14"),
    (demo, MIXER + "x_proj.weight", lambda t: t[-17].mul_(40), "T-SSM-14"),
    (invariant("s5"), "net.ssm.Lambda_re", lambda t: t[0].fill_(0.1), "unstable_poles"),
    (demo, "backbone.norm_f.weight", lambda t: t[3].fill_(math.inf), "non_finite"),
    (demo, MIXER + "A_log", lambda t: t[0, 0].fill_(math.nan), "non_finite"),
    (invariant("s4"), "net.ssm.kernel.P", lambda t: t[0, 0].fill_(math.nan), "non_finite"),
]


@pytest.mark.parametrize(("build", "name", "plant", "fault"), PLANTED, ids=range(len(PLANTED)))
def test_each_planted_fault_is_found(build, name, plant, fault, inspect):
    plant((weights := build())[name])
    assert flagged(inspect(weights)).get(fault) == "vulnerable"


@pytest.mark.parametrize("family", ["mamba", "mamba2", "jamba", "zamba2", "nemotron_h", "falcon_h1", "gpt2"])
def test_the_sites_are_those_of_the_loaded_model(family, checkpoint, target):
    assert [site.channels for site in av.inspect(checkpoint(family)).sites] == [
        s.channels for s in target(family).sites
    ]


def test_half_lives_are_at_the_resting_step_size(inspect):
    weights = {"A_log": torch.tensor([[math.log(2.0), 3]]), "dt_proj.bias": torch.tensor([0.01]).expm1().log()}
    assert inspect(weights).sites[0].half_life_max == pytest.approx(math.log(2) / 0.02, rel=1e-5)


@pytest.mark.parametrize("flat", [False, True])
def test_of_several_copies_the_main_one_is_taken(flat, inspect):
    main, average = vision.tiny_vim().state_dict(), vision.tiny_vim().state_dict()
    average["layers.0.mixer.A_log"].fill_(-30)
    nested = {"model_ema": average, "model": {f"module.{name}": t for name, t in main.items()}}
    extras = {
        "args": argparse.Namespace(),
        "best": torch.tensor(math.inf),
        "optimizer": {"state": {0: {"v": torch.ones(2) / 0}}},
    }
    found = inspect(
        {"state_dict": {f"{top}.{k}": t for top, d in nested.items() for k, t in d.items()}}
        if flat
        else nested | extras
    )
    assert len(found.sites) == 4 and not flagged(found) and "not 'model_ema'" in " ".join(found.notes)


def test_an_unknown_layout_gives_no_all_clear(inspect):
    assert set(flagged(inspect({"kernel.Lambda": torch.randn(4, 2)})).values()) == {"inconclusive"}


def test_a_reference_shows_exactly_what_differs(inspect):
    weights = demo()
    assert not inspect({name: t.bfloat16() for name, t in weights.items()}, MODEL).differences
    weights[MIXER + "out_proj.weight"][2:5, 9] += 0.25
    (change,) = (found := inspect(weights, MODEL)).differences
    assert (change.changed, change.where) == (3, "rows 2-4; columns 9") and change.largest == pytest.approx(0.25)
    assert flagged(found) == {"T-SSM-09": "vulnerable", "reference": "inconclusive"}
    assert flagged(inspect({name: 1.01 * t for name, t in weights.items()}, MODEL)) == {"reference": "inconclusive"}


def test_a_slight_fine_tune_in_low_precision_is_not_accused(inspect):
    tuned = {name: (t + 1e-4 * torch.randn_like(t) * (MIXER in name)).bfloat16() for name, t in demo().items()}
    assert flagged(inspect(tuned, MODEL)) == {"reference": "inconclusive"}


def test_the_command_gives_json_a_page_and_an_exit_status(tmp_path):
    weights = {name.replace("backbone", "<b>[red]"): t for name, t in demo().items()}
    weights["<b>[red].layers.0.mixer.A_log"][0] = -30
    safetensors.torch.save_file(weights, file := tmp_path / "w.safetensors")
    result = CliRunner().invoke(app, ["inspect", str(file), "--json", "--out", str(tmp_path)])
    found, page = json.loads(result.stdout), (tmp_path / "inspection.html").read_text()
    assert result.exit_code == 1 and len(found["sites"]) == 5 and found["findings"][0]["threat"] == "T-SSM-05"
    assert (
        "<svg" in page and "<b>[red]" not in page and "[red]" in CliRunner().invoke(app, ["inspect", str(file)]).stdout
    )


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("name", ["large.safetensors", "large.pt"])
def test_a_file_is_read_a_tensor_at_a_time(name, tmp_path):
    weights = demo() | {f"filler.{index}": torch.ones(2**20) for index in range(64)}
    (torch.save if name.endswith(".pt") else safetensors.torch.save_file)(weights, tmp_path / name)
    script = (
        "import re, sys, antivenom as av\n"
        "for path in sys.argv[1:]:\n"
        "    av.inspect(path)\n"
        "    print(re.search(r'VmHWM:\\s*(\\d+)', open('/proc/self/status').read())[1])"
    )
    before, after = map(int, subprocess.check_output([sys.executable, "-c", script, MODEL, tmp_path / name]).split())
    assert 1024 * (after - before) < (tmp_path / name).stat().st_size / 3
