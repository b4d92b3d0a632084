"""Fitting the steady head, on kept rows."""

from __future__ import annotations

from streambnc._kernels.adaptive_state import ROUND, WORD_SCALE, Bound
from streambnc._kernels.binding import copy_bytes
from streambnc._kernels.changes import BY_CLASS, is_sorted_table
from streambnc._kernels.compiler import helper, inlined
from streambnc._kernels.encode import row_to_states
from streambnc._kernels.heads import (
    LATE,
    PROMPT,
    STEADY,
    STEADY_MEAN,
    blend,
    descend,
    draw,
    softmax,
    weigh,
)
from streambnc._kernels.ratios import LEAST, in_rows, n_terms_at, read_counts, single, to_ratios
from streambnc._kernels.records import (
    WEIGHT_COLUMN,
    Floats,
    Floats2,
)
from streambnc._kernels.row_loop import mask_unseen
from streambnc._kernels.words import sum_words

_FEW_ROWS = 128
# Steps are hurried while the class that a sort has reached has under this share of the mean class's rows.
_HURRIED_SHARE = 0.25
# The steps' length suits weights of about this variance.
_USUAL_VARIANCE, _MOST_PACE = 0.04, 4.0


@helper
def read_words(bound: Bound, cells: Floats2, row: int, age: int) -> None:
    words, inputs, first = bound.words, bound.reading.inputs, len(bound.reading.tables)
    if len(words.rates):
        sum_words(bound.rows.words, words, cells, row, bound.rows.progress[0].clock, age)
        for way in range(len(words.rates)):
            for c in range(len(inputs)):
                inputs[c, first + way] = words.sums[way, c] * WORD_SCALE


@inlined
def n_steady_rates(bound: Bound) -> int:
    """Once the concept has changed, the lasting counts mislead, and it reads all rates but the fastest."""
    return max(bound.steady_rates, (len(bound.reading.starts) - 2) * (bound.status[0].changed_at > 0))


@helper
def note_chances(bound: Bound, place: int, chances: Floats) -> None:
    kept = bound.kept
    kept.rows[place].scored_clock = bound.status[0].n_offered
    for c in range(kept.chances.shape[1]):
        kept.chances[place, c] = chances[c] if c < len(chances) else 0.0


@inlined
def owe_steps(bound: Bound) -> None:
    status, constants, classes = bound.status[0], bound.constants, bound.kept.classes
    # After a load without rows, the first few may all be of one class.
    if status.n_kept < min(status.n_offered - status.n_before, len(bound.kept.rows) // 4):
        return
    total = runs = 0.0
    for c in range(len(classes)):
        total += classes[c].n_offered
        runs += classes[c].recent_share ** 2 / max(classes[c].n_offered, 1.0)
    # About 1 if the latest classes are mixed as usual.
    runs = min(max(runs * total - len(classes) / 100, 1.0), constants.most_run_steps)
    age = max(status.n_offered - status.n_before, 1)
    youth = min(max(constants.young_rows / age, 1.0), constants.most_young_steps)
    if status.lag_rows and status.is_alone:
        runs = constants.lagged_steps
    n_steps = min(runs * youth, ROUND)
    if is_sorted_table(bound):
        # Any row may be the last, so it pays for its share of the frequencies' loss, which is large if rare.
        share = (1 - classes[status.last_label].n_offered / total) / max(total * status.impurity, ROUND)
        n_steps = max(n_steps, share * min(constants.sorted_passes * total, constants.most_sorted_steps))
    status.steps_owed += constants.prompt_steps if status.regime == PROMPT else n_steps
    status.steps_owed, status.steps_after_check = status.steps_owed + status.steps_after_check, 0.0


@inlined
def fit_steady(bound: Bound) -> None:
    status = bound.status[0]
    while status.steps_owed >= 1:
        status.steps_owed -= 1
        _step_steady(bound)


@inlined
def _drawn_row(bound: Bound) -> int:
    """One from since the concept changed, if there is any."""
    status = bound.status[0]
    number = draw(bound.seed, status.n_steady)
    for _ in range(status.n_kept * (status.changed_at > 0)):
        if bound.kept.rows[number % status.n_kept].clock >= status.changed_at:
            break
        number = draw(number, 1)
    return number % status.n_kept


@inlined
def _step_steady(bound: Bound) -> None:
    """On a kept row drawn at random, scored as the tables now stand but for its own count."""
    rows, status, kept, reading = bound.rows, bound.status[0], bound.kept, bound.reading
    heads, constants, chances, clock = (
        bound.heads,
        bound.constants,
        bound.other_chances,
        rows.progress[0].clock,
    )
    status.n_steady += 1
    place = _drawn_row(bound)
    label, weight, age = (
        kept.rows[place].label,
        kept.cells[place, WEIGHT_COLUMN],
        clock - 1 - kept.rows[place].clock,
    )
    if not weight:  # it was unlearned
        return
    copy_bytes(bound.other_cells, kept.cells[place], kept.cells.strides[0])
    row_to_states(rows.grids, bound.other_cells, bound.other_states)
    mask_unseen(rows.grids.variables, bound.other_states, 0, bound.other_known)
    is_grown = status.n_offered > constants.steady_rates_rows and not status.whole_from
    is_grown |= status.changed_at > 0
    n_rates, learned_at = n_steady_rates(bound) if is_grown else 1, kept.rows[place].clock
    read_counts(rows.tables, reading, bound.other_known, clock, n_rates)
    for rate in range(n_rates if age < bound.window else 0):
        own = single(min(in_rows(reading.unit, weight) * 2.0 ** (-age * rows.tables.rates[rate]), 1e30))
        counts = reading.counts[rate, label]
        for t in range(n_terms_at(reading, rate)):
            times = single(learned_at >= bound.first_rows[t])
            times += single(bound.stand_ins[t].times * (learned_at < bound.stand_ins[t].end) * (rate == 0))
            counts[t] = max(counts[t] - own * times, single(LEAST))
    to_ratios(reading, n_rates)
    read_words(bound, bound.other_cells, 0, age if age < bound.window else -1)
    n_inputs = reading.starts[n_rates]
    weigh(heads.weights[STEADY], reading.inputs, n_inputs, chances)
    softmax(chances)
    note_chances(bound, place, chances)
    weight = min(weight / status.mean_weight, 1e4)
    # A sorted table's late tables have few rows in which to get weights as large as the whole fit found.
    pace = min(max(status.deep_variance / _USUAL_VARIANCE * (status.whole_from > 0), 1.0) ** 0.5, _MOST_PACE)
    is_hurried = is_sorted_table(bound) and status.order == BY_CLASS
    is_hurried &= kept.classes[status.last_label].n_offered * len(chances) < _HURRIED_SHARE * status.n_offered
    steps = bound.steps[STEADY + is_hurried]
    descend(heads, STEADY, reading.inputs, n_inputs, chances, label, weight, steps, pace)
    if status.n_steady % ROUND == 0:
        # Leaving a row out makes a table of noise seem to speak against its label, which is no use.
        shared = heads.weights[STEADY, -1]
        for i in range(reading.starts[1]):
            shared[i] = max(shared[i], single(0))
        # Over many passes the classes' own weights would use that too, if one row counts for much.
        for c in range(len(chances) * (status.whole_from > 0)):
            own_weights = heads.weights[STEADY, c]
            is_rare = is_sorted_table(bound) and kept.classes[c].n_kept < _FEW_ROWS
            for i in range(reading.starts[1] if is_rare else len(bound.stand_ins)):
                if is_rare or bound.stand_ins[i].times:
                    own_weights[i] = max(own_weights[i], -shared[i])
        # In a sorted table, faded counts say only which part came last, so what they were worth wears off.
        for c in range(len(heads.weights[STEADY]) * (status.whole_from > 0)):
            for weights in heads.weights[STEADY, c], heads.weights[STEADY_MEAN, c]:
                for i in range(n_inputs, len(weights)):
                    weights[i] = weights[i] * single(1 - ROUND / constants.mean_steps) + single(LEAST)
        blend(
            heads.squares[STEADY], heads.squares[STEADY], n_inputs, 1, -ROUND / constants.steady_memory_steps
        )
        share = min(max(ROUND / constants.mean_steps, 100 / max(status.n_offered - status.n_before, 1)), 1.0)
        blend(heads.weights[STEADY_MEAN], heads.weights[STEADY], n_inputs, 1 - share, share)
        for head in range(2):  # until it has predictions to learn from, a timely head is the steady one
            if not (status.n_late_steps if head == LATE else status.n_prompt):
                blend(heads.weights[head], heads.weights[STEADY_MEAN], n_inputs, 0, 1)
