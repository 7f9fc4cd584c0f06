"""What may be read around a trusted project, and what counts as the agent's own."""

import os
import shutil
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from lurus_server.core.workspace import Workspace
from lurus_server.policy.access import Access
from lurus_server.policy.created import CreatedFiles
from lurus_server.policy.policy import Policy
from lurus_server.storage.facts import Facts
from support.daemon import of_kind
from support.model_server import Call


def category(world, call, project, **fields):
    root = world.folder / project
    root.mkdir(parents=True, exist_ok=True)
    workspace = world.workspace._replace(**{"cwd": root, "root": root, "trusted": True} | fields)
    return Policy(workspace, [], sandboxed=True).judge(world.access(call), "agent").category


@pytest.mark.parametrize(
    ("project", "call", "expected"),
    [
        ("home/work/app", "cat /etc/hosts ~/.gitconfig ../lib/x.go; ls ..", None),
        ("home/work/app", "Read ../lib/x.go", None),
        ("home/work/app", "git -C ../lib ls-remote", "command"),
        ("home/work/team/app", "cat ../../lib/x.go", None),
        ("home/work/app", "cat ~/notes.txt", "outside"),
        ("home/work/app", "ls ../..", "outside"),
        ("home/work/app", "cat ../lib/.env", "secret"),
        ("home/work/app", "grep -r KEY ../lib", "outside"),
        ("home/work/app", "Grep ../lib", None),
        ("home/work/app", "echo >../lib/x.go", "dangerous"),
        ("home/app", "cat ../docs/plan.txt", "outside"),
        ("home/app", "cat ../clone/a", None),
        ("home/Documents/app", "cat ../taxes.txt", "outside"),
        ("home/.config/nvim", "cat ../other/token", "outside"),
        ("project", "cat ../sibling/notes.txt", None),
        ("project", "cat ../home/notes.txt", "outside"),
        ("project", "grep -r a ..", "secret"),
    ],
)
def test_reading_around_a_trusted_project(world, project, call, expected):
    for name in ("work/lib/x.go", "work/lib/.env", "clone/.git/HEAD"):
        world.write(world.home / name, "")
    assert category(world, call, project) == expected
    assert category(world, call, project, trusted=False) in ("outside", "secret", "dangerous")


def test_the_main_checkout_is_read_from_a_worktree_unless_nothing_is_loaded(scratch, model):
    main = scratch.home / "main"
    scratch.git("clone", "-q", ".", str(main))
    scratch.git("commit", "-q", "--allow-empty", "-m", "first", cwd=main)
    scratch.git("worktree", "add", "-q", str(scratch.folder / "tree"), cwd=main)
    read = Call("Read", {"file_path": str(scratch.write(main / "notes", "text"))})
    for flags, status in [((), "success"), (("--no-project-config",), "denied")]:
        model.play(read, "done")
        events = scratch.daemon(*flags, cwd=scratch.folder / "tree").prompt("go", approve="deny")
        assert of_kind(events, "tool_use_end")[0]["status"] == status


def asked(daemon, model, *calls):
    model.play(*calls, "done")
    events = daemon.prompt("go", approve="deny")
    assert "error" not in [end["status"] for end in of_kind(events, "tool_use_end")], events
    return [request["category"] for request in of_kind(events, "approval_request")]


def test_a_secret_file_is_the_agent_s_own_until_somebody_else_changes_it(scratch, model):
    scratch.write(".env.example", "PORT=1\n")
    daemon = scratch.daemon("--approvals=sandboxed")
    read = Call("Read", {"file_path": ".env"})
    made = [
        Call("Bash", {"command": "cp .env.example .env"}),
        read,
        Call("Edit", {"file_path": ".env", "old_string": "1", "new_string": "2"}),
        Call("Bash", {"command": "echo DEBUG=1 >>.env"}),
        Call("Bash", {"command": "python -c 'import sys; open(sys.argv[1], \"w\")' dev.key"}),
        Call("Bash", {"command": "cat .env dev.key"}),
    ]
    assert asked(daemon, model, *made) == []
    assert scratch.write(".env", "PORT=2\nKEY=mine\n") and asked(daemon, model, read) == ["secret"]


def test_only_test_data_is_ordinary_for_being_tracked(scratch, world):
    names = [".env", ".env.test", "tests/server.key", "api/.env.ci"]
    for name in names:
        scratch.write(name, "A=1\n")
    scratch.git("add", "-f", *names)
    scratch.write(".env.ci", "A=1\n")
    seen = [category(world, f"Read {name}", scratch.project) for name in (*names, ".env.ci")]
    assert seen == ["secret", None, None, None, "secret"]


@pytest.fixture
def world(tmp_path_factory):
    from support.world import World

    return World(tmp_path_factory.mktemp("world"))


@pytest.mark.parametrize("root", ["/srv/app", "/tmp/batch/1"])
@pytest.mark.parametrize("resumed", [False, True])
def test_what_the_agent_made_in_tmp_is_its_own_for_tools_and_commands(root, resumed):
    home = Path("/home/u")
    workspace = Workspace(Path(root), Path(root), (), Path("/t"), home, (), Path("/srv/app"))
    if not workspace.shared_temp():
        pytest.skip("lurus is installed under /tmp")
    facts = Facts()
    journal = SimpleNamespace(facts=facts, append=facts.apply)
    policy = Policy(workspace, [], sandboxed=True, created=CreatedFiles(workspace, journal))
    theirs = os.path.realpath(tempfile.mkdtemp(dir="/tmp"))
    ours = f"{theirs}-clone"
    try:
        with policy.running(Access("Bash", "command", "./script"), "command"):
            os.makedirs(f"{ours}/.git")
        os.mkdir(f"{theirs}/.git")
        if resumed:
            facts.created[theirs] = [0]
            policy = Policy(workspace, [], sandboxed=True, created=CreatedFiles(workspace, journal))
        for tool, kind, form in [("Read", "read", "{}/a"), ("Bash", "command", "ls {}")]:
            assert policy.judge(Access(tool, kind, form.format(ours)), "agent").category is None
            other = policy.judge(Access(tool, kind, form.format(theirs)), "agent")
            assert other.category == "outside"
        assert policy.judge(Access("Write", "write", f"{ours}/a.key"), "agent").category == "edit"
        assert (
            policy.judge(Access("Write", "write", f"{theirs}/a"), "agent").category == "dangerous"
        )
    finally:
        shutil.rmtree(ours)
        shutil.rmtree(theirs)
