"""Labels as small integers that keep their meaning for a whole stream."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streambnc.encoding.frames import Labels
from streambnc.encoding.values import plain, sort_key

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
            self.labels.append(plain(label))
        return self._codes[label]

    def translate(self, indices: NDArray[np.integer], labels: Sequence[Any]) -> NDArray[np.int32]:
        """Turn indices into `labels` into codes. An index of -1 stays -1."""
        return np.array([*map(self.code, labels), NO_CLASS], np.int32).take(indices)

    def encode(self, labels: Labels) -> NDArray[np.int32]:
        return self.translate(labels.indices, labels.values)

    def order(self) -> list[int]:
        """The codes in the order of their labels."""
        return sorted(range(len(self)), key=lambda code: sort_key(self.labels[code]))
