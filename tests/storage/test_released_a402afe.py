"""What commit a402afe stored opens whole. `write_released_a402afe.py` tells how it came about.

If one of these fails, mend the code or add a migration. The files stay as they are.
"""

import hashlib
import json
import shutil
from pathlib import Path

import pytest

from support.daemon import of_kind, said
from support.model_server import Call, Reply

RELEASED = Path(__file__).with_name("released") / "a402afe"
WRITTEN_IN = "/tmp/lurus-released"
SESSION = "ac7749d2-353d-4c50-91ef-2e53bd9aae1f"
HALF_REWOUND = "1aa5396a-9cf9-4818-a408-3919ba6af36a"
COSTS = [0.00321, 0.00307, 0.00307, 0.00447]  # of the prompts that stand
REWOUND_COST = 0.00307


def name_for(folder):
    return hashlib.sha256(f"{folder}/project".encode()).hexdigest()[:16]


@pytest.fixture
def user(scratch):
    """Has the files, moved to this test's folder, with the permissions that git does not keep."""
    other = scratch.folder / "other"
    for name, target in (("state", scratch.state), ("project", scratch.project), ("other", other)):
        shutil.copytree(RELEASED / name, target, dirs_exist_ok=True)
        for path in filter(Path.is_file, target.rglob("*")):
            path.chmod(0o600 if name == "state" else 0o755 if path.name == "run.sh" else 0o644)
    old, new = name_for(WRITTEN_IN), name_for(scratch.folder)
    for path in (*scratch.state.rglob("*.json*"), scratch.state / "writable-folders.v1"):
        content = path.read_bytes().replace(WRITTEN_IN.encode(), bytes(scratch.folder))
        path.write_bytes(content.replace(old.encode(), new.encode()))
    for path in list(scratch.state.glob(f"*/*{old}*")):
        path.rename(path.with_name(path.name.replace(old, new)))
    return scratch


def output(user, *arguments):
    finished = user.run(*arguments)
    assert finished.returncode == 0, finished.stderr
    return finished.stdout


def files(user):
    paths = (path for path in user.project.rglob("*") if ".git" not in path.parts)
    return {str(p.relative_to(user.project)): p.read_text() for p in paths if p.is_file()}


def test_sessions_are_listed_by_their_given_or_first_title(user):
    listed = output(user, "sessions", "list").splitlines()
    assert len(listed) == 2
    for id_, title in ((SESSION, "The sum"), (HALF_REWOUND, "Renew both")):
        assert sum(id_[:8] in line and title in line for line in listed) == 1


def test_a_replay_has_the_prompts_that_stand_with_their_costs_and_files(user):
    shown = output(user, "sessions", "show", SESSION, "--json")
    events = [json.loads(line) for line in shown.splitlines()]
    prompts = [event["text"] for event in of_kind(events, "user_message")]
    assert prompts == ["Fix the sum", "Build it", "Write next door", "Count"]
    assert said(events) == "Fixed.Built.Wrote.Counted."
    ends = of_kind(events, "done")
    assert [done["costUsd"] for done in ends] == COSTS
    assert sorted(ends[1]["changedFiles"]) == ["old.txt", "out/built.txt", "run.sh"]


def test_a_resume_keeps_the_summary_the_clearing_the_rule_and_the_folder(user, model):
    paths = ("frozen/a", "../other/again.txt")
    writes = [Call("Write", {"file_path": path, "content": ""}) for path in paths]
    model.play(Reply(calls=[Call("Recall", {"number": 1}), *writes]), "Done.")
    events = user.daemon("--resume", SESSION).prompt("Go on", approve="allow_once")
    first = model.requests[0]
    told = "\n".join(first.user_texts)
    assert "SUMMARY: the sum was fixed and built." in told and "Count" in told
    assert "Build it" not in first.user_texts and "wrong turn" not in told
    assert "Use tabs." in str(first.system)
    assert "cleared: Recall 1" in first.tool_results[1]
    recalled, frozen, again = of_kind(events, "tool_use_end")
    assert recalled["output"].startswith("10000\n10001\n")
    assert (frozen["status"], again["status"]) == ("denied", "success")
    assert [asked["category"] for asked in of_kind(events, "approval_request")] == ["edit"]


def test_a_resume_goes_on_from_what_all_prompts_cost_rewound_or_not(user, model):
    model.play(Reply("Done.", usage=(1000, 100)))
    done = user.daemon("--resume", SESSION).prompt("Go on")[-1]
    assert done["sessionCostUsd"] == pytest.approx(sum(COSTS) + REWOUND_COST + done["costUsd"])


def test_the_diff_has_what_tools_and_commands_changed(user):
    report = user.daemon().request("diff", sessionId=SESSION)
    assert {file["path"]: file["change"] for file in report["files"]} == {
        "notes.txt": "added",
        "old.txt": "deleted",
        "out/built.txt": "added",
        "run.sh": "modified",
        "sum.txt": "modified",
    }
    for part in ("-a - b\n+a + b\n", "+naïve ✓\n", "-to be deleted\n", "new mode 100755\n"):
        assert part in report["diff"]
    assert "wrong" not in report["diff"]
    assert [each["path"] for each in report["skipped"]] == [f"{user.folder}/other/beside.txt"]


def test_a_rewind_restores_every_file_and_can_be_undone(user):
    daemon = user.daemon("--resume", SESSION)
    daemon.request("session_history")
    before, beside = files(user), user.folder / "other/beside.txt"
    assert daemon.request("rewind", promptNumber=1)["skipped"] == []
    assert files(user) == {
        "sum.txt": "a - b\n",
        "old.txt": "to be deleted\n",
        "run.sh": "echo run\n",
        "first.txt": "new\n",
        "second.txt": "new\n",
    }
    assert ((user.project / "run.sh").stat().st_mode & 0o777, beside.exists()) == (0o644, False)
    assert daemon.request("rewind", undo=True)["skipped"] == []
    assert (files(user), beside.read_text()) == (before, "beside\n")


def test_the_half_done_rewind_is_taken_back_and_can_be_made_again(user):
    def both():
        return {name: text for name, text in files(user).items() if text in ("old\n", "new\n")}

    assert (both()["first.txt"], len(both())) == ("old\n", 5)  # with three spare files
    output(user, "trust", "--yes")
    output(user, "chat", "Hello")
    assert both() == {"first.txt": "new\n", "second.txt": "new\n"}
    assert not list(user.state.glob("scratch/restore-*"))
    output(user, "sessions", "rewind", HALF_REWOUND, 1)
    assert both() == {"first.txt": "old\n", "second.txt": "old\n"}
