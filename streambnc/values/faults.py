"""What is said about rows that cannot be used."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from streambnc.encoding.hidden import without_addresses
from streambnc.errors import first_few
from streambnc.escapes import quoted

_LONGEST_EXCERPT = 4096
# A column's name is left, and so is a date, whose order may be the very fault.
_QUOTED = re.compile(
    r"""(column |--\w+ )?(?<!\w)(['"])((?:\d\d?|\d{4})[-/.]\d\d?[-/.]\d\d(?:\d\d)?\b)?.*?\2"""
)


class Fault(NamedTuple):
    """Why one row cannot be used."""

    row: int
    reason: str
    # A file is refused outright, because its other rows may be misread too.
    fatal: bool = False


def shown(value: object, width: int = 40) -> str:
    """A value from the data for a one-line message: short, escaped, and with no e-mail address."""
    text = without_addresses(str(value)[:_LONGEST_EXCERPT])
    return quoted(text if len(text) <= width else text[: width - 3] + "...")


def for_the_log(message: str) -> str:
    """A quoted cell with five digits or more may be someone's amount or id, so only its form is kept."""

    def masked(cell: re.Match[str]) -> str:
        first, *rest = re.split(r"(?<=\d)", cell[0])
        return cell[0] if cell[1] or cell[3] or len(rest) < 5 else first + re.sub(r"\d", "#", "".join(rest))

    return _QUOTED.sub(masked, without_addresses(message))


def listed(values: Sequence[object], most: int = 8) -> str:
    return first_few(map(shown, values), most)


def excerpt(text: str) -> str:
    """The part of a rejected row that is kept."""
    text = text if len(text) <= _LONGEST_EXCERPT else text[:_LONGEST_EXCERPT] + "..."
    return text.encode(errors="backslashreplace").decode()
