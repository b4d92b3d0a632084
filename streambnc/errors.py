"""The errors and warnings that streambnc raises on purpose."""

import sys
import warnings
from collections.abc import Iterable


class StreamBNCError(Exception):
    """Base of every error whose message is meant for the user."""


class DataError(StreamBNCError, ValueError):
    """A row, batch or file cannot be used. The model is left as it was."""


class ModelFileError(StreamBNCError, ValueError):
    """A model file is damaged, too new or too large, or a model cannot be written to one."""


class MergeError(StreamBNCError, ValueError):
    """Two models cannot be merged."""


class BudgetWarning(UserWarning):
    """The model reached `max_size` and gave up some detail."""


class DataWarning(UserWarning):
    """The rows can be used, but are probably not what was meant."""


def first_few(texts: Iterable[str], most: int, separator: str = ", ") -> str:
    """A list for a message, as in "a, b and 7 more"."""
    texts = list(texts)
    return separator.join(texts[:most]) + (f" and {len(texts) - most:,} more" if texts[most:] else "")


def missing_extra(feature: str, extra: str) -> str:
    return f"{feature} needs an extra: in a clone of streambnc, run pip install '.[{extra}]'"


def warn(message: str, category: type[Warning]) -> None:
    """At the first caller outside this package."""
    frame, level = sys._getframe(), 1  # noqa: SLF001
    while frame.f_back is not None and frame.f_globals.get("__name__", "").startswith("streambnc."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)
