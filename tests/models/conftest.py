import threading
from importlib.util import find_spec

import pytest

from lurus_server.models.http.connection import HttpConnection

NEED_THE_LOCAL_EXTRA = ("test_local.py", "test_local_server.py")


@pytest.fixture
def slow_reads(monkeypatch, mock_clock):
    """Each read from a provider takes a third of the time to a stall, and releases this."""
    reads, read = threading.Semaphore(0), HttpConnection.read

    async def read_slowly(connection):
        data = await read(connection)
        mock_clock.jump(100)
        reads.release()
        return data

    monkeypatch.setattr(HttpConnection, "read", read_slowly)
    return reads


class WithoutExtra(pytest.Module):
    def collect(self):
        pytest.skip("needs `uv run --extra local pytest`")


def pytest_pycollect_makemodule(module_path, parent):
    """Skip the files that import the embedded model's libraries, where those are missing."""
    if module_path.name in NEED_THE_LOCAL_EXTRA and not find_spec("xllamacpp"):
        return WithoutExtra.from_parent(parent, path=module_path)
    return None
