import re
import shutil
from pathlib import Path

import pytest
import trio

from lurus_server.environment.protected import held_hooks
from lurus_server.sandbox import snapshot

HOOK = ".git/hooks/pre-push"
WATCHED = (".git/hooks", ".git/config", ".git/commondir")


def contents(root):
    paths = [path for name in WATCHED for path in (root / name, *(root / name).rglob("*"))]
    return {
        path: (path.lstat().st_mode, path.is_file() and path.read_bytes())
        for path in paths
        if (path.exists() or path.is_symlink()) and path.suffix != ".sample"
    }


@pytest.fixture
def configured(scratch):
    scratch.write(".git/hooks/pre-push", "#!/bin/sh\n").chmod(0o755)
    scratch.write("src/kept", "kept")


@pytest.mark.parametrize(
    "command",
    [
        "echo x >.git/hooks/pre-commit",
        f"cp -p {HOOK} t; echo '#!/bin/xx' >{HOOK}; touch -r t {HOOK}",
        f"ln {HOOK} hard; echo x >hard",
        f"chmod -x {HOOK}",
        "rm -r .git/hooks",
        "rm -r .git/hooks; ln -s ../src .git/hooks",
        f"rm {HOOK}; mkdir -p {HOOK}/a",
        f"rm {HOOK}; mkfifo {HOOK}",
        "mkdir .git/hooks/d; echo x >.git/hooks/d/a; chmod 0 .git/hooks/d .git/hooks",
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
    [line] = (await session.bash(f"echo mine >{HOOK}")).undone
    said = rf"A change to {HOOK}, made while a command ran, was undone\. A copy is in (.*)\."
    assert Path(re.fullmatch(said, line)[1]).read_text() == "mine\n"
    assert not (scratch.project / HOOK).exists()
    session.shell.close()
    assert list((session.state / "cache/watched").iterdir()) == []


async def test_what_an_earlier_command_stored_is_not_taken_for_the_truth(scratch, session):
    await session.ok("true")
    (scratch.project / HOOK).write_text("the user's\n")
    await session.ok("true")
    assert (await session.bash(f"echo mine >{HOOK}")).undone
    assert (scratch.project / HOOK).read_text() == "the user's\n"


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
    assert " in .git/config, made while a command ran, was undone" in line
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
    await session.ok("echo 1 >.git/hooks/pre-push", granted="protected")
    scratch.write(".git/hooks/update", "{}")
    assert await session.ok("cat .git/hooks/pre-push .git/hooks/update") == "1\n{}"


async def test_an_approved_edit_stands_while_another_session_s_job_runs(scratch, open_session):
    first, second = open_session(), open_session()
    await first.ok("sleep 600", run_in_background=True)
    async with second.shell.protected.approving():
        scratch.write(".git/hooks/update", "agent")
    await second.ok("echo 1 >.git/hooks/pre-push", granted="protected")
    assert (await first.call("Job", id=1, stop=True)).undone == ()
    assert await first.ok("cat .git/hooks/pre-push .git/hooks/update") == "1\nagent"


@pytest.mark.parametrize("background", [True, False])
async def test_a_background_change_is_undone_while_the_job_still_runs(scratch, session, background):
    wait = "until [ -e go ]; do sleep 0.02; done"
    command = f"{wait}; echo x >{HOOK}; while [ -e {HOOK} ]; do sleep 0.05; done"
    await session.ok(command if background else f"({command}) &", run_in_background=background)
    scratch.write("go", "")
    result = await session.call("Job", id=1, wait=30_000)
    assert result.text.startswith("[Ended.]") and len(result.undone) == 1


async def test_a_cancelled_command_s_change_is_undone(scratch, session):
    async with trio.open_nursery() as nursery:
        nursery.start_soon(session.bash, "echo x >.git/hooks/pre-push; echo written; sleep 600")
        await session.printed.wait()
        nursery.cancel_scope.cancel()
    assert not (scratch.project / HOOK).exists()
    assert len(session.environment.take_undone()) == 1


async def test_a_file_too_large_to_put_back_is_moved_away_and_reported(scratch, session):
    scratch.write(HOOK, bytes(snapshot.MAX_KEPT_BYTES + 1))
    await session.ok("true")
    [line] = (await session.bash("echo x >.git/hooks/pre-push")).undone
    assert "could not be undone" in line and "A copy is in" in line
    assert not (scratch.project / HOOK).exists()


async def test_an_approval_ends_with_its_shell(scratch, session):
    await session.ok("echo 1 >.git/hooks/pre-push; sleep 600 &", granted="protected")
    assert (await session.bash("echo 2 >.git/hooks/pre-push")).undone
    assert (scratch.project / HOOK).read_text() == "1\n"


async def test_a_mode_that_cannot_write_undoes_nothing(scratch, session, sandbox):
    session.read_only = True
    await session.ok("sleep 600", run_in_background=True)
    hook = scratch.write(HOOK, "mine")
    assert (await session.call("Job", id=1, stop=True)).undone == () and hook.exists()


@pytest.mark.parametrize(
    "set_up",
    [
        "cp check .git/hooks/pre-commit; while [ -e .git/hooks/pre-commit ]; do sleep 0.05; done",
        "mkdir -p .husky/_; cp check .husky/_/pre-commit; git config core.hooksPath .husky/_",
    ],
)
async def test_a_hook_manager_s_set_up_holds_for_the_session_alone(scratch, session, set_up):
    scratch.write("check", "#!/bin/sh\necho refused by the hook; exit 1\n").chmod(0o755)
    commit = "git commit -q --allow-empty -m a"
    result = await session.bash(f"{set_up}; {commit}")
    assert result.undone and "refused by the hook" in result.text and "still run" in result.text
    assert "refused by the hook" in (await session.bash(commit)).text
    await session.ok(f"git init -q $TMPDIR/other && cp -r . $TMPDIR/x && cd $TMPDIR/x && {commit}")
    scratch.git(*commit.split()[1:])


async def test_a_held_hook_is_never_missing_while_it_is_replaced(scratch, session, monkeypatch):
    write, were_there = held_hooks.write_atomically, []

    def look_and_write(path, *rest):
        were_there.append(any(scratch.state.glob("cache/**/readable/*/hooks/pre-commit")))
        write(path, *rest)

    await session.bash("echo 1 >.git/hooks/pre-commit")
    monkeypatch.setattr(held_hooks, "write_atomically", look_and_write)
    await session.bash("echo 2 >.git/hooks/pre-commit")
    assert set(were_there) == {True}


async def test_a_hook_that_moves_while_it_is_undone_does_not_stay(scratch, session, monkeypatch):
    put_back = snapshot.put_back

    def miss_once(*_):
        monkeypatch.setattr(snapshot, "put_back", put_back)
        scratch.write("missed", "")
        raise FileNotFoundError

    monkeypatch.setattr(snapshot, "put_back", miss_once)
    await session.bash(f"echo x >{HOOK}; until [ -e missed ]; do sleep 0.02; done")
    assert not (scratch.project / HOOK).exists()
