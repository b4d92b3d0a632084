"""Reading requests and writing answers."""

from __future__ import annotations

import re
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

import orjson
from starlette.responses import Response
from starlette.types import Receive

from streambnc.values.faults import shown
from streambnc.values.records import has_huge_number
from streambnc_connectors.files.jsonl import decode_line
from streambnc_connectors.serving.access import Headers
from streambnc_connectors.serving.errors import Refusal

MAX_BODY_BYTES = 4 << 20
MAX_ROWS = 10_000
# Rows times classes and reasons: a short body must not ask for a huge answer.
MAX_ANSWER_VALUES = 1_000_000
MAX_REASONS = 1000

_ONE_PLAIN_KEY = re.compile(rb"key=([-\w.:]+)")  # the usual query, for which `parse_qsl` is slow
_TOO_LONG = f"the body is longer than {MAX_BODY_BYTES >> 20} MiB, the limit; send fewer rows at a time"


class Query(NamedTuple):
    n_reasons: int = 0
    keys: tuple[str, ...] = ()
    is_trial: bool = False


NO_QUERY = Query()


def read_query(text: bytes) -> Query:
    if plain := _ONE_PLAIN_KEY.fullmatch(text):
        return Query(0, (plain[1].decode(),))
    n_reasons, keys, is_trial = 0, [], False
    try:
        pairs = parse_qsl(text.decode(), keep_blank_values=True, errors="strict")
    except ValueError:
        raise Refusal(400, "the query is not UTF-8") from None
    for name, value in pairs:
        if name == "key":
            keys.append(value)
        elif name == "explain":
            if not (value.isdecimal() and len(value) < 5 and (n_reasons := int(value)) <= MAX_REASONS):
                raise Refusal(
                    400, f"explain takes a number of reasons up to {MAX_REASONS:,}, not {shown(value)}"
                )
        elif name == "trial":
            if value not in ("true", "false"):
                raise Refusal(400, f"trial takes true or false, not {shown(value)}")
            is_trial = value == "true"
        else:
            raise Refusal(400, f"there is no parameter {shown(name)}; there are explain, key and trial")
    if keys and is_trial:
        raise Refusal(400, "a trial is not kept, so it takes no key")
    return Query(n_reasons, tuple(keys), is_trial)


async def read_body(headers: Headers, receive: Receive) -> bytes:
    if int(headers.get(b"content-length", 0)) > MAX_BODY_BYTES:
        raise Refusal(413, _TOO_LONG)
    if headers.get(b"content-encoding", b"identity") != b"identity":
        raise Refusal(415, "compressed bodies are not read; send plain JSON")
    message = await receive()
    body = message.get("body", b"")
    if message.get("more_body"):
        body = bytearray(body)
        while message.get("more_body") and len(body) <= MAX_BODY_BYTES:
            message = await receive()
            body += message.get("body", b"")
    if len(body) > MAX_BODY_BYTES:
        raise Refusal(413, _TOO_LONG)
    if message["type"] != "http.request":
        raise Refusal(400, "the client left before the body's end")
    return body


def parse_json(body: bytes) -> Any:
    try:
        if not has_huge_number(body):
            return orjson.loads(body)
    except orjson.JSONDecodeError:
        if not body.strip():
            raise Refusal(400, "the body is empty; send a JSON object, or an array of them") from None
    try:
        return decode_line(body.decode())
    except UnicodeDecodeError:
        raise Refusal(400, "the body is not UTF-8") from None
    except ValueError as error:
        raise Refusal(400, f"the body cannot be read: {error}") from None


def as_list(document: Any) -> list[Any]:
    records = document if type(document) is list else [document]
    if len(records) > MAX_ROWS:
        raise Refusal(413, f"the array has {len(records):,} items, and the limit is {MAX_ROWS:,}")
    return records


def to_json(document: Any) -> bytes:
    try:
        return orjson.dumps(document, default=str)
    except TypeError:
        return orjson.dumps(_printable(document), default=str)


def _printable(value: Any) -> Any:
    """JSON can spell half a surrogate pair, and Python any integer. orjson writes neither."""
    if isinstance(value, dict):
        return {_printable(str(key)): _printable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_printable(item) for item in value]
    if isinstance(value, int) and abs(value) >= 2**63:
        return str(value)
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value


def json_response(document: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    return Response(to_json(document), status, headers, "application/json")
