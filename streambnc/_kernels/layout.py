"""Each table's strides, form and size, for given variables and classes."""

from __future__ import annotations

from typing import Annotated, NamedTuple

import numpy as np

from streambnc._kernels.compiler import array_of, helper, scalar_kernel
from streambnc._kernels.records import DENSE, HASHED, LISTED, Flags, Floats, Ints, Ints2, Tables
from streambnc._kernels.tables import n_rates
from streambnc._kernels.transfer import n_live_rows

# A key is stored as a float64, which holds whole numbers exactly up to here.
MAX_KEYS = 2.0**52
# What has become of a variable's states.
SAME, MOVED, CLEARED = range(3)
_FEWEST_SLOTS = 128


class Origins(NamedTuple):
    """For each table: where its counts come from, or -1; and how many more rows it must hold."""

    # The same table as it is now; that or another over the same variables; and such a one of the lender.
    own: Ints
    sources: Ints
    lent: Ints
    incoming: Ints


@scalar_kernel
def set_strides(
    tables: Tables,
    variables: Ints2,
    is_parent: Annotated[np.ndarray, array_of(np.bool_, 2)],
    sizes: Ints,
    n_keys: Floats,
) -> None:
    """Describe each table as a dense one with no place in the pool. Children come before parents."""
    for table, spec in enumerate(tables.layout):
        n_cells = n_contexts = 1.0
        for j, v in enumerate(variables[table]):
            axis = tables.axes[table, j]
            axis.variable = v
            if v < 0:
                continue
            spec.arity += 1
            if is_parent[table, j]:
                axis.cell_stride = axis.total_stride = min((n_cells + 1) * n_contexts, MAX_KEYS)
                n_contexts *= sizes[v]
            else:
                axis.cell_stride = min(n_cells, MAX_KEYS)
                n_cells *= sizes[v]
        spec.context_rows, n_keys[table] = min(n_cells + 1, MAX_KEYS), (n_cells + 1) * n_contexts
        _set_form(tables, table, DENSE, min(n_keys[table], MAX_KEYS))


@helper
def _set_form(tables: Tables, table: int, form: int, n_slots: float) -> None:
    spec = tables.layout[table]
    spec.form, spec.n_slots, spec.n_classes = form, n_slots, 1 if form == LISTED else tables.n_classes
    n_others = (tables.epoch_rows > 0) + (form != DENSE) + (form == LISTED)
    spec.row_width = n_rates(tables, table) * spec.n_classes + n_others


@scalar_kernel
def set_forms(tables: Tables, forms: Ints, n_slots: Ints) -> None:
    for table in range(len(forms)):
        _set_form(tables, table, forms[table], n_slots[table])


@scalar_kernel
def choose_forms(
    new: Tables,
    old: Tables,
    lender: Tables,
    origins: Origins,
    changes: Ints,
    n_keys: Floats,
    clock: int,
    dense_bytes: float,
    may_list: bool,
    unchanged: Flags,
) -> None:
    """After `set_strides`: keep the tables that can stay as they are, and make large, thin ones sparse."""
    own, sources, lent, incoming = origins
    for table, spec in enumerate(new.layout):
        change = SAME
        for j in range(spec.arity):
            change = max(change, changes[new.axes[table, j].variable])
        if change == CLEARED:
            own[table] = sources[table] = lent[table] = -1
        if own[table] >= 0 and change == SAME and new.n_classes == old.n_classes:
            # Growing every table that is well on its way to crowded saves many small rearrangements.
            before = old.layout[own[table]]
            if before.form == DENSE or (before.n_used + incoming[table]) * 8 < before.n_slots * 5:
                new.layout[table], unchanged[table] = before, True
                continue
        width = spec.row_width
        if spec.arity < 2 or n_keys[table] * width * 8 <= dense_bytes:
            continue
        n_live = incoming[table]
        if sources[table] >= 0 or lent[table] >= 0:
            store, source = (old, sources[table]) if sources[table] >= 0 else (lender, lent[table])
            # A twin's totals are over another child, so each of its cells may bring a new total.
            n_live += n_live_rows(store, source, clock, may_list) * (1 + (own[table] < 0))
        n_slots = _FEWEST_SLOTS
        while n_slots < n_live * (4 if n_live < 1024 else 2):
            n_slots *= 2
        is_listed = may_list and n_keys[table] * (new.n_classes + 1) <= MAX_KEYS
        _set_form(new, table, LISTED if is_listed else HASHED, n_slots)
        if n_keys[table] <= 1.5 * n_slots * (spec.row_width / width if is_listed else 1.0):
            _set_form(new, table, DENSE, min(n_keys[table], MAX_KEYS))
