import gzip
import io
import json
import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streambnc.errors import DataError
from streambnc.values.options import ReadOptions
from streambnc_connectors.files import FileSource
from tests.connectors.files.reading import read_paths, write
from tests.connectors.files.writers import WRITERS

pytestmark = pytest.mark.usefixtures("small_chunks")

# Late rows read differently unless the early ones are remembered.
ROWS = [
    {
        "zip": "007" if i == 0 else str(i),
        "size": "1,5" if i == 0 else "oops" if i == 70 else "1.234",
        "country": "FR" if i < 5 else "NA",
        "late": str(i) if i > 50 else "",
        "y": "é" if i % 2 else "b",
    }
    for i in range(100)
]
CSV = "Title\n" + "".join(";".join(row) + "\n" for row in [list(ROWS[0]), *(row.values() for row in ROWS)])
ARFF = "@relation r\n@attribute x real\n@attribute y {a,b}\n@data\n" + "1.5,a\n2,b\n3,c\n" * 100


def typed(writer):
    table, sink = pa.Table.from_pylist(ROWS), io.BytesIO()
    with writer(sink, table.schema) as file:
        for start in (0, 50, 55, 60):
            file.write_table(table[start : start + {0: 50, 60: 40}.get(start, 5)])
    return sink.getvalue()


FILES = {
    "csv": CSV,
    "crlf and windows-1252": CSV.replace("\n", "\r\n").encode("cp1252"),
    "gzip of utf-16": gzip.compress(CSV.encode("utf-16")),
    "jsonl": "".join(json.dumps(row) + "\n" for row in ROWS),
    "arff": ARFF,
    "parquet": typed(pq.ParquetWriter),
    "arrow": typed(pa.ipc.new_file),
    "libsvm": "1 1:0.5\n0 2:1\nbad\n" * 100,
    **{name: WRITERS[name](ROWS) for name in ("xlsx", "avro", "orc", "json")},
}


def chunks(paths, position=None):
    stored = json.loads(json.dumps(position))
    return list(FileSource(paths, ReadOptions(target=-1)).chunks(stored))


def contents(chunks):
    return [(chunk.table.schema, chunk.table.to_pylist(), chunk.rejects, chunk.position) for chunk in chunks]


@pytest.mark.parametrize("kind", FILES)
def test_resuming_after_any_chunk_gives_the_same_chunks(tmp_path, kind):
    paths = [write(tmp_path / name, FILES[kind]) for name in ("first", "second")]
    whole = chunks(paths)
    assert len(whole) >= 4
    assert any(chunk.rejects for chunk in whole)
    for index, chunk in enumerate(whole):
        assert contents(chunks(paths, chunk.position)) == contents(whole[index + 1 :])


def test_a_position_still_means_the_first_files_column(tmp_path):
    paths = [write(tmp_path / "1.csv", "x,y\n1,a\n"), write(tmp_path / "2.csv", "y,x\n" + "b,2\n" * 300)]
    for chunk in chunks(paths)[1], chunks(paths)[-1]:
        assert read_paths(*paths, position=chunk.position, target=-1).source.target == "y"


@pytest.mark.parametrize("ending", ["\n", ""])
def test_appended_rows_and_new_files_are_read(tmp_path, ending):
    write(tmp_path / "b.csv", "x,y\n1,a" + ending)
    position = chunks([tmp_path])[-1].position
    write(tmp_path / "b.csv", "x,y\n1,a\n2,a\n3\n")
    write(tmp_path / "a.csv", "x,y\n4,a\n")
    result = read_paths(tmp_path, position=position, target=-1)
    assert (result.column("x"), result.rejected_lines) == ([2, 4], [4])


@pytest.mark.parametrize("changed", ["x,y\n2,a", "x,y\n", "x,y\n1,and more\n", "", FILES["parquet"]], ids=len)
@pytest.mark.parametrize("name", ["1.csv", "2.csv"])
def test_a_changed_file_is_refused(tmp_path, name, changed):
    paths = [write(tmp_path / f"{number}.csv", "x,y\n1,a") for number in (1, 2)]
    position = chunks(paths)[-1].position
    os.utime(write(tmp_path / name, changed), (0, 0))
    with pytest.raises(DataError, match=f"cannot resume: .*{name} has changed"):
        chunks(paths, position)


def test_a_changed_parquet_file_is_refused(tmp_path):
    path = tmp_path / "data.parquet"
    pq.write_table(pa.table({"x": [1, 2, 3], "y": [1, 1, 1]}), path)
    position = chunks([path])[-1].position
    pq.write_table(pa.table({"x": [1, 3, 2], "y": [1, 1, 1]}), path)
    with pytest.raises(DataError, match="has changed"):
        chunks([path], position)


def test_files_that_were_only_touched_or_are_finished_and_gone_are_fine(tmp_path):
    paths = [
        write(tmp_path / f"{i}.csv", FILES[kind]) for i, kind in enumerate(["csv", "parquet", "csv", "csv"])
    ]
    position = chunks([tmp_path])[-1].position
    for path in paths:
        os.utime(path, (0, 0))
    paths[2].unlink()
    assert chunks([tmp_path], position) == []
    paths[3].unlink()
    with pytest.raises(DataError, match="no longer among the files"):
        chunks([tmp_path], position)
