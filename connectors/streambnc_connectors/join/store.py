"""The join's SQLite file: its events and early labels, messages to be sorted, and the model's journal."""

from __future__ import annotations

import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import starmap
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from streambnc.labels.schedule import NO_LABEL, SKIPPED, Event
from streambnc.storage.files import make_private
from streambnc_connectors.errors import RunError
from streambnc_connectors.join import format1

_FORMAT = 2
_IN_A_QUERY = 500
_SETTINGS = """
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
PRAGMA cache_size = -49152;
PRAGMA journal_size_limit = 67108864;
"""
_TABLES = """
BEGIN;
CREATE TABLE IF NOT EXISTS events (
    number INTEGER PRIMARY KEY, time REAL, label INTEGER, learned INTEGER, is_scored INTEGER,
    at INTEGER, label_time REAL, label_number INTEGER, key TEXT UNIQUE, row BLOB, probabilities BLOB
);
CREATE TABLE IF NOT EXISTS early (key TEXT PRIMARY KEY, time REAL, code INTEGER, number INTEGER);
CREATE INDEX IF NOT EXISTS early_by_time ON early (time);
CREATE TABLE IF NOT EXISTS blocks (feed TEXT, time REAL, kind INTEGER, serial INTEGER, messages BLOB);
CREATE INDEX IF NOT EXISTS blocks_in_order ON blocks (feed, time, kind, serial);
CREATE TABLE IF NOT EXISTS journal (step INTEGER PRIMARY KEY, work BLOB);
CREATE TABLE IF NOT EXISTS notes (name TEXT PRIMARY KEY, value BLOB);
"""


@dataclass(slots=True)
class KeptEvent(Event):
    """A row of the table `events`."""

    at: int = 0  # the model's `n_rows` when it was learned
    label_time: float = 0.0
    label_number: int = 0  # the place of its standing label among all labels
    key: str | None = None  # None once a later event has the key
    row: bytes = b""  # as JSON. Format 1 did not keep it past its label
    probabilities: bytes = b""  # as predicted, by the classes' codes


class EarlyLabel(NamedTuple):
    key: str
    time: float
    code: int
    number: int


def store_path(model_path: Path) -> Path:
    return model_path.with_name(f"{model_path.name}.join.sqlite")


def _files(path: Path) -> list[Path]:
    """The store comes last, as a log that outlived its file would damage the next."""
    return [Path(f"{path}{suffix}") for suffix in ("-wal", "-shm", "")]


def remove_store(path: Path) -> None:
    for file in _files(path):
        file.unlink(missing_ok=True)


class Store:
    """Nothing that is written lasts until `commit`. With no path, the file is a temporary one."""

    def __init__(self, path: Path | None) -> None:
        for file in _files(path) if path else ():
            make_private(file, create=file == path)  # SQLite gives new logs the store's mode
        self._db = db = sqlite3.connect(path or "", check_same_thread=False)
        try:
            if (format := db.execute("PRAGMA user_version").fetchone()[0]) > _FORMAT:
                raise RunError(f"{path} was written by a newer streambnc; upgrade to use it")
            db.executescript(_SETTINGS + _TABLES)
            if format == 1:
                format1.upgrade(db)
            db.execute(f"PRAGMA user_version = {_FORMAT}")
            db.commit()
        except BaseException:
            db.close()
            raise

    def with_keys(self, keys: Iterable[str]) -> Iterator[KeptEvent]:
        return starmap(KeptEvent, self._select("events", "key", keys))

    def with_numbers(self, numbers: Iterable[int]) -> Iterator[KeptEvent]:
        return starmap(KeptEvent, self._select("events", "number", numbers))

    def unscored(self, after: int, most: int) -> list[KeptEvent]:
        query = "SELECT * FROM events WHERE number > ? AND NOT is_scored ORDER BY number LIMIT ?"
        return list(starmap(KeptEvent, self._db.execute(query, (after, most)).fetchall()))

    def all_events(self) -> Iterator[KeptEvent]:
        return starmap(KeptEvent, self._db.execute("SELECT * FROM events"))

    def columns(self) -> list[str]:
        query = "SELECT DISTINCT j.key FROM events, json_each(nullif(CAST(row AS TEXT), '')) AS j"
        return [name for (name,) in self._db.execute(query)]

    def delete(self, numbers: Iterable[int]) -> None:
        self._db.executemany("DELETE FROM events WHERE number = ?", zip(numbers))

    def rewrite_blocks(self, feed: str, change: Callable[[Any], Any]) -> None:
        self._rewrite("blocks", "messages", change, "feed = ?", feed)

    def rewrite_journal(self, change: Callable[[Any], Any]) -> None:
        self._rewrite("journal", "work", change, "?", 1)

    def _rewrite(self, table: str, column: str, change: Callable[[Any], Any], where: str, value: Any) -> None:
        for row in self._db.execute(f"SELECT rowid FROM {table} WHERE {where}", (value,)).fetchall():
            (stored,) = self._db.execute(f"SELECT {column} FROM {table} WHERE rowid = ?", row).fetchone()
            changed = orjson.dumps(change(orjson.loads(stored)))
            self._db.execute(f"UPDATE {table} SET {column} = ? WHERE rowid = ?", (changed, *row))

    def scrub(self) -> None:
        """Leave nothing that was deleted, in free pages or in the log."""
        self._db.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE);")

    def write(self, added: Sequence[KeptEvent], changed: Sequence[KeptEvent]) -> None:
        self._for_each(
            "UPDATE events SET label = ?, learned = ?, is_scored = ?, at = ?, label_time = ?, "
            "label_number = ? WHERE number = ?",
            [
                (e.label, e.learned, +e.is_scored, e.at, e.label_time, e.label_number, e.number)
                for e in changed
            ],
        )
        replaced = [(event.number,) for event in changed if event.key is None]
        self._for_each("UPDATE events SET key = NULL WHERE number = ?", replaced)
        self._for_each(
            "INSERT INTO events VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", list(map(_as_row, added))
        )

    def forget(self, before: float, last_number: int) -> None:
        """Delete the events up to that number which are older than that time."""
        self._db.execute(
            "DELETE FROM events WHERE number < "
            "coalesce((SELECT number FROM events WHERE time >= ? OR number > ? ORDER BY number LIMIT 1), ?)",
            (before, last_number, last_number + 1),
        )

    def roll_back(self, n_rows: int, n_labels: int, closed: int) -> tuple[int, int, int, list[int]]:
        """The model is as it was after so many rows and labels, and the later labels are not believed.

        Returns how many events are then open, waiting, and provisional; and those whose labels were held
        back at the time, and have been learned since.
        """
        query = (
            "SELECT number FROM events WHERE learned >= 0 AND at >= ? AND label >= 0 AND label_number <= ?"
        )
        held = [number for (number,) in self._db.execute(query, (n_rows, n_labels))]
        self._db.execute(f"UPDATE events SET learned = {NO_LABEL} WHERE learned >= 0 AND at >= ?", (n_rows,))
        skip = f"label = {SKIPPED}, is_scored = 1"
        self._db.execute(f"UPDATE events SET {skip} WHERE label_number > ?", (n_labels,))
        self._db.execute(f"UPDATE early SET code = {SKIPPED} WHERE number > ?", (n_labels,))
        waiting = f"label = {NO_LABEL}"
        query = f"SELECT count(*), total({waiting}), total({waiting} AND learned >= 0) FROM events "
        counts = self._db.execute(f"{query} WHERE number > ? AND NOT is_scored", (closed,)).fetchone()
        return int(counts[0]), int(counts[1]), int(counts[2]), held

    def early_labels(self, keys: Iterable[str]) -> Iterator[EarlyLabel]:
        return starmap(EarlyLabel, self._select("early", "key", keys))

    def write_early(self, labels: dict[str, EarlyLabel | None]) -> None:
        self._for_each("DELETE FROM early WHERE key = ?", [(k,) for k in labels if not labels[k]])
        self._for_each("INSERT OR REPLACE INTO early VALUES (?, ?, ?, ?)", [*filter(None, labels.values())])

    def expire_early(self, before: float) -> tuple[int, int]:
        """Returns how many went, and how many of those were believed."""
        query = "SELECT count(*), total(code >= 0) FROM early WHERE time < ?"
        n_gone, n_believed = self._db.execute(query, (before,)).fetchone()
        if n_gone:
            self._db.execute("DELETE FROM early WHERE time < ?", (before,))
        return n_gone, int(n_believed)

    def add_block(self, feed: str, first: tuple[float, int, int], messages: bytes) -> None:
        self._db.execute("INSERT INTO blocks VALUES (?, ?, ?, ?, ?)", (feed, *first, messages))

    def first_block(self, feed: str) -> tuple[float, int, int] | None:
        query = "SELECT time, kind, serial FROM blocks WHERE feed = ? ORDER BY time, kind, serial LIMIT 1"
        return self._db.execute(query, (feed,)).fetchone()

    def take_block(self, feed: str, first: tuple[float, int, int]) -> bytes:
        where = "FROM blocks WHERE feed = ? AND time = ? AND kind = ? AND serial = ?"
        (messages,) = self._db.execute(f"SELECT messages {where}", (feed, *first)).fetchone()
        self._db.execute(f"DELETE {where}", (feed, *first))
        return messages

    def log(self, step: int, work: bytes) -> None:
        self._db.execute("INSERT INTO journal VALUES (?, ?)", (step, work))

    def journal(self, after_step: int) -> Iterator[bytes]:
        query = "SELECT work FROM journal WHERE step > ? ORDER BY step"
        return (work for (work,) in self._db.execute(query, (after_step,)))

    def first_step(self) -> int | None:
        return self._db.execute("SELECT min(step) FROM journal").fetchone()[0]

    def trim(self, last_step: int) -> None:
        self._db.execute("DELETE FROM journal WHERE step <= ?", (last_step,))

    def read(self, name: str) -> Any:
        found = self._db.execute("SELECT value FROM notes WHERE name = ?", (name,)).fetchone()
        return found and orjson.loads(found[0])

    def note(self, name: str, value: Any) -> None:
        self._db.execute("INSERT OR REPLACE INTO notes VALUES (?, ?)", (name, orjson.dumps(value)))

    def commit(self) -> None:
        self._db.commit()

    def close(self) -> None:
        self._db.close()

    def _for_each(self, statement: str, rows: Sequence[Any]) -> None:
        if rows:  # most of a server's steps have none
            self._db.executemany(statement, rows)

    def _select(self, table: str, column: str, values: Iterable[Any]) -> Iterator[tuple[Any, ...]]:
        ordered = sorted(values)  # so that each page of the index is visited once
        for start in range(0, len(ordered), _IN_A_QUERY):
            part = ordered[start : start + _IN_A_QUERY]
            query = f"SELECT * FROM {table} WHERE {column} IN ({','.join('?' * len(part))})"
            yield from self._db.execute(query, part).fetchall()


def _as_row(e: KeptEvent) -> tuple[Any, ...]:
    # sqlite3 binds a bool or bytes only after a slow search for an adapter.
    state = e.number, e.time, e.label, e.learned, +e.is_scored, e.at, e.label_time, e.label_number
    return *state, e.key, bytearray(e.row), bytearray(e.probabilities)
