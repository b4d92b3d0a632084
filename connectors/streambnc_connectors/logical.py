"""Typed values as JSON would hold them: moments in ISO 8601, decimals as numbers, bytes as text."""

from __future__ import annotations

from collections.abc import Callable
from datetime import UTC, datetime, timedelta, tzinfo
from decimal import Decimal
from typing import Any

import numpy as np
import orjson

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DAY_MICROSECONDS = 86_400 * 10**6


def as_json(record: Any) -> Any:
    return orjson.loads(orjson.dumps(record, _spelled, orjson.OPT_NON_STR_KEYS))


def _spelled(value: Any) -> Any:
    if isinstance(value, Decimal):
        return int(value) if abs(value) < 2**63 and value == value.to_integral_value() else float(value)
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value.hex()


def decimal(unscaled: bytes, scale: int) -> Decimal:
    return Decimal(f"{int.from_bytes(unscaled, signed=True)}e{-scale}")


def as_written(number: float) -> float:
    """A 32-bit float as the decimal that it prints as: 0.1, not 0.10000000149. Large ones are exact."""
    return float(str(np.float32(number))) if abs(number) < 1e7 else number


def moment(microseconds: int, zone: tzinfo | None = UTC) -> datetime | None:
    """None beyond the years 1 to 9999, where databases put their "infinity"."""
    try:
        return _EPOCH.replace(tzinfo=zone) + timedelta(microseconds=microseconds)
    except OverflowError:
        return None


def day(days: int) -> Any:
    return (midnight := moment(days * _DAY_MICROSECONDS)) and midnight.date()


def time_of_day(microseconds: int) -> Any:
    return (_EPOCH + timedelta(microseconds=microseconds % _DAY_MICROSECONDS)).time()


# By the names that Kafka Connect's schemas give them. Its Decimal also needs the scale from the schema.
CONNECT_TYPES: dict[str, Callable[[Any], Any]] = {
    "org.apache.kafka.connect.data.Date": day,
    "org.apache.kafka.connect.data.Time": lambda milli: time_of_day(milli * 1000),
    "org.apache.kafka.connect.data.Timestamp": lambda milli: moment(milli * 1000),
    "io.debezium.time.Date": day,
    "io.debezium.time.Time": lambda milli: time_of_day(milli * 1000),
    "io.debezium.time.MicroTime": time_of_day,
    "io.debezium.time.NanoTime": lambda nano: time_of_day(nano // 1000),
    "io.debezium.time.Timestamp": lambda milli: moment(milli * 1000),
    "io.debezium.time.MicroTimestamp": moment,
    "io.debezium.time.NanoTimestamp": lambda nano: moment(nano // 1000),
    "io.debezium.time.MicroDuration": lambda micro: micro / 1e6,
    "io.debezium.data.VariableScaleDecimal": lambda parts: decimal(parts["value"], parts["scale"]),
}
