"""One raw table in the forms that people have it in, and what its values mean."""

import csv
import json
import random
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import streambnc as sb

DAYS = ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d %b %Y"]
AMOUNTS = ["{:.2f}", "${:,.2f}", "{:,.2f} EUR"]
GAPS = ["", "?", "null"]
N_ROWS = 80


@dataclass
class Table:
    # The rows as Python's values, as the text of a file's cells, and as plain numbers and words.
    typed: list
    cells: list
    plain: list
    labels: list

    def expected(self):
        """The probabilities of a model that had nothing to read."""
        model = sb.KDBClassifier()
        for x, y in zip(self.plain, self.labels, strict=True):
            model.learn_one(x, y)
        return np.array([list(model.predict_proba_one(x).values()) for x in self.plain])

    @property
    def records(self):
        """As JSON holds them."""
        return [
            {
                name: value if type(value) in (bool, int) or value is None else cells[name]
                for name, value in typed.items()
            }
            for typed, cells in zip(self.typed, self.cells, strict=True)
        ]

    def labelled(self, rows):
        return [x | {"y": y} for x, y in zip(rows, self.labels, strict=True)]

    def frame(self):
        """In pandas' own types, with nullable ones where a float would lose digits."""
        frame = pd.DataFrame(self.typed, dtype=object)
        kinds = {
            "amount": float,
            "member": "boolean",
            "shop": "Int64",
            "terminal_id": "Int64",
            "zip": "category",
        }
        return frame.astype(kinds).assign(day=pd.to_datetime(frame["day"]), at=pd.to_datetime(frame["at"]))

    def write(self, suffix):
        path = f"rows.{suffix}"
        if suffix == "parquet":
            pq.write_table(pa.Table.from_pylist(self.labelled(self.typed)), path)
            return path
        with open(path, "w", newline="", encoding="utf-8") as file:
            if suffix == "csv":
                writer = csv.DictWriter(file, [*self.cells[0], "y"])
                writer.writeheader()
                writer.writerows(self.labelled(self.cells))
            else:
                file.writelines(json.dumps(row) + "\n" for row in self.labelled(self.records))
        return path


def raw_table(seed, day_format=DAYS[1], amount_format=AMOUNTS[1], hours=-4, gap=""):
    """Each column tells something of the label. The first day shows the order of the others."""
    draw, table = random.Random(seed), Table([], [], [], [])
    zone = timezone(timedelta(hours=hours))
    for n in range(N_ROWS):
        y = draw.randrange(2)
        day = date(2024, 1, 20) + timedelta(days=(draw.randrange(200) + 100 * y) * (n > 0))
        at = datetime(2024, 3, 1, tzinfo=zone) + timedelta(minutes=draw.randrange(600) + 300 * y)
        amount, member = round(draw.uniform(5, 2000) + 900 * y, 2), draw.random() < 0.3 + 0.4 * y
        code, shop, terminal = (
            draw.randrange(size) * 2 + (y if draw.random() < 0.8 else 1 - y) for size in (3, 4, 12)
        )
        forms = {
            "day": (day, day.strftime(day_format), datetime(*day.timetuple()[:3], tzinfo=UTC).timestamp()),
            "at": (at, at.isoformat(), at.timestamp()),
            "amount": (amount, amount_format.format(amount), amount),
            "member": (member, str(member).upper(), member),
            "zip": (f"{code:05}", f"{code:05}", f"zip {code}"),
            "shop": (2**60 + shop, str(2**60 + shop), f"shop {shop}"),
            "terminal_id": (100 + terminal, str(100 + terminal), f"terminal {terminal}"),
        }
        forms |= {name: (None, gap, None) for name in forms if draw.random() < 0.1}
        if n == 0 and forms["day"][0] is None:
            forms["day"] = day, day.strftime(day_format), datetime(2024, 1, 20, tzinfo=UTC).timestamp()
        for place, rows in enumerate((table.typed, table.cells, table.plain)):
            rows.append({name: each[place] for name, each in forms.items()})
        table.labels.append("ab"[y])
    return table


def printed(rows):
    """The probabilities in the rows that `streambnc predict` writes."""
    return np.array([[float(row[name]) for name in row if name.startswith("p_")] for row in rows])
