"""The routes."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from importlib.resources import files
from types import SimpleNamespace
from typing import Any

import anyio.to_thread
from prometheus_client.exposition import generate_latest
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope

from streambnc.values.faults import shown
from streambnc_connectors.monitoring import prometheus
from streambnc_connectors.serving import describing
from streambnc_connectors.serving.access import Access, Headers
from streambnc_connectors.serving.errors import Refusal
from streambnc_connectors.serving.learning import LearningService
from streambnc_connectors.serving.messages import (
    MAX_ANSWER_VALUES,
    NO_QUERY,
    Query,
    as_list,
    json_response,
    read_json,
    read_query,
    to_json,
)
from streambnc_connectors.serving.middleware import FAILED, Middleware, refused
from streambnc_connectors.serving.openapi import openapi
from streambnc_connectors.serving.pictures import Picture
from streambnc_connectors.serving.service import Service
from streambnc_connectors.serving.traffic import Traffic

_NOT_LEARNING = "this server does not learn; start it with --learn"
_FILES = {"/": ("index.html", "text/html"), "/page.js": ("page.js", "text/javascript")}
_FILES["/page.css"] = "page.css", "text/css"
_POLICY = "default-src 'self'; img-src 'self' blob: data:; base-uri 'none'; frame-ancestors 'none'"
_PAGE_HEADERS = {"content-security-policy": _POLICY, "x-content-type-options": "nosniff"}
_PAGE_HEADERS["cache-control"] = "no-cache"
_PICTURE_HEADERS = _PAGE_HEADERS | {
    "content-security-policy": "default-src 'none'; style-src 'unsafe-inline'"
}


def build_app(service: Service, access: Access, name: str) -> ASGIApp:
    """`name` is the model's, for people to read."""
    traffic = Traffic()
    learning = service if isinstance(service, LearningService) else None
    # More threads would only share the interpreter, each with a batch in memory.
    batches = anyio.CapacityLimiter(2)

    async def predict(scope: Scope, headers: Headers, receive: Receive) -> bytes:
        query = read_query(scope["query_string"]) if scope["query_string"] else NO_QUERY
        if query.keys:
            if learning is None:
                raise Refusal(400, f"key is for learning, and {_NOT_LEARNING}")
            access.check_learning(headers)
        document, served = await read_json(headers, receive), service.served
        if query.keys or (row := served.reader.plain(document)) is None:
            return await predict_many(as_list(document), type(document) is list, query)
        try:
            _, probabilities, message = served.answer_record(document, row, query.n_reasons)
        except Refusal:
            service.rejected += not query.is_trial
            raise
        if not query.is_trial:
            service.monitor.add_row(row, message["prediction"], probabilities)
        return to_json(message)

    async def predict_many(records: list[Any], is_array: bool, query: Query) -> bytes:
        served = service.served
        width = len(served.summary.classes) + min(query.n_reasons, len(served.summary.features))
        if len(records) * width > MAX_ANSWER_VALUES:
            most = MAX_ANSWER_VALUES // width
            raise Refusal(413, f"with so many classes and reasons, the limit is {most:,} rows at a time")
        arguments = records, is_array, query.n_reasons
        try:
            if learning is not None and query.keys:
                answers = await learning.take_events(query.keys, *arguments)
            else:
                answers = await anyio.to_thread.run_sync(served.answer_many, *arguments, limiter=batches)
        except Refusal as refusal:
            service.rejected += refusal.status == 422 and not query.is_trial
            raise
        if not query.is_trial:
            service.watch(answers)
        messages = [message for _, _, message in answers]
        return to_json(messages if is_array else messages[0])

    async def label(scope: Scope, headers: Headers, receive: Receive) -> bytes:
        if learning is None:
            raise Refusal(404, _NOT_LEARNING)
        access.check_learning(headers)
        if scope["query_string"]:
            raise Refusal(400, "/label takes no parameters; the key goes in the body")
        document = await read_json(headers, receive)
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
        figures = await anyio.to_thread.run_sync(service.figures)
        families = [*prometheus.families(figures), *traffic.families()]
        text = generate_latest(SimpleNamespace(collect=lambda: families))
        return Response(text, media_type="text/plain; version=0.0.4")

    def status(_: Request) -> Response:
        return json_response(service.figures())

    def model(_: Request) -> Response:
        return json_response(describing.facts(service.served, name))

    def description(_: Request) -> Response:
        learns = learning is not None
        return json_response(openapi(service.served, name, learns=learns, needs_token=access.needs_token))

    def drawing(picture: Picture) -> Callable[[Request], Response]:
        return lambda _: Response(picture.svg(service.served), 200, _PICTURE_HEADERS, "image/svg+xml")

    routes = [
        Route("/health", health),
        Route("/metrics", metrics),
        Route("/status", status),
        Route("/model", model),
        Route("/openapi.json", description),
        Route("/network.svg", drawing(Picture(is_overview=False))),
        Route("/overview.svg", drawing(Picture(is_overview=True))),
        *(Route(path, _file(*what)) for path, what in _FILES.items()),
    ]
    handlers: Any = {HTTPException: _no_route, Exception: lambda *_: refused(FAILED)}
    app = Starlette(routes=routes, exception_handlers=handlers)
    app.router.redirect_slashes = False
    return Middleware({"/predict": predict, "/label": label}, app, access, traffic)


def _file(name: str, media_type: str) -> Callable[[Request], Awaitable[Response]]:
    content = (files(__package__) / "page" / name).read_bytes()

    async def send(_: Request) -> Response:
        return Response(content, headers=_PAGE_HEADERS, media_type=media_type)

    return send


async def _no_route(request: Request, error: HTTPException) -> Response:
    path, headers = shown(request.scope["path"]), dict(error.headers or {})
    if error.status_code == 405:
        return json_response(
            {"error": f"{path} takes {headers['Allow']}, not {request.method}"}, 405, headers
        )
    return json_response({"error": f"there is no {path}; /openapi.json lists the routes"}, error.status_code)
