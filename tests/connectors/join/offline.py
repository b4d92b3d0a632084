"""Events with labels that are late, early, repeated and absent, and the obvious join of them."""

import random
from collections import Counter, defaultdict
from itertools import pairwise

import streambnc as sb
from tests.cli.running import assert_same_model, learned, weather

TIMEOUT = 100


def traffic(n_events, seed=0):
    """Events and labels, each in the order of its time `at`. There is about one event a second."""
    draw, events, labels = random.Random(seed), [], []
    for number, row in enumerate(weather(n_events, seed, numbers=False)):
        key, label = f"e{number}", row.pop("play")
        events.append({"id": key, "at": 1000 + number, **row})
        if draw.random() < 0.03:
            events.append({"id": key, "at": 1000 + number + draw.randint(1, 30), **row})
        delay = draw.choice([None, draw.randint(-40, 0), draw.randint(101, 150), *[draw.randint(1, 100)] * 5])
        if delay is not None:
            labels.append({"id": key, "at": 1000 + number + delay, "play": label})
            if draw.random() < 0.1:
                again = {"at": labels[-1]["at"] + draw.randint(1, 30), "play": draw.choice(["yes", "no"])}
                labels.append(labels[-1] | again)
        if draw.random() < 0.02:
            labels.append({"id": f"stray{number}", "at": 1000 + number, "play": "no"})
    # By the last event all others have timed out, so none of them is held back or provisional.
    events.append(events[0] | {"id": "last", "at": 1000 + n_events + 2 * TIMEOUT})
    labels.append({"id": "after the last", "at": events[-1]["at"] - 1, "play": "no"})
    return sorted(events, key=lambda row: row["at"]), sorted(labels, key=lambda row: row["at"])


def offline_join(events, labels, default=None):
    """The counts and the learned rows, key by key. No key of `traffic` lasts long enough to be forgotten."""
    counts, rows = Counter(events=len(events), labels=len(labels)), []
    end = max(row["at"] for row in events + labels)
    by_key = defaultdict(lambda: ([], []))
    for side, messages in enumerate((events, labels)):
        for message in messages:
            by_key[message["id"]][side].append(message)
    for its_events, its_labels in by_key.values():
        if not its_events:
            counts["unmatched_labels" if its_labels[0]["at"] + TIMEOUT < end else "waiting_labels"] += 1
            continue
        event, *repeats = its_events
        counts["repeated_events"] += len(repeats)
        features = {name: value for name, value in event.items() if name not in ("id", "at")}
        values = [label["play"] for label in its_labels]
        changes = [ours != next_one for ours, next_one in pairwise(values)]
        counts.update(repeated_labels=len(changes), conflicting_labels=sum(changes))
        # Among labels that came before their event, the model has nothing to correct.
        counts["corrections"] += sum(
            c for c, each in zip(changes, its_labels[1:], strict=True) if each["at"] > event["at"]
        )
        if its_labels and its_labels[0]["at"] <= event["at"] + TIMEOUT:
            counts.update(joined=1, early_labels=its_labels[0]["at"] <= event["at"])
        elif event["at"] + TIMEOUT < end:
            counts.update({"defaulted" if default else "dropped": 1, "late_labels": bool(values)})
            counts["corrections"] += bool(values) and values[0] != default
            values = [default, *values] if default else values
        else:
            counts.update(waiting=1, open=1)
        rows += [features | {"play": values[-1]}] if values else []
    return dict(+counts), rows


def assert_holds(model, rows):
    """A naive Bayes model. One row too few or too many would move a probability by 1e-4 or more."""
    expected = learned(sb.NaiveBayesClassifier(), rows)
    assert_same_model(model, expected, numbers=False, tolerance=1e-10, has_unlearned=True)


def counted(figures):
    return {name: n for name, n in figures.items() if n and not name.startswith(("lateness", "report"))}
