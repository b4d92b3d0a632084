"""A real server in a process of its own, a client for it, and payments to ask it about."""

import http.client
import json
import random
import re
import shlex
from contextlib import closing
from dataclasses import dataclass

import pyarrow as pa
from prometheus_client.parser import text_string_to_metric_families

from tests.connectors.processes import PATIENCE, Command


def payments(n_rows, seed=0):
    """About one in twelve is a fraud, mostly large ones and those by a new card on the web."""
    draw, rows = random.Random(seed), []
    for _ in range(n_rows):
        row = {
            "amount": round(draw.lognormvariate(3.5, 1.1), 2),
            "country": draw.choice(["DE", "DE", "FR", "US", "US", "BR"]),
            "channel": draw.choice(["web", "app", "shop"]),
            "new_card": draw.random() < 0.15,
        }
        rows.append(row | {"state": "fraud" if draw.random() < chance_of_fraud(row) else "honest"})
    return rows


def chance_of_fraud(row):
    odds = 0.015 * (40 if row["amount"] > 150 else 1)
    odds *= 60 if row["new_card"] and row["channel"] == "web" else 1
    return odds / (1 + odds)


def features(row):
    return {name: value for name, value in row.items() if name != "state"}


def taught(model, rows):
    table = pa.Table.from_pylist(rows)
    model.learn_many(table.drop_columns("state"), table["state"])
    return model


def samples(text):
    """Prometheus's text, by name and label values."""
    families = text_string_to_metric_families(text)
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def json(self):
        assert self.status == 200, self.body
        return json.loads(self.body)

    @property
    def refusal(self):
        return self.status, json.loads(self.body)["error"]


class Server:
    def __init__(self, command):
        self.command = command
        self.port = int(command.wait_for(lambda: re.search(r"http://127.0.0.1:(\d+)\n", command.output))[1])
        self.url = f"http://127.0.0.1:{self.port}"

    @classmethod
    def of(cls, model_path, flags=""):
        arguments = ["serve", str(model_path), "--port", "0", *shlex.split(flags)]
        return cls(Command(arguments, model_path.with_suffix(".log"), None))

    def connect(self):
        return closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE))

    def ask(self, method, path, body=None, **headers):
        with self.connect() as connection:
            connection.request(method, path, body, {k.replace("_", "-"): v for k, v in headers.items()})
            reply = connection.getresponse()
            return Reply(reply.status, reply.headers, reply.read())

    def get(self, path, **headers):
        return self.ask("GET", path, **headers)

    def post(self, path, document, **headers):
        body = document if isinstance(document, bytes) else json.dumps(document)
        return self.ask("POST", path, body, **{"content_type": "application/json"} | headers)

    def status_when(self, condition):
        return self.command.wait_for(lambda: condition(status := self.get("/status").json) and status)

    def metrics(self):
        return samples(self.get("/metrics").body.decode())
