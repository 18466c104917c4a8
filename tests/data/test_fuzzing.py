"""Whatever a file holds, it is either described or refused with a message."""

import csv
import gzip
import io
import json
import sqlite3
import tempfile
import zipfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import antivenom as av
from antivenom.data.dataset import open_dataset
from antivenom.streams.log import SqliteLog, verify_log
from antivenom.streams.secret import Secret


def saved(save):
    save(stream := io.BytesIO())
    return stream.getvalue()


def zipped(stream, method):
    with zipfile.ZipFile(stream, "w") as archive:
        for name, content in {"a/1.txt": "some words", "b/2.txt": "others", "labels.csv": "id,y\n1,a\n2,b\n"}.items():
            archive.writestr(zipfile.ZipInfo(name), content, method)


SAMPLES = {
    "text.csv": b'id,text,label\n1,"hello, there",a\n2,good day,b\nTotal,,2\n',
    "wide.csv": b"Readings\n\nDate;Time;a;b\n13.01.2024;10:00;1,5;NA\n13.01.2024;10:01;2,5;3\n13.01.2024;10:03;2;4\n",
    "long.tsv": b"id\ttime\tvariable\tvalue\n1\t00:07\tHR\t73\n1\t00:37\tHR\t77\n2\t00:07\tTemp\t36.5\n",
    "events.csv": b"session,event,label\na,open,0\na,read,0\nb,close,1\n",
    "rows.txt": b"1 " + b"0.5 " * 16 + b"\n2 " + b"1.5 " * 16 + b"\n",
    "a.jsonl": b'{"x": [[1.5, 2], [3, null]], "label": 1}\n{"x": [[0.5, 2]], "label": 0}\n',
    "a.fasta": b">a one\nACGTNRYACGT\nACGU\n>b\nacgtacgt\n",
    "a.fastq": b"@a\nACGTACGT\n+\nIIIIIIII\n",
    "a.ts": b"@classLabel true a b\n@data\n1,2,?:4,5,6:a\n1,2:3,4:b\n",
    "a.log": b"- 1117838570 2005.06.03 INFO cache error\nFATAL 1117838571 2005.06.03 KERNEL halt\n",
    "a.csv.gz": gzip.compress(b"t,a\n1,2\n2,3\n", mtime=0),
    "deflate.zip": saved(lambda stream: zipped(stream, zipfile.ZIP_DEFLATED)),
    "lzma.zip": saved(lambda stream: zipped(stream, zipfile.ZIP_LZMA)),
    "a.npy": saved(lambda stream: np.save(stream, np.arange(12.0).reshape(6, 2))),
    "a.npz": saved(lambda stream: np.savez(stream, x=np.ones((2, 4, 4), "u1"), y=[0, 1])),
    "a.parquet": saved(lambda stream: pq.write_table(pa.table({"text": ["a b", "c d"], "label": [0, 1]}), stream)),
    "a.png": saved(lambda stream: Image.new("RGB", (4, 4)).save(stream, "png")),
}
AWKWARD = [
    *("", " ", "NA", "-", "nan", "inf", "1e999", "9" * 400, "1", "-1", "2", "0.5", "1,5", "1,234", "1.234,5", "٣", "²"),
    *("2024-01-02", "2024-13-45", "13/01/2024", "01/02/2024 25:00", "0001-01-01T00:00+23:00", "10:00", "20240102"),
    *("Total", "a b", "ACGTACGTACGT", "[E1, E2]", "5 22", '"', "a.png", "\x1b", "\u2028", "\n"),
]
HEADINGS = ["id", "time", "date", "text", "label", "y", "event", "variable", "value", "a", "b", "", "2020", "hour"]
OPTIONS = [{}] * 8 + [{"kind": kind} for kind in ("text", "dna", "events", "series", "images")]
OPTIONS += [{"step": "1d"}, {"rows": "series"}, {"columns": ["a"]}, {"missing": ["-1"]}, {"dates": "day-first"}]
cells = st.sampled_from(AWKWARD)
values = st.recursive(
    cells | st.none() | st.booleans() | st.integers(-3, 3) | st.sampled_from([0.5, 1e300, 10**400, "\ud800"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["bytes", "a"]), inner),
    max_leaves=4,
)
edits = st.tuples(st.integers(0, 999), st.integers(0, 3) | st.just(999), st.binary(max_size=3) | cells.map(str.encode))


@st.composite
def grids(draw, cell):
    """Most cells of a column are alike, or few tables would get past the first checks."""
    names = draw(st.lists(st.sampled_from(HEADINGS), min_size=1, max_size=4))
    columns = [st.sampled_from(draw(st.lists(cell, min_size=1, max_size=3))) | st.integers(0, 9) for _ in names]
    return names, draw(st.lists(st.tuples(*columns), min_size=1, max_size=5))


def outcome(files, **options):
    """The description, or the message. Any other error escapes."""
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            (path := Path(folder, name)).write_bytes(content)
        try:
            return av.describe(av.Data(path if len(files) == 1 else folder, **options))
        except av.InputError as error:
            return str(error).replace(folder, "")


def check(found):
    if isinstance(found, str):
        assert 0 < len(found) < 2000
    else:
        assert found.items == sum(found.labels.values()) + found.unlabelled > 0
        assert json.loads(found.model_dump_json())["items"] == found.items


def as_csv(rows, separator=","):
    csv.writer(text := io.StringIO(), delimiter=separator).writerows(rows)
    return text.getvalue().encode()


@pytest.mark.parametrize("name", SAMPLES)
def test_the_samples_are_sound(name):
    assert not isinstance(outcome({name: SAMPLES[name]}), str)


@pytest.mark.parametrize("name", SAMPLES)
@given(changes=st.lists(edits, min_size=1, max_size=3), options=st.sampled_from(OPTIONS))
def test_a_damaged_file(name, changes, options):
    content = bytearray(SAMPLES[name])
    for place, length, new in changes:
        start = place % (len(content) + 1)
        content[start : start + (length or len(new))] = new
    check(outcome({name: content}, **options))


@given(grids(cells), st.sampled_from(",;\t| "), st.booleans(), st.sampled_from(OPTIONS))
def test_any_delimited_table(grid, separator, header, options):
    check(outcome({"a.csv": as_csv([grid[0]] * header + grid[1], separator)}, **options))


@given(grids(values), st.sampled_from(OPTIONS))
def test_any_json_table(grid, options):
    lines = (json.dumps(dict(zip(grid[0], row, strict=True))) for row in grid[1])
    check(outcome({"a.jsonl": "\n".join(lines).encode()}, **options))


@given(grids(cells), st.booleans())
def test_any_label_file(grid, header):
    check(outcome({"a.fasta": SAMPLES["a.fasta"], "labels.csv": as_csv([grid[0]] * header + grid[1])}))


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0\r"), max_size=8), min_size=3, max_size=6))
def test_text_survives_a_csv(tmp_path_factory, tails):
    rows = [(f"some words {tail}", str(index % 2)) for index, tail in enumerate(tails)]
    (path := tmp_path_factory.mktemp("csv") / "a.csv").write_bytes(as_csv([("text", "label"), *rows]))
    assert [record[:2] for record in open_dataset(av.Data(path)).records()] == rows


@given(st.integers(1, 3), st.sampled_from(["entry", "link"]), st.text() | st.binary() | st.integers(0, 9) | st.none())
def test_no_edit_to_the_audit_log_passes(number, column, value):
    with tempfile.TemporaryDirectory() as folder:
        path, secret = Path(folder, "log"), Secret(bytes(32))
        with closing(SqliteLog(path, secret)) as log:
            head = log.append(*({"event": "open", "stream": index} for index in range(3)))
        with closing(sqlite3.connect(path)) as database, database:
            database.executescript("CREATE TABLE loose AS SELECT * FROM entries; DROP TABLE entries;")
            database.execute("ALTER TABLE loose RENAME TO entries")
            database.execute(f"UPDATE entries SET {column} = ? WHERE number = ?", (value, number))
        found = verify_log(path, secret, head)
    assert found.fault and found.entries == number - 1
