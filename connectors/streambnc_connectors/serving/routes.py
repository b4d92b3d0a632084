"""One model's routes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from importlib.resources import files
from types import SimpleNamespace
from typing import Any

import anyio.to_thread
from prometheus_client.exposition import generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Route
from starlette.types import Receive, Scope

from streambnc.values.faults import shown
from streambnc_connectors.monitoring import prometheus
from streambnc_connectors.serving import describing
from streambnc_connectors.serving.access import Access, Headers
from streambnc_connectors.serving.answers import Served
from streambnc_connectors.serving.errors import Refusal
from streambnc_connectors.serving.learning import LearningService
from streambnc_connectors.serving.messages import (
    MAX_ANSWER_VALUES,
    NO_QUERY,
    as_list,
    json_response,
    parse_json,
    read_body,
    read_query,
    to_json,
)
from streambnc_connectors.serving.middleware import FAILED, Site, refused
from streambnc_connectors.serving.openapi import openapi
from streambnc_connectors.serving.pictures import Picture
from streambnc_connectors.serving.service import Service
from streambnc_connectors.serving.traffic import Traffic

_NOT_LEARNING = "this server does not learn; start it with --learn"
IN_OPENAPI = "/openapi.json lists the routes"
_FILES = {"/": ("index.html", "text/html"), "/page.js": ("page.js", "text/javascript")}
_FILES["/page.css"] = "page.css", "text/css"
_POLICY = "default-src 'self'; img-src 'self' blob: data:; base-uri 'none'; frame-ancestors 'none'"
PAGE_HEADERS = {"content-security-policy": _POLICY, "x-content-type-options": "nosniff"}
PAGE_HEADERS["cache-control"] = "no-cache"
_PICTURE_HEADERS = PAGE_HEADERS | {"content-security-policy": "default-src 'none'; style-src 'unsafe-inline'"}


def site_of(service: Service, access: Access, batches: anyio.CapacityLimiter) -> Site:
    traffic = Traffic()
    learning = service if isinstance(service, LearningService) else None

    async def predict(scope: Scope, headers: Headers, receive: Receive) -> bytes:
        query = read_query(scope["query_string"]) if scope["query_string"] else NO_QUERY
        if query.keys:
            if learning is None:
                raise Refusal(400, f"key is for learning, and {_NOT_LEARNING}")
            access.check_learning(headers)
        document = parse_json(body := await read_body(headers, receive))
        served, is_array = service.served, type(document) is list
        if is_array:
            _check_size(as_list(document), served, query.n_reasons)
        arguments = document if is_array else [document], is_array, query.n_reasons
        try:
            if learning is not None and query.keys:
                answers = await learning.take_events(query.keys, *arguments)
            elif (row := served.reader.plain(document)) is not None:
                answers = [served.answer_record(document, row, query.n_reasons)]
            else:
                answers = await anyio.to_thread.run_sync(served.answer_many, *arguments, limiter=batches)
        except Refusal as refusal:
            service.rejected += refusal.status == 422 and not query.is_trial
            raise
        if not query.is_trial:
            service.watch(answers, len(body))
        return to_json([message for _, _, message in answers] if is_array else answers[0][2])

    async def label(scope: Scope, headers: Headers, receive: Receive) -> bytes:
        if learning is None:
            raise Refusal(404, _NOT_LEARNING)
        access.check_learning(headers)
        if scope["query_string"]:
            raise Refusal(400, "/label takes no parameters; the key goes in the body")
        document = parse_json(await read_body(headers, receive))
        try:
            outcomes = await learning.take_labels(as_list(document), type(document) is list)
        except Refusal as refusal:
            service.rejected += refusal.status == 422
            raise
        return to_json(outcomes if type(document) is list else outcomes[0])

    async def health(_: Request) -> Response:
        state = {"status": "ok", "model_rows": service.model.n_rows}
        if service.runner.failure is None:
            return json_response(state)
        return json_response(state | {"status": "failing", "error": service.runner.failure}, 503)

    async def metrics(_: Request) -> Response:
        return await metrics_of([(service, traffic)])

    def description(_: Request) -> Response:
        learns = learning is not None
        return json_response(openapi(service.served, learns=learns, needs_token=access.needs_token))

    def drawing(is_overview: bool) -> Callable[[Request], Response]:
        pictures = {is_narrow: Picture(is_overview, is_narrow) for is_narrow in (False, True)}

        def send(request: Request) -> Response:
            svg = pictures["narrow" in request.query_params].svg(*service.served_since())
            return Response(svg, 200, _PICTURE_HEADERS, "image/svg+xml")

        return send

    routes = [
        Route("/health", health),
        Route("/metrics", metrics),
        Route("/status", lambda _: json_response(service.figures())),
        Route("/model", lambda _: json_response(describing.facts(service.served))),
        Route("/openapi.json", description),
        Route("/network.svg", drawing(is_overview=False)),
        Route("/overview.svg", drawing(is_overview=True)),
        *map(file_route, _FILES),
    ]
    return Site({"/predict": predict, "/label": label}, starlette(routes, IN_OPENAPI), traffic)


def _check_size(records: list[Any], served: Served, n_reasons: int) -> None:
    width = len(served.summary.classes) + min(n_reasons, len(served.summary.features))
    if len(records) * width > MAX_ANSWER_VALUES:
        most = MAX_ANSWER_VALUES // width
        raise Refusal(413, f"with so many classes and reasons, the limit is {most:,} rows at a time")


async def metrics_of(models: Sequence[tuple[Service, Traffic]]) -> Response:
    metrics = {}
    for service, traffic in models:
        figures = await anyio.to_thread.run_sync(service.figures)
        metrics[service.name] = [*prometheus.families(figures), *traffic.families()]
    families = prometheus.by_model(metrics) if len(models) > 1 else metrics.popitem()[1]
    text = await anyio.to_thread.run_sync(generate_latest, SimpleNamespace(collect=lambda: families))
    return Response(text, media_type="text/plain; version=0.0.4")


@cache
def page_file(name: str) -> bytes:
    return (files(__package__) / "page" / name).read_bytes()


def file_route(path: str) -> Route:
    name, media_type = _FILES[path]
    return Route(path, Response(page_file(name), 200, PAGE_HEADERS, media_type), methods=["GET"])


def starlette(routes: Sequence[BaseRoute], hint: str) -> Starlette:
    """`hint` is for a client that asks for any other path."""

    async def no_route(request: Request, error: HTTPException) -> Response:
        path, headers = shown(request.scope["path"]), dict(error.headers or {})
        if error.status_code == 405:
            reason = f"{path} takes {headers['Allow']}, not {request.method}"
            return json_response({"error": reason}, 405, headers)
        return json_response({"error": f"there is no {path}; {hint}"}, error.status_code)

    handlers: Any = {HTTPException: no_route, Exception: lambda *_: refused(FAILED)}
    app = Starlette(routes=routes, exception_handlers=handlers)
    app.router.redirect_slashes = False
    return app
