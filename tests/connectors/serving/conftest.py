import pytest

pytest.importorskip("uvicorn", reason="needs the serve extra")

from tests.cli.running import cli
from tests.connectors.processes import launch
from tests.connectors.serving.servers import Server

__all__ = ["cli", "launch"]


@pytest.fixture
def serve(launch):
    return lambda arguments, **settings: Server(launch(f"serve {arguments} --port 0", **settings))
