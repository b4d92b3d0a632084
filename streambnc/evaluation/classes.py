"""Labels as small integers that keep their meaning for a whole stream."""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

NO_CLASS = -1


class ClassCodes:
    """Numbers each label when it is first met. A model's own numbering shifts as classes arrive."""

    def __init__(self, labels: Iterable[Any] = ()) -> None:
        self.labels: list[Any] = []
        self._codes: dict[Any, int] = {None: NO_CLASS}
        for label in labels:
            self.code(label)

    def __len__(self) -> int:
        return len(self.labels)

    def code(self, label: Any) -> int:
        if label not in self._codes:
            self._codes[label] = len(self.labels)
            self.labels.append(label.item() if isinstance(label, np.generic) else label)
        return self._codes[label]

    def translate(self, indices: NDArray[np.integer], labels: Sequence[Any]) -> NDArray[np.int32]:
        """Turn indices into `labels` into codes. An index of -1 stays -1."""
        return np.array([*map(self.code, labels), NO_CLASS], np.int32)[indices]

    def order(self) -> list[int]:
        """The codes in the order of their labels: numbers first, then the rest as text."""

        def key(code: int) -> tuple[int, Any]:
            label = self.labels[code]
            return (0, label) if isinstance(label, numbers.Real) else (1, str(label))

        return sorted(range(len(self)), key=key)
