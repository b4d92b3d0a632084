"""Any variable given any others, answered from the counts without exporting a table."""

from __future__ import annotations

import itertools
import math
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from streambnc import protocol
from streambnc.engine import score_row
from streambnc.errors import first_few
from streambnc.export.elimination import Factor, combined, log_joint
from streambnc.export.errors import ExportError
from streambnc.export.evidence import WORD, Choice, Condition, Part, check_names, condition_of, read_given
from streambnc.export.matching import Matches, matching_rows, mean_prediction, n_codes
from streambnc.export.names import Namer
from streambnc.export.nodes import MAX_SIZE
from streambnc.export.view import CLASS, MISSING, View
from streambnc.structure.networks import with_ancestors

# The adaptive model's own opinion counts for this many rows.
_OPINION_ROWS = 40.0
# The normal quantile of a 95% interval.
_Z = 1.959964
# A smaller gap to an interval is what smoothing does to a state that has few rows.
_SLIGHT_GAP = 0.005
_MOST_COMBINATIONS = 1_000_000


class Answer(dict[Any, float]):
    """The probability of each state, and how firmly the data hold it.

    Attributes
    ----------
    rows
        How many learned rows agree with the evidence, whatever their weights, as forgetting has left them.
    counts
        Those rows, by state.
    intervals
        For each state, the 95% interval that those rows give.
    warning
        A sentence if the answer lies outside those intervals, and else None.
    given
        The state that each given value fell in.
    unused
        Given features that make no difference to the network that answered.

    """

    rows: float
    counts: dict[Any, float]
    intervals: dict[Any, tuple[float, float]]
    warning: str | None
    given: dict[Hashable, Any]
    unused: list[Hashable]


def query(
    model: Any,
    variable: Hashable | Sequence[Hashable],
    given: Mapping[Any, Any] | None = None,
    *,
    target: Hashable = protocol.TARGET,
    plain: bool = False,
    max_size: float = MAX_SIZE,
) -> Answer:
    """The probability of each state of a variable, as a dict with `rows` and `intervals` beside it.

    Parameters
    ----------
    model
        A streambnc classifier.
    variable
        A feature, or `target`. For a list of them, the answer's keys are tuples of states.
    given
        Raw values of features, and perhaps a label under `target`. An unknown name or category is an error.
        None is a value that is known to be missing; a variable that is left out is summed over. A set or
        a list means any of its values, and for a number `(low, high)` is a range, with None for an open end.
    target
        The name by which `variable` and `given` refer to the class, as for `to_pgmpy`.
    plain
        Give just what pgmpy would on `to_pgmpy(plain=True)`.
    max_size
        The most MiB that the computation may take.

    Examples
    --------
    >>> import streambnc as sb
    >>> model = sb.NaiveBayesClassifier()
    >>> for sky, play in [("sun", "yes"), ("sun", "yes"), ("rain", "no")]:
    ...     model.learn_one({"sky": sky}, play)
    >>> answer = query(model, "sky", {"class": "yes"})
    >>> round(answer["sun"], 2), answer.rows, [round(bound, 2) for bound in answer.intervals["sun"]]
    (0.75, 2.0, [0.34, 1.0])

    """
    engine, target = protocol.engine_of(model), protocol.target_of(model, target)
    read = read_given(model, given or {}, target)
    is_joint = isinstance(variable, list | tuple) and variable not in [target, *engine.current().schema.names]
    names: Any = variable if is_joint else [variable]
    engine.inspect(lambda _: None)  # the pair counts catch up
    return engine.read(lambda state: _answer(View(state), names, is_joint, read, target, plain, max_size))


def _answer(
    view: View,
    names: Sequence[Hashable],
    is_joint: bool,
    given: Mapping[Any, Any],
    target: Hashable,
    plain: bool,
    max_size: float,
) -> Answer:
    state, schema, features = view.state, view.schema, view.schema.by_name
    of_words = check_names(schema, [*names, *given], target)
    given = {name: each for name, each in given.items() if each is not None or name not in (target, *names)}
    variable_of = {target: CLASS} | {view.feature_name(v): v for v in view.plain_variables()}
    for name in names:
        if name in of_words:
            raise ExportError(f"{name!r} is counted as words, which can be given but not asked about")
        if name in given or names.count(name) > 1:
            raise ExportError(
                f"{name!r} is {'both asked about and given' if name in given else 'asked twice'}"
            )
        if name not in variable_of:
            raise ExportError(f"the model has left {name!r} out of its network, so it cannot say")
    asked = [variable_of[name] for name in names]
    if len(asked) != 1 and not 1 < math.prod(n_codes(state, v) for v in asked) <= _MOST_COMBINATIONS:
        raise ExportError(f"ask about variables that have 2 to {_MOST_COMBINATIONS:,} combinations of states")

    conditions = {n: condition_of(view, variable_of[n], n, given[n]) for n in given if n in variable_of}
    # The network has no state for a missing value, unless absence is informative.
    conditions = {name: each for name, each in conditions.items() if MISSING not in each.shares}
    row = {name: each for name, each in given.items() if name != target and each is not None}
    words = schema.words.codes_of(schema.words_of({name: row[name] for name in row.keys() & of_words}))
    is_whole = asked == [CLASS] and features.keys() | schema.text <= given.keys() and not schema.is_sparse
    is_whole &= not any(isinstance(each, Choice) for each in row.values())
    name_of: dict[Hashable, Hashable] = {v: name for name, v in variable_of.items()}
    votes = view.votes and asked == [CLASS] and (plain or is_whole)
    by_network = partial(_posterior, view, asked, list(conditions.values()), words, name_of, max_size, votes)
    if is_own := view.is_additive and not plain:
        closest = {target: CLASS} | {
            name: schema.finest(features[name]) for name in given if name in features
        }
        conditions = {n: condition_of(view, closest[n], n, given[n], True) for n in given if n in closest}
    wanted = [*conditions.values(), *(Condition(WORD, [Part({code: 1.0})]) for code in words)]
    places = np.ix_(*map(view.codes, asked))
    found = Matches(*(sums[places].ravel() for sums in matching_rows(state, wanted, asked)))
    # Rows of unequal weight say as much as fewer of equal weight.
    counts = found.weights * (found.weights.sum() / (found.squared_weights.sum() or 1))

    if not is_own:
        chances = by_network()
    elif is_whole and not words:  # given words stand for any text that has them
        chances = score_row(state, row).probabilities[0]
    else:
        opinion = mean_prediction(state, wanted, given) if asked == [CLASS] else None
        opinion = by_network() if opinion is None else opinion
        chances = (counts + _OPINION_ROWS * opinion) / (counts.sum() + _OPINION_ROWS)

    axes = [Namer(is_safe=False, of_nodes=False).claim(view.states(v)) for v in asked]
    states = list(itertools.product(*axes)) if is_joint else axes[0]
    result, (lows, highs) = Answer(zip(states, chances.tolist(), strict=True)), _intervals(counts)
    result.rows, result.counts = float(found.rows.sum()), dict(zip(states, found.rows.tolist(), strict=True))
    result.intervals = dict(zip(states, zip(lows.tolist(), highs.tolist(), strict=True), strict=True))
    outside = [
        repr(states[i]) for i in np.flatnonzero(abs(chances.clip(lows, highs) - chances) > _SLIGHT_GAP)
    ]
    result.warning = (
        f"the answer for {first_few(outside, 3)} lies outside the interval that the learned rows give, "
        "so the model may be wrong about them"
        if outside
        else None
    )
    result.given = {name: each.shown(view, given[name]) for name, each in conditions.items()}
    result.given |= {name: value for name, value in row.items() if name in of_words}
    result.unused = [name for name in given if name not in result.given]
    return result


def _intervals(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Wilson's, which with no rows is 0 to 1."""
    n_rows = counts.sum()
    middle = (counts + _Z**2 / 2) / (n_rows + _Z**2)
    reach = _Z * np.sqrt(counts * (n_rows - counts) / (n_rows or 1) + _Z**2 / 4) / (n_rows + _Z**2)
    return np.maximum(middle - reach, 0), np.minimum(middle + reach, 1)


def _posterior(
    view: View,
    asked: list[int],
    conditions: Sequence[Condition],
    words: list[int],
    name_of: Mapping[Hashable, Hashable],
    max_size: float,
    votes: bool,
) -> np.ndarray:
    shares = {each.variable: each.of(view.codes(each.variable)) for each in conditions}
    fixed = {v: int(each.argmax()) for v, each in shares.items() if np.count_nonzero(each) == 1}
    codes = np.full(len(view.schema.variables), MISSING)
    for variable in fixed.keys() - {CLASS}:
        codes[variable] = view.codes(variable)[fixed[variable]]
    # One call gives every term whose features are all given.
    by_class = view.row_values(codes)

    def factor(term: int) -> Factor:
        free = tuple(v for v in view.scope(term) if v not in fixed)
        label = fixed.get(CLASS, slice(None)) if view.terms[term].has_class else 0
        scope = (*free, CLASS) if isinstance(label, slice) else free
        if not free:
            return Factor(scope, by_class[term].view, (label,))
        axes = {v: codes[[v]] if v in fixed else view.codes(v) for v in view.scope(term)}
        picks = (*(0 if v in fixed else slice(None) for v in axes), label)
        return Factor(scope, partial(view.table, term, axes), picks)

    sizes: dict[Hashable, int] = {v: view.size(v) for v in [CLASS, *view.plain_variables()]}
    evidence = [Factor((v,), shares[v].view, (slice(None),)) for v in shares if v not in fixed]
    if words and CLASS not in fixed:
        scores = view.word_scores(words, is_plain=True).sum(axis=0)
        evidence.append(Factor((CLASS,), partial(np.exp, scores - scores.max()), (slice(None),)))
    joints = []
    for member in view.plain_members:
        leaves = view.leaves(member)
        # A term over the class and superparents together counts as the class's own.
        term_of = {view.terms[term].child: term for term in leaves}
        term_of |= {v: term_of[CLASS] for v in view.superparents(member) if v not in term_of}
        parents: dict[Hashable, tuple[int, ...]] = {
            v: (*view.scope(term), CLASS) if view.terms[term].has_class else view.scope(term)
            for v, term in term_of.items()
        }
        relevant = with_ancestors([*asked, *shares, *[CLASS] * bool(words)], parents)
        factors = [factor(term) for term in leaves if view.terms[term].child in relevant]
        joints.append(log_joint(factors + evidence, asked, sizes, name_of.__getitem__, max_size))
    how = "joint" if view.sums_joints else "vote" if votes else "mean"
    return combined(joints, [1.0] * len(joints), how).ravel()
