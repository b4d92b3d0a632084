"""The figures of a learner, a predictor or a server, for Prometheus."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from streambnc import protocol
from streambnc_connectors.errors import RunError
from streambnc_connectors.monitoring import Watched, snapshot
from streambnc_connectors.monitoring.metrics import Every

_COUNTERS = {
    "rows": "Rows learned.",
    "predictions": "Rows predicted.",
    "rejected": "Bad rows, which were skipped.",
    "unlabelled": "Rows without a label, which were skipped.",
    "tombstones": "Messages that only delete a row, which were skipped.",
    "restructurings": "Changes of the network's structure.",
    "reload_failures": "Newer model files that could not be used.",
}
_GAUGES = {
    "lag": "Offsets still to read, over all partitions.",
    "model_rows": "Rows that the model which answers had learned.",
    "model_bytes": "Memory that the model holds.",
}
# The version is in values, as a label would begin a new series at every checkpoint.
_OF_THE_MODEL = {
    "version": "The answering model's number among its learner's checkpoints, or 0 if it has none.",
    "checksum": "The rest of its version, as a number.",
    "age_seconds": "Time since it was saved.",
}
_ROLLING = {
    "rows": "Scored rows in the window.",
    "unpredicted": "Rows in the window that had no prediction, and are in no score.",
    "error": "Share of wrong predictions in the window.",
    "log_loss": "Mean log loss in the window.",
    "majority_log_loss": "Mean log loss of the class frequencies in the window.",
    "pr_auc": "Area under the positive class's precision-recall curve in the window.",
    "calibration_error": "Mean gap between a probability and the share that came true, in the window.",
    "calibration_ratio": "Cases that the probabilities promised over cases that came, in the window.",
    "bias": "The replicas' bias in the window.",
    "variance": "The replicas' variance in the window.",
}
_JOIN_COUNTERS = {
    "events": "Events read.",
    "labels": "Labels read.",
    "joined": "Events whose label came in time.",
    "early_labels": "Labels that were joined with an event that came after them.",
    "defaulted": "Events that timed out, and were learned with the default label.",
    "dropped": "Events that timed out, and were dropped.",
    "skipped_labels": "Labels that a rollback passed over.",
    "repeated_events": "Events whose key had come before.",
    "repeated_labels": "Labels whose key had one already.",
    "conflicting_labels": "Repeated labels that differed from the first.",
    "late_labels": "Labels that came after their event had timed out.",
    "corrections": "Labels that replaced an earlier one, or the default after the timeout.",
    "unmatched_labels": "Labels whose event never came.",
}
_JOIN_GAUGES = {
    "waiting": "Events that wait for their labels.",
    "provisional": "Waiting events that the model has learned with the default label for now.",
    "open": "Events that are in no score yet, as the labels of their time are not all in.",
    "report_ratio": "The rate of the latest reports over the usual one.",
    "waiting_labels": "Labels that wait for their events.",
    "lateness_median_seconds": "Median time from an event to its label, over the latest labels.",
    "lateness_p95_seconds": "Time within which 95% of the latest labels came.",
    "lateness_max_seconds": "Longest time from an event to its label, over the latest labels.",
}
_VERSIONS = {
    "latest": "The number of the learner's latest checkpoint.",
    "served": "The number of the version in the model file.",
    "holding": "1 while the guard keeps the learner's checkpoints from being served.",
    "held_seconds": "How long it has done so.",
}
_BY_CLASS = {
    "learned_share": "The class's share of the model's counts.",
    "predicted_share": "Share of the latest predictions that chose the class.",
    "mean_probability": "The class's mean probability in the latest predictions.",
    "true_share": "The class's share of the latest labels.",
    "precision": "Share of the class's predictions that were right, in the window.",
    "recall": "Share of the class's rows that were found, in the window.",
}
_BY_FEATURE = {
    "missing_share": "Share of the latest rows that lack the feature.",
    "learned_missing_share": "Share of the learned rows that lacked the feature.",
    "unseen_share": "Share of the latest rows with a value that the model had not seen.",
    "shift": "Population stability index of the latest rows against the learned counts.",
}


def families(figures: dict[str, Any]) -> Iterator[Metric]:
    """From a `snapshot`. A figure that is undefined is left out."""
    for family, prefix, meanings, values in (
        (CounterMetricFamily, "", _COUNTERS, figures),
        (GaugeMetricFamily, "", _GAUGES, figures),
        (GaugeMetricFamily, "rolling_", _ROLLING, figures.get("rolling", {})),
        (CounterMetricFamily, "join_", _JOIN_COUNTERS, figures.get("join", {})),
        (GaugeMetricFamily, "join_", _JOIN_GAUGES, figures.get("join", {})),
        (GaugeMetricFamily, "versions_", _VERSIONS, figures.get("versions") or {}),
    ):
        for name, meaning in meanings.items():
            if values.get(name) is not None:
                yield family(f"streambnc_{prefix}{name}", meaning, value=values[name])
    if version := figures.get("model_version"):
        number, _, checksum = version.partition("-")
        parts = int(number), int(checksum, 16), figures["model_age_seconds"]
        for (name, meaning), value in zip(_OF_THE_MODEL.items(), parts, strict=True):
            gauge = GaugeMetricFamily(f"streambnc_model_{name}", meaning, labels=["model"])
            gauge.add_metric([figures["model"]], value)
            yield gauge
    for label, key, meanings in (("class", "classes", _BY_CLASS), ("feature", "features", _BY_FEATURE)):
        for name, meaning in meanings.items():
            gauge = GaugeMetricFamily(f"streambnc_{label}_{name}", meaning, labels=[label])
            for which, values in figures.get(key, {}).items():
                if values[name] is not None:
                    gauge.add_metric([which], values[name])
            if gauge.samples:
                yield gauge


def by_model(metrics: dict[str, list[Metric]]) -> list[Metric]:
    """Each family once, with every model's samples under the label `model`."""
    merged: dict[str, Metric] = {}
    for name, own in metrics.items():
        for family in own:
            whole = merged.setdefault(family.name, Metric(family.name, family.documentation, family.type))
            whole.samples += [each._replace(labels={"model": name, **each.labels}) for each in family.samples]
    return list(merged.values())


class PrometheusEndpoint:
    """Serves /metrics at "PORT" (on loopback) or "HOST:PORT". Use it as an observer of a run."""

    def __init__(self, address: str) -> None:
        host, _, port = address.rpartition(":")
        if not port.isdecimal() or int(port) >= 2**16:
            raise RunError(f"--prometheus takes PORT or HOST:PORT, not {address!r}")
        # Scrapes come on another thread, so they read a snapshot and never touch the model.
        self._snapshot: dict[str, Any] = {}
        self._refresh = Every(1.0, self._take_snapshot)
        registry = CollectorRegistry()
        registry.register(self)
        try:
            self._server, _ = start_http_server(int(port), host.strip("[]") or "127.0.0.1", registry)
        except OSError as error:
            raise RunError(f"cannot serve metrics at {address}: {error.strerror}") from error
        self.url = f"http://{host or '127.0.0.1'}:{self._server.server_port}/metrics"

    def __call__(self, watched: Watched) -> None:
        self._refresh(watched)

    def collect(self) -> Iterator[Metric]:
        return families(self._snapshot)

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def _take_snapshot(self, watched: Watched) -> None:
        summary = protocol.summary_of(watched.model)
        sizes = {"restructurings": summary.n_restructurings, "model_bytes": summary.n_bytes}
        self._snapshot = snapshot(watched) | sizes
