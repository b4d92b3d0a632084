"""Labels as they are written in predictions and figures."""

from typing import Any

from streambnc.values.reading import tidy


def spelt(value: Any) -> str:
    """The way that a file has it."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def spelling(label: Any) -> str:
    """Labels that share this are one class, as 1 and "1" are, True and "TRUE", or two forms of a letter."""
    text = tidy(spelt(label))
    return text.lower() if text.lower() in ("true", "false") else text


def class_names(classes: list[Any]) -> list[str]:
    names = [spelt(label) for label in classes]
    return names if len(set(names)) == len(names) else [repr(label) for label in classes]
