"""Deleting a nested repository loses history that no rewind brings back."""

import pytest

from lurus_server.policy import repositories
from lurus_server.policy.policy import Policy


@pytest.fixture
def category(world):
    root = world.folder / "nested"
    for name in ("api", "libs/deep/x", "node_modules/a", "env/src/a", "."):
        (root / name / ".git/objects").mkdir(parents=True, exist_ok=True)
    (root / "module").mkdir(exist_ok=True)
    for name in ("module/.git", "env/pyvenv.cfg", "api/a.py"):
        (root / name).touch()
    if not (root / "link").is_symlink():
        (root / "link").symlink_to("api")
    policy = Policy(world.workspace._replace(cwd=root, root=root), [], sandboxed=True)
    return lambda command: policy.judge(world.access(command), "agent").category


def test_deleting_one_is_dangerous(category):
    commands = [
        "rm -rf api", "rm -r libs/", "rm -rf a*", "rm -rf libs/*", "rm -rf api/.git", "rm -rf .git",
        "cd api && rm -rf .git/objects", "rm -rf link/", "find api -delete", "git clean -ffd",
        "find libs -type f -delete", "find libs -name .git -exec rm -rf {} +",
        "find . -name deep -exec rm -rf {} +", "find . -path './api/*' -delete",
    ]  # fmt: skip
    assert [each for each in commands if category(each) != "dangerous"] == []


def test_what_leaves_the_history_is_ordinary(category):
    commands = [
        "rm -rf node_modules env", "rm -rf module", "rm -rf link", "rm api/a.py", "rm -rf api/*",
        "mv api server", "git mv api server", "find . -name '*.pyc' -delete",
        "find . -name __pycache__ -exec rm -rf {} +",
    ]  # fmt: skip
    assert [each for each in commands if category(each) != "command"] == []


def test_a_named_repository_is_found_past_the_limit(category, monkeypatch):
    monkeypatch.setattr(repositories, "MAX_NAMES", 0)
    assert (category("rm -rf libs"), category("rm -rf libs api")) == ("command", "dangerous")
