"""From SOURCE arguments and the Kafka flags to a source, and to a place for its rejects."""

from __future__ import annotations

import gc
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from functools import cached_property
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from streambnc.cli import console
from streambnc.cli.flags import Group, flag, switch
from streambnc.errors import StreamBNCError, missing_extra
from streambnc.storage.stores import Address, locate

if TYPE_CHECKING:
    from streambnc.values.options import ReadOptions
    from streambnc_connectors.pipeline.sinks import Sink
    from streambnc_connectors.pipeline.source import Source

_KAFKA_BATCH = 5000

Sources = Annotated[
    list[str],
    typer.Argument(
        metavar="SOURCE",
        help="Files, folders or globs, also in s3://; - for standard input; or kafka://host:port/topic.",
    ),
]


class BadRowFlags(Group):
    panel = "Bad rows"
    rejects: str | None = flag("A JSON Lines file or kafka:// topic for bad rows.", "PLACE")
    max_rejected: float = flag("Stop above this share of bad rows.", "SHARE", default=0.5, min=0, max=1)


class SourceFlags(BadRowFlags):
    panel = "Kafka"
    until_end: bool = switch("Stop where the topic ends now.")
    kafka_option: list[str] | None = flag("An option of kafka-python's client. Repeatable.", "KEY=VALUE")
    kafka_config: Path | None = flag("A properties file of client options, such as passwords.", "FILE")
    schema_registry: str | None = flag("Where the schemas of Avro or Protobuf messages are.", "URL")
    accept_data_loss: bool = switch("Go on when the topic has lost messages or was recreated.")

    @cached_property
    def kafka(self) -> dict[str, str]:
        """The options of --kafka-config, overridden by those of --kafka-option and --schema-registry."""
        pairs, config, registry = self.kafka_option, self.kafka_config, self.schema_registry
        if not (pairs or config or registry) or not is_kafka("kafka://"):
            return {}
        from streambnc_connectors.kafka.options import parse_pairs, read_properties

        named = {"schema_registry_url": registry} if registry else {}
        return {**(read_properties(config) if config else {}), **parse_pairs(pairs or ()), **named}

    @contextmanager
    def open(
        self, sources: Sequence[str], options: ReadOptions, batch_size: int | None = None
    ) -> Iterator[Source]:
        """The files, or the one topic, that `sources` names."""
        if not any(map(is_kafka, sources)):
            from streambnc_connectors.files import FileSource

            yield FileSource(sources, options)
            return
        if len(sources) > 1:
            raise StreamBNCError("a Kafka topic must be the only source")
        from streambnc_connectors.kafka import KafkaSource

        with (
            _quick_collections(),
            KafkaSource(
                sources[0],
                options,
                client_options=self.kafka,
                until_end=self.until_end,
                accept_data_loss=self.accept_data_loss,
                batch_size=min(batch_size or _KAFKA_BATCH, _KAFKA_BATCH),
            ) as source,
        ):
            yield source

    def open_rejects(self) -> AbstractContextManager[Sink | None]:
        return open_sink(self.rejects, "rejected rows", self.kafka) if self.rejects else nullcontext()

    def exit_if_cut_short(self, signal: int | None, lag: int | None, advice: str = "") -> None:
        """A signal is the normal end of an endless topic, but anywhere else it leaves the job unfinished."""
        if signal is not None and (self.until_end or lag is None):
            console.note(f"stopped before the end{advice}")
            raise typer.Exit(128 + signal)


def safe_to_show(place: str) -> str:
    """An object store's address with its credentials out of sight. Any other place stays as it is."""
    found = place if place.startswith("kafka://") else locate(place)
    return found if isinstance(found, Address) else place


def is_kafka(place: str) -> bool:
    if not place.startswith("kafka://"):
        return False
    if find_spec("kafka") is None:
        raise StreamBNCError(missing_extra("Kafka", "kafka"))
    return True


@contextmanager
def _quick_collections() -> Iterator[None]:
    """Each batch of messages sets off the garbage collector. Spare it the libraries' own objects."""
    import_module("streambnc.classifiers.base")
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def open_sink(place: str, contents: str, kafka: dict[str, str] | None = None) -> closing[Sink]:
    """A topic, or JSON Lines that a resumed run goes on with."""
    if is_kafka(place):
        from streambnc_connectors.kafka.sinks import TopicSink

        return closing(TopicSink(place, kafka))
    from streambnc_connectors.pipeline.sinks import FileSink, ObjectSink

    if isinstance(found := locate(place), Address):
        return closing(ObjectSink(found, contents))
    return closing(FileSink(found, contents, is_private=contents != "predictions"))


def check_outputs(inputs: Sequence[object], **outputs: object) -> None:
    """Refuse an output that is also an input or another output, or that has no folder to go in."""
    taken = {_same_place(str(place)): "an input" for place in inputs}
    for name, place in outputs.items():
        if place is None or str(place) == "-":
            continue
        flag, identity = f"--{name}", _same_place(str(place))
        if identity in taken:
            raise StreamBNCError(f"{flag} {place} is also {taken[identity]}")
        taken[identity] = flag
        if isinstance(identity, Path) and identity.is_dir():
            raise StreamBNCError(f"{flag} {place} is a folder")
        if isinstance(identity, Path) and not identity.parent.is_dir():
            raise StreamBNCError(f"{flag} {place}: the folder {Path(str(place)).parent} does not exist")


def _same_place(place: str) -> object:
    if is_kafka(place):
        from streambnc_connectors.kafka import address

        return address.Address.parse(place)
    found = locate(place)
    return found if isinstance(found, Address) else found.resolve()
