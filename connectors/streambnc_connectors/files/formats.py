"""Tell a file's format from its content."""

from __future__ import annotations

import re

from streambnc.errors import DataError

_CONVERT = "convert it to CSV, JSON Lines or Parquet"
_COLUMNAR = {b"PAR1\x15": "parquet", b"ARROW1\0": "arrow", b"\xff\xff\xff\xff": "arrow"}
_FOREIGN = {
    rb"\xd0\xcf\x11\xe0": "an Excel workbook",
    rb"SQLite format 3\0": "a SQLite database",
    rb".{8}DUCK@\0": "a DuckDB database",
    rb"ORC[\0-\x08\x11-\x1f]|ORC\n[\0-\x1f]": "an ORC file",
    rb"Obj\x01": "an Avro file",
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
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a": "an image",
    rb"7z\xbc\xaf|Rar!\x1a|.{257}ustar[ \0]{2}|.{257}ustar\x0000": "a tar, 7z or RAR archive",
}
_EXTENSIONS = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl", ".arff": "arff"}
_PREAMBLE = re.compile(rb"(?:\s+|(?:%|//|#|```)[^\n]*)*+")


def binary_format(head: bytes, extension: str) -> str | None:
    """parquet, arrow, or None for what may be text."""
    for magic, name in _COLUMNAR.items():
        if head.startswith(magic):
            return name
    for pattern, name in _FOREIGN.items():
        if re.match(pattern, head, re.DOTALL):
            raise DataError(f"this is {name}, which is not read; {_CONVERT}")
    if head.startswith(b"version https://git-lfs"):
        raise DataError("this is a Git LFS pointer, not the data; run git lfs pull")
    if head.startswith(b"PAR1") and extension in (".parquet", ".pq"):
        return "parquet"
    return None


def text_format(text: bytes, extension: str) -> str:
    """csv, jsonl or arff."""
    preamble = _PREAMBLE.match(text)
    start = text[preamble.end() if preamble else 0 :][:4096]
    if len(re.findall(rb"[\0-\x08\x0e-\x1a]", start)) > max(2, len(start) // 16):
        raise DataError(f"this is not text in a known encoding; pass --encoding, or {_CONVERT}")
    if re.match(rb"(?i)@(relation|attribute)\s", start):
        return "arff"
    if re.match(rb'\[\s*(\{\s*["}]|\[\s*["\d-]|\]\s*$)', start):
        raise DataError("this is one JSON array, not JSON Lines; convert it with jq -c '.[]'")
    if re.match(rb'\{[ \t]*\n\s*"', start):
        raise DataError("this is JSON spread over several lines, not JSON Lines; convert it with jq -c .")
    if re.match(rb'\{\s*("(?:[^"\\\n]|\\.)*+"\s*:|\}\s*\n)', start):
        return "jsonl"
    if re.match(rb"(?i)<(\?xml|!doctype|html|table[\s>])", start):
        raise DataError(f"this is XML or HTML, which is not read; {_CONVERT}")
    if re.match(rb"[-+]?\d+(\.\d+)? (qid:\d+ )?(0|[1-9]\d*):[-.\deE]+ [1-9]\d*:[-.\d]", start):
        raise DataError(f"this is a LIBSVM file, which is not read; {_CONVERT}")
    if re.match(rb"\|[^\n]*\n\|( ?:?-{2,}:? ?\|)+\n", start):
        raise DataError(f"this is a Markdown table, which is not read; {_CONVERT}")
    return _EXTENSIONS.get(extension, "csv")
