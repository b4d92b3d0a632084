"""Cut text in any encoding into blocks of whole UTF-8 lines, from a position that can be checked."""

from __future__ import annotations

import codecs
import re
import time
import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from streambnc.errors import DataError
from streambnc_connectors.files.streams import PATIENCE_SECONDS, ByteStream
from streambnc_connectors.values.limits import MAX_ROW_BYTES

# Stands for bytes that the encoding does not allow. It is a noncharacter, so text never holds it.
UNDECODABLE = "\uffff".encode()
UNDECODABLE_REASON = (
    "it has bytes that the file's encoding does not allow; pass --encoding if that is misjudged"
)
_MARK = "streambnc.mark"
codecs.register_error(_MARK, lambda error: ("\uffff", error.end))

_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


@dataclass
class Block:
    """Whole lines in UTF-8, each ended by one newline."""

    text: bytes
    first_line: int
    # No larger block can follow from this line, so whatever is unfinished here stays unfinished.
    final: bool
    raw: bytes

    @cached_property
    def ends(self) -> np.ndarray:
        """Where each line's newline is."""
        return np.flatnonzero(np.frombuffer(self.text, np.uint8) == ord("\n"))

    @cached_property
    def lines(self) -> list[bytes]:
        return self.text.split(b"\n")[:-1]

    @cached_property
    def has_undecodable(self) -> bool:
        return not self.text.isascii() and UNDECODABLE in self.text

    def excerpt(self, index: int, n_lines: int = 1) -> str:
        start = self.ends[index - 1] + 1 if index else 0
        return self.text[start : self.ends[index + n_lines - 1]].decode().replace("\uffff", "\ufffd")


class Lines:
    """The blocks of a file depend only on where they start, so a resumed run meets the same ones."""

    def __init__(self, stream: ByteStream, encoding: str | None) -> None:
        self._stream = stream
        head = stream.head()
        encoding = encoding and codecs.lookup(encoding).name
        if encoding in (None, "utf-16"):  # which leaves the byte order open
            encoding = _marked_encoding(head) or (encoding and "utf-16-le")
        self._decoder = None if encoding in (None, "utf-8") else codecs.getincrementaldecoder(encoding)(_MARK)
        # None while all is ASCII. Bytes that pass through the decoder come out as UTF-8.
        self.encoding = "utf-8" if encoding else None
        self._buffer = b""
        self._at_end = False
        self._offset = self._checksum = self._n_lines = 0

    @property
    def exhausted(self) -> bool:
        return self._at_end and not self._buffer

    def is_full(self, size: int) -> bool:
        """Whether a block of this size is cut short by its size, and not by a pause or the end."""
        return len(self._buffer) > size

    def block(self, size: int) -> Block | None:
        """The next lines, about `size` bytes of them, left in place. None if a pipe has no whole line yet."""
        while True:
            self._fill(size + 1)
            is_last = self._at_end and not self.is_full(size)
            end = len(self._buffer) if is_last else self._last_line_end(size)
            if end or not self.is_full(size):
                break
            if size > MAX_ROW_BYTES:
                raise DataError(
                    f"line {self._n_lines + 1:,} is longer than {MAX_ROW_BYTES >> 20} MiB, the limit"
                )
            size = min(2 * size, MAX_ROW_BYTES + 1)
        if not end:
            return None
        raw = self._buffer[:end]
        final = is_last or (size >= MAX_ROW_BYTES and self.is_full(size))
        return Block(self._text(raw), self._n_lines + 1, final, raw)

    def advance(self, block: Block, n_lines: int) -> None:
        """Move past the first lines of the latest block."""
        used = block.raw
        if n_lines < len(block.ends):
            used = re.findall(rb"\A(?:[^\r\n]*+(?:\r\n?|\n)){%d}+" % n_lines, used)[0]
        self._consume(used)
        self._n_lines += n_lines

    def cursor(self) -> dict[str, Any]:
        return {
            "bytes": self._offset,
            "checksum": self._checksum,
            "lines": self._n_lines,
            "encoding": self.encoding,
        }

    def seek(self, cursor: dict[str, Any]) -> bool:
        """Read up to a cursor. False if what comes before it has changed; lines added after it are fine."""
        last = b"\n"
        while self._offset < cursor["bytes"] and not self.exhausted:
            self._fill(1 << 20)
            piece = self._buffer[: cursor["bytes"] - self._offset]
            self._consume(piece)
            last = piece[-1:] or last
        self._n_lines, self.encoding = cursor["lines"], cursor["encoding"]
        if (self._offset, self._checksum) != (cursor["bytes"], cursor["checksum"]):
            return False
        self._fill(2)
        if last in b"\r\n" or not self._buffer:
            return True
        # The last line had no line end. If it has gone on since, it was read in part.
        line_end = b"\r\n" if self._buffer.startswith(b"\r\n") else self._buffer[:1]
        self._consume(line_end)
        return line_end in b"\r\n"

    def _consume(self, used: bytes) -> None:
        self._checksum = zlib.crc32(used, self._checksum)
        self._offset += len(used)
        self._buffer = self._buffer[len(used) :]

    def _fill(self, size: int) -> None:
        pieces, length = [self._buffer], len(self._buffer)
        deadline = time.monotonic() + PATIENCE_SECONDS
        while length < size and not self._at_end:
            if not self._stream.ready(max(0.0, deadline - time.monotonic())):
                break
            piece = self._stream.read(max(size - length, 4096))
            self._at_end = not piece
            if self._decoder is not None:
                piece = self._decoder.decode(piece, self._at_end).encode(errors="backslashreplace")
            pieces.append(piece)
            length += len(piece)
        self._buffer = b"".join(pieces)

    def _last_line_end(self, size: int) -> int:
        buffer = self._buffer
        end = buffer.rfind(b"\n", 0, size) + 1
        # A carriage return at the very end may yet be followed by its newline.
        end = max(end, buffer.rfind(b"\r", end, min(size, len(buffer) - 1)) + 1)
        return end + 1 if end and buffer[end - 1 : end + 1] == b"\r\n" else end

    def _text(self, raw: bytes) -> bytes:
        text = raw.removeprefix(codecs.BOM_UTF8) if self._offset == 0 else raw
        if not text.isascii():
            text = self._as_utf8(text)
        if b"\r" in text:
            text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        return text if text.endswith(b"\n") else text + b"\n"

    def _as_utf8(self, text: bytes) -> bytes:
        if _is_utf8(text):
            self.encoding = self.encoding or "utf-8"
            return text
        if self.encoding is None:
            # Windows-1252 is almost never valid UTF-8 by chance, so a fair share of valid lines decides.
            valid = [_is_utf8(line) for line in text.splitlines() if not line.isascii()]
            self.encoding = "utf-8" if 5 * sum(valid) >= len(valid) else "cp1252"
        return text.decode(self.encoding, _MARK).encode()


def _is_utf8(text: bytes) -> bool:
    try:
        text.decode()
    except UnicodeDecodeError:
        return False
    return True


def _marked_encoding(head: bytes) -> str | None:
    if head.startswith(codecs.BOM_UTF8):
        return "utf-8"
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if head.startswith(mark):
            return encoding
    # With no mark, UTF-16 shows in the zero half of each ASCII character.
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) / 4 and min(even, odd) <= len(head) / 32:
        return "utf-16-le" if odd > even else "utf-16-be"
    return None
