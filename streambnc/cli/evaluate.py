"""streambnc evaluate"""

from __future__ import annotations

import math
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from streambnc.cli import console, models, reading, scoreboard, sources
from streambnc.cli.flags import Group, flag, json_switch, refuse
from streambnc.cli.joining import JoinFlags, print_figures
from streambnc.cli.models import DEFAULT_SEED
from streambnc.cli.progress import show_progress
from streambnc.cli.timeouts import TimeoutFlags, timeout_of
from streambnc.errors import StreamBNCError, first_few

if TYPE_CHECKING:
    from streambnc.cli.model_set import ModelSet
    from streambnc.evaluation import Finding, Threshold, Thresholds, Tracker
    from streambnc.values.options import ReadOptions


class BacktestFlags(Group):
    panel = "Backtest"
    baseline: str | None = flag("The incumbent's scores, to compare with. It is no feature.", "COLUMN")
    by: list[str] | None = flag(
        "Figures for each value, or each period. Repeatable.", "COLUMN|day|week|month"
    )
    score_from: str | None = flag("Score none of the first rows, or none before this date.", "ROWS|TIME")
    review_share: str | None = flag("Precision and recall if this share is reviewed, such as 1%.", "SHARE")
    cost_column: str | None = flag("What missing each row costs, if a false alarm costs 1.", "COLUMN")


Definition = Literal["paper", "by_row"]
Loss = Literal["zero_one", "log", "brier"]
_scoring = partial(flag, rich_help_panel="Scores")
_splitting = partial(flag, rich_help_panel="Bias and variance")
_deciding = partial(flag, rich_help_panel="Thresholds, for two classes")


def evaluate(
    source: sources.Sources,
    shared: models.SettingFlags,
    columns: reading.LabelledFlags,
    inputs: sources.SourceFlags,
    late: JoinFlags,
    backtest: BacktestFlags,
    model: list[str] | None = flag(
        f"One or more of {', '.join(models.NAMES)}, each with any settings of its own, as in kdb:k=3."
        f" A FILE.sbnc is scored as it was saved. The default is {models.DEFAULT_MODEL}.",
        "NAME...",
    ),
    as_json: bool = json_switch(),
    report: Path | None = _scoring("Write an HTML report.", "FILE.html"),
    window: int = _scoring("What the rolling figures cover.", "ROWS", default=1000, min=1),
    delay: int = _scoring("Let each label arrive this late.", "ROWS", default=0, min=0),
    positive: str | None = _scoring("The class to look for. Default: the rarer of two.", "LABEL"),
    no_diagnosis: bool = _scoring("Skip the trials of what holds a model back.", default=False),
    thresholds: bool = _deciding("Print a table of thresholds.", default=False),
    miss_cost: float | None = _deciding("Find the cheapest, if a miss costs N false alarms.", "N"),
    precision: float | None = _deciding("Find the best with this precision.", "SHARE"),
    recall: float | None = _deciding("Find the best with this recall.", "SHARE"),
    replicas: int | None = _splitting("Copies of each model: 10, or in a backtest 0.", "N", min=0),
    cv: bool = _splitting("Cross-validate instead, with all rows in memory.", default=False),
    repeats: int = _splitting("Repeats of the cross-validation.", "N", default=10, min=1),
    folds: int = _splitting("Folds of the cross-validation.", "N", default=3, min=2),
    definition: Definition = _splitting("How error is split into bias and variance.", default="paper"),
    loss: Loss = _splitting("Split the error, the log loss or the Brier score.", default="zero_one"),
    seed: int = _splitting("Fixes the folds, and the rows replicas learn.", "N", default=DEFAULT_SEED, min=0),
) -> None:
    """Run models side by side in one pass, and show how well they do and why they err."""
    source, names = models.sources_and_models(source, model or [])
    source, options = list(map(sources.safe_to_show, source)), columns.options()
    saved = list(filter(models.is_saved, names))
    of_the_join = [f"--{name}" for name in ("labels", "key", "predictions") if getattr(late, name)]
    asked = [*backtest.given(), *of_the_join, *(f"--model {name}" for name in saved)]
    replicas = (0 if asked else 10) if replicas is None else replicas
    _check_flags(replicas=replicas, cv=cv, delay=delay, weight=columns.weight)
    refuse(asked if cv else [], "cannot be used with --cv")
    aims = _Aims(None if backtest.cost_column else miss_cost, precision, recall)
    thresholds = thresholds or aims != _Aims()
    aims._replace(miss_cost=miss_cost).check(is_asked=thresholds, cv=cv)
    is_timed = _check_times(late, source, columns.target, is_backtest=bool(asked), cv=cv, delay=delay)
    timeout = timeout_of(late.label_timeout) if late.labels else late.timeout_in_a_table()
    default = late.default_class(options)
    if timeout == 0 or (default is not None and timeout is None):
        raise StreamBNCError(f"--label-timeout {late.label_timeout} leaves no time at which a wait can end")
    predictions = late.predictions and sources.safe_to_show(late.predictions)
    taken = [*source, *(late.labels or ()), *saved]
    sources.check_outputs(taken, rejects=inputs.rejects, report=report, predictions=predictions)

    from streambnc.cli.backtest import BacktestRows
    from streambnc.cli.model_set import ModelSet, build_models
    from streambnc.evaluation import Tracker, bias_variance
    from streambnc.evaluation.recorder import Recorder
    from streambnc.evaluation.tracker import share_trials
    from streambnc.report import write_report
    from streambnc_connectors.join.log import TIME_COLUMNS
    from streambnc_connectors.pipeline.predictions import prediction_file

    entrants = build_models(names, [*columns.model_settings(), *(shared.settings or [])])
    splitting: dict[str, Any] = {"seed": seed, "definition": definition, "loss": loss}
    track = partial(
        Recorder if asked else Tracker,
        window=window,
        bias_variance=replicas > 0,
        delay=delay,
        n_replicas=replicas,
        diagnose=not no_diagnosis,
        label_timeout=timeout,
        default_label=default,
        **splitting,
    )
    times = TIME_COLUMNS if late.labels and is_timed else list(filter(None, [late.time, late.label_time]))
    kept = (
        BacktestRows(backtest, options, late.key, late.time or "time" if times else None) if asked else None
    )
    entered = ModelSet(
        entrants, track if report or not cv else None, cv, times, timeout is not None, default, kept
    )
    sink = None if not predictions or sources.is_kafka(predictions) else prediction_file(predictions)
    # These need all of their rows first, so they cannot wait on a topic for ever.
    inputs.until_end |= cv or bool(asked)
    options = replace(options, needed=entered.needed)
    signal, status = _run(source, options, inputs, late, entered, timeout, default)
    trackers = entered.trackers
    for tracker in trackers.values() if is_timed else ():
        tracker.flush()
    share_trials(trackers.values())
    unfinished = signal is not None and (inputs.until_end or status["lag"] is None)

    cross_validated = {}
    for name, entrant in entered.entrants.items() if cv and not unfinished else ():
        console.note(f"cross-validating {name}")
        cross_validated[name] = bias_variance(entrant, *entered.kept_rows(), repeats, folds, **splitting)
    if positive is not None and trackers:
        label = _find_label(positive, next(iter(trackers.values())))
        for tracker in trackers.values():
            tracker.positive = label
    compared = kept.finish(trackers, miss_cost) if kept else None
    if kept and predictions:
        with closing(sink) if sink else sources.open_sink(predictions, "predictions", inputs.kafka) as place:
            kept.write(place, trackers, status["target"])
        console.note(f"wrote {predictions}")

    figures: dict[str, dict[str, Any]]
    if cv:
        figures = {
            name: ({"accuracy": 1 - result.error} if loss == "zero_one" else {}) | result.to_dict()
            for name, result in cross_validated.items()
        }
    else:
        figures = {name: tracker.summary() for name, tracker in trackers.items()}
    counts = {key: status[key] for key in ("rows", "rejected", "unlabelled")}
    counts["unlabelled"] += entered.n_unlabelled
    if entered.n_unlabelled and default is None and len(next(iter(figures.values()))["classes"]) < 2:
        console.warn("the labels are all of one class; name the other rows' class with --default-label")
    method: dict[str, Any] = (
        {"repeats": repeats, "folds": folds} if cv else {"window": window, "delay": delay}
    )
    if is_timed:
        method |= {"time": late.time, "label_time": late.label_time or late.time}
        method |= {"label_timeout": timeout, "default_label": default}
    curves = _curves(trackers) if thresholds else {}
    chosen = {name: aims.choose(curve) for name, curve in curves.items()}
    labelled = {name: {aims.label(aim): point for aim, point in own.items()} for name, own in chosen.items()}
    try:
        if as_json:
            result = {**counts, **method, "interrupted": signal is not None, "models": figures}
            if not (cv or no_diagnosis):
                result["diagnosis"] = {
                    n: list(map(_finding_as_json, t.diagnosis() or ())) for n, t in trackers.items()
                }
            if thresholds:
                result["thresholds"] = {name: _curve_as_json(curves[name], chosen[name]) for name in curves}
            more = {"backtest": compared and compared.summary, "join": status["join"]}
            console.print_json(result | {key: part for key, part in more.items() if part})
        else:
            if status["join"]:
                print_figures(status["join"] | {"open": 0, "provisional": 0})
            console.say(_heading(counts, method, saved))
            if cv:
                scoreboard.print_bias_variance(figures)
            else:
                scoreboard.print_figures(figures, compared.summary if compared else None)
            if not cv and any(t.bias_variance and t.bias_variance.is_sampled for t in trackers.values()):
                console.say("On a run this long, the replicas' figures for all rows are from a sample.")
            for name, curve in curves.items():
                scoreboard.print_thresholds(name, curve, labelled[name], figures[name]["rows"])
            scoreboard.print_findings({name: tracker.diagnosis() or [] for name, tracker in trackers.items()})
    finally:  # also when the reader of the figures, such as head, has gone
        if report:
            write_report(
                report,
                trackers,
                _title(source),
                cross_validated=cross_validated,
                thresholds=labelled,
                backtest=compared,
            )
            console.note(f"wrote {report}")
    inputs.exit_if_cut_short(signal, status["lag"])


class _Aims(NamedTuple):
    """What a threshold is wanted for."""

    miss_cost: float | None = None
    precision: float | None = None
    recall: float | None = None

    def check(self, *, is_asked: bool, cv: bool) -> None:
        if is_asked and cv:
            raise StreamBNCError("thresholds come from scoring the stream, so they cannot be had with --cv")
        if self.miss_cost is not None and not 0 < self.miss_cost < math.inf:
            raise StreamBNCError(f"--miss-cost takes a number above 0, not {self.miss_cost:g}")
        for name, share in [("--precision", self.precision), ("--recall", self.recall)]:
            if share is not None and not 0 <= share <= 1:
                raise StreamBNCError(f"{name} takes a share between 0 and 1, such as 0.9, not {share:g}")

    def choose(self, curve: Thresholds) -> dict[str, Threshold | None]:
        ways: tuple[Any, ...] = curve.cheapest, curve.for_precision, curve.for_recall
        return {aim: way(x) for aim, way, x in zip(self._fields, ways, self, strict=True) if x is not None}

    def label(self, aim: str) -> str:
        return f"{aim.replace('_', ' ')} {getattr(self, aim):g}"


def _curves(trackers: dict[str, Tracker]) -> dict[str, Thresholds]:
    """The pass is over by now, so a stream that has none only earns a warning."""
    curves = {name: curve for name, tracker in trackers.items() if (curve := tracker.thresholds())}
    if not curves:
        console.warn("thresholds need two classes, and some predicted rows of the positive one")
    return curves


def _curve_as_json(curve: Thresholds, chosen: dict[str, Threshold | None]) -> dict[str, Any]:
    picks = {aim: point and point.to_dict() for aim, point in chosen.items()}
    table = [point.to_dict() for point in curve.table()]
    return {"positive": curve.positive, "rows": curve.n_rows, "table": table, **picks}


def _finding_as_json(finding: Finding) -> dict[str, Any]:
    words = {name: getattr(finding, name) for name in ("kind", "title", "evidence", "advice")}
    return {**words, "flags": scoreboard.flags_for(finding) or None}


def _check_flags(*, replicas: int, cv: bool, delay: int, weight: object) -> None:
    if replicas == 1:
        raise StreamBNCError("--replicas takes 2 or more, or 0 to leave out bias and variance")
    if cv and (delay or weight):
        raise StreamBNCError(f"--cv cannot be used with {'--delay' if delay else '--weight'}")


def _check_times(
    late: JoinFlags, source: list[str], target: str | None, *, is_backtest: bool, cv: bool, delay: int
) -> bool:
    """Returns whether the labels have times."""
    is_timed = bool(late.label_time or (late.labels and (late.time or sources.is_kafka(source[0]))))
    if (late.label_time and not (late.time or late.labels)) or (late.time and not (is_timed or is_backtest)):
        raise StreamBNCError("--time and --label-time go together: give both or neither")
    if is_timed and (cv or delay):
        raise StreamBNCError(f"--time cannot be used with {'--cv' if cv else '--delay'}")
    if target in (late.time, late.label_time):
        raise StreamBNCError(f"{target!r} cannot be both the label and a time")
    refuse([] if late.is_join else late.given(TimeoutFlags), "needs --time and --label-time")
    if late.labels or late.predictions:
        late.check_columns(source, target)
    return is_timed


def _run(
    source: list[str],
    options: ReadOptions,
    inputs: sources.SourceFlags,
    late: JoinFlags,
    entered: ModelSet,
    timeout: float | None,
    default: Any,
) -> tuple[int | None, dict[str, Any]]:
    """The one pass. Returns the signal that stopped it, if one did, and its counts."""
    from streambnc import NaiveBayesClassifier
    from streambnc.cli.model_set import times_in
    from streambnc.values.names import named_in
    from streambnc.values.sources import as_learned
    from streambnc.values.tables import TableReader
    from streambnc_connectors.files.source import FileSource, SortedLog
    from streambnc_connectors.join.log import JoinedLog
    from streambnc_connectors.pipeline.checkpoints import RunRecord
    from streambnc_connectors.pipeline.runner import Runner
    from streambnc_connectors.run import Run

    saved = {name: model for name, model in entered.entrants.items() if models.is_saved(name)}
    reader, signal, joined = next(iter(saved.values()), NaiveBayesClassifier()), None, {}
    with ExitStack() as stack:
        bad: dict[str, Any] = {"rejects": stack.enter_context(inputs.open_rejects())}
        bad["max_rejected"] = inputs.max_rejected
        progress = stack.enter_context(show_progress())
        rows: Any
        if late.labels:
            events, labels = map(
                stack.enter_context, map(inputs.open, (source, late.labels), late.sides(options))
            )
            rows = stack.enter_context(
                JoinedLog(events, labels, reader, timeout=timeout, default_label=default, **bad)
            )
            signal, joined, bad = Runner(rows).run([progress]), rows.status(), {}
        else:
            options = replace(options, label_optional=bool(entered.time_columns))
            options = as_learned(reader, options) if saved else options
            # A time that gives way to its calendar's parts is kept as it is written.
            parted = (name for name, reading in TableReader(options).readings.items() if reading.is_calendar)
            kept = named_in([*options.calendar, *parted], filter(None, [late.time, late.label_time]))
            options = replace(options, keep_text=tuple(kept))
            rows = stack.enter_context(inputs.open(source, options))
            if entered.time_columns and isinstance(rows, FileSource):
                rows = SortedLog(source, options)
                rows.time_of = lambda table: times_in(table, entered.own_name(entered.time_columns[0]))
        for name, model in saved.items():
            record = RunRecord.of(model)
            if record and record.source.get("events", record.source) == rows.identity():
                console.warn(f"{name} learned from this source, so it is scored on rows that it has seen")
        entered.options = lambda: rows.options
        run = Run(rows, entered, score=False, **bad)
        signal = run.learn([progress]) or signal
    status = run.status() | {"target": rows.target, "join": joined.get("join")}
    return signal, status | {"rejected": status["rejected"] + joined.get("rejected", 0)}


def _find_label(text: str, tracker: Tracker) -> Any:
    """The label that is written as `text`. The pass is over by now, so a mistake only earns a warning."""
    labels = [row["label"] for row in tracker.summary()["classes"]]
    matches = [label for label in labels if str(label) == text]
    matches += [label for label in labels if str(label).lower() == text.lower()]
    if not matches:
        console.warn(f"--positive {text} is none of the labels, so it is passed over")
    return matches[0] if matches else None


def _title(source: list[str]) -> str:
    names = ["standard input" if place == "-" else Path(place).name or place for place in source]
    return first_few(names, 3)


def _heading(counts: dict[str, int], method: dict[str, Any], saved: list[str]) -> str:
    if "folds" in method:
        how = "{repeats} x {folds}-fold cross-validation"
    elif "time" in method:
        method = method | {key: method[key] or "timestamp" for key in ("time", "label_time")}
        how = "each predicted at its {time} and labelled at its {label_time}"
    else:
        how = "each scored and then learned" + ", labels {delay:,} rows late" * (method["delay"] > 1)
    others = "".join(f"; {counts[key]:,} {key}" for key in ("rejected", "unlabelled") if counts[key])
    others += f"; nothing is learned by {', '.join(saved)}" * bool(saved)
    return f"{counts['rows']:,} rows, {how.format(**method)}{others}"
