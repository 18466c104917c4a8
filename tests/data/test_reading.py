import gzip
import io
import json
import tracemalloc
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from typer.testing import CliRunner

import antivenom as av
from antivenom.cli import app
from antivenom.data.dataset import open_dataset
from antivenom.data.formats.cells import Numbers
from antivenom.data.records import Record
from antivenom.data.sampling import class_by_class

nan = np.nan


@pytest.fixture
def write(tmp_path):
    def written(name, content):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return written


def read(path, **options):
    dataset = open_dataset(av.Data(path, **options))
    return dataset.kind, [(record.value, record.label) for record in dataset.records()]


def only_series(path, **options):
    kind, [(series, _)] = read(path, **options)
    assert kind == "series"
    return series


DNA = [("ACGTACGTAC", "1"), ("GGGTTTAAAC", "0")]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "sequence,label\nACGTACGTAC,1\nGGGTTTAAAC,0\n"),
        ("a.CSV", "\ufeffPromoters;\r\n;\r\n Label ;SEQUENCE\r\n1.0;acgtacgtac\r\n\r\n0;GGGUUUAAAC\r\n;\r\n"),
        ("a.tsv", "ACGTACGTAC\t1\nGGGTTTAAAC\t0"),
        ("a.csv", ',name,dna,class\n0,x,"ACGTACGTAC",1\n1,y,GGGTTTAAAC,0\n'),
        ("a.jsonl", '{"seq": "ACGTACGTAC", "label": 1}\n\n{"label": 0, "seq": "GGGTTTAAAC"}\n'),
        ("a.json", '[{"seq": "ACGTACGTAC", "label": 1},\n{"seq": "GGGTTTAAAC", "label": 0}]'),
        ("a.csv.gz", gzip.compress(b"sequence,label\nACGTACGTAC,1\nGGGTTTAAAC,0\n", mtime=0)),
    ],
    ids=range(7),
)
def test_labelled_dna_is_the_same_however_it_was_saved(name, content, write):
    assert read(write(name, content)) == ("dna", DNA)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.fasta", "\n>one first\nACGTA\ncgtac\n>two\nGGGTTTAAAC\n"),
        ("a.txt", ">one\r\nACGTACGTAC\r\n>two\r\nGGGTTTAAAC\r\n"),
        ("a.fq", "@one\nACGTACGTAC\n+\n@IIIIIIIII\n@two\nGGGTTTAAAC\n+\nIIIIIIIIII\n"),
    ],
)
def test_fasta_and_fastq_take_labels_by_id(name, content, write):
    assert read(write(name, content), labels=write("l.csv", "id,label\ntwo,0\none,1\n")) == ("dna", DNA)


@pytest.mark.parametrize(
    "content",
    [
        "time,HR,Temp\n2024-01-12,70,36.5\n2024-01-13,,37\n2024-01-15,72,38.25\n2024-01-16,1073,NA\n",
        "Ward 4\n\nDate;HR;Temp\n12.01.2024;70;36,5\n13.01.2024;;37\n15.01.2024;72;38,25\n16.01.2024;1.073;n/a\n",
        'Date,HR,Temp\n1/16/2024,"1,073",\n1/15/2024,72,38.25\n1/13/2024,,37\n1/12/2024,70,36.5\n',
        "when\tHR\tTemp\n12/01/24\t70\t36.5\n13/01/24\t?\t37\n15/01/24\t72\t38.25\n16/01/24\t1073\t\n",
        "date,HR,Temp\n12 Jan 2024,70,36.5\n13 Jan 2024,,37\n15 Jan 2024,72,38.25\n16 Jan 2024,1073,\n",
        "t,variable,value\n0,HR,70\n0,Temp,36.5\n1,temp,37\n3,HR,71\n3,HR,73\n3,Temp,38.25\n4,HR,1073\n",
    ],
    ids=range(6),
)
def test_a_series_keeps_its_gaps_however_it_was_typed(content, write):
    series = only_series(write("vitals.csv", content))
    assert series.channels == ("HR", "Temp")
    np.testing.assert_array_equal(series.values, [[70, 36.5], [nan, 37], [nan, nan], [72, 38.25], [1073, nan]])


def test_interleaved_ids_are_separate_series(write):
    _, found = read(write("a.csv", "id,time,x,label\na,1,1,no\nb,1,5,yes\na,0,0,no\nb,2,6,yes\n"))
    assert [(series.values.ravel().tolist(), label) for series, label in found] == [([0, 1], "no"), ([5, 6], "yes")]


def test_step_and_missing(write):
    path = write("a.csv", "Time,x\n00:10,1\n00:40,3\n01:20,-1\n03:15,7\n")
    np.testing.assert_array_equal(only_series(path, step="1h", missing=-1).values.ravel(), [2, nan, nan, 7])


def test_ucr_and_numpy_agree(write, tmp_path):
    grid, labels = np.random.default_rng(0).normal(size=(6, 20)).round(3), [1, -1] * 3
    rows = [(label, list(map(str, row))) for label, row in zip(labels, grid, strict=True)]
    np.savez(tmp_path / "a.npz", X=grid, y=labels)
    for path in (
        write("a.tsv", "".join(f"{label}\t" + "\t".join(row) + "\n" for label, row in rows)),
        write("a.txt", "".join(f"  {label:e}  {' '.join(row)}\n" for label, row in rows)),
        write("a.ts", "# c\n@classLabel true 1 -1\n@data\n" + "".join(f"{','.join(r)}:{c}\n" for c, r in rows)),
        tmp_path / "a.npz",
    ):
        kind, found = read(path)
        assert kind == "series" and [int(label) for _, label in found] == labels
        np.testing.assert_array_equal([series.values[:, 0] for series, _ in found], grid)


def test_a_wfdb_record_is_read_in_physical_units(tmp_path):
    import wfdb

    signal = np.sin(np.arange(200) / 9).reshape(100, 2)
    wfdb.write_signals(
        tmp_path / "r", signal, fs=250, kind="physical", formats="16", channel_names=["I", "II"], units=["mV"] * 2
    )
    for path in (tmp_path, tmp_path / "r", tmp_path / "r.dat"):
        series = only_series(path)
        assert series.channels == ("I", "II")
        np.testing.assert_allclose(series.values, signal, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("events", "5 22 5 \n11 9\n"),
        ("a.csv", 'BlockId,Features\nb1,"[5, 22, 5]"\nb2,"[11, 9]"\n'),
        ("a.jsonl", '{"events": [5, 22, 5]}\n{"events": [11, 9]}\n'),
        ("a.csv", "session,event\na,5\nb,11\na,22\na,5\nb,9\n"),
    ],
)
def test_event_sequences(name, content, write):
    assert read(write(name, content)) == ("events", [("5 22 5", None), ("11 9", None)])


def test_a_logs_label_is_not_part_of_its_event(write):
    log = write("a.log", "- 1117838570 R02 fan 3 ok\nFATAL 1117838571 R07 fan 12 ok\n")
    assert read(log) == ("events", [("*_fan_*_ok", "normal"), ("*_fan_*_ok", "alert")])
    assert read(log, kind="text")[1] == [(log.read_text(), None)]


def test_prose_with_commas_is_text(write):
    assert read(write("a.txt", "Well, it rained.\nThen, in 1850, it stopped.\nStill, we left.\n"))[0] == "text"


def png(shade):
    Image.new("RGB", (5, 4), (shade, 0, 0)).save(content := io.BytesIO(), "PNG")
    return content.getvalue()


def test_images_from_parquet_a_zip_and_a_label_file(write, tmp_path):
    images = [{"bytes": png(shade), "path": None} for shade in (1, 2, 3)]
    pq.write_table(pa.table({"img": images, "label": [0, 1, 1]}), tmp_path / "a.parquet")
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name in ("pets/0/a.png", "pets/1/b.png", "pets/1/c.PNG", "__MACOSX/pets/0/._a.png"):
            archive.writestr(name, png(1))
    for name in "abc":
        write(f"flat/{name}.png", png(1))
    assert av.describe(tmp_path / "flat").unlabelled == 3
    write("flat/labels.csv", "file,label\nc.png,1\na.png,0\nb,1\n")
    for name in ("a.parquet", "a.zip", "flat"):
        found = av.describe(tmp_path / name)
        assert (found.kind, found.items, found.labels) == ("images", 3, {"0": 1, "1": 2})


def test_what_is_passed_over_is_said(write, tmp_path):
    write("d/a.csv", "text,label\nsome words,1\n,0\n")
    write("d/cache.bin", b"\0\1")
    notes = " ".join(av.describe(tmp_path / "d").notes)
    assert "cache.bin" in notes and "nothing in 'text', skipped: 1" in notes


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "date,x\n01/02/2024,1\n01/03/2024,2\n", "--dates"),
        ("a.csv", 't,x\n0,"1,234"\n1,"2,345"\n', "line 2, column 'x'.*1,234"),
        ("a.csv", "t,x\n0,1\n1,2\n2,high\n", "line 4.*--missing"),
        ("a.csv", "t,x\n0,1\n1,2\n2,inf\n", "line 4"),
        ("a.csv", "t,x\n0,1\n1,2\n2\n3,4\n", "line 4, has 1 cells"),
        ("a.csv", 'text,label\n"never closed,1\nnext,0\n', "Quote such cells"),
        ("a.csv", "question,answer\nwho is it,it is I\n", "--column"),
        ("a.csv", "text,label\n", "no rows"),
        ("a.jsonl", '{"text": "a"}\n{"text": \n', "line 2, is not JSON"),
        ("a.jsonl", "[" * 100_000, "not JSON"),
        ("a.fasta", ">p\nMKLVFFAEDQ\n", "not a nucleotide"),
        ("a.fastq", "@r\nACGTACGT\n+\nIII\n", "not valid FASTQ"),
        ("a.parquet", "PAR1", "as Parquet"),
        ("a.npy", "\x93NUMPY", "array of numbers"),
        ("a.zip", "PK", "archive"),
        ("a.txt.gz", gzip.compress(b"text " * 99, mtime=0)[:20], "Cannot read"),
        ("a.xlsx", "PK", "Save it as CSV"),
    ],
    ids=range(17),
)
def test_what_would_be_misread_is_refused_by_cause(name, content, message, write):
    with pytest.raises(av.InputError, match=message):
        av.describe(write(name, content))


def test_a_decompression_bomb_is_refused(write, monkeypatch):
    monkeypatch.setattr("antivenom.data.files._ALWAYS_EXPANDED", 10**5)
    with pytest.raises(av.InputError, match="unpacks to over"):
        av.describe(write("a.txt.gz", gzip.compress(b"word " * 10**6)))


@given(st.floats(-1e9, 1e9), st.sampled_from([("", "."), (",", "."), (".", ","), (" ", ","), ("", ",")]))
def test_numbers_survive_any_locale(value, marks):
    cell = f"{value:,.2f}".translate({ord(","): marks[0], ord("."): marks[1]})
    assert Numbers([cell]).read([cell], str)[0] == pytest.approx(value, abs=0.006)


def test_a_large_table_is_streamed(write):
    path = write("a.csv", "text,label\n" + "".join(f"{'some words ' * 40}{i},{i % 2}\n" for i in range(20_000)))
    tracemalloc.start()
    sample, _ = class_by_class(open_dataset(av.Data(path)).examples(), 64, 0)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < path.stat().st_size / 4 and sum(record.label == "1" for record in sample) == 32


def test_a_sample_does_not_depend_on_the_order_of_the_data():
    records = [Record(str(i % 700), str(i % 7 == 0)) for i in range(2000)]
    assert class_by_class(records, 20, 3) == class_by_class(records[::-1], 20, 3)


def test_the_command_shows_hostile_text_as_text(write):
    path = write("a.csv", "text,label\n[red]hello \x1b[2J there,[/b]\n")
    shown, as_json = (CliRunner().invoke(app, ["data", str(path), *more]).stdout for more in ([], ["--json"]))
    assert "[red]hello" in shown and "\x1b" not in shown + as_json
    assert (json.loads(as_json)["kind"], json.loads(as_json)["items"]) == ("text", 1)


@pytest.mark.parametrize(
    ("name", "kind", "items", "labels"),
    [
        ("cifar10", "images", 60_000, {"3": 6000}),
        ("imagenet-sample", "images", 200, {"5": 1}),
        ("wikitext2", "text", 3, {}),
        ("contracts", "text", 47, {}),
        ("genomics/prom_300_tata/train.csv", "dna", 4904, {"1": 2444}),
        ("genomics/prom_300_all", "dna", 11_840, {"1": 5926}),
        ("clinical/physionet2012", "series", 4000, {"1": 554}),
        ("clinical/mitdb", "series", 1, {}),
        ("clinical/ECG200", "series", 200, {"-1": 67}),
        ("clinical/ECG5000", "series", 500, {"5": 2}),
        ("logs/BGL", "events", 2000, {"alert": 143}),
        ("logs/BGL/BGL_2k.log_structured.csv", "events", 2000, {"alert": 143}),
        ("logs/Thunderbird", "events", 2000, {"normal": 2000}),
        ("logs/HDFS", "events", 2000, {}),
        ("logs/hdfs-sequences", "events", 35_693, {"1": 7000}),
    ],
)
def test_public_data_loads_as_it_is(name, kind, items, labels, real_data):
    found = av.describe(real_data / name)
    assert (found.kind, found.items) == (kind, items) and labels.items() <= found.labels.items()
