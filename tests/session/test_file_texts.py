"""`diff_file` and a diff's summary: a changed file's whole texts, and its line counts."""

import re
import sys
from pathlib import Path

import pytest

from support.model_server import Call


def texts(daemon, path, **fields):
    result = daemon.request("diff_file", path=str(path), **fields)
    return {key: result[key] for key in ("before", "after", "problem", "code") if key in result}


def test_the_texts_around_a_prompt_and_around_the_session(scratch, model):
    path = scratch.write("a.txt", "one\r\n")
    scratch.write("gone.txt", "old\n")
    first = r"printf 'two\r\n' > a.txt; rm gone.txt; echo new > new.txt; printf '\0' > data.bin"
    model.play(Call("Bash", {"command": first}), "ok")
    model.play(Call("Bash", {"command": "echo three > a.txt"}), "ok")
    daemon = scratch.daemon()
    for text in ("first", "second"):
        daemon.prompt(text, approve="allow_once")
    path.write_text("the user's\n")

    assert texts(daemon, "a.txt", promptNumber=1) == {"before": "one\r\n", "after": "two\r\n"}
    assert texts(daemon, path, promptNumber=2) == {"before": "two\r\n", "after": "three\n"}
    assert texts(daemon, "a.txt") == {"before": "one\r\n", "after": "three\n"}
    assert texts(daemon, "gone.txt") == {"before": "old\n"}
    assert texts(daemon, "new.txt") == {"after": "new\n"}
    assert texts(daemon, "data.bin") == {"problem": "It is binary, or larger than 8 MiB."}
    assert texts(daemon, "new.txt", promptNumber=2) == {"code": "not_found"}
    assert texts(daemon, "a.txt", promptNumber=3) == {"code": "not_found"}
    assert texts(daemon, scratch.home / ".gitconfig") == {"code": "not_found"}


def test_a_summary_counts_lines_and_a_worktree_shows_what_an_apply_brings(scratch, model):
    scratch.write("a.txt", "one\n-- two\nthree\n")
    scratch.write("gone.txt", "old\n")
    scratch.git("init")
    command = r"printf 'one\n++ 2\n3\n4\n' > a.txt; rm gone.txt; printf '\0' > data.bin; touch e"
    model.play(Call("Bash", {"command": command}), "ok")
    daemon = scratch.daemon("--worktree")
    root = daemon.next("system/init")["worktree"]["path"]
    daemon.prompt("Go", approve="allow_once")
    for which in ({"promptNumber": 1}, {}):
        report = daemon.request("diff", summary=True, **which)
        assert (report["root"], report["diff"]) == (root, "")
        assert sorted(report["files"], key=lambda each: each["path"]) == [
            {"path": "a.txt", "change": "modified", "added": 3, "removed": 2},
            {"path": "data.bin", "change": "added", "binaryLines": 4},
            {"path": "e", "change": "added", "added": 0, "removed": 0},
            {"path": "gone.txt", "change": "deleted", "added": 0, "removed": 1},
        ]

    scratch.write(f"{root}/a.txt", "by hand\n")
    assert texts(daemon, f"{root}/a.txt") == {
        "before": "one\n-- two\nthree\n",
        "after": "by hand\n",
    }
    assert texts(daemon, "gone.txt") == {"before": "old\n"}
    assert texts(daemon, "data.bin") == {"problem": "It is binary, or larger than 8 MiB."}
    assert texts(daemon, "../../a.txt") == {"code": "not_found"}
    assert daemon.request("session_list")["sessions"][0]["worktree"] is True


def test_a_worktree_is_recorded_anew_only_for_a_file_that_has_changed(scratch, model):
    scratch.write("a.txt", "old\n")
    scratch.git("init")
    daemon = scratch.daemon("--worktree")
    root = Path(daemon.next("system/init")["worktree"]["path"])
    index = root.parent.parent / "trees/index"
    scratch.write(root / "a.txt", "new\n")
    daemon.request("diff", summary=True)
    scratch.write(root / "later.txt", "later\n")

    assert texts(daemon, "a.txt") == {"before": "old\n", "after": "new\n"}
    assert b"later.txt" not in index.read_bytes()
    assert texts(daemon, "later.txt") == {"after": "later\n"}
    assert b"later.txt" in index.read_bytes()
    (root / "a.txt").unlink()
    assert texts(daemon, "a.txt") == {"before": "old\n"}
    scratch.write(root / "a.txt", "old\n")
    assert texts(daemon, "a.txt") == {"code": "not_found"}


def test_a_session_that_takes_a_deleted_ones_id_does_not_take_its_tree(scratch):
    daemon, id_ = scratch.daemon("--no-session"), "11111111-1111-4111-8111-111111111111"
    for text in ("first", "second"):
        daemon.send("session_start", newSessionId=id_, worktree=True)
        scratch.write(Path(daemon.next("system/init")["worktree"]["path"], "a.txt"), text)
        assert daemon.request("diff_file", sessionId=id_, path="a.txt").get("after") == text
        daemon.request("session_delete", sessionId=id_, force=True)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak of memory from /proc")
def test_a_summary_does_not_hold_a_worktrees_patch_in_memory(scratch, model):
    def peak_mib():
        status = Path(f"/proc/{daemon.process.pid}/status").read_text()
        return int(re.search(r"VmHWM:\s*(\d+)", status)[1]) >> 10

    scratch.git("init")
    daemon = scratch.daemon("--worktree")
    root = Path(daemon.next("system/init")["worktree"]["path"])
    daemon.request("diff", summary=True)
    before = peak_mib()
    for name in range(10):
        (root / str(name)).write_text(f"{name:1023}\n" * 4096)  # 40 MiB in all
    files = daemon.request("diff", summary=True)["files"]
    assert [each["added"] for each in files] == [4096] * 10
    assert peak_mib() - before < 30
