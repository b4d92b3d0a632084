"""One list of records in each format, written by that format's own library."""

import csv
import io
import json
from datetime import date

import fastavro
import openpyxl
import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet

_AVRO_TYPES = {int: "long", float: "double", str: "string", bool: "boolean"}
_AVRO_TYPES[date] = {"type": "int", "logicalType": "date"}


def _kinds(records):
    return {name: next(type(r[name]) for r in records if r[name] is not None) for name in records[0]}


def _written(write):
    sink = io.BytesIO()
    write(sink)
    return sink.getvalue()


def as_csv(records):
    text = io.StringIO()
    csv.writer(text).writerows([list(records[0]), *(record.values() for record in records)])
    return text.getvalue().encode()


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(list(row))
    return _written(book.save)


def as_avro(records, codec="deflate", **types):
    types = {name: ["null", _AVRO_TYPES.get(kind)] for name, kind in _kinds(records).items()} | types
    schema = {"type": "record", "name": "row", "fields": [{"name": n, "type": t} for n, t in types.items()]}
    return _written(lambda sink: fastavro.writer(sink, schema, records, codec, sync_interval=500))


def as_arff(records):
    kinds = {int: "integer", float: "real", str: "string", date: "date dd.MM.yyyy"}

    def cell(value):
        return "?" if value is None else f"{value:%d.%m.%Y}" if isinstance(value, date) else repr(value)

    header = [f"@attribute {name} {kinds[kind]}" for name, kind in _kinds(records).items()]
    rows = [",".join(map(cell, record.values())) for record in records]
    return "\n".join(["@relation rows", *header, "@data", *rows]).encode()


def _typed(write):
    return lambda records: _written(lambda sink: write(pa.Table.from_pylist(records), sink))


WRITERS = {
    "csv": as_csv,
    "xlsx": lambda records: workbook(rows=[records[0], *(record.values() for record in records)]),
    "avro": as_avro,
    "orc": _typed(pyarrow.orc.write_table),
    "parquet": _typed(pyarrow.parquet.write_table),
    "json": lambda records: json.dumps(records, indent=1, default=str).encode(),
    "arff": as_arff,
}
