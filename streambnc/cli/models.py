"""From --model and --set to a classifier."""

from __future__ import annotations

import csv
import inspect
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import streambnc
from streambnc.cli import console
from streambnc.cli.flags import Group, check_known, flag
from streambnc.cli.sources import safe_to_show
from streambnc.errors import DataError, StreamBNCError
from streambnc.storage.stores import locate

if TYPE_CHECKING:
    from streambnc.cli.reading import TypeFlags
    from streambnc_connectors.pipeline.checkpoints import Checkpoints

MODELS = {
    "nb": "NaiveBayesClassifier",
    "tan": "TANClassifier",
    "kdb": "KDBClassifier",
    "rkdb": "RandomKDBClassifier",
    "ande": "AnDEClassifier",
    "adaptive": "AdaptiveKDBClassifier",
    "skdb": "SelectiveKDBClassifier",
    "sande": "SelectiveAnDEClassifier",
    "kdf": "KDependenceForestClassifier",
    "bn": "BayesianNetworkClassifier",
}
# River's models to measure ours against.
BASELINES = {"ht": ("river.tree", "HoeffdingTreeClassifier"), "arf": ("river.forest", "ARFClassifier")}
NAMES = [*MODELS, *BASELINES]
DEFAULT_MODEL = "adaptive"
DEFAULT_SEED = 0

_WORDS = {"none": None, "true": True, "false": False}


class SettingFlags(Group):
    settings: list[str] | None = flag(
        "A parameter of the model, such as k=3. Repeatable.", "NAME=VALUE", name="--set"
    )


class ModelFlags(SettingFlags):
    name: str | None = flag(f"{', '.join(MODELS)}. The default is {DEFAULT_MODEL}.", "NAME", name="--model")
    start_from: str | None = flag("A saved model to begin with, while there is no model file yet.", "MODEL")
    classes: str | None = flag("The labels that are allowed. Any other makes a bad row.", "A,B")

    def first_model(
        self,
        checkpoints: Checkpoints,
        columns: TypeFlags,
        nominal: Iterable[str] = (),
        delay: int | None = None,
    ) -> Any | None:
        """The model to begin with, or that a resumed one must match. None accepts whichever was saved."""
        is_described = bool(self.name or self.settings)
        if self.start_from and is_described:
            raise StreamBNCError("the model of --start-from keeps its settings; leave out --model and --set")
        is_resumed = checkpoints.resume and checkpoints.path.exists()
        if is_resumed and not is_described:
            return None
        if self.start_from:
            model = _starting_model(self.start_from, checkpoints)
        else:
            name, settings = self.name or DEFAULT_MODEL, [*columns.model_settings(), *(self.settings or ())]
            if delay is not None and "label_delay" in parameter_names(name):
                settings.insert(0, f"label_delay={delay}")
            model = build_model(name, settings, nominal)
        if not is_resumed:
            self.apply(model, columns, nominal)
        return model

    def apply(self, model: Any, columns: TypeFlags, nominal: Iterable[str] = ()) -> None:
        """Give a model its classes, which unlike its other settings may change after it has learned."""
        needed = {"--words": columns.word_columns(), "--nominal": nominal}
        for name, declared in (("--words", model.text_attributes), ("--nominal", model.nominal_attributes)):
            for column in sorted({*needed[name]} - {*(declared or ())}):
                raise StreamBNCError(f"{name} {column}: the saved model has learned without it")
        if self.classes is not None:
            try:
                model.classes = _labels(self.classes, model.classes)
            except DataError as error:
                raise StreamBNCError(f"--classes must include those of the saved model: {error}") from None


def _starting_model(place: str, checkpoints: Checkpoints) -> Any:
    from streambnc_connectors.pipeline.checkpoints import tell_if_alone
    from streambnc_connectors.pipeline.versions import folder_of

    found, out = locate(place), checkpoints.path
    if (
        isinstance(found, Path)
        and isinstance(out, Path)
        and found.resolve().parent == folder_of(out).resolve()
    ):
        raise StreamBNCError(f"{found} is a version of {out}; `streambnc rollback` goes back to it")
    tell_if_alone(model := streambnc.load(found), found)
    console.note(f"starting from {found}, which has learned {model.n_rows:,} rows")
    return model


def _labels(text: str, known: list[Any]) -> list[Any]:
    names = [name.strip() for name in next(csv.reader([text], skipinitialspace=True), []) if name.strip()]
    if len(set(names)) < 2:
        raise StreamBNCError(f"--classes takes two or more labels, such as fraud,honest; not {text!r}")
    return _as_labels(names, known)


def _as_labels(names: list[str], known: list[Any]) -> list[Any]:
    """As in a column: numbers or booleans if all of them are. Those that are `known` keep their type."""
    from streambnc_connectors.pipeline.class_names import spelt

    values = [_json_or_text(name.lower()) for name in names]
    kinds, own = set(map(type, values)), {spelt(label): label for label in known}
    is_text = str in map(type, known) or not (kinds <= {int, float} or kinds == {bool})
    return [own.get(name, name if is_text else value) for name, value in zip(names, values, strict=True)]


def build_model(name: str, settings: list[str], nominal: Iterable[str] = ()) -> Any:
    """The classifier called `name`, with `settings` such as "k=3", and a fixed seed unless they give one."""
    model_class = _model_class(name)
    known = parameter_names(name)
    parameters: dict[str, Any] = {"seed": DEFAULT_SEED} if "seed" in known else {}
    for setting in settings:
        key, value = parse_setting(setting)
        check_known(key, known, f"the model {name} has no setting")
        parameters[key] = value
    if columns := sorted({*nominal, *(parameters.get("nominal_attributes") or ())}):
        parameters["nominal_attributes"] = columns
    try:
        return model_class(**parameters)
    except (TypeError, ValueError) as error:
        raise StreamBNCError(f"bad setting for the model {name}: {error}") from error


def parameter_names(name: str) -> list[str]:
    """What --set can name for the model called `name`."""
    return list(inspect.signature(_model_class(name)).parameters)


def parse_setting(setting: str) -> tuple[str, Any]:
    """Split "k=3" into ("k", 3). A value is JSON where it can be, and otherwise text."""
    key, equals, text = (part.strip() for part in setting.partition("="))
    if not equals or not key:
        raise StreamBNCError(f"--set takes NAME=VALUE, such as k=3, not {setting!r}")
    key = key.replace("-", "_")
    if text.lower() in _WORDS:
        return key, _WORDS[text.lower()]
    # Columns are named by text, even when a name looks like a number.
    if key == "root":
        return key, text
    if key in ("nominal_attributes", "text_attributes"):
        return key, [column.strip() for column in text.split(",") if column.strip()]
    value = _json_or_text(text)
    if key == "classes" and not isinstance(value, list):
        return key, [_json_or_text(label.strip()) for label in text.split(",") if label.strip()]
    if key == "class_prior" and isinstance(value, dict) and len(value) > 1:  # JSON's keys are all text
        return key, dict(zip(_as_labels(list(value), []), value.values(), strict=True))
    return key, value


def _json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text


def short_name(model: object) -> str:
    """The name that --model knows `model` by."""
    class_name = type(model).__name__
    return next((name for name, known in MODELS.items() if known == class_name), class_name)


def sources_and_models(arguments: Sequence[str], flags: Sequence[str]) -> tuple[list[str], list[str]]:
    """The parser hands over the later names of `--model nb kdb` as sources. This takes them back."""
    names = [name.strip() for flag in flags for name in ([flag] if ":" in flag else flag.split(","))]
    places: list[str] = []
    for argument in arguments:
        is_kind = argument.partition(":")[0].lower() in NAMES and not Path(argument).exists()
        (names if flags and (is_kind or argument.lower().endswith(".sbnc")) else places).append(argument)
    if not places:
        raise StreamBNCError("name a file, folder or topic to read")
    return places, list(dict.fromkeys(map(safe_to_show, names))) or [DEFAULT_MODEL]


def is_saved(name: str) -> bool:
    is_kind = name.partition(":")[0].lower() in NAMES
    return not is_kind and (name.lower().endswith(".sbnc") or Path(name).is_file())


def _model_class(name: str) -> Any:
    check_known(name.lower(), MODELS, "there is no model")
    return getattr(streambnc, MODELS[name.lower()])
