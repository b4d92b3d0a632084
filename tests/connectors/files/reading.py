"""Write a file and read it back."""

from dataclasses import dataclass

from streambnc.values.options import ReadOptions
from streambnc_connectors.files import FileSource


@dataclass
class Result:
    rows: list
    rejects: list
    source: FileSource

    def column(self, name):
        return [row.get(name) for row in self.rows]

    @property
    def rejected_lines(self):
        return [int(reject.where.rpartition(" ")[2]) for reject in self.rejects]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def known_values(table):
    return [{name: value for name, value in row.items() if value is not None} for row in table.to_pylist()]


def read_paths(*paths, position=None, **options):
    source = FileSource(paths, ReadOptions(**options))
    chunks = list(source.chunks(position))
    rows = [row for chunk in chunks for row in known_values(chunk.table)]
    return Result(rows, [reject for chunk in chunks for reject in chunk.rejects], source)
