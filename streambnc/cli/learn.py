"""streambnc learn"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from streambnc.cli import console, joining, models, reading, sources, timeouts, versions, watching
from streambnc.cli.progress import show_progress
from streambnc.errors import StreamBNCError
from streambnc.storage.stores import Address

if TYPE_CHECKING:
    from streambnc_connectors.join.run import JoinRun
    from streambnc_connectors.pipeline.learner import Learner


def _saving(name: str, text: str, **settings: Any) -> Any:
    return typer.Option(name, help=text, rich_help_panel="Checkpoints", **settings)


def _watching(name: str, text: str, **settings: Any) -> Any:
    return typer.Option(name, help=text, rich_help_panel="Scores", **settings)


Out = Annotated[str, typer.Option("--out", metavar="MODEL", help="The model file, or an s3:// address.")]
ModelName = Annotated[
    str | None,
    typer.Option(
        "--model", metavar="NAME", help=f"{', '.join(models.MODELS)}. The default is {models.DEFAULT_MODEL}."
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
Resume = Annotated[bool, _saving("--resume", "Go on from the model file, or start afresh if there is none.")]
Overwrite = Annotated[bool, _saving("--overwrite", "Replace the model file if it exists.")]
EveryRows = Annotated[int | None, _saving("--checkpoint-every", "Save this often.", metavar="ROWS", min=1)]
EverySeconds = Annotated[
    float | None,
    _saving("--checkpoint-seconds", "Save this often too. The default is 10.", metavar="SECONDS", min=0),
]
NoReplay = Annotated[bool, _saving("--no-replay", "Leave the buffered rows out, for a model to hand on.")]
NoScore = Annotated[bool, _watching("--no-score", "Only learn. This is much faster.")]
BiasVariance = Annotated[bool, _watching("--bias-variance", "Track bias and variance, on 10 more replicas.")]
Delay = Annotated[
    int | None,
    _watching(
        "--delay",
        "Labels will come this late, and are scored so. Without it the model is safe for any lateness.",
        metavar="ROWS",
        min=0,
    ),
]
MetricsEvery = Annotated[
    int | None, _watching("--metrics-every", "Write them by rows instead.", metavar="ROWS", min=1)
]
Report = Annotated[Path | None, _watching("--report", "Write an HTML report.", metavar="FILE.html")]
ReportSeconds = Annotated[
    float, _watching("--report-seconds", "Refresh the report this often.", metavar="SECONDS", min=0)
]


def learn(
    source: sources.Sources,
    out: Out,
    target: reading.Target = None,
    model: ModelName = None,
    settings: models.Settings = None,
    as_json: AsJson = False,
    nominal: reading.Nominal = None,
    ignore: reading.Ignore = None,
    weight: reading.Weight = None,
    text: reading.Text = None,
    number: reading.Number = None,
    calendar: reading.Calendar = None,
    words: reading.Words = None,
    labels: joining.Labels = None,
    key: joining.Key = None,
    time: joining.Time = None,
    label_time: joining.LabelTime = None,
    label_timeout: timeouts.LabelTimeout = None,
    default_label: timeouts.DefaultLabel = None,
    predictions: joining.Predictions = None,
    resume: Resume = False,
    overwrite: Overwrite = False,
    checkpoint_every: EveryRows = None,
    checkpoint_seconds: EverySeconds = None,
    keep_versions: versions.KeepVersions = None,
    hold: versions.Hold = None,
    no_replay: NoReplay = False,
    no_score: NoScore = False,
    bias_variance: BiasVariance = False,
    window: watching.Window = 1000,
    delay: Delay = None,
    metrics: watching.Metrics = None,
    metrics_every: MetricsEvery = None,
    report: Report = None,
    report_seconds: ReportSeconds = 30,
    prometheus: watching.Prometheus = None,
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
) -> None:
    """Learn a model in one pass, scoring each row before it is learned."""
    kafka = sources.client_options(kafka_option, kafka_config, schema_registry)
    out = sources.safe_to_show(out)
    rejects = sources.safe_to_show(rejects or out + ".rejects.jsonl")
    _check_flags(
        target=target, no_score=no_score, report=report, metrics=metrics, metrics_every=metrics_every
    )
    predictions = predictions and sources.safe_to_show(predictions)
    join = joining.JoinFlags(labels, key, time, label_time, label_timeout, default_label, predictions)
    join.check(source, target, delay=delay, bias_variance=bias_variance or None, metrics_every=metrics_every)
    history = versions.history_settings(keep_versions, hold)
    if history and isinstance(out, Address):
        raise StreamBNCError(f"{out} is in an object store, which has neither versions nor a guard")
    outputs = {
        "out": out,
        "rejects": rejects,
        "metrics": metrics,
        "report": report,
        "predictions": predictions,
    }
    sources.check_outputs([*source, *(labels or ())], **outputs)
    options = reading.read_options(
        target=target,
        nominal=nominal,
        ignore=ignore,
        weight=weight,
        text=text,
        number=number,
        calendar=calendar,
        words=words,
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

    from streambnc_connectors.monitoring import Monitor, snapshot
    from streambnc_connectors.monitoring.metrics import Every, MetricsFile
    from streambnc_connectors.pipeline.runner import Runner
    from streambnc_connectors.run import Checkpoints, Run

    with ExitStack() as stack:
        checkpoints = stack.enter_context(
            Checkpoints(
                out,
                resume=resume,
                overwrite=overwrite,
                every_rows=checkpoint_every,
                every_seconds=checkpoint_seconds,
                replay=not no_replay,
                **history,
            )
        )
        open_source = partial(
            sources.open_source,
            kafka=kafka,
            until_end=until_end,
            accept_data_loss=accept_data_loss,
            batch_size=checkpoint_every,
        )
        as_saved = resume and checkpoints.path.exists() and not model and not settings
        name, settings = model or models.DEFAULT_MODEL, [*reading.word_settings(words), *(settings or [])]
        if delay is not None and "label_delay" in models.parameter_names(name):
            settings = [f"label_delay={delay}", *settings]
        classifier = None if as_saved else models.build_model(name, settings)
        shared: dict[str, Any] = {"score": not no_score, "window": window, "max_rejected": max_rejected}
        shared["rejects"] = stack.enter_context(sources.open_rejects(rejects, kafka))
        run: Run | JoinRun
        if labels:
            run = join.open_run(stack, open_source, source, options, classifier, checkpoints, kafka, **shared)
        else:
            rows = stack.enter_context(open_source(source, options))
            run = Run(rows, classifier, checkpoints, bias_variance=bias_variance, delay=delay or 0, **shared)
        if as_saved and delay is not None and (stated := getattr(run.model, "label_delay", delay)) != delay:
            was = "without --delay" if stated is None else f"with --delay {stated}"
            raise StreamBNCError(f"{out} was learned {was}; resume it so, or start again with --overwrite")
        if checkpoints.in_use:
            console.note(f"resuming {out} after {run.rows:,} rows")
        observers: list[Callable[[Any], None]] = []
        at_the_end: list[Callable[[Any], None]] = []
        if metrics or prometheus or labels:
            run.monitor = Monitor(window)
        if metrics:
            observers.append(metrics_file := MetricsFile(metrics, metrics_every, append=checkpoints.in_use))
            at_the_end.append(metrics_file.write)
        if report:
            at_the_end.append(report_file := _ReportFile(report))
            observers.append(Every(report_seconds, report_file, at_once=False))
        if prometheus:
            observers.append(stack.enter_context(closing(watching.prometheus_endpoint(prometheus))))
        with show_progress() as progress:
            observers.append(progress)
            signal = (
                run.learn(observers, metrics_every) if isinstance(run, Run) else Runner(run).run(observers)
            )
        for finish in at_the_end:
            finish(run)

    status = snapshot(run)
    result = {
        **status,
        "model": models.short_name(run.model),
        "out": str(out) if checkpoints.in_use else None,
        "rejects": rejects if status["rejected"] else None,
        "interrupted": signal is not None,
    }
    console.print_json(result) if as_json else _print_result(result, window)
    # A signal is the normal end of an endless topic, but anywhere else it leaves the job unfinished.
    if signal is not None and (until_end or status["lag"] is None):
        console.note("stopped before the end; the same command with --resume goes on")
        raise typer.Exit(128 + signal)


def _check_flags(
    *, target: object, no_score: bool, report: object, metrics: object, metrics_every: object
) -> None:
    if target is None:
        raise StreamBNCError("name the label column with --target")
    if report and no_score:
        raise StreamBNCError("--report needs the scores that --no-score turns off")
    if metrics_every and not metrics:
        raise StreamBNCError("--metrics-every needs --metrics FILE")


class _ReportFile:
    def __init__(self, path: Path) -> None:
        self._path, self._rows = path, 0

    def __call__(self, run: Learner) -> None:
        from streambnc.report import write_report

        if run.tracker is not None and run.rows != self._rows:
            self._rows = run.rows
            write_report(self._path, {models.short_name(run.model): run.tracker})


def _print_result(result: dict[str, Any], window: int) -> None:
    earlier = f", {result['rows']:,} in all" if result["rows"] != result["new_rows"] else ""
    console.say(
        f"learned     {result['new_rows']:,} rows in {result['seconds']:.1f} s "
        f"({result['rows_per_second']:,.0f} rows/s){earlier}"
    )
    if "join" in result:
        joining.print_figures(result["join"])
    if result["unlabelled"]:
        console.say(f"unlabelled  {result['unlabelled']:,}, skipped")
    if result["tombstones"]:
        console.say(f"tombstones  {result['tombstones']:,}, skipped")
    if result["rejected"]:
        console.say(f"rejected    {result['rejected']:,}, kept in {result['rejects']}")
    for name, style in {"accuracy": ".2%", "log_loss": ".4f", "bias": ".4f", "variance": ".4f"}.items():
        overall, recent = result[name], result["rolling"][name]
        if overall is not None:
            rolling = f" (last {window:,} rows: {recent:{style}})" if recent is not None else ""
            console.say(f"{name.replace('_', ' '):<12}{overall:{style}}{rolling}")
    if result["accuracy"] is not None and "join" in result:
        lateness = timeouts.as_text(result["join"]["lateness_median_seconds"] or 0)
        console.say(
            f"scores are of the predictions as they were made; the median label came {lateness} later"
        )
    elif result["accuracy"] is not None:
        late = f"{result['delay']:,} rows late" if result["delay"] > 1 else "before the next row (delay 0)"
        console.say(f"scores hold if each label comes {late}")
    if result["warning"]:
        console.warn(f"do not trust this model: {result['warning']}")
    saved = f"saved in {result['out']}" if result["out"] else "not saved, as it has learned nothing"
    if (kept := result["versions"])["holding"]:
        saved = f"held back as version {kept['latest']}; {result['out']} is still version {kept['served']}"
    console.say(f"model       {result['model']}, {saved}")
