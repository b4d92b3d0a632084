"""One row's log odds, shared among its features. docs/reasons.md states the rule.

Each scorer has a kernel here, which scores the row and then reads what that left in the scorer's arrays. Like
`run_row`, it holds the GIL, so no other thread uses them in between.
"""

from __future__ import annotations

from typing import Annotated, Any, NamedTuple

import numpy as np

from streambnc._kernels import product
from streambnc._kernels.adaptive import class_shift
from streambnc._kernels.adaptive_state import Bound
from streambnc._kernels.binding import Address, Bytes, call, copy_bytes
from streambnc._kernels.combine import TINY
from streambnc._kernels.compiler import Kernel, RolledLibrary, helper
from streambnc._kernels.encode import row_to_states
from streambnc._kernels.heads import FREQUENCIES, LATE, OF_STEADY, OF_TIMELY, STEADY_MEAN, UNPREDICTED
from streambnc._kernels.records import AUDITED, FALLBACK, JOINT, OF_CLASS, Floats, Floats2, Ints
from streambnc._kernels.row_loop import NO_ROW, Rows
from streambnc._kernels.steady import n_steady_rates
from streambnc._kernels.tables import keys_of

# An answer's head, in which classes are places in their sorted order. One reason for each feature follows,
# and then one for each group of words.
EXPLAINED, AGAINST, PROBABILITY, BASE, N_HEAD = range(5)
# For each term: its part of the log odds from lasting and from recent counts, and the same two unweighted.
_LASTING, _RECENT, _ALONE, _LATELY = range(4)
# For each feature: its share of lasting terms, the same without signs, its own evidence, how far that has
# lately moved, and its grids.
_SHARE, _USE, _OWN, _MOVE, _N_GRIDS = range(5)
# Features whose own evidence has moved by far less than this share a recent term equally.
_SLIGHT_MOVE = 0.1
_LEAST_CHANCE = 1e-300


class Sharing(NamedTuple):
    # Each term's table, and each variable's feature.
    tables: Ints
    features: Ints
    # A feature pools up to this multiple of its own evidence, and claims up to this multiple of its use.
    most_pooled: float
    most_claimed: float
    by_term: Floats2
    by_feature: Floats2
    # What each group of the row's words adds to the log scores, by class code.
    words: Floats2


def new_scratch(n_terms: int, n_features: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    return np.zeros((4, n_terms + 1)), np.zeros((5, n_features)), np.zeros((0, 0))


def _explainer(function: Any) -> Kernel:
    """It fills `answer` for the class `label`, or for -1 the likeliest. False if the path is closed."""
    return Kernel(function, library=RolledLibrary)


@_explainer
def of_adaptive(packed: Bytes, label: int, bound: Bound, sharing: Sharing, answer: Floats) -> bool:
    if not _take(packed, bound.rows):
        return False
    call(bound.rows.progress[0].scorer, bound)
    ours, theirs = _compared(label, bound.rows, sharing, answer)
    reading, regime, by_term = bound.reading, bound.status[0].regime, sharing.by_term
    powers, inputs = bound.pools[regime].powers, reading.inputs
    for head, part in ((STEADY_MEAN, OF_STEADY), (min(regime, LATE), OF_TIMELY)):
        weights, is_steady = bound.heads.weights[head], part == OF_STEADY or regime == UNPREDICTED
        for rate in range(n_steady_rates(bound) if is_steady else len(reading.starts) - 1):
            first, parts = reading.starts[rate], by_term[_LASTING if rate < bound.steady_rates else _RECENT]
            for i in range(first, min(reading.starts[rate + 1], first + len(reading.tables))):
                if keys_of(bound.rows.tables, reading.tables[i - first], bound.rows.known)[0] >= 0:
                    parts[i - first] += powers[part] * (
                        np.float64(weights[-1, i] + weights[ours, i]) * inputs[ours, i]
                        - np.float64(weights[-1, i] + weights[theirs, i]) * inputs[theirs, i]
                    )
    for rate in range(n_steady_rates(bound) if regime == UNPREDICTED else len(reading.starts) - 1):
        first, parts = reading.starts[rate], by_term[_ALONE if rate < bound.steady_rates else _LATELY]
        for t in range(min(reading.starts[rate + 1] - first, len(reading.tables))):
            parts[t] += inputs[ours, first + t] - inputs[theirs, first + t]
    of_frequencies = powers[FREQUENCIES] - powers[OF_STEADY] - powers[OF_TIMELY]
    by_term[_LASTING, 0] += of_frequencies * (np.float64(inputs[ours, 0]) - inputs[theirs, 0])
    by_term[_LASTING, 0] += class_shift(bound, ours) - class_shift(bound, theirs)
    _share(bound.rows, sharing, answer, 0.0)
    return True


@_explainer
def of_product(
    packed: Bytes,
    label: int,
    bound: Annotated[Any, Address(product.Arguments)],
    sharing: Sharing,
    answer: Floats,
) -> bool:
    if not _take(packed, bound.rows):
        return False
    call(bound.rows.progress[0].scorer, bound)
    ours, theirs = _compared(label, bound.rows, sharing, answer)
    plan, values, known = bound.plan, bound.terms.values, bound.rows.known
    terms, parts, odds = plan.terms, sharing.by_term[_LASTING], sharing.by_term[_ALONE]
    prior = len(terms)
    for t in range(len(terms)):
        odds[t] = np.log(max(values[t, ours], _LEAST_CHANCE) / max(values[t, theirs], _LEAST_CHANCE))
        if terms[t].kind == OF_CLASS and terms[t].shorter == len(terms):
            prior = t

    n_answers = 0
    for network in plan.networks:
        is_answering = network.role < AUDITED and not (network.role == FALLBACK and n_answers)
        for item in range(network.first_required, network.end):
            is_answering &= known[plan.items[item]] >= 0
        n_answers += is_answering
        for item in range(network.first_leaf, network.first_required if is_answering else 0):
            # A family is taken apart a parent at a time, so that one which changes nothing gets nothing.
            t = plan.items[item]
            while t < len(terms):
                shorter = prior if terms[t].kind == JOINT else terms[t].shorter
                parts[t] += odds[t] - odds[shorter]
                t = shorter
    for t in range(len(terms)):
        parts[t] /= max(n_answers, 1)
        if terms[t].child < 0 and t != prior:
            odds[t] -= odds[prior]
    _share(bound.rows, sharing, answer, _of_words(sharing.words, ours, theirs))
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
def _take(packed: Bytes, rows: Rows) -> bool:
    """Ready the row to be scored, as no prediction."""
    progress, block = rows.progress[0], rows.block
    if progress.is_open:
        copy_bytes(block.cells, packed, len(packed))
        row_to_states(rows.grids, block.cells, block.states)
        block.weights[0], progress.row, progress.predicted, progress.is_scored = 0, 0, NO_ROW, True
    return progress.is_open != 0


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
    for scratch in (sharing.by_term, sharing.by_feature):
        for i in range(scratch.shape[0]):
            for j in range(scratch.shape[1]):
                scratch[i, j] = 0
    return rows.class_order[ours], rows.class_order[theirs]


@helper
def _share(rows: Rows, sharing: Sharing, answer: Floats, words_in_terms: float) -> None:
    tables, by_term, by_feature, reasons = rows.tables, sharing.by_term, sharing.by_feature, answer[N_HEAD:]
    shares, uses, own = by_feature[_SHARE], by_feature[_USE], by_feature[_OWN]
    moves, n_grids, base = by_feature[_MOVE], by_feature[_N_GRIDS], -words_in_terms
    for f in range(len(reasons)):
        reasons[f] = 0
    for t, table in enumerate(sharing.tables):
        if tables.layout[table].arity == 1 and rows.known[tables.axes[table, 0].variable] >= 0:
            f = sharing.features[tables.axes[table, 0].variable]
            own[f] += by_term[_ALONE, t]
            moves[f] += by_term[_LATELY, t]
            n_grids[f] += 1
    for f in range(len(own)):
        own[f], moves[f] = own[f] / max(n_grids[f], 1), abs(moves[f]) / max(n_grids[f], 1) + _SLIGHT_MOVE

    for t, table in enumerate(sharing.tables):
        arity, lasting, recent = tables.layout[table].arity, by_term[_LASTING, t], by_term[_RECENT, t]
        moved = 0.0
        for j in range(arity if recent else 0):
            moved += moves[sharing.features[tables.axes[table, j].variable]]
        if not arity:
            base += lasting + recent
        for j in range(arity):
            variable = tables.axes[table, j].variable
            if rows.known[variable] >= 0:
                f = sharing.features[variable]
                reasons[f] += lasting / arity + (recent * moves[f] / moved if recent else 0.0)
                shares[f] += lasting / arity
                uses[f] += abs(lasting) / arity

    # Which of two related features a table credits is chance. So what each could have said alone is pooled,
    # and handed back by their own evidence.
    pool = pool_size = claims = claims_size = 0.0
    for f in range(len(own)):
        alone = own[f]
        pooled = min(max(shares[f], -sharing.most_pooled * abs(alone)), sharing.most_pooled * abs(alone))
        reasons[f] -= pooled
        own[f] = min(max(alone, -sharing.most_claimed * uses[f]), sharing.most_claimed * uses[f])
        pool, pool_size = pool + pooled, pool_size + abs(pooled)
        claims, claims_size = claims + own[f], claims_size + abs(own[f])
    for f in range(len(own) if claims_size else 0):
        scale = pool_size / claims_size
        reasons[f] += scale * own[f] + (pool - scale * claims) * abs(own[f]) / claims_size
    explained, against = rows.class_order[int(answer[EXPLAINED])], rows.class_order[int(answer[AGAINST])]
    for group in range(len(sharing.words)):
        reasons[len(own) + group] = sharing.words[group, explained] - sharing.words[group, against]
    total, size = base, 0.0
    for f in range(len(reasons)):
        total, size = total + reasons[f], size + abs(reasons[f])

    # Caution, and averaging or voting, are no sums. Each reason bears their effect by its size.
    ours, theirs = answer[PROBABILITY], rows.probabilities[0, int(answer[AGAINST])]
    rest = np.log(ours / theirs) - total if min(ours, theirs) > _LEAST_CHANCE else 0.0
    answer[BASE] = base if size else base + rest
    for f in range(len(reasons) if size else 0):
        reasons[f] += rest * (abs(reasons[f]) / size)
