"""What every request passes first."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from time import perf_counter
from typing import NamedTuple

from starlette.applications import Starlette
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from streambnc_connectors.serving.access import Access, Headers
from streambnc_connectors.serving.errors import Refusal
from streambnc_connectors.serving.messages import json_response
from streambnc_connectors.serving.traffic import Traffic

# From a posted request to JSON.
Posted = Callable[[Scope, Headers, Receive], Awaitable[bytes]]

FAILED = Refusal(500, "the server failed; its log has the cause")
_JSON = (b"content-type", b"application/json")
_HEADERS = {401: {"www-authenticate": "Bearer"}, 405: {"allow": "POST"}, 503: {"retry-after": "1"}}


class Site(NamedTuple):
    """The routes under one prefix."""

    posted: dict[str, Posted]
    others: Starlette
    traffic: Traffic


class Middleware:
    """Checks access, and answers the `posted` routes itself: Starlette's layers cost as much as a row."""

    def __init__(self, root: Site, models: dict[str, Site], access: Access) -> None:
        self._root, self._models, self._access = root, models, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began, status, site = perf_counter(), 200, self._root
        path, method, headers = scope["path"], scope["method"], dict(scope["headers"])
        if path.startswith("/models/"):
            name, slash, rest = path.removeprefix("/models/").partition("/")
            if slash and name in self._models:
                site, path = self._models[name], slash + rest
        answer = site.posted.get(path)
        try:
            self._access.check(headers, method)
            if answer is None:
                return await site.others({**scope, "path": path}, receive, send)
            if method != "POST":
                raise Refusal(405, f"{path} takes POST, not {method}")
            body = await answer(scope, headers, receive)
        except Refusal as refusal:
            status = refusal.status
            return await refused(refusal)(scope, receive, send)
        except Exception:
            if answer is not None:
                status = FAILED.status
                await refused(FAILED)(scope, receive, send)
            raise
        finally:
            if answer is not None:
                site.traffic.count(path, status, perf_counter() - began)
        sent = [_JSON, (b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": 200, "headers": sent})
        await send({"type": "http.response.body", "body": body})


def refused(refusal: Refusal) -> Response:
    return json_response({"error": str(refusal)}, refusal.status, _HEADERS.get(refusal.status))
