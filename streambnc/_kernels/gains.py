"""How much loss a table that the model does not have would remove."""

from __future__ import annotations

from streambnc._kernels.compiler import RolledLibrary, compiled_with, inlined, unsigned
from streambnc._kernels.heads import draw
from streambnc._kernels.ratios import single
from streambnc._kernels.records import Codes2, Floats2, Ints, Ints2, Singles2


@compiled_with(library=RolledLibrary, nogil=True, fastmath={"reassoc"})
def sum_gains(
    states: Codes2,
    sizes: Ints,
    candidates: Ints2,
    moments: Singles2,
    shrinkage: float,
    keys: Ints2,
    sums: Singles2,
    gains: Floats2,
) -> None:
    """For each candidate: what a Newton step in each of its cells gains beyond chance, and that's variance.

    `moments` holds each row's residuals, their squares and their curvatures, each for every class. `sums`
    holds zeros, a row for each cell that comes. `keys` is scratch, all -1: a hash table's keys and its rows
    of `sums`, the slots in use, and the rows' keys.
    """
    n_classes, mask = moments.shape[1] // 3, keys.shape[1] - 1
    held, places, used, of_row = keys[0], keys[1], keys[2], keys[3, : len(moments)]
    for k in range(len(candidates)):
        is_hashed, n_used = _fill_keys(states, sizes, candidates[k], of_row) > mask, 0
        for row, key in enumerate(of_row):
            if key >= 0:
                slot = unsigned(draw(key, 0) & mask if is_hashed else key)
                while held[slot] != key and held[slot] >= 0:
                    slot = unsigned((slot + unsigned(1)) & unsigned(mask))
                if held[slot] < 0:
                    held[slot], places[slot], used[n_used] = key, n_used, slot
                    n_used += 1
                cell, own = sums[unsigned(places[slot])], moments[row]
                for j in range(len(own)):
                    cell[j] += own[j]
        gain = variance = 0.0
        for place in range(n_used):
            cell, squares, curvatures = sums[place], sums[place, n_classes:], sums[place, 2 * n_classes :]
            for c in range(n_classes):
                inverse = single(1) / (curvatures[c] + single(shrinkage))
                gain += (cell[c] * cell[c] - squares[c]) * inverse
                variance += (squares[c] * inverse) * (squares[c] * inverse)
            for j in range(len(cell)):
                cell[j] = 0
            held[used[place]] = -1
        gains[k, 0], gains[k, 1] = gain, 2 * variance


@inlined
def _fill_keys(states: Codes2, sizes: Ints, variables: Ints, keys: Ints) -> float:
    """A key is negative if a state is missing or unknown. Returns how many keys there could be."""
    n_keys = 1.0
    for row in range(len(keys)):
        keys[row] = 0
    for v in variables:
        if v >= 0:
            column, size = states[v], sizes[v]
            n_keys *= size
            for row in range(len(keys)):
                key = (keys[row] * size + column[row]) & (2**62 - 1)
                keys[row] = -1 if (keys[row] | column[row] | (size - 1 - column[row])) < 0 else key
    return n_keys
