"""Objects in S3, Google Cloud Storage, Azure and HDFS, through pyarrow's file systems."""

from __future__ import annotations

import contextlib
import errno
import os
import re
import secrets
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote, unquote

from streambnc.errors import DataError

_SCHEMES = {
    "s3": "s3",
    "s3a": "s3",
    "gs": "gs",
    "gcs": "gs",
    "abfs": "abfs",
    "abfss": "abfss",
    "hdfs": "hdfs",
}
# A secret key may hold slashes, but HDFS has none. A question mark starts the options only before name=.
_URL = re.compile(
    r"(?P<scheme>[a-zA-Z][a-zA-Z0-9+]+)://(?:(?<!hdfs://)(?P<user>[^/:@]*):(?P<secret>[^@]*)@)?"
    r"(?P<bucket>[^/?]*)/?(?P<key>.*?)(?P<options>\?\w+=.*)?",
    re.DOTALL,
)
_CREDENTIALS = re.compile(
    rf"\b({'|'.join(_SCHEMES)})(:/+)(?:(?<!hdfs://)[^/:@\s]*:[^@\s]*@)?(\S*?)(?:\?\w+=\S*)?(?=\s|$)"
)
_WILDCARD = re.compile(r"(\*\*/|\*\*|\*|\?|\[[^]/]+\])")
_WILDCARD_PATTERNS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
_ELSEWHERE = "write it to a local disk, and copy it there"
_READ_AHEAD = 8 << 20  # each read is a request


def locate(place: str | os.PathLike[str]) -> Path | Address:
    """An address for a URL, and a path for anything else."""
    if isinstance(place, Address):
        return place
    return Address(place) if isinstance(place, str) and _URL.fullmatch(place) else Path(place)


def without_credentials(text: str) -> str:
    """For a message that may quote an address as it was typed."""
    return _CREDENTIALS.sub(r"\1\2\3", text)


class Address(str):
    """The URL of an object. As text it has no credentials and no options, so it is safe to show and store."""

    store: _Store
    key: str

    def __new__(cls, url: str) -> Self:
        parts = _URL.fullmatch(url)
        if parts is None or parts["scheme"].lower() not in _SCHEMES:
            raise DataError(
                f"{url.partition(':')[0]}:// addresses cannot be used here; name a file, or an object "
                "in s3://, gs://, abfs:// or hdfs://. A download can be piped to -"
            )
        return cls._of(_Store.of(parts), parts["key"].rstrip("/"))

    @classmethod
    def on(cls, filesystem: Any, path: str) -> Self:
        """A path on any of pyarrow's file systems."""
        return cls._of(_Store(f"{filesystem.type_name}:/", "", (filesystem, "")), path)

    @classmethod
    def _of(cls, store: _Store, key: str) -> Self:
        address = str.__new__(cls, f"{store.name}/{key}".rstrip("/"))
        address.store, address.key = store, key
        return address

    def __add__(self, suffix: str) -> Self:
        return self._of(self.store, self.key + suffix)

    def __truediv__(self, name: str) -> Self:
        return self._of(self.store, f"{self.key}/{name}".lstrip("/"))

    @property
    def parents(self) -> list[Self]:
        return [self._of(self.store, self.key[: cut.start()]) for cut in re.finditer("^|/", self.key)]

    @property
    def name(self) -> str:
        return self.rpartition("/")[2]

    def stamp(self) -> list[int] | None:
        """The object's size and time, or None if there is no such object."""
        filesystem, path = self._located()
        found = filesystem.get_file_info(path)
        return [found.size, found.mtime_ns] if found.is_file else None

    def is_file(self) -> bool:
        return self.stamp() is not None

    exists = is_file

    def is_dir(self) -> bool:
        from pyarrow.fs import FileType

        filesystem, path = self._located()
        return filesystem.get_file_info(path).type == FileType.Directory

    def below(self) -> list[Self]:
        """The objects in this folder, at any depth."""
        from pyarrow.fs import FileSelector

        filesystem, path = self._located()
        try:  # with allow_not_found, HDFS would leave out the folders that it fails to list
            found = filesystem.get_file_info(FileSelector(path, recursive=True))
        except FileNotFoundError:
            return []
        return [
            self._of(self.store, (self.key + each.path[len(path) :]).lstrip("/"))
            for each in found
            if each.is_file
        ]

    def matches(self) -> list[Self]:
        """The objects and folders that this glob matches. As in a shell, wildcards skip hidden names."""
        pieces = _WILDCARD.split(self.key)
        if len(pieces) == 1:
            return []
        pattern = "".join(
            _WILDCARD_PATTERNS.get(piece, piece.replace("[!", "[^")) if index % 2 else re.escape(piece)
            for index, piece in enumerate(pieces)
        )
        keys = [each.key for each in self._of(self.store, pieces[0].rpartition("/")[0]).below()]
        found = (re.match(f"(?:{pattern})(?=/|$)", key) for key in keys)
        visible = {match[0] for match in found if match and "/." not in f"/{match[0]}"[len(pieces[0]) :]}
        return [self._of(self.store, key) for key in visible]

    def reader(self) -> Any:
        """The object's bytes as they are stored, from first to last."""
        filesystem, path = self._located()
        try:
            return filesystem.open_input_stream(path, compression=None, buffer_size=_READ_AHEAD)
        except FileNotFoundError:
            raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(self)) from None

    def read_bytes(self) -> bytes:
        with self.reader() as stream:
            return stream.read()

    def writer(self) -> Any:
        """A stream whose bytes become the object when it is closed, compressed if the name says so."""
        filesystem, path = self._located()
        return filesystem.open_output_stream(path)

    def upload(self, pieces: Iterable[bytes]) -> None:
        """Write the object so that readers find all of the old one or all of the new one.

        Closing a stream publishes whatever it holds, also after an interrupt, so the upload has another name.
        """
        if "hdfs" in self.partition("://")[0].lower():
            raise OSError(
                f"HDFS deletes a file before it replaces it, so a crash would lose it; {_ELSEWHERE}"
            )
        filesystem, path = self._located()
        partial = f"{path.removesuffix(self.name)}.{self.name}.{secrets.token_hex(4)}.partial"
        try:
            with filesystem.open_output_stream(partial, compression=None) as stream:
                for piece in pieces:
                    stream.write(piece)
            filesystem.move(partial, path)
        except BaseException as error:
            with contextlib.suppress(OSError):
                filesystem.delete_file(partial)
            if isinstance(error, NotImplementedError):  # Azure, without a hierarchical namespace
                raise OSError(f"this store cannot rename a file; {_ELSEWHERE}. {error}") from None
            raise

    def check_upload(self) -> None:
        """So that a run learns nothing that it cannot save."""
        if re.search("hdfs|abfs", self.partition("://")[0].lower()):
            (probe := self + ".probe").upload([])
            probe.unlink()

    def move(self, target: Address) -> None:
        filesystem, path = self._located()
        filesystem.move(path, target._located()[1])

    def unlink(self, missing_ok: bool = False) -> None:
        if not missing_ok or self.exists():
            filesystem, path = self._located()
            filesystem.delete_file(path)

    def _located(self) -> tuple[Any, str]:
        filesystem, root = self.store.connect()
        return filesystem, (root + self.key).rstrip("/")


class _Store:
    """A bucket, and the only holder of the credentials in its URL."""

    def __init__(self, name: str, url: str, connection: tuple[Any, str] | None = None) -> None:
        self.name, self._url, self._connection = name, url, connection

    @classmethod
    def of(cls, parts: re.Match[str]) -> Self:
        login = ""
        if parts["secret"] is not None:
            login = ":".join(quote(unquote(part), safe="") for part in parts.group("user", "secret")) + "@"
        url = f"{_SCHEMES[parts['scheme'].lower()]}://{login}{parts['bucket']}{parts['options'] or ''}"
        return cls(f"{parts['scheme']}://{parts['bucket']}", url)

    def connect(self) -> tuple[Any, str]:
        from pyarrow import ArrowException
        from pyarrow.fs import FileSystem

        if self._connection is None:
            try:
                filesystem, root = FileSystem.from_uri(self._url)
            except (ArrowException, OSError) as error:
                reason = without_credentials(str(error).replace(self._url, self.name))
                raise OSError(f"cannot use {self.name}: {reason}") from None
            self._connection = filesystem, root.rstrip("/") + "/"
        return self._connection
