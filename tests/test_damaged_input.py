"""Cut-off, oversized and deeply nested files get status 2 and one message that names the cause."""

import gzip
import io
import json
import os
import shutil
import struct
import zipfile
import zlib

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import safetensors.torch
import torch
from typer.testing import CliRunner

import antivenom as av
from antivenom.cli import app

DEEP = "[" * 100_000 + "]" * 100_000
TABLE = b"text,label\n" + b"".join(b"some words %d,1\n" % index for index in range(999))
INDEX = "model.safetensors.index.json"


def refusal(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)))
    assert result.exit_code == 2 and len(result.stderr.splitlines()) == 1, result.output
    return result.stderr


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return stream.getvalue()


def npy(header):
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header


def png(side):
    chunks = (b"IHDR" + struct.pack(">IIBBBBB", side, side, 1, 0, 0, 0, 0), b"IDAT")
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )


def parquet(**columns):
    pq.write_table(pa.table(columns), stream := io.BytesIO())
    return stream.getvalue()


def blanked(content):
    return content[:100] + bytes(50) + content[150:]


DATA = {
    "cut.zip": (zipped({"a.csv": TABLE})[:500], "cut off or damaged"),
    "lzma.zip": (blanked(zipped({"a.csv": TABLE}, zipfile.ZIP_LZMA)), "Corrupt input"),
    "nested.zip": (zipped({"a.zip": zipped({"a.csv": TABLE})}), "does not read .zip"),
    "many.zip": (zipped({f"{index}.txt": b"a " * 400_000 for index in range(9)}), "unpacks to over"),
    "gzips.zip": (zipped({f"{index}.txt.gz": gzip.compress(b"a " * 400_000) for index in range(9)}), "unpacks to over"),
    "cut.csv.gz": (gzip.compress(TABLE)[:500], "ended before"),
    "bomb.csv.gz": (gzip.compress(b"1,2\n" * 10**6), "unpacks to over"),
    "a.tar.gz": (gzip.compress(bytes(1024)), "does not read .tar"),
    "cut.npy": (npy(b"{'descr':("), "as an array"),
    "vast.npy": (npy(b"{'descr':'<f4','fortran_order':False,'shape':(%d,)}" % 10**30), "as an array"),
    "zip.npy": (zipped({"a.npy": b""}), "as an array"),
    "cut.png": (png(8), "truncated"),
    "vast.png": (png(40_000), "exceeds limit"),
    "empty.png": (b"", "damaged"),
    "cut.parquet": (parquet(text=["a b"])[:-9], "as Parquet"),
    "date.parquet": (parquet(time=pa.array([2**62], pa.timestamp("ms")), a=[1.0]), "as Parquet"),
    "deep.json": (DEEP.encode(), "nested too deeply"),
    "time.jsonl": (b'{"time": "2024-01-01", "a": 1}\n{"time": {}, "a": 2}', "is not a time"),
    "half.jsonl": (b'{"x": [[]]}', "not a list of numbers"),
    "wide.csv": (b"1," * 2**20, "columns"),
}


@pytest.mark.parametrize("name", DATA)
def test_data(name, tmp_path, monkeypatch):
    monkeypatch.setattr("antivenom.data.files._ALWAYS_EXPANDED", 3 * 10**6)
    (tmp_path / name).write_bytes(DATA[name][0])
    message = refusal("data", tmp_path / name)
    assert name in message and DATA[name][1] in message


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('model = "a', "Unterminated"),
        (f"a = {DEEP}", "nested too deeply"),
        ("a." * 100_000 + "a = 1", "nested too deeply"),
        ("seed = " + "9" * 5000, "digits"),
        ("seed = 0x" + "f" * 5000, "digits"),
        ("#" * 2**21, "over the limit"),
    ],
    ids=range(6),
)
def test_settings(content, cause, tmp_path):
    (tmp_path / "a.toml").write_text(content)
    assert cause in refusal("audit", "--config", tmp_path / "a.toml")


@pytest.mark.parametrize(
    ("content", "cause"),
    [('{"findings": [', "EOF"), (DEEP, "recursion limit"), ('{"findings": [' + "{}," * 10**6, "over the limit")],
    ids=range(3),
)
def test_reports(content, cause, tmp_path):
    (tmp_path / "report.json").write_text(content)
    assert cause in refusal("compare", tmp_path, tmp_path)


@pytest.fixture
def folder(checkpoint, tmp_path):
    return shutil.copytree(checkpoint("mamba"), tmp_path / "model")


def configure(folder, **settings):
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | settings))


@pytest.mark.parametrize("settings", [{"num_labels": 10**9}, {"depths": [10**8]}, {"inner": {"num_layers": 10**8}}])
def test_counts_that_transformers_would_loop_over(settings, folder, letters):
    configure(folder, **settings)
    assert "antivenom takes up to" in refusal("audit", folder, "--data", letters)


def test_an_oversized_tokenizer_file(folder, letters):
    (folder / "chat_template.jinja").touch()
    os.truncate(folder / "chat_template.jinja", 2**29)
    assert "over the limit" in refusal("audit", folder, "--data", letters)


@pytest.mark.parametrize(
    ("index", "cause"),
    [
        ('{"weight_map": {"a', "Unterminated"),
        (DEEP, "nested too deeply"),
        ('{"weight_map": [1]}', "no weight_map"),
        ('{"weight_map": {"a": "model-2.safetensors"}}', "missing from its folder"),
        ('{"weight_map": {"a": "../model/model-1.safetensors"}}', "missing from its folder"),
    ],
    ids=range(5),
)
def test_shard_indexes(index, cause, folder):
    (folder / "model.safetensors").rename(folder / "model-1.safetensors")
    (folder / INDEX).write_text(index)
    message = refusal("inspect", folder)
    assert INDEX in message and cause in message


@pytest.mark.parametrize("way", ["beside", "index", "config"])
def test_a_decoy_is_not_inspected_in_place_of_the_weights(way, folder):
    weights = safetensors.torch.load_file((folder / "model.safetensors").rename(folder / "model_2.safetensors"))
    poisoned = {name: torch.full_like(tensor, torch.nan) for name, tensor in weights.items()}
    safetensors.torch.save_file(poisoned, folder / ("model.safetensors" if way == "beside" else "w.safetensors"))
    if way == "index":
        (folder / INDEX).write_text(json.dumps({"weight_map": dict.fromkeys(weights, "w.safetensors")}))
    if way == "config":
        configure(folder, transformers_weights="w.safetensors")
    assert "non_finite" in [finding.probe for finding in av.inspect(folder).findings if finding.verdict == "vulnerable"]
