"""Split one delimited record into cells, by rules that leave no stray quote unnoticed."""

from __future__ import annotations

import re


class QuoteError(Exception):
    """A quoted cell does not end as it should. `still_open` says that more text might end it."""

    def __init__(self, still_open: bool) -> None:
        self.still_open = still_open


class Splitter:
    """A quote opens a cell only at its start, spaces aside. Elsewhere, as in 5" nail, it is text."""

    def __init__(self, delimiter: str, quote: str) -> None:
        self.delimiter, self.quote = delimiter.encode(), quote.encode()
        mark, quoting = re.escape(self.delimiter), re.escape(self.quote or b'"')
        padding = rb"[ ]*+" if delimiter == "\t" else rb"[ \t]*+"
        self._quoted = re.compile(rb"%b%b((?:[^%b]++|%b%b)*+)(%b?)" % (padding, *[quoting] * 5))
        if delimiter == " ":
            self._plain = re.compile(padding + rb"([^ \t\n]*+)")
            self._gap = re.compile(rb"[ \t]*+(\n)|[ \t]++")
        else:
            self._plain = re.compile(rb"([^%b\n]*+)" % mark)
            self._gap = re.compile(rb"%b(?:(\n)|%b)" % (padding, mark))

    def split_plain(self, line: bytes) -> list[bytes]:
        """The cells of a line that has no quote."""
        return line.split() if self.delimiter == b" " else line.split(self.delimiter)

    def has_quote(self, line: bytes) -> bool:
        return bool(self.quote) and self.quote in line

    def split(self, text: bytes, start: int, most_cells: int) -> tuple[list[bytes], int]:
        """The record at `start` and where the next begins. It stops early after more than `most_cells`."""
        cells: list[bytes] = []
        while len(cells) <= most_cells:
            if cell := self._quoted.match(text, start):
                if not cell[2]:
                    raise QuoteError(still_open=True)
                cells.append(cell[1].replace(self.quote * 2, self.quote))
            else:
                cell = self._plain.match(text, start)
                assert cell is not None  # the pattern matches the empty string
                cells.append(cell[1])
            gap = self._gap.match(text, cell.end())
            if gap is None:
                raise QuoteError(still_open=False)
            start = gap.end()
            if gap[1]:
                break
        return cells, start

    def join(self, cells: list[bytes]) -> bytes:
        """A record that any parser reads as these cells."""
        if not self.quote:
            return self.delimiter.join(cells)
        quote = self.quote
        return self.delimiter.join([quote + cell.replace(quote, quote * 2) + quote for cell in cells])
