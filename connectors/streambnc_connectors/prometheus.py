"""A run's figures as a Prometheus endpoint."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from streambnc import protocol
from streambnc_connectors.errors import RunError
from streambnc_connectors.metrics import Every

if TYPE_CHECKING:
    from streambnc_connectors.run import Run

_METRICS = {
    "rows": (CounterMetricFamily, "Rows learned."),
    "rejected": (CounterMetricFamily, "Bad rows, which were skipped."),
    "unlabelled": (CounterMetricFamily, "Rows without a label, which were skipped."),
    "tombstones": (CounterMetricFamily, "Messages that only delete a row, which were skipped."),
    "restructurings": (CounterMetricFamily, "Changes of the network's structure."),
    "lag": (GaugeMetricFamily, "Offsets still to read, over all partitions."),
    "rolling_error": (GaugeMetricFamily, "Share of wrong predictions in the window."),
    "rolling_log_loss": (GaugeMetricFamily, "Mean log loss in the window."),
    "rolling_bias": (GaugeMetricFamily, "The replicas' bias in the window."),
    "rolling_variance": (GaugeMetricFamily, "The replicas' variance in the window."),
    "model_bytes": (GaugeMetricFamily, "Memory that the model holds."),
}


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

    def __call__(self, run: Run) -> None:
        self._refresh(run)

    def collect(self) -> Iterator[Metric]:
        snapshot = self._snapshot
        for name, (family, meaning) in _METRICS.items():
            if snapshot.get(name) is not None:
                yield family(f"streambnc_{name}", meaning, value=snapshot[name])

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()

    def _take_snapshot(self, run: Run) -> None:
        status, summary = run.status(), protocol.summary_of(run.model)
        self._snapshot = {
            **status,
            **{f"rolling_{name}": figure for name, figure in status["rolling"].items()},
            "restructurings": summary.n_restructurings,
            "model_bytes": summary.n_bytes,
        }
