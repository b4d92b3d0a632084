import json

import pytest

from streambnc.errors import DataError
from streambnc.values.limits import MAX_COLUMNS
from streambnc_connectors.files import FileSource, raw_rows
from tests.connectors.files.reading import known_values, write


def test_bad_lines_are_rejected_with_their_numbers(read):
    bad = ['{"x": 2', "[1]", "null", '{"x": 3}', '{"x":' * 5000 + "1" + "}" * 5000]
    result = read("\n".join(['{"x": 1, "y": "a"}', "", *bad, '{"x": 4, "y": "b"}']), "data.jsonl", target="y")
    assert result.column("x") == [1, 4]
    assert result.rejected_lines == [3, 4, 5, 6, 7]
    causes = ["not JSON", "not an array", "not null", "no label", "nested more than 32 deep"]
    assert all(cause in reject.reason for cause, reject in zip(causes, result.rejects, strict=True))
    assert result.rejects[0].text == '{"x": 2'


def test_keys_and_fractions_may_arrive_late(read, small_chunks):
    result = read('{"x": 1}\n' * 400 + '{"x": 1.5, "new": {"part": true}}\n', "data.jsonl")
    assert result.rows[-2:] == [{"x": 1}, {"x": 1.5, "new.part": True}]


def test_a_flag_for_a_key_not_yet_seen_only_warns(read, small_chunks, caplog):
    result = read('{"x": 1}\n' * 400 + '{"x": 2, "Late": 1}\n', "data.jsonl", ignore=["late"])
    assert result.rows[-1] == {"x": 2}
    assert "--ignore 'late' is not a key" in caplog.text


def test_sparse_records_come_in_tables_of_bounded_size(tmp_path, monkeypatch):
    monkeypatch.setattr(raw_rows, "CHUNK_CELLS", 400)
    records = [{f"k{i}": i} for i in range(100)]
    path = write(tmp_path / "data.jsonl", "\nbad\n".join(map(json.dumps, records)))
    chunks = list(FileSource([path]).chunks())
    assert max(chunk.table.num_rows * chunk.table.num_columns for chunk in chunks) < 500
    assert [row for chunk in chunks for row in known_values(chunk.table)] == records
    assert sum(len(chunk.rejects) for chunk in chunks) == 99


def test_too_many_keys_are_refused(read):
    with pytest.raises(DataError, match=r"line 1: .*more than 20,000 columns"):
        read(json.dumps({f"k{i}": 1 for i in range(MAX_COLUMNS + 1)}), "data.jsonl")
