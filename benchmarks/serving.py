"""`streambnc serve` with the default model on Adult: its rate beside an empty route, its latency and memory.

python benchmarks/serving.py [rates] [keyed] [models] [steady] [--release FOLDER] [--minutes 10] [--quick]

`rates` keeps the server busy, and `keyed` does so with --learn, beside the checkout of another version in
FOLDER. `models` sets fifty models in one server against one. In `steady`, three servers get a steady load
side by side: one at rest, one whose model file is replaced every two seconds, and one that learns.
Memory is read from Linux's /proc.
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
N_MODELS, ROWS_OF_A_SMALL_MODEL = 50, 500
PARTS = ("rates", "keyed", "models", "steady")


def serve_with_an_empty_route(arguments: list[str]) -> None:
    """The real command. A bare Starlette app in the same uvicorn answers /empty, and counts the syncs."""
    from starlette.applications import Starlette
    from starlette.responses import Response
    from starlette.routing import Route

    from streambnc.cli.main import run
    from streambnc_connectors.join.store import Store
    from streambnc_connectors.serving import server

    n_syncs, commit = 0, Store.commit

    def counted_commit(store: Store) -> None:
        nonlocal n_syncs
        n_syncs += 1
        commit(store)

    Store.commit = counted_commit

    async def empty(_: Any) -> Response:
        return Response(str(n_syncs) if n_syncs else None)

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


def on_version(checkout: str | None) -> dict[str, str]:
    return os.environ | ({"PYTHONPATH": f"{checkout}{os.pathsep}{checkout}/connectors"} if checkout else {})


def save_model(path: str, n_rows: str) -> None:
    X, y = load("uci", "adult")
    model = sb.AdaptiveKDBClassifier(seed=0)
    model.learn_many(X[: int(n_rows)], y[: int(n_rows)])
    model.save(path)


@contextmanager
def serving(*arguments: object, checkout: str | None = None) -> Iterator[Server]:
    command = [sys.executable, __file__, "serve", *map(str, arguments)]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, start_new_session=True, env=on_version(checkout)
    ) as process:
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


async def ask_once(server: Server, message: bytes) -> bytes:
    connection = await asyncio.open_connection("127.0.0.1", server.port)
    answer = await ask(connection, message)
    connection[1].close()
    return answer


async def keyed(
    servers: dict[str, Server], rows: list[dict[str, Any]], labels: list[str], n: int, rounds: int
) -> None:
    """The versions take turns. In the second load, every other request is an earlier event's label."""

    async def used(server: Server) -> np.ndarray:
        n_syncs = int(await ask_once(server, request("/empty", {})) or 0)
        return np.array([server.cpu_seconds(), time.perf_counter(), n_syncs])

    lines = []
    events = {
        name: (request(f"/predict?key={k}", r) for k, r in enumerate(itertools.cycle(rows)))
        for name in servers
    }
    for title in ("Events", "Events and labels"):
        messages, totals = events, {name: np.zeros(3) for name in servers}
        if title != "Events":
            truths = [
                request("/label", {"key": k, "label": labels[k % len(labels)]}) for k in range(n * rounds)
            ]
            messages = {
                name: itertools.chain.from_iterable(zip(events[name], truths, strict=False))
                for name in servers
            }
        for name, server in [*servers.items()] * rounds:
            before = await used(server)
            await drive(server, messages[name], n)
            totals[name] += await used(server) - before
        for name, total in totals.items():
            figures = [f"{n * rounds / seconds:,.0f}" for seconds in total[:2]]
            ratios = [f"{ratio:.2f}" for ratio in totals.get("other version", total * np.nan)[:2] / total[:2]]
            lines.append(
                [title, name, figures[0], ratios[0], figures[1], ratios[1], f"{total[2] / n / rounds:.3f}"]
            )
    times = "Times the other's"
    print_table(
        ["Load", "Version", "Requests a CPU second", times, "Requests a second", times, "Syncs a request"],
        lines,
    )


def many_models(folder: Path, X: Any, y: Any, rows: list[dict[str, Any]], n_models: int, n_each: int) -> None:
    """Each model has its own rows. All have answered enough to fill their windows, and have been scraped."""
    paths = [folder / f"shop{number}.sbnc" for number in range(n_models)]
    for number, path in enumerate(paths):
        own = slice(number * ROWS_OF_A_SMALL_MODEL, (number + 1) * ROWS_OF_A_SMALL_MODEL)
        model = sb.AdaptiveKDBClassifier(seed=0)
        model.learn_many(X[own], y[own])
        model.save(path)
    mib = []
    for served in (paths[:1], paths):
        with serving(*served) as server:
            messages = (request(f"/models/{path.stem}/predict", row) for row in rows for path in served)
            uvloop.run(drive(server, messages, n_each * len(served)))
            uvloop.run(ask_once(server, request("/metrics")))
            mib.append(server.mib())
    print_table(
        ["MiB with one model", f"With {n_models}", "Ratio"], [[*map(round, mib), f"{mib[1] / mib[0]:.2f}"]]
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
                status = orjson.loads(await ask_once(server, request("/status")))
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(PARTS)}; by default all")
    parser.add_argument("--minutes", type=float, default=10, help="of steady load")
    parser.add_argument("--release", metavar="FOLDER")
    parser.add_argument("--quick", action="store_true")
    flags = parser.parse_args()
    if unknown := set(flags.parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    parts = flags.parts or (PARTS[:-1] if flags.quick else PARTS)
    X, y = load("uci", "adult")
    n_learned, n_requests, rounds = (500, 1000, 1) if flags.quick else (30_000, 5000, 8)
    rows, labels = orjson.loads(X[30_000:].to_json(orient="records")), y[30_000:].tolist()
    with tempfile.TemporaryDirectory() as name:
        folder, model = Path(name), sb.AdaptiveKDBClassifier(seed=0)
        model.learn_many(X[:n_learned], y[:n_learned])
        for role in ("at rest", "reloading", "learning", "keyed"):
            model.save(folder / f"{role}.sbnc")
        model.learn_many(X[-100:], y[-100:])
        model.save(folder / "newer.sbnc")
        if "rates" in parts:
            with serving(folder / "at rest.sbnc") as server:
                uvloop.run(rates(server, rows, n_requests, rounds))
        if "keyed" in parts:
            with ExitStack() as stack:
                servers = {"this version": stack.enter_context(serving(folder / "keyed.sbnc", "--learn"))}
                if checkout := flags.release:
                    command = [sys.executable, __file__, "save", str(folder / "other.sbnc"), str(n_learned)]
                    subprocess.run(command, env=on_version(checkout), check=True)
                    other = serving(folder / "other.sbnc", "--learn", checkout=checkout)
                    servers["other version"] = stack.enter_context(other)
                uvloop.run(keyed(servers, rows, labels, n_requests // 4, (rounds + 1) // 2))
        if "models" in parts:
            many_models(folder, X, y, rows, *((2, 10) if flags.quick else (N_MODELS, 1000)))
        if "steady" in parts:
            with ExitStack() as stack:
                servers = {
                    role: stack.enter_context(
                        serving(folder / f"{role}.sbnc", *["--learn"] * (role == "learning"))
                    )
                    for role in ("at rest", "reloading", "learning")
                }
                uvloop.run(steady_load(servers, folder, rows, labels, 60 * flags.minutes))


if __name__ == "__main__":
    if sys.argv[1:2] == ["serve"]:
        serve_with_an_empty_route(sys.argv[2:])
    elif sys.argv[1:2] == ["save"]:
        save_model(*sys.argv[2:])
    else:
        main()
