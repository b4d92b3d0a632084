"""The data that kernels share with Python. Every array is C-contiguous."""

from __future__ import annotations

from typing import Annotated, NamedTuple

import numpy as np

from streambnc._kernels.compiler import array_of

Floats = Annotated[np.ndarray, array_of(np.float64)]
Floats2 = Annotated[np.ndarray, array_of(np.float64, 2)]
Floats3 = Annotated[np.ndarray, array_of(np.float64, 3)]
Floats4 = Annotated[np.ndarray, array_of(np.float64, 4)]
Singles = Annotated[np.ndarray, array_of(np.float32)]
Singles2 = Annotated[np.ndarray, array_of(np.float32, 2)]
Singles3 = Annotated[np.ndarray, array_of(np.float32, 3)]
Ints = Annotated[np.ndarray, array_of(np.int64)]
Ints2 = Annotated[np.ndarray, array_of(np.int64, 2)]
Codes = Annotated[np.ndarray, array_of(np.int32)]
Codes2 = Annotated[np.ndarray, array_of(np.int32, 2)]
Octets = Annotated[np.ndarray, array_of(np.uint8)]
Octets2 = Annotated[np.ndarray, array_of(np.uint8, 2)]
Flags = Annotated[np.ndarray, array_of(np.bool_)]


def record(*names: str) -> np.dtype:
    return floats_and_ints((), names)


def floats_and_ints(floats: tuple[str, ...], ints: tuple[str, ...]) -> np.dtype:
    return np.dtype(
        [(name, np.float64 if name in floats else np.int64) for name in floats + ints], align=True
    )


# Cells are a float64 matrix of columns by rows. The columns are the label's code,
# the weight, then each feature's raw numbers or category codes. NaN is missing, or in a byte, 255.
LABEL_COLUMN, WEIGHT_COLUMN = 0, 1
MISSING_BYTE = 255

# A code's hash: its whole part times the factor, modulo the prime, over the divisor, which makes it lossy.
CODE_PRIME, CODE_FACTOR, CODE_DIVISOR, LARGEST_CODE = 2**31 - 1, 1_327_217_884, 2**9, 2.0**53

# A variable's states run: numbers, categories, then the one that rare values share.
VARIABLE = record(
    "number_column",  # or -1
    "code_column",  # or -1
    "first_edge",  # in Grids.edges
    "n_numbers",  # states for numbers
    "is_exact",  # whether each of those is one number, and another number must first get its own
    "is_hashed",  # whether the edges lie between the numbers' hashes
    "n_seen",  # states that counted rows have had
    "n_own",  # those, and the room for more categories
    "n_states",  # those, and the rare state if there is one
)
Variables = Annotated[np.ndarray, array_of(VARIABLE)]

DENSE, HASHED, LISTED = range(3)
TABLE = record(
    "start",  # in Tables.counts
    "n_slots",  # rows
    "row_width",
    "n_classes",  # in a row: all of them, or one if it is listed
    "form",
    "n_used",  # slots taken, unless it is dense
    "context_rows",  # a row of totals, and one for each state of the children
    "arity",  # variables
)
# One variable of a table, and what a step in its state adds to the keys of a cell and of its total.
AXIS = record("variable", "cell_stride", "total_stride")

# Kinds of term: P(x | parents, y), P(x | parents), P(y | parents), and P(y, superparents).
GIVEN_CLASS, WITHOUT_CLASS, OF_CLASS, JOINT = range(4)
TERM = record(
    "table",
    "shorter",  # the term with one parent fewer, or the number of terms if there is none
    "kind",
    "child",  # a variable, or -1 for the class
)
MEMBER, FALLBACK, AUDITED, SPARE = range(4)
NETWORK = record(
    "first_leaf",  # in Plan.items: the last term of each of its chains
    "first_required",  # then its superparents' variables
    "end",
    "role",
)
COMBINERS = ("joint", "mean", "vote")
BY_JOINT, BY_MEAN, BY_VOTE = range(3)


class Grids(NamedTuple):
    variables: Variables
    # Each variable's edges, followed by its numbers if it has a state for each.
    edges: Floats


class Block(NamedTuple):
    # Variables by rows; -1 is missing.
    states: Codes2
    labels: Codes
    weights: Floats
    # PackedColumns by rows. Rows that are only counted may come without.
    cells: Floats2 = np.empty((0, 0))
    # For a scorer that remembers its predictions: a number for each row's categories.
    keys: Ints = np.empty(0, np.int64)


class Tables(NamedTuple):
    counts: Floats
    layout: Annotated[np.ndarray, array_of(TABLE)]
    # For each table, its children and then its parents.
    axes: Annotated[np.ndarray, array_of(AXIS, 2)]
    # Halvings per row, for each forgetting rate.
    rates: Floats
    n_classes: int
    # Zero if nothing fades.
    epoch_rows: int
    # A deep table is kept at so many of the rates.
    n_deep_rates: int
    # 1 or 0, since a `Binding` holds no bool. Totals are kept at the slowest rate only.
    has_totals: int


FEW_STATES = 32


class Rules(NamedTuple):
    """How counts become probabilities."""

    combine: int = BY_MEAN
    # Added to each count of a term that does not back off.
    pseudo_count: float = 1.0
    # The weight of the shorter prefix, in rows. Zero turns back-off off.
    backoff: float = 0.0
    # So much more for each of the child's states beyond `FEW_STATES`, while its parents' cell has few rows.
    backoff_a_state: float = 0.0


class Plan(NamedTuple):
    """A `TermIndex`, as kernels read it."""

    terms: Annotated[np.ndarray, array_of(TERM)]
    networks: Annotated[np.ndarray, array_of(NETWORK)]
    items: Ints
    # Class codes, in the order of the sorted labels.
    class_order: Ints
    rules: Rules
