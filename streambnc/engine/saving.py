"""A state as plain data, and back. This is the model file's format 3: add to it, never reinterpret it."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from streambnc._kernels.records import COMBINERS, LABEL_COLUMN, WEIGHT_COLUMN, Rules
from streambnc.counts.history import block_rows
from streambnc.counts.replay import COLUMN_TYPES, Piece, Replay
from streambnc.counts.store import TableKey, TableStore
from streambnc.encoding.bins import Bins
from streambnc.encoding.hidden import HashedCodes, hidden, hidden_word, is_hidden
from streambnc.encoding.schema import MAX_CLASSES, Feature, Schema, Variable
from streambnc.encoding.words import Vocabulary
from streambnc.engine.drift import DriftMonitor
from streambnc.engine.migration import migrated
from streambnc.engine.privacy import public_schema
from streambnc.engine.schedule import NEVER, Schedule
from streambnc.engine.settings import Settings
from streambnc.engine.state import Event, Postponed, State
from streambnc.scoring.adaptive.scorer import AdaptiveScorer
from streambnc.scoring.product import ProductScorer
from streambnc.scoring.scorer import Change, Scorer
from streambnc.scoring.term_index import Term
from streambnc.structure.networks import Family, Network, Role

Saved = dict[str, Any]

SCORERS: dict[str, type[Scorer]] = {kind.kind: kind for kind in (ProductScorer, AdaptiveScorer)}

_FIELDS = {
    "n_rows": int,
    "unit_weight": float,
    "has_stale_counts": bool,
    "has_residue": bool,
    "n_restructurings": int,
}
_FEATURE_FIELDS = (
    "name",
    "number_column",
    "code_column",
    "is_boolean",
    "capacity",
    "is_full",
    "value_bytes",
    "first_row",
)
_VOCABULARY_FIELDS = {"capacity": int, "is_full": bool, "word_bytes": int}


def to_saved(state: State, with_replay: bool = True) -> Saved:
    """The pair counts must have caught up."""
    return _totals(state) | _personal_parts(state, state.schema, with_replay)


def to_saved_apart(state: State, with_replay: bool) -> tuple[Saved, Saved | None]:
    """A state with no row and no rare value, and the parts that make it whole again."""
    public = _totals(state) | _personal_parts(state, public_schema(state), with_replay=False)
    return public, _personal_parts(state, state.schema, with_replay=True) if with_replay else None


def _personal_parts(state: State, schema: Schema, with_replay: bool) -> Saved:
    """All that holds a row or a value, or differs without them."""
    lacks_rows = state.history.window and state.n_rows and not with_replay
    return {
        "has_stale_counts": bool(state.has_stale_counts or lacks_rows),
        "schema": _schema_state(schema, with_replay),
        # With no rows to fill its tables, it is left to the next check to propose again.
        "postponed": _postponed_state(state.postponed) if state.postponed and with_replay else None,
        "scorer": {"kind": state.scorer.kind, **state.scorer.state(state, with_replay)},
        "replay": _replay_state(state, with_replay),
    }


def _totals(state: State) -> Saved:
    settings, budget, history, pairs, drift = (
        state.settings,
        state.budget,
        state.history,
        state.pairs,
        state.drift,
    )
    saved: Saved = {name: kind(getattr(state, name)) for name, kind in _FIELDS.items()}
    return (
        saved
        | state.schedule._asdict()
        | {
            # What the counts mean, whatever a later release would choose for a new model.
            "rules": state.rules._asdict(),
            "half_lives": list(settings.half_lives),
            "n_deep_rates": settings.n_deep_rates,
            "bin_period": settings.bin_period,
            "grids": list(settings.grids),
            "grace_period": settings.grace_period,
            "uses_pairs": settings.uses_pairs,
            "networks": [_network_state(network) for network in state.networks],
            "tables": _store_state(state.store),
            "words": {"counts": state.words.counts.copy(), "clocks": state.words.clocks.copy()},
            "terms": [[term.kind, term.child, *term.parents] for term in state.index.terms],
            "pairs": {
                "priority": list(pairs.priority),
                "paired": list(pairs.paired),
                **_store_state(pairs.store),
            },
            "window": history.window,
            "replay_allowance": float(history.allowance),
            "given_up": [[list(children), list(parents)] for children, parents in sorted(budget.given_up)],
            "relevance": list(budget.relevance),
            "edge_information": [[*edge, nats] for edge, nats in budget.edge_information.items()],
            "notices": list(budget.notices),
            "n_announced": budget.n_announced,
            "events": [list(event) for event in state.events],
            "drift": drift and {"errors": np.frombuffer(drift.errors, np.uint8), "n_seen": drift.n_seen},
        }
    )


def from_saved(settings: Settings, saved: Saved) -> State:
    """Raises one of Python's usual errors if `saved` is inconsistent, since the kernels check nothing."""
    state = State(_saved_settings(settings, saved))
    for name, kind in _FIELDS.items():
        setattr(state, name, kind(saved[name]))
    state.schedule = schedule = Schedule(*(int(saved[name]) for name in Schedule._fields if name in saved))
    _require(
        0 <= state.n_rows <= schedule.next_event <= max(schedule) < NEVER and min(schedule[:3]) > 0,
        "the schedule",
    )
    schema, budget, pairs, history = state.schema, state.budget, state.pairs, state.history
    _restore_schema(schema, saved["schema"])
    _require(bool(schema.classes) == bool(state.n_rows) == bool(saved["networks"]), "the classes")

    _restore_words(state, saved["words"])
    _restore_replay(state, saved["replay"])
    history.window = None if settings.window is None else max(1, int(saved["window"]))
    history.allowance = float(saved["replay_allowance"])
    _require(0 <= history.allowance < np.inf and 0 < state.unit_weight < np.inf, "the sizes")
    pairs.priority, pairs.paired = list(saved["pairs"]["priority"]), list(saved["pairs"]["paired"])
    is_complete, pairs.clock = sorted(pairs.priority) == list(range(len(schema.features))), state.n_rows
    _require(is_complete and set(pairs.paired) <= set(pairs.priority), "the pairs")
    _restore_store(pairs.store, schema, saved["pairs"])
    _require(not saved["pairs"]["shapes"][:, 1].any(), "the pairs")
    if pairs.store.keys != (keys := pairs.keys()):
        pairs.lay_out(keys, Change())

    budget.given_up = frozenset(
        TableKey(tuple(children), tuple(parents)) for children, parents in saved["given_up"]
    )
    _require(all(len(key.variables) > 1 for key in budget.given_up), "the tables given up")
    budget.relevance = [float(nats) for nats in saved["relevance"]]
    budget.edge_information = {(c, p): float(nats) for c, p, nats in saved["edge_information"]}
    budget.notices, budget.n_announced = list(map(str, saved["notices"])), max(int(saved["n_announced"]), 0)
    state.events = [Event(int(row), str(kind)) for row, kind in saved["events"]]
    if settings.drift_detector is not None:
        seen = saved["drift"]["errors"].tobytes(), int(saved["drift"]["n_seen"])
        state.drift = DriftMonitor(settings.drift_detector, *seen)
    _restore_networks(state, saved)
    if saved.get("postponed"):
        state.postponed = _postponed_from(saved["postponed"], state)
    return migrated(state, settings) if saved.get("needs_weights") else state


def _saved_settings(settings: Settings, saved: Saved) -> Settings:
    combine, *constants = (saved["rules"][name] for name in Rules._fields)
    rules, half_lives = Rules(int(combine), *map(float, constants)), tuple(map(float, saved["half_lives"]))
    is_sound = all(0 <= value < np.inf for value in rules) and rules.combine < len(COMBINERS)
    _require(
        is_sound and rules.pseudo_count and half_lives and all(h >= 1 for h in half_lives), "the constants"
    )
    grids, grace_period = tuple(map(int, saved["grids"])), int(saved["grace_period"])
    _require(grace_period > 0 and all(n_bins > 1 for n_bins in grids), "the constants")
    kept: Saved = {"grids": grids, "grace_period": grace_period, "uses_pairs": bool(saved["uses_pairs"])}
    kept |= {name: int(saved[name]) for name in ("n_deep_rates", "bin_period")}
    _require(kept["n_deep_rates"] > 0, "the constants")
    kind = saved["scorer"]["kind"]
    scorer = settings.scorer if settings.scorer.kind == kind else SCORERS[kind]()
    return replace(settings, rules=rules, half_lives=half_lives, scorer=scorer, **kept)


def _restore_networks(state: State, saved: Saved) -> None:
    """If this release would give the networks other terms or tables, it does so from the saved ones."""
    state.networks = networks = _networks_from(saved["networks"], state.schema)
    _restore_store(state.store, state.schema, saved["tables"])
    state.is_crowded = state.store.is_crowded
    terms = {Term(kind, child, tuple(parents)): i for i, (kind, child, *parents) in enumerate(saved["terms"])}
    _require(len(terms) == len(saved["terms"]), "the terms")
    state.index = replace(state.index, terms=terms)
    state.scorer.restore(state, saved["scorer"])
    if networks:
        index = state.scorer.index_terms(state, networks, state.budget.given_up)
        if index.terms == terms and index.tables == state.store.keys:
            state.index = index
            state.scorer.follow(state, index, Change())
        else:
            state.install(networks=networks)


def _require(condition: object, part: str) -> None:
    if not condition:
        raise ValueError(f"inconsistency in {part}")


def _schema_state(schema: Schema, with_replay: bool) -> Saved:
    features = [
        {name: getattr(feature, name) for name in _FEATURE_FIELDS}
        | {"categories": list(feature.codes), "variables": [list(pair) for pair in feature.variables.items()]}
        for feature in schema.features
    ]
    variables = [
        {"feature": variable.feature, "n_bins": variable.n_bins, **_bins_state(variable.bins)}
        for variable in schema.variables
    ]
    classes = list(schema.class_codes)
    return {
        "features": features,
        "variables": variables,
        "classes": classes,
        "class_capacity": schema.class_capacity,
        "is_sparse": schema.is_sparse,
        "defers_numbers": schema.defers_numbers and with_replay,
        "words": {
            "keys": [key for key, _ in schema.words.codes],
            "values": [value for _, value in schema.words.codes],
            "columns": list(schema.words.columns),
            **{name: getattr(schema.words, name) for name in _VOCABULARY_FIELDS},
        },
    }


def _restore_schema(schema: Schema, saved: Saved) -> None:
    for item in saved["features"]:
        codes = _codes(item["categories"], item["categories"], partial(hidden, item["name"]))
        feature = Feature(
            variables=dict(item["variables"]), codes=codes, **{name: item[name] for name in _FEATURE_FIELDS}
        )
        _require(
            len(item["categories"]) == len(codes) <= feature.capacity and isinstance(feature.is_full, bool),
            "a vocabulary",
        )
        _require(
            all(
                type(n) is int
                for n in (
                    feature.capacity,
                    feature.value_bytes,
                    feature.number_column,
                    feature.code_column,
                    feature.first_row,
                )
            ),
            "a feature",
        )
        schema.features.append(feature)
        schema.by_name[feature.name] = feature
    for item in saved["variables"]:
        bins = _bins_from(item)
        _require(bool(len(bins)) == (schema.features[item["feature"]].number_column >= 0), "some bins")
        schema.variables.append(Variable(item["feature"], int(item["n_bins"]), bins))
    owners = sorted((v, f) for f, feature in enumerate(schema.features) for v in feature.variables.values())
    _require(
        owners == [(v, variable.feature) for v, variable in enumerate(schema.variables)], "the variables"
    )
    words, schema.is_sparse = saved["words"], bool(saved["is_sparse"])
    schema.defers_numbers = bool(saved.get("defers_numbers"))
    spelt = zip(words["keys"], words["values"], strict=True)
    schema.words = Vocabulary(
        _codes(spelt, words["keys"] + words["values"], partial(hidden_word, schema.text)),
        columns=tuple(map(int, words["columns"])),
        **{name: kind(words[name]) for name, kind in _VOCABULARY_FIELDS.items()},
    )
    _require(len(words["keys"]) == len(schema.words.codes) <= schema.words.capacity, "the words")
    columns = [column for f in schema.features for column in (f.number_column, f.code_column) if column != -1]
    columns = sorted([*columns, *schema.words.columns])
    schema.n_columns += len(columns)
    _require(
        columns == list(range(WEIGHT_COLUMN + 1, schema.n_columns))
        and len(schema.by_name) == len(schema.features),
        "the features",
    )
    schema.class_codes = {label: code for code, label in enumerate(saved["classes"])}
    schema.class_capacity = int(saved["class_capacity"])
    _require(
        len(saved["classes"]) == len(schema.class_codes) <= schema.class_capacity <= 2 * MAX_CLASSES,
        "the classes",
    )
    schema.refresh()
    _require((schema.sizes > 0).all(), "the variables")


def _codes(values: Iterable[Any], parts: list[Any], hide: Callable[[Any], Any]) -> dict[Any, int]:
    codes = HashedCodes(values, hide)
    return codes if any(map(is_hidden, parts)) else dict(codes)


def _bins_state(bins: Bins) -> Saved:
    return {
        "edges": bins.edges.tolist(),
        "values": None if bins.values is None else bins.values.tolist(),
        "shares": bins.shares.tolist(),
        "sample_size": bins.sample_size,
        "is_hashed": bins.is_hashed,
    }


def _bins_from(saved: Saved) -> Bins:
    edges, shares = np.array(saved["edges"], float), np.array(saved["shares"], float)
    values = None if saved["values"] is None else np.array(saved["values"], float)
    bins = Bins(edges, values, shares, int(saved["sample_size"]), bool(saved.get("is_hashed")))
    _require(
        edges.shape == (max(len(bins) - 1, 0),) and (values is not None or edges.shape == shares.shape),
        "some bins",
    )
    return bins


def _postponed_state(postponed: Postponed) -> Saved:
    return {
        "row": postponed.row,
        "networks": [_network_state(network) for network in postponed.networks],
        "bins": [{"variable": v, **_bins_state(bins)} for v, bins in postponed.bins.items()],
    }


def _postponed_from(saved: Saved, state: State) -> Postponed:
    bins = {int(item["variable"]): _bins_from(item) for item in saved["bins"]}
    binned = {v for v, variable in enumerate(state.schema.variables) if variable.bins.values is None}
    row, networks = int(saved["row"]), _networks_from(saved["networks"], state.schema)
    fits = networks and bins.keys() <= binned and all(new.values is None for new in bins.values())
    _require(fits and state.history.replay.first <= row <= state.n_rows, "the postponed check")
    return Postponed(row, networks, bins)


def _restore_words(state: State, saved: Saved | None) -> None:
    if saved is None:
        state.words = state.words.fitted(state.schema)
        _require(not state.schema.words.capacity, "the words")
        return
    counts, clocks = np.array(saved["counts"], float, order="C"), np.array(saved["clocks"], np.int64)
    shape = state.schema.words.capacity + 1, len(state.words.rates), state.schema.class_capacity
    _require(counts.shape == shape and clocks.shape == shape[:1], "the words")
    state.words = state.words._replace(counts=counts, clocks=clocks)


def _network_state(network: Network) -> Saved:
    return {
        "families": [
            [family.child, list(family.parents), family.has_class_parent] for family in network.families
        ],
        "superparents": list(network.superparents),
        "class_parents": list(network.class_parents),
        "n_bins": network.n_bins,
        "grids": [list(pair) for pair in network.grids],
        "role": network.role.name.lower(),
    }


def _networks_from(saved: list[Saved], schema: Schema) -> list[Network]:
    networks = [_network_from(item, len(schema.features)) for item in saved]
    _require(
        not networks or any(n.role < Role.AUDITED and not n.superparents for n in networks), "the networks"
    )
    return networks


def _network_from(saved: Saved, n_features: int) -> Network:
    families = tuple(
        Family(child, tuple(parents), bool(classed)) for child, parents, classed in saved["families"]
    )
    children = {family.child for family in families}
    _require(len(children) == len(families) and children <= set(range(n_features)), "a network")
    role, grids = Role[saved["role"].upper()], tuple((f, n_bins) for f, n_bins in saved.get("grids", ()))
    return Network(
        families, tuple(saved["superparents"]), tuple(saved["class_parents"]), saved["n_bins"], role, grids
    )


def _store_state(store: TableStore) -> Saved:
    """A table's key is its row of `variables`, padded with -1, of which the first so many are children."""
    shapes, rows = store.contents()
    n_children = ((store.variables >= 0) & ~store.is_parent).sum(axis=1)
    return {
        "variables": store.variables,
        "n_children": n_children,
        "shapes": shapes,
        "rows": rows,
        "first_rows": store.first_rows,
    }


def _restore_store(store: TableStore, schema: Schema, saved: Saved) -> None:
    listed = zip(saved["variables"].tolist(), saved["n_children"].tolist(), strict=True)
    keys = [TableKey(tuple(row[:n]), tuple(v for v in row[n:] if v != -1)) for row, n in listed]
    shapes, rows = np.asarray(saved["shapes"], np.int64), np.asarray(saved["rows"], float)
    _require(shapes.shape == (len(keys), 2) and rows.ndim == 1, "the tables")
    store.restore(keys, schema.sizes, schema.class_capacity, shapes, rows)
    store.first_rows[:] = saved["first_rows"]


def _replay_state(state: State, with_rows: bool) -> Saved:
    """The rows are packed afresh, so that the state does not show how the stream was cut."""
    replay, step = state.history.replay, block_rows(state.schema)
    starts = range(replay.first if with_rows else replay.end, replay.end, step)
    pieces = (
        Piece.of(replay.read(start, min(start + step, replay.end), state.schema.n_columns))
        for start in starts
    )
    return {
        "kinds": replay.kinds.copy(),
        "pieces": [{"kinds": p.kinds, "matrices": list(p.matrices)} for p in pieces],
    }


def _restore_replay(state: State, saved: Saved) -> None:
    schema, pieces = state.schema, []
    for item in saved["pieces"]:
        kinds = np.asarray(item["kinds"], np.int64)
        matrices = tuple(
            np.require(m, kind, ["C", "W"]) for m, kind in zip(item["matrices"], COLUMN_TYPES, strict=True)
        )
        shapes = [(n, matrices[0].shape[1]) for n in np.bincount(kinds, minlength=len(COLUMN_TYPES))]
        _require(
            len(kinds) == schema.n_columns and [m.shape for m in matrices] == shapes, "the replay buffer"
        )
        pieces.append(Piece(kinds, matrices))
    replay = state.history.replay = Replay(state.n_rows - sum(piece.n_rows for piece in pieces))
    replay.kinds = np.array(saved["kinds"], np.int64)
    _require(
        replay.first >= 0 and len(replay.kinds) <= schema.n_columns and replay.row_bytes, "the replay buffer"
    )
    limits = {f.code_column: f.capacity + f.is_full for f in schema.features if f.code_column >= 0}
    limits |= dict.fromkeys(schema.words.columns, len(schema.words.codes))
    limits[LABEL_COLUMN] = len(schema.classes)
    for piece in pieces:
        replay.add_piece(piece, piece.n_rows)
        cells = replay.read(replay.end - piece.n_rows, replay.end, schema.n_columns)
        codes = cells[list(limits)]
        in_range = not ((codes < 0) | (codes >= np.array(list(limits.values()))[:, None])).any()
        _require(
            in_range and (cells[LABEL_COLUMN] >= 0).all() and (cells[WEIGHT_COLUMN] >= 0).all(),
            "the replay buffer",
        )
