"""Stream rows from files, folders, globs and standard input."""

from streambnc_connectors.files.source import FileSource

__all__ = ["FileSource"]
