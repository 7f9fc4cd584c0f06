"""SIGKILL while a rewind, its undoing or `--apply` changes files: afterwards, all or nothing.

With `-s` it prints the counts: whether a kill fell inside the restore, and whether that was done.
"""

import collections
import contextlib
import fcntl
import json
import os
import random
import subprocess
import time

import psutil
import pytest

from support.model_server import Call
from support.scratch import LURUS
from support.trees import tree

COMMAND = (
    "sed -i s/old/new/ f* one; rm -r gone; mkdir -p made/in; echo x > made/in/x; chmod +x f0; "
    "mv gen lib; ln -s lib gen; rm file; mkdir file; echo x > file/x; echo more >> two"
)
pytestmark = pytest.mark.timeout(3600)


@pytest.fixture
def before(scratch, model):
    for name in [*(f"f{n}" for n in range(30)), "gone/a", "gone/in/b", "gen/c", "file", "one"]:
        scratch.write(name, f"old {name}\n")
    os.link(scratch.write("two", "two\n"), scratch.folder / "twin")
    model.play(Call("Bash", {"command": COMMAND}), "Done.")
    return tree(scratch.project)


class Killer:
    """Aims at the restore itself, whose length it learns from how the kills fall."""

    def __init__(self, scratch):
        self.outcomes = collections.Counter()
        self._scratch, self._rng, self._seconds = scratch, random.Random(1), 0.05

    def _is_restoring(self):
        return any(n.startswith("restore-") for n in os.listdir(self._scratch.state / "scratch"))

    def kill(self, processes, is_over):
        while not is_over() and not self._is_restoring():
            time.sleep(0.0005)
        # As when a container is stopped, the guard may die too.
        is_guarded = self._rng.random() < 0.3
        if not is_guarded:
            with contextlib.suppress(psutil.NoSuchProcess):
                processes = [*psutil.Process(processes[0].pid).children(), *processes]
        if self._rng.random() < 0.5:  # the renames are brief, and matter most
            victim = self._scratch.project / f"f{self._rng.randrange(30)}"
            inode = victim.stat().st_ino
            while not is_over() and victim.stat().st_ino == inode:
                time.sleep(0.0001)
        else:
            time.sleep(self._rng.uniform(0, self._seconds))
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self._was_restoring = self._is_restoring()
        self._seconds *= 1.1 if self._was_restoring else 0.7
        return is_guarded

    def await_guard(self):
        descriptor = os.open(self._scratch.project, os.O_RDONLY)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        os.close(descriptor)
        return tree(self._scratch.project)

    def judge(self, start, goal):
        now = tree(self._scratch.project)
        assert now in (start, goal)
        self.outcomes["inside" if self._was_restoring else "after", now == goal] += 1
        print(self.outcomes.total(), dict(self.outcomes), flush=True)
        return now == goal


def test_kills_during_rewind_and_undo(scratch, before, size):
    root, killer, daemon = scratch.project, Killer(scratch), scratch.daemon()
    id_ = daemon.prompt("Go.", approve="allow_once")[-1]["sessionId"]
    after = tree(root)
    daemon.request("diff")
    for number in range(size(4, 250)):
        fields = {"undo": True} if number % 2 else {"promptNumber": 1}
        start, goal = (before, after) if number % 2 else (after, before)
        request = daemon.send("rewind", **fields)
        is_guarded = killer.kill([daemon.process], lambda d=daemon: not d._lines.empty())
        daemon.close()
        assert not is_guarded or killer.await_guard() in (start, goal)
        was_answered = daemon.events[-1].get("id") == request
        daemon = scratch.daemon("--resume", id_)
        daemon.next("system/init")
        assert killer.judge(start, goal) or not was_answered
        is_rewound = not daemon.request("session_history")["events"]
        if is_rewound == bool(number % 2):  # the same request finishes it
            assert daemon.request("rewind", **fields)["skipped"] == []
        assert tree(root) == goal
    assert (root / "two").samefile(scratch.folder / "twin")


def test_kills_during_apply(scratch, before, size):
    root, killer, state = scratch.project, Killer(scratch), scratch.folder / "state"
    prompts = scratch.write(scratch.folder / "prompts.txt", "Go.")
    flags = ["batch", str(prompts), "--trust", f"--state={state}", "-o", "json"]
    scratch.run(*flags, "--jobs=2")
    unapplied, clean = state.read_bytes(), scratch.folder / "clean"
    subprocess.run(["cp", "-a", root, clean], check=True)
    # The session's journal says what was applied, so each round begins with the same one.
    journals = {path: path.read_bytes() for path in scratch.state.glob("sessions/**/*.jsonl")}
    assert scratch.run(*flags, "--apply").returncode == 0
    after, watcher = tree(root), scratch.daemon("--no-session")
    for number in range(size(2, 250)):
        subprocess.run(f"rm -r ./*; cp -a {clean}/* .", shell=True, cwd=root, check=True)
        for path, content in {state: unapplied, **journals}.items():
            path.write_bytes(content)
        command = [LURUS, *flags, "--apply"]
        with psutil.Popen(command, cwd=root, env=scratch.env, stdout=-3, stderr=-3) as batch:
            while not (daemons := batch.children()):
                time.sleep(0.005)
            is_guarded = killer.kill([*daemons, batch], lambda b=batch: b.poll() is not None)
        assert not is_guarded or killer.await_guard() in (before, after)
        claimed = json.loads(state.read_bytes().splitlines()[-1])["result"]["patchStatus"]
        watcher.request("session_close", sessionId=watcher.request("session_start")["sessionId"])
        assert killer.judge(before, after) or claimed != "applied"
        if number % 25 == 0:
            assert (scratch.run(*flags, "--apply").returncode, tree(root)) == (0, after)
