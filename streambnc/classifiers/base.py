"""The River interface, which every classifier shares."""

from __future__ import annotations

import math
import os
import secrets
from abc import abstractmethod
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from river import base

from streambnc import protocol
from streambnc.classifiers.members import Member
from streambnc.classifiers.parameters import (
    BY_FEATURE,
    EDGE_LISTS,
    LIMITS,
    NAME_LISTS,
    Limit,
    check_alike,
    check_parameters,
    checked_classes,
    named_detector,
    normalised,
    ranks_of,
    sorted_edges,
)
from streambnc.classifiers.saving import Saving
from streambnc.classifiers.watch import Watch, check_columns
from streambnc.encoding.frames import (
    Labels,
    frame_like,
    frame_of_rows,
    read_frame,
    read_labels,
    read_weights,
    series_like,
)
from streambnc.encoding.values import checked_label
from streambnc.engine import (
    EVERY_ROW,
    NO_ROW,
    Engine,
    Rules,
    Settings,
    State,
    allow_classes,
    check_classes,
    learn_frame,
    learn_known_row,
    learn_row,
    merge_into,
    predict_frame,
    predict_row,
    row_reasons,
    unlearn_frame,
)
from streambnc.errors import DataError, MergeError
from streambnc.inspection.explanation import Explanation, as_table
from streambnc.inspection.marginals import Marginals, marginals
from streambnc.inspection.overview import Overview, overview_of
from streambnc.inspection.reasons import explain_frame
from streambnc.inspection.summary import ModelSummary, members_of, structure_of, summarize
from streambnc.scoring.product import ProductScorer
from streambnc.scoring.scores import Scores
from streambnc.storage.private import write_model
from streambnc.structure.networks import NamedEdge, Network, refuse_cycles
from streambnc.structure.statistics import StructureStatistics
from streambnc.threads import shallow
from streambnc.values.column_types import Changes, ColumnTypes
from streambnc.values.options import TIME

StructureFunction = Callable[[StructureStatistics], list[Network]]

_BACKOFF = Rules(backoff=12.0, backoff_a_state=4.0)
_LONGEST_GRACE_PERIOD, _SHORTEST_GRACE_PERIOD = 250_000, 200


class _Classes:
    """The model's labels, sorted: those seen so far, and from the first row on all that `classes=` gave."""

    def __get__(self, model: Any, kind: Any = None) -> Any:
        return None if model is None else list(model._engine.current().schema.classes)

    def __set__(self, model: Any, labels: Collection[Hashable] | None) -> None:
        vars(model)["classes"] = checked_classes(labels)


@dataclass(kw_only=True, eq=False, repr=False)
class NetworkClassifier(Saving, base.MiniBatchClassifier):
    """A Bayesian network classifier that counts each row once.

    Parameters
    ----------
    classes
        The labels that are allowed. Any other makes a bad row. None takes whatever labels come.
    class_prior
        Each class's share where the model is used, if the rows were sampled by class. It sets `classes`.
    smoothing
        "backoff" lets a thin table fall back on fewer parents; "laplace" gives the textbook model.
    nominal_attributes
        Features whose numbers are categories.
    text_attributes
        Columns of text that are read as their words.
    missing
        "skip" leaves a missing value out. With "informative", absence is evidence wherever it has been seen
        in learning, and sparse rows cost only what their keys cost.
    n_bins
        The bins of a numeric feature with more than 16 distinct values.
    bins
        For some features, the edges of their bins. A number on an edge belongs to the bin below.
    ordinal
        For some features, their categories in order. They are learned as their ranks would be.
    grace_period
        The most rows between two checks of the bins and structure. Checks come more often at first.
        None chooses it from the rate of forgetting.
    half_life
        A row's weight halves with every so many rows that follow it.
    window
        Count exactly the last so many rows.
    drift_detector
        A River detector, or its name, that watches the model's errors and brings a check forward.
    max_size
        The memory budget in MiB, the replay buffer included.
    replay_size
        MiB of recent rows, from which new tables and bins are derived. At most a quarter of `max_size`.

    """

    classes: _Classes = _Classes()
    class_prior: Mapping[Any, float] | None = None
    smoothing: str = "backoff"
    nominal_attributes: Collection[Hashable] | None = None
    text_attributes: Collection[Hashable] | None = None
    missing: str = "skip"
    n_bins: int = 8
    bins: Mapping[Any, Sequence[float]] | None = None
    ordinal: Mapping[Any, Sequence[Hashable]] | None = None
    grace_period: int | None = None
    half_life: float | None = None
    window: int | None = None
    drift_detector: Any = None
    max_size: float = 256.0
    replay_size: float = 32.0

    _limits: ClassVar[dict[str, Limit]] = LIMITS

    def __post_init__(self) -> None:
        check_parameters(self._parameters(), self._limits)
        for name, value in normalised(self._parameters()).items():
            setattr(self, name, value)
        seed = getattr(self, "seed", 0)
        self._seed = secrets.randbits(63) if seed is None else int(seed)
        # Yours to fill with JSON-like data. It is saved and loaded with the counts.
        self.metadata: dict[str, Any] = {}
        self._begin(State(self._settings()))

    def _begin(self, state: State) -> None:
        self._engine, settings = Engine(state), state.settings
        self._columns = ColumnTypes(settings.nominal, settings.text)
        self._watch = Watch(settings, self._named_features(), is_on=not state.n_rows)

    def __setattr__(self, name: str, value: Any) -> None:
        """Parameters say what the counts mean, so all but `classes` change only while there are none."""
        if name not in self.__dataclass_fields__ or "_engine" not in vars(self):
            super().__setattr__(name, value)
        elif not self.n_rows:
            twin = shallow(self)
            del twin._engine
            setattr(twin, name, value)
            NetworkClassifier.__post_init__(twin)
            vars(self).update(vars(twin), metadata=self.metadata)
        elif name == "classes":
            value = checked_classes(self.class_prior or None if value is None else value)
            check_parameters({"classes": value, "class_prior": self.class_prior}, {})
            allow_classes(self._engine, tuple(value or ()))
            super().__setattr__(name, value)
        elif repr(value) != repr(getattr(self, name)):
            raise AttributeError(
                f"{name} cannot change once rows are learned; "
                f"model.clone({{{name!r}: {value!r}}}) gives a new model"
            )

    def __repr__(self) -> str:
        return super().__repr__().replace(f" classes={self.classes}", f" classes={vars(self)['classes']}", 1)

    def _get_params(self) -> dict[str, Any]:
        """River would take the labels seen so far for the parameter."""
        return super()._get_params() | {"classes": vars(self)["classes"]}

    @abstractmethod
    def _structure_function(self) -> StructureFunction:
        """What turns counts into this classifier's networks. It should not refer to the classifier."""

    def _named_features(self) -> dict[Hashable, str]:
        """The features that parameters name, each with its parameter."""
        named = {name: each for each in EDGE_LISTS for edge in self._edges(each) for name in edge}
        lists = (each for each in (*NAME_LISTS, *BY_FEATURE) if getattr(self, each) is not None)
        return named | {name: each for each in lists for name in getattr(self, each)}

    def _edges(self, parameter: str) -> tuple[NamedEdge, ...]:
        return tuple(sorted_edges(getattr(self, parameter, None) or ()))

    def _settings(self) -> Settings:
        horizon = self.half_life or (self.window or math.inf) / 2
        detector, derive = self.drift_detector, self._structure_function()
        ranks = {name: ranks_of(list(levels)) for name, levels in (self.ordinal or {}).items()}
        prior = self.class_prior or {}
        return Settings(
            derive=derive if self._saved_kind() == self._kind() else partial(_acyclic, derive),
            required_edges=self._edges("required_edges"),
            forbidden_edges=self._edges("forbidden_edges"),
            rules=_BACKOFF if self.smoothing == "backoff" else Rules(),
            nominal=(*(() if self.nominal_attributes is None else self.nominal_attributes), *ranks),
            cuts=self.bins,
            ranks=ranks,
            class_prior={label: share / math.fsum(prior.values()) for label, share in prior.items()},
            text=() if self.text_attributes is None else tuple(self.text_attributes),
            is_informative=self.missing == "informative",
            classes=tuple(vars(self)["classes"] or ()),
            n_bins=int(self.n_bins),
            grace_period=int(
                self.grace_period or min(max(horizon, _SHORTEST_GRACE_PERIOD), _LONGEST_GRACE_PERIOD)
            ),
            half_lives=(float(self.half_life or math.inf),),
            window=self.window and int(self.window),
            max_bytes=float(self.max_size) * 2**20,
            replay_bytes=float(self.replay_size) * 2**20,
            scorer=ProductScorer(),
            drift_detector=named_detector(detector, {}) if isinstance(detector, str) else detector,
        )

    def learn_one(self, x: dict[Any, Any], y: Any, w: float = 1.0) -> None:
        """Count one row, `w` times. To the adaptive model, only the ratios of the weights matter."""
        columns = self._columns
        if not learn_known_row(self._engine, x, y, w, columns):
            changes: Changes = {}
            schema = self._engine.state.schema
            row = columns.read_row(x, changes if w else None, schema.by_name if schema.is_sparse else None)
            if changes:
                with columns.committed(changes):
                    learn_row(self._engine, row, y, w)
            else:
                learn_row(self._engine, row, y, w)
            self._engine.announce()
        if self._watch.is_on:
            self._watch.see_row(columns.read_row(x), columns)

    def unlearn_one(self, x: dict[Any, Any], y: Any, w: float = 1.0, at: int | None = None) -> None:
        """Take a row that was learned out again, or `w` of its weight. `n_rows` stays as it is.

        `at` is `n_rows` just before the row was learned. It lets a model that forgets, or has made tables
        since, take out just what is left of the row. None means the latest such row.
        """
        row = self._columns.read_row(x)
        self.unlearn_many(
            frame_of_rows([row], list(row)), Labels(np.zeros(1, int), [checked_label(y)]), w, at
        )

    def unlearn_many(self, X: Any, y: Any, w: Any = 1.0, at: Any = None) -> None:
        """`unlearn_one` for each row of a frame.

        `at` has a number for each row, or is one number: `n_rows` before the `learn_many` that learned them.
        """
        frame = self._columns.read_frame(X)
        unlearn_frame(self._engine, frame, read_labels(y), read_weights(w, len(frame)), at)

    def predict_proba_one(self, x: dict[Any, Any], **kwargs: Any) -> dict[Any, float]:
        """The probability of every class seen so far; empty before the first row."""
        return predict_row(self._engine, x, self._columns)

    def explain_one(self, x: dict[Any, Any]) -> Explanation:
        """The prediction and each feature's reason for it. Print it for a short form in words."""
        return Explanation._make(row_reasons(self._engine, x, self._columns))

    def explain_many(self, X: Any, label: Any = None) -> Any:
        """A frame of X's library with each row's reasons in log odds, and a column for each feature.

        They are for the row's prediction, or for `label` if that is given, against the likeliest other class.
        """
        frame = self._columns.read_frame(X)
        check_columns(frame, self._engine.state.schema)
        return explain_frame(self._engine, X, frame, label)

    def debug_one(self, x: dict[Any, Any]) -> str:
        """`explain_one` as a table: what each feature adds to the log odds of the two likeliest classes."""
        return as_table(self.explain_one(x))

    def feature_importances(self) -> dict[Hashable, float]:
        """Each feature's mean absolute reason, in log odds, on rows like the learned ones; largest first."""
        from streambnc.export.sampling import importances

        return importances(self._engine)

    def sample(
        self,
        n: int,
        given: dict[Any, Any] | None = None,
        seed: int | None = None,
        *,
        target: Hashable = protocol.TARGET,
    ) -> Any:
        """A pandas frame of `n` rows like the learned ones, drawn from the counts, with the class last.

        `given` and `target` are as for `streambnc.export.query`.
        """
        from streambnc.export.sampling import sample

        return sample(self, n, given or {}, seed, protocol.target_of(self, target))

    def learn_many(self, X: Any, y: Any, w: Any = 1.0) -> None:
        """Count a pandas, polars or pyarrow frame, to the same model as row by row. `w` may be a series."""
        self._learn(X, y, w, scored=False, members=False)

    def predict_proba_many(self, X: Any) -> Any:
        """A frame of X's library with a column for each class, in sorted order."""
        scores = self._score(X, is_prediction=True)
        return frame_like(X, scores.probabilities, scores.classes)

    def predict_many(self, X: Any) -> Any:
        """A series of X's library with each row's likeliest class."""
        scores = self._score(X, is_prediction=True)
        return series_like(X, scores.predictions(), scores.classes)

    def predict_then_learn_many(self, X: Any, y: Any, w: Any = 1.0) -> Any:
        """Learn the frame, and return each row's probabilities from just before it was learned.

        A class not yet seen has probability 0, so the stream's very first row is all zeros. A row of
        weight 0 is predicted and not learned.
        """
        scores = self._learn(X, y, w, scored=True, members=False, predicted=EVERY_ROW)
        return frame_like(X, scores.probabilities, scores.classes)

    def restructure(self) -> None:
        """Derive the bins and structure now: the batch model, while the replay buffer holds every row."""
        self._engine.restructure()
        self._engine.announce()

    def merge(self, other: Self) -> Self:
        """Add `other`'s rows as if they had come after this model's, and return this model.

        An adaptive model that does not forget takes neither's rows for the later ones.
        """
        if type(other) is not type(self):
            raise MergeError(f"a {type(self).__name__} cannot be merged with a {type(other).__name__}")
        check_alike(self._parameters(), other._parameters())
        with self._columns.committed(self._columns.merged(other._columns)):
            merge_into(self._engine, other._engine)
        self._engine.announce()
        return self

    def save(self, path: str | os.PathLike[str], replay: bool = True) -> None:
        """Write a model file that can be handed on, and beside it `PATH.private`, which only you can read.

        The private file holds recent rows and the spelling of rare values; `replay=False` writes none.
        Without it the model predicts the same and can go on learning, but fills new tables only from later
        rows. A crash leaves the old pair of files or the new one.
        """
        write_model(path, *self._file_states(replay))

    def to_pgmpy(
        self,
        target: Hashable = protocol.TARGET,
        *,
        plain: bool = False,
        safe_names: bool = False,
        max_size: float = 1024,
    ) -> Any:
        """A pgmpy network that, given `to_evidence(x)`, has this model's posterior at the node `target`.

        For the adaptive model, ensembles that average posteriors, and models too wide for pgmpy, it is a
        conditional network, which answers only that. A voting ensemble gives a `streambnc.export.Ensemble`.

        Parameters
        ----------
        target
            By default "class", or a general network's own `target`.
        plain
            In place of a conditional network, give the plain network or `Ensemble` behind it, for any query.
        safe_names
            Spell nodes and states as in exported files: ASCII letters, digits and underscores.
        max_size
            Refuse to make tables of more MiB than this.

        """
        from streambnc.export.networks import to_pgmpy

        target = protocol.target_of(self, target)
        return self._engine.inspect(
            partial(to_pgmpy, target=target, plain=plain, safe_names=safe_names, max_size=max_size)
        )

    def to_evidence(
        self, x: dict[Any, Any], *, plain: bool = False, safe_names: bool = False
    ) -> dict[Any, Any]:
        """A raw row as evidence for the network that `to_pgmpy` gives with the same keywords."""
        from streambnc.export.networks import to_evidence

        return self._engine.inspect(
            partial(to_evidence, x=self._columns.read_row(x), plain=plain, safe_names=safe_names)
        )

    def draw(self, member: int = 0) -> Any:
        """A picture of the network, or of one member's."""
        from streambnc.report.network import draw

        return draw(self._summary(), member, protocol.target_of(self))

    @property
    def n_rows(self) -> int:
        """The number of rows learned, whatever their weights. Unlearning does not lower it."""
        return self._engine.n_rows

    @property
    def members(self) -> list[Member]:
        """The networks as they now stand: one, or each of an ensemble's."""
        state = self._engine.current()
        return [
            Member(structure_of(network, state.schema.names), self._engine, i)
            for i, network in enumerate(members_of(state))
        ]

    @property
    def structure(self) -> dict[Hashable, tuple[Hashable, ...]]:
        """Each feature's parents, strongest first, the class implied; of an ensemble's first member."""
        state = self._engine.current()
        networks = members_of(state)
        return structure_of(networks[0], state.schema.names) if networks else {}

    @property
    def _multiclass(self) -> bool:
        return True

    @property
    def _raw_memory_usage(self) -> int:
        # River's own estimate counts each array twice.
        return self._engine.read(lambda state: state.n_bytes)

    def _score(self, X: Any, members: bool = False, is_prediction: bool = False) -> Scores:
        frame = self._columns.read_frame(X)
        check_columns(frame, self._engine.state.schema)
        return predict_frame(self._engine, frame, members, is_prediction)

    def _check_labels(self, labels: Collection[Hashable]) -> None:
        check_classes(self._engine.current(), labels)

    def _check_features(self, names: Iterable[Hashable], error: type[Exception] = DataError) -> None:
        """Refuse features that this kind of model cannot take."""

    def _learn(self, X: Any, y: Any, w: Any, scored: bool, members: bool, predicted: int = NO_ROW) -> Scores:
        changes: Changes = {}
        frame, labels = read_frame(X), read_labels(y)
        weights = read_weights(w, len(frame))
        frame = self._columns.read_frame(frame, changes, weights)
        with self._columns.committed(changes):
            scores = learn_frame(self._engine, frame, labels, weights, scored, members, predicted)
        self._engine.announce()
        if self._watch.is_on:
            self._watch.see_frame(frame, self._columns)
        return scores

    def _summary(self) -> ModelSummary:
        return self._engine.inspect(summarize)

    def _overview(self) -> Overview:
        times = [name for name, reading in self._columns.readings.items() if reading.kind == TIME]
        return replace(overview_of(self._engine.snapshot()), times=times)

    def _marginals(self, most_features: int | None) -> Marginals:
        return self._engine.inspect(partial(marginals, most_features=most_features))


@dataclass(kw_only=True, eq=False, repr=False)
class StructureLearner(NetworkClassifier):
    """A classifier that chooses the edges among its features.

    Parameters
    ----------
    required_edges
        (parent, child) pairs of features that every member must have, whatever `k` is.
    forbidden_edges
        (parent, child) pairs that none may have.

    """

    required_edges: Sequence[NamedEdge] | None = None
    forbidden_edges: Sequence[NamedEdge] | None = None


def _acyclic(derive: StructureFunction, stats: StructureStatistics) -> list[Network]:
    for network in (networks := derive(stats)):
        refuse_cycles(network.edges(stats.names, "(class)"), "the structure function's edges")
    return networks
