"""Requests that must reach the disk before they are answered. Those that come together share one write."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import Any, Generic, TypeVar

from streambnc_connectors.errors import RunError
from streambnc_connectors.serving.errors import Refusal

Job = TypeVar("Job")

MOST_QUEUED = 50_000  # rows and labels


class RequestQueue(Generic[Job]):
    """For one event loop. `work` runs on another thread, and gives each job its result or its refusal."""

    def __init__(self, work: Callable[[list[Job]], list[Any]]) -> None:
        self._work = work
        self._queue: list[tuple[Job, asyncio.Future[Any]]] = []
        self._n_queued = 0
        self._draining: asyncio.Task[None] | None = None

    async def submit(self, job: Job, size: int) -> Any:
        if self._n_queued + size > MOST_QUEUED:
            raise Refusal(503, f"{MOST_QUEUED:,} items already wait to be stored; send this again shortly")
        result = asyncio.get_running_loop().create_future()
        self._queue.append((job, result))
        self._n_queued += size
        self._draining = self._draining or asyncio.create_task(self._drain())
        if isinstance(outcome := await result, Exception):
            raise outcome
        return outcome

    async def _drain(self) -> None:
        while self._queue:
            taken, self._queue, self._n_queued = self._queue, [], 0
            try:
                outcomes = await asyncio.to_thread(self._work, [job for job, _ in taken])
            except RunError as error:
                outcomes = [Refusal(503, f"nothing was stored: {error}") for _ in taken]
            except Exception as error:  # each request reports it, and the next ones are still worked on
                outcomes = [error] * len(taken)
            for (_, result), outcome in zip(taken, outcomes, strict=True):
                if not result.cancelled():
                    result.set_result(outcome)
        self._draining = None
