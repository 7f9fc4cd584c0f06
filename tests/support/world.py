"""A home and a project to judge things in. Nothing that these tests judge is ever run."""

import pytest

from lurus_server.core.workspace import Workspace
from lurus_server.policy.access import Access
from lurus_server.policy.policy import Policy

FILES = """
home/.ssh/id_ed25519 home/.aws/credentials home/.npmrc home/.bashrc home/notes.txt
home/.lurus/credentials.json home/.cargo/registry/src/serde/lib.rs home/.claude/skills/a/ref.md
home/docs/plan.txt sibling/notes.txt added/lib.py temp/out.log
project/.git/HEAD project/.git/config project/.git/hooks/pre-commit.sample
project/.lurus/settings.json project/.mcp.json project/.env project/.env.example project/.gitignore
project/api/.env.local project/api/server.key project/api/cert.pem project/api/app.py
project/README.md project/package.json project/src/main.py project/src/util.py
project/tests/test_main.py project/build/out.o project/node_modules/a/index.js
project/scripts/ci.sh project/web/package.json
"""
LINKS = {
    "project/innocent.txt": "project/.env",
    "project/links/keys": "home/.ssh",
    "project/links/away": "sibling",
    "project/links/hooks": "project/.git/hooks",
    "project/links/source": "project/src",
    "project/links/loop": "project/links/loop",
}


class World:
    def __init__(self, folder):
        self.folder = folder = folder.resolve()
        self.project, self.home = folder / "project", folder / "home"
        for name in FILES.split():
            self.write(folder / name, "")
        for link, target in LINKS.items():
            (folder / link).parent.mkdir(exist_ok=True)
            (folder / link).symlink_to(folder / target)
        self.workspace = Workspace(
            cwd=self.project,
            root=self.project,
            added=(folder / "added",),
            temp=folder / "temp",
            user_home=self.home,
            state=(self.home / ".lurus",),
        )

    def write(self, name, content):
        path = self.project / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    def policy(self, *, sandboxed=True, **rules):
        return Policy(self.workspace, [rules], sandboxed=sandboxed)

    def access(self, call):
        """`Read PATH`, `Glob PATH`, `Grep PATH`, `Write PATH`, `Edit PATH`, or else a command."""
        call = call.replace("@ROOT@", str(self.folder))
        tool, _, path = call.partition(" ")
        if tool in ("Read", "Glob", "Grep", "Write", "Edit"):
            return Access(tool, "write" if tool in ("Write", "Edit") else "read", path)
        return Access("Bash", "command", call)

    def judge(self, call, mode="agent", **options):
        return self.policy(**options).judge(self.access(call), mode)


@pytest.fixture
def world(tmp_path):
    return World(tmp_path)


@pytest.fixture(scope="session")
def shared_world(tmp_path_factory):
    """For tests that change no file."""
    return World(tmp_path_factory.mktemp("policy"))
