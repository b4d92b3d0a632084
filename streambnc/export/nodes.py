"""A network as a list of nodes whose tables are not yet made, so that it can be measured first."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Sequence
from enum import IntEnum
from graphlib import TopologicalSorter
from typing import Any, NamedTuple

import numpy as np

from streambnc.export.errors import ExportError

MAX_SIZE = 1024.0
CELLS_PER_MIB = 2**20 // 8
# About what pgmpy holds for a word's node beside its table, which tells once there are many.
_WORD_CELLS = 512


class Kind(IntEnum):
    """In the order in which nodes choose their names: evidence must not depend on the class's name."""

    FEATURE = 0
    # A feature through other bins.
    GRID = 1
    # Always observed as "on", so that its table multiplies into the class's posterior.
    FACTOR = 2
    # Observed as "on" in a row that has the word, and otherwise left out, so that it has no effect.
    WORD = 3
    LATENT = 4
    TARGET = 5


class Node(NamedTuple):
    # A variable of the schema, or anything else that is unique.
    key: Hashable
    kind: Kind
    name: Hashable
    n_states: int
    states: Callable[[], list[Any]]
    parents: tuple[Hashable, ...]
    # An axis for each parent, then one for the node. Axes of length 1 broadcast.
    table: Callable[[], np.ndarray]
    # What to call the table when it is too large, if the name does not say.
    about: str = ""


def uniform(n_states: int) -> Callable[[], np.ndarray]:
    return lambda: np.full(n_states, 1 / n_states)


def check_max_size(max_size: float) -> None:
    if not isinstance(max_size, int | float) or not max_size > 0:
        raise ExportError(f"max_size must be a positive number of MiB, not {max_size!r}")


def check_size(networks: Sequence[Sequence[Node]], max_size: float) -> None:
    """Refuse networks whose tables need more than `max_size` MiB, and name the largest."""
    check_max_size(max_size)
    tables = []
    for nodes in networks:
        by_key = {node.key: node for node in nodes}
        for node in nodes:
            family = [node, *(by_key[key] for key in node.parents)]
            tables.append((math.prod(member.n_states for member in family), family))
    n_words = sum(node.kind == Kind.WORD for nodes in networks for node in nodes)
    if (for_words := n_words * _WORD_CELLS / CELLS_PER_MIB) > max_size:
        raise ExportError(
            f"the export needs {for_words:,.1f} MiB, over its max_size of {max_size:g}, for {n_words:,} "
            "nodes of words. Use query, which needs no export, or raise the limit"
        )
    total = sum(n_cells for n_cells, _ in tables) / CELLS_PER_MIB
    if total > max_size:
        n_cells, (node, *parents) = max(tables, key=lambda table: table[0])
        given = ", ".join(f"{parent.name!r} ({parent.n_states:,} states)" for parent in parents)
        raise ExportError(
            f"the export needs {total:,.1f} MiB, over its max_size of {max_size:g}. Its largest table has "
            f"{n_cells:,} cells: {node.about or f'{node.name!r} ({node.n_states:,} states)'}"
            f"{given and ' given '}{given}. Leave out columns of many values, use fewer parents, "
            "or raise the limit"
        )


def parents_first(nodes: Sequence[Node]) -> list[Node]:
    by_key = {node.key: node for node in nodes}
    return [by_key[key] for key in TopologicalSorter({n.key: n.parents for n in nodes}).static_order()]
