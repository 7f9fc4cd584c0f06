import os
import shutil
import sys
import tempfile

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("support")

from lurus_server.config.home import Home  # noqa: E402
from support.caseless import caseless_project  # noqa: E402
from support.model_server import ModelServer  # noqa: E402
from support.odd import OddServer  # noqa: E402
from support.platforms import IS_MAC  # noqa: E402
from support.schema import ROOT, check_line  # noqa: E402
from support.scratch import LURUS, Scratch, python_path  # noqa: E402
from support.tmux import HURRIED, Tmux  # noqa: E402
from support.two_providers import pair  # noqa: E402

__all__ = ["pair"]

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")
if IS_MAC:  # whose usual folder leaves no room for the names of sockets
    os.environ.setdefault("PYTEST_DEBUG_TEMPROOT", "/tmp")


@pytest.fixture
def model():
    with ModelServer() as server:
        yield server


@pytest.fixture
def home(scratch, monkeypatch):
    """The scratch user's folders, for code that runs in this process."""
    monkeypatch.setenv("HOME", str(scratch.home))
    monkeypatch.setenv("LURUS_HOME", str(scratch.state))
    return Home()


class Notices(list):
    def __call__(self, code, message):
        self.append((code, message))


@pytest.fixture
def notices():
    return Notices()


@pytest.fixture
def odd(tmp_path):
    return OddServer(tmp_path)


@pytest.fixture(scope="session")
def cached_prices(tmp_path_factory):
    """What a first prompt caches of the usual model. Looking it up costs more than most tests."""
    with ModelServer() as server:
        user = Scratch(tmp_path_factory.mktemp("prices"), server.base_url)
        server.play("Hello.")
        finished = user.run("chat", "--trust", "Hello")
    assert finished.returncode == 0, finished.stderr
    return user.state / "cache/prices"


@pytest.fixture
def scratch(tmp_path, tmp_path_factory, model, cached_prices):
    """Every line that a daemon of this user prints is checked, also behind one of our clients."""
    user, tap = Scratch(tmp_path, model.base_url), tmp_path_factory.mktemp("tap")
    user.env |= {"PYTHONPATH": python_path(ROOT / "tests/support/tap"), "LURUS_TEST_TAP": str(tap)}
    shutil.copytree(cached_prices, user.state / "cache/prices")
    yield user
    user.close()
    for path in tap.iterdir():
        for line in path.read_bytes().split(b"\n")[:-1]:  # a killed daemon may leave half of one
            check_line(line + b"\n")


@pytest.fixture
def chat(scratch):
    if not shutil.which("tmux"):
        pytest.skip("needs tmux")
    # A socket's path must be short, which that of `scratch` may not be.
    with tempfile.TemporaryDirectory() as folder:
        windows = []

        def start(*flags, command="chat", trust=True, hurried=False, size=(80, 30), **env):
            program = [sys.executable, "-P", "-c", HURRIED] if hurried else [LURUS]
            arguments = [*program, command, *flags, *(["--trust"] if trust else [])]
            windows.append(Tmux(scratch, tempfile.mkdtemp(dir=folder), arguments, env, size))
            return windows[-1]

        yield start
        for window in windows:
            window.close()


@pytest.fixture
def caseless(scratch):
    """The scratch user's project, on a file system that ignores case but preserves it."""
    with caseless_project(scratch) as project:
        yield project


def quick_tier(items):
    """The first test of each file, of those that need no more than the usual time limit."""
    firsts = {}
    for item in items:
        if not item.get_closest_marker("timeout"):
            firsts.setdefault(item.path, item)
    return list(firsts.values())


def pytest_collection_modifyitems(config, items):
    if config.getoption("--quick"):
        items[:] = quick_tier(items)
    # The real model wants every core, so it comes when the other tests are over.
    items.sort(key=lambda item: bool(item.get_closest_marker("real_model")))


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run the soaks at their full size")
    parser.addoption("--quick", action="store_true", help="run only the first test of each file")


@pytest.fixture
def size(request):
    """Picks between a soak test's short and full size."""
    return lambda short, full: full if request.config.getoption("--full") else short
