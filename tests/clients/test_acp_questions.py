"""Questions of the model and of MCP servers through ACP, and an editor that goes away."""

import psutil
import pytest

from support.editor import Editors, needs_node_modules
from support.model_server import Call
from support.odd import OddServer

pytestmark = needs_node_modules
FORM = "elicitation/create"
FORMS = {"elicitation": {"form": {}}}
ASK = Call("AskUser", {"question": "Which ![x](y)?", "options": ["Red", "Blue"]})


@pytest.fixture
def start(scratch):
    with Editors(scratch) as editors:
        yield editors


def result(model):
    return model.requests[-1].tool_results[-1]


def test_a_form_takes_a_choice_words_or_a_refusal(start, model):
    editor = start(abilities=FORMS)
    session = editor.new()
    for response, told in [
        ({"action": "accept", "content": {"choice": "Blue", "text": ""}}, "Blue"),
        ({"action": "accept", "content": {"choice": "Blue", "text": "Green"}}, "Green"),
        ({"action": "decline"}, "The user gave no answer"),
    ]:
        editor.serves[FORM] = lambda _, response=response: response
        model.play(ASK, "Done.")
        assert editor.prompt(session) == "end_turn"
        assert told in result(model)


def test_an_mcp_server_asks(start, scratch, model):
    editor = start("--allow", "mcp__odd__ask", abilities=FORMS)
    server = {"name": "odd", **OddServer(scratch.folder)(MORE="1")}
    server["env"] = [{"name": name, "value": value} for name, value in server["env"].items()]
    editor.serves[FORM] = lambda _: {"action": "accept", "content": {"text": "7"}}
    form = {"type": "object", "properties": {"count": {"type": "integer"}}}
    model.play(Call("mcp__odd__ask", form), "Done.")
    assert editor.prompt(editor.new(mcpServers=[server])) == "end_turn"
    assert "The MCP server odd asks" in editor.params(FORM)[0]["message"]
    assert '"count": 7' in result(model)


def test_zed_gets_buttons_and_the_chat(start, model):
    editor = start(name="zed")
    session = editor.new()
    model.play(ASK, "Done.")
    assert editor.prompt(session, "Go", "option-1") == "end_turn"
    assert result(model) == "Blue"
    (shown,) = editor.params("session/request_permission")[0]["toolCall"]["content"]
    assert shown["content"]["text"] == r"Which !\[x\](y)?"
    model.play(Call("AskUser", {"question": "Why?"}), "Why?")
    assert editor.prompt(session) == "end_turn" and "next message" in result(model)


def test_an_editor_that_cannot_ask_is_not_asked(start, model):
    editor = start(name="avante")
    editor.prompt(editor.new())
    assert "AskUser" not in str(model.requests[0].body)


def test_a_cancel_withdraws_the_form(start, model):
    editor = start(abilities=FORMS)
    model.play(ASK)
    prompt = editor.begin(session := editor.new())
    asked = editor.until(lambda message: message.get("method") == FORM)
    editor.cancel(session)
    assert editor.response(prompt)["stopReason"] == "cancelled"
    assert editor.params("$/cancel_request") == [{"requestId": asked["id"]}]


@pytest.mark.parametrize("how", ["close", "terminate", "kill"])
def test_no_request_follows_an_editor_that_left_during_an_approval(start, model, how):
    editor = start()
    model.play(Call("Write", {"file_path": "a.txt", "content": ""}))
    editor.begin(editor.new())
    editor.asked()
    (daemon,) = psutil.Process(editor.process.pid).children()
    getattr(editor if how == "close" else editor.process, how)()
    psutil.wait_procs([daemon], timeout=5)
    assert len(model.requests) == 1
