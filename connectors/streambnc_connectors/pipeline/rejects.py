"""Bad rows: counting them, keeping them, and stopping a run that gets little else."""

from __future__ import annotations

import json
import logging
import os
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from streambnc.values.faults import for_the_log
from streambnc_connectors.errors import RunError
from streambnc_connectors.pipeline.sinks import FileSink, Sink
from streambnc_connectors.pipeline.source import EMPTY_ROW, Reject

log = logging.getLogger(__name__)

MAX_REJECTED = 0.5
_FEWEST_TO_JUDGE = 200
_RECENT_ROWS = 10_000  # a long good past must not hide a producer that has broken
_SHOWN = 3


@dataclass
class _Rejects:
    rejects: Sequence[Reject]

    def messages(self) -> Iterator[tuple[bytes, bytes]]:
        """Keyed by their place in the source, so that a repeat after a crash can be recognised."""
        for each in self.rejects:
            message = json.dumps({"where": each.where, "reason": each.reason, "text": each.text})
            yield each.where.encode(errors="backslashreplace"), message.encode()


class RejectFile(FileSink):
    """A JSON Lines file, made at the first reject. Across crashes and resumes it holds each reject once."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(path, "rejected rows")


class RejectCounter:
    """Hands rejects to a sink, shows the first few, and raises when more than `max_share` of rows are bad."""

    def __init__(self, sink: Sink | None = None, max_share: float = MAX_REJECTED) -> None:
        self.sink, self.max_share = sink, max_share
        self._recent: deque[tuple[int, int]] = deque()
        self._n_rejected = self._n_rows = self._n_shown = 0
        self._n_ever_rejected = self._n_ever = 0
        self._latest: Reject | None = None

    def resume(self, n_rejected: int, n_rows: int) -> None:
        """Take in the earlier runs, so that a few bad rows just after a restart are seen in proportion."""
        if n_rows:
            weight = min(1.0, _RECENT_ROWS / n_rows)
            self._count(int(weight * min(n_rejected, self.max_share * n_rows)), round(weight * n_rows))

    def check(self, rejects: Sequence[Reject], n_good: int) -> None:
        """Count one chunk."""
        self._keep(rejects)
        n_bad = sum(each.reason != EMPTY_ROW for each in rejects)  # an export may end in thousands of those
        if n_bad or n_good:
            self._count(n_bad, n_bad + n_good)
        if n_bad:
            self._judge_if_enough()

    def recount(self, rejects: Sequence[Reject]) -> None:
        """Rows of the last chunk that passed for good have turned out bad."""
        if rejects:
            self._keep(rejects)
            n_rejected, n_rows = self._recent.pop()
            self._recent.append((n_rejected + len(rejects), n_rows))
            self._n_rejected += len(rejects)
            self._n_ever_rejected += len(rejects)
            self._judge_if_enough()

    def finish(self) -> None:
        """The source has ended, so even a few rows are judged."""
        if self._n_ever_rejected > self.max_share * self._n_ever:
            self._judge()

    def _judge_if_enough(self) -> None:
        if self._n_rows >= _FEWEST_TO_JUDGE:
            self._judge()

    def _keep(self, rejects: Sequence[Reject]) -> None:
        if not rejects:
            return
        self._latest = rejects[0]
        if self.sink is not None:
            self.sink.write(_Rejects(rejects))
        # With nowhere to keep them, the log is their only record.
        for reject in rejects if self.sink is None else rejects[: max(0, _SHOWN - self._n_shown)]:
            log.warning("rejected %s: %s", reject.where, for_the_log(reject.reason))
            self._n_shown += 1

    def flush(self) -> None:
        if self.sink is not None:
            self.sink.flush()

    def _judge(self) -> None:
        if self._latest is not None and self._n_rejected > self.max_share * self._n_rows:
            kept = f" They are in {self.sink}." if self.sink is not None else ""
            raise RunError(
                f"stopped because {self._n_rejected:,} of the last {self._n_rows:,} rows were rejected, "
                f"such as {self._latest.where}: {for_the_log(self._latest.reason)}.{kept} "
                "Pass --max-rejected 1 to go on regardless"
            )

    def _count(self, n_rejected: int, n_rows: int) -> None:
        self._recent.append((n_rejected, n_rows))
        self._n_rejected += n_rejected
        self._n_rows += n_rows
        self._n_ever_rejected += n_rejected
        self._n_ever += n_rows
        while self._n_rows - self._recent[0][1] >= _RECENT_ROWS:
            n_rejected, n_rows = self._recent.popleft()
            self._n_rejected -= n_rejected
            self._n_rows -= n_rows
