"""How much loss a table that the model does not have would remove."""

from __future__ import annotations

from streambnc._kernels.compiler import inlined, scalar_kernel, unsigned
from streambnc._kernels.heads import draw
from streambnc._kernels.records import Codes2, Floats2, Ints, Ints2, Singles2


@scalar_kernel
def sum_gains(
    states: Codes2,
    candidates: Ints2,
    moments: Singles2,
    shrinkage: float,
    keys: Ints2,
    sums: Singles2,
    gains: Floats2,
) -> None:
    """For each candidate: what a Newton step in each of its cells gains beyond chance, and that's variance.

    `moments` holds each row's residuals, their squares and their curvatures, each for every class. `sums`
    is a hash table of zeros, and `keys` its scratch: the keys, all -1, then the slots in use.
    """
    n_classes, mask = moments.shape[1] // 3, len(sums) - 1
    for k in range(len(candidates)):
        n_used = 0
        for row in range(len(moments)):
            key = _key(states, candidates[k], row)
            if key < 0:
                continue
            slot = unsigned(draw(key, 0) & mask)
            while keys[0, slot] != key and keys[0, slot] >= 0:
                slot = unsigned((slot + unsigned(1)) & unsigned(mask))
            if keys[0, slot] < 0:
                keys[0, slot], keys[1, n_used] = key, slot
                n_used += 1
            for j in range(moments.shape[1]):
                sums[slot, j] += moments[row, j]
        for used in keys[1, :n_used]:
            cell = sums[used]
            for c in range(n_classes):
                squares, inverse = cell[n_classes + c], 1 / (cell[2 * n_classes + c] + shrinkage)
                gains[k, 0] += (cell[c] * cell[c] - squares) * inverse
                gains[k, 1] += 2 * (squares * inverse) ** 2
            for j in range(len(cell)):
                cell[j] = 0
            keys[0, used] = -1


@inlined
def _key(states: Codes2, variables: Ints, row: int) -> int:
    """Negative if a state is missing."""
    key = signs = 0
    for v in variables:
        if v >= 0:
            key, signs = key * 1_000_003 + states[unsigned(v), row], signs | states[unsigned(v), row]
    return -1 if signs < 0 else key & (2**62 - 1)
