"""From --model and --set to a classifier."""

from __future__ import annotations

import difflib
import inspect
import json
from collections.abc import Iterable
from typing import Any

import streambnc
from streambnc.cli.flags import Group, flag
from streambnc.errors import StreamBNCError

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
DEFAULT_MODEL = "adaptive"
DEFAULT_SEED = 0

_WORDS = {"none": None, "true": True, "false": False}


class SettingFlags(Group):
    settings: list[str] | None = flag(
        "A parameter of the model, such as k=3. Repeatable.", "NAME=VALUE", name="--set"
    )


class ModelFlags(SettingFlags):
    name: str | None = flag(f"{', '.join(MODELS)}. The default is {DEFAULT_MODEL}.", "NAME", name="--model")

    def build(self, implied: list[str], nominal: Iterable[str] = (), delay: int | None = None) -> Any:
        """`implied` are the settings that other flags make."""
        name = self.name or DEFAULT_MODEL
        if delay is not None and "label_delay" in parameter_names(name):
            implied = [f"label_delay={delay}", *implied]
        return build_model(name, [*implied, *(self.settings or ())], nominal)


def build_model(name: str, settings: list[str], nominal: Iterable[str] = ()) -> Any:
    """The classifier called `name`, with `settings` such as "k=3", and a fixed seed unless they give one."""
    model_class = _model_class(name)
    known = parameter_names(name)
    parameters: dict[str, Any] = {"seed": DEFAULT_SEED} if "seed" in known else {}
    for setting in settings:
        key, value = parse_setting(setting)
        if key not in known:
            raise StreamBNCError(f"the model {name} has no setting {key!r}; {_choices(key, known)}")
        parameters[key] = value
    if columns := sorted({*nominal, *(parameters.get("nominal_attributes") or ())}):
        parameters["nominal_attributes"] = columns
    try:
        return model_class(**parameters)
    except (TypeError, ValueError) as error:
        raise StreamBNCError(f"bad setting for the model {name}: {error}") from error


def parameter_names(name: str) -> list[str]:
    """What --set can name for the model called `name`."""
    names: list[str] = []
    for ancestor in _model_class(name).__mro__:
        parameters = inspect.signature(ancestor).parameters.values()
        names += [p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)]
        if not any(p.kind is p.VAR_KEYWORD for p in parameters):
            break
    return list(dict.fromkeys(names))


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


def _model_class(name: str) -> Any:
    if name.lower() not in MODELS:
        raise StreamBNCError(f"there is no model {name!r}; {_choices(name.lower(), list(MODELS))}")
    return getattr(streambnc, MODELS[name.lower()])


def _choices(given: str, known: list[str]) -> str:
    near = difflib.get_close_matches(given, known, n=1)
    return f"did you mean {near[0]}?" if near else f"choose from {', '.join(known)}"
