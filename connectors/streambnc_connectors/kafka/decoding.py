"""From a topic's messages to rows, by the rules that files are read by."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any

from streambnc.values.limits import CHUNK_CELLS
from streambnc.values.options import ReadOptions
from streambnc.values.records import tabulate
from streambnc.values.tables import TableReader
from streambnc_connectors.kafka.formats.connect import TOMBSTONE
from streambnc_connectors.kafka.formats.messages import Formats
from streambnc_connectors.kafka.formats.registry import Registry
from streambnc_connectors.pipeline.source import Chunk, Reject, kept_cells

Decoder = Callable[[bytes], Mapping[str, Any]]

_REJECT_TEXT_BYTES = 100_000  # even when escaped, this fits in a message of a rejects topic


class MessageReader:
    """Remembers each column's spelling and type, so a resumed run must `restore` it."""

    def __init__(self, options: ReadOptions, decoder: Decoder | None, registry: Registry | None) -> None:
        self._decoder, self._label_optional = decoder, options.label_optional
        self._formats = Formats(options if decoder is None else ReadOptions(), registry)
        self._tables = TableReader(
            replace(options, label_optional=options.label_optional or options.target is not None)
        )

    @property
    def options(self) -> ReadOptions:
        return replace(self._tables.options, label_optional=self._label_optional)

    def state(self) -> dict[str, Any]:
        return {**self._tables.state(), "decimal": self._tables.spelling.decimal}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._tables.restore(state)
        self._tables.spelling.decimal = state["decimal"]

    def read(self, messages: list[Any]) -> tuple[Chunk, list[Any]]:
        """A chunk with no position yet, and the last messages, if their many keys did not fit in it."""
        records, indices, reasons = self._decode(messages)
        raw, rows, faults = tabulate(records, self._tables, CHUNK_CELLS)
        n_records = len(rows) + len(faults)
        n_taken = indices[n_records] if n_records < len(records) else len(messages)
        table, value_faults = self._tables.read(raw)
        reasons |= {indices[fault.row]: fault.reason for fault in faults}
        reasons |= {indices[rows[fault.row]]: fault.reason for fault in value_faults}
        good: Sequence[int] = range(n_taken)
        kept = messages[:n_taken]
        if table.num_rows < n_taken:
            good = [index for index in indices[:n_records] if index not in reasons]
            kept = [messages[index] for index in good]
        bad_rows = [fault.row for fault in value_faults]
        texts = kept_cells(raw, bad_rows, self.options.keep_text)
        cells = {indices[rows[row]]: each for row, each in zip(bad_rows, texts, strict=True)}
        rejects = [
            _reject(messages[index], reasons[index], bisect_left(good, index), cells.get(index))
            for index in sorted(reasons)
            if index < n_taken
        ]
        chunk = Chunk(
            table, {}, rejects, where=lambda row: _place(kept[row]), keys=lambda: [m.key for m in kept]
        )
        chunk.origins = lambda part: list(map(attrgetter(part), kept))
        chunk.tombstones = n_taken - len(kept) - len(rejects)
        return chunk, messages[n_taken:]

    def _decode(self, messages: list[Any]) -> tuple[list[Any], Sequence[int], dict[int, str]]:
        """The records, the index of each one's message, and why others are bad. The rest are tombstones."""
        if self._decoder is None and (records := self._formats.plain_records(messages)) is not None:
            return records, range(len(messages)), {}
        records, indices, reasons = [], [], {}
        for index, message in enumerate(messages):
            try:
                record = TOMBSTONE if message.value is None else self._record(message)
            except ValueError as error:
                reasons[index] = str(error)
                continue
            if record is not TOMBSTONE:
                records.append(record)
                indices.append(index)
        return records, indices, reasons

    def _record(self, message: Any) -> Any:
        if self._decoder is None:
            return self._formats.record(message)
        try:
            record = self._decoder(message.value)
        except Exception as error:  # a caller's decoder may raise anything
            raise ValueError(f"the decoder raised {error!r}") from None
        return dict(record) if isinstance(record, Mapping) else record


def _place(message: Any) -> str:
    return f"{message.topic}, partition {message.partition}, offset {message.offset}"


def _reject(message: Any, reason: str, row: int, kept: dict[str, str | None] | None) -> Reject:
    text = (message.value or b"")[:_REJECT_TEXT_BYTES].decode(errors="backslashreplace")
    return Reject(_place(message), reason, text, row, message.key, kept)
