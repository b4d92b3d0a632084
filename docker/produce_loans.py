"""Send loan applications to one topic, and their decisions, seconds later, to another.

The applicants and the rules are those of River's Agrawal generator, and the rule changes every so often. As
on real topics, a few decisions never come, a few come twice, and a few messages are cut short. A third topic
gets each application with its decision, for a learner that does no join.
"""

import argparse
import contextlib
import heapq
import itertools
import json
import random
import signal
import time
import urllib.request

from kafka import KafkaProducer
from river.datasets import synth

TOPICS = APPLICATIONS, DECISIONS, DECIDED = "applications", "decisions", "loans"
RULES = (1, 6, 3, 8)  # which of the generator's ten rules take turns
UNLABELLED_EVERY = 101
REPEATED_EVERY = 53
BROKEN_EVERY = 997
MEAN_DELAY_SECONDS = 4
ASKED_TOGETHER = 100


def applications(drift_every):
    for period in itertools.count():
        rule = RULES[period % len(RULES)]
        print(f"deciding by rule {rule}", flush=True)
        yield from synth.Agrawal(rule, seed=period, balance_classes=True).take(drift_every)


def application(number, x):
    return {
        "id": f"loan-{number}",
        "applicant": {
            "age": x["age"],
            "education": x["elevel"],
            "salary": round(x["salary"]),
            "commission": round(x["commission"]),
            "car": f"make-{x['car']}",
        },
        "house": {"zone": f"zone-{x['zipcode']}", "value": round(x["hvalue"]), "years": x["hyears"]},
        "amount": round(x["loan"]),
    }


def decision(number, y):
    return {"decision": "declined" if y else "approved"} if number % UNLABELLED_EVERY else {}


def encoded(number, record):
    value = json.dumps(record).encode()
    return value if number % BROKEN_EVERY else value[:40]


def message(number, x, y):
    """An application with its decision."""
    return encoded(number, application(number, x) | decision(number, y))


def ask(url, rows):
    """As a lender's service would. The server starts only once there is a model, so it may be away."""
    request = urllib.request.Request(url, json.dumps(rows).encode(), {"Content-Type": "application/json"})
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with contextlib.suppress(OSError), direct.open(request, timeout=2) as answer:
        answer.read()


def noted_signals():
    """A list that SIGINT and SIGTERM are added to, in place of ending the program.

    KeyboardInterrupt would not do. Once it has passed through an `eval`, as the generator makes for every
    row, Python ends by SIGINT even though the exception was caught.
    """
    noted = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda number, _frame: noted.append(number))
    return noted


def produce(producer, options, signals):
    draw, pending, unasked, began = random.Random(0), [], [], time.monotonic()
    for number, (x, y) in enumerate(applications(options.drift_every), start=1):
        row, now = application(number, x), number / options.rate
        producer.send(APPLICATIONS, encoded(number, row), row["id"].encode())
        producer.send(DECIDED, message(number, x, y), row["id"].encode())
        if decided := decision(number, y):
            for _ in range(1 if number % REPEATED_EVERY else 2):
                due = now + draw.expovariate(1 / MEAN_DELAY_SECONDS)
                heapq.heappush(pending, (due, row["id"], json.dumps({"id": row["id"], **decided})))
        while pending and pending[0][0] <= now:
            _, key, label = heapq.heappop(pending)
            producer.send(DECISIONS, label.encode(), key.encode())
        unasked.append(row)
        if len(unasked) == ASKED_TOGETHER:
            if options.ask:
                ask(options.ask, unasked)
            unasked = []
        time.sleep(max(0, began + now - time.monotonic()))
        if signals:
            return


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("servers")
    parser.add_argument("--ask", metavar="URL", help="also post the applications to this /predict")
    parser.add_argument("--rate", type=float, default=300, help="applications a second")
    parser.add_argument(
        "--drift-every", type=int, default=20_000, help="applications between changes of rule"
    )
    parser.add_argument("--api-version", help="for a broker that cannot be asked, such as 2.3")
    options = parser.parse_args()
    version = options.api_version and tuple(map(int, options.api_version.split(".")))

    with KafkaProducer(bootstrap_servers=options.servers, api_version=version, linger_ms=50) as producer:
        produce(producer, options, noted_signals())


if __name__ == "__main__":
    main()
