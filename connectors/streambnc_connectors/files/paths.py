"""From paths, folders and globs to the files to read, in order."""

from __future__ import annotations

import glob
import logging
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from urllib.parse import unquote

from streambnc.errors import DataError
from streambnc_connectors.values.faults import listed

log = logging.getLogger(__name__)

STDIN = "-"
_COMPRESSED = re.compile(r"\.(gz|gzip|bz2|xz|zst|zstd|lz4|zip)$")
_DATA = {".csv", ".tsv", ".psv", ".tab", ".data", ".jsonl", ".ndjson", ".json", ".arff"}
_DATA |= {".parquet", ".pq", ".arrow", ".arrows", ".feather", ".ipc"}
_PERHAPS_DATA = {"", ".txt", ".dat"}


@dataclass(frozen=True)
class File:
    path: str
    # Names the file in a position: its absolute path, numbered if it is given more than once.
    key: str
    # Columns that folders such as year=2024 stand for.
    partition: dict[str, str] = field(default_factory=dict)

    @property
    def name(self) -> str:
        if self.path == STDIN:
            return "standard input"
        return self.path if self.path.isprintable() else ascii(self.path)


def extension(path: str) -> str:
    """The lower-case extension beneath any that names a compression."""
    return os.path.splitext(_COMPRESSED.sub("", path.lower()))[1]


def absolute(path: str) -> str:
    return path if path == STDIN else os.path.abspath(os.path.expanduser(path))


def find_files(paths: Sequence[str]) -> list[File]:
    if not paths:
        raise DataError("no file is given")
    files, seen = [], Counter[str]()
    for given in paths:
        for path, partition in _expand(given):
            key = absolute(path)
            seen[key] += 1
            files.append(File(path, key if seen[key] == 1 else f"{key} ({seen[key]})", partition))
    if seen[STDIN] > 1:
        raise DataError("standard input can be read only once")
    return files


def _expand(given: str) -> Iterator[tuple[str, dict[str, str]]]:
    if re.match(r"[a-z][a-z0-9+]+://", given):
        raise DataError(
            f"{given.partition(':')[0]}:// addresses are not read; download the file, or pipe it to -"
        )
    path = os.path.expanduser(given)
    if given == STDIN or os.path.exists(path):
        matches = [path]
    else:
        matches = sorted(glob.glob(path, recursive=True), key=_natural)
        if "**" in path:  # it has listed each folder's files already
            matches = [match for match in matches if not os.path.isdir(match)]
        if not matches:
            raise DataError(
                f"{given}: " + ("no file matches" if re.search(r"[*?]", given) else "no such file")
            )
    for match in matches:
        if match != STDIN and os.path.isdir(match):
            yield from ((inner, _partition(os.path.relpath(inner, match))) for inner in _folder(match))
        else:
            yield match, {}


def _folder(folder: str) -> list[str]:
    """The data files at any depth. Names that start with . or _ are bookkeeping, as in Spark's output."""

    def refuse(error: OSError) -> None:
        raise DataError(f"{error.filename}: {error.strerror}")

    paths = []
    for parent, folders, names in os.walk(folder, onerror=refuse):
        folders[:] = [name for name in folders if name[0] not in "._"]
        paths += [os.path.join(parent, name) for name in names if name[0] not in "._"]
    paths = [path for path in paths if not path.endswith(".rejects.jsonl")]
    data = [path for path in paths if extension(path) in _DATA]
    data = data or [path for path in paths if extension(path) in _PERHAPS_DATA]
    others = sorted(os.path.relpath(path, folder) for path in set(paths) - set(data))
    if not data:
        raise DataError(
            f"{folder}: no data file is in this folder" + (f", only {listed(others)}" if others else "")
        )
    if others:
        log.warning("%s: left out %s; name a file to have it read", folder, listed(others, 3))
    return sorted(data, key=_natural)


def _natural(path: str) -> tuple[list[int | str], str]:
    """part-2 comes before part-10."""
    pieces = re.split(r"([0-9]+)", path)
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], path


def _partition(relative_path: str) -> dict[str, str]:
    pairs = (folder.partition("=") for folder in relative_path.split(os.sep)[:-1])
    return {
        unquote(name): "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for name, equals, value in pairs
        if name and equals
    }
