"""The server's routes: each model's under /models/NAME, and those of the whole."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape
from urllib.parse import quote

import anyio
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from streambnc.values.faults import listed, shown
from streambnc.values.names import suggestion
from streambnc_connectors.serving import routes
from streambnc_connectors.serving.access import Access
from streambnc_connectors.serving.messages import json_response
from streambnc_connectors.serving.middleware import Middleware, Site
from streambnc_connectors.serving.service import Service
from streambnc_connectors.serving.traffic import Traffic


def build_app(services: Sequence[Service], access: Access) -> ASGIApp:
    """A model that is served alone has its routes at the root too."""
    # More threads would only share the interpreter, each with a batch in memory.
    batches = anyio.CapacityLimiter(2)
    sites = {service.name: routes.site_of(service, access, batches) for service in services}

    def listing(_: Request) -> Response:
        return json_response([service.identity() for service in services])

    def health(_: Request) -> Response:
        failures = [f"{each.name}: {each.runner.failure}" for each in services if each.runner.failure]
        if failures:
            return json_response({"status": "failing", "error": "; ".join(failures)}, 503)
        return json_response({"status": "ok"})

    async def metrics(_: Request) -> Response:
        return await routes.metrics_of([(each, sites[each.name].traffic) for each in services])

    def page(_: Request) -> Response:
        rows = "".join(map(_table_row, services))
        text = routes.page_file("models.html").decode().replace("<!-- models -->", rows)
        return Response(text, headers=routes.PAGE_HEADERS, media_type="text/html")

    def no_model(request: Request) -> Response:
        name = request.path_params["rest"].partition("/")[0]
        if name in sites:  # its page's links are relative
            return Response(status_code=307, headers={"location": f"./{quote(name)}/"})
        hint = suggestion(name, sites, "/models lists them")
        return json_response({"error": f"there is no model {shown(name)}{hint}"}, 404)

    shared = [Route("/models", listing), Route("/models/{rest:path}", no_model, methods=["GET", "POST"])]
    if len(services) == 1:
        (root,) = sites.values()
        root = root._replace(others=routes.starlette([*root.others.routes, *shared], routes.IN_OPENAPI))
    else:
        shared += [Route("/", page), Route("/health", health), Route("/metrics", metrics)]
        hint = f"put /models/NAME before it, where NAME is one of {listed(list(sites))}"
        root = Site({}, routes.starlette([*shared, routes.file_route("/page.css")], hint), Traffic())
    return Middleware(root, sites, access)


def _table_row(service: Service) -> str:
    facts = service.identity()
    link = f'<a href="models/{quote(service.name)}/">{escape(service.name)}</a>'
    cells = (
        facts["model_version"],
        (facts["model_time"] or "")[:16].replace("T", " "),
        f"{facts['model_rows']:,}",
    )
    return f"<tr><th>{link}</th>{''.join(f'<td>{cell or chr(0x2013)}</td>' for cell in cells)}</tr>"
