"""streambnc inspect"""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import streambnc
from streambnc import protocol
from streambnc.cli import console, models
from streambnc.errors import StreamBNCError
from streambnc.storage.stores import Address, locate

if TYPE_CHECKING:
    from streambnc.inspection.summary import NetworkSummary

Model = Annotated[str, typer.Argument(metavar="MODEL", help="A model file.")]
Member = Annotated[
    int,
    typer.Option("--member", metavar="N", min=0, help="Of an ensemble, the network whose parents to show."),
]
Top = Annotated[int, typer.Option("--top", metavar="N", min=1, help="How many features and classes to list.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print everything, as one JSON object.")]


def inspect(model: Model, member: Member = 0, top: Top = 30, as_json: AsJson = False) -> None:
    """Show what a model has learned, and from what."""
    facts = _facts(streambnc.load(model), locate(model))
    if member >= max(1, len(facts["networks"])):
        raise StreamBNCError(f"--member must be below {len(facts['networks'])}, the number of networks")
    if as_json:
        console.print_json(facts)
        return
    _print_overview(facts, top)
    if facts["features"]:
        console.say()
        _print_features(facts, member, top)


def _facts(model: Any, path: Path | Address) -> dict[str, Any]:
    from streambnc_connectors.predicting import column_type

    summary = protocol.summary_of(model)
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
        "features": [
            {"name": f.name, "type": column_type(f), "information": f.information, "states": f.states}
            for f in summary.features
        ],
        "networks": [_network(network) for network in summary.networks],
        "run": _run(model),
    }


def _network(network: NetworkSummary) -> dict[str, Any]:
    return {
        "parents": {str(child): list(parents) for child, parents in network.parents.items()},
        "class_parents": list(network.class_parents),
        "class_children": list(network.class_children),
    }


def _run(model: Any) -> dict[str, Any] | None:
    from streambnc.evaluation.tracker import Tracker
    from streambnc_connectors.checkpoints import RunRecord

    record = RunRecord.of(model)
    if record is None:
        return None
    scores: dict[str, Any] = {}
    if record.scores is not None:
        tracker = Tracker(model)
        tracker.restore(record.scores)
        scores = tracker.summary()
    return {
        "source": record.source,
        "target": record.target,
        "offsets": (record.position or {}).get("offsets"),
        "rejected": record.rejected,
        "unlabelled": record.unlabelled,
        "tombstones": record.tombstones,
        "accuracy": scores.get("accuracy"),
        "log_loss": scores.get("log_loss"),
    }


def _print_overview(facts: dict[str, Any], top: int) -> None:
    from streambnc_connectors.resuming import describe_source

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
        "next offsets": _listed(offsets, top),
        "target": run.get("target"),
        "classes": _listed([f"{each['label']} ({each['weight'] / total:.1%})" for each in commonest], top),
        "accuracy": run.get("accuracy") is not None and f"{run['accuracy']:.2%}, test-then-train",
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
            "information",
            f"parents in network {member}" if networks[1:] else "parents",
        ],
        [
            [f["name"], f["type"], f"{len(f['states']):,}", f"{f['information']:.4f}", parents(f["name"])]
            for f in features[:top]
        ],
        align="llrr",
    )
    if len(features) > top:
        console.say(f"and {len(features) - top:,} less informative features; --top lists more")
    if network["class_parents"]:
        console.say(f"the parents of the class are {', '.join(map(str, network['class_parents']))}")


def _listed(items: list[str], most: int) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most:,} more" if len(items) > most else "")
