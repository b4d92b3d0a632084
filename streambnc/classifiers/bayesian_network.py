from __future__ import annotations

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from streambnc.classifiers.base import NetworkClassifier, StructureFunction
from streambnc.classifiers.parameters import LIMITS, Limit, number, one_of, sorted_edges, whole
from streambnc.encoding.frames import Column, read_frame, read_weights
from streambnc.encoding.values import sort_key
from streambnc.engine import NO_ROW, Settings
from streambnc.errors import DataError, MergeError
from streambnc.inspection.summary import members_of
from streambnc.scoring.scores import Scores
from streambnc.structure.general.exhaustive import MAX_NODES
from streambnc.structure.general.network import Search, general_network
from streambnc.structure.networks import NamedEdge

# Maximum likelihood, but for a trace that leaves an answer where every class has a zero count.
_TRACE = 1e-9


@dataclass(eq=False, repr=False)
class BayesianNetworkClassifier(NetworkClassifier):
    """A general belief network. The class is a node like any other, predicted from its Markov blanket.

    The graph is searched for on the replay buffer at each check, and its tables follow every row.
    `edges` lists it; `structure` leaves out the edges of the class.

    Parameters
    ----------
    search
        "hill_climb", "pc", or "exhaustive", which takes at most four features.
    score
        What hill climbing and exhaustive search maximise: "bic", "bdeu" or "k2". PC consults it only about
        edges that it has too few rows to test.
    edge_prior
        The log odds of an edge against no edge, added to the score. Below zero gives sparser graphs.
    significance
        The level of PC's chi-squared tests.
    max_parents
        The most parents that a search gives a node, the class included.
    max_features
        The search covers this many features, the most informative. The rest have no edges.
    required_edges
        (parent, child) pairs that the graph must have.
    forbidden_edges
        (parent, child) pairs that it must not have.
    target
        The name of the class in those pairs and in `edges`.
    smoothing
        "backoff" and "laplace" are Bayesian estimates, and "mle" is maximum likelihood. See
        `NetworkClassifier` for the other keywords.

    Examples
    --------
    >>> model = BayesianNetworkClassifier(search="exhaustive", target="wet")
    >>> for i in range(400):
    ...     x = {"rain": i % 2, "sprinkler": i // 2 % 2}
    ...     model.learn_one(x, any(x.values()))
    >>> model.edges
    [('rain', 'wet'), ('sprinkler', 'wet')]

    References
    ----------
    Pickens (2019). A brief intro to Bayesian belief networks.

    """

    search: str = "hill_climb"
    score: str = "bic"
    edge_prior: float = 0.0
    significance: float = 0.01
    max_parents: int = 4
    max_features: int = 30
    required_edges: Sequence[NamedEdge] | None = None
    forbidden_edges: Sequence[NamedEdge] | None = None
    target: Hashable = "class"

    _limits: ClassVar[dict[str, Limit]] = LIMITS | {
        "search": one_of("hill_climb", "pc", "exhaustive"),
        "score": one_of("bic", "bdeu", "k2"),
        "edge_prior": number(-1e9, 1e9),
        "significance": number(0, 1),
        "max_parents": whole(1),
        "max_features": whole(1),
        "target": (lambda v: isinstance(v, Hashable), "a name"),
        "smoothing": one_of("backoff", "laplace", "mle"),
    }

    @property
    def edges(self) -> list[NamedEdge]:
        """The graph as sorted (parent, child) pairs, in which the class is called `target`."""
        state = self._engine.current()
        return sorted_edges(
            e for each in members_of(state) for e in each.edges(state.schema.names, self.target)
        )

    def learn_one(self, x: dict[Any, Any], y: Any, w: float = 1.0) -> None:
        """Count one row, `w` times."""
        if self.search == "exhaustive" and w:
            self._check_features(self._columns.read_row(x, {}))
        super().learn_one(x, y, w)

    def merge(self, other: Self) -> Self:
        """Add the rows that `other` has learned, and return this model."""
        if type(other) is type(self):
            self._check_features(other._engine.current().schema.names, MergeError)
        return super().merge(other)

    def _learn(self, X: Any, y: Any, w: Any, scored: bool, members: bool, predicted: int = NO_ROW) -> Scores:
        if self.search == "exhaustive":
            X = read_frame(X)
            if len({*X.columns, *self._engine.current().schema.names}) >= MAX_NODES:
                # A column counts only once a learned row has a value in it.
                learned = X.take(read_weights(w, len(X)) > 0).columns
                self._check_features(name for name in learned if _has_values(learned[name]))
        return super()._learn(X, y, w, scored, members, predicted)

    def _check_features(self, names: Iterable[Hashable], error: type[Exception] = DataError) -> None:
        known = self._engine.current().schema.by_name
        new = sorted((name for name in names if name not in known), key=sort_key)
        if self.search == "exhaustive" and len(known) + len(new) >= MAX_NODES:
            raise error(
                f"exhaustive search takes at most {MAX_NODES} variables, the class included, and the feature "
                f"{new[MAX_NODES - 1 - len(known)]!r} is one more; use search='hill_climb'"
            )

    def _named_features(self) -> dict[Hashable, str]:
        return {name: each for name, each in super()._named_features().items() if name != self.target}

    def _structure_function(self) -> StructureFunction:
        search = Search(
            method=self.search,
            score=self.score,
            edge_prior=float(self.edge_prior),
            significance=float(self.significance),
            max_parents=int(self.max_parents),
            max_features=int(self.max_features),
            required=self._edges("required_edges"),
            forbidden=self._edges("forbidden_edges"),
            target=self.target,
        )
        return lambda stats: [general_network(stats, search)]

    def _settings(self) -> Settings:
        settings = super()._settings()
        rules = settings.rules._replace(pseudo_count=_TRACE) if self.smoothing == "mle" else settings.rules
        return replace(settings, rules=rules, uses_pairs=False)


def _has_values(column: Column) -> bool:
    has_numbers = column.numbers is not None and not np.isnan(column.numbers).all()
    return has_numbers or (column.indices is not None and bool((column.indices >= 0).any()))
