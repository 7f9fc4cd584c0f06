"""What Zed, avante and CodeCompanion need of the messages, as found by using them."""

import json
import subprocess
from pathlib import Path

import pytest

from support.editor import PERMISSION, Editors, needs_node_modules
from support.model_server import Call, Reply

pytestmark = needs_node_modules

FILES = {"fs": {"readTextFile": True, "writeTextFile": True}}
ZED = {"name": "zed", "abilities": {"_meta": {"terminal_output": True, "terminal-auth": True}}}
COMPANION = {"name": "CodeCompanion.nvim"}
AVANTE = {"name": None}

SAVED, TYPED = "a - b\n", "# typed\na - b\n"
READ = Call("Read", {"file_path": "calc.py"})
FIX = Call("Edit", {"file_path": "calc.py", "old_string": "-", "new_string": "+"})
RENAME = Call("Edit", {"file_path": "calc.py", "old_string": "b", "new_string": "c"})


@pytest.fixture
def start(scratch):
    with Editors(scratch) as editors:
        yield editors


def bash(command, **more):
    return Call("Bash", {"command": command, **more})


def lasting(editor):
    """The ids of each request's options of the kind `allow_always`."""
    offered = [asked["options"] for asked in editor.params(PERMISSION)]
    return [[o["optionId"] for o in each if o["kind"] == "allow_always"] for each in offered]


def texts(call):
    return [each["content"]["text"] for each in call["content"]]


def stored_trust(scratch):
    return json.loads(scratch.run("trust", "list", "--json").stdout)["projects"]


@pytest.mark.parametrize("who", [ZED, AVANTE])
def test_trust_and_consent_are_stored_only_on_command(start, scratch, who):
    hook = {"type": "command", "command": "echo >> started"}
    scratch.write(".lurus/settings.json", {"hooks": {"SessionStart": [{"hooks": [hook]}]}})
    editor = start(trust=False, **who)
    session = editor.new()
    assert editor.prompt(session, "Go", "allow_once", "allow_once") == "end_turn"
    assert (lasting(editor), stored_trust(scratch)) == ([[], []], [])
    assert (scratch.project / "started").read_text() == "\n"
    trust, consent = (asked["toolCall"] for asked in editor.params(PERMISSION))
    assert texts(trust)[0].startswith("lurus will follow") and texts(consent)[0].startswith("```")
    assert editor.prompt(session, "/trust", "allow_once", "allow_once") == "end_turn"
    assert lasting(editor) == [[]] * 4 and editor.prompt(editor.new()) == "end_turn"


def test_a_cancelled_consent_is_asked_again_and_codecompanion_sees_its_content(
    start, scratch, model
):
    scratch.write(".lurus/settings.json", {"effort": "low"})
    editor = start(**COMPANION)
    session = editor.new()
    id_ = editor.begin(session)
    editor.asked()
    assert '"low"' in editor.said()
    editor.cancel(session)
    assert (editor.response(id_), model.requests) == ({"stopReason": "cancelled"}, [])
    assert editor.prompt(session, "Go", "allow_once") == "end_turn"
    assert "Skipped" not in editor.said()


def test_an_editor_that_goes_by_kind_gets_the_weaker_option_which_survives_a_reload(
    start, scratch, model
):
    model.play(bash("touch a"), "Done.", bash("touch b"), "Done.", bash("touch c"))
    editor = start(**COMPANION)
    session = editor.new()
    assert editor.prompt(session, "Go", "allow_always") == "end_turn"
    assert lasting(editor) == [["allow_always"]]
    assert editor.params(PERMISSION)[0]["options"][1]["name"].endswith("for this session")
    editor.close()
    later = start(**COMPANION)
    later.open("session/load", sessionId=session)
    assert later.prompt(session) == later.prompt(later.new(), "Go", "deny") == "end_turn"
    assert [path.name for path in sorted(scratch.project.glob("?"))] == ["a", "b"]


def test_zed_gets_every_option_and_the_picker_follows(start, scratch, model):
    model.play(
        bash("touch a"), Call("Write", {"file_path": "b", "content": ""}), "", bash("touch c")
    )
    model.play("Done.", bash("touch d"))
    editor = start(**ZED)
    session = editor.new()
    assert editor.prompt(session, "Go", "allow_sandboxed") == "end_turn"
    assert lasting(editor) == [["allow_session", "allow_always", "allow_sandboxed"]]
    picker = editor.updates("config_option_update")[-1]["configOptions"][-1]
    assert (picker["id"], picker["currentValue"]) == ("approvals", "sandboxed")
    editor.call("session/set_config_option", sessionId=session, configId="approvals", value="ask")
    assert editor.prompt(session, "Go", "deny") == "end_turn"


@pytest.mark.parametrize(("who", "expected"), [(AVANTE, []), (COMPANION, ["allow_always"])])
def test_a_host_or_credential_is_asked_apart_from_its_running_command(
    start, scratch, model, who, expected
):
    scratch.write(scratch.home / ".netrc", "machine git.test login ann password a1b2c3d4e5f6g7h8\n")
    scratch.write(
        "go.sh", "curl -sS http://one.test/; echo url=http://git.test|git credential fill"
    )
    model.play(bash("sh go.sh"))
    editor = start("--approvals", "sandboxed", "--allow-host", "git.test", **who)
    assert editor.prompt(editor.new(), "Go", "deny", "deny") == "end_turn"
    command, host, credential = editor.updates("tool_call")
    assert (command["title"], host["title"]) == ("sh go.sh", "Connect to one.test")
    assert credential["title"] == "Use the credential git:git.test"
    assert lasting(editor) == [expected] * 2


def test_a_command_is_shown_once_and_whole(start, model):
    model.play(bash("touch a"), bash("touch a\ntouch b"), bash("touch a", unsandboxed=True))
    editor = start(**ZED)
    assert editor.prompt(editor.new(), "Go", "deny", "deny", "deny") == "end_turn"
    short, long, outside = (asked["toolCall"] for asked in editor.params(PERMISSION))
    assert (short["title"], json.dumps(short).count("touch a")) == ("touch a", 1)
    assert texts(long)[0] == "```sh\ntouch a\ntouch b\n```"
    assert editor.updates("tool_call")[1]["title"] == "touch a\\ntouch b"
    assert outside["title"] == "Run outside the sandbox: touch a"


@pytest.mark.parametrize(("who", "name"), [(ZED, r"\_\_init_\_.py"), (COMPANION, "__init__.py")])
def test_a_title_is_escaped_where_it_would_be_markdown(start, model, who, name):
    path = {"file_path": "__init__.py"}
    model.play(Call("Read", path), Call("Write", path | {"content": ""}), bash("ls *_"))
    editor = start("--approvals", "sandboxed", **who)
    assert editor.prompt(editor.new()) == "end_turn"
    titles = [call["title"] for call in editor.updates("tool_call")]
    assert titles == [f"Read {name}", "Write __init__.py", "ls *_"]


def terminals(editor):
    """Each terminal's output and exit code."""
    found = {
        c["_meta"]["terminal_info"]["terminal_id"]: ["", None] for c in editor.updates("tool_call")
    }
    for meta in (update.get("_meta", {}) for update in editor.updates("tool_call_update")):
        if output := meta.get("terminal_output"):
            found[output["terminal_id"]][0] += output["data"]
        if end := meta.get("terminal_exit"):
            found[end["terminal_id"]][1] = end["exit_code"]
    return list(found.values())


def test_zed_gets_a_terminal_with_output_and_exit_code_live_and_after_a_reload(start, model):
    model.play(
        bash("echo one; echo two; exit 3"), bash("echo e"), bash("echo a; sleep 600", timeout=500)
    )
    editor = start("--approvals", "sandboxed", **ZED)
    session = editor.new()
    assert editor.prompt(session) == "end_turn"
    editor.close()
    later = start(**ZED)
    later.open("session/load", sessionId=session)
    for failed, passed, slow in map(terminals, (editor, later)):
        assert failed[0].startswith("one\ntwo") and failed[0].count("two") == 1
        assert (failed[1], passed[0].strip(), passed[1]) == (3, "e", 0)
        assert "Timed out" in slow[0] and slow[1] != 0
    assert [
        u["rawOutput"].get("exitCode")
        for u in later.updates("tool_call_update")
        if "rawOutput" in u
    ][:2] == [3, 0]


def test_zeds_login_button_has_a_command(start, scratch):
    run = start(**ZED).hello["authMethods"][0]["_meta"]["terminal-auth"]
    assert run["env"] == {"LURUS_HOME": str(scratch.state)}
    shown = subprocess.check_output([run["command"], *run["args"], "--help"], env=run["env"])
    assert b"lurus login" in shown


def test_messages_do_not_run_together(start, model):
    model.play(Reply(["One", "."], [Call("Glob", {"pattern": "*"})]), "Two.")
    editor = start()
    assert editor.prompt(editor.new()) == "end_turn"
    ids = [update["messageId"] for update in editor.updates("agent_message_chunk")]
    assert editor.said() == "One.\n\nTwo." and len(set(ids)) == 2


def test_avantes_follow_up_is_one_message_and_may_be_a_command(start, scratch, model):
    link = {"type": "resource_link", "name": "a", "uri": scratch.write("a", "").as_uri()}
    editor = start(**AVANTE)
    session = editor.new()
    for newest in ("/jobs", "Now this"):
        tagged = [f"<previous_user_message>{t}</previous_user_message>" for t in (newest, "Old")]
        tagged.append("<system_context>Continuing from previous session with 2</system_context>")
        blocks = [link, *({"type": "text", "text": text} for text in tagged)]
        assert editor.prompt(session, blocks) == "end_turn"
    assert editor.said().startswith("There are no background jobs.")
    assert model.requests[0].user_texts[-1].endswith(f"`{scratch.project}/a` Now this")


def test_avante_is_told_of_an_unknown_session_in_the_form_that_it_recovers_from(start):
    error = start(abilities=FILES).prompt("of another agent")
    assert (error["code"], error["data"]["details"]) == (-32603, "Session not found")
    assert start(abilities=FILES, name="zed").prompt("of another agent")["code"] == -32002


class Buffer:
    """A buffer that, like Neovim's, does not follow its file."""

    def __init__(self, editor, path, text):
        self.path, self.text = path, text
        editor.serves = {"fs/read_text_file": self.read, "fs/write_text_file": self.write}

    def read(self, params):
        assert params["path"] == str(self.path)
        return {"content": self.text}

    def write(self, params):
        self.text = params["content"]
        Path(params["path"]).write_text(self.text)
        return {}


def test_typing_is_read_saved_and_edited_and_a_buffer_that_lags_is_not_saved(start, scratch, model):
    path = scratch.write("calc.py", SAVED)
    model.play(READ, FIX, RENAME)
    editor = start("--approvals", "sandboxed", name="zed", abilities=FILES)
    Buffer(editor, path, TYPED)
    assert editor.prompt(editor.new(), "Go", "allow_once") == "end_turn"
    assert "# typed" in str(model.requests[1].tool_results)
    (diff,) = editor.params(PERMISSION)[0]["toolCall"]["content"]
    assert (diff["oldText"], diff["newText"], path.read_text()) == (
        SAVED,
        TYPED,
        "# typed\na + c\n",
    )


def test_typing_on_a_text_that_was_seen_is_saved_unasked_even_behind_a_link(start, scratch, model):
    path = scratch.write("calc.py", b"\xef\xbb\xbfa - b\r\n")
    (link := scratch.folder / "link").symlink_to(scratch.project)
    model.play(READ, "Read.", FIX)
    editor = start("--approvals", "sandboxed", name="zed", abilities=FILES)
    buffer = Buffer(editor, link / "calc.py", SAVED)
    assert editor.prompt(session := editor.new(cwd=str(link))) == "end_turn"
    assert "unsaved" not in str(model.requests[1].tool_results)
    buffer.text = TYPED
    assert (editor.prompt(session), path.read_text()) == ("end_turn", "# typed\na + b\n")


@pytest.mark.parametrize(("name", "choices"), [(None, []), ("zed", ["deny"])])
def test_an_edit_fails_where_typing_cannot_or_may_not_be_saved(
    start, scratch, model, name, choices
):
    path = scratch.write("calc.py", SAVED)
    model.play(FIX)
    editor = start("--approvals", "sandboxed", name=name, abilities=FILES)
    Buffer(editor, path, TYPED)
    assert editor.prompt(editor.new(), "Go", *choices) == "end_turn"
    assert "Ask the user to save" in str(model.requests[1].tool_results)
    assert (path.read_text(), editor.params("fs/write_text_file")) == (SAVED, [])


def test_the_model_reads_what_its_command_wrote_and_not_a_buffer_that_lags(start, scratch, model):
    path = scratch.write("calc.py", SAVED)
    model.play(bash("echo newer > calc.py"), READ)
    editor = start("--approvals", "sandboxed", abilities=FILES)
    Buffer(editor, path, SAVED.rstrip())
    assert editor.prompt(editor.new()) == "end_turn"
    assert "1\tnewer" in model.requests[-1].parts[-1].text


def test_a_cancel_withdraws_the_question_about_saving(start, scratch, model):
    path = scratch.write("calc.py", SAVED)
    model.play(FIX)
    editor = start("--approvals", "sandboxed", name="zed", abilities=FILES)
    Buffer(editor, path, TYPED)
    id_ = editor.begin(session := editor.new())
    request = editor.asked()
    editor.cancel(session)
    editor.choose(request, "allow_once")
    assert editor.response(id_)["stopReason"] == "cancelled"
    assert editor.prompt(session) == "end_turn" and path.read_text() == SAVED
