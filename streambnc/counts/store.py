"""A set of count tables in one pool, and how it is laid out again when tables or states change."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress, count, repeat, starmap
from operator import concat
from typing import NamedTuple

import numpy as np

from streambnc._kernels.layout import (
    CLEARED,
    MAX_KEYS,
    MOVED,
    SAME,
    Origins,
    choose_forms,
    set_forms,
    set_strides,
)
from streambnc._kernels.records import AXIS, DENSE, HASHED, LISTED, TABLE, Tables
from streambnc._kernels.tables import SHALLOW_ARITY
from streambnc._kernels.transfer import MOVE, SOURCE_VARIABLE, copy_tables, count_live_rows, transfer
from streambnc.threads import shallow

# What Python and the layout need for each table, beside its counts.
TABLE_OVERHEAD = 400
# From so many classes on, a sparse table keeps for each cell only those that it has had.
MANY_CLASSES = 64
# By form, the links and keys that end a row.
_N_PLACES = np.array([0, 1, 2])


class TableKey(NamedTuple):
    """Counts of the class with these variables, and totals over the children. Both tuples are sorted."""

    children: tuple[int, ...]
    parents: tuple[int, ...] = ()

    @property
    def variables(self) -> tuple[int, ...]:
        return tuple(sorted(self.children + self.parents))


@dataclass
class Layout:
    """A layout that can be priced before anything is allocated."""

    keys: list[TableKey]
    variables: np.ndarray
    is_parent: np.ndarray
    sizes: np.ndarray
    # Still with the old pool.
    tables: Tables
    origins: Origins
    # Whether each table stays as it is.
    unchanged: np.ndarray
    n_bytes: np.ndarray


class Columns(NamedTuple):
    """Views of a table's rows, side by side."""

    slowest: np.ndarray
    stamps: np.ndarray
    faster: np.ndarray
    # Links and keys.
    places: np.ndarray


class TableStore:
    """A shallow copy shares the pool. It may be laid out anew, but must `detach` to count."""

    def __init__(
        self,
        half_lives: Sequence[float],
        uses_histograms: bool = True,
        n_deep_rates: int = 1,
        has_totals: bool = True,
    ) -> None:
        self.half_lives, self.uses_histograms = tuple(half_lives), uses_histograms
        self.keys: list[TableKey] = []
        self.index: dict[TableKey, int] = {}
        self.sizes = np.empty(0, np.int64)
        self.variables, self.is_parent = _variable_matrix([])
        # The clock from which each table has counted. A new one lacks what had left the replay buffer.
        self.first_rows = np.empty(0, np.int64)
        shortest = min(self.half_lives)
        # An epoch ends before the stored weights pass 2**512.
        epoch_rows = int(min(512 * shortest, 2.0**60)) if math.isfinite(shortest) else 0
        layout, axes = np.zeros(0, TABLE), np.zeros((0, 0), AXIS)
        rates = 1 / np.array(self.half_lives, float)
        self.tables = Tables(
            np.zeros(0), layout, axes, rates, 0, epoch_rows, min(n_deep_rates, len(rates)), int(has_totals)
        )
        # Where the tables end, and, shared with every copy, where the pool's untouched zeros begin.
        self._top, self._reach = 0, [0]
        # Whatever is derived from the keys and is worth keeping until they change.
        self.cache: dict[object, object] = {}

    def emptied(self, has_totals: bool = True) -> TableStore:
        """One of the same kind with no tables."""
        return TableStore(
            self.half_lives,
            self.uses_histograms,
            self.tables.n_deep_rates,
            has_totals and bool(self.tables.has_totals),
        )

    def row_width(self, n_classes: int) -> int:
        """Of a shallow dense table."""
        return len(self.half_lives) * n_classes + bool(self.tables.epoch_rows)

    def _described(
        self, variables: np.ndarray, is_parent: np.ndarray, sizes: np.ndarray, n_classes: int
    ) -> tuple[Tables, np.ndarray]:
        """Dense tables with no place in the pool yet, and each one's number of keys as a float."""
        layout, axes = np.zeros(len(variables), TABLE), np.zeros(variables.shape, AXIS)
        tables, n_keys = (
            self.tables._replace(layout=layout, axes=axes, n_classes=n_classes),
            np.empty(len(axes)),
        )
        set_strides(tables, variables, is_parent, sizes, n_keys)
        return tables, n_keys

    @property
    def n_bytes(self) -> int:
        return self.tables.counts.nbytes + TABLE_OVERHEAD * len(self.keys)

    @property
    def live_bytes(self) -> int:
        """`n_bytes` without the pool's spare room, which differs after a load."""
        return 8 * int(_lengths(self.tables.layout).sum()) + TABLE_OVERHEAD * len(self.keys)

    def lay_out(
        self,
        keys: list[TableKey],
        sizes: np.ndarray,
        n_classes: int,
        clock: int,
        dense_bytes: float,
        moved: Collection[int] = (),
        cleared: Collection[int] = (),
        lender: TableStore | None = None,
        extra_rows: np.ndarray | None = None,
    ) -> Layout:
        """Lay out `keys`. Variables in `moved` have new state numbers; tables over `cleared` start empty.

        A new table takes its counts from one over the same variables, here or in `lender`.
        """
        same_keys = keys is self.keys or keys == self.keys
        own, variables, is_parent = (
            (np.arange(len(keys)), self.variables, self.is_parent) if same_keys else self._located(keys)
        )
        tables, n_keys = self._described(variables, is_parent, sizes, n_classes)
        sources, lent = own.copy(), np.full(len(keys), -1)
        if not same_keys and len(new := np.flatnonzero(own < 0)):
            sources[new] = self.twins([keys[i] for i in new])
            if lender is not None:
                new = new[sources[new] < 0]
                lent[new] = lender.twins([keys[i] for i in new])
        changes = np.full(len(sizes), SAME)
        changes[: len(self.sizes)][self.sizes != sizes[: len(self.sizes)]] = MOVED
        changes[list(moved)], changes[list(cleared)] = MOVED, CLEARED
        incoming = np.zeros(len(keys), np.int64) if extra_rows is None else extra_rows
        origins, unchanged = Origins(own, sources, lent, incoming), np.zeros(len(keys), bool)
        stores, limits = (
            (self.tables, (lender or self).tables),
            (float(dense_bytes), n_classes >= MANY_CLASSES),
        )
        choose_forms(tables, *stores, origins, changes, n_keys, clock - 1, *limits, unchanged)
        n_bytes = 8.0 * tables.layout["n_slots"] * tables.layout["row_width"] + TABLE_OVERHEAD
        n_bytes[n_keys > MAX_KEYS] = np.inf
        return Layout(keys, variables, is_parent, sizes, tables, origins, unchanged, n_bytes)

    def _located(self, keys: list[TableKey]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each key's table here or -1, and their `_variable_matrix`, made anew only for new keys."""
        own = np.fromiter(map(self.index.get, keys, repeat(-1)), np.int64, len(keys))
        is_new = own < 0
        added, added_parents = _variable_matrix(list(compress(keys, is_new.tolist())))
        kept = own[~is_new]
        depth = int(self.tables.layout["arity"][kept].max(initial=0))
        shape = len(keys), max(depth, added.shape[1])
        variables, is_parent = np.full(shape, -1, np.int64), np.zeros(shape, bool)
        variables[~is_new, :depth], variables[is_new, : added.shape[1]] = self.variables[kept, :depth], added
        is_parent[~is_new, :depth] = self.is_parent[kept, :depth]
        is_parent[is_new, : added.shape[1]] = added_parents
        return own, variables, is_parent

    def apply(
        self,
        new: Layout,
        clock: int,
        state_maps: Mapping[int, np.ndarray],
        max_bytes: float,
        lender: TableStore | None = None,
        first_row: int = 0,
    ) -> list[TableKey]:
        """Take on the layout, and return the tables that start empty, to be filled from `first_row` on."""
        old, layout, kept = self.tables, new.tables.layout, new.unchanged
        lengths, counts, (_, sources, lent, _) = _lengths(layout), old.counts, new.origins
        ends, n_cells = np.cumsum(lengths[~kept]), int(lengths.sum())
        top = self._top + (int(ends[-1]) if len(ends) else 0)
        max_cells = int(max_bytes - TABLE_OVERHEAD * len(layout)) // 8
        if (
            top <= len(counts) <= max_cells
            and new.tables.n_classes == old.n_classes
            and 4 * n_cells > len(counts)
        ):
            layout["start"][~kept] = self._top + ends - lengths[~kept]
            counts[self._top : self._reach[0]] = 0  # a copy that was abandoned has written here
            self._reach[0] = top
        else:
            zero_row = self.row_width(new.tables.n_classes)
            top = zero_row + n_cells
            counts, self._reach = np.zeros(max(top, min(2 * top, max_cells))), [top]
            old_starts = layout["start"][kept]
            layout["start"] = zero_row + np.cumsum(lengths) - lengths
            copy_tables(old.counts, counts, np.array([old_starts, layout["start"][kept]]), lengths[kept])

        before, self._top = shallow(self), top
        self._adopt(new.keys, new.sizes, new.tables._replace(counts=counts))
        self.variables, self.is_parent = new.variables, new.is_parent
        of_lender = np.append((lender or before).first_rows, first_row)[lent]
        self.first_rows = np.where(sources < 0, of_lender, np.append(before.first_rows, 0)[sources])
        if len(rebuilt := np.flatnonzero((sources >= 0) & ~kept)):
            self.add(before, np.column_stack([sources[rebuilt], rebuilt]), clock, clock, state_maps)
        if lender is not None and len(borrowed := np.flatnonzero(lent >= 0)):
            self.add(lender, np.column_stack([lent[borrowed], borrowed]), clock, clock)
        return [self.keys[i] for i in np.flatnonzero((sources & lent) < 0).tolist()]

    def add(
        self,
        source: TableStore,
        pairs: np.ndarray,
        source_clock: int,
        clock: int,
        state_maps: Mapping[int, np.ndarray] | None = None,
        variable_map: np.ndarray | None = None,
        class_map: np.ndarray | None = None,
    ) -> None:
        """Add the counts of `source` for each pair of (its table, this one). Maps default to the identity."""
        if not len(pairs):
            return
        spec = np.zeros(len(source.sizes), SOURCE_VARIABLE)
        spec["n_states"] = source.sizes
        spec["target"] = np.arange(len(spec)) if variable_map is None else variable_map
        maps = [np.arange(source.sizes.max(initial=0))]
        start = len(maps[0])
        for variable, moved in (state_maps or {}).items():
            if variable < len(spec):
                spec["first_state"][variable], start = start, start + len(moved)
                maps.append(moved)
        classes = np.arange(source.tables.n_classes) if class_map is None else class_map
        flat_maps, state = np.concatenate(maps).astype(np.int64), np.zeros(len(self.sizes), np.int64)
        pairs, theirs = np.ascontiguousarray(pairs, np.int64), source.tables
        if source.half_lives != self.half_lives:  # as in a model from an older file; the slowest agree
            theirs = theirs._replace(rates=theirs.rates[:1], n_deep_rates=1)
        transfer(
            theirs,
            self.tables,
            pairs,
            spec,
            flat_maps,
            classes,
            source_clock - 1,
            clock - 1,
            np.empty(len(theirs.rates)),
            state,
            np.empty(32, MOVE),
        )

    def take(self, source: TableStore, keys: list[TableKey], clock: int) -> list[TableKey]:
        """Add the counts of those of `keys` that `source` has, and return the others."""
        both = [
            (source.index[key], self.index[key]) for key in keys if key in source.index and key in self.index
        ]
        self.add(source, np.array(both), clock, clock)
        return [key for key in keys if key not in source.index]

    def variables_of(self, tables: np.ndarray | slice) -> np.ndarray:
        return np.flatnonzero(np.bincount(self.variables[tables].ravel() + 1)[1:])

    def is_dense(self, tables: np.ndarray | int) -> np.ndarray:
        return self.tables.layout["form"][tables] == DENSE

    def n_rates(self, key: TableKey) -> int:
        """At how many of the half-lives such a table is kept."""
        return len(self.half_lives) if len(key.variables) <= SHALLOW_ARITY else self.tables.n_deep_rates

    def twins(self, keys: Sequence[TableKey]) -> np.ndarray:
        """For each key, a table here over the same variables, or -1."""
        if all(max(key.variables, default=-1) >= len(self.sizes) for key in keys):  # over a new variable
            return np.full(len(keys), -1)
        if "twins" not in self.cache:
            self.cache["twins"] = dict(zip(_variable_sets(self.keys), count(), strict=False))
        by_variables: dict[tuple[int, ...], int] = self.cache["twins"]  # type: ignore[assignment]
        return np.fromiter(map(by_variables.get, _variable_sets(keys), repeat(-1)), np.int64, len(keys))

    def live_rows(self, tables: np.ndarray, clock: int, n_classes: int) -> np.ndarray:
        """The slots that they would take as sparse tables of so many classes, with totals."""
        n_live = np.empty(len(tables), np.int64)
        count_live_rows(
            self.tables, np.ascontiguousarray(tables), clock - 1, n_classes >= MANY_CLASSES, n_live
        )
        if not self.tables.has_totals:
            n_contexts = np.where(self.is_parent[tables], self.sizes[self.variables[tables]], 1.0).prod(
                axis=1
            )
            n_live += np.minimum(n_live, np.inf if n_classes >= MANY_CLASSES else n_contexts).astype(np.int64)
        return n_live

    def columns(self, key: TableKey) -> Columns:
        spec = self.tables.layout[self.index[key]]
        rows = self.tables.counts[spec["start"] :][: _lengths(spec)].reshape(-1, spec["row_width"])
        n_classes, n_stamps = spec["n_classes"], bool(self.tables.epoch_rows)
        return Columns(
            *np.hsplit(rows, [n_classes, n_classes + n_stamps, rows.shape[1] - _N_PLACES[spec["form"]]])
        )

    def cells(self, table: int, clock: int, by_class: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """The cells that have rows, in order, as states by axes and perhaps the class; and their counts."""
        tables, spec = self.tables, self.tables.layout[table]
        slowest, stamps, _, places = self.columns(self.keys[table])
        slots, labels = np.nonzero(slowest > 0)
        weights = slowest[slots, labels]
        if rate := tables.rates[0]:
            weights *= np.exp2(((stamps[slots, 0] - 1) * tables.epoch_rows + 1 - clock) * rate)
        keys = slots if spec["form"] == DENSE else places[slots, -1].astype(np.int64) - 1
        if spec["form"] == LISTED:
            keys, labels = np.divmod(keys - 1, tables.n_classes + 1)
        is_cell = keys % spec["context_rows"] > 0
        keys, rows = np.unique(
            ((keys - 1) * tables.n_classes + labels * by_class)[is_cell], return_inverse=True
        )
        keys, labels = np.divmod(keys[:, None], tables.n_classes)
        axes, is_parent = tables.axes[table, : spec["arity"]], self.is_parent[table, : spec["arity"]]
        keys = np.where(is_parent, keys, keys % spec["context_rows"])
        states = keys // axes["cell_stride"] % self.sizes[axes["variable"]]
        return np.hstack([states, labels]) if by_class else states, np.bincount(rows, weights[is_cell])

    def clear(self) -> None:
        self.tables = self.tables._replace(
            counts=np.zeros(len(self.tables.counts)), layout=self.tables.layout.copy()
        )
        self.tables.layout["n_used"] = 0
        self._reach = [self._top]

    def detach(self) -> None:
        self.tables = self.tables._replace(counts=self.tables.counts.copy(), layout=self.tables.layout.copy())
        self._reach = list(self._reach)

    @property
    def is_crowded(self) -> bool:
        return bool((4 * self.tables.layout["n_used"] >= 3 * self.tables.layout["n_slots"]).any())

    def contents(self) -> tuple[np.ndarray, np.ndarray]:
        """Each table's slots and form, and the tables' rows end to end."""
        layout, lengths = self.tables.layout, _lengths(self.tables.layout)
        rows = np.empty(lengths.sum())
        copy_tables(
            self.tables.counts, rows, np.array([layout["start"], np.cumsum(lengths) - lengths]), lengths
        )
        return np.column_stack([layout["n_slots"], layout["form"]]), rows

    def keep_variables(self, index_of: list[int], sizes: np.ndarray) -> None:
        """Give the variables new numbers, in the same order. Tables over one that gets -1 go."""
        keys = [TableKey(*(tuple(index_of[v] for v in part) for part in key)) for key in self.keys]
        stays = np.array([-1 not in key.variables for key in keys])
        shapes, rows = self.contents()
        rows = rows[np.repeat(stays, _lengths(self.tables.layout))]
        first_rows = self.first_rows[stays]
        self.restore(list(compress(keys, stays)), sizes, self.tables.n_classes, shapes[stays], rows)
        self.first_rows = first_rows

    def restore(
        self, keys: list[TableKey], sizes: np.ndarray, n_classes: int, shapes: np.ndarray, rows: np.ndarray
    ) -> None:
        """Undo `contents`. Kernels trust the layout, so raises ValueError unless it is consistent."""
        self.variables, self.is_parent = _variable_matrix(keys)
        if any(not 0 <= v < len(sizes) for key in keys for v in key.variables):
            raise ValueError("a table names an unknown variable")
        tables, n_keys = self._described(self.variables, self.is_parent, sizes, n_classes)
        layout, zero_row, (n_slots, forms) = tables.layout, self.row_width(n_classes), shapes.T.copy()
        set_forms(tables, forms, n_slots)
        widths, is_sparse = layout["row_width"], forms != DENSE
        last_keys = np.where(forms == LISTED, n_keys * (n_classes + 1), n_keys)
        lengths = _lengths(layout)
        hashable = np.isin(forms, (HASHED, LISTED)) & (n_slots >= 64)
        hashable &= (n_slots <= len(rows)) & (n_slots & (n_slots - 1) == 0)
        if not np.where(is_sparse, hashable, n_slots == n_keys).all() or lengths.sum(dtype=float) != len(
            rows
        ):
            raise ValueError("the tables do not match their variables")
        layout["start"] = zero_row + np.cumsum(lengths) - lengths
        counts = np.zeros(zero_row + len(rows))
        np.copyto(counts[zero_row:], rows, where=rows != 0)  # a page that is never written takes no memory
        for table in np.flatnonzero(is_sparse):
            held = counts[layout["start"][table] :][widths[table] - 1 : lengths[table] : widths[table]]
            layout["n_used"][table] = np.count_nonzero(held)
            if (
                8 * layout["n_used"][table] >= 7 * len(held)
                or not ((held >= 0) & (held <= last_keys[table])).all()
            ):
                raise ValueError("a sparse table has impossible keys")
        self._top, self._reach, self.first_rows = len(counts), [len(counts)], np.zeros(len(keys), np.int64)
        self._adopt(keys, sizes, tables._replace(counts=counts))

    def _adopt(self, keys: list[TableKey], sizes: np.ndarray, tables: Tables) -> None:
        if keys is not self.keys and keys != self.keys:
            self.keys, self.index, self.cache = keys, dict(zip(keys, count(), strict=False)), {}
        self.sizes, self.tables = sizes, tables


def _lengths(layout: np.ndarray) -> np.ndarray:
    return layout["n_slots"] * layout["row_width"]


def _variable_sets(keys: Sequence[TableKey]) -> Iterator[tuple[int, ...]]:
    """Each key's `variables`, with no Python call for each."""
    return map(tuple, map(sorted, starmap(concat, keys)))


def _variable_matrix(keys: Sequence[TableKey]) -> tuple[np.ndarray, np.ndarray]:
    """Each table's children then parents, padded with -1, and which of them are parents."""
    depth = max((len(children) + len(parents) for children, parents in keys), default=0)
    padding = (-1,) * depth
    rows = [(children + parents + padding)[:depth] for children, parents in keys]
    variables = np.array(rows, np.int64).reshape(len(keys), depth)
    n_children = np.array([len(key.children) for key in keys], np.int64)
    return variables, (np.arange(depth) >= n_children[:, None]) & (variables >= 0)
