"""`streambnc serve` with the default model on Adult: its rate beside an empty route, its latency and memory.

python benchmarks/serving.py [--minutes 10] [--quick]

The rate is taken with the server kept busy. Then three servers get a steady load side by side: one at rest,
one whose model file is replaced every two seconds, and one that learns. Memory is read from Linux's /proc.
"""

from __future__ import annotations

import argparse
import asyncio
import itertools
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import orjson
import uvloop
from common import load, print_table

import streambnc as sb

CONNECTIONS = 16
PREDICTIONS_A_SECOND, EVENTS_A_SECOND = 200, 50
LABELS_LATE = 500  # events


def serve_with_an_empty_route(arguments: list[str]) -> None:
    """The real command. A bare Starlette app answers /empty, in the same process and the same uvicorn."""
    from starlette.applications import Starlette
    from starlette.responses import Response
    from starlette.routing import Route

    from streambnc.cli.main import run
    from streambnc_connectors.serving import server

    async def empty(_: Any) -> Response:
        return Response()

    bare, run_server = Starlette(routes=[Route("/empty", empty, methods=["POST"])]), server.run

    def run_both(app: Any, *rest: Any) -> None:
        async def either(scope: Any, receive: Any, send: Any) -> None:
            await (bare if scope["path"] == "/empty" else app)(scope, receive, send)

        run_server(either, *rest)

    server.run = run_both
    sys.exit(run(["serve", *arguments, "--port", "0"]))


class Server:
    def __init__(self, process: subprocess.Popen[str]) -> None:
        self._pid = process.pid
        self.port = next(int(m[1]) for line in process.stderr if (m := re.search(r"http://.*:(\d+)", line)))

    def cpu_seconds(self) -> float:
        fields = Path(f"/proc/{self._pid}/stat").read_text().rpartition(")")[2].split()
        return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")

    def mib(self) -> float:
        return (
            int(Path(f"/proc/{self._pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20
        )


@contextmanager
def serving(*arguments: object) -> Iterator[Server]:
    command = [sys.executable, __file__, "serve", *map(str, arguments)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, start_new_session=True) as process:
        try:
            yield Server(process)
        finally:
            process.terminate()
            process.communicate()


def request(path: str, document: Any = None) -> bytes:
    method, body = ("GET", b"") if document is None else ("POST", orjson.dumps(document))
    head = f"{method} {path} HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
    return f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body


async def ask(connection: tuple[asyncio.StreamReader, asyncio.StreamWriter], message: bytes) -> bytes:
    """Anything but a 200 ends the benchmark."""
    reader, writer = connection
    writer.write(message)
    head = await reader.readuntil(b"\r\n\r\n")
    body = await reader.readexactly(int(head.partition(b"content-length: ")[2].partition(b"\r")[0]))
    if not head.startswith(b"HTTP/1.1 200"):
        raise RuntimeError(f"a request failed: {head + body!r}")
    return body


async def drive(server: Server, messages: Iterator[bytes], n: int, rate: float | None = None) -> list[float]:
    """Each request's seconds. At a rate they count from when it was due, so a stall shows in full."""
    connections = [await asyncio.open_connection("127.0.0.1", server.port) for _ in range(CONNECTIONS)]
    seconds: list[float] = []
    began, numbers = time.perf_counter(), iter(range(n))

    async def client(connection: Any) -> None:
        for number in numbers:
            due = began + number / rate if rate else time.perf_counter()
            if (wait := due - time.perf_counter()) > 0:
                await asyncio.sleep(wait)
                due = time.perf_counter()  # the client's own timer is no fault of the server's
            await ask(connection, next(messages))
            seconds.append(time.perf_counter() - due)
        connection[1].close()

    await asyncio.gather(*map(client, connections))
    return seconds


async def rates(server: Server, rows: list[dict[str, Any]], n: int, rounds: int) -> None:
    """The routes take turns, so that a slow spell of the machine falls on all of them."""
    paths = ("/empty", "/predict", "/predict?explain=3")
    messages = {path: itertools.cycle([request(path, row) for row in rows]) for path in paths}
    cpu, wall = dict.fromkeys(paths, 0.0), dict.fromkeys(paths, 0.0)
    for path in paths * rounds:
        cpu_before, began = server.cpu_seconds(), time.perf_counter()
        await drive(server, messages[path], n)
        cpu[path] += server.cpu_seconds() - cpu_before
        wall[path] += time.perf_counter() - began
    print_table(
        [
            "Route",
            "Requests a CPU second",
            "Of the empty route's",
            "Requests a second",
            "Of the empty route's",
        ],
        (
            [
                path,
                *(
                    f
                    for t in (cpu, wall)
                    for f in (f"{n * rounds / t[path]:,.0f}", f"{t['/empty'] / t[path]:.0%}")
                ),
            ]
            for path in paths
        ),
    )


async def steady_load(
    servers: dict[str, Server], folder: Path, rows: list[dict[str, Any]], labels: list[str], seconds: float
) -> None:
    def plain(path: str) -> Iterator[bytes]:
        return (request(path, row) for row in itertools.cycle(rows))

    events = (request(f"/predict?key={key}", row) for key, row in enumerate(itertools.cycle(rows)))
    truths = (request("/label", {"key": key, "label": y}) for key, y in enumerate(itertools.cycle(labels)))
    await drive(servers["learning"], events, LABELS_LATE)
    loads = {
        ("at rest", "/empty"): (plain("/empty"), EVENTS_A_SECOND),
        **{(name, "/predict"): (plain("/predict"), PREDICTIONS_A_SECOND) for name in servers},
        ("learning", "/predict?key="): (events, EVENTS_A_SECOND),
        ("learning", "/label"): (truths, EVENTS_A_SECOND),
    }
    memory = []

    async def replace_the_model() -> None:
        for version in itertools.islice(itertools.cycle(("newer", "at rest")), int(seconds / 2)):
            os.replace(shutil.copy(folder / f"{version}.sbnc", folder / "next"), folder / "reloading.sbnc")
            await asyncio.sleep(2)

    async def watch() -> None:
        for step in range(1, 11):
            await asyncio.sleep(seconds / 10)
            line = [f"{step * seconds / 600:g}"]
            for server in servers.values():
                connection = await asyncio.open_connection("127.0.0.1", server.port)
                status = orjson.loads(await ask(connection, request("/status")))
                connection[1].close()
                line.append(f"{server.mib():.0f} ({status['model_bytes'] / 2**20:.0f})")
            memory.append(line)

    drives = [drive(servers[name], m, int(rate * seconds), rate) for (name, _), (m, rate) in loads.items()]
    *times, _, _ = await asyncio.gather(*drives, replace_the_model(), watch())
    print_table(
        ["Server", "Route", "Requests, none failed", "p50, ms", "p99, ms", "Longest, ms"],
        (
            [*names, f"{len(each):,}", *(f"{1000 * q:.2f}" for q in np.quantile(each, [0.5, 0.99, 1]))]
            for names, each in zip(loads, times, strict=True)
        ),
    )
    print_table(["Minute", *(f"{name}, MiB (the model's)" for name in servers)], memory)
    n_events, cpu_before = int(5 * seconds), servers["learning"].cpu_seconds()
    await drive(servers["learning"], events, n_events)
    used = max(servers["learning"].cpu_seconds() - cpu_before, 0.01)
    print(f"Kept busy, the learning server stores {n_events / used:,.0f} single events a CPU second.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=10, help="of steady load; 0 takes only the rates")
    parser.add_argument("--quick", action="store_true")
    flags = parser.parse_args()
    X, y = load("uci", "adult")
    n_learned, n_requests, rounds = (500, 3000, 1) if flags.quick else (30_000, 5000, 8)
    seconds = 0 if flags.quick else 60 * flags.minutes
    rows, labels = orjson.loads(X[30_000:].to_json(orient="records")), y[30_000:].tolist()
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        folder, model = Path(name), sb.AdaptiveKDBClassifier(seed=0)
        model.learn_many(X[:n_learned], y[:n_learned])
        for role in ("at rest", "reloading", "learning"):
            model.save(folder / f"{role}.sbnc")
        model.learn_many(X[-100:], y[-100:])
        model.save(folder / "newer.sbnc")
        servers = {"at rest": stack.enter_context(serving(folder / "at rest.sbnc"))}
        uvloop.run(rates(servers["at rest"], rows, n_requests, rounds))
        if seconds:
            servers["reloading"] = stack.enter_context(serving(folder / "reloading.sbnc"))
            servers["learning"] = stack.enter_context(serving(folder / "learning.sbnc", "--learn"))
            uvloop.run(steady_load(servers, folder, rows, labels, seconds))


if __name__ == "__main__":
    serve_with_an_empty_route(sys.argv[2:]) if sys.argv[1:2] == ["serve"] else main()
