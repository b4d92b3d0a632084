"""streambnc serve"""

from __future__ import annotations

import os
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from streambnc.cli import console, learn, models, predict, reading, sources, timeouts, versions, watching
from streambnc.errors import StreamBNCError
from streambnc_connectors.errors import missing_extra

if TYPE_CHECKING:
    from streambnc_connectors.pipeline.predicting import Threshold


def _listening(name: str, text: str, **settings: Any) -> Any:
    return typer.Option(name, help=text, rich_help_panel="Listening", **settings)


Port = Annotated[int, _listening("--port", "0 takes any free one.", metavar="PORT", min=0, max=65535)]
Host = Annotated[str, _listening("--host", "0.0.0.0 listens on every address.", metavar="ADDRESS")]
AllowHost = Annotated[
    list[str] | None,
    _listening("--allow-host", "A name that clients use, as behind a proxy. Repeatable.", metavar="NAME"),
]
TokenFile = Annotated[
    Path | None,
    _listening(
        "--token-file", "Holds the token that learning needs. Or set STREAMBNC_TOKEN.", metavar="FILE"
    ),
]
Learn = Annotated[
    bool, typer.Option("--learn", help="Also learn, from /predict?key= and /label. MODEL may be new.")
]


def serve(
    model: predict.Model,
    port: Port = 8080,
    host: Host = "127.0.0.1",
    allow_host: AllowHost = None,
    token_file: TokenFile = None,
    threshold: predict.Level = None,
    positive: predict.Positive = None,
    learns: Learn = False,
    model_name: learn.ModelName = None,
    settings: models.Settings = None,
    label_timeout: timeouts.LabelTimeout = None,
    default_label: timeouts.DefaultLabel = None,
    checkpoint_seconds: learn.EverySeconds = None,
    keep_versions: versions.KeepVersions = None,
    hold: versions.Hold = None,
    window: watching.Window = 1000,
    metrics: watching.Metrics = None,
    nominal: reading.Nominal = None,
    ignore: reading.Ignore = None,
    text: reading.Text = None,
    number: reading.Number = None,
    calendar: reading.Calendar = None,
    words: reading.Words = None,
    missing: reading.Missing = None,
    decimal: reading.Decimal = None,
    dates: reading.Dates = None,
) -> None:
    """Answer over HTTP, with a page of live figures. A newer model file is taken up as it comes."""
    if not all(map(find_spec, ("starlette", "uvicorn", "httptools", "prometheus_client"))):
        raise StreamBNCError(missing_extra("serve", "serve"))
    for_learning: dict[str, object] = {
        "model": model_name,
        "set": settings,
        "token-file": token_file,
        "nominal": nominal,
    }
    for_learning |= {"text": text, "number": number, "calendar": calendar, "default-label": default_label}
    for_learning |= {"label-timeout": label_timeout, "checkpoint-seconds": checkpoint_seconds}
    for_learning |= {"keep-versions": keep_versions, "hold": hold, "words": words}
    for flag, value in for_learning.items():
        if value is not None and not learns:
            raise StreamBNCError(f"--{flag} needs --learn")
    sources.check_outputs([model], metrics=metrics)
    given = reading.read_options(
        ignore=ignore,
        text=text,
        number=number,
        calendar=calendar,
        words=words,
        missing=missing,
        decimal=decimal,
        dates=dates,
    )

    from streambnc_connectors.monitoring.metrics import MetricsFile
    from streambnc_connectors.pipeline.checkpoints import Checkpoints
    from streambnc_connectors.pipeline.predicting import ModelFile
    from streambnc_connectors.serving import server
    from streambnc_connectors.serving.access import Access
    from streambnc_connectors.serving.app import build_app
    from streambnc_connectors.serving.intake import Intake
    from streambnc_connectors.serving.learning import Learning
    from streambnc_connectors.serving.service import Following, Service

    access = Access(host, allow_host or (), _token(token_file) if learns else None, learns)
    with ExitStack() as stack:
        listener = stack.enter_context(server.claim(host, port))
        service: Service
        if learns:
            history = versions.history_settings(keep_versions, hold)
            checkpoints = Checkpoints(model, resume=True, every_seconds=checkpoint_seconds, **history)
            settings = [*reading.word_settings(words), *(settings or [])]
            join = Intake(
                models.build_model(model_name or models.DEFAULT_MODEL, settings, nominal or ()),
                stack.enter_context(checkpoints),
                given,
                must_match=bool(model_name or settings or nominal),
                timeout=timeouts.timeout_of(label_timeout),
                default_label=default_label,
                window=window,
            )
            stack.enter_context(join)
            if not checkpoints.in_use:
                console.note(f"there is no {checkpoints.path} yet, so a new model begins")
            service = Learning(join, _growing_threshold(join.model, threshold, positive), window)
            name = checkpoints.path.name
        else:
            model_file = ModelFile(model)
            rule = predict.threshold_for(model_file.model, threshold, positive)
            service, name = Following(model_file, given, rule, window), model_file.path.name
        observers = [MetricsFile(metrics, append=True)] if metrics else []
        for observer in observers:
            stack.callback(observer.write, service)
        stack.enter_context(service.running(observers))
        server.run(
            build_app(service, access, name), listener, lambda url: console.note(f"serving {name} at {url}")
        )


def _token(path: Path | None) -> str | None:
    """Never from a flag, which every user of the machine can read."""
    from streambnc_connectors.serving.access import TOKEN_VARIABLE

    if path is None:
        return os.environ.get(TOKEN_VARIABLE)
    return path.read_text(encoding="utf-8-sig", errors="replace").strip()


def _growing_threshold(model: Any, level: float | None, positive: str | None) -> Threshold | None:
    """A model that learns may not have met the positive class yet."""
    from streambnc_connectors.pipeline.predicting import Threshold

    if level is None or len(model.classes) > 1:
        return predict.threshold_for(model, level, positive)
    if positive is None:
        raise StreamBNCError("--threshold needs --positive until the model has learned two classes")
    return Threshold(positive, level)
