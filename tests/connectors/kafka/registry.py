"""A schema registry on loopback: as much of Confluent's REST interface as serializers and readers use."""

import base64
import json
import re
import ssl
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.serialization import MessageField, SerializationContext


class Registry(ThreadingHTTPServer):
    """While `trouble` is an HTTP status it answers with that, and while it is "silence" it hangs up."""

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.schemas, self.requests, self.trouble, self.login = [], [], None, None
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self._client_config = {"url": self.url}
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(tls.both)
            self.socket = context.wrap_socket(self.socket, server_side=True)
            self._client_config["ssl.ca.location"] = str(tls.certificate)
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def client(self):
        return SchemaRegistryClient(self._client_config)

    def require(self, user_info):
        self.login = "Basic " + base64.b64encode(user_info.encode()).decode()

    def register(self, subject, schema):
        schema = {"subject": subject, "schema": schema["schema"], "references": schema.get("references")} | (
            {"schemaType": kind} if (kind := schema.get("schemaType", "AVRO")) != "AVRO" else {}
        )
        if not (known := [each for each in self.schemas if schema.items() <= each.items()]):
            version = 1 + sum(each["subject"] == subject for each in self.schemas)
            known = [schema | {"id": len(self.schemas) + 1, "guid": str(uuid.uuid4()), "version": version}]
            self.schemas += known
        return known[0]

    def find(self, path, subject=None):
        """Ids are numbered within a context, and the one that has the subject goes first."""
        if versions := [s["version"] for s in self.schemas if path == f"/subjects/{s['subject']}/versions"]:
            return versions
        for each in sorted(self.schemas, key=lambda each: each["subject"].rpartition(":")[2] != subject):
            by_version = f"/subjects/{each['subject']}/versions/{each['version']}"
            if path in (f"/schemas/ids/{each['id']}", f"/schemas/guids/{each['guid']}", by_version):
                return each
        return None


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        schema = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        subject = unquote(re.match(r"/subjects/([^/?]+)", self.path)[1])
        self.answer(200, self.server.register(subject, schema))

    def do_GET(self):
        registry, url = self.server, urlsplit(self.path)
        registry.requests.append(url.path)
        if registry.trouble == "silence":
            return
        if registry.trouble:
            self.answer(registry.trouble, {})
        elif registry.login and self.headers["Authorization"] != registry.login:
            self.answer(401, {"error_code": 401, "message": "Unauthorized"})
        elif (schema := registry.find(unquote(url.path), *parse_qs(url.query).get("subject", ()))) is None:
            is_known = url.path.startswith(("/schemas/", "/subjects/"))
            self.answer(404, {"error_code": 40403 if is_known else 404, "message": "Not found"})
        elif isinstance(schema, list):
            self.answer(200, schema)
        elif schema.get("schemaType") == "PROTOBUF" and parse_qs(url.query).get("format") != ["serialized"]:
            self.answer(200, schema | {"schema": 'syntax = "proto3";'})
        else:
            self.answer(200, schema)

    def answer(self, status, content):
        body = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


def serialized(serializer, values, headers=None, topic="test"):
    """Messages from one of Confluent's serializers. Each one's headers are added to `headers`, if given."""
    messages = []
    for value in values:
        context = SerializationContext(topic, MessageField.VALUE, [])
        messages.append(serializer(value, context))
        if headers is not None:
            headers.append(context.headers)
    return messages
