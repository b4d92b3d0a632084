"""streambnc learn"""

from __future__ import annotations

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from streambnc.cli import console, joining, models, sources, timeouts
from streambnc.cli.checkpoints import ResumeFlags
from streambnc.cli.flags import REQUIRED, Group, flag, json_switch, switch
from streambnc.cli.monitoring import MonitoringFlags
from streambnc.cli.progress import show_progress
from streambnc.cli.reading import LabelledFlags
from streambnc.errors import StreamBNCError

if TYPE_CHECKING:
    from streambnc_connectors.join.run import JoinRun
    from streambnc_connectors.pipeline.learner import Learner


class RowScoreFlags(Group):
    """Those that count rows, and so mean nothing in a join."""

    panel = "Scores"
    bias_variance: bool = switch("Track bias and variance, on 10 more replicas.")
    delay: int | None = flag(
        "Labels will come this late, and are scored so. Without it, the scores forecast the saved file.",
        "ROWS",
        min=0,
    )
    metrics_every: int | None = flag("Write --metrics by rows instead.", "ROWS", min=1)


class ScoreFlags(RowScoreFlags):
    no_score: bool = switch("Only learn. This is much faster.")
    report: Path | None = flag("Write an HTML report.", "FILE.html")
    report_seconds: float = flag("Refresh the report this often.", "SECONDS", default=30, min=0)


def learn(
    source: sources.Sources,
    *,
    out: str = flag("The model file, or an s3:// address.", "MODEL", default=REQUIRED),
    model: models.ModelFlags,
    columns: LabelledFlags,
    join: joining.JoinFlags,
    saving: ResumeFlags,
    scores: ScoreFlags,
    monitoring: MonitoringFlags,
    inputs: sources.SourceFlags,
    as_json: bool = json_switch(),
) -> None:
    """Learn a model in one pass, scoring each row before it is learned."""
    out, options, window = sources.safe_to_show(out), columns.options(), monitoring.window
    inputs.rejects = sources.safe_to_show(inputs.rejects or out + ".rejects.jsonl")
    join.predictions = join.predictions and sources.safe_to_show(join.predictions)
    if scores.report and scores.no_score:
        raise StreamBNCError("--report needs the scores that --no-score turns off")
    if scores.metrics_every and not monitoring.metrics:
        raise StreamBNCError("--metrics-every needs --metrics FILE")
    join.check(source, columns.target, scores.given(RowScoreFlags))
    outputs = {"rejects": inputs.rejects, "metrics": monitoring.metrics, "report": scores.report}
    taken = [*source, *(join.labels or ()), *filter(None, [model.start_from])]
    sources.check_outputs(taken, out=out, **outputs, predictions=join.predictions)

    from streambnc_connectors.monitoring import Monitor, snapshot
    from streambnc_connectors.monitoring.metrics import Every
    from streambnc_connectors.pipeline.runner import Runner
    from streambnc_connectors.run import Run

    with ExitStack() as stack:
        checkpoints, delay = stack.enter_context(saving.open(out)), scores.delay
        classifier = model.first_model(checkpoints, columns, delay=delay)
        open_source = partial(inputs.open, batch_size=saving.checkpoint_every)
        shared: dict[str, Any] = {"score": not scores.no_score, "window": window}
        shared |= {"rejects": stack.enter_context(inputs.open_rejects()), "max_rejected": inputs.max_rejected}
        run: Run | JoinRun
        if join.is_join:
            run = join.open_run(
                stack, open_source, source, options, classifier, checkpoints, inputs.kafka, **shared
            )
        else:
            rows = stack.enter_context(open_source(source, options))
            run = Run(
                rows, classifier, checkpoints, bias_variance=scores.bias_variance, delay=delay, **shared
            )
        if checkpoints.in_use:
            model.apply(run.model, columns)
            stated = getattr(run.model, "label_delay", delay)
            if delay not in (None, stated) and not model.start_from:
                was = "without --delay" if stated is None else f"with --delay {stated}"
                raise StreamBNCError(
                    f"{out} was learned {was}; resume it so, or start again with --overwrite"
                )
            console.note(f"resuming {out} after {run.rows:,} rows")
        if monitoring.metrics or monitoring.prometheus or join.is_join:
            run.monitor = Monitor(window)
        every_rows, report = scores.metrics_every, scores.report and _ReportFile(scores.report)
        observers = stack.enter_context(
            monitoring.observers(run, append=checkpoints.in_use, every_rows=every_rows)
        )
        if report and run.tracker is not None:
            run.tracker.keep_rows()
            observers.append(Every(scores.report_seconds, report, at_once=False))
        with show_progress() as progress:
            observers.append(progress)
            signal = run.learn(observers, every_rows) if isinstance(run, Run) else Runner(run).run(observers)
        if report:
            report(run)

    status = snapshot(run)
    result = {
        **status,
        "model": models.short_name(run.model),
        "out": str(out) if checkpoints.in_use else None,
        "rejects": inputs.rejects if status["rejected"] else None,
        "interrupted": signal is not None,
    }
    console.print_json(result) if as_json else _print_result(result, window)
    inputs.exit_if_cut_short(signal, status["lag"], "; the same command with --resume goes on")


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
    if (result["unpredicted"] or 0) > 1:
        console.say(f"unscored    {result['unpredicted']:,} rows, which came before the model could predict")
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
