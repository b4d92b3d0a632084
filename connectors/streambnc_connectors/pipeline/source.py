"""What the runner asks of a source of rows."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import TYPE_CHECKING, Any, Protocol, runtime_checkable

from streambnc.values import typed
from streambnc.values.names import respell

if TYPE_CHECKING:
    import pyarrow as pa

    from streambnc.values.options import ReadOptions

Position = dict[str, Any]  # JSON, which only its source or sink understands

EMPTY_ROW = "the row is empty"


@dataclass(frozen=True)
class Reject:
    """A row or message that could not be read.

    `row` is how many rows of its chunk's table stand before it. `key` is the message's, and `kept` has the
    text of its `keep_text` columns, if the row could be split.
    """

    where: str
    reason: str
    text: str
    row: int = 0
    key: bytes | None = None
    kept: dict[str, str | None] | None = None


def is_predicting(options: ReadOptions) -> bool:
    """Then each row is owed an answer, so a row of empty cells is a bad one and is not passed over."""
    return options.target is None and bool(options.column_types) and not options.label_optional


def kept_cells(raw: pa.Table, rows: Sequence[int], names: Sequence[str]) -> list[dict[str, str | None]]:
    """`Reject.kept` for these rows of a table that has not been read."""
    if not (rows and names):
        return [{}] * len(rows)
    taken, stems = raw.take(rows), {name.partition(".")[0] for name in names}
    columns = zip(respell(taken.column_names, [*names, *stems]), taken.columns, strict=True)
    parts = (typed.flatten(name, each.combine_chunks()) for name, each in columns if name in {*names, *stems})
    texts = {name: typed.as_text(part).to_pylist() for name, part in chain(*parts) if name in names}
    return [{name: cells[row] for name, cells in texts.items()} for row in range(len(rows))]


@dataclass
class Chunk:
    """Some rows, and the position that a resumed run goes on from once they are learned.

    `where(i)` names the place that row i came from, and `keys` holds each row's message key, for the
    sources that have them. `tombstones` counts the messages that only say that a row was deleted.
    `origins` gives each message's "partition", "offset", or "timestamp" in milliseconds.
    """

    table: pa.Table
    position: Position
    rejects: list[Reject] = field(default_factory=list)
    where: Callable[[int], str] | None = None
    keys: Callable[[], list[bytes | None]] | None = None
    tombstones: int = 0
    origins: Callable[[str], list[int]] | None = None

    def as_rejects(self, faults: dict[int, str]) -> list[Reject]:
        """Rows of the table that have turned out bad, each for its reason."""
        rows = sorted(faults)
        values = self.table.take(rows).to_pylist() if rows else []
        return [
            Reject(self.where(row) if self.where else "a row", faults[row], json.dumps(cells, default=str))
            for row, cells in zip(rows, values, strict=True)
        ]


class Source(Protocol):
    @property
    def options(self) -> ReadOptions:
        """How the rows are read. After the first chunk, it spells columns as the tables do."""

    @property
    def target(self) -> str | None:
        """The name of the label column in the tables."""

    def identity(self) -> dict[str, Any]:
        """JSON that tells this source from another, with no secrets in it."""

    def chunks(self, position: Position | None = None) -> Iterator[Chunk]:
        """The rows after `position`. An idle source yields empty chunks, so the caller keeps control."""


@runtime_checkable
class LiveSource(Protocol):
    """A source that others keep adding to, and that wants to hear how far its rows are safe."""

    @property
    def lag(self) -> int:
        """About how many rows are waiting."""

    def commit(self, position: Position) -> None:
        """Everything before `position` is now in a checkpoint, or has been delivered."""

    def committed(self) -> Position | None:
        """The position last committed, if the source keeps it."""


@runtime_checkable
class Topic(Protocol):
    """A live source whose partitions can each be read at their own pace."""

    def behind(self) -> set[int] | None:
        """The partitions that may have more to read now, or None if that is not known."""

    def pace(self, resting: Collection[int], seconds: float) -> None:
        """Leave these partitions out of the next chunks, and wait at most this long for each chunk."""

    def position_at(self, seconds: float, position: Position | None = None) -> Position:
        """`position`, moved past the messages whose timestamps are before that time."""
