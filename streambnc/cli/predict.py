"""streambnc predict"""

from __future__ import annotations

from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from streambnc import protocol
from streambnc.cli import console, sources
from streambnc.cli.flags import Group, Model, flag, refuse, switch
from streambnc.cli.monitoring import MonitoringFlags
from streambnc.cli.reading import UnlabelledFlags
from streambnc.errors import StreamBNCError
from streambnc.storage.stores import Address

if TYPE_CHECKING:
    from streambnc_connectors.pipeline.predicting import Threshold
    from streambnc_connectors.pipeline.sinks import Sink


class ThresholdFlags(Group):
    threshold: float | None = flag("Predict the positive class from this probability up.", "P", min=0, max=1)
    positive: str | None = flag("The class for --threshold. By default the model's, or the rarer.", "LABEL")

    def rule(self, model: Any, *, is_learning: bool = False) -> Threshold | None:
        """A model that learns may not have met the positive class yet."""
        if (level := self.threshold) is None:
            refuse(self.given(), "needs --threshold")
            return None
        from streambnc.evaluation.figures import positive_class
        from streambnc_connectors.pipeline.class_names import class_names, spelt
        from streambnc_connectors.pipeline.predicting import Threshold

        if not 0 <= level <= 1:
            raise StreamBNCError("--threshold must be a probability")
        positive, remembered = self.positive, model.metadata.get("positive")
        classes = list(model.classes or protocol.parameters_of(model)["classes"] or ())
        if positive is None and remembered is not None:
            positive = spelt(remembered)
            console.note(f"the threshold applies to {positive}, the model's positive class")
        elif positive is None and (rarer := positive_class(protocol.summary_of(model).classes)) is not None:
            console.note(f"the threshold applies to {spelt(rarer)}, the rarer class")
            return Threshold(rarer, level)
        names = class_names(classes)
        for spellings in (names, [str(label) for label in classes]):
            if positive in spellings:
                return Threshold(classes[spellings.index(positive)], level)
        if is_learning and positive is not None and (len(classes) < 2 or positive == remembered):
            return Threshold(positive, level)
        if is_learning and len(classes) < 2:
            raise StreamBNCError("--threshold needs --positive until the model has learned two classes")
        listed = ", ".join(names[:10]) + (", ..." if len(names) > 10 else "")
        raise StreamBNCError(f"--threshold needs --positive to name one of the classes: {listed}")


class OutputFlags(Group):
    out: str | None = flag(
        "A .csv, .tsv, .jsonl or .parquet file, or kafka://. The default is CSV on standard output.",
        "DESTINATION",
    )
    explain: int = flag("Add each row's N largest reasons.", "N", default=0, min=0, max=1000)
    raw_cells: bool = switch("In CSV, put no ' before cells that a spreadsheet would run.")

    def open(self, kafka: dict[str, str]) -> closing[Sink]:
        from streambnc_connectors.pipeline.predictions import prediction_file

        if self.out and sources.is_kafka(self.out):
            return sources.open_sink(self.out, "predictions", kafka)
        return closing(prediction_file(self.out, raw_cells=self.raw_cells))


def predict(
    model: Model,
    source: sources.Sources,
    output: OutputFlags,
    threshold: ThresholdFlags,
    columns: UnlabelledFlags,
    inputs: sources.SourceFlags,
    monitoring: MonitoringFlags,
) -> None:
    """Predict the class of each row, with the probability of every class."""
    output.out = out = output.out and sources.safe_to_show(output.out)
    if out and (isinstance(out, Address) or _is_new_or_plain_file(out)):
        inputs.rejects = inputs.rejects or out + ".rejects.jsonl"
    inputs.rejects = inputs.rejects and sources.safe_to_show(inputs.rejects)
    sources.check_outputs([model, *source], out=out, rejects=inputs.rejects, metrics=monitoring.metrics)
    given = columns.options()

    from streambnc.values.sources import as_learned
    from streambnc_connectors.monitoring import Monitor
    from streambnc_connectors.pipeline.predicting import ModelFile, Predictor
    from streambnc_connectors.pipeline.rejects import RejectCounter
    from streambnc_connectors.pipeline.runner import Runner
    from streambnc_connectors.pipeline.source import LiveSource

    model_file = ModelFile(model)
    rule = threshold.rule(model_file.model)
    with ExitStack() as stack:
        rows = stack.enter_context(inputs.open(source, as_learned(model_file.model, given)))
        if isinstance(rows, LiveSource) and isinstance(out, Address):
            raise StreamBNCError(
                f"{out} would appear only at the end, after the topic's offsets are committed"
            )
        sink = stack.enter_context(output.open(inputs.kafka))
        rejects = RejectCounter(stack.enter_context(inputs.open_rejects()), inputs.max_rejected)
        predictor = Predictor(rows, model_file, sink, rejects, rule, output.explain)
        if predictor.goes_on and out and Path(out).is_file():
            raise StreamBNCError(
                f"{out} exists, and the group is past the messages that it answers; name a new file"
            )
        if monitoring.metrics or monitoring.prometheus:
            predictor.monitor = Monitor(monitoring.window)
        with monitoring.observers(predictor, append=predictor.goes_on) as observers:
            signal = Runner(predictor).run(observers)

    if predictor.rejected:
        kept = f"they are in {inputs.rejects}" if inputs.rejects else "--rejects FILE keeps them"
        console.warn(f"{predictor.rejected:,} rejected rows have an empty prediction; {kept}")
    if out and out != "-":
        console.note(f"wrote {predictor.rows:,} predictions to {out}")
    inputs.exit_if_cut_short(signal, predictor.status()["lag"])


def _is_new_or_plain_file(out: str) -> bool:
    path = Path(out)
    return (
        out != "-"
        and not sources.is_kafka(out)
        and path.parent.is_dir()
        and (path.is_file() or not path.exists())
    )
