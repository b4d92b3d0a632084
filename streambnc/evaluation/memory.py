"""Two fixed-size records of a stream of numbers: its last rows, and its whole history in outline."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray


class Window:
    """The last `size` rows."""

    def __init__(self, size: int, width: int) -> None:
        self._ring = np.zeros((size, width))
        self._n_seen = 0

    def extend(self, rows: NDArray[Any], fill: float = 0.0) -> None:
        """Columns that the rows lack get `fill`."""
        size, width = len(self._ring), rows.shape[1]
        self._n_seen += len(rows)
        kept = rows[-size:]
        start = (self._n_seen - len(kept)) % size
        for first, part in ((start, kept[: size - start]), (0, kept[size - start :])):
            places = self._ring[first : first + len(part)]
            places[:, :width], places[:, width:] = part, fill

    def merge(self, rows: NDArray[Any], share: float) -> None:
        """Give that share of the window to the last of `rows`, or more if ours do not fill the rest."""
        size, ours = len(self._ring), self.rows()
        n_theirs = min(len(rows), max(round(size * share), size - len(ours)))
        self.extend(rows[len(rows) - n_theirs :])

    def rows(self) -> NDArray[np.float64]:
        """A copy of the rows, oldest first."""
        if self._n_seen <= len(self._ring):
            return self._ring[: self._n_seen].copy()
        return np.roll(self._ring, -self._n_seen, axis=0)

    def widen(self, width: int) -> None:
        """Add columns of zeros, up to `width`."""
        self._ring = np.pad(self._ring, [(0, 0), (0, width - self._ring.shape[1])])

    def state(self) -> list[list[float]]:
        return self.rows().tolist()

    def restore(self, state: list[list[float]]) -> None:
        self._n_seen = 0
        if state:
            self.extend(np.array(state, np.float64))


class History:
    """Column sums over equal stretches of rows. Neighbours are joined whenever the stretches run out.

    Every row stays in some sum, so a short burst of errors is never missed, as it could be by sampling.
    """

    def __init__(self, width: int, capacity: int = 1024) -> None:
        self._sums = np.zeros((capacity, width))
        self._stretch = 1
        self.n_rows = 0

    def extend(self, rows: NDArray[Any]) -> None:
        if not len(rows):
            return
        capacity, width = self._sums.shape
        while self.n_rows + len(rows) > capacity * self._stretch:
            joined = self._sums.reshape(-1, 2, width).sum(axis=1)
            self._sums = np.concatenate([joined, np.zeros_like(joined)])
            self._stretch *= 2
        first, filled = divmod(self.n_rows, self._stretch)
        starts = np.arange(-filled, len(rows), self._stretch)
        starts[0] = 0
        self._sums[first : first + len(starts)] += np.add.reduceat(rows, starts, axis=0, dtype=np.float64)
        self.n_rows += len(rows)

    def extend_evenly(self, sums: NDArray[Any], n_rows: int) -> None:
        """Rows of which only the sums are known."""
        self.extend(np.broadcast_to(sums / n_rows, (n_rows, len(sums))))

    def rolling_sums(self, window: int) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.float64]]:
        """The last row of each stretch, with the number and the sums of about `window` rows up to it."""
        n_used = -(-self.n_rows // self._stretch)
        stops = np.arange(1, n_used + 1)
        ends = np.minimum(stops * self._stretch, self.n_rows)
        starts = np.clip(np.rint((ends - window) / self._stretch).astype(np.int64), 0, stops - 1)
        running = np.cumsum(np.pad(self._sums[:n_used], [(1, 0), (0, 0)]), axis=0)
        return ends, ends - starts * self._stretch, running[stops] - running[starts]

    def state(self) -> dict[str, Any]:
        return {"rows": self.n_rows, "stretch": self._stretch, "sums": self._sums.tolist()}

    def restore(self, state: dict[str, Any]) -> None:
        self.n_rows, self._stretch = state["rows"], state["stretch"]
        self._sums[:] = 0
        self._sums[:, : len(state["sums"][0])] = state["sums"]
