"""The parts of the report about one model. A part with nothing to show is None."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from streambnc.evaluation.diagnosis import worse_than_frequencies
from streambnc.report import overview, plots, tables
from streambnc.report.markup import Html, card, either_width, image, table, tag
from streambnc.report.network import draw
from streambnc.report.text import decimal, percent, visible

if TYPE_CHECKING:
    from streambnc.evaluation import BiasVariance, Threshold, Tracker
    from streambnc.evaluation.backtest import Backtest
    from streambnc.inspection.overview import Overview
    from streambnc.inspection.summary import FeatureSummary, ModelSummary

MAX_TABLE_ROWS = 300
MAX_CONFUSION_CLASSES = 30
MAX_NARROW_CLASSES = 7
MAX_NARROW_INCHES = 6.8
MARKED_EVENTS = {"restructure": "restructuring", "drift": "drift"}
RIGHT_RGB, WRONG_RGB = "37 99 168", "194 55 47"


def span_of_points(tracker: Tracker) -> str:
    rows = tracker.history()["row"]
    return f"Each point covers up to about {max(tracker.window, int(rows[0])):,} rows."


def event_rows(tracker: Tracker, summary: ModelSummary | None) -> dict[str, list[int]]:
    """The model's restructurings and drifts, by the tracker's count of rows."""
    events: dict[str, list[int]] = {}
    if summary is not None:
        # The model may have learned rows before it was tracked, and with late labels it lags behind.
        shift = tracker.n_rows - summary.n_rows
        for row, kind in summary.events:
            if kind in MARKED_EVENTS and row + shift > 0:
                events.setdefault(MARKED_EVENTS[kind], []).append(row + shift)
    return events


def diagnosis(trackers: Mapping[str, Tracker]) -> Html | None:
    names_of: dict[tuple[str, str, str], list[str]] = {}
    for name, tracker in trackers.items():
        for finding in tracker.diagnosis() or worse_than_frequencies(tracker.summary()):
            names_of.setdefault((finding.title, finding.evidence, finding.advice), []).append(visible(name))
    items = [
        tag(
            "li",
            tag("strong", f"{', '.join(names)}: {title}."),
            f" {visible(evidence, 1000)} ",
            tag("em", advice),
        )
        for (title, evidence, advice), names in names_of.items()
    ]
    explanation = "What holds each model back, by this run's own figures, and what to try next."
    return card("Diagnosis", explanation, tag("ul", *items), wide=True) if items else None


def backtest(result: Backtest) -> Iterator[Html]:
    summary = result.summary
    if compared := [table(*each) for each in tables.differences(summary)]:
        content = tag("div", *compared)
        if gains := result.gains():
            picture = plots.gains(gains, summary["review_share"])
            content = tag("div", image(picture, "Recall by the share reviewed"), content, class_="beside")
        yield card(
            "Backtest", visible(tables.about(summary) or "On the same rows.", 1000), content, wide=True
        )
    for way, parts in summary["by"].items():
        key, title = tables.main_measure(summary), f"By {visible(way)}"
        drawing = partial(
            plots.segments, parts, key, tables.measure(summary, key), way in ("day", "week", "month")
        )
        explanation = f"{'Lower' if key == 'log_loss' else 'Higher'} is better in the chart."
        yield card(
            title, explanation, either_width(drawing, title), table(*tables.segments(summary, way)), wide=True
        )


def thresholds(tracker: Tracker, chosen: Mapping[str, Threshold | None]) -> Html | None:
    if (curve := tracker.thresholds()) is None:
        return None
    explanation = (
        f"What comes of flagging each row whose probability of {visible(curve.positive)} is at least the"
        " threshold. Precision is the share of the flagged rows that are of that class; recall, the share"
        " of that class that is flagged. The dots are the table's rows."
    )
    picture = image(plots.precision_recall(curve, chosen), "The precision-recall curve")
    both = tag("div", picture, table(*tables.thresholds(curve.table(), chosen)), class_="beside")
    return card("Choosing a threshold", explanation, both, wide=True)


def over_time(tracker: Tracker, summary: ModelSummary | None) -> Html:
    title, explanation = "Error over time", span_of_points(tracker)
    if tracker.bias_variance is not None:
        loss = tables.LOSSES.get(tracker.bias_variance.loss, "error")
        title = f"{loss[0].upper()}{loss[1:]}, bias and variance over time"
        explanation += (
            f" Variance is stacked on bias; both come from {tracker.bias_variance.n_replicas} replicas."
        )
        if tracker.bias_variance.is_sampled:
            explanation += " On a run this long, their later figures come from a sample of the rows."
    if "restructuring" in (events := event_rows(tracker, summary)):
        explanation += " At a restructuring, the model changed its bins or tables."
    picture = either_width(partial(plots.error_over_time, tracker, events), title)
    return card(title, explanation, picture, wide=True)


def network_and_features(summary: ModelSummary) -> list[Html]:
    """Side by side, unless the drawing would have to shrink until its names are hard to read."""
    picture = draw(summary)
    is_wide = picture.get_figwidth() > MAX_NARROW_INCHES
    explanation = "An arrow goes from a parent to its child: the child is read in the light of the parent."
    if len(summary.networks) > 1:
        explanation += f" This is the first of {len(summary.networks):,} members."
    both = either_width(lambda narrow=False: draw(summary, narrow=True) if narrow else picture, "The network")
    return [card("Network", explanation, both, wide=is_wide), _features(summary, is_wide)]


def whole_model(summary: ModelSummary, whole: Overview) -> list[Html]:
    """For the adaptive model, of which no one network tells much."""
    picture = either_width(partial(overview.draw, whole), "What carries the decisions, and how the odds move")
    by_name = {feature.name: feature for feature in summary.features}
    rows = []
    for worth in whole.features[:MAX_TABLE_ROWS]:
        feature = by_name.get(worth.names[0])  # words have no summary
        adds = decimal(worth.gain) if worth.is_clear else "an id" if worth.is_id else "unclear"
        bar = _bar(worth.gain / whole.features[0].gain if worth.is_clear else 0)
        n_values, alone = (len(feature.states), _alone(feature)) if feature else (worth.n_words, "")
        rows.append([worth.names[0], f"{n_values:,}", alone, adds, bar])
    explanation = (
        "Adds: the log loss that comes back when the column is shuffled. Alone: the log loss that it removes"
        " by itself. Both are on rows left out of the counts."
    )
    return [
        card("The model as a whole", "As it stands after the last row.", picture, wide=True),
        card(
            "Features",
            explanation + _left_out(len(whole.features)),
            table(["feature", "values or bins", "alone", "adds", ""], rows),
            wide=True,
        ),
    ]


def _features(summary: ModelSummary, is_wide: bool) -> Html:
    most = max(summary.features[0].gain, 1e-12)
    parents = summary.networks[0].parents if summary.networks else {}
    rows = []
    for feature in summary.features[:MAX_TABLE_ROWS]:
        bar = _bar(0 if feature.is_id else max(feature.gain, 0) / most)
        rows.append([feature.name, f"{len(feature.states):,}", _alone(feature), bar])
        if is_wide:
            names = ", ".join(visible(parent) for parent in parents.get(feature.name, ()))
            rows[-1].append(tag("td", names, class_="names"))
    header = ["feature", "values or bins", "alone", "", *(["parents"] if is_wide else [])]
    explanation = "Ranked by the log loss that each removes by itself, on rows left out of the counts."
    return card("Features", explanation + _left_out(len(summary.features)), table(header, rows), wide=is_wide)


def _bar(share: float) -> Html:
    return tag("td", tag("div", style=f"width: {share:.1%}"), class_="bar")


def _alone(feature: FeatureSummary) -> str:
    return "an id" if feature.is_id else decimal(max(feature.gain, 0))


def confusion(tracker: Tracker) -> Html:
    labels, counts = tracker.confusion()
    explanation = "True classes down, predicted classes across. The shade is the share of the true class."
    totals = np.maximum(counts.sum(axis=1), 1)
    kept = np.sort(np.argsort(-totals, kind="stable")[:MAX_CONFUSION_CLASSES])
    if len(kept) < len(labels):
        explanation += f" Only {len(kept)} common classes are shown."
    rows = [
        [labels[true], *(_shaded(counts[true, guess], totals[true], true == guess) for guess in kept)]
        for true in kept
    ]
    grid = table(["", *(visible(labels[guess], 24) for guess in kept)], rows, "confusion")
    return card("Confusion matrix", explanation, grid, wide=len(kept) > MAX_NARROW_CLASSES)


def classes(summary: dict[str, Any]) -> Html:
    header, rows = tables.by_class({"": summary})
    explanation = "Precision: how often a prediction of the class is right. Recall: how much of it is found."
    return card("Classes", explanation + _left_out(len(rows)), table(header, rows[:MAX_TABLE_ROWS]))


def calibration(tracker: Tracker, summary: dict[str, Any]) -> Html | None:
    levels = tracker.calibration()
    if not len(levels):
        return None
    subject = (
        "the predicted class" if summary["positive"] is None else f"the class {visible(summary['positive'])}"
    )
    explanation = (
        f"The probability of {subject}; a larger dot has more rows. Over all rows, it is"
        f" {100 * summary['calibration_error']:.3g} points from the share that came true, on average."
    )
    return card("Calibration", explanation, image(plots.calibration(levels), "Calibration"))


def members(tracker: Tracker, cross_validated: BiasVariance | None) -> Html | None:
    if cross_validated is not None:
        result, origin = cross_validated, "By cross-validation"
    elif tracker.bias_variance is not None:
        result, origin = tracker.bias_variance.overall(), "Over all rows"
    else:
        return None
    if not result.members:
        return None
    explanation = f"{origin}. An ensemble below its members has removed variance; one to their left, bias."
    return card("Members and ensemble", explanation, image(plots.member_cloud(result), "The members"))


def _shaded(count: int, total: int, is_right: bool) -> Html:
    if not count:
        return tag("td")
    depth = 0.04 + 0.9 * np.sqrt(count / total)
    style = f"background: rgb({RIGHT_RGB if is_right else WRONG_RGB} / {depth:.2f})"
    return tag(
        "td",
        f"{count:,}",
        style=style + ("; color: #fff" if depth > 0.68 else ""),
        title=percent(count / total),
    )


def _left_out(n_rows: int) -> str:
    return f" The first {MAX_TABLE_ROWS} of {n_rows:,} are shown." if n_rows > MAX_TABLE_ROWS else ""
