"""Rewinds, undos and uncertain changes, as each client shows them."""

import json
import signal

import pytest
import trio

import lurus
from lurus.shared.changes import describe_skipped
from support.editor import Editors, needs_node_modules
from support.model_server import Call
from support.processes import eventually
from support.scratch import events_of
from support.tmux import IDLE

FILES = {"fs": {"readTextFile": True, "writeTextFile": True}}
ONLY_COPY = "so this may be the only copy"
TAKES_FROM_IGNORED = "mv data/labels.csv . && echo new > a.txt && touch made.txt"
WAITS = "touch data/began; until [ -e data/go ]; do sleep 0.02; done"


def bash(command):
    return Call("Bash", {"command": command})


@pytest.fixture
def files(scratch):
    """A project with an ignored folder. Returns a function that reads the files at its top."""
    scratch.git("init", "-q")
    scratch.write(".gitignore", "data/\n")
    scratch.write("data/labels.csv", "labels\n")
    scratch.write("a.txt", "old\n")
    return lambda: {
        path.name: path.read_text() for path in scratch.project.glob("[a-z]*.*") if path.is_file()
    }


BEFORE = {"a.txt": "old\n"}
AFTER = {"a.txt": "new\n", "made.txt": "", "labels.csv": "labels\n"}
UNFORCED = {"a.txt": "old\n", "labels.csv": "labels\n"}


def run_prompt(scratch, model, *arguments):
    model.play(bash(TAKES_FROM_IGNORED), "Done.")
    return scratch.run("chat", "--trust", "Go", *arguments)


def test_the_command_rewinds_lists_and_undoes_after_a_later_prompt(scratch, model, files):
    finished = run_prompt(scratch, model, "-o", "json")
    done = events_of(finished)[-1]
    id_, [change] = done["sessionId"], done["uncertainChanges"]
    assert (change["path"], change["certainty"]) == ("labels.csv", "doubtful")
    assert finished.stderr.count(ONLY_COPY) == 1

    def sessions(action, *arguments):
        finished = scratch.run("sessions", action, id_, *arguments, "--trust")
        return finished.returncode, finished.stdout.splitlines()

    code, lines = sessions("rewind", 1)
    assert (code, files()) == (1, UNFORCED)
    assert lines[:4] == [
        "Took back prompt 1 and all after it: Go",
        "Restored a.txt (changed while a command ran)",
        "Deleted made.txt (changed while a command ran)",
        f"Not restored (doubtful): labels.csv: {change['reason']}",
    ]
    assert lines[-1] == f"`lurus sessions undo --trust {id_} 1` undoes this."
    assert (sessions("rewind", "--undo")[0], files()) == (0, AFTER)
    assert (sessions("rewind", "--force", 1)[0], files()) == (0, BEFORE)

    model.play("Later.")
    scratch.run("chat", "--trust", "--continue", "More")
    assert sessions("undo", "--list")[1] == [
        "1  rewind to before prompt 1 (undone): 2 files",
        "2  undo: 2 files",
        "3  rewind to before prompt 1: 3 files",
    ]
    code, lines = sessions("undo", "--yes", 3)
    assert lines[0] == "Took back the rewind to before prompt 1. No prompt returns."
    assert (code, files()) == (0, AFTER)
    assert sessions("undo") == (1, [])


def test_at_a_terminal_the_command_asks_and_tells_of_head_first(scratch, model, files, at_terminal):
    id_ = events_of(run_prompt(scratch, model, "-o", "json"))[-1]["sessionId"]
    scratch.git("commit", "-q", "--allow-empty", "-m", "Later")
    for typed, code, expected in (("", 1, AFTER), ("f", 0, BEFORE)):
        terminal = at_terminal("sessions", "rewind", id_, "1", "--trust")
        terminal.answer("(files: restore 1, delete 1, leave 1)? [y/N, or f to force]", typed)
        exit_code, shown = terminal.finish()
        assert shown.startswith("HEAD has moved") and "Force would delete labels.csv" in shown
        assert (exit_code, files()) == (code, expected)
    undone = at_terminal("sessions", "undo", id_, "--trust", "--yes").finish()
    assert (undone[0], files()) == (0, AFTER)


def test_a_diff_fails_after_a_kill_during_a_command(scratch, model, files):
    model.play(bash(f"echo new > a.txt; {WAITS}"))
    daemon = scratch.daemon("--approvals", "sandboxed")
    id_ = daemon.next("system/init")["sessionId"]
    daemon.send("prompt", text="Go")
    assert eventually((scratch.project / "data/began").exists)
    daemon.process.send_signal(signal.SIGKILL)
    daemon.wait()
    for action in (["diff", id_], ["rewind", id_, 1, "--trust"], ["diff", id_]):
        finished = scratch.run("sessions", *action)
        assert finished.returncode == 1
        assert "(unknown): the whole project: Prompt 1" in finished.stdout + finished.stderr


def test_skipped_files_are_grouped_by_reason_and_stay_on_their_line():
    many = [{"path": f"f{number}", "reason": "Why."} for number in range(2301)]
    odd = {"path": "a\n\x1b[2J", "reason": "Other.", "certainty": "unknown"}
    assert describe_skipped("Left", [*many, odd]) == [
        "Left: f0, f1, f2, f3, f4, f5, f6, f7, f8, f9 and 2,291 more: Why.",
        r"Left (unknown): a\n\x1b[2J: Other.",
    ]


def test_a_batch_carries_uncertain_changes_and_keeps_them_in_its_state(scratch, model, files):
    model.play(bash(TAKES_FROM_IGNORED), "Done.")
    prompts, state = scratch.folder / "prompts.txt", scratch.folder / "state"
    prompts.write_text("Go\n")
    runs = [scratch.run("batch", prompts, "--trust", "--state", state, "-o", "json") for _ in "12"]
    assert runs[0].stderr.count(ONLY_COPY) == 1 and "prompt 1: Changed (doubtful)" in runs[0].stderr
    for finished in runs:
        [result] = json.loads(finished.stdout)["results"]
        assert [change["path"] for change in result["uncertainChanges"]] == ["labels.csv"]


def test_the_chat_previews_asks_forces_and_undoes(chat, model, files):
    model.play(bash(TAKES_FROM_IGNORED), "Done.")
    window = chat("--approvals", "sandboxed", hurried=True, size=(200, 50))
    window.sees(IDLE)
    window.enter("Go")
    assert window.sees("Changed (doubtful): labels.csv", IDLE).count(ONLY_COPY) == 1
    window.enter("!touch mine.txt")
    window.sees("! touch mine.txt", IDLE)
    for refusal in ("n", "C-c"):
        window.enter("/rewind 1")
        window.answer(refusal, "Would delete made.txt", "your own command !touch mine.txt")
        window.sees("Nothing was changed.", IDLE, without="Change nothing")
    window.enter("/rewind 1")
    window.sees("Change nothing")
    window.enter("/undo")  # which closes the question
    window.sees("`/undo list` shows", IDLE)
    assert files() == AFTER | {"mine.txt": ""}
    window.enter("/rewind 1")
    window.answer("f", "Force would delete labels.csv")
    window.sees("Deleted labels.csv", "`/undo 1` undoes this.")
    assert files() == BEFORE
    window.press("C-u")
    window.enter("/undo list")
    window.sees("→ 1  rewind to before prompt 1: 4 files and its prompts")
    window.press("Enter")
    window.sees("Its prompts return.", "Restored labels.csv")
    assert files() == AFTER | {"mine.txt": ""}


def test_no_prompt_claims_a_command_of_the_users(chat, scratch, model, files):
    model.play(bash(WAITS), "Done.")
    window = chat("--approvals", "sandboxed", size=(200, 50))
    window.sees(IDLE)
    window.enter("Go")
    assert eventually((scratch.project / "data/began").exists)
    window.enter("!touch queued.txt")
    window.sees("Next 1")
    scratch.daemon().prompt("touch other.txt data/go", shell=True)
    window.sees("Changed (doubtful): other.txt: Another session", "! touch queued.txt", IDLE)
    window.enter("/diff 1")
    assert window.sees("Not shown (doubtful): other.txt").count("queued.txt") == 1


@pytest.fixture
def start(scratch):
    with Editors(scratch) as editors:
        yield editors


@needs_node_modules
def test_an_editor_previews_rewinds_and_undoes(start, model, files):
    model.play(bash(TAKES_FROM_IGNORED), "Done.")
    editor = start("--approvals", "sandboxed")
    editor.prompt(session := editor.new())
    assert editor.said().count(ONLY_COPY) == 1 and "Changed (doubtful)" in editor.said()
    editor.prompt(session, "/rewind")
    assert editor.said().endswith("/rewind 1: Go")
    for command, choices, expected in (
        ("/rewind 1", ["deny"], AFTER),
        ("/rewind 1", ["allow_once"], UNFORCED),
        ("/undo", [], AFTER),
        ("/rewind 1 force", ["allow_once"], BEFORE),
        ("/undo list", [], BEFORE),
        ("/undo 3", [], AFTER),
        ("/rewind 1", ["deny"], AFTER),
    ):
        assert (editor.prompt(session, command, *choices), files()) == ("end_turn", expected)
    asked = editor.params("session/request_permission")
    first, _, forced, last = (str(each["toolCall"]["content"]) for each in asked)
    assert last == first  # an undo forgets neither the doubt nor what commands changed
    assert "Would delete made.txt" in first and "Forced (doubtful): labels.csv" in forced
    assert "/undo 3: rewind to before prompt 1: 3 files and its prompts" in editor.said()
    assert editor.prompt(session, "/rewind x")["code"] == -32602


@needs_node_modules
def test_typing_that_an_editor_saves_for_an_edit_is_the_users(start, scratch, model, files):
    model.play(bash(WAITS))
    other = scratch.daemon("--approvals", "sandboxed")
    other.send("prompt", text="Go")
    assert eventually((scratch.project / "data/began").exists)
    editor = start("--approvals", "sandboxed", name="zed", abilities=FILES)
    editor.serves = {
        "fs/read_text_file": lambda _: {"content": "typed\n"},
        "fs/write_text_file": lambda params: scratch.write("a.txt", params["content"]) and {},
    }
    model.play(Call("Edit", {"file_path": "a.txt", "old_string": "absent", "new_string": "x"}))
    editor.prompt(editor.new(), "Go", "allow_once")
    scratch.write("data/go", "")
    done = other.until("done")[-1]
    assert (files(), done["changedFiles"]) == ({"a.txt": "typed\n"}, [])
    assert "uncertainChanges" not in done


def test_python_reports_saves_and_undoes_by_number(scratch, model, files, caplog):
    model.play(bash(f"{TAKES_FROM_IGNORED}; {WAITS}"), "Done.")

    async def save(session):
        await trio.to_thread.run_sync(eventually, (scratch.project / "data/began").exists)
        await session.user_saved(scratch.write("mine.txt", ""))
        scratch.write("data/go", "")

    async def main():
        here = {"cwd": scratch.project, "env": scratch.env, "trust": True}
        async with lurus.open_session(**here) as session:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(save, session)
                result = await session.prompt("Go")
            assert "mine.txt" not in result.changed_files
            assert [change["path"] for change in result.uncertain_changes] == ["labels.csv"]
            rewound = await session.rewind(1, force=True)
            assert rewound["deleted"] == ["labels.csv", "made.txt"]
            [entry] = await session.undo_list()
            assert (await session.undo_rewind(rewound["undoNumber"]))["undone"] == entry

    trio.run(main)
    assert caplog.text.count(ONLY_COPY) == 1
    assert files() == AFTER | {"mine.txt": ""}
