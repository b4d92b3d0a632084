"""From paths, folders and globs to the files to read, in order."""

import glob
import logging
import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from urllib.parse import unquote

from streambnc.errors import DataError
from streambnc.escapes import harmless, quoted
from streambnc.storage.stores import Address
from streambnc.values.faults import listed
from streambnc_connectors.files.formats import BY_EXTENSION

log = logging.getLogger(__name__)

STDIN = "-"
_COMPRESSED = re.compile(r"\.(gz|gzip|bz2|xz|zst|zstd|lz4|zip)$")
_OURS = r"(rejects|sbnc\.predictions)\.jsonl|versions.(\d+|guard|forgotten)\.json|sbnc(\.lock|\.private)?"
_BOOKKEEPING = re.compile(rf"(^|[/\\])([._]|~\$)|\.({_OURS})$")
_PERHAPS_DATA = {"", ".txt", ".dat"}
_TABLES = {"a Delta": "_delta_log", "a Hudi": ".hoodie", "an Iceberg": "metadata"}


@dataclass(frozen=True)
class File:
    path: str
    # Names the file in a position: its absolute path, numbered if it is given more than once.
    key: str
    # Columns that folders such as year=2024 stand for.
    partition: dict[str, str]

    @property
    def name(self) -> str:
        if self.path == STDIN:
            return "standard input"
        return self.path if harmless(self.path) == self.path else quoted(self.path)

    def stamp(self) -> list[int] | None:
        """Size and time; None for what can be read only once."""
        if isinstance(self.path, Address):
            return self.path.stamp()
        status = os.stat(self.path) if self.path != STDIN and os.path.isfile(self.path) else None
        return status and [status.st_size, status.st_mtime_ns]


def extension(path: str) -> str:
    """The lower-case extension beneath any that names a compression."""
    return os.path.splitext(_COMPRESSED.sub("", path.lower()))[1]


def absolute(path: str) -> str:
    is_local = path != STDIN and not isinstance(path, Address)
    return os.path.abspath(os.path.expanduser(path)) if is_local else str(path)


def find_files(paths: Sequence[str]) -> list[File]:
    if not paths:
        raise DataError("no file is given")
    files, seen = [], Counter[str]()
    try:
        for path, partition in chain.from_iterable(map(_expand, paths)):
            seen[key := absolute(path)] += 1
            files.append(File(path, key if seen[key] == 1 else f"{key} ({seen[key]})", partition))
    except OSError as error:
        raise DataError(f"{error.filename}: {error.strerror}" if error.filename else str(error)) from None
    if seen[STDIN] > 1:
        raise DataError("standard input can be read only once")
    return files


def _expand(given: str) -> Iterator[tuple[str, dict[str, str]]]:
    matches: Sequence[str] = [path := os.path.expanduser(given)]
    if isinstance(given, Address):
        matches = [given] if given.is_file() or given.is_dir() else given.matches()
    elif given != STDIN and not os.path.exists(path):  # a ** lists each folder's files itself
        matches = [at for at in glob.glob(path, recursive=True) if "**" not in path or os.path.isfile(at)]
    if not matches:
        raise DataError(f"{given}: " + ("no file matches" if re.search(r"[*?]", given) else "no such file"))
    if matches[0] not in (given, path):
        _refuse_tables(matches)
    for match in sorted(matches, key=_natural):
        if match.is_dir() if isinstance(match, Address) else match != STDIN and os.path.isdir(match):
            yield from ((inner, _partition(inner[len(match) :])) for inner in _folder(match))
        else:
            yield match, {}


def _walk(folder: str) -> Iterator[str]:
    for entry in filter(lambda entry: entry.name[0] not in "._", os.scandir(folder)):
        yield from _walk(entry.path) if entry.is_dir(follow_symlinks=False) else [entry.path]


def _folder(folder: str) -> list[str]:
    """The data files at any depth, without the bookkeeping of Spark, Excel and our own runs."""
    found = folder.below() if isinstance(folder, Address) else _walk(folder)
    paths = [path for path in found if not _BOOKKEEPING.search(path[len(folder) :])]
    _refuse_tables(paths)
    data = [path for path in paths if extension(path) in BY_EXTENSION]
    data = data or [path for path in paths if extension(path) in _PERHAPS_DATA]
    others = sorted(os.path.relpath(path, folder) for path in set(paths) - set(data))
    if others and not data:
        raise DataError(f"{folder}: no data file is in it, only {listed(others)}")
    if others:
        log.warning("%s: left out %s; name a file to have it read", folder, listed(others, 3))
    return sorted(data, key=_natural)


def _refuse_tables(paths: Sequence[str]) -> None:
    """Only a table's log tells which rows of its files still stand. Partitions have no log of their own."""
    places = (path if isinstance(path, Address) else Path(os.path.abspath(path)) for path in paths)
    folders = {folder for place in places for folder in place.parents}
    # In a store each look is a request, and there may be a folder for each hour.
    partition = re.compile(r".*=.*|[-\d]+" if paths and isinstance(paths[0], Address) else ".*=.*")
    for folder in sorted(folder for folder in folders if not partition.fullmatch(folder.name)):
        for name, marker in _TABLES.items():
            with suppress(OSError):  # a folder above may not be ours to read
                if (marked := folder / marker).is_dir() and (marker != "metadata" or _is_icebergs(marked)):
                    raise DataError(
                        f"{folder} is {name} table, whose files also hold deleted and outdated rows; export "
                        "its current rows to Parquet, or read it with Spark and pass it to spark.learn"
                    )


def _is_icebergs(folder: Path | Address) -> bool:
    names = folder.below() if isinstance(folder, Address) else os.listdir(folder)
    return any(re.search(r"(^|/)(v\d+|\d+-[-0-9a-f]{36})(\.gz)?\.metadata\.json", name) for name in names)


def _natural(path: str) -> tuple[list[int | str], str]:
    """part-2 comes before part-10."""
    pieces = re.split(r"([0-9]+)", path)
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], path


def _partition(relative_path: str) -> dict[str, str]:
    pairs = re.findall(r"([^/=]+)=([^/]*)/", relative_path.replace(os.sep, "/"))
    return {unquote(name): unquote(value).replace("__HIVE_DEFAULT_PARTITION__", "") for name, value in pairs}
