"""The four file formats, as lines of text. Every name must be a safe one, so nothing is escaped.

pgmpy's own writers will not do: those for NET and XDSL round small probabilities to 0, that for XMLBIF takes
quadratic time, and all hold the whole text in memory.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial

import numpy as np

from streambnc.export.plan import Table

_NETWORK = "streambnc"
_ROWS_AT_ONCE = 4096


def _rows(table: Table, separator: str = " ") -> Iterator[str]:
    """The node's distribution under each of its parents' states, the last parent changing fastest."""
    rows = table.values().reshape(-1, len(table.states))
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        for row in rows[start : start + _ROWS_AT_ONCE].tolist():
            yield separator.join(map(repr, row))


def _family(table: Table, separator: str) -> str:
    parents = separator.join(str(parent.name) for parent in table.parents)
    return f"{table.name} | {parents}" if parents else str(table.name)


def _with_two_states(tables: Sequence[Table]) -> list[Table]:
    """pyAgrum reads no node of one state from BIF or NET, so such a node gets a second that never occurs."""
    padded: dict[Hashable, Table] = {}
    for table in tables:
        states = table.states if len(table.states) > 1 else [*table.states, f"not_{table.states[0]}"]
        parents = [padded[parent.name] for parent in table.parents]
        padded[table.name] = Table(table.name, table.kind, states, parents, partial(_padded, table, parents))
    return list(padded.values())


def _padded(table: Table, parents: Sequence[Table]) -> np.ndarray:
    values = table.values()
    if len(table.states) == 1:
        values = np.concatenate([values, np.zeros_like(values)], axis=-1)
    return np.broadcast_to(values, (*(len(parent.states) for parent in parents), values.shape[-1]))


def bif(tables: Sequence[Table]) -> Iterator[str]:
    tables = _with_two_states(tables)
    yield f"network {_NETWORK} {{\n}}\n"
    for table in tables:
        yield f"variable {table.name} {{\n"
        yield f"  type discrete [ {len(table.states)} ] {{ {', '.join(table.states)} }};\n}}\n"
    for table in tables:
        yield f"probability ( {_family(table, ', ')} ) {{\n"
        contexts = itertools.product(*(parent.states for parent in table.parents))
        for context, row in zip(contexts, _rows(table, ", "), strict=True):
            yield f"  ({', '.join(context)}) {row};\n" if context else f"  table {row};\n"
        yield "}\n"


def xmlbif(tables: Sequence[Table]) -> Iterator[str]:
    yield f'<?xml version="1.0" encoding="UTF-8"?>\n<BIF VERSION="0.3">\n<NETWORK>\n<NAME>{_NETWORK}</NAME>\n'
    for table in tables:
        yield f'<VARIABLE TYPE="nature">\n  <NAME>{table.name}</NAME>\n'
        yield from (f"  <OUTCOME>{state}</OUTCOME>\n" for state in table.states)
        yield "</VARIABLE>\n"
    for table in tables:
        yield f"<DEFINITION>\n  <FOR>{table.name}</FOR>\n"
        yield from (f"  <GIVEN>{parent.name}</GIVEN>\n" for parent in table.parents)
        yield "  <TABLE>\n"
        yield from (f"    {row}\n" for row in _rows(table))
        yield "  </TABLE>\n</DEFINITION>\n"
    yield "</NETWORK>\n</BIF>\n"


def xdsl(tables: Sequence[Table]) -> Iterator[str]:
    """Without <extensions>, pyAgrum refuses the file. With it, it would mix up the parents in silence."""
    yield '<?xml version="1.0" encoding="UTF-8"?>\n'
    yield f'<smile version="1.0" id="{_NETWORK}" numsamples="10000">\n<nodes>\n'
    for table in tables:
        yield f'<cpt id="{table.name}">\n'
        yield from (f'  <state id="{state}" />\n' for state in table.states)
        if table.parents:
            yield f"  <parents>{' '.join(str(parent.name) for parent in table.parents)}</parents>\n"
        yield "  <probabilities>"
        # pgmpy's reader splits on single spaces.
        yield from (f" {row}" if i else row for i, row in enumerate(_rows(table)))
        yield "</probabilities>\n</cpt>\n"
    yield "</nodes>\n</smile>\n"


def net(tables: Sequence[Table]) -> Iterator[str]:
    tables = _with_two_states(tables)
    yield "net {\n}\n"
    for table in tables:
        states = " ".join(f'"{state}"' for state in table.states)
        yield f"node {table.name} {{\n  states = ({states});\n}}\n"
    for table in tables:
        yield f"potential ({_family(table, ' ')}) {{\n  data ="
        # The rows under each pair of brackets, which nest once for each parent.
        sizes = (len(parent.states) for parent in reversed(table.parents))
        spans = list(itertools.accumulate(sizes, lambda span, size: span * size, initial=1))
        for i, row in enumerate(_rows(table)):
            opened, closed = (sum(place % span == 0 for span in spans) for place in (i, i + 1))
            yield f"\n    {'(' * opened}{row}{')' * closed}"
        yield ";\n}\n"


FORMATS: dict[str, Callable[[Sequence[Table]], Iterator[str]]] = {
    "bif": bif,
    "xmlbif": xmlbif,
    "xdsl": xdsl,
    "net": net,
}
