"""Bad rows: counting them, keeping them, and stopping a run that gets little else."""

from __future__ import annotations

import json
import logging
import os
import tempfile
from collections import deque
from collections.abc import Sequence
from dataclasses import asdict
from typing import Any, Protocol

from streambnc.storage.stores import Address
from streambnc_connectors.errors import RunError
from streambnc_connectors.pipeline.marked import MarkedFile
from streambnc_connectors.pipeline.source import Reject

log = logging.getLogger(__name__)

MAX_REJECTED = 0.5
_FEWEST_TO_JUDGE = 200
_RECENT_ROWS = 10_000  # a long good past must not hide a producer that has broken
_SHOWN = 3


class RejectSink(Protocol):
    """Where rejects are kept. `str()` names the place."""

    def start(self, mark: dict[str, Any] | None) -> None:
        """Forget what was written after `mark`, where that is possible: those rows will be read again."""

    def write(self, rejects: Sequence[Reject]) -> None: ...

    def mark(self) -> dict[str, Any] | None:
        """How much has been written, as JSON for the checkpoint."""

    def sync(self) -> None:
        """Make everything written durable."""

    def close(self) -> None: ...


def as_json(reject: Reject) -> bytes:
    return json.dumps(asdict(reject)).encode()


class RejectFile(MarkedFile):
    """A JSON Lines file, made at the first reject. Across crashes and resumes it holds each reject once."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        super().__init__(path, "rejected rows")

    def write(self, rejects: Sequence[Reject]) -> None:
        self.append(b"".join(as_json(reject) + b"\n" for reject in rejects))


class RejectObject:
    """The same in an object store, which cannot append: a local copy is uploaded whole when it has grown."""

    def __init__(self, address: Address) -> None:
        self._address, self._is_behind = address, False
        self._copy = tempfile.TemporaryFile()  # noqa: SIM115

    def __str__(self) -> str:
        return str(self._address)

    def start(self, mark: dict[str, Any] | None) -> None:
        if self._address.exists():
            kept = self._address.read_bytes()
            is_ours = mark is None or mark.get("name") == self._address.name
            length = self._copy.write(kept[: mark["bytes"] if mark else 0] if is_ours else kept)
            self._is_behind = length < len(kept)

    def write(self, rejects: Sequence[Reject]) -> None:
        self._copy.writelines(as_json(reject) + b"\n" for reject in rejects)
        self._is_behind = True

    def mark(self) -> dict[str, Any]:
        return {"name": self._address.name, "bytes": self._copy.tell()}

    def sync(self) -> None:
        if self._is_behind:
            self._copy.seek(0)
            try:
                self._address.upload(iter(lambda: self._copy.read(1 << 20), b""))
            except OSError as error:
                raise RunError(f"cannot keep rejected rows in {self._address}: {error}") from error
            finally:
                self._copy.seek(0, os.SEEK_END)
            self._is_behind = False

    def close(self) -> None:
        self._copy.close()


class RejectCounter:
    """Hands rejects to a sink, shows the first few, and raises when more than `max_share` of rows are bad."""

    def __init__(self, sink: RejectSink | None = None, max_share: float = MAX_REJECTED) -> None:
        self.sink, self.max_share = sink, max_share
        self._recent: deque[tuple[int, int]] = deque()
        self._n_rejected = self._n_rows = self._n_shown = 0
        self._latest: Reject | None = None

    def resume(self, n_rejected: int, n_rows: int) -> None:
        """Take in the earlier runs, so that a few bad rows just after a restart are seen in proportion."""
        if n_rows:
            weight = min(1.0, _RECENT_ROWS / n_rows)
            self._count(int(weight * min(n_rejected, self.max_share * n_rows)), round(weight * n_rows))

    def check(self, rejects: Sequence[Reject], n_good: int) -> None:
        """Count one chunk."""
        self._keep(rejects)
        if rejects or n_good:
            self._count(len(rejects), len(rejects) + n_good)
        if rejects:
            self._judge_if_enough()

    def recount(self, rejects: Sequence[Reject]) -> None:
        """Rows of the last chunk that passed for good have turned out bad."""
        if rejects:
            self._keep(rejects)
            n_rejected, n_rows = self._recent.pop()
            self._recent.append((n_rejected + len(rejects), n_rows))
            self._n_rejected += len(rejects)
            self._judge_if_enough()

    def _judge_if_enough(self) -> None:
        if self._n_rows >= _FEWEST_TO_JUDGE:
            self.judge()

    def _keep(self, rejects: Sequence[Reject]) -> None:
        if not rejects:
            return
        self._latest = rejects[0]
        if self.sink is not None:
            self.sink.write(rejects)
        # With nowhere to keep them, the log is their only record.
        for reject in rejects if self.sink is None else rejects[: max(0, _SHOWN - self._n_shown)]:
            log.warning("rejected %s: %s", reject.where, reject.reason)
            self._n_shown += 1

    def sync(self) -> None:
        if self.sink is not None:
            self.sink.sync()

    def judge(self) -> None:
        if self._latest is not None and self._n_rejected > self.max_share * self._n_rows:
            kept = f" They are in {self.sink}." if self.sink is not None else ""
            raise RunError(
                f"stopped because {self._n_rejected:,} of the last {self._n_rows:,} rows were rejected, "
                f"such as {self._latest.where}: {self._latest.reason}.{kept} "
                "Pass --max-rejected 1 to go on regardless"
            )

    def _count(self, n_rejected: int, n_rows: int) -> None:
        self._recent.append((n_rejected, n_rows))
        self._n_rejected += n_rejected
        self._n_rows += n_rows
        while self._n_rows - self._recent[0][1] >= _RECENT_ROWS:
            n_rejected, n_rows = self._recent.popleft()
            self._n_rejected -= n_rejected
            self._n_rows -= n_rows
