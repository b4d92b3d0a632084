"""Any variable given any others, answered from the counts without exporting a table."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from streambnc import protocol
from streambnc.encoding.values import checked_row
from streambnc.engine.batches import score_row
from streambnc.engine.state import State
from streambnc.export.elimination import Factor, combined, log_joint, with_ancestors
from streambnc.export.errors import ExportError, unknown
from streambnc.export.names import Namer
from streambnc.export.nodes import MAX_SIZE
from streambnc.export.view import CLASS, MISSING, View


class Answer(NamedTuple):
    probabilities: dict[Any, float]
    # The state that each given value fell in.
    states: dict[Hashable, Any]
    # Given features that the model has left out of its network.
    unused: list[Hashable]
    # Whether a weighted model answered from its plain network.
    is_unweighted: bool


def query(
    model: Any,
    variable: Hashable,
    given: Mapping[Any, Any] | None = None,
    *,
    target: Hashable = "class",
    plain: bool = False,
    max_size: float = MAX_SIZE,
) -> dict[Any, float]:
    """The probability of each state of one variable. Variables that are not given are summed out.

    Parameters
    ----------
    model
        A streambnc classifier.
    variable
        A feature, or `target`.
    given
        Raw values of features, and perhaps a label under `target`. An unknown name or category is an error.
    target
        The name by which `variable` and `given` refer to the class.
    plain
        Ask the adaptive model's plain network about the class too, as about every other variable.
    max_size
        The most MiB that the computation may take.

    Examples
    --------
    >>> import streambnc as sb
    >>> model = sb.NaiveBayesClassifier()
    >>> for sky, play in [("sun", "yes"), ("sun", "yes"), ("rain", "no")]:
    ...     model.learn_one({"sky": sky}, play)
    >>> round(query(model, "sky", {"class": "yes"})["sun"], 2)
    0.75

    """
    ask = partial(answer, variable=variable, given=given or {}, target=target, plain=plain, max_size=max_size)
    return protocol.engine_of(model).read(ask).probabilities


def answer(
    state: State,
    variable: Hashable,
    given: Mapping[Any, Any],
    target: Hashable,
    plain: bool,
    max_size: float = MAX_SIZE,
) -> Answer:
    view = View(state)
    features = view.schema.by_name
    if target in features:
        raise ExportError(f"the model has a feature named {target!r}; choose another target")
    row = checked_row(given)
    for name in (variable, *given):
        if name != target and name not in features:
            raise unknown("the model has no variable", name, [target, *features])
    if variable in row:
        raise ExportError(f"{variable!r} is both asked about and given")
    is_own = view.is_additive and variable == target and not plain
    variables = [feature.main for feature in features.values()] if is_own else view.plain_variables()
    variable_of = {target: CLASS} | {view.feature_name(v): v for v in variables}
    if variable not in variable_of:
        raise ExportError(f"the model has left {variable!r} out of its network, so it cannot say")

    codes = view.row_codes(row)
    fixed = {
        variable_of[name]: _state(view, variable_of[name], name, value, codes)
        for name, value in row.items()
        if name in variable_of
    }
    asked = variable_of[variable]
    if is_own:
        probabilities = score_row(state, row).row(0)
    else:
        name_of: dict[Hashable, Hashable] = {v: name for name, v in variable_of.items()}
        values = _posterior(view, asked, fixed, name_of, max_size)
        states = Namer(is_safe=False, of_nodes=False).claim(view.states(asked))
        probabilities = dict(zip(states, values.tolist(), strict=True))
    return Answer(
        probabilities,
        {name: view.states(v)[fixed[v]] for name in row if (v := variable_of.get(name)) is not None},
        [name for name in row if name not in variable_of],
        view.is_additive and not is_own,
    )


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
    if feature.is_boolean and not feature.codes:
        raise ExportError(f"{name!r} is true or false, and {value!r} is neither")
    if not feature.codes:
        raise ExportError(f"{name!r} is a number, and {value!r} is not")
    raise unknown(f"{name!r} has no value", value, feature.codes)


def _posterior(
    view: View, asked: int, fixed: Mapping[int, int], name_of: Mapping[Hashable, Hashable], max_size: float
) -> np.ndarray:
    codes = np.full(len(view.schema.variables), MISSING)
    for variable in fixed.keys() - {CLASS}:
        codes[variable] = view.codes(variable)[fixed[variable]]
    # One call gives every term whose features are all given.
    by_class = view.row_values(codes)

    def factor(term: int) -> Factor:
        free = tuple(v for v in view.scope(term) if v not in fixed)
        label = fixed.get(CLASS, slice(None)) if view.has_class(term) else 0
        scope = (*free, CLASS) if isinstance(label, slice) else free
        if not free:
            return Factor(scope, by_class[term].view, (label,))
        axes = {v: codes[[v]] if v in fixed else view.codes(v) for v in view.scope(term)}
        picks = (*(0 if v in fixed else slice(None) for v in axes), label)
        return Factor(scope, partial(view.table, term, axes), picks)

    sizes: dict[Hashable, int] = {v: view.size(v) for v in [CLASS, *view.plain_variables()]}
    joints = []
    for member in view.plain_members:
        leaves = view.leaves(member)
        # A term over the class and superparents together counts as the class's own.
        term_of = {view.terms[term].child: term for term in leaves}
        term_of |= {v: term_of[CLASS] for v in view.superparents(member) if v not in term_of}
        parents: dict[Hashable, tuple[int, ...]] = {
            v: (*view.scope(term), CLASS) if view.has_class(term) else view.scope(term)
            for v, term in term_of.items()
        }
        relevant = with_ancestors([asked, *fixed], parents)
        factors = [factor(term) for term in leaves if view.terms[term].child in relevant]
        joints.append(log_joint(factors, [asked], sizes, name_of.__getitem__, max_size))
    how = "joint" if view.sums_joints else "vote" if view.votes and asked == CLASS else "mean"
    return combined(joints, [1.0] * len(joints), how)
