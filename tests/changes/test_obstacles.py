"""Restoring against what the system really refuses, and against a daemon's death."""

import os
import subprocess
import sys

import pytest

from support.daemon import Daemon
from support.model_server import Call
from support.processes import eventually
from support.scratch import LURUS
from support.trees import tree

# Without these, root is bound by permissions as anybody is.
AS_USER = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.geteuid() == 0)


def prompted(scratch, model, command, launcher, env=None):
    model.play(Call("Bash", {"command": command}), "Done.")
    daemon = Daemon(
        [*launcher, "chat", "--pipe", "--trust"],
        cwd=scratch.project,
        env=scratch.environment(env),
        stderr_path=scratch.folder / "stderr",
    )
    scratch._daemons.append(daemon)
    assert daemon.prompt("Go.", approve="allow_once")[-1]["status"] == "success"
    return daemon


def fails_whole_then_finishes(daemon, root, before, cause, mend):
    blocked = tree(root)
    error = daemon.request("rewind", promptNumber=1)
    assert (error["code"], tree(root)) == ("storage_failed", blocked)
    assert cause in error["message"] and daemon.request("session_history")["events"]
    mend()
    assert daemon.request("rewind", promptNumber=1)["skipped"] == []
    assert tree(root) == before


def test_an_unwritable_folder(scratch, model):
    scratch.write("a", "old")
    folder, before = scratch.write("z/b", "old").parent, tree(scratch.project)
    daemon = prompted(scratch, model, "echo new | tee a z/b c", [*AS_USER, LURUS])
    folder.chmod(0o555)
    fails_whole_then_finishes(
        daemon, scratch.project, before, "Permission denied", lambda: folder.chmod(0o755)
    )


@pytest.fixture
def small_disk(scratch):
    mount = ["mount", "-t", "tmpfs", "-o", "size=256k", "none", scratch.project]
    if subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("mounting needs privileges")
    yield
    subprocess.run(["umount", "--lazy", scratch.project], check=True)


def test_a_full_disk(scratch, model, small_disk):
    scratch.write("a", "old")
    os.link(scratch.write("linked", "x" * 9000), scratch.project / "twin")
    scratch.write("z", "x" * 100_000)
    before = tree(scratch.project)
    daemon = prompted(scratch, model, "echo new | tee a linked z", [LURUS])
    filler = scratch.write("filler", "x" * 200_000)
    fails_whole_then_finishes(daemon, scratch.project, before, "No space left", filler.unlink)


# A daemon that notes what it flushes, and dies as it is about to rename to a name ending in $END.
SPY = """
import os, sys
from lurus_server.start import serve
def fsync(descriptor, real=os.fsync):
    print("flush", os.fstat(descriptor).st_ino, file=sys.stderr, flush=True)
    real(descriptor)
def die(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith(os.environ["END"]):
        os._exit(9)
os.fsync = fsync
sys.addaudithook(die)
serve(sys.argv[3:])
"""


def test_a_killed_rewind_is_taken_back_at_once_and_what_it_needs_was_flushed(scratch, model):
    scratch.write("a", "old")
    scratch.write("z", "old")
    spy = [sys.executable, "-c", SPY]
    daemon = prompted(scratch, model, "echo new | tee a z", spy, {"END": "/z"})
    (journal,) = scratch.state.glob("sessions/*/*.jsonl")
    assert eventually(lambda: f"flush {journal.stat().st_ino}\n" in daemon.stderr)
    after = tree(scratch.project)
    daemon.send("rewind", promptNumber=1)
    assert daemon.wait() == 9
    assert eventually(lambda: not list(scratch.state.glob("scratch/restore-*")))
    assert tree(scratch.project) == after
    (copy,) = (p for p in journal.with_suffix(".files").iterdir() if p.read_text() == "new\n")
    assert f"flush {copy.stat().st_ino}\n" in daemon.stderr


def test_a_rewind_killed_after_its_last_rename_stands_and_can_be_undone(scratch, model):
    file = scratch.write("a", "old")
    daemon = prompted(scratch, model, "echo new > a", [sys.executable, "-c", SPY], {"END": ".done"})
    file.write_text("mine")
    daemon.send("rewind", promptNumber=1, force=True)
    assert daemon.wait() == 9
    resumed = scratch.daemon("--resume", next(scratch.state.glob("sessions/*/*.jsonl")).stem)
    assert (resumed.request("session_history")["events"], file.read_text()) == ([], "old")
    assert (resumed.request("rewind", undo=True)["restored"], file.read_text()) == (["a"], "mine")


def test_a_patch_of_the_models_that_a_kill_left_half_made_is_rewound(scratch, model):
    scratch.write("a", "old\n")
    patch = (
        "*** Begin Patch\n*** Update File: a\n@@\n-old\n+new\n*** Add File: z\n+1\n*** End Patch"
    )
    model.play(Call("apply_patch", {"input": patch}))
    env = scratch.environment({"END": "/z", "LURUS_MODEL": "openai-chat/gpt-5"})
    command = [sys.executable, "-c", SPY, "chat", "--pipe", "--trust", "--approvals=sandboxed"]
    prompt = b'{"type":"prompt","id":"p","text":"Go."}\n'
    subprocess.run(command, cwd=scratch.project, env=env, input=prompt, capture_output=True)
    assert (scratch.project / "a").read_text() == "new\n"
    id_ = next(scratch.state.glob("sessions/*/*.jsonl")).stem
    assert scratch.run("sessions", "rewind", id_, 1, "--trust").returncode == 0
    assert ((scratch.project / "a").read_text(), "z" in tree(scratch.project)) == ("old\n", False)


def test_a_patch_has_large_and_unreadable_files(scratch, model):
    scratch.git("commit", "-q", "--allow-empty", "-m", "first")
    command = "truncate -s 65M big; seq 200000 > long; echo x > locked; chmod 0 locked"
    model.play(Call("Bash", {"command": command}), "Done.")
    prompts = scratch.write(scratch.folder / "prompts.txt", "Go.")
    batch = [*AS_USER, LURUS, "batch", prompts, "--trust", "--apply"]
    subprocess.run(batch, cwd=scratch.project, env=scratch.env, check=True, stdout=-3)
    sizes = {path.name: path.stat().st_size for path in scratch.project.glob("[!.]*")}
    assert sizes == {"big": 65 << 20, "long": 1_288_895, "locked": 2}
