"""The upgrade of a join's file from format 1, inside the transaction that opens it.

Format 1 dropped a row once it was learned, so those events cannot be corrected. Nor did it record delays.
"""

from __future__ import annotations

import sqlite3
from typing import Any

import orjson

_WAITING, _EARLY, _LEARNED, _TIMED_OUT, _SKIPPED = range(5)
_NO_LABEL, _SKIPPED_LABEL = -1, -2
_POINTS = 256


def upgrade(db: sqlite3.Connection) -> None:
    notes = {name: orjson.loads(value) for name, value in db.execute("SELECT * FROM notes")}
    if "join" in notes:
        _upgrade_entries(db, notes["join"])
    for side in ("events", "labels") if "run" in notes else ():
        feed, serial = notes["run"][side], 0
        for held in feed["held"].values():
            for message in held:
                message.insert(2, serial := serial + 1)
        feed["serial"] = serial
    db.executemany("UPDATE notes SET value = ? WHERE name = ?", [(orjson.dumps(notes[n]), n) for n in notes])
    for (step,) in db.execute("SELECT step FROM journal").fetchall():
        work = orjson.loads(db.execute("SELECT work FROM journal WHERE step = ?", (step,)).fetchone()[0])
        scored = [code for code in work["codes"] if code >= 0]
        work |= {"unlearned": [], "scored": scored, "probabilities": work.pop("said")}
        db.execute("UPDATE journal SET work = ? WHERE step = ?", (orjson.dumps(work), step))
    db.execute("DROP TABLE entries")


def _upgrade_entries(db: sqlite3.Connection, notes: dict[str, Any]) -> None:
    books = notes.pop("books")
    classes, counts, clock = books["classes"], books["counts"], books["clock"]

    def code_of(label: bytes | None, otherwise: int) -> int:
        if label is None:
            return otherwise
        if (value := orjson.loads(label)) not in classes:
            classes.append(value)
        return classes.index(value)

    db.create_function("code_of", 2, code_of)
    # Keys such as 7.0 are now spelt 7.
    whole = "rtrim(rtrim(key, '0'), '.')"
    db.execute(
        f"UPDATE OR IGNORE entries SET key = {whole} "
        f"WHERE rtrim(key, '0') GLOB '*[0-9].' AND key GLOB '*0' AND {whole} = printf('%d', key)"
    )
    db.execute(
        f"INSERT INTO early SELECT key, time, code_of(label, {_SKIPPED_LABEL}), 0 FROM entries "
        f"WHERE state = {_EARLY}"
    )
    label = f"code_of(label, CASE state WHEN {_SKIPPED} THEN {_SKIPPED_LABEL} ELSE {_NO_LABEL} END)"
    db.execute(
        f"INSERT INTO events SELECT id, time, {label}, code_of(label, {_NO_LABEL}), state != {_WAITING}, "
        f"0, time, 0, key, coalesce(row, x''), coalesce(said, x'') FROM entries "
        f"WHERE state IN ({_WAITING}, {_LEARNED}, {_TIMED_OUT}, {_SKIPPED})"
    )
    n_events, n_waiting = books["last_id"], counts.pop("waiting")
    points = db.execute(
        "SELECT time, id FROM entries WHERE (? - id) % ? = 0 ORDER BY id",
        (n_events, 1 + n_events // _POINTS**2),
    ).fetchall()
    times, numbers = zip(*points or [(clock, n_events)], strict=True)
    progress = {
        "n_events": n_events,
        "n_waiting": n_waiting,
        "n_open": n_waiting,
        "closed": books["swept_id"],
    }
    delays = {"times": times, "numbers": numbers, "counted_from": clock}
    delays |= dict.fromkeys(("clock", "batch", "before_batch"), clock)
    notes["schedule"] = {"progress": progress, "delays": delays} if n_events else None
    notes["totals"] = {"clock": clock, "classes": classes, "counts": counts | {"corrections": 0}}
    notes["totals"]["lateness"] = notes.pop("lateness")
