"""Finding files, refusing foreign ones, and reading the public data as it is published."""

import csv
import gzip
import io
import pickle
import threading
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streambnc.errors import DataError
from streambnc.values.options import ReadOptions
from streambnc_connectors.files import FileSource, binary
from tests.connectors.files.reading import read_paths, write


def test_folders_and_globs_are_read_in_natural_order(tmp_path, caplog):
    for number in (10, 2, 1):
        write(tmp_path / "parts" / f"part-{number}.csv", f"x,y\n{number},a\n")
    write(tmp_path / "parts/sub/last.JSONL", '{"x": 11, "y": "a"}\n')
    ours = (f"m.sbnc{end}" for end in ("", ".rejects.jsonl", ".predictions.jsonl", ".versions/guard.json"))
    for name in ("_SUCCESS", ".part-1.csv.crc", "README.txt", "part-3.csv", "m.sbnc.versions/1.json", *ours):
        write(tmp_path / "parts" / name, "" if name == "part-3.csv" else "not,data\n1,2\n")
    assert read_paths(tmp_path / "parts", target="y").column("x") == [1, 2, 10, 11]
    assert "left out 'README.txt'" in caplog.text
    assert "part-3.csv is empty" in caplog.text
    assert read_paths(tmp_path / "**/part-*.csv").column("x") == [1, 2, 10]


def test_a_file_given_twice_is_read_twice(tmp_path):
    path = write(tmp_path / "odd [name].csv", "x,y\n1,a\n")
    assert read_paths(path, path).column("x") == [1, 1]


def test_later_files_follow_the_first_ones_names_and_types(tmp_path):
    paths = [
        write(tmp_path / "1.csv", "zip,size,class\n007,1.5,a\n"),
        write(tmp_path / "2.csv", "CLASS;Size;ZIP\nb;2,5;12\n"),
        write(tmp_path / "3.jsonl", '{"Zip": 13, "size": "3.5", "class": "c"}\n'),
        write(tmp_path / "4.csv", "14,4.5,d\n15,5.5,d\n"),
    ]
    result = read_paths(*paths, target=-1)
    assert result.column("zip") == ["007", "12", "13", "14", "15"]
    assert result.column("size") == [1.5, 2.5, 3.5, 4.5, 5.5]
    assert result.column("class") == list("abcdd")


def test_a_later_file_must_have_the_target_and_is_told_what_else_it_lacks(tmp_path, caplog):
    first = write(tmp_path / "1.csv", "x,z,y\n1,2,a\n")
    with pytest.raises(DataError, match=r"2\.csv: --target 'y' is not a column"):
        read_paths(first, write(tmp_path / "2.csv", "x,w\n1,a\n"), target="y")
    read_paths(first, write(tmp_path / "3.csv", "x,y\n1,a\n"), target="y")
    assert "3.csv lacks 'z'" in caplog.text


def test_partition_folders_are_columns(tmp_path):
    rows = [{"x": 1, "year": 2023, "class": "a b"}, {"x": 2, "year": 2024, "class": "c"}]
    for row in rows:
        folder = tmp_path / f"year={row['year']}" / f"class={row['class'].replace(' ', '%20')}"
        folder.mkdir(parents=True)
        pq.write_table(pa.table({"x": [row["x"]], "__index_level_0__": [5]}), folder / "part-0.parquet")
    assert read_paths(tmp_path, target="class").rows == rows


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("none.csv", "no such file"),
        ("*.csv", "no file matches"),
        (".", "no data file"),
        ("ftp://b/k", "ftp://"),
    ],
)
def test_missing_files(tmp_path, monkeypatch, path, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(DataError, match=message):
        read_paths(path)


def archive(*names):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as file:
        for name in names:
            file.writestr(name, "x")
    return content.getvalue()


FOREIGN = {
    "Excel": archive("[Content_Types].xml", "xl/workbook.xml"),
    "unzip it": archive("a.csv", "b.csv"),
    "only .xlsx is read": archive("content.xml", "mimetype"),
    "old .xls kind": b"\xd0\xcf\x11\xe0\xa1\xb1",
    "SQLite": b"SQLite format 3\0" + bytes(99),
    "Avro": b"Obj\x01\x04\x14avro.codec",
    "pickle": pickle.dumps([1]),
    "XML or HTML": b"<!DOCTYPE html>\n<html>",
    "Markdown": b"| x | y |\n|---|---|\n| 1 | a |\n",
    "Git LFS": b"version https://git-lfs.github.com/spec/v1\n",
    "not text": np.random.default_rng(0).integers(0, 32, 999, np.uint8).tobytes(),
    "damaged or cut short": b"PAR1\x15\x04" + bytes(99),
}


@pytest.mark.parametrize("name", FOREIGN)
def test_other_formats_are_refused_by_name(read, name):
    with pytest.raises(DataError, match=name):
        read(FOREIGN[name])


@pytest.mark.parametrize("row_group_size", [7, 1000])
def test_parquet_chunks_are_bounded_whatever_the_row_groups(tmp_path, small_chunks, row_group_size):
    table = pa.table({"x": range(500), "y": [None if i == 300 else "a" for i in range(500)]})
    pq.write_table(table, tmp_path / "data.parquet", row_group_size=row_group_size)
    chunks = list(FileSource([tmp_path], ReadOptions(target="y")).chunks())
    *sizes, last = (chunk.table.num_rows for chunk in chunks)
    assert min(sizes) >= 19 and max(*sizes, last) <= 60
    assert sum(chunk.table.num_rows for chunk in chunks) == 499
    [reject] = [reject for chunk in chunks for reject in chunk.rejects]
    assert reject.where.endswith("row 301")
    assert reject.text == '{"x": 300, "y": null}'


def test_ids_in_one_large_row_group_do_not_pile_up_in_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(binary, "CHUNK_ROWS", 5000)
    table = pa.table({"id": [f"customer-{i:020}" for i in range(200_000)]})
    pq.write_table(table, tmp_path / "data.parquet")
    before = pa.total_allocated_bytes()
    peak = max(pa.total_allocated_bytes() for _ in FileSource([tmp_path]).chunks())
    assert peak - before < 0.75 * table.nbytes


@pytest.mark.parametrize(
    ("name", "n_rows", "n_columns", "n_missing", "labels"),
    [
        ("adult.data", 32561, 15, 4262, {"<=50K", ">50K"}),
        ("breast-cancer-wisconsin.data", 699, 11, 16, {2, 4}),
        ("labor.arff", 57, 17, 326, {"bad", "good"}),
        ("vote.arff", 435, 17, 392, {"democrat", "republican"}),
    ],
)
def test_published_files(data_dir, name, n_rows, n_columns, n_missing, labels):
    result = read_paths(data_dir / "raw" / name, target=-1)
    assert (len(result.rows), result.rejects) == (n_rows, [])
    assert n_rows * n_columns - sum(map(len, result.rows)) == n_missing
    assert set(result.column(result.source.target)) == labels


@pytest.mark.slow
def test_every_public_set_reads_in_full(data_dir):
    with open(data_dir / "manifest.csv", encoding="utf-8") as file:
        entries = [entry for entry in csv.DictReader(file) if entry["folder"] in ("uci", "streams")]
    assert entries
    for entry in entries:
        source = FileSource([data_dir / entry["folder"] / entry["file"]], ReadOptions(target=-1))
        n_rows = sum(chunk.table.num_rows for chunk in source.chunks())
        assert (entry["name"], n_rows, source.target) == (entry["name"], int(entry["rows"]), "class")


@pytest.mark.usefixtures("small_chunks")
def test_reading_ahead_gives_every_row_before_a_fault_and_leaves_no_thread(tmp_path):
    write(tmp_path / "1.csv", "x,y\n" + "".join(f"{i},a\n" for i in range(500)))
    write(tmp_path / "2.csv.gz", gzip.compress(b"x,y\n1,a\n")[:12])
    before, seen = set(threading.enumerate()), []
    with pytest.raises(DataError, match=r"2\.csv\.gz"):
        seen.extend(x for chunk in FileSource([tmp_path]).chunks() for x in chunk.table["x"].to_pylist())
    assert seen == list(range(500))

    chunks = FileSource([tmp_path]).chunks()
    first = next(chunks)
    assert len(set(threading.enumerate()) - before) == 1
    chunks.close()
    assert set(threading.enumerate()) <= before
    rest = read_paths(tmp_path / "1.csv", position=first.position)
    assert first.table["x"].to_pylist() + rest.column("x") == seen
