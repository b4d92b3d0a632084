"""What other programs write, where their files differ from a plain table."""

import io
import json
import struct
import zipfile
from datetime import UTC, datetime

import fastavro
import pytest

from streambnc.errors import DataError
from tests.connectors.files.reading import read_paths, write
from tests.connectors.files.test_asides import as_csv, as_workbook


@pytest.mark.parametrize("save", [as_csv, as_workbook])
def test_a_spreadsheets_errors_are_missing(read, save):
    rows = [["x", "z", "y"], [1.5, "#REF!", "a"], ["#DIV/0!", "red", "b"], [2, "red", "#VALUE!"]]
    result = read(save(rows), "data", target="y")
    assert (result.rows, result.rejected_lines) == ([{"x": 1.5, "y": "a"}, {"z": "red", "y": "b"}], [4])


def test_a_strict_workbook_is_named(read):
    usual, strict = zipfile.ZipFile(io.BytesIO(as_workbook([["x"], [1]]))), io.BytesIO()
    spaces = b"schemas.openxmlformats.org/spreadsheetml/2006/main", b"purl.oclc.org/ooxml/spreadsheetml/main"
    with zipfile.ZipFile(strict, "w") as archive:
        for name in usual.namelist():
            archive.writestr(name, usual.read(name).replace(*spaces))
    with pytest.raises(DataError, match=r"Strict Open XML.*save it as"):
        read(strict.getvalue(), "data.xlsx")


@pytest.mark.parametrize("rest", ["\n{tcp,udp}", " % of 2\n\n {tcp, % or\n udp\n}", " {tcp,\nudp}"])
def test_an_arff_attribute_may_take_several_lines(read, rest):
    text = f"@relation r\n@attribute proto{rest}\n@attribute n\n numeric\n@data\nudp,1\nicmp,2\n"
    result = read(text, "data.arff")
    assert (result.rows, result.rejected_lines) == ([{"proto": "udp", "n": 1}], [text.count("\n")])


@pytest.mark.parametrize(
    ("name", "log"),
    [
        ("Delta", "_delta_log/00000000000000000000.json"),
        ("Hudi", ".hoodie/hoodie.properties"),
        ("Iceberg", "metadata/v1.metadata.json"),
    ],
)
def test_a_table_with_a_log_is_not_read_as_its_files(tmp_path, name, log):
    part = write(tmp_path / "lake/sales/data/year=2024/part-0.csv", "x,y\n1,a\n")
    write(tmp_path / "lake/sales/metadata/notes.txt", "")
    assert len(read_paths(tmp_path / "lake").rows) == 1
    write(tmp_path / "lake/sales" / log, "{}")
    for source in ("lake", "lake/sales", "lake/sales/data/year=2024", "lake/**/*.csv"):
        with pytest.raises(DataError, match=f"sales is an? {name} table.*export its current rows"):
            read_paths(tmp_path / source)
    assert len(read_paths(part).rows) == 1


NOON = datetime(2024, 1, 31, 12, tzinfo=UTC).timestamp()
# A type, a value as it is encoded, and its meaning.
AVRO_TYPES = [
    ({"logicalType": "decimal", "precision": 64, "scale": 127}, (125 * 10**126).to_bytes(60), 12.5),
    ({"logicalType": "decimal", "precision": 5, "scale": -2}, b"\x07", 700),
    ({"logicalType": "big-decimal"}, b"\x02\x83\x02", -12.5),
    (
        {"type": "fixed", "name": "d", "size": 12, "logicalType": "duration"},
        struct.pack("<3I", 0, 1, 500),
        86_400.5,
    ),
    ({"type": "long", "logicalType": "timestamp-nanos"}, int(NOON) * 10**9, NOON),
    ({"type": "long", "logicalType": "local-timestamp-nanos"}, int(NOON) * 10**9, NOON),
    ({"type": "long", "logicalType": "timestamp-millis"}, 2**62, None),
    ({"type": "int", "logicalType": "date"}, 2**31 - 1, None),
    ({"type": "string", "logicalType": "uuid"}, "none yet", "none yet"),
]


def avro_row(kind, value):
    """A schema and a record's bytes, which fastavro would not write under that schema."""
    kind, data = {"type": "bytes"} | kind, io.BytesIO()
    fastavro.schemaless_writer(data, kind | {"logicalType": "none"}, value)
    return {"type": "record", "name": "Row", "fields": [{"name": "x", "type": kind}]}, data.getvalue()


@pytest.mark.parametrize(("kind", "value", "meaning"), AVRO_TYPES)
def test_avros_logical_types(read, kind, value, meaning):
    (schema, data), file, sync = avro_row(kind, value), io.BytesIO(), bytes(16)
    header = {"magic": b"Obj\x01", "meta": {"avro.schema": json.dumps(schema).encode()}, "sync": sync}
    for part in ((fastavro.read.HEADER_SCHEMA, header), ("long", 1), ("bytes", data)):
        fastavro.schemaless_writer(file, *part)
    assert read(file.getvalue() + sync, "data.avro").column("x") == [meaning]


def test_a_class_keeps_its_commonest_form(read):
    labels = ["\uff21 x", "\uff21 x", "A x", "b c", "b\u00a0c", "b c"]
    result = read(as_csv([["x", "y"], *enumerate(labels)]), target="y")
    assert result.column("y") == ["\uff21 x"] * 3 + ["b c"] * 3
