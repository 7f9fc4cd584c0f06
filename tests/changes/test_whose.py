"""Whose a change is, when the user or another session writes while a command runs."""

import os

import pytest

from support.changes import bash, certainties, changed, contents, write
from support.daemon import of_kind


@pytest.fixture
def paused(scratch, model):
    """Begin a prompt whose command stops in its middle. The function that is returned ends it."""

    def begin(before, after=":", *, others=()):
        gate = scratch.folder / "tmp" / "gate"
        os.mkfifo(gate)
        model.play(bash(f"{before}; echo begun; cat {gate}; {after}"), *others, "Done.")
        daemon = scratch.daemon()
        daemon.send("prompt", text="Go.")
        daemon.until("tool_output", approve="allow_once")

        def end():
            gate.write_text("")
            return daemon.next("done", approve="allow_once")

        return daemon, end

    return begin


def save(scratch, daemon, name, text):
    scratch.write(name, text)
    daemon.request("user_saved", path=str(scratch.project / name))


def test_a_command_that_cannot_write_claims_nothing(scratch, model, paused):
    scratch.write("mine", "old")
    daemon, end = paused("ls")
    scratch.write("mine", "saved")
    scratch.write("new", "saved")
    done = end()
    assert (done["changedFiles"], "uncertainChanges" in done) == ([], False)
    assert daemon.request("rewind", promptNumber=1, force=True)["restored"] == []


def test_a_reported_save_is_the_users(scratch, paused):
    scratch.write("mine", "old")
    scratch.write("gone", "old")
    daemon, end = paused("echo 1 > ours")
    save(scratch, daemon, "mine", "saved")
    save(scratch, daemon, "folder/new", "saved")
    os.unlink(scratch.project / "gone")
    daemon.request("user_saved", path="gone")
    done = end()
    assert (done["changedFiles"], "uncertainChanges" in done) == (["ours"], False)
    assert daemon.request("rewind", promptNumber=1, force=True)["skipped"] == []
    assert contents(scratch.project) == {"mine": "saved", "folder/new": "saved"}


def test_a_save_is_heard_from_another_process(scratch, paused):
    _, end = paused("echo 1 > ours")
    save(scratch, scratch.daemon("--no-session"), "mine", "saved")
    assert end()["changedFiles"] == ["ours"]


def test_a_file_that_a_command_writes_after_the_users_save_is_doubtful(scratch, paused):
    scratch.write("both", "old\n")
    daemon, end = paused("touch ours", "echo ours >> both")
    save(scratch, daemon, "both", "mine\n")
    assert certainties(end()["uncertainChanges"]) == {"both": "doubtful"}
    assert certainties(daemon.request("rewind", promptNumber=1)["skipped"]) == {"both": "doubtful"}
    assert "mine" in contents(scratch.project)["both"]


def test_a_save_that_nobody_reported_is_shown_first_and_can_be_brought_back(scratch, paused):
    daemon, end = paused("touch ours", others=[write("written", "1")])
    scratch.write("mine", "saved")
    end()
    preview = daemon.request("rewind", promptNumber=1, dryRun=True)
    assert sorted(preview["byCommands"]) == ["mine", "ours"]
    assert sorted(preview["deleted"]) == ["mine", "ours", "written"]
    daemon.request("rewind", promptNumber=1)
    daemon.request("rewind", undo=True)
    assert contents(scratch.project)["mine"] == "saved"


def test_commands_of_two_sessions_at_once_make_the_changes_doubtful(scratch, paused):
    daemon, end = paused("echo 1 > ours", others=[bash("echo 2 > theirs"), "Done."])
    theirs = scratch.daemon().prompt("Go.", approve="allow_once")[-1]
    assert certainties(theirs["uncertainChanges"]) == {"theirs": "doubtful"}
    both = {"ours": "doubtful", "theirs": "doubtful"}
    assert certainties(end()["uncertainChanges"]) == both
    assert certainties(daemon.request("diff")["skipped"]) == both
    assert certainties(daemon.request("rewind", promptNumber=1)["skipped"]) == both
    assert contents(scratch.project) == {"ours": "1\n", "theirs": "2\n"}
    assert daemon.request("rewind", promptNumber=1, force=True)["deleted"] == ["ours", "theirs"]


def test_a_session_in_another_project_casts_no_doubt(scratch, paused):
    _, end = paused("touch ours", others=[bash("touch theirs"), "Done."])
    (other := scratch.folder / "other").mkdir()
    assert changed(scratch.daemon(cwd=other)) == ["theirs"]
    done = end()
    assert (done["changedFiles"], "uncertainChanges" in done) == (["ours"], False)


@pytest.mark.parametrize("command", ["mv data/labels.csv .", "git stash pop -q"])
def test_the_only_copy_of_a_content_stays_and_is_named(scratch, model, command):
    scratch.write(".gitignore", "data")
    scratch.git("add", ".")
    scratch.git("commit", "-qm", "first")
    os.utime(scratch.write("data/labels.csv", "precious"), (1, 1))
    scratch.write("labels.csv", "precious")
    scratch.git("stash", "-uq")
    model.play(bash(command), "Done.")
    daemon = scratch.daemon()
    assert changed(daemon) == ["labels.csv"]
    assert "labels.csv" in daemon.request("diff")["diff"]
    skipped = daemon.request("rewind", promptNumber=1)["skipped"]
    assert certainties(skipped) == {"labels.csv": "doubtful"}
    assert contents(scratch.project)["labels.csv"] == "precious"


def test_what_the_prompt_moved_or_stashed_itself_is_certain(scratch, model):
    scratch.git("commit", "-qm", "first", "--allow-empty")
    for name in ("a", "b"):
        os.utime(scratch.write(name, name), (1, 1))
    model.play(bash("mv a moved"), bash("git stash -uq"), bash("git stash pop -q"), "Done.")
    daemon = scratch.daemon()
    assert changed(daemon) == ["a", "moved"]
    assert daemon.request("rewind", promptNumber=1)["skipped"] == []
    assert contents(scratch.project) == {"a": "a", "b": "b"}


def test_a_command_that_a_kill_cut_short_is_unknown(scratch, model):
    model.play(write("whole", "1"), bash("touch half; echo begun; sleep 60"))
    daemon = scratch.daemon()
    daemon.send("prompt", text="Go.")
    daemon.until("tool_output", approve="allow_once")
    id_ = of_kind(daemon.events, "system/init")[0]["sessionId"]
    daemon.process.kill()
    daemon.wait()
    shown = scratch.run("sessions", "diff", id_)
    assert (shown.returncode, "killed" in shown.stderr) == (1, True)
    done = scratch.daemon("--resume", id_).request("session_history")["events"][-1]
    assert done["changedFiles"] == ["whole"]
    assert certainties(done["uncertainChanges"]) == {".": "unknown"}


def test_a_save_through_a_link_does_not_make_the_link_the_users(scratch, paused):
    scratch.write("mine", "old")
    daemon, end = paused("ln -s mine link")
    save(scratch, daemon, "link", "saved")
    assert end()["changedFiles"] == ["link"]


def test_a_save_that_the_same_command_then_moves_is_doubtful(scratch, paused):
    daemon, end = paused("touch ours", "mv mine moved")
    save(scratch, daemon, "mine", "saved")
    assert certainties(end()["uncertainChanges"]) == {"moved": "doubtful"}
    daemon.request("rewind", promptNumber=1)
    assert contents(scratch.project) == {"moved": "saved"}


def test_a_moved_file_stays_if_its_old_place_is_skipped(scratch, model):
    scratch.write("a", "old")
    model.play(bash("echo ours > a"), "Done.", bash("mv a b"), bash("printf ! >> b"), "Done.")
    daemon = scratch.daemon()
    changed(daemon)
    scratch.write("a", "the user's")
    changed(daemon)
    assert set(certainties(daemon.request("rewind", promptNumber=1)["skipped"])) == {"a", "b"}
    assert contents(scratch.project) == {"b": "the user's!"}
    assert daemon.request("rewind", promptNumber=1, force=True)["skipped"] == []
    assert contents(scratch.project) == {"a": "old"}


def test_a_certain_change_is_listed_after_a_doubtful_one_was_taken_back(scratch, paused):
    scratch.write("a", "old")
    others = [bash("printf old > a"), bash("rm a")]
    daemon, end = paused("touch ours", "rm a", others=others)
    save(scratch, daemon, "a", "saved")
    assert end()["changedFiles"] == ["a", "ours"]


def test_a_doubt_outlasts_the_rewind_of_a_later_prompt(scratch, model, paused):
    daemon, end = paused("touch ours", "printf ! >> a")
    save(scratch, daemon, "a", "saved")
    end()
    model.play(bash("rm a"), "Done.")
    changed(daemon)
    assert daemon.request("rewind", promptNumber=2)["restored"] == ["a"]
    assert certainties(daemon.request("rewind", promptNumber=1)["skipped"]) == {"a": "doubtful"}


def test_a_reported_deletion_does_not_cancel_that_of_an_earlier_command(scratch, model):
    scratch.write("a", "old")
    os.mkfifo(gate := scratch.folder / "tmp" / "gate")
    model.play(bash("rm a"), bash(f"echo new > a; echo begun; cat {gate}"), "Done.")
    daemon = scratch.daemon()
    daemon.send("prompt", text="Go.")
    daemon.until("tool_output", approve="allow_once")
    os.unlink(scratch.project / "a")
    daemon.request("user_saved", path="a")
    gate.write_text("")
    assert daemon.next("done")["changedFiles"] == ["a"]
