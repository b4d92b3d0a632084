"""streambnc inspect"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import streambnc
from streambnc import protocol
from streambnc.cli import console, models, sources
from streambnc.cli.flags import Model, flag, json_switch
from streambnc.errors import StreamBNCError, first_few
from streambnc.storage.stores import Address, locate

if TYPE_CHECKING:
    from streambnc.inspection.overview import Worth
    from streambnc.inspection.summary import FeatureSummary, NetworkSummary

_MOST_PAIRS = 5
_PICTURES = (".png", ".svg", ".pdf")


def inspect(
    model: Model,
    member: int | None = flag("Of an ensemble, the network whose parents to show.", "N", min=0),
    top: int = flag("How many features and classes to list.", "N", default=30, min=1),
    draw: Path | None = flag("Also draw the model, as a .png, .svg or .pdf file.", "FILE"),
    as_json: bool = json_switch("Print everything, as one JSON object."),
) -> None:
    """Show what a model has learned, and from what."""
    if draw and draw.suffix.lower() not in _PICTURES:
        raise StreamBNCError(f"--draw takes a file that ends in one of {', '.join(_PICTURES)}")
    sources.check_outputs([model], draw=draw)
    loaded = streambnc.load(model)
    facts = _facts(loaded, locate(model))
    if member and member >= len(facts["networks"]):
        raise StreamBNCError(f"--member must be below {len(facts['networks'])}, the number of networks")
    if draw:
        (loaded.draw() if member is None else loaded.draw(member)).savefig(draw)
    if as_json:
        console.print_json(facts)
        return
    _print_overview(facts, top)
    if facts["features"]:
        console.say()
        _print_features(facts, member or 0, top)


def _facts(model: Any, path: Path | Address) -> dict[str, Any]:
    summary, overview = protocol.summary_of(model), protocol.overview_of(model)
    by_name = {feature.name: feature for feature in summary.features}
    defaults = type(model)()._get_params()
    return {
        "model": models.short_name(model),
        "classifier": type(model).__name__,
        "settings": (settings := model._get_params()),
        "changed_settings": [name for name, value in settings.items() if value != defaults[name]],
        "rows": summary.n_rows,
        "memory_bytes": summary.n_bytes,
        "file_bytes": path.stat().st_size if isinstance(path, Path) else (path.stamp() or [0])[0],
        "restructurings": summary.n_restructurings,
        "events": [event._asdict() for event in summary.events],
        "given_up": summary.notices,
        "classes": [{"label": label, "weight": weight} for label, weight in summary.classes.items()],
        "rows_tried": overview.n_tried,
        "features": [_feature(by_name.get(worth.names[0]), worth) for worth in overview.features],
        "interactions": [
            {"names": list(pair.names), "gain": pair.gain, "error": pair.error}
            for pair in overview.interactions
        ],
        "networks": [_network(network) for network in summary.networks],
        "run": _run(model),
    }


def _feature(feature: FeatureSummary | None, worth: Worth) -> dict[str, Any]:
    """Words have no summary."""
    from streambnc.values.sources import feature_type

    return {
        "name": worth.names[0],
        "type": feature_type(feature) if feature else "words",
        "gain": worth.gain,
        "error": worth.error,
        "is_clear": worth.is_clear,
        "is_id": worth.is_id,
        "gain_alone": feature and feature.gain,
        "information": feature and feature.information,
        "states": feature.states if feature else [],
        "words": worth.n_words,
    }


def _network(network: NetworkSummary) -> dict[str, Any]:
    return {
        "parents": {str(child): list(parents) for child, parents in network.parents.items()},
        "class_parents": list(network.class_parents),
        "class_children": list(network.class_children),
    }


def _run(model: Any) -> dict[str, Any] | None:
    from streambnc.evaluation import Figures
    from streambnc_connectors.pipeline.checkpoints import RunRecord

    record = RunRecord.of(model)
    if record is None:
        return None
    scores = {} if record.scores is None else Figures.from_state(record.scores).summary()
    return {
        "source": record.source,
        "target": record.target,
        "offsets": (record.position or {}).get("offsets"),
        "rejected": record.rejected,
        "unlabelled": record.unlabelled,
        "tombstones": record.tombstones,
        "accuracy": scores.get("accuracy"),
        "log_loss": scores.get("log_loss"),
        "open": (record.rolling or {}).get("open"),
    }


def _print_overview(facts: dict[str, Any], top: int) -> None:
    from streambnc_connectors.pipeline.resuming import describe_source

    settings = ", ".join(f"{name}={facts['settings'][name]!r}" for name in facts["changed_settings"])
    run = facts["run"] or {}
    kinds = ("rejected", "unlabelled", "tombstones")
    skipped = "".join(f", {run[name]:,} {name}" for name in kinds if run.get(name))
    total = sum(each["weight"] for each in facts["classes"]) or 1
    commonest = sorted(facts["classes"], key=lambda each: -each["weight"])
    offsets = [f"{partition}: {offset:,}" for partition, offset in (run.get("offsets") or {}).items()]
    in_memory, on_disk = facts["memory_bytes"] / 2**20, facts["file_bytes"] / 2**20
    lines = {
        "model": f"{facts['model']}, {facts['classifier']}({settings})",
        "rows": f"{facts['rows']:,} learned{skipped}",
        "source": run and describe_source(run["source"]),
        "next offsets": first_few(offsets, top),
        "target": run.get("target"),
        "classes": first_few([f"{each['label']} ({each['weight'] / total:.1%})" for each in commonest], top),
        "accuracy": run.get("accuracy") is not None and f"{run['accuracy']:.2%}, test-then-train",
        "open": run.get("open") and f"{run['open']:,} events are not in the scores yet",
        "networks": f"{len(facts['networks'])}, restructured {facts['restructurings']:,} times",
        "size": f"{in_memory:,.2f} MiB in memory, {on_disk:,.2f} on disk",
        "given up": "; ".join(facts["given_up"]),
    }
    for name, text in lines.items():
        if text:
            console.say(f"{name:<14}{text}")


def _print_features(facts: dict[str, Any], member: int, top: int) -> None:
    features, networks = facts["features"], facts["networks"]
    network = networks[member] if networks else {"parents": {}, "class_parents": [], "class_children": []}
    children = set(network["class_children"])
    # In all but a general network the class is a parent of everything, and goes without saying.
    is_general = bool(network["class_parents"]) or len(children) < len(network["parents"])

    def parents(name: Any) -> str:
        found = ["(class)"] if is_general and name in children else []
        return ", ".join(map(str, [*found, *network["parents"].get(str(name), ())]))

    console.print_table(
        [
            "feature",
            "type",
            "states",
            "adds",
            "alone",
            f"parents in network {member}" if networks[1:] else "parents",
        ],
        [
            [
                f["name"],
                f["type"],
                f"{len(f['states']) or f['words']:,}",
                _adds(f),
                "" if f["words"] else f"{max(f['gain_alone'], 0):.4f}",
                parents(f["name"]),
            ]
            for f in features[:top]
        ],
        align="llrrr",
    )
    if len(features) > top:
        console.say(f"and {len(features) - top:,} less informative features; --top lists more")
    if network["class_parents"]:
        console.say(f"the parents of the class are {', '.join(map(str, network['class_parents']))}")
    if pairs := [f"{' with '.join(map(str, p['names']))} ({p['gain']:.4f})" for p in facts["interactions"]]:
        console.say(f"pairs that act together: {first_few(pairs, min(top, _MOST_PAIRS))}")
    console.say()
    if facts["rows_tried"]:
        console.say(
            f"adds: log loss added by shuffling it, on {facts['rows_tried']:,} rows left out of the counts"
        )
    else:
        console.say("adds: as alone, since the model holds too few rows to be tried on")
    console.say("alone: the log loss that it removes by itself")
    if ids := [str(f["name"]) for f in features if f["is_id"]]:
        console.warn(f"like an id, with many values that say nothing of new rows: {first_few(ids, top)}")


def _adds(feature: dict[str, Any]) -> str:
    return f"{feature['gain']:.4f}" if feature["is_clear"] else "an id" if feature["is_id"] else "unclear"
