"""Making room for the new features, values and classes of one row."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from streambnc.collector import uncollected
from streambnc.encoding.bins import Bins
from streambnc.encoding.schema import MAX_CLASSES, Feature, Schema, StateMaps
from streambnc.encoding.values import sort_key
from streambnc.encoding.words import Word
from streambnc.engine import words
from streambnc.engine.restructure import derive_networks, gather_statistics
from streambnc.engine.state import State
from streambnc.errors import DataError, first_few
from streambnc.scoring.scorer import Change
from streambnc.structure.networks import Family, Network

# So many classes are allowed whatever the budget.
FEW_CLASSES = 16
_MOST_LISTED = 20


def check_classes(state: State, labels: Collection[Hashable]) -> None:
    """Refuse labels that are not allowed, or would make more classes than a model can hold."""
    allowed = dict.fromkeys(state.settings.classes)
    if allowed and (others := [label for label in labels if label not in allowed]):
        listed = first_few(map(repr, allowed), _MOST_LISTED)
        raise DataError(f"label {others[0]!r} is not one of the classes that are allowed: {listed}")
    new = [label for label in allowed or labels if label not in state.schema.class_codes]
    n_classes = len(state.schema.class_codes) + len(new)
    if new and n_classes > MAX_CLASSES:
        raise DataError(
            f"label {new[-1]!r} makes more than {MAX_CLASSES:,} classes; is the target a number or an id?"
        )
    if new and n_classes > FEW_CLASSES and not state.budget.holds_classes(n_classes):
        raise DataError(f"label {new[-1]!r} makes {n_classes:,} classes, which is more than max_size holds")


class Admission:
    """Collects changes to a draft's schema, so that its tables are laid out once for all of them."""

    def __init__(self, state: State) -> None:
        self.state, self.schema = state, state.schema
        self.state_maps: StateMaps = {}
        self.new_features: list[int] = []
        self.changes_layout = self._has_new_class = False

    def add_class(self, label: Hashable) -> None:
        """Classes that are declared all come with the first."""
        codes = self.schema.class_codes
        for new in () if label in codes else (label, *self.state.settings.classes):
            if new not in codes:
                self.changes_layout |= len(codes) == self.schema.class_capacity
                self.schema.add_class(new)
                self._has_new_class = True

    def feature(self, name: Hashable) -> Feature | None:
        """The feature of that name, added if need be; None if the budget holds no more."""
        feature = self.schema.by_name.get(name)
        if feature is None:
            if not self.state.budget.takes_features():
                return None
            self.new_features.append(len(self.schema.features))
            feature = self.schema.add_feature(name)
            feature.first_row = self.state.n_rows
            self.changes_layout = True
            if not self.state.budget.takes_features():
                self.state.budget.notify(f"features that first appear after {name!r} are ignored")
        return feature

    def add_numbers(self, feature: Feature, numbers: list[Any]) -> None:
        """Call at most once for a feature."""
        if feature.number_column < 0 and numbers:
            feature.is_boolean = isinstance(numbers[0], bool)
        if not all(self.schema.has_state(feature, float(number)) for number in numbers):
            self.state_maps |= self.schema.add_numbers(
                feature, np.array(numbers, float), self.state.history.numbers
            )
            self.changes_layout = True

    def set_bins(self, feature: Feature, bins: Bins) -> None:
        """In place of `add_numbers`, for a feature that so far has a state for each number."""
        self.state_maps |= self.schema.set_bins(feature.main, bins)
        self.changes_layout = True

    def add_category(self, feature: Feature, value: Hashable) -> None:
        if value in feature.codes:
            return
        if len(feature.codes) == feature.capacity and not feature.is_full:
            budget = self.state.budget
            # Padding slows the bulk kernels' histograms. Other models gain more from fewer layouts.
            is_roomy, spare = not self.state.settings.uses_bulk_kernels, budget.spare_vocabulary_bytes()
            self.schema.grow_vocabulary(feature, value, spare, budget.state_bytes(), is_roomy)
            self.changes_layout = True
            if feature.is_full:
                budget.notify(f"rare values of {feature.name!r} share one state")
        if len(feature.codes) < feature.capacity:
            self.schema.add_category(feature, value)

    def add_words(self, new: Sequence[Word], n_in_a_row: int) -> None:
        self.changes_layout |= words.make_room(self.state, new, n_in_a_row)

    def finish(self) -> None:
        state = self.state
        if not self.changes_layout:
            if self._has_new_class:
                self.schema.refresh()
            return
        unseen = {self.schema.features[f].main for f in self.new_features}
        networks = None
        if self.new_features and state.networks:
            networks = self._with_new_features(state.networks)
            if waiting := state.postponed:
                state.postponed = waiting._replace(networks=self._with_new_features(waiting.networks))
            state.schedule = state.schedule.after_new_feature(state.n_rows)
        uncollected(partial(state.follow_schema, Change(self.state_maps, unseen=unseen), networks))
        if not state.networks:
            state.install(Change(unseen=unseen), derive_networks(state, gather_statistics(state), Change()))

    def _with_new_features(self, networks: list[Network]) -> list[Network]:
        added = tuple(map(Family, self.new_features))
        return [network._replace(families=network.families + added) for network in networks]


def admitted(state: State, row: Mapping[Hashable, Any], label: Hashable) -> State:
    """A draft in which a checked row's values and label have states."""
    check_classes(state, [label])
    draft = state.draft(of_schema=True)
    words.notice_sparseness(draft, row)
    admission, schema = Admission(draft), draft.schema
    admission.add_class(label)
    for name in sorted(_unknown(schema, row), key=sort_key):
        feature, value = admission.feature(name), row.get(name)
        if feature is not None and schema.is_number(name, value):
            admission.add_numbers(feature, [schema.number(name, value)])
        elif feature is not None:
            admission.add_category(feature, value)
    if its_words := schema.words_of(row):
        admission.add_words(its_words, len(its_words))
    admission.finish()
    return draft


def admit_common_keys(state: State) -> None:
    """In a draft of the schema. Such a key has only its absence for a state, until its next row."""
    admission = Admission(state)
    for name in sorted(words.common_keys(state), key=sort_key):
        if (feature := admission.feature(name)) is not None:
            admission.add_category(feature, None)
    admission.finish()


def fitting_categories(state: State, row: Mapping[Hashable, Any]) -> list[Feature] | None:
    """The features whose new categories fit the tables' spare room; None if the row needs more than that."""
    features = []
    for name in _unknown(state.schema, row):
        feature = state.schema.by_name.get(name)
        if feature is None:
            if state.budget.takes_features():
                return None
        elif state.schema.is_number(name, row.get(name)):
            return None
        elif len(feature.codes) < feature.capacity:
            features.append(feature)
        elif not feature.is_full:
            return None
    return features


def _unknown(schema: Schema, row: Mapping[Hashable, Any]) -> Iterator[Hashable]:
    for name, value in schema.feature_values(row).items():
        feature = schema.by_name.get(name)
        if feature is None:
            yield name
        elif not schema.is_number(name, value):
            if value not in feature.codes:
                yield name
        elif schema.admits_numbers(schema.variables[feature.main].bins) and not schema.has_state(
            feature, float(schema.number(name, value))
        ):
            yield name
