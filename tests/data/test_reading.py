import csv
import gzip
import io
import json
import tracemalloc
import zipfile
from datetime import UTC, datetime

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
from antivenom.core.choices import DateOrder
from antivenom.data.dataset import open_dataset
from antivenom.data.formats.cells import Numbers, seconds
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
        ("a.csv", "\n" * 300 + "sequence,label\nACGTACGTAC,1\nGGGTTTAAAC,0\n"),
    ],
    ids=range(8),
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
        ("a.csv", "t,ticker,close\n0,A,1\n0,B,100\n1,A,2\n1,B,101\n", "--id-column"),
        ("a.csv", "t,x,x\n0,1,5\n1,2,6\n", "two columns named 'x'"),
        ("a.csv", "sequence,label\n,1\n,0\n", "--column"),
        ("a.ts", "@data\n?,?,?\n", "only gaps"),
        ("a.jsonl", '{"messages": [{"content": "hi"}], "source": "the web"}\n', "--column"),
        ("a.jsonl", '{"text": "a b"}\n' * 60 + '{"text": {"a": 1}}\n', "line 61.*not text"),
    ],
    ids=range(23),
)
def test_what_would_be_misread_is_refused_by_cause(name, content, message, write):
    with pytest.raises(av.InputError, match=message):
        av.describe(write(name, content))


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.md", "# Results\n\n| name | time |\n|---|---|\n| a | 1 |\n| b | 2 |\n"),
        ("a.py", "x = 1, 2\ny = 3, 4\n"),
        ("a.txt", "Time, he said, is short.\nWell, it rained, a lot.\n"),
        ("a.txt", "It began in May, 1850\nIt ended in June, 1851\n"),
        ("a.txt", "the cat\nthe dog\nsee it\n12 13\n"),
        ("a.txt", "[00:00:01] Hello, everyone.\n[00:00:05] Shall we start?\n"),
    ],
    ids=range(6),
)
def test_documents_are_not_taken_for_tables_or_logs(name, content, write):
    assert read(write(name, content)) == ("text", [(content, None)])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", "great film,pos\nawful,neg\nTime,pos\nno,neg\n"),
        ("a.tsv", "pos\tgreat film\nneg\tawful\npos\tTime\nneg\tno\n"),
        ("a.csv", "review,sentiment\ngreat film,pos\nawful,neg\nTime,\uff30os\nno,neg\n"),
    ],
    ids=range(3),
)
def test_labelled_text_keeps_its_first_row(name, content, write):
    assert read(write(name, content))[1] == [("great film", "pos"), ("awful", "neg"), ("Time", "pos"), ("no", "neg")]


def test_a_guessed_header_is_said(write):
    assert "first row" in av.describe(write("a.csv", "tweet\nhello there\nnice day\n")).notes[0]


def test_stray_quotation_marks_in_a_tsv_stay_in_their_row(write):
    texts = ['"Great" film', '"never closed', "plain", 'closed here"', 'so "bad']
    raw = write("a.tsv", "text\tlabel\n" + "".join(f"{text}\t1\n" for text in texts))
    assert [text for text, _ in read(raw)[1]] == texts


@pytest.mark.parametrize("separator", ["\t", ","])
@pytest.mark.parametrize("order", [1, -1])
def test_quoted_cells_are_read_as_written(separator, order, write):
    texts = ['say "hi" now', "two\nlines", "a\ttab, a comma", '"odd\n\nend', "plain words"]
    rows = [["text", "label"], *([text, "1"] for text in texts)]
    csv.writer(content := io.StringIO(), delimiter=separator).writerows(row[::order] for row in rows)
    assert [text for text, _ in read(write("a.csv", content.getvalue()))[1]] == texts


def test_one_column_keeps_its_commas(write):
    assert read(write("a.csv", "text\nwell, it is\nso, then\n"))[1] == [("well, it is", None), ("so, then", None)]
    assert read(write("b.csv", "Sequence\n5 22 5\n11 9 9\n"))[0] == "events"
    assert only_series(write("c.csv", "x\n1,5\n2,25\n")).values.tolist() == [[1.5], [2.25]]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("2024-01-01,,\n2024-01-02,3,4\n2024-01-03,6,7\n", [[[nan, nan], [3, 4], [6, 7]]]),
        ("2024-01-01,NA\n2024-01-02,3\n2024-01-03,6\n", [[[nan], [3], [6]]]),
        ("unique_id,ds,y\na,1,10\na,2,12\nb,1,3\n", [[[10], [12]], [[3]]]),
        ("t,x,y\n0,1,2.5\n1,2,3.5\n", [[[1, 2.5], [2, 3.5]]]),
        ("country,2019,2020,2021\nFR,1,2,3\nDE,4,5,6\n", [[[1], [2], [3]], [[4], [5], [6]]]),
        ("shop,2024-01-01,2024-01-02,2024-01-03\nA,1,2,3\n", [[[1], [2], [3]]]),
        ("year,month,temp\n2020,1,5\n2020,2,6\n2021,1,7\n", [[[5], [6], [7]]]),
        ("id,date,x\n1,2024-01-01,5\n2,2024-01-02,6\n", [[[5], [6]]]),
        ("id,t,x\n1.1,0,1\n1.10,0,5\n", [[[1]], [[5]]]),
    ],
    ids=range(9),
)
def test_common_layouts_of_series(content, expected, write):
    kind, found = read(write("a.csv", content))
    assert kind == "series"
    np.testing.assert_equal([series.values.tolist() for series, _ in found], expected)


def test_a_channel_has_one_spelling_in_all_series(write):
    assert list(av.describe(write("a.csv", "id,t,variable,value\na,0,HR,1\nb,0,hr,2\n")).channels) == ["HR"]


def test_rows_of_any_length_are_whole(write):
    _, found = read(write("a.tsv", "".join(f"{label}" + "\t0.123456789" * 8000 + "\n" for label in (1, 2))))
    assert [(len(series.values), label) for series, label in found] == [(8000, "1"), (8000, "2")]


@pytest.mark.parametrize(
    ("content", "kind", "first"),
    [
        ('{"start": "2024-01-01", "target": [1.5, 2]}\n', "series", "0: 1.5 2"),
        ("[1, 2, 3]\n[4, 5]\n", "events", "1 2 3"),
        ('{"text": "a b", "source": "x y"}\n{"text": 5, "source": "x y"}\n', "text", "a b"),
        ('{"text": "a \\ud83d b", "label": "1e+00"}\n', "text", "[1] a ? b"),
    ],
    ids=range(4),
)
def test_json_lines(content, kind, first, write):
    found = av.describe(write("a.jsonl", content))
    assert (found.kind, found.preview[0]) == (kind, first) and found.model_dump_json()


@pytest.mark.parametrize(
    "option",
    [{"step": "1h"}, {"columns": "x"}, {"label_column": "x"}, {"id_column": "x"}, {"missing": -1}, {"rows": "steps"}],
)
def test_an_option_that_would_do_nothing_is_refused(option, write):
    with pytest.raises(av.InputError, match="does not apply"):
        av.describe(av.Data(write("a.fa", ">a\nACGTACGTAC\n"), **option))


def npy(array):
    np.save(content := io.BytesIO(), array)
    return content.getvalue()


def test_column_picks_channels(write):
    assert only_series(write("a.npy", npy(np.arange(12).reshape(4, 3))), columns="1").values.sum() == 22
    assert only_series(write("a.csv", "t,x,y\n0,1,0\n1,2,1\n"), columns=["x", "y"]).channels == ("x", "y")


ROW, GRID = '{"text": "a b"}\n', npy(np.ones((2, 20)))
FOLDERS = {
    "strays among documents": (
        {**{f"{i}.txt": "Some prose.\n" for i in range(6)}, "n.txt": "1\n2\n", "settings.json": '{\n"a": 1\n}'},
        (7, {}, {}),
    ),
    "shards": (
        {"dataset_infos.json": '{"default": {}}', "data/train/0.jsonl": ROW, "data/test/0.jsonl": ROW},
        (2, {}, {"train": 1, "test": 1}),
    ),
    "an index": ({"g.fa": ">a\nACGTACGTAC\n", "g.fa.fai": "a\t10\t3\t10\t11\n"}, (1, {}, {})),
    "wrapped splits": (
        {"set/train/cat/a.png": png(1), "set/test/dog/a.png": png(1)},
        (2, {"cat": 1, "dog": 1}, {"train": 1, "test": 1}),
    ),
    "a banner": (
        {"train/cat/a.png": png(1), "test/dog/a.png": png(1), "banner.png": png(1)},
        (3, {"cat": 1, "dog": 1}, {"train": 1, "test": 1}),
    ),
    "no classes": ({"images/a.png": png(1), "images/b.png": png(1)}, (2, {}, {})),
    "captions and class names": (
        {
            "cat/a.png": png(1),
            "dog/b.png": png(1),
            "metadata.csv": "file_name,text\na.png,hi\n",
            "labels.txt": "x\ny\n",
        },
        (2, {"cat": 1, "dog": 1}, {}),
    ),
    "labels without a header": (
        {"a.png": png(1), "b.png": png(1), "labels.csv": "a.png,cat\nb.png,dog\n"},
        (2, {"cat": 1, "dog": 1}, {}),
    ),
    "labels in each split": (
        {f"{split}/a.png": png(1) for split in ("train", "test")}
        | {"train/metadata.csv": "file_name,label\na.png,0\n", "test/metadata.csv": "file_name,label\na.png,1\n"},
        (2, {"0": 1, "1": 1}, {"train": 1, "test": 1}),
    ),
    "arrays and labels in order": (
        {"X_train.npy": GRID, "y_train.npy": npy(np.eye(2)), "X_test.npy": GRID, "test_labels.csv": "label\n1\n1\n"},
        (4, {"0": 1, "1": 3}, {"train": 2, "test": 2}),
    ),
}


@pytest.mark.parametrize(("files", "expected"), FOLDERS.values(), ids=FOLDERS)
def test_common_folders(files, expected, write, tmp_path):
    for name, content in files.items():
        write(name, content)
    found = av.describe(tmp_path)
    assert (found.items, found.labels, found.splits) == expected


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"plot.png": png(1), "train.csv": "text,label\na b,0\n"}, "both images and train.csv"),
        ({"X.npy": GRID, "y.npy": npy(np.arange(3))}, "3 labels, but .* 2 items"),
    ],
)
def test_an_ambiguous_folder_is_refused(files, message, write, tmp_path):
    for name, content in files.items():
        write(name, content)
    with pytest.raises(av.InputError, match=message):
        av.describe(tmp_path)


@pytest.mark.parametrize(
    ("content", "totals"),
    [
        ("text,label\ngood day,1\nbad day,0\n", "Total,1\n"),
        ("text;label\ngood day;1\nbad day;0\n", "\nGrand Total:;=SUM(B2:B3)\nAverage;0,5\n;\n"),
        ("date,a,b\n2024-01-01,1,2\n2024-01-02,3,4\n", "TOTAL,4\n"),
        ("id,time,a\nx,0,1\nx,1,2\ny,0,3\n", ",Total,6\n"),
        ("name,2020,2021,2022\nx,1,2,3\ny,4,5,6\n", "Total,5,7,9\n"),
    ],
)
def test_a_last_row_of_totals_is_no_item(content, totals, write):
    without, found = (av.describe(write("a.csv", text)) for text in (content, content + totals))
    assert found.model_dump(exclude={"notes"}) == without.model_dump(exclude={"notes"})
    assert "taken for totals" in " ".join(found.notes)


@pytest.mark.parametrize(
    ("content", "items"),
    [
        ("text,label\ntotal,1\nbad day,0\n", 2),
        ("text,label\nbad day,poor\naverage,neutral\n", 2),
        ("id,time,a\nx,0,1\nx,1,2\nTotal,0,3\nTotal,1,4\n", 2),
    ],
)
def test_an_item_may_be_named_total(content, items, write):
    found = av.describe(write("a.csv", content))
    assert found.items == items and "taken for totals" not in " ".join(found.notes)


@pytest.mark.parametrize(
    ("splits", "labels", "unlabelled"),
    [
        ({"train": [0, 1], "test": [-1, -1]}, {"0": 1, "1": 1}, 2),
        ({"train": [0, 1], "test": [1, -1]}, {"0": 1, "1": 2}, 1),
        ({"test": [-1, -1]}, {}, 2),
        ({"train": [-1, 1], "test": [-1, -1]}, {"-1": 3, "1": 1}, 0),
        ({"test": [-1, 1]}, {"-1": 1, "1": 1}, 0),
    ],
)
def test_minus_one_is_no_class_if_only_the_test_split_has_it(splits, labels, unlabelled, write, tmp_path):
    for split, written in splits.items():
        write(f"{split}.csv", "text,label\n,0\n" + "".join(f"some words,{label}\n" for label in written))
    found = av.describe(tmp_path)
    assert (found.labels, found.unlabelled) == (labels, unlabelled)
    assert f"Rows with nothing in 'text', skipped: {len(splits)}." in found.notes


def test_an_audit_takes_the_split_whose_labels_are_known(write, tmp_path):
    for split, label in {"train": 0, "validation": 1, "test": -1}.items():
        write(f"{split}.csv", f"text,label\nsome words,{label}\n")
    assert [record.split for record in open_dataset(av.Data(tmp_path)).held_out().records()] == ["validation"]


def test_an_audit_leaves_out_the_training_items_of_an_npz(tmp_path):
    np.savez(path := tmp_path / "a.npz", x_train=np.ones((5, 9, 2)), x_test=np.ones((3, 9, 2)))
    assert [record.split for record in open_dataset(av.Data(path)).held_out().records()] == ["test"] * 3
    assert av.describe(path).files == {"NumPy": 1}


def test_an_npz_may_be_gzipped(write, tmp_path):
    np.savez(path := tmp_path / "a.npz", x=np.ones((3, 9, 2)))
    assert av.describe(write("b.npz.gz", gzip.compress(path.read_bytes()))).items == 3


def test_columns_that_may_be_the_id_or_the_label_are_pointed_out(write):
    path = write("a.csv", "pump,time,a,status\np,0,1,ok\nq,1,2,worn\n")
    [note] = av.describe(path).notes
    assert all(part in note for part in ("pump, status", "--id-column", "--label-column"))
    assert av.describe(av.Data(path, id_column="pump", label_column="status")).notes == []


@pytest.mark.parametrize("cell", ["(1,234.50)", "1234.5-", "−1234.5"])
def test_negative_numbers_as_spreadsheets_write_them(cell, write):
    assert only_series(write("a.tsv", f"t\ta\n0\t{cell}\n1\t{cell}\n")).values.tolist() == [[-1234.5]] * 2


def test_a_link_back_to_the_folder_is_not_followed(write, tmp_path):
    write("data/a.txt", "some words")
    write("elsewhere/b.txt", "other words")
    for name, to in {"x": ".", "y": ".", "more": "../elsewhere"}.items():
        (tmp_path / "data" / name).symlink_to(to)
    assert av.describe(tmp_path / "data").items == 2


@given(st.datetimes(datetime(1900, 1, 1), datetime(2100, 1, 1)), st.sampled_from("./-"), st.booleans())
def test_numeric_dates_in_either_order(moment, mark, day_first):
    form, order = ("%d/%m", DateOrder.DAY_FIRST) if day_first else ("%m/%d", DateOrder.MONTH_FIRST)
    cell = moment.strftime(f"{form}/%Y %H:%M:%S").replace("/", mark)
    assert seconds(cell, order) == moment.replace(microsecond=0, tzinfo=UTC).timestamp()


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
