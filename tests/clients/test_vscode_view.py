"""The state of the VS Code extension's view, without a browser.

The checks are in tests/node/view. They get the events of a chat that is recorded here.
"""

import threading

import pytest

from support.editor import MODULES, needs_node_modules, run
from support.model_server import Call, HttpError, Reply
from support.schema import ROOT

EXTENSION = ROOT / "clients/vscode"
PIXEL = (
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJ"
    "AAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)

# The browser tests install the same packages, so the two must not run side by side.
pytestmark = [needs_node_modules, pytest.mark.xdist_group("vscode")]


@pytest.fixture(scope="module")
def checks(tmp_path_factory):
    """A folder that holds each file of checks, bundled with the view's sources."""
    folder = tmp_path_factory.mktemp("view")
    run("npm", "install", "--ignore-scripts", "--no-audit", "--no-fund", cwd=EXTENSION)
    sources = (MODULES.parent / "view").glob("*.test.mjs")
    esbuild = EXTENSION / "node_modules/.bin/esbuild"
    run(esbuild, *sources, "--bundle", "--platform=node", f"--outdir={folder}")
    return folder


@pytest.mark.parametrize("name", ["keys", "markdown", "memory"])
def test_rules(checks, name):
    run("node", "--test", checks / f"{name}.test.js")


def test_a_recorded_chat(checks, scratch, model):
    scratch.write("recording.json", record(scratch, model))
    run("node", "--test", checks / "chat.test.js", cwd=scratch.project, env=scratch.env)


def unanswered(request):
    return None


def record(scratch, model):
    """One client drives a kept session. A second watches it all, and a third comes midway."""
    scratch.write("cart.py", "def total(prices):\n    return 0\n")
    scratch.write("old.txt", "old\n")
    scratch.write(".gitignore", "out\n")
    scratch.git("init")
    driver, watcher, latecomer = (scratch.daemon("--no-session") for _ in range(3))
    started = driver.request("session_start", keepAlive=True, canAnswer=True)
    session = {"sessionId": started["sessionId"]}
    watcher.request("session_start", resume=started["sessionId"])

    fix = {"file_path": "cart.py", "old_string": "return 0", "new_string": "return sum(prices)"}
    gate = "until [ -e .git/go ]; do sleep 0.05; done"  # so that its output comes live
    model.play(
        HttpError(429, "Slow down", {"retry-after": "0.01"}),
        Reply("I'll read it.", [Call("Read", {"file_path": "cart.py"})], thinking="Where is it?"),
        Reply(
            calls=[
                Call("TodoWrite", {"todos": [{"content": "Fix it", "status": "in_progress"}]}),
                Call("Edit", fix),
                Call("Bash", {"command": f"echo new | tee new.txt out; rm old.txt; {gate}"}),
            ]
        ),
        Call("Agent", {"subagent_type": "Explore", "prompt": "Look around"}),
        Reply("Looking.", [Call("Read", {"file_path": "new.txt"})], thinking="A subagent's idea"),
        "All is well.",
        Call("AskUser", {"question": "Round it?", "options": ["Yes", "No"]}),
        Reply("See [the docs][1]:\n\n```python\ndef tot", thinking="Lost", ending="cut"),
        Reply("al(prices):\n    ret", thinking="Lost too", ending="length"),
        Reply("urn sum(prices)\n```\n\n[1]: https://example.com/docs\n", thinking="I was cut."),
    )
    driver.send("prompt", text="Fix the total", **session)
    driver.until("tool_output", approve="allow_once")
    watcher.until("tool_output", approve=unanswered)
    scratch.write(".git/go", "")
    question = driver.next("question_request", approve="allow_once")
    driver.send("question_response", requestId=question["requestId"], answer="To cents")
    driver.until("done")

    hold = threading.Event()
    model.play(Reply("Half", hold=hold), Reply("Steered, and", thinking="Lost", ending="stall"))
    driver.send("prompt", text="Go on", **session)
    driver.until("assistant/text")
    image = {"type": "image", "mediaType": "image/png", "data": PIXEL}
    driver.request("steer", text="Like this", attachments=[image], **session)
    hold.set()
    driver.until("user_message", steer=True)
    driver.until("assistant/text")
    driver.request("steer", text="Never mind", **session)
    withdrawn = driver.next("accepted", id=driver.send("prompt", text="Withdrawn", **session))
    driver.until("accepted", id=(queued := driver.send("prompt", text="Queued", **session)))
    driver.request("cancel", promptNumber=withdrawn["promptNumber"], **session)
    latecomer.request("session_start", resume=started["sessionId"])
    (init,) = (event for event in latecomer.events if event.get("subtype") == "init")
    driver.send("cancel", **session)
    driver.until("done", id=queued)

    model.play(Reply(thinking="Lost", ending="cut"), HttpError(401, "Bad key"))
    last = driver.prompt("Fail", **session)[-1]
    assert last["error"]["code"] == "auth_failed"

    def events_of(client):
        client.until("done", status="error", approve=unanswered)
        return [event for event in client.events if event["type"] != "result"]

    def history(**bounds):
        return driver.request("session_history", **session, **bounds)["events"]

    return {
        "live": events_of(watcher),
        "late": [*history(before=init["liveFrom"]), *events_of(latecomer)],
        "history": history(),
        "diff": driver.request("diff", promptNumber=1, summary=True, **session),
    }
