"""Model files written by released versions keep opening, whole. Never regenerate them.

`python -m tests.storage.test_released_formats` writes files for the present format where there are none.
"""

import gzip
import json
import pickle
from pathlib import Path

import pytest

import streambnc as sb
from streambnc.storage.container import FORMAT
from streambnc.storage.files import read_state
from tests.classifiers.test_sparse import bags, texts
from tests.counts.test_many_classes import LABELS, ROWS
from tests.evaluation.streams import flatten
from tests.streams import CLASSIFIERS, assert_same_model, build, by_rows, unruly_stream

FOLDER = Path(__file__).parent
# It gets new weights, which test_old_learner.py judges.
OLD_LEARNER = FOLDER / "format1" / "AdaptiveKDBClassifier.sbnc"


def observed(model, rows):
    return {
        "n_rows": model.n_rows,
        "metadata": model.metadata,
        "structures": [{name: list(parents) for name, parents in m.structure.items()} for m in model.members],
        "posteriors": [model.predict_proba_one(row) for row in rows],
    }


def test_a_pickled_tracker_goes_on_to_the_figures_that_0_1_reached():
    tracker = pickle.loads(gzip.decompress((FOLDER / "format1" / "tracker.pickle.gz").read_bytes()))
    tracker.update_many([{}] * 40, [i * i % 7 % 3 for i in range(60, 100)])  # with labels 5 rows late
    summary = tracker.summary()
    assert (summary["accuracy"], summary["log_loss"]) == pytest.approx((0.53, 0.9488334186291192))
    assert summary["bias_variance"] == pytest.approx({"error": 142 / 300, "bias": 0.45, "variance": 7 / 300})


def test_a_tracker_pickled_in_format_2_goes_on_to_the_figures_that_its_release_reached():
    tracker = unpickled(FOLDER / "format2" / "tracker.pickle.gz")
    tracker.update_many([{}] * 40, [i * i % 7 % 3 for i in range(60, 100)])
    expected = flatten(json.loads((FOLDER / "format2" / "tracker.json").read_text(encoding="utf-8")))
    summary = flatten(tracker.summary())
    assert {name: summary[name] for name in expected} == pytest.approx(expected)


def unpickled(path):
    return pickle.loads(gzip.decompress(path.read_bytes()))


MODELS = [
    path
    for pattern in ("*.sbnc", "classifiers/*.sbnc", "classifiers/*.pickle.gz")
    for path in FOLDER.glob(f"format*/{pattern}")
]


@pytest.mark.parametrize("path", sorted(MODELS), ids=lambda path: str(path.relative_to(FOLDER)))
def test_it_opens_predicts_as_it_did_and_learns_on(path):
    expected = json.loads(path.with_name(path.name.partition(".")[0] + ".json").read_text())
    model = sb.load(path) if path.suffix == ".sbnc" else unpickled(path)
    rows = expected.pop("rows")
    actual = observed(model, rows)
    for now, then in zip(actual.pop("posteriors"), expected.pop("posteriors"), strict=True):
        assert path == OLD_LEARNER or now == pytest.approx(then, abs=1e-9)
    assert actual == expected
    by_rows(model, *unruly_stream(100, seed=1)).restructure()
    assert model.n_rows == expected["n_rows"] + 100


@pytest.mark.parametrize("folder", sorted(FOLDER.glob("format*/")), ids=lambda folder: folder.name)
def test_every_classifier_has_a_file_of_each_released_format(folder):
    assert {type(sb.load(path)) for path in folder.glob("*.sbnc")} == set(CLASSIFIERS)


@pytest.mark.parametrize("path", sorted(FOLDER.glob("format1/*Classifier.sbnc")), ids=lambda path: path.stem)
def test_a_pickle_of_format_1_opens(path):
    """It held what the file does, but for the class's name."""
    state, model = read_state(path), sb.load(path)
    restored = object.__new__(getattr(sb, state.pop("classifier")))
    restored.__setstate__(state | {"format": 1, "attributes": {}})
    assert_same_model(restored, model, unruly_stream(20)[0], tolerance=0)


if __name__ == "__main__":
    models = {kind.__name__: build(kind, max_size=2) for kind in CLASSIFIERS}
    models["half_life"] = sb.KDBClassifier(
        3, half_life=50, smoothing="laplace", nominal_attributes=["grade"], max_size=1
    )
    models["window"] = sb.TANClassifier("price", window=60, drift_detector="adwin")
    models["words"] = sb.AdaptiveKDBClassifier(seed=7, text_attributes=["note"], max_size=2)
    models["sparse"] = sb.KDBClassifier(missing="informative", half_life=500, max_size=2)
    models["many_classes"] = sb.KDBClassifier(half_life=500)
    streams = {
        "words": texts,
        "sparse": bags,
        "many_classes": lambda _: (ROWS[:300], list(map(str, LABELS[:300]))),
    }
    for name, model in models.items():
        rows, labels = streams.get(name, unruly_stream)(200)
        path = FOLDER / f"format{FORMAT}" / f"{name}.sbnc"
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            model.metadata["note"] = name
            by_rows(model, rows, labels).save(path)
            path.with_suffix(".json").write_text(
                json.dumps({"rows": rows[::20], **observed(model, rows[::20])}) + "\n"
            )
