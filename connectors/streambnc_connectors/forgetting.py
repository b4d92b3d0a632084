"""Behind `streambnc forget`: taking a person out of a model and of every file that goes with it.

Each file is replaced whole. The join comes last, since it tells which rows and keys are theirs. So a run that
was killed can be made again.
"""

from __future__ import annotations

import glob
import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import orjson

import streambnc
from streambnc import protocol
from streambnc.engine import erase
from streambnc.storage.files import replace_atomically
from streambnc.storage.private import private_file, settle
from streambnc.storage.stores import locate
from streambnc.values.faults import listed, shown
from streambnc.values.names import respell, suggestion
from streambnc_connectors.errors import RunError
from streambnc_connectors.join.erasure import JoinErasure, columns_of
from streambnc_connectors.join.store import Store, store_path
from streambnc_connectors.pipeline.checkpoints import Checkpoints, RunRecord
from streambnc_connectors.pipeline.guard import remove_rows
from streambnc_connectors.pipeline.persons import Person, forgotten, values_of
from streambnc_connectors.pipeline.replicas import change_replicas
from streambnc_connectors.pipeline.versions import FORGOTTEN_FILE, GUARD_FILE, folder_of, note_erasure


@dataclass
class Report:
    # For each file that had something of theirs: how many of each kind of thing.
    removed: dict[str, dict[str, int]] = field(default_factory=dict)
    # The files of ours that were not found, and whether the model has counted rows that it no longer holds.
    missed: list[str] = field(default_factory=list)
    has_older_rows: bool = False
    is_column_full: bool = False  # so that some of its values were never told apart
    is_column_kept: bool = True  # or it finds only bad rows

    def add(self, place: object, **counts: int) -> None:
        if any(counts.values()):
            self.removed[str(place)] = {kind: count for kind, count in counts.items() if count}


def forget(path: str | os.PathLike[str], column: str, text: str, rejects: Sequence[str] = ()) -> Report:
    place = locate(path)
    has_join = isinstance(place, Path) and store_path(place).exists()
    if not has_join and not place.exists():
        raise RunError(f"there is no model {place}")
    with Checkpoints(path, resume=True) as checkpoints, ExitStack() as stack:
        try:
            store = stack.enter_context(closing(Store(store_path(Path(place))))) if has_join else None
            return _Forgetting(checkpoints, store, column, text).run(rejects)
        except sqlite3.Error as error:
            raise RunError(
                f"cannot use {store_path(Path(place))}: {error}; mend that, and run this again"
            ) from error


class _Forgetting:
    def __init__(self, checkpoints: Checkpoints, store: Store | None, column: str, text: str) -> None:
        self._checkpoints, self._path, self._store, self._text = checkpoints, checkpoints.path, store, text
        self._model = model = _opened(self._path) if self._path.exists() else None
        column, is_kept = _column_meant(model, store, column)
        self._person = person = Person.of(model, column, text)
        if not person.marks:
            raise RunError(f"{shown(text)} counts as missing in {shown(person.column)}, so it names nobody")
        self._matches, self._report = person.matcher(model), Report(is_column_kept=is_kept)
        self._join = JoinErasure(store, person.column, text, self._matches) if store else None
        self._marks: list[Any] = [{"name": f"{self._path.name}.rejects.jsonl", "bytes": 0}]  # of bad rows
        self._marks += [self._join.rejects_mark] if self._join else []

    def run(self, rejects: Sequence[str]) -> Report:
        path, report, person, join = self._path, self._report, self._person, self._join
        if self._model is not None:
            self._from_model(path, self._model)
        report.add(f"{path}.replicas", rows=change_replicas(self._checkpoints, self._from_replica))
        if isinstance(path, Path):
            versions = sorted((folder := folder_of(path)).glob("*.sbnc"))
            for version in versions:
                self._from_model(version, _opened(version))
            owns = join.owns if join else lambda row: self._matches(row.get(person.column))
            report.add(folder / GUARD_FILE, rows=remove_rows(folder / GUARD_FILE, owns))
            for left in _leftovers(path):
                left.unlink()
        for file in self._reject_files(rejects):
            report.add(file, rows=_rewrite(file, self._blank_reject))
        if isinstance(path, Path) and versions and not join and person.until:
            persons = [each for each in forgotten(path) if each.marks != person.marks]
            replace_atomically(folder / FORGOTTEN_FILE, [orjson.dumps([*persons, person])], private=True)
        if join and self._store:
            if (staged := Path(f"{path}.predictions.jsonl")).exists():
                report.add(staged, keys=_rewrite(staged, self._blank_key))
            report.add(store_path(Path(path)), messages=join.remove())
            self._store.scrub()
        return report

    def _erase(self, model: Any) -> tuple[int, int]:
        column, known = self._person.column, self._join.rows_for(model) if self._join else None
        return erase(protocol.engine_of(model), column, values_of(model, column, self._text), known)

    def _from_replica(self, model: Any) -> int:
        n_rows, n_values = self._erase(model)
        return n_rows or min(n_values, 1)

    def _from_model(self, path: Any, model: Any) -> None:
        state, column = protocol.engine_of(model).current(), self._person.column
        replay, vocabulary = state.history.replay, state.schema.by_name.get(column, state.schema.words)
        self._report.is_column_full |= vocabulary.is_full
        self._report.has_older_rows |= replay.first > 0
        if record := RunRecord.of(model):
            self._marks.append(record.rejects_mark)
            self._person.until = max(self._person.until, record.rows + record.rejected + record.unlabelled)
        n_rows, n_values = self._erase(model)
        if n_rows or n_values:
            note_erasure(model)
            model.save(path, replay=bool(len(replay)) or private_file(path).exists())
            self._report.add(path, rows=n_rows, values=n_values)

    def _reject_files(self, given: Sequence[str]) -> list[Path]:
        """Release 0.2 noted only the name."""
        files = {Path(name).resolve(strict=True) for name in given}
        for mark in filter(None, self._marks):
            places = Path(mark.get("path", mark["name"])), Path(str(self._path)).with_name(mark["name"])
            files |= {place.resolve() for place in places if place.is_file()}
            if mark["bytes"] and mark["name"] not in {*self._report.missed, *(file.name for file in files)}:
                self._report.missed.append(mark["name"])
        return sorted(files)

    def _blank_reject(self, line: bytes) -> bytes:
        text = line.partition(b', "text": ')[2].decode() if line.startswith(b'{"where"') else ""
        return b"{}" if self._person.is_in(text.replace("\\\\", "\\")) else line

    def _blank_key(self, line: bytes) -> bytes:
        """The key is a prediction's first field."""
        assert self._join is not None
        name, _, rest = line.partition(b'":')
        key = rest.partition(b',"prediction":')[0]
        is_theirs = key.endswith(b'"') and rest != key and orjson.loads(key) in self._join.keys
        return b'%b":""%b' % (name, rest[len(key) :].rstrip()) if is_theirs else line


def _opened(path: Any) -> Any:
    settle(path)
    model = streambnc.load(path)
    if protocol.lacks_private_file(model) and private_file(path).exists():
        raise RunError(f"{private_file(path)} is unreadable or another model's; mend that, or remove it")
    return model


def _column_meant(model: Any, store: Store | None, column: str) -> tuple[str, bool]:
    """Its spelling, and whether rows are kept with it: not if it is ignored, or read as a calendar."""
    kept: set[Any] = columns_of(store) if store else set()
    read: set[Any] = set()
    if model is not None:
        ignored = (RunRecord.of(model) or RunRecord({}, {})).reading.get("ignore", ())
        kept |= {*protocol.engine_of(model).current().schema.names, *(model.text_attributes or ())}
        read = {*protocol.columns_of(model).readings, *(name for each in ignored for name in each.split(","))}
    (column,) = respell([column], known := sorted(map(str, kept | read)))
    is_sparse = model is not None and protocol.is_sparse(model)
    if column not in known and not is_sparse:
        hint = suggestion(column, known, f"it has {listed(known)}")
        raise RunError(f"the model keeps no column {shown(column)}{hint}")
    return column, column not in read - kept or is_sparse


def _leftovers(path: Path) -> Iterator[Path]:
    """Of writers that were killed."""
    real, folder = path.resolve(), folder_of(path)
    yield from {each for p in (path, real) for each in p.parent.glob(f".{glob.escape(p.name)}.*partial")}
    yield from folder.glob(".*.partial")
    for private in folder.glob("*.sbnc.private*"):
        if not (folder / f"{private.name.partition('.')[0]}.sbnc").exists():
            yield private


def _rewrite(path: Path, change: Callable[[bytes], bytes]) -> int:
    """Each line keeps its length, since checkpoints know their places in the file by bytes."""
    with path.open("rb") as lines:
        changed = {number: new for number, line in enumerate(lines) if (new := change(line)) != line}
        if changed:
            lines.seek(0)
            pieces = (
                changed[number].ljust(len(line) - 1) + b"\n" if number in changed else line
                for number, line in enumerate(lines)
            )
            replace_atomically(path, pieces, private=True)
    return len(changed)
