import pytest

from support import gitea as gitea_support
from support.bot import Site
from support.github import GitHub


@pytest.fixture(scope="module")
def gitea_server(tmp_path_factory):
    with gitea_support.running(tmp_path_factory.mktemp("gitea")) as server:
        yield server


@pytest.fixture
def gitea(scratch, gitea_server):
    return Site(scratch, gitea_support.Repository(gitea_server))


@pytest.fixture
def github(scratch):
    with GitHub(scratch) as server:
        yield Site(scratch, server)
        server.shutdown()
    assert not server.violations


@pytest.fixture(params=["github", "gitea"])
def site(request):
    return request.getfixturevalue(request.param)
