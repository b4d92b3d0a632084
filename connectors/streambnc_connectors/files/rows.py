"""What the reader of one file hands to the source."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import pyarrow as pa

from streambnc_connectors.files.lines import Block
from streambnc_connectors.values.columns import Spelling
from streambnc_connectors.values.faults import Fault


@dataclass
class Rows:
    """Raw rows of a file, with the line or row number of each, and the cursor that comes after them."""

    table: pa.Table
    numbers: Sequence[int]
    unit: str
    text_of: Callable[[int], str]
    cursor: dict[str, Any]
    faults: list[Fault] = field(default_factory=list)
    # There are enough rows to say that a column is lacking.
    shows_columns: bool = True
    # Later rows cannot bring more columns.
    fixed_columns: bool = True


@dataclass
class Parsed:
    """The rows in the first `n_lines` of a block. Lines count from 0, in the faults too."""

    table: pa.Table
    lines: Sequence[int]
    faults: list[Fault]
    n_lines: int
    # The length in lines of each row that has several.
    spans: dict[int, int] = field(default_factory=dict)


class Parser(Protocol):
    """Reads one text format."""

    block_bytes: int

    def spelling(self) -> Spelling: ...

    def parse(self, block: Block) -> Parsed:
        """Uses at least one line of a final block."""


class ChangedError(Exception):
    """The part of a file that was already read is no longer the same."""
