"""Typed values as JSON would hold them: moments in ISO 8601, decimals as numbers, bytes as text."""

from __future__ import annotations

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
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
    """A 32-bit float as the decimal that it prints as: 0.1, not 0.10000000149."""
    return float(str(np.float32(number)))


def moment(microseconds: int) -> datetime | None:
    """None beyond the years 1 to 9999, where databases put their "infinity"."""
    try:
        return _EPOCH + timedelta(microseconds=microseconds)
    except OverflowError:
        return None


def _date(days: int) -> Any:
    return (midnight := moment(days * _DAY_MICROSECONDS)) and midnight.date()


def _time(microseconds: int) -> Any:
    return (_EPOCH + timedelta(microseconds=microseconds % _DAY_MICROSECONDS)).time()


# By the names that Kafka Connect's schemas give them. Its Decimal also needs the scale from the schema.
CONNECT_TYPES: dict[str, Callable[[Any], Any]] = {
    "org.apache.kafka.connect.data.Date": _date,
    "org.apache.kafka.connect.data.Time": lambda milli: _time(milli * 1000),
    "org.apache.kafka.connect.data.Timestamp": lambda milli: moment(milli * 1000),
    "io.debezium.time.Date": _date,
    "io.debezium.time.Time": lambda milli: _time(milli * 1000),
    "io.debezium.time.MicroTime": _time,
    "io.debezium.time.NanoTime": lambda nano: _time(nano // 1000),
    "io.debezium.time.Timestamp": lambda milli: moment(milli * 1000),
    "io.debezium.time.MicroTimestamp": moment,
    "io.debezium.time.NanoTimestamp": lambda nano: moment(nano // 1000),
    "io.debezium.time.MicroDuration": lambda micro: micro / 1e6,
    "io.debezium.data.VariableScaleDecimal": lambda parts: decimal(parts["value"], parts["scale"]),
}
