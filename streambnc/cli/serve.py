"""streambnc serve"""

from __future__ import annotations

import os
from contextlib import ExitStack
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Annotated

import typer

from streambnc.cli import console, sources
from streambnc.cli.checkpoints import CheckpointFlags
from streambnc.cli.flags import Group, flag, refuse, switch
from streambnc.cli.models import ModelFlags
from streambnc.cli.monitoring import MetricsFlags
from streambnc.cli.predict import ThresholdFlags
from streambnc.cli.reading import RequestFlags, TypeFlags
from streambnc.cli.timeouts import TimeoutFlags, timeout_of
from streambnc.errors import StreamBNCError, missing_extra

if TYPE_CHECKING:
    from streambnc_connectors.serving.service import Service

Models = Annotated[list[str], typer.Argument(metavar="MODEL...", help="Model files, each at /models/NAME.")]


class ListenFlags(Group):
    panel = "Listening"
    port: int = flag("0 takes any free one.", "PORT", default=8080, min=0, max=65535)
    host: str = flag("0.0.0.0 listens on every address.", "ADDRESS", default="127.0.0.1")
    allow_host: list[str] | None = flag("A name that clients use, as behind a proxy. Repeatable.", "NAME")


class LearnFlags(ModelFlags, TimeoutFlags, CheckpointFlags):
    panel = "Listening"
    learn: bool = switch("Also learn, from /predict?key= and /label. MODEL may be new.", rich_help_panel=None)
    token_file: Path | None = flag("Holds the token that learning needs. Or set STREAMBNC_TOKEN.", "FILE")

    def token(self) -> str | None:
        """Never from a flag, which every user of the machine can read."""
        from streambnc_connectors.serving.access import TOKEN_VARIABLE

        if self.token_file is None:
            return os.environ.get(TOKEN_VARIABLE) if self.learn else None
        return self.token_file.read_text(encoding="utf-8-sig", errors="replace").strip()


def serve(
    model: Models,
    listen: ListenFlags,
    threshold: ThresholdFlags,
    learning: LearnFlags,
    monitoring: MetricsFlags,
    columns: RequestFlags,
) -> None:
    """Answer over HTTP, with a page of live figures. A newer model file is taken up as it comes."""
    if not all(map(find_spec, ("starlette", "uvicorn", "httptools", "prometheus_client"))):
        raise StreamBNCError(missing_extra("serve", "serve"))
    if not learning.learn:
        refuse(learning.given() + columns.given(TypeFlags), "needs --learn")
    sources.check_outputs([*model, *filter(None, [learning.start_from])], metrics=monitoring.metrics)

    from streambnc.storage.stores import locate
    from streambnc_connectors.serving import server
    from streambnc_connectors.serving.access import Access
    from streambnc_connectors.serving.app import build_app

    names = [PurePosixPath(locate(path).name).stem for path in model]
    for name in filter(lambda name: names.count(name) > 1, names):
        raise StreamBNCError(f"two models would be at /models/{name}; give their files different names")
    access = Access(listen.host, listen.allow_host or (), learning.token(), learning.learn)
    with ExitStack() as stack:
        listener = stack.enter_context(server.claim(listen.host, listen.port))
        services = []
        for path in model:
            if len(model) > 1:
                server.spare_memory()
            services.append(_service(stack, path, threshold, learning, columns, monitoring.window))
        for service in services:
            observers = stack.enter_context(monitoring.observers(service, append=True))
            stack.enter_context(service.running(observers))
        what = f"{len(services)} models" if len(services) > 1 else services[0].served.stamp.file
        server.run(
            build_app(services, access), listener, lambda url: console.note(f"serving {what} at {url}")
        )


def _service(
    stack: ExitStack,
    path: str,
    threshold: ThresholdFlags,
    learning: LearnFlags,
    columns: RequestFlags,
    window: int,
) -> Service:
    from streambnc_connectors.pipeline.predicting import ModelFile
    from streambnc_connectors.serving.join import ServerJoin
    from streambnc_connectors.serving.learning import LearningService
    from streambnc_connectors.serving.service import PredictingService

    given = replace(columns.options(), nominal=())  # the model is told of those
    if not learning.learn:
        model_file = ModelFile(path)
        return PredictingService(model_file, given, threshold.rule(model_file.model), window)
    checkpoints = stack.enter_context(learning.open(path, resume=True))
    nominal, is_new = columns.nominal or (), not checkpoints.path.exists()
    join = ServerJoin(
        learning.first_model(checkpoints, columns, nominal),
        checkpoints,
        given,
        timeout=timeout_of(learning.label_timeout),
        default_label=learning.default_class(given),
        window=window,
    )
    stack.enter_context(join)
    learning.apply(join.model, columns, nominal)
    if is_new and not learning.start_from:
        console.note(f"there is no {checkpoints.path} yet, so a new model begins")
    return LearningService(join, threshold.rule(join.model, is_learning=True), window)
