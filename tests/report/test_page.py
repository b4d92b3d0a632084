import os
import shutil
import subprocess

import numpy as np
import pyarrow as pa
import pytest
from river import ensemble, naive_bayes

import streambnc as sb
from streambnc.evaluation import BiasVariance, Tracker
from streambnc.report import cards, plots, write_report
from tests.evaluation.streams import flipping_stream, noisy_stream
from tests.report.pages import AWKWARD_NAMES, Page

SCRIPT = AWKWARD_NAMES[0]


def tracked(model, X, y, **options):
    tracker = Tracker(model, window=100, n_replicas=3, seed=0, **options)
    tracker.update_many(X, y)
    return tracker


def written(folder, trackers, **options):
    write_report(folder / "report.html", trackers, **options)
    return Page((folder / "report.html").read_text(encoding="utf-8"))


@pytest.fixture(scope="module")
def awkward_report(tmp_path_factory):
    X, y = noisy_stream(400, labels=(f"{SCRIPT} label", "$y_1$"))
    X = pa.table(X.columns * 2, names=AWKWARD_NAMES)
    trackers = {
        f"{SCRIPT} model": tracked(sb.RandomKDBClassifier(n_models=3, seed=0), X, y, bias_variance=True),
        "_$tree$": tracked(naive_bayes.GaussianNB(), X, y),
    }
    path = tmp_path_factory.mktemp("report") / "report.html"
    write_report(path, trackers, f"</title>{SCRIPT}")
    return path, trackers


def check_awkward_names(page):
    assert not page.texts("script")
    assert set(AWKWARD_NAMES) <= set(page.texts("text"))  # the drawing
    assert {*AWKWARD_NAMES, f"{SCRIPT} label", "$y_1$", f"{SCRIPT} model"} <= set(page.texts("th"))
    assert {f"{SCRIPT} model", "_$tree$"} <= {text.strip() for text in page.texts("text")}  # the legend
    assert page.texts("h1") == [f"</title>{SCRIPT}"]


def test_awkward_names_appear_as_they_are_written(awkward_report):
    check_awkward_names(Page(awkward_report[0].read_text(encoding="utf-8")))


@pytest.mark.browser
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_a_browser_reads_awkward_names_as_text(awkward_report, tmp_path):
    flags = ["--headless", "--disable-gpu", "--disable-background-networking", f"--user-data-dir={tmp_path}"]
    if os.geteuid() == 0:
        flags.append("--no-sandbox")  # Chromium does not start as root without it
    command = ["chromium", *flags, "--dump-dom", awkward_report[0].as_uri()]
    check_awkward_names(Page(subprocess.check_output(command, encoding="utf-8", timeout=120)))


def test_the_page_refers_to_nothing_outside_itself(awkward_report):
    markup = awkward_report[0].read_text(encoding="utf-8")
    attributes = [pair for _, pairs, _ in Page(markup).elements for pair in pairs.items()]
    links = [value for name, value in attributes if name.endswith(("href", "src"))]
    assert {link[0] for link in links} == {"#"}
    assert markup.count("url(") == markup.count("url(#")
    assert "@import" not in markup


def test_the_page_has_every_part_and_the_trackers_figures(awkward_report):
    path, trackers = awkward_report
    page = Page(path.read_text(encoding="utf-8"))
    scores = ["Confusion matrix", "Classes", "Calibration"]
    ours = ["Error, bias and variance over time", "Network", "Features", *scores, "Members and ensemble"]
    of_each = [*ours, "Choosing a threshold", "Error over time", *scores, "Choosing a threshold"]
    assert page.texts("h3") == ["Scores", "Diagnosis", "Error side by side", *of_each]
    assert {"restructuring", "bias", "variance", "3 members"} <= set(page.texts("text"))
    for tracker in trackers.values():
        counts = tracker.confusion()[1].ravel()
        assert {f"{tracker.summary()['accuracy']:.2%}", *map(str, counts)} <= set(page.texts("td"))
    ranked = [feature.name for feature in next(iter(trackers.values())).model._summary().features]
    assert [name for name in page.texts("th") if name in AWKWARD_NAMES] == ranked


def test_the_default_model_is_shown_whole_with_an_id_last(tmp_path):
    X, y = noisy_stream(300)
    X = X.add_column(0, SCRIPT, pa.array([f"c{i}" for i in np.random.default_rng(0).integers(200, size=300)]))
    page = written(tmp_path, {"default": tracked(sb.AdaptiveKDBClassifier(seed=0), X, y)})
    assert "What carries the decisions" in page.texts("text")
    assert [name for name in page.texts("th") if name in X.column_names][::3] == ["u", SCRIPT]
    assert "an id" in page.texts("td")
    assert not page.texts("script")


def test_a_text_column_is_ranked_with_the_features(tmp_path):
    X, y = noisy_stream(300)
    X = X.add_column(0, "note", pa.array([f"it was {label}" for label in np.asarray(y)]))
    model = sb.AdaptiveKDBClassifier(seed=0, text_attributes=["note"])
    page = written(tmp_path, {"default": tracked(model, X, y)})
    assert next(name for name in page.texts("th") if name in X.column_names) == "note"


def test_the_chart_shows_the_history_and_marks_events_by_the_trackers_rows():
    X, y = flipping_stream(800, 400)
    model = sb.KDBClassifier(drift_detector="ADWIN")
    model.learn_many(X.slice(0, 500), y[:500])
    tracker = tracked(model, X.slice(500), y[500:], bias_variance=True)
    events = cards.event_rows(tracker, model._summary())
    assert 300 < events["drift"][0] < 400
    (axes,) = plots.error_over_time(tracker, events).axes
    np.testing.assert_array_equal(axes.lines[0].get_ydata(), tracker.history()["error"])
    drawn = {collection.get_label(): collection for collection in axes.collections}
    assert [segment[0, 0] for segment in drawn["drift"].get_segments()] == events["drift"]
    for layer, top in [("bias", "bias"), ("variance", "error")]:
        heights = set(drawn[layer].get_paths()[0].vertices[:, 1].round(9))
        assert set(tracker.bias_variance.history()[top].round(9)) <= heights


def test_the_sentence_on_calibration_is_the_charts_figure():
    tracker, rng = Tracker(naive_bayes.GaussianNB()), np.random.default_rng(0)
    # Too sure one way and the other: by the predicted class, those gaps would cancel.
    given = rng.choice([0.25, 0.75], 4000, p=[0.7, 0.3])
    tracker.record(rng.random(4000) < given - 0.15, np.column_stack([1 - given, given]), [False, True])
    (sentence,) = Page(cards.calibration(tracker, tracker.summary())).texts("p")
    (dots,) = plots.calibration(tracker.calibration()).axes[0].collections
    gap = np.abs(np.diff(dots.get_offsets())).ravel() @ np.unique(given, return_counts=True)[1] / 4000
    assert gap == pytest.approx(0.15, abs=0.02)
    assert f"it is {100 * gap:.3g} points" in sentence


def test_a_model_that_is_worse_than_the_frequencies_gets_advice_with_no_trials(tmp_path):
    tracker = Tracker(naive_bayes.GaussianNB())
    tracker.record(np.arange(400) % 2, np.tile([0.99, 0.01], (400, 1)), [0, 1])
    page = written(tmp_path, {"rash": tracker})
    assert "rash: Worse than the class frequencies." in page.texts("strong")
    assert page.texts("em")[0].startswith("Do not act on its probabilities")


def test_the_cloud_has_bias_across_and_variance_up():
    members = (BiasVariance(0.5, 0.3, 0.2), BiasVariance(0.7, 0.4, 0.3))
    (axes,) = plots.member_cloud(BiasVariance(0.3, 0.25, 0.05, members)).axes
    points = [collection.get_offsets().tolist() for collection in axes.collections]
    assert points == [[[0.3, 0.2], [0.4, 0.3]], [[0.25, 0.05]]]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("n_rows", [0, 1, 2])
def test_a_report_can_be_written_from_the_first_row(tmp_path, n_rows):
    X, y = noisy_stream(2)
    voting = ensemble.VotingClassifier([naive_bayes.GaussianNB(), naive_bayes.GaussianNB()])
    models = {"aode": sb.AnDEClassifier(), "vote": voting}
    trackers = {
        name: tracked(m, X.slice(0, n_rows), y[:n_rows], bias_variance=True) for name, m in models.items()
    }
    assert written(tmp_path, trackers).texts("h2") == ["aode", "vote"]


def test_hundreds_of_classes_make_a_page_of_bounded_size(tmp_path):
    tracker = Tracker(naive_bayes.GaussianNB())
    tracker.record(np.arange(2000) % 500, np.eye(500)[np.arange(2000) % 500], list(range(500)))
    page = written(tmp_path, {"many": tracker})
    assert len(page.texts("td")) < 2000
    assert any("The first 300 of 500" in text for text in page.texts("p"))


def test_the_file_is_replaced_whole_or_not_at_all(tmp_path, monkeypatch):
    path, trackers = tmp_path / "report.html", {"nb": Tracker(naive_bayes.GaussianNB())}
    path.write_text("old")
    with path.open() as reader:
        write_report(path, trackers)
        assert reader.read() == "old"
    first = path.read_text(encoding="utf-8")

    def disk_full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "replace", disk_full)
    with pytest.raises(OSError, match="No space"):
        write_report(path, trackers, "another title")
    assert (path.read_text(encoding="utf-8"), list(tmp_path.iterdir())) == (first, [path])
