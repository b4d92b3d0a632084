"""Read one JSON array of objects, or objects one after another, without holding them all."""

import io
import json
import re
from collections.abc import Iterator
from typing import Any

from streambnc.errors import DataError
from streambnc.values.limits import MAX_NESTING, MAX_ROW_BYTES, TOO_LONG
from streambnc_connectors.files.binary import Rows, TableReader, record_rows
from streambnc_connectors.files.lines import encoding_of

_PIECE = 1 << 20
_GAP = re.compile(r"[\s,]*")


def read(file: Any, reader: TableReader, n_done: int) -> Iterator[Rows]:
    marked = json.detect_encoding(head := file.read(MAX_ROW_BYTES))
    encoding = reader.options.encoding or (encoding_of(head) if marked == "utf-8" else marked)
    file.seek(0)
    try:
        yield from record_rows(_records(io.TextIOWrapper(file, encoding)), reader, n_done)
    except UnicodeError:
        raise DataError(f"it has bytes that {encoding} does not allow; pass --encoding") from None


def _records(file: io.TextIOWrapper) -> Iterator[tuple[Any, int]]:
    decode, text, end, number, is_open = json.JSONDecoder().raw_decode, "", 0, 1, False
    while True:
        start = _GAP.match(text, end).end()  # type: ignore[union-attr]
        if text.startswith("]" if is_open else ("[", "\ufeff"), start):
            is_open, end = text[start] == "[", start + 1
            continue
        try:
            record, end = decode(text, start)
        except RecursionError:
            raise DataError(f"row {number:,} is nested more than {MAX_NESTING} deep, the limit") from None
        except ValueError as error:
            text, end, problem = text[start:], 0, str(error).partition(": line")[0]
            if len(text) > MAX_ROW_BYTES:
                raise DataError(f"row {number:,} is not JSON, or {TOO_LONG}") from None
            if not (more := file.read(max(_PIECE, min(len(text), MAX_ROW_BYTES - len(text))))):
                if text or is_open:
                    raise EOFError(f"row {number:,} is not JSON: {problem}") from None
                return
            text += more
            continue
        yield record, end - start
        number += 1
