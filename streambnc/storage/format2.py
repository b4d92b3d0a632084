"""Format 2, as released. This reader is frozen: it must use no constant or rule from elsewhere."""

from __future__ import annotations

from typing import Any

Saved = dict[str, Any]

_NEW_KEYS = {
    "number_lane": "number_column",
    "code_lane": "code_column",
    "lanes": "columns",
    "n_lanes": "n_columns",
    "n_heard": "n_seen",
}


def upgraded(state: Saved, classifier: str) -> Saved:
    """The same model in format 3."""
    if state["engine"]["scorer"]["kind"] == "weighted":
        state = _without_weighted_scorer(state)
    engine = _with_first_rows(_with_new_keys(state["engine"]))
    engine["rules"] = engine["rules"] | {"backoff_a_state": 0.0}
    if (scorer := engine["scorer"])["kind"] == "adaptive":
        memory = scorer["memory"] | {"kept_columns": {"last": []}, "sketching": [[]]}
        memory["sketches"] = [[]] * len(memory["fingerprints"])
        scorer = scorer | {"status": scorer["status"] | upgraded_weights(scorer["status"])}
        new: Saved = {"stand_ins": {"times": [0]}, "smooth": [], "entities": None}
        engine["scorer"] = scorer | new | {"memory": memory}
    metadata = _with_spark_run(state["metadata"])
    return state | {"format": 3, "columns": _column_types(state), "engine": engine, "metadata": metadata}


def upgraded_weights(status: Saved) -> Saved:
    """It read weights as rows, and its heads made up for that, so a sudden change would throw them off.

    Light rows have left them far too large, so then the unit falls only as new rows outnumber the old.
    """
    mean = status["mean_weight"][0]
    return {"unit": [float(mean > 0)], "n_easing": [50_000 * int(mean > 1)]}


def _with_spark_run(metadata: Saved) -> Saved:
    """Spark had a record of its own. Beside another run's it stays apart, as either may be the later."""
    spark = metadata.get("spark")
    if not isinstance(spark, dict) or spark.get("format") != 1:
        return metadata
    last = ("query_id", "batch_id", "passes", "bytes_received", "scores")
    position = {name: spark[name] for name in last if spark.get(name) is not None}
    run = {
        "format": 1,
        "source": {"kind": "spark"},
        "reading": {},
        "target": spark.get("target"),
        "position": position | {"values": spark.get("spellings")},
        "scores": spark.get("tracker"),
        **{name: spark.get(name, 0) for name in ("rows", "rejected", "unlabelled", "tombstones")},
    }
    others = {key: value for key, value in metadata.items() if key != "spark"}
    return others | {"spark" if "run" in metadata else "run": run}


def _without_weighted_scorer(state: Saved) -> Saved:
    """Format 1's adaptive model becomes its plain networks, which get new weights as it opens."""
    scorer = {"kind": "product", "kept_loss": 0.25, "word_backoff": 1.0, "losses": [[]]}
    engine = state["engine"] | {"scorer": scorer, "needs_weights": True}
    # Today's default, which a run that resumes must match. Gaps count as evidence from now on.
    return state | {"engine": engine, "parameters": state["parameters"] | {"missing": "informative"}}


def _with_new_keys(engine: Saved) -> Saved:
    def renamed(part: Saved) -> Saved:
        return {_NEW_KEYS.get(key, key): value for key, value in part.items()}

    schema = engine["schema"]
    schema = schema | {"features": list(map(renamed, schema["features"])), "words": renamed(schema["words"])}
    drift = engine["drift"] and renamed(engine["drift"])
    return engine | {"schema": schema, "scorer": renamed(engine["scorer"]), "drift": drift}


def _with_first_rows(engine: Saved) -> Saved:
    """When each table and feature began was not saved, so all are taken to have seen the whole stream."""
    features = [feature | {"first_row": 0} for feature in engine["schema"]["features"]]
    stores = {name: engine[name] | {"first_rows": 0} for name in ("tables", "pairs")}
    return engine | stores | {"schema": engine["schema"] | {"features": features}}


def _column_types(state: Saved) -> list[list[Any]]:
    """They were in the record of a run or of Spark. Without one, a model learned its values as they came."""

    def part(of: Any, *keys: str) -> Any:
        for key in keys:
            of = of.get(key) if isinstance(of, dict) else None
        return of

    run, nominal = part(state, "metadata", "run"), state["parameters"].get("nominal_attributes")
    values = part(run, "position", "values") or part(state, "metadata", "spark", "spellings") or {}
    missing = part(run, "reading", "missing")
    decimal = values.get("decimal") or part(run, "position", "cursor", "decimal")
    names = [feature["name"] for feature in state["engine"]["schema"]["features"]]
    columns: dict[Any, Saved] = {name: {"is_verbatim": True} for name in names}
    for name, kind, _, _, keeps_na, *later in values.get("columns", ()):
        if kind is not None and (name in columns or f"{name}.hour" in columns):
            unit, order, is_plain = later or (None, None, True)  # release 0.1 stored four fields
            columns[name] = {
                "kind": kind,
                "is_declared": True,
                "keeps_na": keeps_na,
                "unit": unit,
                "order": order or part(run, "reading", "dates"),
                "is_plain": is_plain,
                "keeps_forms": True,
                "keeps_errors": True,
                "decimal": decimal,
                "zone": "",
                "is_calendar": name not in columns,
                "missing": missing,
                "is_nominal": nominal is not None and name in nominal,
            }
    return [[name, fields] for name, fields in columns.items()]
