"""Send loan applications to a topic. The rule that decides them changes every so often.

The applicants and the rules are those of River's Agrawal generator. As on a real topic, a few messages
have no decision and a few are cut short.
"""

import argparse
import itertools
import json
import signal
import time

from kafka import KafkaProducer
from river.datasets import synth

RULES = (1, 6, 3, 8)  # which of the generator's ten rules take turns
UNLABELLED_EVERY = 101
BROKEN_EVERY = 997


def applications(drift_every):
    for period in itertools.count():
        rule = RULES[period % len(RULES)]
        print(f"deciding by rule {rule}", flush=True)
        yield from synth.Agrawal(rule, seed=period, balance_classes=True).take(drift_every)


def message(number, x, y):
    application = {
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
    if number % UNLABELLED_EVERY:
        application["decision"] = "declined" if y else "approved"
    value = json.dumps(application).encode()
    return value if number % BROKEN_EVERY else value[:40]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("servers")
    parser.add_argument("topic")
    parser.add_argument("--rate", type=float, default=300, help="messages a second")
    parser.add_argument("--drift-every", type=int, default=10_000, help="messages between changes of rule")
    parser.add_argument("--api-version", help="for a broker that cannot be asked, such as 2.3")
    options = parser.parse_args()
    version = options.api_version and tuple(map(int, options.api_version.split(".")))

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with KafkaProducer(bootstrap_servers=options.servers, api_version=version, linger_ms=50) as producer:
        began = time.monotonic()
        try:
            for number, (x, y) in enumerate(applications(options.drift_every), start=1):
                producer.send(options.topic, message(number, x, y), f"loan-{number}".encode())
                time.sleep(max(0, began + number / options.rate - time.monotonic()))
        except KeyboardInterrupt:
            pass


if __name__ == "__main__":
    main()
