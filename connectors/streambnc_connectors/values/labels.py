"""Labels as text."""

from typing import Any


def class_names(classes: list[Any]) -> list[str]:
    """Labels as text, spelt the way that a file has them."""

    def spelt(label: Any) -> str:
        if isinstance(label, float) and label.is_integer():
            return str(int(label))
        return str(label).lower() if isinstance(label, bool) else str(label)

    names = [spelt(label) for label in classes]
    return names if len(set(names)) == len(names) else [repr(label) for label in classes]
