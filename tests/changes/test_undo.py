"""Each rewind can be undone: in turn, after later prompts, and in another process."""

from support.changes import bash, changed, contents, write
from support.daemon import of_kind


def listed(daemon, **fields):
    entries = daemon.request("undo_list", **fields)["entries"]
    return [(e["undoNumber"], e["kind"], e["stands"], e["withConversation"]) for e in entries]


def test_rewinds_are_undone_in_turn_with_their_prompts(scratch, model):
    model.play(write("a", "1"), "one", write("b", "2"), "two", "three")
    daemon = scratch.daemon()
    changed(daemon), changed(daemon)
    assert daemon.request("rewind", promptNumber=2)["deleted"] == ["b"]
    assert daemon.request("rewind", promptNumber=1)["undoNumber"] == 2
    assert listed(daemon) == [(1, "rewind", True, False), (2, "rewind", True, True)]
    for number, name in [(2, "a"), (1, "b")]:
        undone = daemon.request("rewind", undo=True)
        assert (undone["undone"]["undoNumber"], undone["restored"]) == (number, [name])
    assert daemon.request("rewind", undo=True)["code"] == "not_found"
    changed(daemon)
    assert "two" in str(model.requests[-1].body)


def test_after_later_prompts_and_in_another_process_only_the_files_come_back(scratch, model):
    model.play(bash("echo 1 > a"), "forgotten", write("b", "2"), "two", "three")
    daemon = scratch.daemon()
    changed(daemon)
    scratch.write("a", "mine")
    daemon.request("rewind", promptNumber=1, force=True)
    changed(daemon)
    id_ = of_kind(daemon.events, "done")[0]["sessionId"]
    daemon.finish()
    assert listed(scratch.daemon("--no-session"), sessionId=id_) == [(1, "rewind", True, False)]
    resumed = scratch.daemon("--resume", id_)
    assert resumed.request("rewind", undo=True)["restored"] == ["a"]
    assert contents(scratch.project) == {"a": "mine", "b": "2"}
    changed(resumed)
    assert "forgotten" not in str(model.requests[-1].body)


def test_an_undo_that_overwrites_can_itself_be_undone(scratch, model):
    model.play(write("a", "ours"), "Done.")
    daemon = scratch.daemon()
    changed(daemon)
    daemon.request("rewind", promptNumber=1)
    scratch.write("a", "mine")
    assert [each["path"] for each in daemon.request("rewind", undo=True)["skipped"]] == ["a"]
    forced = daemon.request("rewind", undo=True, force=True)
    assert contents(scratch.project) == {"a": "ours"}
    daemon.request("rewind", undo=True, undoNumber=forced["undoNumber"])
    assert contents(scratch.project) == {"a": "mine"}


def test_a_number_that_names_nothing_is_refused(scratch):
    daemon = scratch.daemon()
    assert daemon.request("rewind", undo=True, undoNumber=7)["code"] == "not_found"
    assert daemon.request("rewind", promptNumber=1, undoNumber=1)["code"] == "invalid_request"
