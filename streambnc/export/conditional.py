"""Conditional networks, which give the class posterior and say nothing about the features.

A posterior that is a product of terms becomes a network by giving each group of terms a *factor* node: a
child of the class and of the terms' features, observed as "on", with that probability in proportion to the
group's value. Members whose posteriors are averaged each get a class node of their own.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from streambnc.encoding.bins import CODE_GRID
from streambnc.export.nodes import Kind, Node, uniform
from streambnc.export.view import CLASS, MISSING, View, aligned
from streambnc.inspection.summary import ABSENT_STATE

# Where absence is a category of its own, the last state is for values that were never learned.
_UNSEEN_STATE = "(unseen)"
ON = 0
_MEMBER, _VERDICT = "member", "class before caution"
# Groups with up to this many combinations of states are merged: fewer factors lose less to scaling.
_SMALL_GROUP = 256
# The fallback's weight, which vanishes in rounding unless every member abstains.
_LAST_RESORT = 1e-20


@dataclass
class _Group:
    scope: tuple[int, ...]
    terms: list[int]


class Conditional:
    def __init__(self, view: View) -> None:
        self.view = view
        if view.is_additive:
            self.networks = view.members[:1]
            products = [list(range(len(view.terms)))]
        else:
            self.networks = list(dict.fromkeys([*view.members, *view.fallbacks]))
            products = [view.leaves(network) for network in self.networks]
        self.variables = view.variables(term for terms in products for term in terms)
        # The first group of each product has the terms over the class alone.
        self.products = [
            self._grouped(term for term in terms if view.is_additive or view.terms[term].has_class)
            for terms in products
        ]

    def _n_states(self, variable: int) -> int:
        return self.view.n_seen[variable] + 1

    def _n_contexts(self, scope: Iterable[int]) -> int:
        return math.prod(map(self._n_states, scope))

    def _grouped(self, terms: Iterable[int]) -> list[_Group]:
        """Each term joins a group that has all its variables, if there is one; then small groups merge."""
        prior = _Group((), [])
        groups: list[_Group] = []
        groups_with: dict[int, list[_Group]] = defaultdict(list)
        for scope, term in sorted(((self.view.scope(t), t) for t in terms), key=lambda item: -len(item[0])):
            hosts = groups_with[scope[-1]] if scope else [prior]
            host = next((group for group in hosts if set(scope).issubset(group.scope)), None)
            if host is None:
                groups.append(host := _Group(scope, []))
                for variable in scope:
                    groups_with[variable].append(host)
            host.terms.append(term)

        merged = [prior]
        for group in sorted(groups, key=lambda group: self._n_contexts(group.scope)):
            scope = tuple(dict.fromkeys((*merged[-1].scope, *group.scope)))
            if merged[-1] is not prior and self._n_contexts(scope) <= _SMALL_GROUP:
                merged[-1] = _Group(scope, merged[-1].terms + group.terms)
            else:
                merged.append(group)
        return merged

    def nodes(self, target: Hashable) -> list[Node]:
        view = self.view
        nodes = self._inputs()
        factors: list[tuple[tuple[Hashable, ...], Callable[[], np.ndarray]]] = []
        classes = partial(Node, n_states=view.size(CLASS), states=partial(view.states, CLASS), parents=())
        is_single = len(self.products) == 1
        for i, (prior, *groups) in enumerate(self.products):
            key: Hashable = CLASS if is_single else (_MEMBER, i)
            kind, name = (Kind.TARGET, target) if is_single else (Kind.LATENT, f"class of {self._title(i)}")
            if view.caution:
                nodes.append(classes(key, kind, name, parents=(_VERDICT,), table=self._cautious))
                key, kind, name = _VERDICT, Kind.LATENT, _VERDICT
            nodes.append(classes(key, kind, name, table=partial(self._prior, prior)))
            factors += [((*group.scope, key), partial(self._scaled, group)) for group in groups]

        if not is_single:
            titles = [self._title(i) for i in range(len(self.products))]
            nodes.append(Node(_MEMBER, Kind.LATENT, _MEMBER, len(titles), titles.copy, (), self._weights))
            nodes.append(classes(CLASS, Kind.TARGET, target, table=uniform(view.size(CLASS))))
            factors += [
                ((_MEMBER, (_MEMBER, i), CLASS), partial(self._agrees, i)) for i in range(len(titles))
            ]
            superparents = sorted({s for network in self.networks for s in view.superparents(network)})
            factors += [((_MEMBER, s), partial(self._answers, s)) for s in superparents]

        for number, (parents, chance) in enumerate(factors, 1):
            name, table = f"factor_{number}", partial(on_and_off, chance)
            nodes.append(Node(name, Kind.FACTOR, name, 2, ["on", "off"].copy, parents, table, "a factor"))
        return nodes

    @property
    def scored_class(self) -> Hashable:
        """Of a single product: the node whose children its factors are."""
        return _VERDICT if self.view.caution else CLASS

    def _title(self, i: int) -> str:
        return f"member {i + 1}" if i < len(self.view.members) else "the fallback"

    def _inputs(self) -> list[Node]:
        """A root for each variable. A feature's name goes to the variable that its plain network has."""
        view, nodes = self.view, []
        shown = {view.feature_name(v): v for v in view.plain_variables()}
        for v in self.variables:
            kind, name, size = Kind.FEATURE, view.feature_name(v), self._n_states(v)
            if shown.setdefault(name, v) != v:
                n_bins = view.schema.variables[v].n_bins
                kind, name = Kind.GRID, f"{name} ({'codes' if n_bins == CODE_GRID else f'{n_bins} bins'})"
            nodes.append(Node(v, kind, name, size, partial(self._states, v), (), uniform(size)))
        return nodes

    def _states(self, variable: int) -> list[Any]:
        schema = self.view.schema
        last = (
            _UNSEEN_STATE
            if None in schema.features[schema.variables[variable].feature].codes
            else ABSENT_STATE
        )
        return [*self.view.states(variable)[: self.view.n_seen[variable]], last]

    def _scaled(self, group: _Group) -> np.ndarray:
        """The group's product, scaled so that the best class has 1 whatever the features' states."""
        view = self.view
        scores = np.zeros([*map(self._n_states, group.scope), view.size(CLASS)])
        for term in group.terms:
            scope = view.scope(term)
            axes = {v: np.append(np.arange(view.n_seen[v]), MISSING) for v in scope}
            values = view.table(term, axes, scored=True)
            scores += aligned(values, (*scope, CLASS), (*group.scope, CLASS))
        scores -= scores.max(axis=-1, keepdims=True)
        return np.exp(scores, out=scores)

    def _prior(self, group: _Group) -> np.ndarray:
        values = self._scaled(group)
        return values / values.sum()

    def _cautious(self) -> np.ndarray:
        assert self.view.caution is not None
        share, chances = self.view.caution
        return (1 - share) * np.eye(len(chances)) + share * chances[self.view.schema.class_order]

    def _weights(self) -> np.ndarray:
        weights = np.where(np.arange(len(self.products)) < len(self.view.members), 1.0, _LAST_RESORT)
        return weights / weights.sum()

    def _agrees(self, i: int) -> np.ndarray:
        """When member `i` is the one picked, the class is that member's."""
        n_classes = self.view.size(CLASS)
        chance = np.ones((len(self.products), n_classes, n_classes))
        chance[i] = np.eye(n_classes)
        return chance

    def _answers(self, superparent: int) -> np.ndarray:
        """No member is picked whose superparent is missing."""
        chance = np.ones((len(self.products), self._n_states(superparent)))
        chance[:, MISSING] = [superparent not in self.view.superparents(n) for n in self.networks]
        return chance

    def log_evidence(self, codes: np.ndarray, words: np.ndarray) -> float:
        """The log probability that every factor is on for this row, less a small constant."""
        scores = self.view.row_values(codes, scored=True)
        total = 0.0
        for groups in self.products:
            sums = np.array([scores[group.terms].sum(axis=0) for group in groups])
            total += (sums.sum(axis=0) + words).max() - sums.max(axis=1).sum()
        if all((codes[list(self.view.superparents(member))] < 0).any() for member in self.view.members):
            total += math.log(_LAST_RESORT)
        return total


def on_and_off(chance: Callable[[], np.ndarray]) -> np.ndarray:
    on = chance()
    return np.stack([on, 1 - on], axis=-1)
