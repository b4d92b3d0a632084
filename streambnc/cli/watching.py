"""The flags that say where the monitoring's figures go."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from streambnc.cli import console
from streambnc.errors import StreamBNCError
from streambnc_connectors.errors import missing_extra

if TYPE_CHECKING:
    from streambnc_connectors.monitoring.prometheus import PrometheusEndpoint


def _flag(name: str, text: str, **settings: Any) -> Any:
    return typer.Option(name, help=text, rich_help_panel="Monitoring", **settings)


Window = Annotated[int, _flag("--window", "What the rolling figures cover.", metavar="ROWS", min=1)]
Metrics = Annotated[
    Path | None, _flag("--metrics", "Write the figures as JSON Lines, each second.", metavar="FILE")
]
Prometheus = Annotated[
    str | None, _flag("--prometheus", "Serve /metrics, on loopback by default.", metavar="[HOST:]PORT")
]


def prometheus_endpoint(address: str) -> PrometheusEndpoint:
    try:
        from streambnc_connectors.monitoring.prometheus import PrometheusEndpoint
    except ImportError:
        raise StreamBNCError(missing_extra("--prometheus", "kafka")) from None
    endpoint = PrometheusEndpoint(address)
    console.note(f"serving {endpoint.url}")
    return endpoint
