"""Any variable given any others, answered from the counts without exporting a table."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from functools import partial
from typing import Any

import numpy as np

from streambnc import protocol
from streambnc.encoding.values import checked_row
from streambnc.engine import score_row
from streambnc.export.elimination import Factor, combined, log_joint
from streambnc.export.errors import ExportError, unknown
from streambnc.export.matching import WORD, Condition, matching_counts, mean_prediction, narrowed
from streambnc.export.names import Namer
from streambnc.export.nodes import MAX_SIZE
from streambnc.export.view import CLASS, MISSING, View
from streambnc.inspection.trials import finest
from streambnc.structure.networks import with_ancestors

# The adaptive model's own opinion counts for this many rows.
_OPINION_ROWS = 40.0
# The normal quantile of a 95% interval.
_Z = 1.959964


class Answer(dict[Any, float]):
    """The probability of each state, and how firmly the data hold it.

    Attributes
    ----------
    rows
        How many learned rows agree with the evidence, as forgetting has left them.
    counts
        Those rows, by state.
    intervals
        For each state, the 95% interval that those rows give, widened if need be to hold the answer.
    given
        The state that each given value fell in.
    unused
        Given features that make no difference to the network that answered.

    """

    rows: float
    counts: dict[Any, float]
    intervals: dict[Any, tuple[float, float]]
    given: dict[Hashable, Any]
    unused: list[Hashable]


def query(
    model: Any,
    variable: Hashable,
    given: Mapping[Any, Any] | None = None,
    *,
    target: Hashable = "class",
    plain: bool = False,
    max_size: float = MAX_SIZE,
) -> Answer:
    """The probability of each state of one variable, as a dict with `rows` and `intervals` beside it.

    Parameters
    ----------
    model
        A streambnc classifier.
    variable
        A feature, or `target`.
    given
        Raw values of features, and perhaps a label under `target`. An unknown name or category is an error.
        None is a value that is known to be missing; a variable that is left out is summed over.
    target
        The name by which `variable` and `given` refer to the class.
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
    engine = protocol.engine_of(model)
    columns = protocol.columns_of(model)
    read: dict[Any, Any] = {}
    for name, value in (given or {}).items():
        read |= {name: value} if name == target else columns.read_row({name: value}) or {name: None}
    engine.inspect(lambda _: None)  # the pair counts catch up
    return engine.read(lambda state: _answer(View(state), variable, read, target, plain, max_size))


def _answer(
    view: View, variable: Hashable, given: Mapping[Any, Any], target: Hashable, plain: bool, max_size: float
) -> Answer:
    state, schema, features = view.state, view.schema, view.schema.by_name
    if target in features:
        raise ExportError(f"the model has a feature named {target!r}; choose another target")
    row = checked_row(given)
    keys = {name for name, _ in schema.words.codes} if schema.is_sparse else set()
    of_words = (schema.text | keys) - features.keys()
    for name in (variable, *given):
        if name != target and name not in features and name not in of_words:
            raise unknown("the model has no variable", name, [target, *features, *schema.text])
    if variable in of_words - {target}:
        raise ExportError(f"{variable!r} is counted as words, which can be given but not asked about")
    if variable in row:
        raise ExportError(f"{variable!r} is both asked about and given")
    given = {name: row.get(name) for name in given if name in row or name not in (target, variable)}
    variable_of = {target: CLASS} | {view.feature_name(v): v for v in view.plain_variables()}
    if variable not in variable_of:
        raise ExportError(f"the model has left {variable!r} out of its network, so it cannot say")

    asked, codes = variable_of[variable], view.row_codes(row)
    # The network has no state for a missing value, unless absence is informative.
    fixed = {
        v: _state(view, v, name, value, codes)
        for name, value in given.items()
        if (v := variable_of.get(name)) is not None and (value is not None or codes[v] != MISSING)
    }
    words = schema.words.codes_of(schema.words_of({name: row[name] for name in row.keys() - {target}}))
    is_whole = asked == CLASS and features.keys() | schema.text <= given.keys() and not schema.is_sparse
    name_of: dict[Hashable, Hashable] = {v: name for name, v in variable_of.items()}
    by_network = partial(
        _posterior, view, asked, fixed, words, name_of, max_size, view.votes and (plain or is_whole)
    )
    if view.is_additive and not plain:
        conditions = {
            name: _closest(view, name, value, target, codes)
            for name, value in given.items()
            if name == target or name in features
        }
    else:
        conditions = {name_of[v]: Condition(v, int(view.codes(v)[place])) for v, place in fixed.items()}
    wanted = [*conditions.values(), *(Condition(WORD, code) for code in words)]
    counts = matching_counts(state, wanted, asked)[view.codes(asked)]

    if plain or not view.is_additive:
        chances = by_network()
    elif is_whole and not words:  # given words stand for any text that has them
        chances = score_row(state, row).probabilities[0]
    else:
        opinion = None
        if asked == CLASS:
            opinion = mean_prediction(state, wanted, given)
        opinion = by_network() if opinion is None else opinion
        chances = (counts + _OPINION_ROWS * opinion) / (counts.sum() + _OPINION_ROWS)

    states = Namer(is_safe=False, of_nodes=False).claim(view.states(asked))
    result = Answer(zip(states, chances.tolist(), strict=True))
    result.rows, result.counts = float(counts.sum()), dict(zip(states, counts.tolist(), strict=True))
    result.intervals = dict(zip(states, _intervals(counts, chances), strict=True))
    result.given = {name: _shown(view, each, given[name]) for name, each in conditions.items()}
    result.given |= {name: value for name, value in row.items() if name in of_words}
    result.unused = [name for name in given if name not in result.given]
    return result


def _closest(view: View, name: Hashable, value: Any, target: Hashable, codes: np.ndarray) -> Condition:
    """As closely as the model can tell values apart: by a number's finest bins, or by the number itself."""
    if name == target:
        return Condition(CLASS, view.schema.class_codes[value])
    variable = finest(view.schema, view.schema.by_name[name])
    if value is None:
        return Condition(variable, int(codes[variable]))
    condition = Condition(variable, int(view.codes(variable)[_state(view, variable, name, value, codes)]))
    return narrowed(view.state, condition, value) if view.schema.is_number(name, value) else condition


def _shown(view: View, condition: Condition, value: Any) -> Any:
    if value is None or condition.number is not None:
        return value
    return view.states(condition.variable)[view.codes(condition.variable).tolist().index(condition.code)]


def _intervals(counts: np.ndarray, chances: np.ndarray) -> list[tuple[float, float]]:
    """Wilson's, which with no rows is 0 to 1."""
    n_rows = counts.sum()
    middle = (counts + _Z**2 / 2) / (n_rows + _Z**2)
    reach = _Z * np.sqrt(counts * (n_rows - counts) / (n_rows or 1) + _Z**2 / 4) / (n_rows + _Z**2)
    low, high = np.clip(middle - reach, 0, chances), np.clip(middle + reach, chances, 1)
    return list(zip(low.tolist(), high.tolist(), strict=True))


def _state(view: View, variable: int, name: Hashable, value: Any, codes: np.ndarray) -> int:
    if variable == CLASS:
        if value not in view.schema.class_codes:
            raise unknown(f"{name!r} has no value", value, view.schema.classes)
        return view.schema.classes.index(value)
    if codes[variable] != MISSING:
        return int(codes[variable])
    feature = view.schema.by_name[name]
    if feature.is_full and not view.schema.is_number(name, value):
        return view.size(variable) - 1
    categories = [category for category in feature.codes if category is not None]
    if feature.is_boolean and not categories:
        raise ExportError(f"{name!r} is true or false, and {value!r} is neither")
    if not categories:
        raise ExportError(f"{name!r} is a number, and {value!r} is not")
    raise unknown(f"{name!r} has no value", value, categories)


def _posterior(
    view: View,
    asked: int,
    fixed: Mapping[int, int],
    words: list[int],
    name_of: Mapping[Hashable, Hashable],
    max_size: float,
    votes: bool,
) -> np.ndarray:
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
    of_words = []
    if words and CLASS not in fixed:
        scores = view.word_scores(words, is_plain=True).sum(axis=0)
        of_words.append(Factor((CLASS,), partial(np.exp, scores - scores.max()), (slice(None),)))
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
        relevant = with_ancestors([asked, *fixed, *[CLASS] * len(of_words)], parents)
        factors = [factor(term) for term in leaves if view.terms[term].child in relevant]
        factors += of_words
        joints.append(log_joint(factors, [asked], sizes, name_of.__getitem__, max_size))
    how = "joint" if view.sums_joints else "vote" if votes and asked == CLASS else "mean"
    return combined(joints, [1.0] * len(joints), how)
