"""Making room for the new features, values and classes of one row."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Mapping
from typing import Any

import numpy as np

from streambnc.encoding.bins import Bins
from streambnc.encoding.schema import MAX_CLASSES, Feature, StateMaps
from streambnc.encoding.values import sort_key
from streambnc.engine.checks import gather_statistics
from streambnc.engine.core import FIRST_CHECK, Engine
from streambnc.errors import DataError
from streambnc.structure.networks import Family

# So many classes are allowed whatever the budget.
FEW_CLASSES = 16
_MAX_WAIT_FOR_PARENTS = 1024


def check_classes(engine: Engine, labels: Collection[Hashable]) -> None:
    """Refuse labels that would make more classes than a model can hold."""
    new = [label for label in labels if label not in engine.schema.class_codes]
    n_classes = len(engine.schema.class_codes) + len(new)
    if new and n_classes > MAX_CLASSES:
        raise DataError(
            f"label {new[-1]!r} makes more than {MAX_CLASSES:,} classes; is the target a number or an id?"
        )
    if new and n_classes > FEW_CLASSES and not engine.budget.holds_classes(n_classes):
        raise DataError(f"label {new[-1]!r} makes {n_classes:,} classes, which is more than max_size holds")


class Admission:
    """Collects changes to the schema, so that the tables are rearranged once for all of them."""

    def __init__(self, engine: Engine) -> None:
        self.engine, self.schema = engine, engine.schema
        self.state_maps: StateMaps = {}
        self.new_features: list[int] = []
        self.changes_layout = False

    def add_class(self, label: Hashable) -> None:
        if label not in self.schema.class_codes:
            self.schema.add_class(label)
            self.changes_layout = True

    def feature(self, name: Hashable) -> Feature | None:
        """The feature of that name, added if need be; None if the budget holds no more."""
        feature = self.schema.by_name.get(name)
        if feature is None:
            if not self.engine.budget.takes_features():
                return None
            self.new_features.append(len(self.schema.features))
            feature = self.schema.add_feature(name)
            self.changes_layout = True
            if not self.engine.budget.takes_features():
                self.engine.budget.notify(f"features that first appear after {name!r} are ignored")
        return feature

    def add_numbers(self, feature: Feature, numbers: list[Any]) -> None:
        """Call at most once for a feature."""
        if feature.number_lane < 0 and numbers:
            feature.is_boolean = isinstance(numbers[0], bool)
        if not all(self.schema.has_state(feature, float(number)) for number in numbers):
            self.state_maps |= self.schema.add_numbers(
                feature, np.array(numbers, float), self.engine.history.numbers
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
            budget = self.engine.budget
            self.schema.grow_vocabulary(feature, value, budget.spare_vocabulary_bytes(), budget.state_bytes())
            self.changes_layout = True
            if feature.is_full:
                budget.notify(f"rare values of {feature.name!r} share one state")
        if len(feature.codes) < feature.capacity:
            self.schema.add_category(feature, value)

    def finish(self) -> None:
        engine = self.engine
        if not self.changes_layout:
            return
        engine.history.flush()  # the rows to come may have more lanes
        unseen = {self.schema.features[f].main for f in self.new_features}
        networks = None
        if self.new_features and engine.networks:
            # A new feature stands alone until the next check, which is brought forward.
            added = tuple(map(Family, self.new_features))
            networks = [network._replace(families=network.families + added) for network in engine.networks]
            wait = min(
                max(FIRST_CHECK, engine.n_rows // 16), _MAX_WAIT_FOR_PARENTS, engine.next_trim - engine.n_rows
            )
            engine.next_check = min(engine.next_check, engine.n_rows + max(wait, 1))
        engine.arrange(self.state_maps, unseen=unseen, networks=networks)
        if not engine.networks:
            engine.arrange_tables(unseen=unseen, networks=engine.settings.derive(gather_statistics(engine)))


def admit(engine: Engine, row: Mapping[Hashable, Any], label: Hashable) -> None:
    """Give a checked row's values and label their states."""
    schema, admission = engine.schema, Admission(engine)
    admission.add_class(label)
    unknown = [name for name, value in row.items() if not _is_known(engine, name, value)]
    for name in sorted(unknown, key=sort_key):
        feature, value = admission.feature(name), row[name]
        if feature is None:
            continue
        if schema.is_number(name, value):
            admission.add_numbers(feature, [value])
        else:
            admission.add_category(feature, value)
    admission.finish()


def _is_known(engine: Engine, name: Hashable, value: Any) -> bool:
    feature = engine.schema.by_name.get(name)
    if feature is None:
        return False
    if engine.schema.is_number(name, value):
        return engine.schema.has_state(feature, float(value))
    return value in feature.codes
