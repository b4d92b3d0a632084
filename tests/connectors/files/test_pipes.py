import gzip
import io
import os
import sys
import threading
from itertools import islice

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streambnc.errors import DataError
from streambnc_connectors.files import FileSource, lines, source, streams
from tests.connectors.files.reading import known_values, read_paths

pytestmark = pytest.mark.skipif(os.name != "posix", reason="pipes are polled only on POSIX")


@pytest.fixture
def pipe(monkeypatch):
    """The writing end of standard input."""
    for module in (lines, source, streams):
        monkeypatch.setattr(module, "PATIENCE_SECONDS", 0.001)
    reading, writing = os.pipe()
    with open(reading) as stdin, open(writing, "wb", buffering=0) as file:
        monkeypatch.setattr(sys, "stdin", stdin)
        yield file


def arrived(chunks):
    """The rows in the next few chunks. Were they not to come while the pipe is open, this would hang."""
    return [row for chunk in islice(chunks, 4) for row in known_values(chunk.table)]


@pytest.mark.parametrize(
    "pieces",
    [
        [b"x,y\n", b"1,a\n2,", b"b\n"],
        [b'x,y\r\n1,"', b'a"\r\n2,"b\r\n', b'"\r\n'],
        [b"\n", b'{"x": 1, "y": "a"}\n{"x": 2,', b' "y": "b"}\n'],
        [b"% a, b\n% c, d\n", b"@relation r\n@attribute x real\n@attribute y {a,b}\n@data\n1,a\n", b"2,b\n"],
    ],
    ids=["csv", "quoted", "jsonl", "arff"],
)
def test_rows_arrive_while_the_pipe_is_open(pipe, pieces):
    chunks = FileSource(["-"]).chunks()
    assert arrived(chunks) == []
    for piece, rows in zip(pieces, [[], [{"x": 1, "y": "a"}], [{"x": 2, "y": "b"}]], strict=True):
        pipe.write(piece)
        assert arrived(chunks) == rows
    pipe.close()
    assert not any(chunk.table.num_rows or chunk.rejects for chunk in chunks)


def test_a_short_first_line_does_not_block(pipe):
    pipe.write(b"x,y\n1,a\n2")
    assert arrived(FileSource(["-"]).chunks()) == [{"x": 1, "y": "a"}]


@pytest.mark.parametrize("writer", [None, pq.ParquetWriter, pa.ipc.new_file, pa.ipc.new_stream])
def test_binary_formats_through_a_pipe(pipe, writer):
    table, sink = pa.table({"x": [1, 2], "y": ["a", "b"]}), io.BytesIO()
    if writer is None:
        sink.write(gzip.compress(b"x,y\n1,a\n2,b\n"))
    else:
        with writer(sink, table.schema) as file:
            file.write_table(table)
    pipe.write(sink.getvalue())
    pipe.close()
    assert read_paths("-").rows == table.to_pylist()


def test_a_pipe_cannot_be_resumed(pipe):
    pipe.write(b"x,y\n1,a\n")
    pipe.close()
    *_, last = FileSource(["-"]).chunks()
    with pytest.raises(DataError, match="cannot resume: standard input"):
        read_paths("-", position=last.position)


def test_a_pipe_after_a_file_is_not_opened_before_its_turn(tmp_path):
    """Opening it would wait for a writer, and so would closing the chunks."""
    (tmp_path / "a.csv").write_text("x,y\n1,a\n2,b\n")
    os.mkfifo(tmp_path / "pipe")
    before, chunks = set(threading.enumerate()), FileSource([tmp_path / "a.csv", tmp_path / "pipe"]).chunks()
    assert len(next(chunks).table) == 2
    assert set(threading.enumerate()) <= before
    chunks.close()
