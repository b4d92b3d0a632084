"""The flags that say where the monitoring's figures go."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from streambnc.cli import console
from streambnc.cli.flags import Group, flag
from streambnc.errors import StreamBNCError, missing_extra


class MetricsFlags(Group):
    panel = "Monitoring"
    window: int = flag("What the rolling figures cover.", "ROWS", default=1000, min=1)
    metrics: Path | None = flag("Write the figures as JSON Lines, each second.", "FILE")

    @contextmanager
    def observers(
        self, processor: Any, *, append: bool, every_rows: int | None = None
    ) -> Iterator[list[Callable[[Any], None]]]:
        """Those that these flags ask for. The last line of --metrics is written on the way out."""
        from streambnc_connectors.monitoring.metrics import MetricsFile

        file = MetricsFile(self.metrics, every_rows, append=append) if self.metrics else None
        with ExitStack() as stack:
            yield [observe for observe in (file, self._endpoint(stack)) if observe is not None]
        if file is not None:
            file.write(processor)

    def _endpoint(self, stack: ExitStack) -> Callable[[Any], None] | None:
        return None


class MonitoringFlags(MetricsFlags):
    """For the commands that have no /metrics of their own."""

    prometheus: str | None = flag("Serve /metrics, on loopback by default.", "[HOST:]PORT")

    def _endpoint(self, stack: ExitStack) -> Callable[[Any], None] | None:
        if not self.prometheus:
            return None
        try:
            from streambnc_connectors.monitoring.prometheus import PrometheusEndpoint
        except ImportError:
            raise StreamBNCError(missing_extra("--prometheus", "kafka")) from None
        endpoint = stack.enter_context(closing(PrometheusEndpoint(self.prometheus)))
        console.note(f"serving {endpoint.url}")
        return endpoint
