"""Parse JSON Lines."""

from __future__ import annotations

import codecs
import json
from collections.abc import Sequence
from typing import Any

import orjson

from streambnc_connectors.files.lines import UNDECODABLE, UNDECODABLE_REASON, Block
from streambnc_connectors.files.rows import Parsed
from streambnc_connectors.values.columns import Spelling
from streambnc_connectors.values.faults import Fault
from streambnc_connectors.values.limits import CHUNK_CELLS, MAX_NESTING
from streambnc_connectors.values.records import tabulate
from streambnc_connectors.values.tables import TableReader


class JsonLinesParser:
    block_bytes = 4 << 20

    def __init__(self, reader: TableReader) -> None:
        self._reader = reader

    def spelling(self) -> Spelling:
        return Spelling(self._reader.options.missing, self._reader.options.decimal)

    def parse(self, block: Block) -> Parsed:
        records, lines, faults = _decode(block)
        table, rows, record_faults = tabulate(records, self._reader, CHUNK_CELLS)
        n_records = len(rows) + len(record_faults)
        n_lines = lines[n_records] if n_records < len(records) else len(block.lines)
        faults = [fault for fault in faults if fault.row < n_lines]
        faults += [fault._replace(row=lines[fault.row]) for fault in record_faults]
        return Parsed(
            table, lines if len(rows) == len(lines) else [lines[row] for row in rows], faults, n_lines
        )


def _decode(block: Block) -> tuple[list[Any], Sequence[int], list[Fault]]:
    if not block.has_undecodable:
        try:
            return list(map(orjson.loads, block.lines)), range(len(block.lines)), []
        except orjson.JSONDecodeError:
            pass
    records, lines, faults = [], [], []
    for index, line in enumerate(block.lines):
        if line.strip():
            try:
                records.append(_decode_line(line))
                lines.append(index)
            except ValueError as error:
                faults.append(Fault(index, str(error)))
    return records, lines, faults


def _decode_line(line: bytes) -> Any:
    if UNDECODABLE in line:
        raise ValueError(UNDECODABLE_REASON)
    try:
        return orjson.loads(line)
    except orjson.JSONDecodeError as error:
        problem = f"not JSON: {error.msg} at character {error.pos + 1:,}"
    try:
        # Python writes NaN and Infinity, and files that were joined keep their byte-order marks.
        return json.loads(line.removeprefix(codecs.BOM_UTF8).decode())
    except RecursionError:
        raise ValueError(f"it is nested more than {MAX_NESTING} deep, the limit") from None
    except ValueError:
        raise ValueError(problem) from None
