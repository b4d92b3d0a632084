"""pandas, polars, pyarrow and numpy data as columns, and results as frames of the caller's kind."""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from streambnc.encoding.values import MAX_WEIGHT, NUMBER_TYPES, RARE_KEYS, checked, checked_weight, unpacked
from streambnc.encoding.words import Packed
from streambnc.errors import DataError

Rows = slice | np.ndarray
# In an Arrow schema's metadata: the types by which a source has read the table.
TYPES_KEY = b"streambnc.types"
_CATEGORICAL_TYPES = ("CategoricalDtype", "Categorical", "Enum", "DictionaryType")


@dataclass
class Column:
    """Numbers (NaN for none), indices into `values` (-1 for none), or a mixture of both."""

    numbers: np.ndarray | None = None
    indices: np.ndarray | None = None
    values: list[Any] = field(default_factory=list)
    is_boolean: bool = False
    # Set once it is known that every row has a value.
    is_whole: bool = False

    def __getitem__(self, rows: Rows) -> Column:
        numbers = None if self.numbers is None else self.numbers[rows]
        indices = None if self.indices is None else self.indices[rows]
        return Column(numbers, indices, self.values, self.is_boolean, self.is_whole)

    @property
    def n_rows(self) -> int:
        return len(self.indices if self.numbers is None else self.numbers)  # type: ignore[arg-type]

    def gaps(self) -> np.ndarray:
        if self.indices is None:
            assert self.numbers is not None
            return self.numbers != self.numbers
        return (self.indices < 0) & (self.numbers is None or self.numbers != self.numbers)

    def value(self, row: int) -> Any:
        if self.indices is not None and self.indices[row] >= 0:
            return self.values[self.indices[row]]
        if self.numbers is not None and self.numbers[row] == self.numbers[row]:
            number = self.numbers[row].item()
            return bool(number) if self.is_boolean and number in (0, 1) else number
        return None

    def listed(self) -> list[Any]:
        """Every `value`, of a column without gaps."""
        if self.numbers is None and self.indices is not None:
            return list(map(self.values.__getitem__, self.indices.tolist()))
        assert self.numbers is not None
        is_plain = self.indices is None and not self.is_boolean
        return self.numbers.tolist() if is_plain else list(map(self.value, range(len(self.numbers))))

    def as_categories(self) -> Column:
        if self.numbers is None:
            return self
        if self.indices is not None:
            return from_objects([self.value(row) for row in range(len(self.indices))], "")
        numbers = self.numbers
        if numbers.dtype.kind in "iu" and len(numbers):
            low, high = int(numbers.min()), int(numbers.max())
            if low >= 0 and high < 256:
                return Column(None, numbers.astype(np.int16), list(range(high + 1)))
        distinct, indices = np.unique(numbers, return_inverse=True)
        return from_dictionary(indices, distinct.tolist(), "")

    def with_numbers_apart(self) -> Column:
        """The column with the numbers among its `values` moved to `numbers`."""
        if self.indices is None or self.numbers is not None:
            return self
        is_number = [isinstance(value, NUMBER_TYPES) for value in self.values]
        if not any(is_number):
            return self
        floats = [float(v) if number else np.nan for v, number in zip(self.values, is_number, strict=True)]
        numbers = np.array([*floats, np.nan])[self.indices]
        is_boolean = isinstance(self.values[is_number.index(True)], bool)
        indices = None if all(is_number) else np.where(np.isnan(numbers), self.indices, -1)
        return Column(numbers, indices, self.values, is_boolean)


@dataclass
class Frame:
    columns: dict[Hashable, Column]
    n_rows: int
    # What stood under TYPES_KEY, and the columns whose own type says that they hold categories.
    types: bytes | None = None
    categorical: Collection[Hashable] = ()

    def __len__(self) -> int:
        return self.n_rows

    def take(self, rows: np.ndarray) -> Frame:
        n_rows = int(rows.sum()) if rows.dtype == bool else len(rows)
        return replace(
            self, columns={name: column[rows] for name, column in self.columns.items()}, n_rows=n_rows
        )

    def slice(self, start: int, stop: int) -> Frame:
        n_rows = len(range(self.n_rows)[start:stop])
        if n_rows == self.n_rows:
            return self
        columns = {name: column[start:stop] for name, column in self.columns.items()}
        return Frame(columns, n_rows, self.types, self.categorical)

    def row(self, row: int) -> dict[Hashable, Any]:
        """The known values of one row."""
        values = ((name, column.value(row)) for name, column in self.columns.items())
        known = {name: value for name, value in values if value is not None}
        known.update(known.pop(Packed.ENTRIES, ()))
        return known

    def rows(self) -> list[dict[Hashable, Any]]:
        """Every `row`, at the cost of the known values."""
        rows: list[dict[Hashable, Any]] = [{} for _ in range(self.n_rows)]
        for name, column in self.columns.items():
            known = np.flatnonzero(~column.gaps())
            for row, value in zip(known.tolist(), column[known].listed(), strict=True):
                if name is Packed.ENTRIES:
                    rows[row].update(value)
                else:
                    rows[row][name] = value
        return rows


class Entries(Sequence[Any]):
    """The rows of a scipy matrix as (name, number) pairs, made when they are asked for. Zeros are absent."""

    def __init__(self, matrix: Any, names: Sequence[Hashable] | None = None) -> None:
        if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
            raise DataError(
                f"a sparse matrix must be rows of real numbers, not {matrix.shape} of {matrix.dtype}"
            )
        self._matrix, self._names = matrix.astype(np.float64).tocsr(copy=True), names
        self._matrix.sum_duplicates()
        self._matrix.data[np.isnan(self._matrix.data)] = 0
        self._matrix.eliminate_zeros()

    def __len__(self) -> int:
        return self._matrix.shape[0]

    def __getitem__(self, row: Any) -> Any:
        start, stop = self._matrix.indptr[row], self._matrix.indptr[row + 1]
        columns = self._matrix.indices[start:stop].tolist()
        names = columns if self._names is None else map(self._names.__getitem__, columns)
        return tuple(zip(names, self._matrix.data[start:stop].tolist(), strict=True))

    def as_column(self) -> dict[Hashable, Column]:
        values: Any = self
        return {Packed.ENTRIES: Column(indices=np.arange(len(self)), values=values)}


@dataclass
class Labels:
    """Indices into `values`. Not every value need occur."""

    indices: np.ndarray
    values: list[Any]

    def __len__(self) -> int:
        return len(self.indices)

    def take(self, rows: np.ndarray) -> Labels:
        return Labels(self.indices[rows], self.values)

    def slice(self, start: int, stop: int) -> Labels:
        return Labels(self.indices[start:stop], self.values)


def read_frame(X: Any) -> Frame:
    if isinstance(X, Frame):
        return X
    library, types = _library(X), None
    if library == "scipy":
        return Frame(Entries(X).as_column(), X.shape[0])
    if library == "pandas" and hasattr(X, "columns"):
        names, series = list(X.columns), [column for _, column in X.items()]
    elif library == "pyarrow" and hasattr(X, "column_names"):
        names, series = X.column_names, X.columns
        types = (X.schema.metadata or {}).get(TYPES_KEY)
    elif isinstance(X, np.ndarray):
        names, series = _array_columns(X)
    else:
        import narwhals as nw

        frame = nw.from_native(X, eager_only=True, pass_through=True)
        if not isinstance(frame, nw.DataFrame):
            raise TypeError(
                f"X must be a numpy array, a sparse matrix or an eager pandas, polars or pyarrow frame, "
                f"not {type(X).__name__}"
            )
        names, series = frame.columns, [frame.get_column(name).to_native() for name in frame.columns]
    for name, times in Counter(names).items():
        if times > 1:
            raise DataError(f"column {name!r} appears {times} times")
    named = dict(zip(names, series, strict=True))
    sparse = {name: s.array for name, s in named.items() if library == "pandas" and _is_sparse(s)}
    columns = {name: _read_column(s, name) for name, s in named.items() if name not in sparse}
    if rare := columns.pop(RARE_KEYS, None):
        columns[Packed.ENTRIES] = Column(
            None, rare.indices, [tuple(unpacked(text).items()) for text in rare.values]
        )
    categorical = {
        n for n, s in named.items() if n in columns and columns[n].numbers is None and _is_categorical(s)
    }
    columns |= _sparse_entries(sparse, len(X)).as_column() if sparse else {}
    return Frame(columns, len(X), types, categorical)


def _is_categorical(series: Any) -> bool:
    """Ordered numbers are still numbers."""
    kind = series.dtype if hasattr(series, "dtype") else series.type
    return type(kind).__name__ in _CATEGORICAL_TYPES and not getattr(kind, "ordered", False)


def _is_sparse(series: Any) -> bool:
    kind = series.dtype
    return hasattr(kind, "fill_value") and kind.kind in "biuf" and not (abs(kind.fill_value) > 0)


def _sparse_entries(arrays: dict[Hashable, Any], n_rows: int) -> Entries:
    from scipy.sparse import csc_array

    numbers, rows = zip(
        *((array.sp_values, array.sp_index.indices) for array in arrays.values()), strict=True
    )
    parts = np.concatenate(numbers), np.concatenate(rows), np.cumsum([0, *map(len, rows)])
    return Entries(csc_array(parts, (n_rows, len(arrays))), list(arrays))


def frame_of_rows(rows: Sequence[dict[Any, Any]], names: Sequence[Hashable]) -> Frame:
    return Frame({name: from_objects([row.get(name) for row in rows], name) for name in names}, len(rows))


def read_labels(y: Any, may_lack: bool = False) -> Labels:
    """With `may_lack`, a missing label is no error, and has the index -1."""
    if isinstance(y, Labels):
        return y
    column = _read_column(y, "label").as_categories()
    assert column.indices is not None
    if not may_lack and len(column.indices) and column.indices.min() < 0:
        row = int(np.argmax(column.indices < 0))
        raise DataError(f"the label is missing in row {row} of the batch; a row needs a class to be learned")
    return Labels(column.indices, column.values)


def read_weights(w: Any, n_rows: int) -> np.ndarray:
    if isinstance(w, str | bytes) or not hasattr(w, "__len__") or getattr(w, "ndim", 1) == 0:
        return np.broadcast_to(np.float64(checked_weight(w)), n_rows)
    column = _read_column(w, "weight")
    if len(w) != n_rows:
        raise DataError(f"there are {n_rows} rows but {len(w)} weights")
    numbers = column.with_numbers_apart().numbers
    weights = np.full(n_rows, np.nan) if numbers is None else np.asarray(numbers, np.float64)
    bad = ~((weights >= 0) & (weights <= MAX_WEIGHT))
    if bad.any():
        row = int(np.argmax(bad))
        raise DataError(
            f"a weight must be a number from 0 to {MAX_WEIGHT:g}, not {column.value(row)!r} "
            f"(row {row} of the batch)"
        )
    return weights


def frame_like(X: Any, probabilities: np.ndarray, classes: Sequence[Hashable]) -> Any:
    """A frame of X's library with a column for each class."""
    if _library(X) in ("numpy", "scipy"):
        return probabilities
    if _library(X) == "pandas":
        pd = sys.modules["pandas"]
        columns = pd.Index(list(classes), tupleize_cols=False)
        return pd.DataFrame(probabilities, index=X.index, columns=columns, copy=False)
    import narwhals as nw

    names = [str(label) for label in classes]
    if len(set(names)) < len(names):  # such as 1 beside "1"
        names = [repr(label) for label in classes]
    columns = dict(zip(names, probabilities.T, strict=True))
    return nw.from_dict(columns, backend=nw.get_native_namespace(X)).to_native()


def series_like(X: Any, indices: np.ndarray, classes: Sequence[Hashable]) -> Any:
    """A series of X's library holding `classes[i]` for each index, and null for -1."""
    if _library(X) in ("numpy", "scipy"):
        return _label_array([*classes, None] if (indices < 0).any() else classes)[indices]
    if _library(X) == "pandas":
        pd = sys.modules["pandas"]
        labels = pd.Series([*classes, None] if (indices < 0).any() else list(classes), dtype=object)
        return labels.infer_objects().take(indices).set_axis(X.index)
    import narwhals as nw

    if len({type(label) for label in classes}) > 1 and not all(isinstance(c, NUMBER_TYPES) for c in classes):
        classes = [str(label) for label in classes]  # these libraries hold one type in a column
    labels = nw.new_series("prediction", [*classes, None], backend=nw.get_native_namespace(X))
    return labels[np.where(indices < 0, len(classes), indices)].to_native()


def _array_columns(X: np.ndarray) -> tuple[list[Any], list[Any]]:
    """The fields of a structured array by name; the columns of any other as 0, 1, ..., as pandas has them."""
    if X.dtype.names and X.ndim == 1:
        return list(X.dtype.names), [X[name] for name in X.dtype.names]
    if X.ndim != 2:
        raise DataError(f"an array of rows must have two dimensions, and this has the shape {X.shape}")
    # One copy, since each column of a row-major array would be read with a stride, many times.
    columns = X.T if np.ma.isMaskedArray(X) else np.ascontiguousarray(X.T)
    return list(range(X.shape[1])), list(columns)


def _label_array(labels: Sequence[Hashable]) -> np.ndarray:
    """Labels of one plain type get its dtype. numpy would turn a mixture into text, and unpack tuples."""
    if {type(label) for label in labels} in ({bool}, {int}, {float}, {str}):
        return np.array(labels)
    return np.fromiter(labels, object, len(labels))


def _library(data: Any) -> str:
    for kind in type(data).__mro__:
        library = kind.__module__.partition(".")[0]
        if library in ("pandas", "polars", "pyarrow", "numpy", "scipy"):
            return library
    return ""


def _read_column(series: Any, name: Hashable) -> Column:
    library = _library(series)
    if (
        isinstance(series, str | bytes)
        or not hasattr(series, "__len__")
        or len(getattr(series, "shape", "1")) != 1
    ):
        raise TypeError(f"{name} must be a series, not {type(series).__name__}")
    if np.ma.isMaskedArray(series):
        return from_objects(series.tolist(), name)
    if library in ("pandas", "numpy") and isinstance(series.dtype, np.dtype) and series.dtype.kind in "biuf":
        return _from_numbers(np.asarray(series))
    if library == "pandas":
        if series.dtype.kind == "f":
            return Column(series.to_numpy(np.float64, na_value=np.nan))
        if series.dtype.name == "category":
            return from_dictionary(series.cat.codes.to_numpy(), series.cat.categories.tolist(), name)
        try:
            indices, distinct = series.array.factorize()
        except (TypeError, NotImplementedError):
            return from_objects(series.tolist(), name)
        return from_dictionary(indices, distinct.tolist(), name)
    if library == "polars" and not series.dtype.is_object():
        return _from_arrow(series.to_arrow(), name)
    if library == "pyarrow":
        return _from_arrow(series, name)
    return from_objects(list(series), name)


def _from_numbers(numbers: np.ndarray) -> Column:
    narrow = numbers.dtype.kind == "f" and numbers.dtype != np.float64
    return Column(numbers.astype(np.float64) if narrow else numbers)


def _from_arrow(array: Any, name: Hashable) -> Column:
    import pyarrow as pa
    import pyarrow.compute as pc

    kind = array.type
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    if pa.types.is_floating(kind):
        array = array.cast(pa.float64())
        return Column(_arrow_values(array.fill_null(np.nan) if array.null_count else array))
    if pa.types.is_integer(kind) and not array.null_count:
        return Column(_arrow_values(array))
    if pa.types.is_nested(kind) or pa.types.is_null(kind):
        return from_objects(array.to_pylist(), name)
    if not pa.types.is_dictionary(kind):
        array = pc.dictionary_encode(array)
    indices = array.indices
    if indices.null_count or not pa.types.is_signed_integer(indices.type):
        indices = indices.cast(pa.int32()).fill_null(-1)
    return from_dictionary(_arrow_values(indices), array.dictionary.to_pylist(), name)


def _arrow_values(array: Any) -> np.ndarray:
    """A null-free array's own memory. `to_numpy` would import pandas."""
    name = {"double": "float64"}.get(str(array.type), str(array.type))
    if not len(array):
        return np.empty(0, name)
    return np.frombuffer(array.buffers()[1], name, array.offset + len(array))[array.offset :]


def from_dictionary(indices: np.ndarray, distinct: list[Any], name: Hashable) -> Column:
    if all(type(value) is str for value in distinct) and len(set(distinct)) == len(distinct):
        return Column(None, indices, distinct)
    cleaned = from_objects(distinct, name)
    assert cleaned.indices is not None
    if len(cleaned.values) < len(distinct):
        indices = np.append(cleaned.indices, -1)[indices]
    return Column(None, indices, cleaned.values)


def from_objects(objects: list[Any], name: Hashable) -> Column:
    positions: dict[Any, int] = {None: -1}
    indices = [positions.setdefault(checked(value, name), len(positions) - 1) for value in objects]
    return Column(None, np.array(indices, np.int64), list(positions)[1:])
