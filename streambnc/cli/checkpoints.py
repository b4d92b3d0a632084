"""The flags that say how a learner keeps its model file."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from streambnc.cli.flags import Group, flag, switch
from streambnc.cli.timeouts import seconds_of
from streambnc.errors import StreamBNCError
from streambnc.storage.stores import Address

if TYPE_CHECKING:
    from streambnc_connectors.pipeline.checkpoints import Checkpoints


class CheckpointFlags(Group):
    panel = "Checkpoints"
    checkpoint_seconds: float | None = flag("Save this often. The default is 10.", "SECONDS", min=0)
    keep_versions: int | None = flag("How many checkpoints to keep. The default is 10.", "N", min=0)
    hold: str | None = flag(
        "The longest that the guard keeps a worse model from being served. The default is 1d; 0 is no guard.",
        "TIME",
    )

    def open(self, path: str, **settings: Any) -> Checkpoints:
        from streambnc_connectors.pipeline.checkpoints import Checkpoints

        given = {"keep_versions": self.keep_versions, "hold": self.hold and seconds_of("--hold", self.hold)}
        history: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
        if history and isinstance(path, Address):
            raise StreamBNCError(f"{path} is in an object store, which has neither versions nor a guard")
        return Checkpoints(path, every_seconds=self.checkpoint_seconds, **(settings | history))


class ResumeFlags(CheckpointFlags):
    resume: bool = switch("Go on from the model file, or start afresh if there is none.")
    overwrite: bool = switch("Replace the model file if it exists.")
    no_replay: bool = switch("Leave the buffered rows out, for a model to hand on.")
    checkpoint_every: int | None = flag("Save after this many rows too.", "ROWS", min=1)

    def open(self, path: str, **settings: Any) -> Checkpoints:
        settings |= {"resume": self.resume, "overwrite": self.overwrite, "replay": not self.no_replay}
        return super().open(path, every_rows=self.checkpoint_every, **settings)
