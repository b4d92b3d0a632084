"""The formats that are read, those that are refused by name, and how content tells them apart."""

import json
import re
from importlib import import_module
from typing import Any, NamedTuple

from streambnc.errors import DataError

_NUMBER = r"[-+]?[.\d]+(?:[eE][-+]?\d+)?"
# A label and pairs, but not a number and a time of day.
# Before Python 3.11.5, ++ loses its place after a group that has repeats of its own, so this one is atomic.
_LIBSVM = rf"(?>(?:{_NUMBER}\s+)+)(?<=[ \t])(?!\d\d?:\d\d *\n)"
_LIBSVM += rf"(qid|0|[1-9]\d*):{_NUMBER}([ \t]+\d+:|\s*[#\n])"
# A label, weight and tag, then a bar with features behind it. In a table, spaces follow each bar or none.
_VOWPAL = r"(?!.* \| .* \|\s)((shared|[-+\d.,:]+) +([-\d.]+ +)*('?\w+ ?)?|(?=.*\n.*\|))\|"
_VOWPAL += r"([^\s|]* +[^\s|]|\w+\n)|[-+\d.]+\|\w* \w+:[-.\d]"


class Format(NamedTuple):
    """A module with lines has a `Parser` and maybe `read_header`, for `text.py`. Any other has `read`."""

    module: str
    extensions: str
    # A pattern for the first bytes, or for the first text below any comments.
    start: bytes | str
    has_lines: bool = False

    def load(self) -> Any:
        return import_module(f"{__package__}.{self.module}")


FORMATS = {
    "parquet": Format("parquet", ".parquet .pq", rb"PAR1(\x15|.{0,40}\0)"),
    "arrow": Format("arrow", ".arrow .arrows .feather .ipc", rb"ARROW1\0|\xff\xff\xff\xff"),
    "orc": Format("orc", ".orc", rb"ORC.{0,3}[\0-\x08\x0e-\x1f]"),
    "avro": Format("avro", ".avro", rb"Obj\x01"),
    "xlsx": Format("excel", ".xlsx .xlsm", rb"PK\x03\x04"),
    "json": Format("json_array", "", r'\[\s*(\{\s*["}]|\]\s*\Z)'),
    "jsonl": Format("jsonl", ".jsonl .ndjson .json", r'\{[ \t]*("(?:[^"\\\n]|\\.)*+"\s*:|\}\s*\n)', True),
    "arff": Format("arff", ".arff", r"(?i)@(relation|attribute)[\s,'\"]", True),
    "libsvm": Format("libsvm", ".libsvm .svm .svmlight", _LIBSVM, True),
    "csv": Format("delimited", ".csv .tsv .psv .tab .data", "(?!)", True),
}
BY_EXTENSION = {suffix: name for name, format in FORMATS.items() for suffix in format.extensions.split()}

_CONVERT = "convert it to CSV, JSON Lines or Parquet"
_FOREIGN: dict[bytes | str, str] = {
    rb"\xd0\xcf\x11\xe0": "an Excel workbook of the old .xls kind, or with a password",
    rb"SQLite format 3\0": "a SQLite database",
    rb".{8}DUCK@\0": "a DuckDB database",
    rb"\x89HDF": "an HDF5 file",
    rb"\x93NUMPY": "a NumPy array",
    rb"\x80[\x02-\x05]": "a Python pickle",
    rb"FEA1\0": "a Feather version 1 file",
    rb"PARE.{0,8}[\0-\x08]": "an encrypted Parquet file",
    rb"MATLAB \d": "a MATLAB file",
    rb"\$FL[23]@": "an SPSS file",
    rb"<stata_dta>": "a Stata file",
    rb"\0{12}\xc2\xea\x81\x60": "a SAS file",
    rb"(RDX\d\n)?X\n\0\0\0": "an R data file",
    rb"%PDF-": "a PDF document",
    rb"%%MatrixMarket": "a Matrix Market file",
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a": "an image",
    rb"7z\xbc\xaf|Rar!\x1a|.{257}ustar[ \0]{2}|.{257}ustar\x0000": "a tar, 7z or RAR archive",
    rb"version https://git-lfs": "a Git LFS pointer (git lfs pull fetches the data)",
    r"(?i)<(\?xml|!doctype|html|table[\s>])": "XML or HTML",
    r"\|.*\n\|( ?:?-{2,}:? ?\|)+\n": "a Markdown table",
    r'\[\s*\[\s*["\d-]': "a JSON array of arrays, and not of objects",
    r'\{[ \t]*\n\s*"': "JSON over several lines (jq .KEY picks an array; --format json reads objects)",
    r"(.* )?__label__\S+ \w": "a fastText file",
    rf"{_NUMBER}( +\d+:\d+:{_NUMBER}){{2}}": "a LIBFFM file",
    _VOWPAL: "a Vowpal Wabbit file",
    rf"{_NUMBER}(,\d+)*( +[^\s,;:]+:{_NUMBER}){{2}}": "LIBSVM with several labels or with named features",
}
_PREAMBLE = re.compile(r"(?:\s+|(?:%|//|#|```).*)*+")


def binary_format(head: bytes) -> str | None:
    """A format that has no lines, or None for what may be text. An array may be one endless line."""
    text: Any = head.decode(json.detect_encoding(head), "ignore").lstrip()
    return "json" if re.match(FORMATS["json"].start, text) else _recognised(head, re.DOTALL, "")


def text_format(text: str, extension: str) -> str:
    start = _PREAMBLE.sub("", text, count=1)[:4096]
    if len(re.findall(r"[\0-\x08\x0e-\x1a]", start)) > max(2, len(start) // 16):
        raise DataError(f"this is not text in a known encoding; pass --encoding, or {_CONVERT}")
    name = _recognised(start, 0, ", or pass --format csv for a table") or BY_EXTENSION.get(extension, "csv")
    if name == "json":
        raise DataError("this is a JSON array; pass --format json, and remove any text above it")
    return name if FORMATS[name].has_lines else "csv"


def _recognised(start: Any, flags: int, remedy: str) -> str | None:
    for pattern, name in [*((format.start, name) for name, format in FORMATS.items()), *_FOREIGN.items()]:
        if isinstance(pattern, type(start)) and re.match(pattern, start, flags):
            if name in FORMATS:
                return name
            raise DataError(f"this is {name}, which is not read; {_CONVERT}{remedy}")
    return None
