"""One row's log odds as Shapley values: the sum, over the terms, of each term's own.

Each scorer has a kernel here, which scores the row and then reads what that left in the scorer's arrays. Like
`run_row`, it holds the GIL, so no other thread uses them in between.
"""

from __future__ import annotations

from typing import Annotated, Any, NamedTuple

import numpy as np

from streambnc._kernels import objects as py
from streambnc._kernels import product
from streambnc._kernels.adaptive import class_shift
from streambnc._kernels.adaptive_state import Bound
from streambnc._kernels.binding import Address, Bytes, call, copy_bytes
from streambnc._kernels.combine import TINY
from streambnc._kernels.compiler import (
    Kernel,
    RolledLibrary,
    compiled_with,
    helper,
    inlined,
    scalar_kernel,
    unsigned,
)
from streambnc._kernels.encode import row_to_states
from streambnc._kernels.entities import N_PARTS, N_SPANS, OTHERS, regime_of
from streambnc._kernels.heads import FREQUENCIES, LATE, OF_STEADY, OF_TIMELY, STEADY_MEAN, UNPREDICTED, draw
from streambnc._kernels.objects import Object
from streambnc._kernels.ratios import n_terms_at
from streambnc._kernels.records import AUDITED, FALLBACK, Floats, Floats2, Floats3, Ints, Ints2
from streambnc._kernels.row_loop import NO_ROW, Rows
from streambnc._kernels.steady import n_steady_rates

# An answer's head, in which classes are places in their sorted order. One reason for each feature follows,
# and then one for each group of words.
EXPLAINED, AGAINST, PROBABILITY, BASE, N_HEAD = range(5)
_LEAST_CHANCE = 1e-300
_IS_EQUAL = 2  # Py_EQ


class Sharing(NamedTuple):
    """A coalition is a subset of a table's axes, as the bits of a number."""

    # Each term's table, and each variable's feature.
    tables: Ints
    features: Ints
    # For each term, a hash table in the rows `bounds[term]:bounds[term + 1]`. A row holds the key of a
    # coalition's states, and by class code the term's mean over the other axes.
    means: Floats2
    bounds: Ints
    # By arity, axis and coalition: the coalition's weight in the axis's Shapley value.
    coefficients: Floats3
    # The means serve until so many rows are learned.
    last_clock: int
    # For each term: its part of the row's log odds, and how many times it counts in them.
    parts: Floats
    uses: Floats
    # For each coalition: its key, and the log odds that it gives.
    keys: Ints
    worths: Floats
    # What each group of the row's words adds to the log scores, by class code.
    words: Floats2


@inlined
def _add_axis(keys: Ints, axis: int, state: int) -> None:
    """Derive the keys of the coalitions that end in this axis. They have 52 bits, so a float holds them."""
    own, n_before = draw(axis + 1, state) >> 11, 1 << axis
    for coalition in range(n_before):
        keys[unsigned(n_before + coalition)] = keys[unsigned(coalition)] ^ own


@inlined
def _slot(hashed: Floats2, first: int, end: int, key: int) -> int:
    """The row that holds the key, or the row of zeros where it belongs."""
    slot = first + ((key & 0x7FFFFFFF) * (end - first) >> 31)
    while hashed[unsigned(slot), 0] != key + 1 and hashed[unsigned(slot), 0] != 0:
        slot = slot + 1 if slot + 1 < end else first
    return slot


@scalar_kernel
def add_up(
    sums: Floats2, coalitions: Ints, cells: Ints2, values: Floats2, shares: Floats2, keys: Ints
) -> None:
    """Add each cell's values under each coalition's states; with `shares`, times that of the other states."""
    everyone = (1 << cells.shape[1]) - 1
    for i in range(len(cells)):
        for axis in range(cells.shape[1]):
            _add_axis(keys, axis, cells[i, axis])
        for coalition in coalitions:
            share = 1.0
            if len(shares):
                share = shares[_slot(shares, 0, len(shares), keys[everyone ^ coalition]), 1]
            if share:
                slot = _slot(sums, 0, len(sums), keys[coalition])
                sums[slot, 0] = keys[coalition] + 1
                for c in range(values.shape[1]):
                    sums[slot, c + 1] += share * values[i, c]


def _explainer(function: Any) -> Kernel:
    """It fills `answer` for the class `label`, or for -1 the likeliest. False if it needs new arguments."""
    return Kernel(function, library=RolledLibrary)


@_explainer
def of_adaptive(packed: Bytes, label: int, bound: Bound, sharing: Sharing, answer: Floats) -> bool:
    if not _take(packed, bound.rows, sharing):
        return False
    call(bound.rows.progress[0].scorer, bound)
    ours, theirs = _compared(label, bound.rows, sharing, answer)
    reading, regime, parts = bound.reading, bound.status[0].regime, sharing.parts
    powers, inputs = bound.pools[regime].powers, reading.inputs
    for head, part in ((STEADY_MEAN, OF_STEADY), (min(regime, LATE), OF_TIMELY)):
        weights, is_steady = bound.heads.weights[head], part == OF_STEADY or regime == UNPREDICTED
        shared, own, other, x, z = weights[-1], weights[ours], weights[theirs], inputs[ours], inputs[theirs]
        for rate in range(n_steady_rates(bound) if is_steady else len(reading.starts) - 1):
            first, power = unsigned(reading.starts[rate]), powers[part]
            for t in range(unsigned(n_terms_at(reading, rate))):
                i = first + t
                parts[t] += power * (
                    np.float64(shared[i] + own[i]) * x[i] - np.float64(shared[i] + other[i]) * z[i]
                )
        last = reading.starts[1] - 1
        intercept = np.float64(shared[last] + own[last]) - np.float64(shared[last] + other[last])
        for j, t in enumerate(bound.smooth_terms):
            at = last - len(bound.smooth_terms) + j
            slope = np.float64(shared[at] + own[at]) - np.float64(shared[at] + other[at])
            parts[t] += powers[part] * (slope * x[at] + intercept * reading.presence * (x[at] != 0))
    of_frequencies = powers[FREQUENCIES] - powers[OF_STEADY] - powers[OF_TIMELY]
    parts[0] += of_frequencies * (np.float64(inputs[ours, 0]) - inputs[theirs, 0])
    if len(bound.scores) > N_PARTS:
        of_pasts = bound.pasts.weights[regime_of(bound.pasts, regime, bound.status[0].is_alone)]
        for t in range(len(parts)):
            parts[t] *= 1 + of_pasts[OTHERS]
        parts[0] -= of_pasts[OTHERS] * (np.float64(inputs[ours, 0]) - inputs[theirs, 0])
        for k in range(OTHERS):
            odds = bound.scores[N_PARTS + k, ours] - bound.scores[N_PARTS + k, theirs]
            parts[bound.pasts.slots[k // N_SPANS].term] += of_pasts[k] * odds
    parts[0] += class_shift(bound, ours) - class_shift(bound, theirs)
    for t in range(len(parts)):
        sharing.uses[t] = 1
    _share(bound.rows, sharing, answer)
    return True


@_explainer
def of_product(
    packed: Bytes,
    label: int,
    bound: Annotated[Any, Address(product.Arguments)],
    sharing: Sharing,
    answer: Floats,
) -> bool:
    if not _take(packed, bound.rows, sharing):
        return False
    call(bound.rows.progress[0].scorer, bound)
    ours, theirs = _compared(label, bound.rows, sharing, answer)
    plan, values, known = bound.plan, bound.terms.values, bound.rows.known
    terms, parts, uses, n_answers = plan.terms, sharing.parts, sharing.uses, 0
    for network in plan.networks:
        is_answering = network.role < AUDITED and not (network.role == FALLBACK and n_answers)
        for item in range(network.first_required, network.end):
            is_answering &= known[plan.items[item]] >= 0
        n_answers += is_answering
        for item in range(network.first_leaf, network.first_required if is_answering else 0):
            uses[plan.items[item]] += 1
    # A term's part is what its last parent changes, which is nothing where a value is missing.
    of_words = _of_words(sharing.words, ours, theirs)
    for t in range(len(terms) - 1, -1, -1):
        if uses[t]:
            odds = np.log(max(values[t, ours], _LEAST_CHANCE) / max(values[t, theirs], _LEAST_CHANCE))
            parts[t] = odds - of_words * (terms[t].child < 0)
            uses[terms[t].shorter] += uses[t]
    parts[len(terms)] = 0
    for t in range(len(terms) - 1, -1, -1):
        parts[t] -= parts[terms[t].shorter]
        uses[t] /= max(n_answers, 1)
    _share(bound.rows, sharing, answer)
    return True


@helper
def _of_words(words: Floats2, ours: int, theirs: int) -> float:
    """The log odds that the words bring into a product's term of the class, which never falls to 0."""
    top, of_ours, of_theirs = -np.inf, 0.0, 0.0
    for c in range(words.shape[1]):
        score = 0.0
        for group in range(len(words)):
            score += words[group, c]
        top = max(top, score)
        of_ours, of_theirs = score if c == ours else of_ours, score if c == theirs else of_theirs
    return max(of_ours, top + np.log(TINY)) - max(of_theirs, top + np.log(TINY))


@helper
def _take(packed: Bytes, rows: Rows, sharing: Sharing) -> bool:
    """Ready the row to be scored, as no prediction."""
    progress, block = rows.progress[0], rows.block
    if not progress.is_open or progress.clock > sharing.last_clock:
        return False
    copy_bytes(block.cells, packed, len(packed))
    row_to_states(rows.grids, block.cells, block.states)
    block.weights[0], progress.row, progress.predicted, progress.is_scored = 0, 0, NO_ROW, True
    return True


@helper
def _compared(label: int, rows: Rows, sharing: Sharing, answer: Floats) -> tuple[int, int]:
    """Begin the answer, and return the codes of the class explained and of the likeliest other."""
    chances = rows.probabilities[0]
    ours = max(label, 0)
    for j in range(len(chances) if label < 0 else 0):
        ours = j if chances[j] > chances[ours] else ours
    theirs = ours
    for j in range(len(chances)):
        theirs = j if j != ours and (theirs == ours or chances[j] > chances[theirs]) else theirs
    answer[EXPLAINED], answer[AGAINST], answer[PROBABILITY] = ours, theirs, chances[ours]
    for t in range(len(sharing.parts)):
        sharing.parts[t] = sharing.uses[t] = 0
    return rows.class_order[ours], rows.class_order[theirs]


@helper
def _share(rows: Rows, sharing: Sharing, answer: Floats) -> None:
    tables, means, worths, reasons, base = rows.tables, sharing.means, sharing.worths, answer[N_HEAD:], 0.0
    explained, against = rows.class_order[int(answer[EXPLAINED])], rows.class_order[int(answer[AGAINST])]
    for f in range(len(reasons)):
        reasons[f] = 0
    for t, table in enumerate(sharing.tables):
        arity, use = tables.layout[unsigned(table)].arity, sharing.uses[t]
        first, end = sharing.bounds[t], sharing.bounds[t + 1]
        # The coalition of all axes comes last, and is the term's part itself.
        n_partial = unsigned((1 << arity) - 1 if first < end else 0)
        for j in range(arity if n_partial else 0):
            _add_axis(sharing.keys, j, rows.known[unsigned(tables.axes[unsigned(table), j].variable)])
        for coalition in range(n_partial):
            slot = unsigned(_slot(means, first, end, sharing.keys[coalition]))
            worths[coalition] = means[slot, unsigned(explained + 1)] - means[slot, unsigned(against + 1)]
        base += use * (worths[0] if n_partial else 0.0 if arity else sharing.parts[t])
        for axis in range(unsigned(arity)):
            value = sharing.parts[t] / arity
            for coalition in range(n_partial):
                value += worths[coalition] * sharing.coefficients[unsigned(arity), axis, coalition]
            variable = unsigned(tables.axes[unsigned(table), axis].variable)
            reasons[unsigned(sharing.features[variable])] += use * value

    n_features = len(reasons) - len(sharing.words)
    for group in range(len(sharing.words)):
        reasons[n_features + group] = sharing.words[group, explained] - sharing.words[group, against]
    total, size = base, 0.0
    for f in range(len(reasons)):
        total, size = total + reasons[f], size + abs(reasons[f])

    # Caution, and averaging or voting, are no sums. Each reason bears their effect by its size.
    ours, theirs = answer[PROBABILITY], rows.probabilities[0, int(answer[AGAINST])]
    rest = np.log(ours / theirs) - total if min(ours, theirs) > _LEAST_CHANCE else 0.0
    answer[BASE] = base if size else base + rest
    for f in range(len(reasons) if size else 0):
        reasons[f] += rest * (abs(reasons[f]) / size)


@compiled_with(library=RolledLibrary)
def listed(answer: Floats, order: Ints, names: Object, row: Object, kind: Object) -> Object:
    """A named tuple of this `kind` for each name, the largest reason first. Python would take far longer."""
    sizes, gap = answer[N_HEAD:], len(order)
    for i in range(len(order)):
        order[i] = i
    while gap > 1:  # Shell's sort, which needs no memory
        gap = gap // 3 + 1 if gap > 16 else 1
        for i in range(gap, len(order)):
            f, j = order[i], i
            while j >= gap and (abs(sizes[f]), order[j - gap]) > (abs(sizes[order[j - gap]]), f):
                order[j], j = order[j - gap], j - gap
            order[j] = f
    reasons = py.new_list(len(order))
    for i in range(0 if py.is_null(reasons) else len(order)):
        name, reason = py.item(names, order[i]), py.allocate(kind, 3)
        if not py.is_null(reason):
            py.hold(name)
            py.fill_tuple(reason, 0, name)
            py.fill_tuple(reason, 1, _value(row, name))
            py.fill_tuple(reason, 2, py.from_float(sizes[order[i]]))
            py.fill_list(reasons, i, reason)
        if py.has_failed():
            py.release(reasons)
            return py.null()
    return reasons


@helper
def _value(row: Object, name: Object) -> Object:
    """A new reference, to None if the value is absent or NaN."""
    value = py.get(row, name)
    py.hold(value)
    same = py.null() if py.is_null(value) else py.compare(value, value, _IS_EQUAL)
    if py.is_null(same) or py.is_true(same) < 1:
        py.release(value)
        value = py.none()
        py.hold(value)
    py.release(same)
    return value
