"""streambnc predict"""

from __future__ import annotations

from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from streambnc import protocol
from streambnc.cli import console, reading, sources, watching
from streambnc.errors import StreamBNCError
from streambnc.storage.stores import Address

if TYPE_CHECKING:
    from streambnc_connectors.pipeline.predicting import Threshold
    from streambnc_connectors.pipeline.sinks import Sink

Model = Annotated[str, typer.Argument(metavar="MODEL", help="A model file.")]
Out = Annotated[
    str | None,
    typer.Option(
        "--out",
        metavar="DESTINATION",
        help="A .csv, .tsv, .jsonl or .parquet file, or kafka://. The default is CSV on standard output.",
    ),
]
Level = Annotated[
    float | None,
    typer.Option(
        "--threshold", metavar="P", min=0, max=1, help="Predict the positive class from this probability up."
    ),
]
Positive = Annotated[
    str | None,
    typer.Option(
        "--positive", metavar="LABEL", help="The class for --threshold. Of two, the rarer by default."
    ),
]
Explain = Annotated[
    int, typer.Option("--explain", metavar="N", min=0, max=1000, help="Add each row's N largest reasons.")
]
RawCells = Annotated[
    bool, typer.Option("--raw-cells", help="In CSV, put no ' before cells that a spreadsheet would run.")
]


def predict(
    model: Model,
    source: sources.Sources,
    out: Out = None,
    threshold: Level = None,
    positive: Positive = None,
    explain: Explain = 0,
    raw_cells: RawCells = False,
    keep: reading.Keep = None,
    ignore: reading.Ignore = None,
    rejects: sources.Rejects = None,
    max_rejected: sources.MaxRejected = 0.5,
    until_end: sources.UntilEnd = False,
    kafka_option: sources.KafkaOption = None,
    kafka_config: sources.KafkaConfig = None,
    schema_registry: sources.SchemaRegistry = None,
    accept_data_loss: sources.AcceptDataLoss = False,
    missing: reading.Missing = None,
    format: reading.Format = None,
    delimiter: reading.Delimiter = None,
    quote: reading.Quote = None,
    decimal: reading.Decimal = None,
    encoding: reading.Encoding = None,
    header: reading.Header = None,
    skip_lines: reading.SkipLines = None,
    dates: reading.Dates = None,
    sheet: reading.Sheet = None,
    window: watching.Window = 1000,
    metrics: watching.Metrics = None,
    prometheus: watching.Prometheus = None,
) -> None:
    """Predict the class of each row, with the probability of every class."""
    kafka = sources.client_options(kafka_option, kafka_config, schema_registry)
    out = out and sources.safe_to_show(out)
    if out and (isinstance(out, Address) or _is_new_or_plain_file(out)):
        rejects = rejects or out + ".rejects.jsonl"
    rejects = rejects and sources.safe_to_show(rejects)
    sources.check_outputs([model, *source], out=out, rejects=rejects, metrics=metrics)
    given = reading.read_options(
        keep=keep,
        ignore=ignore,
        missing=missing,
        format=format,
        delimiter=delimiter,
        quote=quote,
        decimal=decimal,
        encoding=encoding,
        header=header,
        skip_lines=skip_lines,
        dates=dates,
        sheet=sheet,
    )

    from streambnc_connectors.monitoring import Monitor
    from streambnc_connectors.monitoring.metrics import MetricsFile
    from streambnc_connectors.pipeline.predicting import ModelFile, Predictor, as_learned
    from streambnc_connectors.pipeline.rejects import RejectCounter
    from streambnc_connectors.pipeline.runner import Runner
    from streambnc_connectors.pipeline.source import LiveSource

    model_file = ModelFile(model)
    rule = threshold_for(model_file.model, threshold, positive)
    options = as_learned(model_file.model, given)
    with ExitStack() as stack:
        rows = stack.enter_context(
            sources.open_source(
                source, options, kafka=kafka, until_end=until_end, accept_data_loss=accept_data_loss
            )
        )
        is_live = isinstance(rows, LiveSource)
        if is_live and isinstance(out, Address):
            raise StreamBNCError(
                f"{out} would appear only at the end, after the topic's offsets are committed"
            )
        destination = stack.enter_context(_destination(out, kafka, raw_cells))
        sink = stack.enter_context(sources.open_rejects(rejects, kafka)) if rejects else None
        predictor = Predictor(rows, model_file, destination, RejectCounter(sink, max_rejected), rule, explain)
        if predictor.goes_on and out and Path(out).is_file():
            raise StreamBNCError(
                f"{out} exists, and the group is past the messages that it answers; name a new file"
            )
        predictor.monitor = Monitor(window) if metrics or prometheus else None
        observers: list[Any] = [MetricsFile(metrics, append=predictor.goes_on)] if metrics else []
        if prometheus:
            observers.append(stack.enter_context(closing(watching.prometheus_endpoint(prometheus))))
        signal = Runner(predictor).run(observers)
        if metrics:
            observers[0].write(predictor)

    if predictor.rejected:
        kept = f"they are in {rejects}" if rejects else "--rejects FILE keeps them"
        console.warn(f"{predictor.rejected:,} rejected rows have no prediction; {kept}")
    if out and out != "-":
        console.note(f"wrote {predictor.rows:,} predictions to {out}")
    if signal is not None and (until_end or not is_live):
        console.note("stopped before the end")
        raise typer.Exit(128 + signal)


def _is_new_or_plain_file(out: str) -> bool:
    path = Path(out)
    return (
        out != "-"
        and not sources.is_kafka(out)
        and path.parent.is_dir()
        and (path.is_file() or not path.exists())
    )


def threshold_for(model: Any, level: float | None, positive: str | None) -> Threshold | None:
    from streambnc_connectors.pipeline.class_names import class_names
    from streambnc_connectors.pipeline.predicting import Threshold

    if level is None:
        if positive is not None:
            raise StreamBNCError("--positive needs --threshold")
        return None
    if not 0 <= level <= 1:
        raise StreamBNCError("--threshold must be a probability")
    classes = list(model.classes)
    names = class_names(classes)
    if positive is None and len(classes) == 2:
        weights = list(protocol.summary_of(model).classes.values())
        positive = names[0] if weights[0] < weights[1] else names[1]
        console.note(f"the threshold applies to {positive}, the rarer class")
    for spellings in (names, [str(label) for label in classes]):
        if positive in spellings:
            return Threshold(classes[spellings.index(positive)], level)
    listed = ", ".join(names[:10]) + (", ..." if len(names) > 10 else "")
    raise StreamBNCError(f"--threshold needs --positive to name one of the classes: {listed}")


def _destination(out: str | None, kafka: dict[str, str], raw_cells: bool) -> closing[Sink]:
    from streambnc_connectors.pipeline.predictions import prediction_file

    if out and sources.is_kafka(out):
        return sources.open_sink(out, "predictions", kafka)
    return closing(prediction_file(out, raw_cells=raw_cells))
