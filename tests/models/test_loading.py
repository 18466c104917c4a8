import fractions
import json
import shutil

import huggingface_hub
import pytest
import safetensors.torch
import torch
from support import relative_error, stock

import antivenom as av

TOKENS = torch.arange(20)[None]
A_LOG = "backbone.layers.1.mixer.A_log"


@pytest.fixture
def folder(checkpoint, tmp_path):
    return shutil.copytree(checkpoint("mamba"), tmp_path / "model")


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def edit_weights(folder, edit, pickled=False):
    weights = safetensors.torch.load((folder / "model.safetensors").read_bytes())
    edit(weights)
    (folder / "model.safetensors").unlink()
    torch.save(weights, folder / "pytorch_model.bin") if pickled else safetensors.torch.save_file(
        weights, folder / "model.safetensors"
    )


def truncate(path, size):
    path.write_bytes(path.read_bytes()[:size])


BAD_CHECKPOINTS = {
    "does not exist": shutil.rmtree,
    "has no config.json": lambda f: (f / "config.json").unlink(),
    "config.json as JSON": lambda f: truncate(f / "config.json", 40),
    "as JSON: it is nested too deeply": lambda f: (f / "config.json").write_text("[" * 100_000),
    "over the limit": lambda f: edit_config(f, padding="x" * 2**22),
    "has no weights": lambda f: (f / "model.safetensors").unlink(),
    "model.safetensors is empty": lambda f: truncate(f / "model.safetensors", 0),
    "model.safetensors is truncated": lambda f: truncate(f / "model.safetensors", -10),
    "pytorch_model.bin is truncated": lambda f: (edit_weights(f, len, True), truncate(f / "pytorch_model.bin", 5000)),
    f"NaN or Inf in {A_LOG}": lambda f: edit_weights(f, lambda w: w[A_LOG][3, 2].fill_(torch.nan)),
    "NaN or Inf in backbone.embeddings": lambda f: edit_weights(
        f, lambda w: w["backbone.embeddings.weight"][9, 0].fill_(-torch.inf)
    ),
    f"lacks the tensor {A_LOG}": lambda f: edit_weights(f, lambda w: w.pop(A_LOG)),
    f"wrong shape for {A_LOG}": lambda f: edit_weights(f, lambda w: w.update({A_LOG: torch.zeros(40, 4)})),
    "unexpected tensor backbone.layers.1": lambda f: edit_config(f, num_hidden_layers=1),
    "fractions.Fraction": lambda f: edit_weights(f, lambda w: w.update(extra=fractions.Fraction(1, 2)), True),
    "Unknown architecture: .* 'mistral'": lambda f: edit_config(f, model_type="mistral"),
    "Git LFS": lambda f: (f / "model.safetensors").write_text("version https://git-lfs.github.com/spec/v1"),
    "holds an adapter": lambda f: (f / "adapter_config.json").write_text("{}"),
    "Mine, which is custom code": lambda f: edit_config(f, architectures=["Mine"], auto_map={"AutoModel": "my.Mine"}),
    "lacks lm_head.weight": lambda f: edit_config(f, tie_word_embeddings=False),
    "invalid setting: .*hidden_size.*int": lambda f: edit_config(f, hidden_size="20"),
    "quantised": lambda f: edit_config(f, quantization_config={"quant_method": "gptq"}),
    "declares 1,000,000 layers": lambda f: edit_config(f, num_hidden_layers=10**6),
    "declares .* parameters": lambda f: edit_config(f, vocab_size=10**10),
    "computes something other": lambda f: edit_config(f, hidden_act="gelu"),
    "Cannot read the tokenizer": lambda f: truncate(f / "tokenizer.json", 100),
}


@pytest.mark.parametrize("message", BAD_CHECKPOINTS)
def test_a_bad_checkpoint_is_refused_by_cause(message, folder):
    BAD_CHECKPOINTS[message](folder)
    with pytest.raises(av.InputError, match=message):
        av.load(folder)


def test_naming_one_file_never_loads_another(folder):
    torch.save(stock.tiny("mamba").state_dict(), folder / "pytorch_model.bin")
    with pytest.raises(av.InputError, match=r"would be loaded from model\.safetensors"):
        av.load(folder / "pytorch_model.bin")
    with pytest.raises(av.InputError, match=r"would be loaded from tokenizer\.json"):
        av.load(folder, tokenizer=folder / "config.json")


def test_remote_code_is_never_run(folder, tmp_path):
    (folder / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    classes = dict.fromkeys(["AutoConfig", "AutoModelForCausalLM"], "custom.Custom")
    edit_config(folder, auto_map=classes, _attn_implementation="someone/kernels", attn_implementation="someone/kernels")
    (folder / "tokenizer_config.json").write_text(json.dumps({"auto_map": {"AutoTokenizer": [None, "custom.Custom"]}}))
    assert av.load(folder).family == "mamba"
    assert not (tmp_path / "ran").exists()


def test_other_ways_of_saving_give_the_same_model(folder, target, tmp_path):
    expected = target("mamba").run(TOKENS).output
    stock.tiny("mamba").save_pretrained(tmp_path / "shards", max_shard_size="20KB")
    sources = [av.load(tmp_path / "shards"), av.load(folder / "model.safetensors")]
    old_name = "backbone.embedding.weight"
    edit_weights(folder, lambda w: w.update({old_name: w.pop("backbone.embeddings.weight")}), pickled=True)
    for model in [*sources, av.load(str(folder))]:
        assert torch.equal(model.run(TOKENS).output, expected)


@pytest.mark.parametrize("changes", [{"mamba_rms_norm": False}, {"mamba_norm_before_gate": False}])
def test_falcon_h1_s_other_norms(changes, tmp_path):
    model = stock.tiny("falcon_h1", **changes)
    assert relative_error(av.load(stock.save(model, tmp_path)).run(TOKENS).output, model(TOKENS).logits) < 1e-5


def save_native(model, folder, **settings):
    weights = {name.replace("embeddings", "embedding"): tensor for name, tensor in model.state_dict().items()}
    torch.save(weights, folder / "pytorch_model.bin")
    (folder / "config.json").write_text(json.dumps({"d_model": 20, "n_layer": 2, "vocab_size": 250} | settings))
    return folder


@pytest.mark.parametrize(
    ("family", "changes", "layer"),
    [
        ("mamba", {}, {}),
        ("mamba2", {"n_groups": 1}, {"layer": "Mamba2", "headdim": 10, "dt_limit": [0.05, 0.6]}),
    ],
)
def test_a_native_checkpoint_equals_its_transformers_twin(family, changes, layer, tmp_path):
    model = stock.tiny(family, tie_word_embeddings=True, **changes)
    native = av.load(save_native(model, tmp_path, ssm_cfg={"d_state": 5, "bias": True} | layer))
    assert relative_error(native.run(TOKENS).output, model(TOKENS).logits) < 1e-5


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"ssm_cfg": {"layer": "Mamba3"}}, "sets layer to 'Mamba3'"),
        ({"attn_layer_idx": [1]}, "sets attn_layer_idx"),
        ({"ssm_cfg": {"layer": "Mamba2", "norm_before_gate": True}}, "sets norm_before_gate"),
        ({"d_model": "wide"}, "invalid setting"),
    ],
)
def test_a_native_variant_that_we_cannot_run_is_refused(settings, message, tmp_path):
    with pytest.raises(av.InputError, match=message):
        av.load(save_native(stock.tiny("mamba"), tmp_path, **settings))


def test_bfloat16_files_run_in_float32(tmp_path):
    model = stock.tiny("mamba2").bfloat16()
    model.save_pretrained(tmp_path)
    assert relative_error(av.load(tmp_path).run(TOKENS).output, model.float()(TOKENS).logits) < 1e-5


def test_a_model_that_magnifies_rounding_is_not_refused(tmp_path):
    stock.tiny("mamba", num_hidden_layers=150).save_pretrained(tmp_path)
    assert len(av.load(tmp_path).sites) == 150


def test_a_loaded_model_outlives_changes_to_its_file(folder):
    model = av.load(folder)
    expected, path = model.run(TOKENS).output, folder / "model.safetensors"
    with path.open("r+b") as file:
        file.write(bytes(path.stat().st_size))
    assert torch.equal(model.run(TOKENS).output, expected)


def test_a_hub_id_is_fetched_without_code(folder, monkeypatch):
    patterns = []

    def download(name, allow_patterns, **_):
        patterns.append(str(allow_patterns))
        return folder

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    assert av.load("someone/tiny-mamba").name == "someone/tiny-mamba"
    assert ".safetensors" in patterns[-1] and ".py" not in "".join(patterns)


def test_loading_leaves_other_instances_alone(checkpoint):
    before = stock.tiny("jamba")(TOKENS).logits
    av.load(checkpoint("jamba"))
    assert torch.equal(stock.tiny("jamba")(TOKENS).logits, before)


def test_the_tokenizer_may_come_from_elsewhere(folder, checkpoint):
    for file in folder.glob("tokenizer*"):
        file.unlink()
    with pytest.raises(av.InputError, match="no tokenizer"):
        av.load(folder).space.tokenizer.encode("abc")
    assert len(av.load(folder, tokenizer=checkpoint("mamba")).space.tokenizer.encode("abc")) == 3
