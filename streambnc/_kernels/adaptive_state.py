"""What the adaptive scorer's kernels are given: its constants, its counters and its arrays."""

from __future__ import annotations

from typing import Annotated, Any, NamedTuple

import numpy as np

from streambnc._kernels.binding import Address, Callee
from streambnc._kernels.compiler import array_of
from streambnc._kernels.entities import Pasts
from streambnc._kernels.heads import (
    Heads,
    Pools,
)
from streambnc._kernels.lag import Lag
from streambnc._kernels.memory import (
    PREDICTION,
    Kept,
    Predictions,
)
from streambnc._kernels.ratios import Reading
from streambnc._kernels.records import (
    Codes2,
    Floats,
    Floats2,
    Floats4,
    Ints,
    floats_and_ints,
)
from streambnc._kernels.row_loop import Rows
from streambnc._kernels.words import WordReading

STATUS = floats_and_ints(
    (
        "mean_weight",  # of the latest rows
        "unit",  # and of all that are counted: the weight that is read as one row. 0 if it is not yet known
        "alike_share",  # of the latest labels: those that were only near a prediction
        "newest_share",  # and of those that could tell: the ones near the newest
        "steps_owed",  # to the steady head
        "steps_after_check",  # those that it is owed once the next row is learned
        "prompt_share",  # of the latest labels
        "prompt_error",  # the chance that the prompt head has lately given to wrong classes
        "checked_error",  # and that at the last check
        "found_share",  # of the log loss: what each of that check's best tables would surely have removed
        "fresh_share",  # of the latest labels with a prediction: those with one made since the label before
        "lateness",  # of the latest late labels, in rows
        "mean_gap",  # unpredicted labels for each predicted one
        "lifetime",  # the staleness at which predictions have lately been dropped, or 0
        "sampled_share",  # of the latest labels: those that found a prediction
        "sampled_weight",  # and the mean of their sampling weights, the others' being 0
        "impurity",  # the chance that two rows are of different classes
        "usual_backlog",  # predictions without a label, while the labels were a sample of them
        "surprise",  # how much more the steady head has lately erred than it expected to
        "class_surprise",  # and than it used to on the same classes
        "share_variance",  # of a class's `excess`, over that of one row
        "drift_explained",  # the share of the classes' `drift` that the features account for
        "drift_curvature",  # the weight of the evidence for that
        "closeness",  # how much more alike rows of a class are if they are neighbours
        "stickiness",  # how much more often neighbours are of one class than rows a little further apart
        "alone_variance",  # of the steady head's weights at its last fit, or 0: those of a feature's tables,
        "deep_variance",  # of tables with parents,
        "smooth_variance",  # and of numbers
    ),
    (
        "regime",
        "n_offered",  # rows that this kernel has learned, which on Spark are a sample
        "n_kept",
        "n_predicted",
        "n_waiting",
        "n_prompt",  # steps of the prompt head
        "n_late_steps",
        "n_late",  # predictions that have joined the ring
        "n_steady",  # steps of the steady head
        "is_fitted",  # on all rows, at every check so far
        "is_short",  # at the last check it had few rows, and no predictions to go by
        "n_unpredicted",  # labels in a row
        "n_sampled",  # labels that those two means are over
        "n_excused",  # the labels that may yet find no equal row, before a near one is looked for
        "next_serial",  # of the prediction after the one that the last label was near
        "n_easing",  # rows over which a released model's unit still moves from 1 to its mean weight
        "n_unlearned",
        "n_answered",  # labels, as far as there were predictions for them
        "is_alone",  # there are no predictions to go by
        "lag_rows",  # if neighbours are alike, the lag at which it then scores rows for itself; or 0
        "order",  # what the rows are sorted by
        "is_sorted",  # by a column of theirs, and not just taken to be
        "merged_order",  # while another model's rows are added, what the two are taken to be sorted by
        "order_rows",  # for so many more rows that order stands, whatever they show
        "whole_from",  # the clock since which the kept rows are drawn from the whole stream, or 0
        "changed_at",  # the clock at which the concept last changed, or 0
        "n_before",  # and `n_offered` then
        "calm_at",  # the same two, for when there last was no surprise
        "n_calm",
        "quiet_until",  # up to so many rows offered, the concept is new
        "segment_until",  # and up to so many, a sorted table's segment is new
        "n_stretch",  # rows since the class shares were last taken
        "n_switches",  # those of another class than the row before
        "last_label",
    ),
)
# Kept rows from before the clock `end` were each counted so many `times`.
STAND_INS = floats_and_ints(("times",), ("end",))
# The running shares of labels follow about this many, and those of sampled labels so many.
RECENT_LABELS, SAMPLED_LABELS = 16, 1024
# Means and fading are brought up to date once in so many steps.
ROUND = 32
# The sum over a row's words is scaled by this, to about the size of the other inputs.
WORD_SCALE = 0.25


class Constants(NamedTuple):
    backoff: float = 8.0
    recent_backoff: float = 4.0
    # For each head, AdaGrad's step for shared weights and for the classes' own, and the floor of the latter.
    prompt_step: float = 0.08
    prompt_class_step: float = 0.04
    prompt_class_floor: float = 100.0
    late_step: float = 0.03
    late_class_step: float = 0.01
    late_class_floor: float = 100.0
    steady_step: float = 0.03
    steady_class_step: float = 0.02
    steady_class_floor: float = 30.0
    # The steady head's while a table that is sorted by class is at a rare one, which leaves it little time.
    hurried_step: float = 0.03
    hurried_class_step: float = 0.06
    hurried_class_floor: float = 30.0
    lasting_floor: float = 0.3
    recent_floor: float = 5.0
    # Squared gradients fade over so many steps, so that an old model moves as readily as a young one.
    memory_steps: float = 5000.0
    steady_memory_steps: float = 20_000.0
    mean_steps: float = 1600.0
    # A feature's first weight is this over the root of their number; that of a table with parents.
    first_weight: float = 1.2
    first_deep_weight: float = 0.1
    # The steady head reads the rates at which every table is kept, but up to so many rows only the first.
    steady_rates_rows: float = 8000.0
    # It takes a step a row; more while it is young or the classes come in runs, fewer if labels are prompt.
    young_rows: float = 8000.0
    most_young_steps: float = 8.0
    most_run_steps: float = 16.0
    prompt_steps: float = 0.25
    # While one of Newton's steps on all rows takes no more multiplications, each check fits it that way.
    # In between it then takes no more than so many steps a row.
    most_fit_work: float = 5e8
    most_fitted_steps: float = 4.0
    # A label is prompt if at most so many others came since its row's prediction.
    prompt_rows: float = 8.0
    pool_step: float = 0.1
    pool_steps: float = 2.0
    pool_memory_steps: float = 4000.0
    # With prompt labels, every other step of the pool is on one of so many latest.
    pool_recent_rows: float = 64.0
    # Below this impurity, the few rows of the rarer classes would sway the odds, so the pool's steps shrink.
    calm_impurity: float = 0.2
    # The late pool's trust in the steady head grows by this over a model's first rows, unless labels say no.
    grown_power: float = 0.2
    # A late label's steps shrink by this power of the model's age at the prediction over its age now.
    maturity_power: float = 3.0
    # Up to so many rows of a rare class, its frequency counts as it is, whatever that of others was worth.
    rare_rows: float = 8.0
    most_caution: float = 0.1
    # Rows that it scores for itself are of kinds that it has met, so caution is at least this many's share.
    unmet_rows: float = 64.0
    # However little the heads are trusted, the steady one still ranks the classes.
    least_power: float = 0.05
    # A check draws so many tables, judges them on so many rows, and adds a few of the best.
    n_candidates: float = 150.0
    n_judging_rows: float = 4000.0
    n_added: float = 8.0
    n_added_if_prompt: float = 10.0
    shrinkage: float = 2.0
    # A table must gain this many standard errors, reached at so many rows. Before, breadth pays more.
    margin: float = 2.5
    margin_rows: float = 10_000.0
    most_deep_tables: float = 120.0
    # A table goes when it saves less than this share of the log loss that all of them save.
    least_share: float = 1e-4
    gap_share: float = 0.3
    # Words are read with a light and a heavy back-off, and at the slowest forgetting; in rows for each class.
    light_word_backoff: float = 0.5
    heavy_word_backoff: float = 4.0
    recent_word_backoff: float = 2.0
    first_word_weight: float = 1.0
    # With no predictions, one row in so many is scored. Errors past the slack add up to an alarm. The slack
    # is wider where the features keep moving.
    trial_gap: float = 16.0
    slack: float = 0.06
    alarm: float = 6.0
    # Where it scores rows at a lag for itself, the steady head takes so many steps a row to pay for that.
    lagged_steps: float = 0.75
    # In a sorted table, what it has to learn keeps changing. It takes so many steps a row as they come,
    # and as many again after the next check.
    sorted_passes: float = 8.0
    most_sorted_steps: float = 64_000.0


class Track(NamedTuple):
    """For the prompt and the late regime, a ring of labelled predictions as they were made."""

    records: Annotated[np.ndarray, array_of(PREDICTION, 2)]
    scores: Floats4


class Arguments(NamedTuple):
    rows: Rows
    status: Annotated[np.ndarray, array_of(STATUS)]
    constants: Constants
    seed: int
    # Rows older than this have left the window, and the class shares fade by this factor a row.
    window: int
    fading: float
    steady_rates: int
    reading: Reading
    words: WordReading
    heads: Heads
    steps: Floats2
    pools: Pools
    kept: Kept
    predictions: Predictions
    track: Track
    lag: Lag
    pasts: Pasts
    number_columns: Ints
    # The user's, by class code, or empty. Only answers heed it.
    class_prior: Floats
    # For each term: the first row that its table has counted, and the kept rows that stood for earlier ones.
    first_rows: Ints
    stand_ins: Annotated[np.ndarray, array_of(STAND_INS)]
    # The term that each smooth input counts towards.
    smooth_terms: Ints
    # Kernels that few models need, and so are compiled apart.
    vote: Callee
    take_out_latest: Callee
    # For the row in hand, by class code; and for a kept row.
    scores: Floats2
    chances: Floats
    other_chances: Floats
    other_cells: Floats2
    other_states: Codes2
    other_known: Ints
    # From the row in hand to each that waits.
    distances: Floats


Bound = Annotated[Any, Address(Arguments)]
