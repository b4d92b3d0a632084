"""The most recent rows, packed small, from which new tables and bins are derived."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np

from streambnc._kernels.records import WEIGHT_COLUMN, Grids
from streambnc._kernels.replay import PackedColumns, narrowest, pack_columns, unpack_columns, unpack_states
from streambnc._kernels.unlearning import reweigh_rows
from streambnc.threads import Call, shallow

# Each column of a piece takes the narrowest of these that holds it exactly. In a byte, 255 is missing.
COLUMN_TYPES = (np.uint8, np.float32, np.float64)
_COLUMN_BYTES = np.array([1, 4, 8])
_SMALL_PIECE = 1024


@dataclass
class Piece:
    """Consecutive rows, in a matrix for each of `COLUMN_TYPES`."""

    kinds: np.ndarray
    matrices: tuple[np.ndarray, ...]

    def __post_init__(self) -> None:
        places = np.zeros(len(self.kinds), np.int64)
        for kind, matrix in enumerate(self.matrices):
            places[self.kinds == kind] = np.arange(len(matrix))
        self.columns, self.n_rows = (
            PackedColumns(self.kinds, places, *self.matrices),
            self.matrices[0].shape[1],
        )

    @classmethod
    def of(cls, cells: np.ndarray, weight_kind: int = 0) -> Piece:
        kinds = np.zeros(len(cells), np.int64)
        if cells.dtype == np.uint8:
            return cls(kinds, (cells, *(np.empty((0, cells.shape[1]), kind) for kind in COLUMN_TYPES[1:])))
        narrowest(cells, kinds)
        kinds[WEIGHT_COLUMN] = max(kinds[WEIGHT_COLUMN], weight_kind)
        n_columns = np.bincount(kinds, minlength=len(COLUMN_TYPES))
        matrices = tuple(
            np.empty((n, cells.shape[1]), kind) for n, kind in zip(n_columns, COLUMN_TYPES, strict=True)
        )
        piece = cls(kinds, matrices)
        pack_columns(cells, piece.columns)
        return piece

    def cells(self, n_columns: int) -> np.ndarray:
        cells = np.empty((n_columns, self.n_rows))
        unpack_columns(self.columns, np.arange(n_columns), 0, cells, 0, self.n_rows)
        return cells


def recoded(column: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Each code replaced by `codes[code]`. What is missing stays so."""
    return np.append(codes, np.nan)[np.nan_to_num(column, nan=-1).astype(np.int64)]


class Replay:
    """Rows `first` to `end` of the stream. Pieces follow the batches, but nothing that is read does."""

    def __init__(self, first: int = 0) -> None:
        self.first = self.end = first
        self.pieces: list[Piece] = []
        # The widest type that each column has ever needed.
        self.kinds = np.zeros(0, np.int64)

    def copy(self) -> Replay:
        """It shares the pieces, and so must `detach` to be reweighed apart from this one."""
        twin = shallow(self)
        twin.pieces = list(self.pieces)
        return twin

    def detach(self) -> None:
        self.pieces = [Piece(piece.kinds, tuple(map(np.copy, piece.matrices))) for piece in self.pieces]

    def __len__(self) -> int:
        return self.end - self.first

    @property
    def row_bytes(self) -> int:
        return max(1, int(_COLUMN_BYTES[self.kinds].sum()))

    @property
    def n_bytes(self) -> int:
        return sum(matrix.nbytes for piece in self.pieces for matrix in piece.matrices)

    def append(self, cells: np.ndarray) -> None:
        n_rows = cells.shape[1]
        if not n_rows:
            return
        # Merging like a binary counter keeps pieces few without copying a row often.
        joined, n_merged = n_rows, 0
        for piece in reversed(self.pieces):
            if piece.n_rows > min(joined, _SMALL_PIECE) or n_rows > _SMALL_PIECE or cells.dtype == np.uint8:
                break
            joined, n_merged = joined + piece.n_rows, n_merged + 1
        if n_merged:
            cells = np.hstack([self.read(self.end - (joined - n_rows), self.end, len(cells)), cells])
            del self.pieces[-n_merged:]
        self.add_piece(Piece.of(np.ascontiguousarray(cells)), n_rows)

    def add_piece(self, piece: Piece, n_new: int) -> None:
        self.pieces.append(piece)
        self.end += n_new
        self._widen(piece.kinds)

    def _widen(self, kinds: np.ndarray) -> None:
        longer, shorter = (kinds, self.kinds) if len(kinds) > len(self.kinds) else (self.kinds, kinds)
        self.kinds = np.append(np.maximum(longer[: len(shorter)], shorter), longer[len(shorter) :])

    def keep_last(self, n_rows: int) -> None:
        excess = len(self) - n_rows
        while excess > 0:
            piece = self.pieces.pop(0)
            if piece.n_rows > excess:
                self.pieces.insert(0, Piece(piece.kinds, tuple(m[:, excess:].copy() for m in piece.matrices)))
            self.first += min(excess, piece.n_rows)
            excess -= piece.n_rows

    def read(self, start: int, stop: int, n_columns: int, columns: np.ndarray | None = None) -> np.ndarray:
        """The cells of rows `start:stop` of the stream. Only `columns` are filled, if they are given."""
        cells, wanted = (
            np.empty((n_columns, stop - start)),
            np.arange(n_columns) if columns is None else columns,
        )
        for piece, first, low, high in self._parts(start, stop):
            unpack_columns(piece.columns, wanted, first, cells, low, high)
        return cells

    def read_states(self, start: int, grids: Grids, variables: np.ndarray, states: np.ndarray) -> np.ndarray:
        """Fill `states` for those `variables` that are held as bytes, with no cells. Returns the others."""
        left, lookup = np.ones(len(states), np.int64), np.empty(256, np.int32)
        left[variables] = 0
        for piece, first, low, high in self._parts(start, start + states.shape[1]):
            unpack_states(piece.columns, grids, left, first, states, low, high - low, lookup)
        return variables[left[variables] > 0]

    def take(self, rows: np.ndarray, n_columns: int, columns: np.ndarray | None = None) -> np.ndarray:
        """`read`, for a sorted choice of rows."""
        cells, wanted = np.empty((n_columns, len(rows))), np.arange(n_columns) if columns is None else columns
        for i, start, low, high in self._pieces_with(rows):
            kinds, places, *matrices = self.pieces[i].columns
            taken = PackedColumns(kinds, places, *(m.take(rows[low:high] - start, axis=1) for m in matrices))
            unpack_columns(taken, wanted, 0, cells, low, high)
        return cells

    def reweighing(self, rows: np.ndarray, weights: np.ndarray) -> list[Call]:
        """The calls that give rows other weights, the last for each. One of weight 0 keeps only its place."""
        order = np.argsort(rows, kind="stable")
        rows, weights, kind = rows[order], weights[order], np.zeros(1, np.int64)
        narrowest(weights[None], kind)
        calls: list[Call] = []
        for i, start, low, high in self._pieces_with(rows):
            if kind[0] > (kinds := self.pieces[i].kinds)[WEIGHT_COLUMN]:
                self.pieces[i] = Piece.of(self.pieces[i].cells(len(kinds)), weight_kind=kind[0])
                self._widen(self.pieces[i].kinds)
            calls.append(
                partial(reweigh_rows, self.pieces[i].columns, rows[low:high] - start, weights[low:high])
            )
        return calls

    def _pieces_with(self, rows: np.ndarray) -> Iterator[tuple[int, int, int, int]]:
        """Each piece with some of the sorted `rows`: its index, its first row, and their bounds."""
        starts = np.cumsum([self.first, *(piece.n_rows for piece in self.pieces)])
        bounds = np.searchsorted(rows, starts)
        for i in np.flatnonzero(bounds[:-1] < bounds[1:]).tolist():
            yield i, starts[i], bounds[i], bounds[i + 1]

    def replace(self, cells: np.ndarray) -> None:
        """Other cells for the same rows."""
        self.pieces, self.end = [], self.first
        self.append(cells)

    def recode(self, column: int | list[int], codes: np.ndarray) -> None:
        """Replace each code of some columns by `codes[code]`."""
        for cells in self._emptied(len(self.kinds)):
            cells[column] = recoded(cells[column], codes)
            self.append(cells)

    def keep_columns(self, columns: np.ndarray) -> None:
        self.kinds = self.kinds[columns[columns < len(self.kinds)]]
        for cells in self._emptied(columns[-1] + 1):
            self.append(cells[columns])

    def _emptied(self, n_columns: int) -> Iterator[np.ndarray]:
        """Give up the pieces one by one, as cells."""
        old, self.pieces, self.end = list(self.pieces), [], self.first
        while old:
            yield old.pop(0).cells(n_columns)

    def _parts(self, start: int, stop: int) -> Iterator[tuple[Piece, int, int, int]]:
        """Each piece with some of these rows: the first of them within it, and their bounds among all."""
        assert self.first <= start <= stop <= self.end
        end = self.end
        for piece in reversed(self.pieces):
            if end <= start:
                break
            low, high, end = max(start, end - piece.n_rows), min(stop, end), end - piece.n_rows
            if low < high:
                yield piece, low - end, low - start, high - start
