"""How much loss a table that the model does not have would remove."""

from __future__ import annotations

from streambnc._kernels.compiler import RolledLibrary, compiled_with, inlined, unsigned
from streambnc._kernels.ratios import single
from streambnc._kernels.records import Codes2, Floats2, Ints, Ints2, Singles, Singles2
from streambnc._kernels.tables import mixed
from streambnc._kernels.vectors import LANES, load, load_first, repeat, store, summed


@compiled_with(library=RolledLibrary, nogil=True)
def sum_gains(
    states: Codes2,
    sizes: Ints,
    candidates: Ints2,
    moments: Singles2,
    n_classes: int,
    shrinkage: float,
    keys: Ints2,
    sums: Singles,
    gains: Floats2,
) -> None:
    """For each candidate: what a Newton step in each of its cells gains beyond chance, and that's variance.

    `moments` holds each row's residuals, their squares and their curvatures, each for every class, in whole
    vectors. `sums` holds as many zeros. `keys` is scratch, all -1: a hash table's keys and its rows
    of `sums`, the slots in use, and the rows' keys.
    """
    mask, width = keys.shape[1] - 1, moments.shape[1]
    held, places, used, of_row = keys[0], keys[1], keys[2], keys[3, : len(moments)]
    for k in range(len(candidates)):
        is_hashed, n_used = _fill_keys(states, sizes, candidates[k], of_row) > mask, 0
        for row, key in enumerate(of_row):
            if key >= 0:
                slot = unsigned(mixed(key) & mask if is_hashed else key)
                while is_hashed and held[slot] != key and held[slot] >= 0:
                    slot = unsigned((slot + unsigned(1)) & unsigned(mask))
                # With no branch, since whether a cell is new cannot be foreseen.
                is_new = held[slot] < 0
                place = n_used if is_new else places[slot]
                held[slot], places[slot], used[unsigned(n_used)] = key, place, slot
                n_used += is_new
                for j in range(0, width, LANES):
                    store(
                        sums,
                        place * width + j,
                        load(sums, place * width + j) + load(moments, row * width + j),
                    )
        gain = variance = repeat(single(0))
        for place in range(n_used):
            for c in range(0, n_classes, LANES):
                at, n_left = place * width + c, n_classes - c
                residuals, squares = load_first(sums, at, n_left), load_first(sums, at + n_classes, n_left)
                inverse = repeat(single(1)) / (load_first(sums, at + 2 * n_classes, n_left) + shrinkage)
                gain = gain + (residuals * residuals - squares) * inverse
                variance = variance + (squares * inverse) * (squares * inverse)
            held[used[place]] = -1
        for j in range(n_used * width):
            sums[j] = 0
        gains[k, 0], gains[k, 1] = summed(gain), 2 * summed(variance)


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
