import re
import shutil
from pathlib import Path

import pytest
import trio

from lurus_server.sandbox import snapshot

WATCHED = (".lurus", ".mcp.json", ".git/hooks", ".git/config", ".git/commondir")


def contents(root):
    paths = [path for name in WATCHED for path in (root / name, *(root / name).rglob("*"))]
    return {
        path: (path.lstat().st_mode, path.is_file() and path.read_bytes())
        for path in paths
        if (path.exists() or path.is_symlink()) and path.suffix != ".sample"
    }


@pytest.fixture
def configured(scratch):
    scratch.write(".lurus/settings.json", "{}")
    scratch.write(".lurus/skills/a/SKILL.md", "skill")
    scratch.write(".mcp.json", "{}")
    scratch.write(".git/hooks/pre-push", "#!/bin/sh\n").chmod(0o755)
    scratch.write("src/kept", "kept")


@pytest.mark.parametrize(
    "command",
    [
        "echo x >.git/hooks/pre-commit",
        "echo [] >.mcp.json",
        "cp -p .mcp.json t; echo [] >.mcp.json; touch -r t .mcp.json",
        "ln .mcp.json hard; echo x >hard",
        "chmod -x .git/hooks/pre-push",
        "rm -r .lurus",
        "rm -r .git/hooks; ln -s ../src .git/hooks",
        "mv .lurus old; ln -s src .lurus",
        "rm .mcp.json; mkdir -p .mcp.json/a",
        "rm .mcp.json; mkfifo .mcp.json",
        "mkdir .lurus/agents; echo x >.lurus/agents/a.md; chmod 0 .lurus/agents .lurus",
        "echo x >.git/hooks/post-merge; chmod 555 .git/hooks",
        "echo ../src >.git/commondir",
        "echo '[broken' >>.git/config",
        "rm .git/config",
        "cp .git/config src/config; ln -sf ../src/config .git/config",
    ],
)
async def test_a_change_is_undone(scratch, configured, session, command):
    before = contents(scratch.project)
    result = await session.bash(command)
    assert result.undone and all("was undone" in line for line in result.undone), result
    assert contents(scratch.project) == before
    assert (scratch.project / "src/kept").read_text() == "kept"
    await session.ok("true")


async def test_a_copy_is_kept(scratch, session):
    [line] = (await session.bash("mkdir .lurus; echo mine >.lurus/settings.json")).undone
    said = r"A command's unapproved change to \.lurus was undone\. A copy is in (.*)\."
    assert Path(re.fullmatch(said, line)[1], "settings.json").read_text() == "mine\n"
    assert not (scratch.project / ".lurus").exists()


@pytest.mark.parametrize(
    "change",
    [
        "git config core.hooksPath src",
        "git config core.sshCommand x",
        "git config alias.st '!x'",
        "git config include.path ../src/kept",
        "git config filter.a.b.clean x",
        "git config remote.origin.uploadpack x",
        "git config --unset core.editor",
        "git config --add core.editor x",
        r"""printf '[CORE] FsMonitor = "x\\\ny"\n' >>.git/config""",
    ],
)
async def test_only_git_settings_that_run_programs_are_undone(scratch, session, change):
    scratch.git("config", "core.editor", "--mine")
    before = scratch.git("config", "--local", "--list").splitlines()
    [line] = (await session.bash(f"{change}; git config user.name Kept")).undone
    assert " in .git/config was undone" in line
    after = scratch.git("config", "--local", "--list").splitlines()
    assert sorted(after) == sorted([*before, "user.name=Kept"])


async def test_ordinary_git_work_keeps_its_effect(scratch, session):
    shutil.rmtree(scratch.project / ".git")
    for command in (
        "git init -q -b main && git commit -q --allow-empty -m first",
        "git init -q --bare $TMPDIR/origin && git remote add origin $TMPDIR/origin",
        "git checkout -q -b work && git push -qu origin work && git config alias.co checkout",
        "git -c protocol.file.allow=always submodule -q add -b work $TMPDIR/origin libs/a",
        "git worktree add -q $TMPDIR/tree && git gc -q",
    ):
        await session.ok(command)
    assert scratch.git("rev-parse", "--abbrev-ref", "@{upstream}") == "origin/work\n"
    assert (await session.bash("echo x >.git/modules/libs/a/hooks/pre-commit")).undone
    await session.ok("rm -rf .git")
    assert not (scratch.project / ".git").exists()


async def test_a_worktree_s_shared_hooks_and_settings_are_protected(scratch, open_session):
    scratch.git("commit", "-q", "--allow-empty", "-m", "first")
    scratch.git("worktree", "add", "-q", "../tree")
    session = open_session(root=scratch.folder / "tree")
    for command in (
        "git config core.hooksPath x",
        "echo 'gitdir: elsewhere' >.git",
        "echo . >../project/.git/worktrees/tree/commondir",
        "echo >../project/.git/worktrees/tree/gitdir; echo x >../project/.git/hooks/pre-commit",
        "echo x >../project/.git/hooks/pre-commit",
    ):
        assert len((await session.bash(command)).undone) == 1
    assert not (scratch.project / ".git/hooks/pre-commit").exists()
    assert "hookspath" not in scratch.git("config", "--list", cwd=session.root)


async def test_approved_changes_and_the_user_s_own_stand(scratch, session):
    await session.ok("echo 1 >.mcp.json", granted="protected")
    scratch.write(".lurus/settings.json", "{}")
    assert await session.ok("cat .mcp.json .lurus/settings.json") == "1\n{}"


async def test_an_approved_edit_stands_while_another_session_s_job_runs(scratch, open_session):
    first, second = open_session(), open_session()
    await first.ok("sleep 600", run_in_background=True)
    second.shell.accept_change(scratch.write(".lurus/agents/a.md", "agent"))
    await second.ok("echo 1 >.mcp.json", granted="protected")
    assert (await first.call("Job", id=1, stop=True)).undone == ()
    assert await first.ok("cat .mcp.json .lurus/agents/a.md") == "1\nagent"


@pytest.mark.parametrize("background", [True, False])
async def test_a_background_change_is_undone_while_the_job_still_runs(scratch, session, background):
    command = "sleep 0.1; echo x >.mcp.json; while [ -e .mcp.json ]; do sleep 0.05; done"
    await session.ok(command if background else f"({command}) &", run_in_background=background)
    result = await session.call("Job", id=1, wait=30_000)
    assert (result.text, len(result.undone)) == ("[Ended.]", 1)


async def test_a_cancelled_command_s_change_is_undone(scratch, session):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(session.bash, "echo x >.mcp.json; echo written; sleep 600")
        await session.printed.wait()
        nursery.cancel_scope.cancel()
    assert not (scratch.project / ".mcp.json").exists()
    assert len(session.shell.take_undone()) == 1


async def test_a_file_too_large_to_put_back_is_moved_away_and_reported(scratch, session):
    scratch.write(".mcp.json", bytes(snapshot.MAX_KEPT_BYTES + 1))
    await session.ok("true")
    [line] = (await session.bash("echo x >.mcp.json")).undone
    assert "could not be undone" in line and "A copy is in" in line
    assert not (scratch.project / ".mcp.json").exists()


async def test_an_approval_ends_with_its_shell(scratch, session):
    await session.ok("echo 1 >.mcp.json; sleep 600 &", granted="protected")
    assert (await session.bash("echo 2 >.mcp.json")).undone
    assert (scratch.project / ".mcp.json").read_text() == "1\n"
