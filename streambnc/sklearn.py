"""Our classifiers as scikit-learn estimators."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from types import MappingProxyType
from typing import Any, Self

import narwhals as nw
import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, assert_all_finite, check_array, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets, unique_labels
from sklearn.utils.validation import check_is_fitted, validate_data

from streambnc import protocol
from streambnc.classifiers.adaptive import AdaptiveKDBClassifier
from streambnc.classifiers.base import NetworkClassifier
from streambnc.encoding.frames import Frame, read_frame, read_weights
from streambnc.encoding.values import sort_key
from streambnc.errors import DataError
from streambnc.values.dates import CALENDAR_PARTS

__all__ = ["StreamBNCClassifier"]

_NESTED = "classifier__"
# Rows that come more often than this on average are those of a few coarse features, and not copies.
_MOST_COPIES = 3


class StreamBNCClassifier(ClassifierMixin, BaseEstimator):
    """A scikit-learn classifier that takes frames as they come: with text, categories and gaps.

    Parameters
    ----------
    classifier
        Any of streambnc's classifiers; by default `AdaptiveKDBClassifier`. An untrained copy learns the rows,
        with seed 0 if it has none. Its parameters are nested, as in `classifier__k`.

    Attributes
    ----------
    classifier_
        The model that has learned, for `save`, `to_pgmpy` and the rest.
    classes_, n_features_in_, feature_names_in_
        As in scikit-learn.
    feature_importances_
        The classifier's `feature_importances()`, in the columns' order and scaled to a sum of 1.

    Examples
    --------
    >>> import streambnc as sb
    >>> estimator = StreamBNCClassifier(sb.KDBClassifier()).set_params(classifier__k=1)
    >>> estimator.fit([["sun", 25], ["rain", None], ["sun", 28]], [1, 0, 1]).predict([["rain", 9]])
    array([0])

    """

    # Nested parameters that the classifier has refused, and so `fit` will.
    _refused: Mapping[str, Any] = MappingProxyType({})
    _goes_by_name = False

    def __init__(self, classifier: Any = None) -> None:
        self.classifier = classifier

    @classmethod
    def from_model(cls, model: Any) -> Self:
        """A fitted estimator around a model that has learned. It takes a frame's columns by their names."""
        estimator = cls(model)
        estimator.classifier = estimator._template().clone()
        if not model.n_rows:
            raise DataError("the model has learned no rows yet; pass it as `classifier`, and call fit")
        names: list[Any] = protocol.input_names(model)
        if all(isinstance(name, str) for name in names):
            estimator.feature_names_in_ = np.array(names, object)
        elif all(isinstance(name, int) for name in names):
            names = list(range(max(names) + 1))
        labels = np.fromiter(model.classes, object)
        is_uniform = len(set(map(type, labels))) == 1 and np.isscalar(labels[0])
        estimator.classifier_, estimator.classes_ = model, np.array(model.classes) if is_uniform else labels
        estimator.n_features_in_, estimator._names = len(names), names
        estimator._is_sparse, estimator._goes_by_name = False, True
        return estimator

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn a table afresh. Its order matters only to a model that forgets or has a `label_delay`."""
        self.__dict__.pop("classifier_", None)
        model = self._untrained()
        rows, labels, weights = self._examples(X, y, sample_weight)
        classes = unique_labels(labels)
        protocol.columns_of(model).declare(rows)
        # The other models only count, so restructuring is all that they need.
        if isinstance(model, AdaptiveKDBClassifier) and not _heeds_order(model):
            order, weights = _in_no_order(rows, labels, weights)
            rows, labels = rows.take(order) if isinstance(rows, Frame) else rows[order], labels[order]
        model.learn_many(rows, labels, weights)
        model.restructure()
        self.classifier_, self.classes_ = model, _with_declared(classes, model)
        return self

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Learn the next rows of a stream. `classes` is optional, as a new class may come at any time."""
        is_first = not self.__sklearn_is_fitted__()
        model = self._untrained() if is_first else self.classifier_
        rows, labels, weights = self._examples(X, y, sample_weight)
        declared = [] if classes is None else [classes]
        classes = unique_labels(labels, *declared, *([] if is_first else [self.classes_]))
        model.learn_many(rows, labels, weights)
        self.classifier_, self.classes_ = model, _with_declared(classes, model)
        return self

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """A column for each of `classes_`. A class that no learned row had gets 0."""
        check_is_fitted(self)
        # Not remembered as predictions: scikit-learn relies on predicting to change nothing.
        scores = protocol.score(self.classifier_, self._rows(X))
        column_of = {label: column for column, label in enumerate(self.classes_.tolist())}
        probabilities = np.zeros((len(scores.probabilities), len(column_of)))
        probabilities[:, [column_of[label] for label in scores.classes]] = scores.probabilities
        return probabilities

    def predict_log_proba(self, X: Any) -> NDArray[np.float64]:
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))

    def predict(self, X: Any) -> NDArray[Any]:
        likeliest = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    @property
    def feature_importances_(self) -> NDArray[np.float64]:
        check_is_fitted(self)
        found = self.classifier_.feature_importances()
        names = range(self.n_features_in_) if self._is_sparse else self._names
        for name, reading in protocol.columns_of(self.classifier_).readings.items():
            if reading.is_calendar:
                found[name] = sum(found.get(f"{name}.{part}", 0.0) for part in CALENDAR_PARTS)
        sizes = np.array([found.get(name, 0.0) for name in names])
        return sizes / (sizes.sum() or 1)

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        parameters = super().get_params(deep=False)
        if deep and isinstance(self.classifier, NetworkClassifier | None):
            nested = {**protocol.parameters_of(self._template()), **self._refused}
            parameters |= {_NESTED + k: v for k, v in nested.items()}
        return parameters

    def set_params(self, **params: Any) -> Self:
        """A nested parameter makes a changed copy of `classifier`. Only `fit` complains of its value."""
        nested = {k.removeprefix(_NESTED): params.pop(k) for k in list(params) if k.startswith(_NESTED)}
        super().set_params(**params)
        if "classifier" in params:
            self.__dict__.pop("_refused", None)
        if nested:
            template = self._template()
            kind, present = type(template), protocol.parameters_of(template)
            if unknown := sorted(nested.keys() - present.keys()):
                raise ValueError(
                    f"Invalid parameter {unknown[0]!r} for {kind.__name__}, which has {', '.join(present)}"
                )
            nested = self.__dict__.pop("_refused", {}) | nested
            try:
                if any(value is not present[name] for name, value in nested.items()):
                    self.classifier = kind(**present | nested)
            except (TypeError, ValueError):
                self._refused = nested
        return self

    def __sklearn_clone__(self) -> Self:
        return super().__sklearn_clone__().set_params(**{_NESTED + k: v for k, v in self._refused.items()})

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "classifier_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        tags.input_tags.sparse = True
        return tags

    def _template(self) -> Any:
        if not isinstance(self.classifier, NetworkClassifier | None):
            raise TypeError(
                f"classifier must be one of streambnc's, such as KDBClassifier(), not {self.classifier!r}"
            )
        return AdaptiveKDBClassifier(seed=0) if self.classifier is None else self.classifier

    def _untrained(self) -> Any:
        template = self._template()
        if self._refused:
            template = type(template)(**{**protocol.parameters_of(template), **self._refused})
        return template.clone({"seed": 0} if getattr(template, "seed", 0) is None else {})

    def _examples(self, X: Any, y: Any, sample_weight: Any) -> tuple[Any, NDArray[Any], NDArray[np.float64]]:
        if y is None:
            raise DataError(f"{type(self).__name__} requires y to be passed, but the target y is None")
        rows, labels = self._rows(X), column_or_1d(y, warn=True)
        check_consistent_length(rows, labels)
        assert_all_finite(labels, input_name="y")
        check_classification_targets(labels)
        weights = np.asarray(1.0 if sample_weight is None else sample_weight)
        if weights.ndim > 1:
            raise DataError(f"sample_weight must have one dimension, not the shape {weights.shape}")
        weights = read_weights(weights, len(labels))
        if not (weights.any() or self.__sklearn_is_fitted__()):
            raise DataError("every sample weight is zero, so there is nothing to learn")
        return rows, labels, weights

    def _rows(self, X: Any) -> Any:
        """Columns go by position, as everywhere in scikit-learn, under the names that they first had."""
        is_first = not self.__sklearn_is_fitted__()
        if not nw.dependencies.is_into_dataframe(X):
            # numpy would turn the numbers of a list that also holds text into text.
            has_text = isinstance(X, list | tuple) and np.asarray(X).dtype.kind in "US"
            dtype = object if has_text else None
            X = check_array(X, "csr", dtype=dtype, ensure_all_finite=False, estimator=self)
        elif 0 in X.shape:
            raise DataError(f"X needs at least one row and one column, and has the shape {X.shape}")
        # Unless it is a frame, a table has names only for a model that has learned from such a table.
        has_names = nw.dependencies.is_into_dataframe(X) or not hasattr(self, "feature_names_in_")
        if not is_first and self._goes_by_name and has_names:
            return X
        validate_data(self, X, reset=is_first, skip_check_array=True)
        if is_first:
            self._is_sparse, self._goes_by_name = sparse.issparse(X), False
        # A sparse matrix's zeros are absent and an array's are numbers, so X takes its first form.
        if self._is_sparse:
            return sparse.csr_array(X)
        X = X.toarray() if sparse.issparse(X) else X
        frame = read_frame(X)
        if is_first:
            self._names = list(frame.columns)
        return replace(frame, columns=dict(zip(self._names, frame.columns.values(), strict=True)))


def _heeds_order(model: AdaptiveKDBClassifier) -> bool:
    return any(setting is not None for setting in (model.half_life, model.window, model.label_delay))


def _in_no_order(
    rows: Any, labels: NDArray[Any], weights: NDArray[np.float64]
) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """Rows in a shuffled order that follows from their values alone, and their weights. Copies become one.

    The adaptive model judges its tables on each row with that row left out. A copy, as from oversampling,
    would stay in and make it overconfident.
    """
    groups = np.unique(labels, return_inverse=True)[1]
    for key in _sort_keys(rows):
        groups = np.unique(
            groups * len(groups) + np.unique(key, return_inverse=True)[1], return_inverse=True
        )[1]
    order = np.flatnonzero(weights)
    order = order[np.argsort(groups[order], kind="stable")]
    weights, starts = weights[order], np.unique(groups[order], return_index=True)[1]
    if len(order) <= _MOST_COPIES * len(starts):
        order, weights = order[starts], np.add.reduceat(weights, starts)
    shuffled = np.random.default_rng(0).permutation(len(order))
    return order[shuffled], weights[shuffled]


def _sort_keys(rows: Any) -> Iterator[NDArray[Any]]:
    if sparse.issparse(rows):
        known = rows.astype(np.float64)
        known.data = np.arctan(np.nan_to_num(known.data, nan=0))  # bounded, so that none drowns the rest
        yield known @ np.random.default_rng(0).random(rows.shape[1])
        return
    for column in rows.columns.values():
        if column.numbers is not None:
            yield column.numbers
        if column.indices is not None:
            in_order = sorted(range(len(column.values)), key=lambda i: sort_key(column.values[i]))
            yield np.append(np.argsort(in_order), -1)[column.indices]


def _with_declared(classes: NDArray[Any], model: Any) -> NDArray[Any]:
    declared = protocol.parameters_of(model)["classes"]
    return classes if declared is None else unique_labels(classes, declared)
