"""streambnc serve"""

from __future__ import annotations

from contextlib import ExitStack
from importlib.util import find_spec
from typing import Annotated, Any

import typer

from streambnc.cli import console, predict, reading, sources, watching
from streambnc.errors import StreamBNCError
from streambnc_connectors.errors import missing_extra


def _flag(name: str, text: str, panel: str, **settings: Any) -> Any:
    return typer.Option(name, help=text, rich_help_panel=panel, **settings)


Port = Annotated[int, _flag("--port", "0 takes any free one.", "Listening", metavar="PORT", min=0, max=65535)]
Host = Annotated[str, _flag("--host", "0.0.0.0 listens on every address.", "Listening", metavar="ADDRESS")]
AllowHost = Annotated[
    list[str] | None,
    _flag(
        "--allow-host", "A name that clients use, as behind a proxy. Repeatable.", "Listening", metavar="NAME"
    ),
]


def serve(
    model: predict.Model,
    port: Port = 8080,
    host: Host = "127.0.0.1",
    allow_host: AllowHost = None,
    threshold: predict.Level = None,
    positive: predict.Positive = None,
    window: watching.Window = 1000,
    metrics: watching.Metrics = None,
    missing: reading.Missing = None,
    decimal: reading.Decimal = None,
    dates: reading.Dates = None,
) -> None:
    """Answer over HTTP, with a page of live figures. A newer model file is taken up as it comes."""
    if not all(map(find_spec, ("starlette", "uvicorn", "httptools", "prometheus_client"))):
        raise StreamBNCError(missing_extra("serve", "serve"))
    sources.check_outputs([model], metrics=metrics)
    given = reading.read_options(missing=missing, decimal=decimal, dates=dates)

    from streambnc_connectors.metrics import MetricsFile
    from streambnc_connectors.predicting import ModelFile
    from streambnc_connectors.serving import server
    from streambnc_connectors.serving.access import Access
    from streambnc_connectors.serving.app import build_app
    from streambnc_connectors.serving.service import Service

    access = Access(host, allow_host or ())
    with ExitStack() as stack:
        listener = stack.enter_context(server.claim(host, port))
        model_file = ModelFile(model)
        service = Service(
            model_file, given, predict.threshold_for(model_file.model, threshold, positive), window
        )
        observers = [MetricsFile(metrics, append=True)] if metrics else []
        for observer in observers:
            stack.callback(observer.write, service)
        stack.enter_context(service.running(observers))
        name = model_file.path.name
        server.run(
            build_app(service, access, name), listener, lambda url: console.note(f"serving {name} at {url}")
        )
