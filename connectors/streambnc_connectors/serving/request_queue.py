"""Requests that must reach the disk before they are answered. Those that come together share one write."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from streambnc_connectors.errors import RunError
from streambnc_connectors.serving.errors import Refusal

Job = TypeVar("Job")

MOST_QUEUED = 50_000  # rows and labels
_LONGEST_WAIT = 0.005


class RequestQueue(Generic[Job]):
    """For one event loop. `work` runs on another thread, and gives each job its result or its refusal.

    Busy clients would split into two groups that take turns, and so need twice the writes. So a write waits
    for as many requests as were in hand at the end of the last one, but no longer than that one took.
    """

    def __init__(self, work: Callable[[list[Job]], list[Any]]) -> None:
        self._work = work
        self._queue: list[tuple[Job, asyncio.Future[Any]]] = []
        self._n_queued = self._n_expected = 0
        self._are_all_in = asyncio.Event()
        self._draining: asyncio.Task[None] | None = None

    async def submit(self, job: Job, size: int) -> Any:
        if self._n_queued + size > MOST_QUEUED:
            raise Refusal(503, f"{MOST_QUEUED:,} items already wait to be stored; send this again shortly")
        result = asyncio.get_running_loop().create_future()
        self._queue.append((job, result))
        self._n_queued += size
        if len(self._queue) >= self._n_expected:
            self._are_all_in.set()
        self._draining = self._draining or asyncio.create_task(self._drain())
        if isinstance(outcome := await result, Exception):
            raise outcome
        return outcome

    async def _drain(self) -> None:
        loop = asyncio.get_running_loop()
        while self._queue:
            taken, self._queue, self._n_queued, began = self._queue, [], 0, time.monotonic()
            try:
                outcomes = await loop.run_in_executor(None, self._work, [job for job, _ in taken])
            except RunError as error:
                outcomes = [Refusal(503, f"nothing was stored: {error}") for _ in taken]
            except Exception as error:  # each request reports it, and the next ones are still worked on
                outcomes = [error] * len(taken)
            for (_, result), outcome in zip(taken, outcomes, strict=True):
                if not result.cancelled():
                    result.set_result(outcome)
            self._n_expected = len(taken) + len(self._queue)
            self._are_all_in.clear()
            timer = loop.call_later(min(time.monotonic() - began, _LONGEST_WAIT), self._are_all_in.set)
            await self._are_all_in.wait()
            timer.cancel()
        self._draining = None
