"""Match the columns of a source with the names that the user, the model and earlier files gave them."""

import difflib
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from streambnc.errors import DataError
from streambnc.values.faults import listed, shown
from streambnc.values.limits import MAX_COLUMNS, MAX_NESTING, TOO_WIDE
from streambnc.values.options import ReadOptions

ID_NAME = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid|key|index|idx|no|nr|number)$|^id[\W_]|^unnamed)|[a-z](Id|ID)$"
)
# Narrower, since whole numbers under such a name are read as codes. A bare "id" is the row's own.
_ENTITIES = "account|card|client|customer|device|item|merchant|product|seller|shop|store|terminal|user"
_ENTITIES += "|acct|buyer|cust|driver|employee|member|movie|patient|player|student|subscriber|supplier|vendor"
CODE_NAME = re.compile(
    r"(?i:[\W_]id$|^id[\W_][a-z]|(^|[\W_])(code|zip|zipcode|postcode|sku|mcc|uid)$"
    rf"|^({_ENTITIES})([\W_]?(id|key|no|nr|number))?$)|[a-z](Id|ID|Code)$"
)
TIME_NAME = re.compile(r"(?i)(time|date|stamp|(^|[\W_])(ts|at|epoch))(_[mun]?s)?$")
# Fewer values than these may all differ, or all rise, by chance.
FEWEST_IDS, FEWEST_VALUES = 10, 20
# Customers may take so many rows to come back, and theirs is often the best column.
_FEWEST_CODES = 500
_LISTS = {option: f"--{option}" for option in ("nominal", "ignore", "text", "number", "calendar", "words")}
_LISTS["keep_text"] = "--keep"


def clean(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().strip("\ufeff")


def fold(name: str) -> str:
    return unicodedata.normalize("NFKC", clean(name)).casefold()


def position_name(index: int) -> str:
    """The name of a column that has none."""
    return f"c{index + 1}"


def as_position(given: str | int) -> int | None:
    return int(given) if re.fullmatch(r"-?[0-9]{1,9}", str(given)) else None


def respell(names: Sequence[str], known: Iterable[str]) -> list[str]:
    """Each name as it is already known, where only letter case or spaces differ."""
    known = dict.fromkeys(known)
    names = [name if name in known else clean(name) for name in names]
    present = set(names)
    absent = {fold(name): name for name in known if name not in present}
    return [name if name in known else absent.pop(fold(name), name) for name in names]


def named_in(flags: Iterable[str], columns: Iterable[str]) -> list[str]:
    """The names in flags such as "id,date" that are among these columns."""
    wanted = set(map(fold, columns))
    return [name for flag in flags for name in flag.split(",") if fold(name) in wanted]


def nearest(name: object, names: Iterable[Any]) -> Any:
    """The name that was probably meant, or None."""
    by_folded = {fold(str(each)): each for each in names if len(str(each)) < 200}
    close = difflib.get_close_matches(fold(str(name)[:200]), by_folded, n=1)
    return by_folded[close[0]] if close else None


def suggestion(name: object, names: Iterable[Any], otherwise: str = "") -> str:
    """The end of a message about a name that is none of these."""
    if (near := nearest(name, names)) is None:
        return otherwise and f"; {otherwise}"
    return f"; did you mean {shown(near) if isinstance(near, str) else repr(near)}?"


def is_an_id(name: str, values: Sequence[Any]) -> bool:
    """Whether nearly every row has its own value, and that is no measurement."""
    if len(values) < _FEWEST_CODES and CODE_NAME.search(name):
        return False
    n_distinct, is_named = len(set(values)), ID_NAME.search(name) is not None
    if n_words := sum(isinstance(value, str) for value in values):
        is_varied = n_distinct > 0.95 * len(values) and (is_named or 2 * n_words > len(values))
        return is_varied and len(values) >= (2 if is_named else FEWEST_IDS)
    numbers = np.array(values, float)
    if (
        n_distinct <= max(0.8 * len(values), 1)
        or not (np.isfinite(numbers) & (numbers == np.rint(numbers))).all()
    ):
        return False
    steps = np.diff(numbers)
    if len(values) < FEWEST_VALUES:  # a few sorted measurements also rise
        return is_named or (len(values) >= 5 and bool((steps == 1).all()))
    is_dense = n_distinct == len(values) and np.ptp(numbers) < 1.5 * len(values)
    return is_named or bool((steps > 0).mean() > 0.9 or is_dense)


def flattened(record: dict, ignores: Callable[[str], bool] = lambda name: False) -> dict[str, Any]:
    """Parts of nested objects and arrays are named with dots. An ignored one is None."""
    flat: dict[str, Any] = {}

    def add(value: dict | list, prefix: str, depth: int) -> None:
        if depth > MAX_NESTING:
            raise DataError(f"it is nested more than {MAX_NESTING} deep, the limit")
        if len(flat) + len(value) > MAX_COLUMNS:
            raise DataError(TOO_WIDE)
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            name = f"{prefix}{key}"
            if isinstance(item, (dict, list)):
                if not ignores(name):
                    add(item, name + ".", depth + 1)
                    continue
                item = None
            if name in flat:
                raise DataError(f"two of its keys flatten to {shown(name)}")
            flat[name] = item

    add(record, "", 1)
    return flat


class Roles:
    """The options, with each column spelled as the tables spell it once that column has been seen."""

    def __init__(self, options: ReadOptions) -> None:
        self.options = options
        # A position means a column of the first table, wherever that column is in later ones.
        self.pinned: dict[str, str] = {}
        self.unmatched: list[tuple[str, str]] = []
        self.columns: list[str] = []
        self.unasked: set[str] = set()  # ignored, unless a flag names them
        self._index()

    def _index(self) -> None:
        self.target = None if self.options.target is None else str(self.options.target)
        self.weight = self.options.weight
        self.nominal, self.text = (
            frozenset(self.options.nominal),
            frozenset({*self.options.text, *self.options.words}),
        )
        self.number, self.kept = frozenset(self.options.number), frozenset(self.options.keep_text)
        self.named = [name for option in _LISTS for name in getattr(self.options, option)]
        self.named += filter(None, (self.target, self.weight))
        self._ignored = {*self.options.ignore, *self.unasked.difference(self.named)} - {*self.options.needed}

    def resolve(self, columns: Sequence[str]) -> None:
        """Look for the options' columns among these."""
        self.columns, self.unmatched = list(columns), []
        options, finder = self.options, _Finder(columns)
        changes: dict = {"needed": tuple(finder.find(name) or name for name in options.needed)}
        for option, flag in _LISTS.items():
            given = [part for name in getattr(options, option) for part in finder.split(name)]
            changes[option] = tuple(self._found(finder, flag, name) for name in given)
        for option in ("target", "weight"):
            if getattr(options, option) is not None:
                changes[option] = self._found(finder, f"--{option}", getattr(options, option))
        self.options = replace(options, **changes)
        self._index()

    def pin(self, columns: Sequence[str]) -> None:
        """Have positions count only these columns, if they are the first to be seen."""
        if not self.columns:
            self.resolve(columns)

    def _found(self, finder: "_Finder", flag: str, given: str | int) -> str:
        given = self.pinned.get(str(given), given)
        name = finder.find(given)
        if name is None:
            self.unmatched.append((flag, str(given)))
            return str(given)
        if as_position(given) is not None:
            self.pinned[str(given)] = name
        return name

    def without_duplicates(self, names: Sequence[str]) -> list[str]:
        """Of two columns with one name, one must be ignored by its position."""
        counts, names = Counter(names), list(names)
        ignored = {part for given in self.options.ignore for part in str(given).split(",")}
        for index, name in enumerate(names):
            if counts[name] > 1 and {str(index + 1), position_name(index)} & ignored:
                names[index] = position_name(index)
        for name in (name for name, count in Counter(names).items() if count > 1):
            first, second, *_ = (index + 1 for index, other in enumerate(names) if other == name)
            remedy = f"rename one, or pass --ignore {second}"
            raise DataError(f"columns {first} and {second} are both named {shown(name)}; {remedy}")
        return names

    def ignores(self, name: str) -> bool:
        """Ignoring a nested column ignores its parts."""
        while name not in self._ignored:
            name, dot, _ = name.rpartition(".")
            if not dot:
                return False
        return True

    def require(self, flags: Sequence[str]) -> None:
        """Refuse the source if it lacks a column that one of these flags names."""
        for flag, given in self.unmatched:
            if flag in flags:
                raise DataError(f"{flag} {shown(given)} is not a column; {self._hint(given)}")
        if self.target is not None and (self.ignores(self.target) or self.target == self.weight):
            raise DataError(f"the target {shown(self.target)} cannot also be ignored or be the weight")
        for name in {*self.options.calendar} & {self.target, self.weight, *self.nominal, *self.text}:
            raise DataError(f"--calendar replaces {shown(name)}, so no other flag can name it")
        for name in {*self.options.words} & {self.target, self.weight, *self.number, *self._ignored}:
            raise DataError(f"--words reads {shown(name)} as its words, so no other flag can name it")
        if self.weight is not None and self.ignores(self.weight):
            raise DataError(f"the weight {shown(self.weight)} cannot also be ignored")

    def _hint(self, given: str) -> str:
        columns = self.columns
        if as_position(given) is not None:
            return f"positions run from 1 to {len(columns)}, and -1 is the last"
        if columns and columns[0] == position_name(0) and columns[-1] == position_name(len(columns) - 1):
            return f"there is no header, so give a position from 1 to {len(columns)}, or pass --header"
        if len(columns) == 1:
            return f"the only column is {shown(columns[0])}; for more, pass --delimiter or --sheet"
        return f"the columns are {listed(columns, 12)}{suggestion(given, columns)}"


class _Finder:
    def __init__(self, columns: Sequence[str]) -> None:
        self._columns = columns
        parents = [name[: dot.start()] for name in columns for dot in re.finditer(r"\.", name[:200])]
        self._exact = {*columns, *parents}
        self._folded = {fold(name): name for name in reversed([*columns, *parents])}

    def find(self, given: str | int) -> str | None:
        """A name comes before a position, for columns that are named by numbers."""
        if isinstance(given, str):
            name = given if given in self._exact else self._folded.get(fold(given))
            if name is not None:
                return name
        position = as_position(given)
        if position and abs(position) <= len(self._columns):
            return self._columns[position - (position > 0)]
        return None

    def split(self, given: str) -> list[str]:
        """Take "a,b" as two columns, unless one column has that name."""
        parts = str(given).split(",")
        is_list = self.find(given) is None and any(self.find(part) for part in parts)
        return parts if is_list else [given]
