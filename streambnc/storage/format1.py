"""Format 1, as release 0.1.0 wrote it. This reader is frozen: it must use no constant or rule from elsewhere.

That format left the tables' keys and the smoothing constants to the code, so they are spelled out here.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

Saved = dict[str, Any]
Key = tuple[list[int], list[int]]

_GIVEN_CLASS, _WITHOUT_CLASS, _OF_CLASS, _JOINT = range(4)


def upgraded(state: Saved, classifier: str) -> Saved:
    """The same model in format 2."""
    engine = dict(state["engine"])
    weights, losses, notices = engine.pop("weights"), engine.pop("losses"), engine.pop("cuts")
    engine |= _constants(classifier, state["parameters"]) | {"notices": notices, "has_residue": False}
    engine |= {"n_deep_rates": 1, "bin_period": 0, "n_announced": len(notices) * engine.pop("has_warned")}
    if classifier == "AdaptiveKDBClassifier":
        engine["scorer"] = {"kind": "weighted", "weights": weights}
    else:
        engine["scorer"] = {"kind": "product", "kept_loss": 0.25, "word_backoff": 1.0, "losses": losses}

    variables = [dict(feature["variables"]) for feature in engine["schema"]["features"]]
    pairs = itertools.combinations([variables[f][None] for f in engine["pairs"]["paired"]], 2)
    pair_keys: list[Key] = [([each[None]], []) for each in variables]
    engine["pairs"] = engine["pairs"] | _as_arrays(pair_keys + [([b], [a]) for a, b in pairs])
    keys = {repr(key): key for key in map(_table_of, _terms_in_order(engine, variables))}
    engine["tables"] = engine["tables"] | _as_arrays(list(keys.values()))
    words = {"keys": [], "values": [], "lanes": [], "capacity": 0, "is_full": False, "word_bytes": 0}
    engine |= {"schema": engine["schema"] | {"is_sparse": False, "words": words}, "words": None}
    return state | {"format": 2, "engine": engine, "parameters": state["parameters"] | {"missing": "skip"}}


def _constants(classifier: str, parameters: Saved) -> Saved:
    half_life, window = parameters["half_life"] or math.inf, parameters["window"]
    grace_period = min(max(min(half_life, (window or math.inf) / 2), 200), 250_000)
    half_lives, grids = [half_life], []
    if classifier == "AdaptiveKDBClassifier":
        half_lives += [recent for recent in (500.0, 20.0) if 4 * recent < (window or half_life)]
        scales = (1, 3 / 8, 5 / 8, 14 / 8)[: parameters["n_models"]]
        grids = sorted({max(2, round(parameters["n_bins"] * scale)) for scale in scales})
        grace_period = min(grace_period, 20_000)
    combine = "joint" if classifier == "SelectiveAnDEClassifier" else parameters.get("combine", "mean")
    uses_pairs = {
        "NaiveBayesClassifier": False,
        "AnDEClassifier": False,
        "BayesianNetworkClassifier": False,
        "KDBClassifier": parameters.get("k") != 0,
        "SelectiveKDBClassifier": parameters.get("k") != 0,
        "SelectiveAnDEClassifier": parameters.get("criterion") == "mi",
    }
    return {
        "rules": {
            "combine": ("joint", "mean", "vote").index(combine),
            "pseudo_count": 1e-9 if parameters["smoothing"] == "mle" else 1.0,
            "backoff": 12.0 if parameters["smoothing"] == "backoff" else 0.0,
        },
        "half_lives": half_lives,
        "grids": grids,
        "grace_period": int(parameters["grace_period"] or grace_period),
        "uses_pairs": uses_pairs.get(classifier, True),
    }


def _terms_in_order(engine: Saved, variables: list[dict[int | None, int]]) -> Iterator[tuple[int, ...]]:
    """The saved terms as the networks first need them, which is the order of their tables."""
    saved = set(map(tuple, engine["terms"]))
    for network in engine["networks"]:
        variable = [each.get(network["n_bins"], each[None]) for each in variables]
        superparents, families = network["superparents"], network["families"]
        is_joint = bool(superparents) and not engine["rules"]["backoff"]
        joint = (_JOINT, -1, *(variable[s] for s in superparents))
        chains = [(_OF_CLASS, -1, network["class_parents"])]
        if is_joint and joint in saved:
            yield joint
            chains, families = [], families[len(superparents) :]
        for child, parents, has_class_parent in families:
            kind = _GIVEN_CLASS if has_class_parent else _WITHOUT_CLASS
            chains.append((kind, variable[child], [] if is_joint and child in superparents else parents))
        for kind, child, parents in chains:
            terms = (
                (kind, child, *(variable[p] for p in parents[:depth])) for depth in range(len(parents) + 1)
            )
            yield from (term for term in terms if term in saved)


def _table_of(term: tuple[int, ...]) -> Key:
    kind, child, *parents = term
    return (sorted(parents), []) if kind == _JOINT else ([child] if child >= 0 else [], sorted(parents))


def _as_arrays(keys: list[Key]) -> Saved:
    variables = np.full((len(keys), max((len(c) + len(p) for c, p in keys), default=0)), -1)
    for row, (children, parents) in zip(variables, keys, strict=True):
        row[: len(children) + len(parents)] = children + parents
    return {"variables": variables, "n_children": np.array([len(children) for children, _ in keys], np.int64)}
