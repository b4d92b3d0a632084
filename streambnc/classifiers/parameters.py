"""Checking the classifiers' parameters, whose limits stand in one table."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Set
from itertools import combinations, pairwise
from numbers import Integral, Real
from typing import Any

from streambnc.encoding.values import checked_label, plain, sort_key
from streambnc.errors import MergeError
from streambnc.structure.networks import NamedEdge, refuse_cycles
from streambnc.values.options import TEXT
from streambnc.values.reading import Reading, read

Limit = tuple[Callable[[Any], bool], str]

# The detectors that a model file can name.
DETECTORS = ("ADWIN", "KSWIN", "PageHinkley", "DDM", "EDDM", "FHDDM", "HDDMA", "HDDMW")
# These limit what a model holds, not what its counts mean.
_FREE_IN_A_MERGE = {"seed", "max_size", "replay_size", "grace_period", "drift_detector"}


def whole(low: int, high: float = math.inf) -> Limit:
    wording = (
        f"a whole number of at least {low}" if high == math.inf else f"a whole number from {low} to {high}"
    )
    return lambda v: isinstance(v, Integral) and not isinstance(v, bool) and low <= int(v) <= high, wording


def number(low: float, high: float = math.inf) -> Limit:
    wording = f"a finite number of at least {low}" if high == math.inf else f"a number from {low} to {high}"
    return (
        lambda v: (
            isinstance(v, Real) and not isinstance(v, bool) and low <= float(v) <= high and math.isfinite(v)
        ),
        wording,
    )


def one_of(*choices: str) -> Limit:
    return lambda v: isinstance(v, str) and v in choices, "one of " + ", ".join(map(repr, choices))


def optional(limit: Limit) -> Limit:
    return lambda v: v is None or limit[0](v), f"None or {limit[1]}"


def _is_detector(value: Any) -> bool:
    if isinstance(value, str):
        return value.upper() in map(str.upper, DETECTORS)
    return not isinstance(value, type) and all(
        hasattr(value, name) for name in ("update", "drift_detected", "clone")
    )


def _is_list(value: Any) -> bool:
    return isinstance(value, Collection) and not isinstance(value, str | bytes)


def _is_edge(edge: Any) -> bool:
    return isinstance(edge, tuple | list) and len(edge) == 2 and all(isinstance(e, Hashable) for e in edge)


def _by_key(is_fit: Callable[[Any], bool], wording: str) -> Limit:
    return optional((lambda v: isinstance(v, Mapping) and all(map(is_fit, v.values())), wording))


def _are_cuts(cuts: Any) -> bool:
    are_numbers = _is_list(cuts) and 0 < len(cuts) < 1000 and all(map(number(-math.inf)[0], cuts))
    return are_numbers and all(low < high for low, high in pairwise(cuts))


def _are_levels(levels: Any) -> bool:
    is_ordered = _is_list(levels) and not isinstance(levels, Set) and len(levels) > 1
    return (
        is_ordered
        and all(isinstance(each, str | Real) for each in levels)
        and len(set(levels)) == len(levels)
    )


_NAMES = optional((_is_list, "a list of feature names"))
_EDGES = optional((lambda v: _is_list(v) and all(map(_is_edge, v)), "a list of (parent, child) pairs"))
EDGE_LISTS = ("required_edges", "forbidden_edges")
BY_FEATURE = ("bins", "ordinal")
NAME_LISTS = ("nominal_attributes", "text_attributes")
LIMITS: dict[str, Limit] = {
    "classes": optional((lambda v: _NAMES[0](v) and len(v) > 0, "a list of labels")),
    "smoothing": one_of("backoff", "laplace"),
    "missing": one_of("skip", "informative"),
    "nominal_attributes": _NAMES,
    "text_attributes": _NAMES,
    "bins": _by_key(_are_cuts, "a dict of feature to rising, finite edges, such as {'age': [18, 65]}"),
    "ordinal": _by_key(_are_levels, "a dict of feature to distinct categories, such as {'size': ['S', 'M']}"),
    "class_prior": _by_key(number(1e-12)[0], "a dict of each class to its share, above 0"),
    "n_bins": whole(2, 1000),
    "grace_period": optional(whole(1)),
    "half_life": optional(number(1)),
    "window": optional(whole(1)),
    "drift_detector": optional(
        (_is_detector, f"a River drift detector, or the name of one ({', '.join(DETECTORS)})")
    ),
    "max_size": number(0.01),
    "replay_size": number(0),
    "required_edges": _EDGES,
    "forbidden_edges": _EDGES,
    "k": whole(0),
    "n": whole(0),
    "n_models": whole(1),
    "parent_fraction": number(0, 1),
    "combine": one_of("joint", "mean", "vote"),
    "seed": optional((lambda v: isinstance(v, Integral), "a whole number")),
}


def check_parameters(values: Mapping[str, Any], limits: Mapping[str, Limit]) -> None:
    for name, value in values.items():
        if name in limits and not limits[name][0](value):
            raise ValueError(f"{name} must be {limits[name][1]}, not {value!r}")
    if values.get("half_life") is not None and values.get("window") is not None:
        raise ValueError("half_life and window are two ways to forget: give only one")
    given = {name: values[name] for name in (*NAME_LISTS, *BY_FEATURE) if values.get(name) is not None}
    for first, second in combinations(given, 2):
        for name in set(given[first]) & set(given[second]):
            if second in BY_FEATURE and (first, second) != ("nominal_attributes", "ordinal"):
                raise ValueError(f"{name!r} cannot be in both {first} and {second}")
    prior, classes = values.get("class_prior"), values.get("classes")
    if prior and classes and set(prior) != set(classes):
        raise ValueError(f"class_prior has {list(prior)}, but the classes are {list(classes)}")
    required, forbidden = (sorted_edges(values.get(name) or ()) for name in EDGE_LISTS)
    for edge in filter(set(forbidden).__contains__, required):
        raise ValueError(f"the edge {edge!r} is in both required_edges and forbidden_edges")
    refuse_cycles(required, "required_edges")


def normalised(values: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the checked parameters that a model keeps in another form than they may be given in."""
    # River can neither clone an empty tuple nor print a set of mixed types.
    unlisted = (name for name in NAME_LISTS if isinstance(values[name], tuple | set | frozenset))
    kept: dict[str, Any] = {name: sorted(values[name], key=repr) for name in unlisted}
    kept |= {name: sorted_edges(values[name]) for name in EDGE_LISTS if values.get(name) is not None}
    for name in filter(values.get, BY_FEATURE):
        kept[name] = {feature: list(map(plain, each)) for feature, each in values[name].items()}
    if values["class_prior"]:
        prior = {checked_label(label): float(share) for label, share in values["class_prior"].items()}
        kept |= {"class_prior": prior, "classes": list(prior)}
    return kept


def check_alike(ours: Mapping[str, Any], theirs: Mapping[str, Any]) -> None:
    """Of two models that are to be merged."""
    for name in ours:
        own, other = ours[name], theirs[name]
        if name in NAME_LISTS:
            own, other = (set(() if names is None else names) for names in (own, other))
        if name not in _FREE_IN_A_MERGE and own != other:
            raise MergeError(f"the models differ in {name}: {own!r} here, {other!r} in the other")


def sorted_edges(edges: Iterable[NamedEdge]) -> list[NamedEdge]:
    return sorted({(parent, child) for parent, child in edges}, key=lambda edge: tuple(map(sort_key, edge)))


def ranks_of(levels: list[Any]) -> dict[Hashable, int]:
    """Each level also as a column of text would give it, and as one of numbers would."""
    ranks = {level: rank for rank, level in enumerate(levels)}
    for reading in Reading(TEXT, keeps_na=True), Reading(TEXT, keeps_na=True, is_nominal=True, is_mixed=True):
        for rank, level in enumerate(levels):
            if (value := read(reading, level)[0]) is not None:
                ranks.setdefault(value, rank)
    return ranks


def checked_classes(labels: Any) -> list[Hashable] | None:
    check_parameters({"classes": labels}, LIMITS)
    return None if labels is None else sorted(set(map(checked_label, labels)), key=sort_key)


def named_detector(name: str, parameters: Mapping[str, Any]) -> Any:
    from river import drift

    name = {known.upper(): known for known in DETECTORS}[name.upper()]
    return (getattr(drift, name, None) or getattr(drift.binary, name))(**parameters)
