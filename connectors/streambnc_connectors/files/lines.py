"""Cut text in any encoding into blocks of whole UTF-8 lines, from a position that can be checked."""

import codecs
import json
import re
import time
import zlib
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from streambnc.errors import DataError
from streambnc.values.limits import MAX_ROW_BYTES, TOO_LONG
from streambnc_connectors.files.streams import PATIENCE_SECONDS, ByteStream

# Stands for bytes that the encoding does not allow. It is a noncharacter, so text never holds it.
UNDECODABLE = "\uffff"
UNDECODABLE_REASON = "it has bytes that the file's encoding does not allow; pass --encoding if that is wrong"
_MARK = "streambnc.mark"
codecs.register_error(_MARK, lambda error: ("\uffff", error.end))


def encoding_of(sample: bytes) -> str:
    """UTF-8 or Windows-1252, by a typical line. In the whole sample, one stray byte would rule out UTF-8."""
    import chardet

    lines = [line for line in sample.splitlines(keepends=True) if not line.isascii()] or [b""]
    line = lines[len(lines) // 2]
    found = chardet.detect(line, include_encodings=["utf-8", "cp1252"], max_bytes=len(line) + 1)
    return codecs.lookup(found["encoding"] or "utf-8").name


@dataclass
class Block:
    """Whole lines in UTF-8, each ended by one newline."""

    text: bytes
    first_line: int
    raw: bytes
    # No larger block can follow from this line, so whatever is unfinished here stays unfinished.
    final: bool = True
    # It is cut short by its size, and not by a pause or the end.
    is_full: bool = False

    @cached_property
    def stop(self) -> int:
        """The number of the line after it."""
        return self.first_line + self.text.count(b"\n")

    @cached_property
    def lines(self) -> list[str]:
        return self.text.decode().split("\n")[:-1]

    @property
    def has_undecodable(self) -> bool:
        return not self.text.isascii() and UNDECODABLE.encode() in self.text

    def excerpt(self, number: int, n_lines: int = 1) -> str:
        start = number - self.first_line
        return "\n".join(self.lines[start : start + n_lines]).replace(UNDECODABLE, "\ufffd")


class Lines:
    """The blocks of a file depend only on where they start, so a resumed run meets the same ones."""

    def __init__(self, stream: ByteStream, encoding: str | None) -> None:
        self._stream = stream
        encoding, marked = encoding and codecs.lookup(encoding).name, json.detect_encoding(stream.head())
        if marked != "utf-8" and marked.startswith(encoding or ""):  # with its byte order
            encoding = marked.removesuffix("-sig")
        self._decoder = None if encoding in (None, "utf-8") else codecs.getincrementaldecoder(encoding)(_MARK)
        # None while all is ASCII. Bytes that pass through the decoder come out as UTF-8.
        self.encoding = "utf-8" if encoding else None
        self._buffer, self._at_end = b"", False
        self._offset = self._checksum = self._n_lines = 0

    @property
    def exhausted(self) -> bool:
        return self._at_end and not self._buffer

    def is_full(self, size: int) -> bool:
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
                raise DataError(f"line {self._n_lines + 1:,} {TOO_LONG}")
            size = min(2 * size, MAX_ROW_BYTES + 1)
        raw, final = self._buffer[:end], is_last or (size >= MAX_ROW_BYTES and self.is_full(size))
        return Block(self._text(raw), self._n_lines + 1, raw, final, self.is_full(size)) if raw else None

    def advance(self, block: Block, n_lines: int) -> None:
        """Move past the first lines of the latest block."""
        used = block.raw
        if n_lines < block.stop - block.first_line:
            used = re.findall(rb"\A(?:[^\r\n]*+(?:\r\n?|\n)){%d}+" % n_lines, used)[0]
        self._consume(used)
        self._n_lines += n_lines

    def cursor(self) -> dict[str, Any]:
        place = {"bytes": self._offset, "checksum": self._checksum, "lines": self._n_lines}
        return {**place, "encoding": self.encoding}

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
        while length < size and not self._at_end and self._stream.ready(max(0, deadline - time.monotonic())):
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
            self.encoding = self.encoding or encoding_of(text)
            text = text.decode(self.encoding, _MARK).encode()
        if b"\r" in text:
            text = text.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        return text if text.endswith(b"\n") else text + b"\n"
