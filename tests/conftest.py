import pytest
from hypothesis import settings

pytest.register_assert_rewrite("support")

from support.model_server import ModelServer  # noqa: E402
from support.odd import OddServer  # noqa: E402
from support.schema import ROOT, check_line  # noqa: E402
from support.scratch import Scratch  # noqa: E402

settings.register_profile("seeded", derandomize=True, database=None, deadline=None)
settings.load_profile("seeded")


@pytest.fixture
def model():
    with ModelServer() as server:
        yield server


@pytest.fixture
def odd(tmp_path):
    return OddServer(tmp_path)


@pytest.fixture
def scratch(tmp_path, tmp_path_factory, model):
    """Every line that a daemon of this user prints is checked, also behind one of our clients."""
    user, tap = Scratch(tmp_path, model.base_url), tmp_path_factory.mktemp("tap")
    user.env |= {"PYTHONPATH": str(ROOT / "tests/support/tap"), "LURUS_TEST_TAP": str(tap)}
    yield user
    user.close()
    for path in tap.iterdir():
        for line in path.read_bytes().split(b"\n")[:-1]:  # a killed daemon may leave half of one
            check_line(line + b"\n")


def pytest_collection_modifyitems(items):
    """The real model wants every core, so it comes when the other tests are over."""
    items.sort(key=lambda item: bool(item.get_closest_marker("real_model")))


def pytest_addoption(parser):
    parser.addoption("--full", action="store_true", help="run tests/soak at its full size")


@pytest.fixture
def size(request):
    """Picks between a soak test's short and full size."""
    return lambda short, full: full if request.config.getoption("--full") else short
