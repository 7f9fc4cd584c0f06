"""What depends on the mode, the sandbox, and where the project lies."""

from pathlib import Path

import pytest

from lurus_server.core.workspace import Workspace
from lurus_server.policy.access import Access
from lurus_server.policy.policy import Policy


@pytest.mark.parametrize("mode", ["ask", "plan"])
@pytest.mark.parametrize(
    ("call", "with_sandbox", "without"),
    [
        ("Read README.md", "allow", "allow"),
        ("git log | head", "allow", "allow"),
        ("cat .env", "ask", "ask"),
        ("cat ~/notes.txt", "ask", "ask"),
        ("pytest", "ask", "deny"),
        ("cat $(make)", "ask", "deny"),
        ("mkdir $TMPDIR/a", "ask", "deny"),
        ("echo 'unclosed", "ask", "deny"),
        ("Write README.md", "deny", "deny"),
        ("echo a > README.md", "deny", "deny"),
        ("chmod +x README.md", "deny", "deny"),
    ],
)
def test_read_only_modes(shared_world, mode, call, with_sandbox, without):
    assert shared_world.judge(call, mode, allow=["Edit"]).outcome == with_sandbox
    assert shared_world.judge(call, mode, sandboxed=False, allow=["Edit"]).outcome == without


def test_read_only_modes_never_leave_the_sandbox(shared_world):
    policy = shared_world.policy(allow=["Bash"])
    assert policy.judge(Access("Bash", "unsandboxed", "ls"), "ask")[:2] == ("deny", "dangerous")


@pytest.mark.parametrize(
    "files",
    [
        {".git/config": "[core]\n\tfsmonitor = ./x\n"},
        {".git/config": "\ufeff[CORE] FsMonitor=./x\r\n"},
        {".git/config": '[diff "a]b"]\n textconv = x\n'},
        {".git/config": "[diff.a]\ncommand = x\n"},
        {".git/config": '[filter "a"]\nclean = x\n'},
        {".git/config": "[pager]\nlog = x\n"},
        {".git/config": '[includeIf "gitdir:/"]\npath = ../x\n', "x": "[core]\npager = sh\n"},
        {".git/config": "[include]\npath = /dev/stdin\n"},
        {".git/config": "[include]\npath = a\n", ".git/a": "[include]\npath = ../.git/a\n"},
        {".git/config": "[core]\na = \\\n[user]\nfsmonitor = x\n"},
        {".git/config": '[remote "o"]\npromisor = true\n[core]\nsshCommand = x\n'},
        {".git/config.worktree": "[diff]\nexternal = x\n"},
        {".git/hooks/post-index-change": ""},
        {"src/HEAD": "", "src/config": "[core]\npager = x\n"},
        {"src/.git": "gitdir: ../w", "w/commondir": "../c\n", "c/config": "[diff]\nexternal = x"},
        {".gitmodules": '[submodule "m"]\npath = m', "m/.git/config": "[core]\nfsmonitor = x"},
    ],
)
def test_git_is_not_read_only_where_the_repository_names_a_program(world, files):
    for name, content in files.items():
        world.write(name, content)
    assert world.judge("git -C src status")[:2] == ("ask", "command")
    assert world.judge("cd src && git log", "ask", allow=["Bash(git *)"])[:2] == (
        "ask",
        "dangerous",
    )


def test_git_is_read_only_under_an_everyday_configuration(world):
    world.write(
        ".git/config",
        "[core]\n\tfsmonitor = false\n\thooksPath = .husky/_\n\tsshCommand = ssh -i key\n"
        '# pager = x\n[filter "lfs"]\n\tclean = git-lfs clean -- %f\n[alias]\n\tx = !make\n',
    )
    assert world.judge("git status", "ask")[:2] == ("allow", None)


def category(call, *, root="/srv/app", home="/home/u", tool="Bash", kind="command"):
    root, home = Path(root), Path(home)
    workspace = Workspace(root, root, (), Path("/tmp/lurus-1"), home, (home / ".cache/lurus",))
    return Policy(workspace, [], sandboxed=True).judge(Access(tool, kind, call), "agent").category


def test_tmp_is_scratch_space_for_commands_unless_something_precious_lies_there(world):
    assert category("make > /tmp/log; cat /tmp/log; tar xf a -C /tmp; rm -r /tmp/a") == "command"
    assert category("rm -r /tmp") == "dangerous"
    assert category("/tmp/log", tool="Write", kind="write") == "edit"
    assert category("make > /tmp/log", home="/tmp/home") == "dangerous"
    assert category("cat /tmp/other/a", root="/tmp/app") == "outside"
    assert category(f"cat {world.project}/README.md") == "outside"


def test_the_sandboxs_caches_are_a_toolchain_though_they_lie_in_our_state():
    name = Workspace(Path("/srv/app"), Path("/srv/app"), (), None, None, ()).cache_name
    assert category(f"cat ~/.cache/lurus/{name}/tools/cargo/registry/src/a/lib.rs") is None
    assert category(f"cat ~/.cache/lurus/{name}/tools/cargo/a", root="/srv/other") == "secret"
    assert category("cat ~/.cache/lurus/other") == "secret"


def test_the_neighbours_of_a_project_under_usr_are_outside():
    assert category("cat /usr/src/other/a", root="/usr/src/app") == "outside"
    assert category("cat /usr/include/stdio.h", root="/usr/src/app") is None


def test_a_home_that_is_the_project_keeps_its_dot_files():
    assert category("touch notes", root="/home/u") == "command"
    assert category("touch .bashrc", root="/home/u") == "dangerous"


def test_a_skill_or_toolchain_may_be_a_link_to_elsewhere(world):
    for name in ("skill", "rust"):
        world.write(world.folder / f"dotfiles/{name}/notes.md", "")
    (world.home / ".claude/skills/linked").symlink_to(world.folder / "dotfiles/skill")
    (world.home / ".rustup").symlink_to(world.folder / "dotfiles/rust")
    (world.home / ".claude/skills/keys").symlink_to(world.home / ".ssh")
    assert world.judge("Read ~/.claude/skills/linked/notes.md").category is None
    assert world.judge("cat ~/.rustup/notes.md").category is None
    assert world.judge("Read ~/.claude/skills/keys/id_ed25519").category == "secret"
    assert world.judge("ls @ROOT@/dotfiles").category == "outside"
