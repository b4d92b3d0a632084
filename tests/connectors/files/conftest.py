import pytest

from streambnc_connectors.files import arff, binary, delimited, jsonl, libsvm
from tests.connectors.files.reading import read_paths, write


@pytest.fixture
def read(tmp_path):
    """Save some content and read it."""
    return lambda content, name="data.csv", **options: read_paths(write(tmp_path / name, content), **options)


@pytest.fixture
def small_chunks(monkeypatch):
    """Makes a few hundred rows behave like millions."""
    monkeypatch.setattr(delimited, "block_bytes", lambda n_columns: 400)
    monkeypatch.setattr(arff.Parser, "block_bytes", 400)
    monkeypatch.setattr(libsvm.Parser, "block_bytes", 400)
    monkeypatch.setattr(jsonl.Parser, "block_bytes", 1500)
    monkeypatch.setattr(binary, "CHUNK_ROWS", 40)
