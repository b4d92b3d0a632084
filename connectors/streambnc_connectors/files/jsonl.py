"""Parse JSON Lines."""

import contextlib
import json
from collections.abc import Sequence
from typing import Any

import orjson

from streambnc.values import limits
from streambnc.values.faults import Fault
from streambnc.values.records import has_huge_number
from streambnc.values.tables import TableReader
from streambnc_connectors.files.lines import UNDECODABLE, UNDECODABLE_REASON, Block
from streambnc_connectors.files.raw_rows import NO_TABLE, Rows


class Parser:
    block_bytes = 4 << 20

    def __init__(self, header: dict[str, Any], reader: TableReader) -> None:
        self._reader = reader

    def parse(self, block: Block) -> Rows:
        records, numbers, faults = _decode(block)
        return Rows(NO_TABLE, numbers, block.stop, block.excerpt, faults).with_records(records, self._reader)


def _decode(block: Block) -> tuple[list[Any], Sequence[int], list[Fault]]:
    if not (block.has_undecodable or has_huge_number(block.text)):
        with contextlib.suppress(orjson.JSONDecodeError):
            return list(map(orjson.loads, block.lines)), range(block.first_line, block.stop), []
    records, faults = {}, []
    for number, line in enumerate(block.lines, block.first_line):
        try:
            if line.strip():
                records[number] = decode_line(line)
        except ValueError as error:
            faults.append(Fault(number, str(error)))
    return [*records.values()], [*records], faults


def decode_line(line: str) -> Any:
    if UNDECODABLE in line:
        raise ValueError(UNDECODABLE_REASON)
    if not has_huge_number(line.encode()):
        with contextlib.suppress(orjson.JSONDecodeError):
            return orjson.loads(line)
    try:
        # Python writes NaN and Infinity, and files that were joined keep their byte-order marks.
        return json.loads(line.removeprefix("\ufeff"))
    except RecursionError:
        raise ValueError(f"it is nested more than {limits.MAX_NESTING} deep, the limit") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"not JSON: {error.msg} at character {error.pos + 1:,}") from None
