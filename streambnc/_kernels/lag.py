"""For a stated delay: seeing a row's counts as they were that many rows ago, by taking the last rows out."""

from __future__ import annotations

from typing import Annotated, Any, NamedTuple

from streambnc._kernels.binding import Address, BoundKernel
from streambnc._kernels.compiler import unsigned
from streambnc._kernels.ratios import LEAST, Reading, in_rows, n_terms_at, single
from streambnc._kernels.records import Codes2, Floats, Ints, Singles
from streambnc._kernels.row_loop import Rows

# Single precision cannot take the last rows out of counts that they outweigh by more halvings than this.
_MOST_HALVINGS = 12


class Lag(NamedTuple):
    """The delay, or -1 if none is stated, and a ring of the last rows, which is then as long as the lag."""

    delay: int
    states: Codes2
    labels: Ints
    weights: Floats


class Arguments(NamedTuple):
    rows: Rows
    reading: Reading
    lag: Lag
    # For each term: the one with a parent fewer, the variable that it adds, and whether a row is in its cell.
    shorter: Ints
    last_variables: Ints
    matches: Singles


@BoundKernel
def take_out_latest(bound: Annotated[Any, Address(Arguments)]) -> None:
    """From the reading's counts. A rate that forgets too fast for that is left with none."""
    rows, reading, (delay, states, labels, weights), shorter, last_variables, matches = bound[0]
    clock, rates = rows.progress[0].clock, rows.tables.rates
    for age in range(len(labels)):
        at = (clock - 1 - age) % len(labels)
        for t in range(1, len(matches)):
            v = unsigned(last_variables[t])
            matches[t] = matches[unsigned(shorter[t])] * single(states[at, v] == rows.known[v])
        for rate in range(len(rates)):
            amount = single(
                min(in_rows(reading.unit, weights[at]) * 2.0 ** -min(age * rates[rate], 40), 1e30)
            )
            counts = reading.counts[rate, labels[at]]
            for t in range(n_terms_at(reading, rate)):
                counts[t] -= amount * matches[t]
    for rate in range(len(rates)):
        halvings = max(delay, len(labels)) * rates[rate]
        is_lost = rate and (halvings > _MOST_HALVINGS or delay > len(labels))
        scale = single(0 if is_lost else 2.0 ** min(halvings, _MOST_HALVINGS))
        for c in range(len(reading.inputs)):
            counts = reading.counts[rate, c]
            for t in range(n_terms_at(reading, rate)):
                counts[t] = max(counts[t] * scale, single(LEAST))
