"""Events with labels that are late, early, repeated and absent, and the obvious join of them."""

import random
from collections import Counter, defaultdict

from tests.cli.running import weather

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
    labels = [row for row in labels if row["at"] < 1000 + n_events]  # so that the last events still wait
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
        if its_labels and its_labels[0]["at"] <= event["at"] + TIMEOUT:
            first, *others = its_labels
            counts.update(joined=1, early_labels=first["at"] <= event["at"], repeated_labels=len(others))
            counts["conflicting_labels"] += sum(other["play"] != first["play"] for other in others)
            rows.append(features | {"play": first["play"]})
        elif event["at"] + TIMEOUT < end:
            counts.update({"defaulted" if default else "dropped": 1, "late_labels": len(its_labels)})
            rows += [features | {"play": default}] if default else []
        else:
            counts["waiting"] += 1
    return dict(+counts), rows


def counted(figures):
    return {name: count for name, count in figures.items() if count and not name.startswith("lateness")}
