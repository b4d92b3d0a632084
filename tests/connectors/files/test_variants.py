"""One table, saved in the many ways that people save it, gives the same rows."""

import bz2
import codecs
import csv
import gzip
import io
import json
import lzma
import unicodedata
import zipfile
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streambnc.errors import DataError

RECORDS = [
    {
        "age": 20 + 7 * i % 50,
        "income": 900.25 + 131 * i,
        "city": ["Málaga", "Köln", "New York", 'The "Hub", east'][i % 4],
        "joined": f"2024-01-{i + 1:02}",
        "member": i % 3 == 0,
        "zip": f"{i * 37:04}",
        "visits": None if i % 7 == 3 else 400 * i,
        "note": None if i % 5 == 1 else ["fine", "two\nlines"][i % 2],
        "label": ["no", "yes"][i % 2],
    }
    for i in range(30)
]
NAMES = list(RECORDS[0])
CLEAN = [
    {name: value for name, value in record.items() if value is not None}
    | {"joined": datetime.fromisoformat(record["joined"]).replace(tzinfo=UTC).timestamp()}
    for record in RECORDS
]


def as_csv(names=NAMES, header=str, gap="", number=str, boolean=str, pad="", extra=(), **dialect):
    def cell(value):
        spell = {bool: boolean, int: number, float: number}.get(type(value), str)
        return pad + (gap if value is None else spell(value)) + pad

    text = io.StringIO()
    writer = csv.writer(text, **{"lineterminator": "\n", **dialect})
    writer.writerow([*map(header, names), *extra])
    writer.writerows([*(cell(record[name]) for name in names), *extra] for record in RECORDS)
    return text.getvalue()


def as_jsonl(change=dict, **settings):
    return "".join(
        json.dumps(change(record), **{"ensure_ascii": False, **settings}) + "\n" for record in RECORDS
    )


def grouped(thousands, decimal):
    return lambda number: f"{number:,}".translate(str.maketrans({",": thousands, ".": decimal}))


def zipped(content):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as file:
        file.writestr("data", content)
    return archive.getvalue()


def after_first_row(text, line):
    header, first, rest = text.split("\n", 2)
    return "\n".join([header, first, line, rest])


CSV, JSONL = as_csv(), as_jsonl()

ANY_TEXT = {
    "as it is": str.encode,
    "utf-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 big-endian": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-16 with no mark": lambda text: text.encode("utf-16-le"),
    "utf-32": lambda text: text.encode("utf-32"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "separate accents": lambda text: unicodedata.normalize("NFD", text),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "mixed line ends": lambda text: text.replace("\n", "\r\n", 9),
    "no final newline": str.rstrip,
    "blank lines around": lambda text: "\n\n" + text + "\n\n",
    "line of spaces": lambda text: after_first_row(text, "   "),
    "gzip": lambda text: gzip.compress(text.encode()),
    "gzip in two members": lambda text: gzip.compress(text[:99].encode()) + gzip.compress(text[99:].encode()),
    "bzip2": lambda text: bz2.compress(text.encode()),
    "xz": lambda text: lzma.compress(text.encode()),
    "zstd": lambda text: pa.compress(text.encode(), "zstd", asbytes=True),
    "lz4": lambda text: pa.compress(text.encode(), "lz4", asbytes=True),
    "zip": zipped,
}

CSV_ONLY = {
    "semicolons": as_csv(delimiter=";"),
    "tabs": as_csv(delimiter="\t"),
    "bars": as_csv(delimiter="|"),
    "spaces": as_csv(delimiter=" ", gap="NA"),
    "all quoted": as_csv(quoting=csv.QUOTE_ALL),
    "decimal commas": as_csv(delimiter=";", number=grouped("", ",")),
    "quoted decimal commas": as_csv(number=grouped("", ",")),
    "thousands commas": as_csv(number=grouped(",", ".")),
    "thousands points": as_csv(delimiter=";", number=grouped(".", ",")),
    "thousands no-break spaces": as_csv(delimiter=";", number=grouped("\u202f", ",")),
    "thousands apostrophes": as_csv(delimiter=";", number=grouped("'", ".")),
    "exponents": as_csv(number="{:.8E}".format),
    "plus signs": as_csv(number="{:+}".format),
    "whole numbers with a point": as_csv(number=lambda number: str(float(number))),
    "full-width digits": as_csv(number=lambda number: str(number).replace("1", "\uff11")),
    "booleans in capitals": as_csv(boolean=lambda value: str(value).upper()),
    "spaces around cells": as_csv(pad=" ", header=" {} ".format),
    "spaces outside quotes": CSV.replace(',"The', ', "The').replace('east",', 'east" ,'),
    "columns reversed": as_csv(names=NAMES[::-1]),
    "trailing delimiters": as_csv(extra=[""]),
    "trailing delimiter on the header": CSV.replace("\n", ",\n", 1),
    "trailing delimiters on the rows": as_csv(extra=[""]).replace(",\n", "\n", 1),
    "rows of bare delimiters": after_first_row(CSV, "," * 8) + "," * 8 + "\n",
    "title": "Members, by city\n\n" + CSV,
    "title from a spreadsheet": "Members" + "," * 8 + "\n" + "," * 8 + "\n" + CSV,
    "export details": "Exported,2024-02-01\nTarget,label\n\n" + CSV,
    "comments": "# made by hand\n# second line\n" + CSV,
    "group names": "Person,,,Account,,,,,\n" + CSV,
    "separator hint": "sep=;\n" + as_csv(delimiter=";"),
    **{f"missing as {gap}": as_csv(gap=gap) for gap in ["?", "NA", "N/A", "null", "NULL", "NaN", "\\N", " "]},
}

JSONL_ONLY = {
    "keys reversed": as_jsonl(lambda record: dict(reversed(record.items()))),
    "escapes": as_jsonl(ensure_ascii=True),
    "absent keys": as_jsonl(
        lambda record: {key: value for key, value in record.items() if value is not None}
    ),
    "NaN for missing": JSONL.replace('"visits": null', '"visits": NaN'),
    "question marks for missing": JSONL.replace("null", '"?"'),
    "everything as text": as_jsonl(
        lambda record: {k: "" if v is None else str(v) for k, v in record.items()}
    ),
    "some numbers as text": JSONL.replace('"age": 27', '"age": "27"'),
    "spaces around text": JSONL.replace('"Köln"', '" Köln "'),
    "some keys in capitals": JSONL.replace('{"age": 27', '{"AGE": 27'),
}


def assert_clean(result):
    assert result.rejects == []
    assert result.rows == CLEAN


@pytest.mark.parametrize("variant", ANY_TEXT)
@pytest.mark.parametrize("text", [CSV, JSONL], ids=["csv", "jsonl"])
def test_encodings_line_ends_and_compressions(read, text, variant):
    assert_clean(read(ANY_TEXT[variant](text), "data", target="label"))


@pytest.mark.parametrize("variant", CSV_ONLY)
def test_csv_variants(read, variant):
    assert_clean(read(CSV_ONLY[variant], target="label"))


@pytest.mark.parametrize("variant", CSV_ONLY)
def test_csv_variants_in_many_chunks_with_no_name_to_go_by(read, small_chunks, variant):
    assert_clean(read(CSV_ONLY[variant], target=1 if variant == "columns reversed" else -1))


@pytest.mark.parametrize("variant", JSONL_ONLY)
def test_jsonl_variants(read, variant):
    assert_clean(read(JSONL_ONLY[variant], "data.jsonl", target="label"))


def test_the_target_may_be_named_in_another_case(read):
    result = read(as_csv(header=str.upper), target="label")
    assert result.source.target == "LABEL"
    assert result.column("LABEL") == [row["label"] for row in CLEAN]


def typed_table():
    table = pa.Table.from_pylist(RECORDS)
    columns = dict(zip(table.column_names, table.columns, strict=True))
    return pa.table(
        columns
        | {
            "age": table["age"].cast(pa.int8()),
            "income": pa.array([Decimal(str(record["income"])) for record in RECORDS]),
            "city": table["city"].dictionary_encode(),
            "joined": pa.array([date.fromisoformat(record["joined"]) for record in RECORDS]),
            "visits": table["visits"].cast(pa.float32()),
            "note": table["note"].cast(pa.large_string()),
        }
    )


@pytest.mark.parametrize("wrap", [bytes, gzip.compress])
@pytest.mark.parametrize("writer", [pq.ParquetWriter, pa.ipc.new_file, pa.ipc.new_stream])
def test_typed_formats_give_the_same_rows(read, writer, wrap):
    table, sink = typed_table(), io.BytesIO()
    with writer(sink, table.schema) as file:
        file.write_table(table[:11])
        file.write_table(table[11:])
    assert_clean(read(wrap(sink.getvalue()), "data", target="label"))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (json.dumps(RECORDS[0], indent=2), "several lines.*jq"),
        (gzip.compress(CSV.encode())[:-30], "damaged or cut short"),
        (pa.compress(CSV.encode(), "zstd", asbytes=True)[:-30], "damaged or cut short"),
        (CSV.replace("income", "age", 1), "columns 1 and 2 are both named 'age'.*--ignore 2"),
        (CSV.replace("label", "labels", 1), "--target 'label' is not a column.*did you mean 'labels'"),
        (as_csv(delimiter="^"), "only column is.*--delimiter"),
        (JSONL.replace('"label"', '"y"'), "--target 'label' is not a column"),
        ("", "is empty"),
    ],
    ids=lambda value: value if len(value) < 70 and isinstance(value, str) else "",
)
def test_other_variants_are_refused_with_their_cause(read, content, cause):
    with pytest.raises(DataError, match=cause):
        read(content, target="label")


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (as_csv(delimiter="^"), {"delimiter": "^"}),
        (as_csv(quotechar="'"), {"quote": "'"}),
        (as_csv(gap="unknown"), {"missing": ["unknown"]}),
        (CSV.encode("utf-16-le"), {"encoding": "UTF16"}),
        (CSV.encode("mac-roman"), {"encoding": "mac-roman"}),
        (CSV.replace("age", "years", 1).split("\n")[0] + "\n" + CSV, {"skip_lines": 1}),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_flags_settle_what_detection_cannot(read, content, options):
    assert_clean(read(content, target="label", **options))
