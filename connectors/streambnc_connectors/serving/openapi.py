"""The routes in OpenAPI 3.1, with the columns and classes of the model at hand."""

from __future__ import annotations

from importlib.metadata import version
from typing import Any

from streambnc_connectors.serving.answers import Served
from streambnc_connectors.serving.describing import columns
from streambnc_connectors.serving.messages import MAX_BODY_BYTES, MAX_REASONS, MAX_ROWS

_TYPES = {"number": ["number"], "boolean": ["boolean"], "time": ["string", "number"]}
_LABEL = {"type": ["string", "number", "boolean"]}
_REFUSALS = {
    "400": "The body is not JSON, or a parameter is wrong",
    "403": "The request came from a page on another site",
    "413": f"The body is over {MAX_BODY_BYTES >> 20} MiB, or has more than {MAX_ROWS:,} items",
    "415": "The body is compressed, or is to be learned and is not application/json",
    "422": "An item cannot be read. None of the others was taken",
}


def openapi(served: Served, *, learns: bool, needs_token: bool) -> dict[str, Any]:
    refusals = _REFUSALS | ({"401": "Learning needs the token"} if needs_token else {})
    refusals |= {"503": "Nothing could be stored; send it again later"} if learns else {}
    errors = {status: _json(meaning, _ref("Error")) for status, meaning in refusals.items()}
    parameters = [
        _query("explain", "Give so many reasons", {"type": "integer", "minimum": 0, "maximum": MAX_REASONS}),
        _query("trial", "Leave the rows out of the monitoring", {"type": "boolean"}),
    ]
    predict = {
        "operationId": "predict",
        "summary": "Predict a row, or an array of rows",
        "parameters": parameters,
        "requestBody": {"required": True, **_json("An absent key is a missing value", _one_or_many("Row"))},
        "responses": {"200": _json("An answer for each row", _one_or_many("Prediction")), **errors},
    }
    paths: dict[str, Any] = {
        "/predict": {"post": predict},
        "/model": _get("model", "The model's classes, columns and features"),
        "/status": _get("status", "The monitoring's figures"),
        "/health": _get("health", "Whether the server is warm and sound"),
        "/metrics": _get("metrics", "The figures for Prometheus", "text/plain"),
        "/network.svg": _get("network", "A picture of the network", "image/svg+xml"),
        "/overview.svg": _get("overview", "A picture of what carries the decisions", "image/svg+xml"),
    }
    paths["/health"]["get"]["responses"]["503"] = _json("It is failing", _ref("Error"))
    components: dict[str, Any] = {"schemas": _schemas(served)}
    if learns:
        keys = {"type": "array", "items": {"type": "string"}}
        parameters.append(_query("key", "Keep the row until its label comes. One for each row", keys))
        label: dict[str, Any] = {
            "operationId": "label",
            "summary": "Give the label of an event, or an array of labels",
            "requestBody": {"required": True, **_json("The keys of /predict", _one_or_many("Label"))},
            "responses": {"200": _json("The labels are on disk", {"type": "object"}), **errors},
        }
        paths["/label"] = {"post": label}
        if needs_token:
            components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
            label["security"], predict["security"] = [{"token": []}], [{}, {"token": []}]
    info = {"title": f"streambnc: {served.stamp.file}", "version": version("streambnc")}
    return {
        "openapi": "3.1.0",
        "info": info,
        "servers": [{"url": "."}],
        "paths": paths,
        "components": components,
    }


def _schemas(served: Served) -> dict[str, Any]:
    row = {
        column["name"]: {"type": [*_TYPES.get(column["type"], ["string"]), "null"]}
        | ({"examples": column["examples"][:3]} if column["examples"] else {})
        for column in columns(served)
    }
    reason = _object(feature={"type": "string"}, value={}, log_odds={"type": "number"})
    prediction = _object(
        prediction={"type": [*_LABEL["type"], "null"]},
        probabilities={"type": "object", "additionalProperties": {"type": "number"}},
        model_rows={"type": "integer"},
        model={"type": "string"},
        model_version={"type": ["string", "null"]},
        model_time={"type": ["string", "null"], "format": "date-time"},
    )
    prediction["properties"] = prediction["properties"] | {
        "unknown_keys": {"type": "array", "items": {"type": "string"}},
        "against": prediction["properties"]["prediction"],
        "reasons": {"type": "array", "items": reason},
    }
    return {
        "Row": {"type": "object", "properties": row},
        "Prediction": prediction,
        "Label": _object(key={"type": ["string", "integer"]}, label=_LABEL),
        "Error": _object(error={"type": "string"}),
    }


def _object(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties)}


def _ref(name: str) -> dict[str, Any]:
    return {"$ref": f"#/components/schemas/{name}"}


def _one_or_many(name: str) -> dict[str, Any]:
    return {"oneOf": [_ref(name), {"type": "array", "items": _ref(name), "maxItems": MAX_ROWS}]}


def _json(meaning: str, schema: dict[str, Any]) -> dict[str, Any]:
    return {"description": meaning, "content": {"application/json": {"schema": schema}}}


def _query(name: str, meaning: str, schema: dict[str, Any]) -> dict[str, Any]:
    return {"name": name, "in": "query", "description": meaning, "schema": schema}


def _get(name: str, meaning: str, media_type: str = "application/json") -> dict[str, Any]:
    responses = {"200": {"description": meaning, "content": {media_type: {}}}}
    return {"get": {"operationId": name, "summary": meaning, "responses": responses}}
