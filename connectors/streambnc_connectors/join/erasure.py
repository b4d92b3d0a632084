"""Taking a person out of the join's file."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, cast

import numpy as np
import orjson

from streambnc import protocol
from streambnc.encoding.frames import Labels
from streambnc.engine import KnownRows
from streambnc.labels.schedule import Processor, Schedule
from streambnc_connectors.join.matching import EVENT, key_text
from streambnc_connectors.join.store import Store
from streambnc_connectors.pipeline.json_rows import as_table, parsed

_DONE_KEY = "run.forgotten"


def _key_column(store: Store) -> str:
    """A server's events have theirs under "key"."""
    return str(((store.read("run") or {}).get("reading") or {}).get("key") or "key")


def columns_of(store: Store) -> set[str]:
    """Those of events that are still to be sorted are known from their source."""
    position = (store.read("run") or {}).get("events", {}).get("position") or {}
    unsorted = (name for name, *_ in position.get("values", {}).get("columns", ()))
    return {_key_column(store), *store.columns(), *unsorted}


class JoinErasure:
    """Finds their events at once, and changes nothing until `remove`."""

    def __init__(self, store: Store, column: str, text: str, matches: Callable[[Any], bool]) -> None:
        self._store, self._column, self._matches = store, column, matches
        self._notes, self._run = store.read("join"), store.read("run")
        self._weight = self._run and self._run["reading"].get("weight")
        self.rejects_mark = self._run and self._run["marks"].get("rejects")
        self.keys = {key_text(text)} if column == _key_column(store) else set()
        self._events = [
            event
            for event in store.all_events()
            if event.key in self.keys or (event.row and matches(orjson.loads(event.row).get(column)))
        ]
        self.keys |= {event.key for event in self._events if event.key is not None}
        # Elsewhere rows are kept without their keys, and are known by being equal to these.
        numbers, self._distinct = {e.number for e in self._events}, {e.row for e in self._events}
        for event in store.all_events() if numbers else ():
            if event.number not in numbers:
                self._distinct.discard(event.row)

    def owns(self, row: dict[str, Any]) -> bool:
        return self._matches(row.get(self._column)) or orjson.dumps(row) in self._distinct

    def rows_for(self, model: Any) -> KnownRows | None:
        """The model notes which it was given, so that after a kill none is taken out twice."""
        done = model.metadata.get(_DONE_KEY, ())
        by_id = {f"{self._notes['id']}:{e.number}": e for e in self._events}
        events = [e for name, e in by_id.items() if name not in done and e.row and (e.at or e.learned >= 0)]
        if not events:
            return None
        model.metadata[_DONE_KEY] = list(by_id)
        rows, codes = parsed([event.row for event in events]), np.array([e.learned for e in events])
        weights = np.array([row.pop(self._weight, 1) for row in rows], float)
        return KnownRows(
            protocol.columns_of(model).read_frame(as_table(rows)),
            Labels(np.maximum(codes, 0), self._notes["totals"]["classes"]),
            weights,
            np.where(codes < 0, -1, [event.at for event in events]),
            np.array([event.row in self._distinct for event in events]),
        )

    def remove(self) -> int:
        """In one transaction. Returns how many events and labels have gone."""
        store, notes, n_gone = self._store, self._notes, len(self._events)

        def others(messages: list[Any]) -> list[Any]:
            nonlocal n_gone
            events = (
                m for m in messages if m[1] == EVENT and self._matches(orjson.loads(m[4]).get(self._column))
            )
            self.keys |= {message[3] for message in events}
            left = [message for message in messages if message[3] not in self.keys]
            n_gone += len(messages) - len(left)
            return left

        def blanked(step: dict[str, Any]) -> dict[str, Any]:
            """A row keeps its place and its weight, since later rows are known by their clocks."""
            rows = (
                {name: row[name] for name in row.keys() & {self._weight}} if self.owns(row) else row
                for row in step["rows"]
            )
            return step | {"rows": list(rows)}

        for side in ("events", "labels"):  # the first tells the second of more keys
            if self._run and (feed := self._run.get(side)):
                feed["held"] = {partition: others(held) for partition, held in feed["held"].items()}
                store.note("run", self._run)
                store.rewrite_blocks(side, others)
        store.rewrite_journal(blanked)
        if notes:
            schedule = Schedule(cast(Processor, None), can_unlearn=False, state=notes["schedule"])
            for event in self._events:
                schedule.skip(event)
            early = [label.key for label in store.early_labels(self.keys)]
            notes["totals"]["counts"]["waiting_labels"] -= len(early)
            n_gone += len(early)
            store.note("join", notes | {"schedule": schedule.state()})
            store.write_early(dict.fromkeys(early))
            store.delete([event.number for event in self._events])
        store.commit()
        return n_gone
