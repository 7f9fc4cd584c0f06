"""SIGKILL while a rewind, its undoing or a patch changes files: afterwards, all or nothing."""

import collections
import os
import random
import time

from support.model_server import Call
from support.trees import tree

COMMAND = (
    "sed -i s/old/new/ f* one; rm -r gone; mkdir -p made/in; echo x > made/in/x; chmod +x f0; "
    "mv gen lib; ln -s lib gen; rm file; mkdir file; echo x > file/x; echo more >> two"
)


def wait_for_restore(log_folder, answered):
    while not answered() and not any(n.startswith("restore-") for n in os.listdir(log_folder)):
        time.sleep(0.0002)


def test_kills_during_rewind_and_apply(scratch, model, size):
    rng, root, logs = random.Random(1), scratch.project, scratch.state / "scratch"
    for name in [*(f"f{n}" for n in range(30)), "gone/a", "gone/in/b", "gen/c", "file", "one"]:
        scratch.write(name, f"old {name}\n")
    os.link(scratch.write("two", "two\n"), root / "twin")
    before = tree(root)
    model.play(Call("Bash", {"command": COMMAND}), "Done.")
    daemon = scratch.daemon()
    id_ = daemon.prompt("Go.", approve="allow_once")[-1]["sessionId"]
    after, patch = tree(root), daemon.request("diff")["diff"]
    began = time.monotonic()
    daemon.request("rewind", promptNumber=1)
    seconds, outcomes = time.monotonic() - began, collections.Counter()

    for _ in range(size(6, 500)):
        if tree(root) == after:
            kind, fields = "rewind", {"promptNumber": 1}
        elif outcomes.total() % 4 == 3:
            kind, fields = "rewind", {"undo": True}
        else:
            kind, fields = "patch_apply", {"patch": patch, "sessionId": id_}
        start, goal = (after, before) if "promptNumber" in fields else (before, after)
        daemon.send(kind, **fields)
        wait_for_restore(logs, lambda daemon=daemon: not daemon._lines.empty())
        time.sleep(rng.uniform(0, seconds * 0.7))
        daemon.process.kill()
        daemon.wait()
        daemon.close()
        was_answered = any(event.get("request") == kind for event in daemon.events[-1:])
        was_midway = tree(root) not in (before, after)

        daemon = scratch.daemon("--resume", id_)
        daemon.next("system/init")
        now = tree(root)
        assert now == goal or (now == start and not was_answered), (kind, fields.keys())
        outcomes[kind, "midway" if was_midway else "outside", now == goal] += 1
        if now != goal:  # the same request finishes it
            began = time.monotonic()
            answer = daemon.request(kind, **fields)
            seconds = (seconds + time.monotonic() - began) / 2
            assert tree(root) == goal or answer.get("code") == "not_found", answer
        daemon.events.clear()
        if tree(root) == after and kind == "patch_apply":
            assert daemon.request("rewind", promptNumber=1)["skipped"] == []
            assert tree(root) == before
            daemon.request("rewind", undo=True)
            daemon.events.clear()
    assert (root / "two").samefile(root / "twin")
    print(dict(outcomes))
