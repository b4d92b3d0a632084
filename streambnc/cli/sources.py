"""From SOURCE arguments and the Kafka flags to a source, and to a place for its rejects."""

from __future__ import annotations

import gc
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from streambnc.errors import StreamBNCError
from streambnc.storage.stores import Address, locate
from streambnc_connectors.errors import missing_extra

if TYPE_CHECKING:
    from streambnc_connectors.pipeline.sinks import Sink
    from streambnc_connectors.pipeline.source import Source
    from streambnc_connectors.values import ReadOptions

_KAFKA_BATCH = 5000


def _flag(name: str, text: str, panel: str, **settings: Any) -> Any:
    return typer.Option(name, help=text, rich_help_panel=panel, **settings)


Sources = Annotated[
    list[str],
    typer.Argument(
        metavar="SOURCE",
        help="Files, folders or globs, also in s3://; - for standard input; or kafka://host:port/topic.",
    ),
]
KafkaOption = Annotated[
    list[str] | None,
    _flag("--kafka-option", "An option of kafka-python's client. Repeatable.", "Kafka", metavar="KEY=VALUE"),
]
KafkaConfig = Annotated[
    Path | None,
    _flag(
        "--kafka-config", "A properties file of client options, such as passwords.", "Kafka", metavar="FILE"
    ),
]
SchemaRegistry = Annotated[
    str | None,
    _flag("--schema-registry", "Where the schemas of Avro or Protobuf messages are.", "Kafka", metavar="URL"),
]
UntilEnd = Annotated[bool, _flag("--until-end", "Stop where the topic ends now.", "Kafka")]
AcceptDataLoss = Annotated[
    bool, _flag("--accept-data-loss", "Go on when the topic has lost messages or was recreated.", "Kafka")
]
Rejects = Annotated[
    str | None,
    _flag("--rejects", "A JSON Lines file or kafka:// topic for bad rows.", "Bad rows", metavar="PLACE"),
]
MaxRejected = Annotated[
    float,
    _flag("--max-rejected", "Stop above this share of bad rows.", "Bad rows", metavar="SHARE", min=0, max=1),
]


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


def client_options(
    pairs: Sequence[str] | None, config: Path | None = None, schema_registry: str | None = None
) -> dict[str, str]:
    """The Kafka options of --kafka-config, overridden by those of --kafka-option and --schema-registry."""
    if not (pairs or config or schema_registry) or not is_kafka("kafka://"):
        return {}
    from streambnc_connectors.kafka.options import parse_pairs, read_properties

    registry = {"schema_registry_url": schema_registry} if schema_registry else {}
    return {**(read_properties(config) if config else {}), **parse_pairs(pairs or ()), **registry}


@contextmanager
def open_source(
    sources: Sequence[str],
    options: ReadOptions,
    *,
    kafka: dict[str, str] | None = None,
    until_end: bool = False,
    accept_data_loss: bool = False,
    batch_size: int | None = None,
) -> Iterator[Source]:
    """The files, or the one topic, that `sources` names. `kafka` comes from `client_options`."""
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
            client_options=kafka,
            until_end=until_end,
            accept_data_loss=accept_data_loss,
            batch_size=min(batch_size or _KAFKA_BATCH, _KAFKA_BATCH),
        ) as source,
    ):
        yield source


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

    found = locate(place)
    return closing(ObjectSink(found, contents) if isinstance(found, Address) else FileSink(found, contents))


def open_rejects(place: str, kafka: dict[str, str] | None = None) -> closing[Sink]:
    return open_sink(place, "rejected rows", kafka)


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
