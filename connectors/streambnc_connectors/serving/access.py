"""Who may ask what."""

from __future__ import annotations

import hmac
import ipaddress
from collections.abc import Iterable, Mapping
from urllib.parse import urlsplit

from streambnc.values.faults import shown
from streambnc_connectors.errors import RunError
from streambnc_connectors.serving.errors import Refusal

Headers = Mapping[bytes, bytes]

TOKEN_VARIABLE = "STREAMBNC_TOKEN"
_SHORTEST_TOKEN = 16


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


class Access:
    """The rules for a server that listens on `host`. `names` are those by which a proxy's clients call it."""

    def __init__(self, host: str, names: Iterable[str] = (), token: str | None = None, learns: bool = False):
        self._names = {name.lower() for name in names}
        if learns and token is None and (self._names or not is_loopback(host)):
            raise RunError(
                f"beyond loopback, --learn needs a token: set {TOKEN_VARIABLE}, or pass --token-file FILE"
            )
        if token is not None and (
            len(token) < _SHORTEST_TOKEN or not (token.isascii() and token.isprintable())
        ):
            raise RunError(f"the token must be one line of at least {_SHORTEST_TOKEN} ASCII characters")
        self.needs_token = learns and token is not None
        self._token = (token or "").encode()
        self._checks_host = bool(self._names) or is_loopback(host)
        self._last_host: bytes | None = None

    def check(self, headers: Headers, method: str) -> None:
        """Refuse what a page on another site makes a browser send."""
        host = headers.get(b"host")
        if host != self._last_host and host is not None and self._checks_host:
            # Another site can point its own name at this address, and then passes for the same origin.
            name = _host_name(b"//" + host)
            if not is_loopback(name) and name not in self._names:
                raise Refusal(403, f"this server does not go by the name {shown(name)}; see --allow-host")
            self._last_host = host
        if method == "POST" and (origin := headers.get(b"origin")) is not None:
            is_own = origin.partition(b"://")[2] == host or headers.get(b"sec-fetch-site") == b"same-origin"
            if not is_own:
                raise Refusal(403, f"a page from {shown(origin.decode('latin-1'))} may not post here")

    def check_learning(self, headers: Headers) -> None:
        if self.needs_token:
            scheme, _, token = headers.get(b"authorization", b"").partition(b" ")
            if scheme.lower() != b"bearer" or not hmac.compare_digest(token.strip(), self._token):
                raise Refusal(401, "learning needs the server's token, as Authorization: Bearer TOKEN")
        # No form can send this type, and a script on another site must ask first.
        if headers.get(b"content-type", b"").partition(b";")[0].strip().lower() != b"application/json":
            raise Refusal(415, "what is to be learned needs the header Content-Type: application/json")


def _host_name(url: bytes) -> str:
    try:
        return urlsplit(url.decode("latin-1")).hostname or ""
    except ValueError:
        return ""
