"""The join's SQLite file: an entry for each key, its books, and a journal of what the model has done."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import starmap
from pathlib import Path
from typing import Any

import orjson

from streambnc_connectors.errors import RunError
from streambnc_connectors.join.matching import WAITING, Entry

_FORMAT = 1
_KEYS_IN_A_QUERY = 500
_SETUP = """
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
PRAGMA cache_size = -49152;
PRAGMA journal_size_limit = 67108864;
CREATE TABLE IF NOT EXISTS entries (
    id INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE, time REAL, state INTEGER,
    row BLOB, said BLOB, label BLOB
);
CREATE TABLE IF NOT EXISTS journal (step INTEGER PRIMARY KEY, work BLOB);
CREATE TABLE IF NOT EXISTS notes (name TEXT PRIMARY KEY, value BLOB);
"""


def store_path(model_path: Path) -> Path:
    return model_path.with_name(f"{model_path.name}.join.sqlite")


def remove_store(path: Path) -> None:
    for suffix in ("-wal", "-shm", ""):  # a log that outlived its file would damage the next
        Path(f"{path}{suffix}").unlink(missing_ok=True)


class Store:
    """Nothing that is written lasts until `commit`. With no path, the file is a temporary one."""

    def __init__(self, path: Path | None) -> None:
        self._db = sqlite3.connect(path or "", check_same_thread=False)
        try:
            if self._db.execute("PRAGMA user_version").fetchone()[0] > _FORMAT:
                raise RunError(f"{path} was written by a newer streambnc; upgrade to use it")
            self._db.executescript(f"{_SETUP}PRAGMA user_version = {_FORMAT};")
        except BaseException:
            self._db.close()
            raise

    def find(self, keys: Sequence[str]) -> Iterator[Entry]:
        keys = sorted(keys)  # so that each page of the index is visited once
        for start in range(0, len(keys), _KEYS_IN_A_QUERY):
            part = keys[start : start + _KEYS_IN_A_QUERY]
            query = f"SELECT * FROM entries WHERE key IN ({','.join('?' * len(part))})"
            yield from starmap(Entry, self._db.execute(query, part).fetchall())

    def due(self, after_id: int, timeout: float, now: float, most: int) -> list[Entry]:
        """The next entries whose time is up. A condition in SQL would scan all the others too."""
        found = []
        query = "SELECT * FROM entries WHERE id > ? ORDER BY id LIMIT ?"
        with closing(self._db.execute(query, (after_id, most))) as rows:
            for entry in starmap(Entry, rows):
                if not entry.time + timeout < now:
                    break
                found.append(entry)
        return found

    def write(self, added: Sequence[Entry], changed: Sequence[Entry]) -> None:
        """An entry only ever changes from open to closed, and then keeps just its label."""
        self._db.executemany(
            "UPDATE entries SET state = ?, label = ?, row = NULL, said = NULL WHERE id = ?",
            [(e.state, e.label, e.id) for e in changed],
        )
        self._db.executemany(
            "INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?, ?, ?, ?)",
            [
                (e.id, e.key, e.time, e.state, e.row, e.said if e.state == WAITING else None, e.label)
                for e in added
            ],
        )

    def forget(self, age: float, now: float, last_id: int) -> None:
        """Delete the entries up to `last_id` that are older than `age`."""
        self._db.execute(
            "DELETE FROM entries WHERE id < "
            "coalesce((SELECT id FROM entries WHERE time + ? >= ? OR id > ? ORDER BY id LIMIT 1), ?)",
            (age, now, last_id, last_id + 1),
        )

    def log(self, step: int, work: bytes) -> None:
        self._db.execute("INSERT INTO journal VALUES (?, ?)", (step, work))

    def journal(self, after_step: int) -> Iterator[bytes]:
        query = "SELECT work FROM journal WHERE step > ? ORDER BY step"
        return (work for (work,) in self._db.execute(query, (after_step,)))

    def first_step(self) -> int | None:
        return self._db.execute("SELECT min(step) FROM journal").fetchone()[0]

    def trim(self, last_step: int) -> None:
        self._db.execute("DELETE FROM journal WHERE step <= ?", (last_step,))

    def read_bytes(self, name: str) -> bytes | None:
        found = self._db.execute("SELECT value FROM notes WHERE name = ?", (name,)).fetchone()
        return found and found[0]

    def read(self, name: str) -> Any:
        return orjson.loads(self.read_bytes(name) or b"null")

    def note(self, name: str, value: Any) -> None:
        data = value if isinstance(value, bytes) else orjson.dumps(value)
        self._db.execute("INSERT OR REPLACE INTO notes VALUES (?, ?)", (name, data))

    def commit(self) -> None:
        self._db.commit()

    def close(self) -> None:
        self._db.close()
