"""The engine as plain data, and back. This is the model file's format 1: add to it, never reinterpret it."""

from __future__ import annotations

from typing import Any

import numpy as np

from streambnc.counts.replay import LANE_TYPES, Piece, Replay
from streambnc.counts.store import TableKey, TableStore
from streambnc.encoding.bins import Bins
from streambnc.encoding.kernels import LABEL_LANE, WEIGHT_LANE
from streambnc.encoding.schema import MAX_CLASSES, Feature, Schema, Variable
from streambnc.engine.core import Engine, Event
from streambnc.engine.drift import DriftWatch
from streambnc.engine.history import block_rows
from streambnc.engine.settings import Settings
from streambnc.structure.networks import Family, Network, Role

State = dict[str, Any]

_ENGINE_FIELDS = {
    "n_rows": int,
    "unit_weight": float,
    "next_check": int,
    "check_gap": int,
    "next_trim": int,
    "has_stale_counts": bool,
    "n_restructurings": int,
}
_FEATURE_FIELDS = ("name", "number_lane", "code_lane", "is_boolean", "capacity", "is_full", "value_bytes")


def state_of(engine: Engine, with_replay: bool = True) -> State:
    engine.pairs.catch_up(engine.n_rows)
    budget, history, drift = engine.budget, engine.history, engine.drift
    state = {name: kind(getattr(engine, name)) for name, kind in _ENGINE_FIELDS.items()}
    state["has_stale_counts"] |= bool(history.window and engine.n_rows and not with_replay)
    return state | {
        "schema": _schema_state(engine.schema),
        "networks": [_network_state(network) for network in engine.networks],
        "tables": _store_state(engine.store),
        "terms": [[term.kind, term.child, *term.parents] for term in engine.outline.terms],
        "weights": engine.weights.copy(),
        "losses": engine.losses.copy(),
        "pairs": {
            "priority": list(engine.pairs.priority),
            "paired": list(engine.pairs.paired),
            **_store_state(engine.pairs.store),
        },
        "replay": _replay_state(engine, with_replay),
        "window": history.window,
        "replay_allowance": float(history.allowance),
        "given_up": [[list(children), list(parents)] for children, parents in sorted(budget.given_up)],
        "relevance": list(budget.relevance),
        "edge_information": [[*edge, nats] for edge, nats in budget.edge_information.items()],
        "cuts": list(budget.notices),
        "has_warned": budget.has_warned,
        "events": [list(event) for event in engine.events],
        "drift": drift and {"errors": np.array(drift.errors, np.uint8), "n_heard": drift.n_heard},
    }


def engine_from(settings: Settings, state: State) -> Engine:
    """Raises one of Python's usual errors if `state` is inconsistent, since the kernels check nothing."""
    engine = Engine(settings)
    for name, kind in _ENGINE_FIELDS.items():
        setattr(engine, name, kind(state[name]))
    _require(0 <= engine.n_rows < engine.next_event < 2**60 and engine.check_gap > 0, "the schedule")
    schema, budget, pairs = engine.schema, engine.budget, engine.pairs
    _restore_schema(schema, state["schema"])
    _require(bool(schema.classes) == bool(engine.n_rows) == bool(state["networks"]), "the classes")

    _restore_replay(engine, state["replay"])
    engine.history.window = None if settings.window is None else max(1, int(state["window"]))
    engine.history.allowance = float(state["replay_allowance"])
    _require(0 <= engine.history.allowance < np.inf and 0 < engine.unit_weight < np.inf, "the sizes")
    pairs.priority, pairs.paired, pairs.clock = (
        list(state["pairs"]["priority"]),
        list(state["pairs"]["paired"]),
        engine.n_rows,
    )
    _require(
        sorted(pairs.priority) == list(range(len(schema.features)))
        and set(pairs.paired) <= set(pairs.priority),
        "the pairs",
    )
    _restore_store(pairs.store, schema, pairs.keys(), state["pairs"])
    _require(not state["pairs"]["shapes"][:, 1].any(), "the pairs")

    budget.given_up = {TableKey(tuple(children), tuple(parents)) for children, parents in state["given_up"]}
    _require(all(len(key.variables) > 1 for key in budget.given_up), "the tables given up")
    budget.relevance = [float(nats) for nats in state["relevance"]]
    budget.edge_information = {
        (child, parent): float(nats) for child, parent, nats in state["edge_information"]
    }
    budget.notices, budget.has_warned = [str(cut) for cut in state["cuts"]], bool(state["has_warned"])

    engine.networks = [_network_from(network, len(schema.features)) for network in state["networks"]]
    _require(
        not engine.networks or any(n.role != Role.AUDITED and not n.superparents for n in engine.networks),
        "the networks",
    )
    engine.outline = scored = budget.outline(engine.networks)
    _require(state["terms"] == [[term.kind, term.child, *term.parents] for term in scored.terms], "the terms")
    _restore_store(engine.store, schema, scored.tables, state["tables"])
    engine.weights, engine.losses = (
        np.array(state["weights"], float, order="C"),
        np.array(state["losses"], float, order="C"),
    )
    shape = (schema.class_capacity + 1, len(scored.terms)) if engine.is_weighted else (1, 0)
    _require(
        engine.weights.shape == (2, len(settings.half_lives), *shape) and engine.losses.ndim == 2,
        "the weights",
    )
    engine.set_plan(scored)

    engine.events = [Event(int(row), str(kind)) for row, kind in state["events"]]
    if settings.drift_detector is not None:
        engine.drift = DriftWatch(
            settings.drift_detector, state["drift"]["errors"].tobytes(), int(state["drift"]["n_heard"])
        )
    return engine


def _require(condition: object, part: str) -> None:
    if not condition:
        raise ValueError(f"inconsistency in {part}")


def _schema_state(schema: Schema) -> State:
    features = [
        {name: getattr(feature, name) for name in _FEATURE_FIELDS}
        | {"categories": list(feature.codes), "variables": [list(pair) for pair in feature.variables.items()]}
        for feature in schema.features
    ]
    variables = [
        {
            "feature": variable.feature,
            "n_bins": variable.n_bins,
            "edges": variable.bins.edges.tolist(),
            "values": None if variable.bins.values is None else variable.bins.values.tolist(),
            "shares": variable.bins.shares.tolist(),
            "sample_size": variable.bins.sample_size,
        }
        for variable in schema.variables
    ]
    classes = list(schema.class_codes)
    return {
        "features": features,
        "variables": variables,
        "classes": classes,
        "class_capacity": schema.class_capacity,
    }


def _restore_schema(schema: Schema, state: State) -> None:
    for saved in state["features"]:
        codes = {value: code for code, value in enumerate(saved["categories"])}
        feature = Feature(
            variables=dict(saved["variables"]), codes=codes, **{name: saved[name] for name in _FEATURE_FIELDS}
        )
        _require(
            len(saved["categories"]) == len(codes) <= feature.capacity and isinstance(feature.is_full, bool),
            "a vocabulary",
        )
        _require(
            all(
                type(n) is int
                for n in (feature.capacity, feature.value_bytes, feature.number_lane, feature.code_lane)
            ),
            "a feature",
        )
        schema.features.append(feature)
        schema.by_name[feature.name] = feature
    for saved in state["variables"]:
        edges, shares = np.array(saved["edges"], float), np.array(saved["shares"], float)
        values = None if saved["values"] is None else np.array(saved["values"], float)
        bins = Bins(edges, values, shares, int(saved["sample_size"]))
        _require(
            edges.shape == (max(len(bins) - 1, 0),) and (values is not None or edges.shape == shares.shape),
            "some bins",
        )
        _require(bool(len(bins)) == (schema.features[saved["feature"]].number_lane >= 0), "some bins")
        schema.variables.append(Variable(saved["feature"], int(saved["n_bins"]), bins))
    owners = sorted((v, f) for f, feature in enumerate(schema.features) for v in feature.variables.values())
    _require(
        owners == [(v, variable.feature) for v, variable in enumerate(schema.variables)], "the variables"
    )
    lanes = sorted(lane for f in schema.features for lane in (f.number_lane, f.code_lane) if lane != -1)
    schema.n_lanes += len(lanes)
    _require(
        lanes == list(range(WEIGHT_LANE + 1, schema.n_lanes)) and len(schema.by_name) == len(schema.features),
        "the features",
    )
    schema.class_codes = {label: code for code, label in enumerate(state["classes"])}
    schema.class_capacity = int(state["class_capacity"])
    _require(
        len(state["classes"]) == len(schema.class_codes) <= schema.class_capacity <= 2 * MAX_CLASSES,
        "the classes",
    )
    schema.refresh()
    _require((schema.sizes > 0).all(), "the variables")


def _network_state(network: Network) -> State:
    return {
        "families": [
            [family.child, list(family.parents), family.has_class_parent] for family in network.families
        ],
        "superparents": list(network.superparents),
        "class_parents": list(network.class_parents),
        "n_bins": network.n_bins,
        "role": network.role.name.lower(),
    }


def _network_from(state: State, n_features: int) -> Network:
    families = tuple(
        Family(child, tuple(parents), bool(classed)) for child, parents, classed in state["families"]
    )
    children = {family.child for family in families}
    _require(len(children) == len(families) and children <= set(range(n_features)), "a network")
    role = Role[state["role"].upper()]
    return Network(
        families, tuple(state["superparents"]), tuple(state["class_parents"]), state["n_bins"], role
    )


def _store_state(store: TableStore) -> State:
    shapes, rows = store.contents()
    return {"shapes": shapes, "rows": rows}


def _restore_store(store: TableStore, schema: Schema, keys: list[TableKey], state: State) -> None:
    shapes, rows = np.asarray(state["shapes"], np.int64), np.asarray(state["rows"], float)
    _require(shapes.shape == (len(keys), 2) and rows.ndim == 1, "the tables")
    store.restore(keys, schema.sizes, schema.class_capacity, shapes, rows)


def _replay_state(engine: Engine, with_rows: bool) -> State:
    """The rows are packed afresh, so that the state does not show how the stream was cut."""
    replay, step = engine.history.replay, block_rows(engine.schema)
    starts = range(replay.first if with_rows else replay.end, replay.end, step)
    pieces = (
        Piece.of(replay.read(start, min(start + step, replay.end), engine.schema.n_lanes)) for start in starts
    )
    return {
        "kinds": replay.kinds.copy(),
        "pieces": [{"kinds": p.kinds, "matrices": list(p.matrices)} for p in pieces],
    }


def _restore_replay(engine: Engine, state: State) -> None:
    schema, pieces = engine.schema, []
    for saved in state["pieces"]:
        kinds = np.asarray(saved["kinds"], np.int64)
        matrices = tuple(
            np.require(m, kind, ["C", "W"]) for m, kind in zip(saved["matrices"], LANE_TYPES, strict=True)
        )
        shapes = [(n, matrices[0].shape[1]) for n in np.bincount(kinds, minlength=len(LANE_TYPES))]
        _require(len(kinds) == schema.n_lanes and [m.shape for m in matrices] == shapes, "the replay buffer")
        pieces.append(Piece(kinds, matrices))
    replay = engine.history.replay = Replay(engine.n_rows - sum(piece.n_rows for piece in pieces))
    replay.kinds = np.array(state["kinds"], np.int64)
    _require(
        replay.first >= 0 and len(replay.kinds) <= schema.n_lanes and replay.row_bytes, "the replay buffer"
    )
    limits = {f.code_lane: f.capacity + f.is_full for f in schema.features if f.code_lane >= 0}
    limits[LABEL_LANE] = len(schema.classes)
    for piece in pieces:
        replay.add_piece(piece, piece.n_rows)
        cells = replay.read(replay.end - piece.n_rows, replay.end, schema.n_lanes)
        codes = cells[list(limits)]
        in_range = not ((codes < 0) | (codes >= np.array(list(limits.values()))[:, None])).any()
        _require(
            in_range and (cells[LABEL_LANE] >= 0).all() and (cells[WEIGHT_LANE] > 0).all(),
            "the replay buffer",
        )
