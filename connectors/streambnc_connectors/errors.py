"""The errors that a run raises on purpose."""

from streambnc.errors import DataError, StreamBNCError

__all__ = ["DataLossError", "KafkaError", "RunError"]


class RunError(StreamBNCError):
    """A run was refused or had to stop. The last checkpoint is whole."""


class KafkaError(RunError):
    """Kafka cannot be reached or used with this address and these options."""


class DataLossError(KafkaError):
    """The topic no longer holds the messages that come next."""


class EmptySourceError(DataError):
    """There are no files yet, or only empty ones."""
