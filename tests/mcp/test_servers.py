"""The pool against real servers, in this process, where deadlines can be shortened."""

import base64
import json
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import psutil
import pytest
import trio

from lurus_server.config.mcp_entries import describe
from lurus_server.core.errors import ToolError
from lurus_server.core.workspace import Workspace
from lurus_server.mcp import calls, server
from lurus_server.secrets.masking import MASK
from support.environment import environment_of
from support.odd import ODD_SERVER

TOKEN = "tok_9fK2mQ7xLp4Zr8Vw1Bn6"


async def until(condition):
    with trio.fail_after(20):
        while not condition():
            await trio.sleep(0.01)


def gone(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_the_reference_server(connect, everything, request, transport):
    entry = everything if transport == "stdio" else request.getfixturevalue("http_everything").entry
    session = connect(s=entry)
    specs = await session.specs()
    assert session.states == ["starting", "ready"]
    assert list(specs) == sorted(specs)
    assert specs["mcp__s__echo"]["parameters"]["required"] == ["message"]
    assert "mcp__s__simulate-research-query" not in specs  # it can only run as a task

    assert await session.text("echo", message="é\u2028😀") == "Echo: é\u2028😀"
    large = "x" * 2_000_000
    assert await session.text("echo", message=large) == f"Echo: {large}"
    [image] = (await session.call("get-tiny-image")).images
    assert image["mediaType"] == "image/png"
    assert base64.b64decode(image["data"]).startswith(b"\x89PNG")
    assert (await session.call("get-sum", a="one")).failed
    assert "[Resource " in await session.text("get-resource-links", count=1)

    with trio.move_on_after(0.1) as waiting:
        await session.call("trigger-long-running-operation", duration=60, steps=1)
    assert waiting.cancelled_caught
    assert "5" in await session.text("get-sum", a=2, b=3)
    assert session.states == ["starting", "ready"]


async def test_an_http_server_that_restarts_or_is_away(connect, http_everything):
    session = connect(s=http_everything.entry)
    await session.specs()
    http_everything.stop()
    http_everything.start()
    assert await session.text("echo", message="again") == "Echo: again"

    http_everything.stop()
    with pytest.raises(ToolError, match=r"(?s)was not made.*cannot be reached.*Check `url`"):
        await session.call("echo", message="anyone?")
    http_everything.start()
    assert await session.text("echo", message="back") == "Echo: back"


async def test_an_http_refusal_names_its_status_and_headers_are_sent(connect, secrets, monkeypatch):
    seen = []

    class Refuser(BaseHTTPRequestHandler):
        def do_POST(self):
            seen.append(self.headers["Authorization"])
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_error(401)

    monkeypatch.setenv("ACCESS", "plainwords")
    with HTTPServer(("127.0.0.1", 0), Refuser) as http:
        threading.Thread(target=http.handle_request, daemon=True).start()
        url = f"http://127.0.0.1:{http.server_port}/mcp"
        session = connect(s={"url": url, "headers": {"Authorization": "Bearer ${ACCESS}"}})
        assert "HTTP 401: put a valid token in `headers`" in await session.failure()
    assert seen == ["Bearer plainwords"]
    assert secrets.mask("plainwords") == MASK


@pytest.mark.parametrize("manner", ["plain", "modern", "chatty"])
async def test_servers_of_either_era_and_noisy_ones_work(connect, odd, manner):
    session = connect(s=odd(manner))
    assert len(await session.specs()) == 8  # in three pages
    assert [await session.text("pid")] == odd.heard("start")


async def test_a_server_without_tools_is_ready(connect, odd):
    session = connect(s=odd("toolless"))
    assert await session.specs() == {}
    assert session.states == ["starting", "ready"]


async def test_a_silent_server_misses_its_deadline_and_holds_up_no_other(connect, odd, mock_clock):
    mock_clock.rate = 1
    session = connect(a=odd("silent"), s=odd())
    await until(lambda: "ready" in session.states and session.servers.servers["a"]._log)
    mock_clock.jump(server.START_SECONDS)
    assert len(await session.specs()) == 8
    assert [status[:2] for status in session.statuses[2:]] == [("s", "ready"), ("a", "failed")]
    message = session.servers.servers["a"].message
    assert re.fullmatch(r"It was not ready within 60 s\..*\nwaiting for a browser", message)
    assert sum(map(gone, odd.heard("start"))) == 1


async def test_a_failed_start_shows_its_stderr_masked(connect, odd, monkeypatch):
    monkeypatch.setenv("GIVEN", TOKEN)
    message = await connect(s=odd("needy", GIVEN_TOKEN="${GIVEN}")).failure()
    last_output = f"token {MASK} is no good without REGION"
    assert message == f"It exited with code 1. Its last output:\n{last_output}"


async def test_a_failing_server_that_prints_the_env_file_leaks_nothing(connect, tmp_path):
    (tmp_path / ".env").write_text(f"API_TOKEN={TOKEN}\n")
    message = await connect(s={"command": "cat", "args": [".env"]}).failure()
    assert message.endswith(f"\nAPI_TOKEN={MASK}")


async def test_too_long_a_listing_is_refused(connect, odd):
    assert "over 5000 tools" in await connect(s=odd(MORE="5000")).failure()


async def test_a_listing_ends_though_empty_pages_never_do(connect, odd):
    assert len(await connect(s=odd("endless")).specs()) == 8


@pytest.mark.parametrize(
    "pages",
    [
        {"first": ["ab", "same"], "same": ["ab", "same"]},
        {"first": ["a", "1"], "1": ["b", "2"], "2": ["a", "1"]},
        {"first": ["a", "1"], "1": ["", "2"], "2": ["b", None]},
        {"first": ["a", ""], "": ["b", None]},
        {"first": ["ab", ""], "": ["ab", ""]},
        {"first": ["ab", ""]},
    ],
)
async def test_each_tool_is_listed_once_whatever_the_cursors(connect, odd, pages):
    assert list(await connect(s=odd(PAGES=json.dumps(pages))).specs()) == ["mcp__s__a", "mcp__s__b"]


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({}, "has no `command`"),
        ({"type": "http"}, "has no `url`"),
        ({"command": "x", "url": "http://127.0.0.1"}, "both `command` and `url`"),
        ({"command": "x", "args": "-y"}, "args: Input should be a valid list"),
        ({"command": "x", "env": {"PORT": 1}}, "env.PORT: Input should be a valid string"),
        ({"type": ["stdio"], "command": "x"}, "type: Input should be"),
        ({"type": "sse", "url": "http://127.0.0.1"}, "SSE transport is not supported"),
        ({"url": "127.0.0.1/mcp"}, "does not start with http://"),
        ({"url": "http://127.0.0.1:port"}, "Invalid port"),
        ({"command": "no-such-program"}, "No such file or directory: no-such-program"),
        ({"command": "sh", "cwd": "missing"}, "/missing"),
        ({"command": "sh", "args": ["\0"]}, "cannot start"),
        ({"command": "${NOT_SET_ANYWHERE}"}, "NOT_SET_ANYWHERE is not set"),
        ({"command": "sh", "env": {"K": "${LURUS_API_KEY:-x}"}}, "never given to a server"),
    ],
)
async def test_a_bad_entry_fails_with_its_cause(connect, entry, cause):
    assert cause in await connect(s=entry).failure()
    assert isinstance(describe(entry), str)


async def test_variables_folder_and_environment(connect, tmp_path, monkeypatch):
    monkeypatch.setenv("LURUS_MCP_PASS_ENV", "PASSED")
    for name, value in {"PASSED": "p", "NAMED": "${PASSED}", "EMPTY": "", "OTHER": "o"}.items():
        monkeypatch.setenv(name, value)
    (tmp_path / "sub").mkdir()
    script = 'echo "$PWD|$0|$1|$2|$A|$PASSED|$OTHER|$NAMED" >&2'
    entry = {
        "command": "${NO_SHELL:-sh}",
        "args": ["-c", script, "${EMPTY:-default}", "<${EMPTY}>", "${CLAUDE_PROJECT_DIR}"],
        "env": {"A": "${NAMED}"},
        "cwd": "sub",
        "autoApprove": ["a key of another agent"],
        "headers": None,
    }
    message = await connect(s=entry).failure()
    assert message.endswith(f"\n{tmp_path}/sub|default|<>|{tmp_path}|${{PASSED}}|p||")


def test_describe_leaves_variables_alone():
    assert describe({"command": "npx", "args": ["-y", "a b", "${K}"]}) == "npx -y 'a b' '${K}'"
    assert describe({"url": "http://127.0.0.1/?key=${K}"}) == "http://127.0.0.1/?key=${K}"


async def test_a_disabled_server_never_starts(connect, odd):
    session = connect(a=odd() | {"disabled": True}, b=odd() | {"enabled": False})
    assert await session.specs() == {}
    assert session.states == ["skipped", "skipped"]
    assert odd.heard("start") == []


@pytest.mark.parametrize("tool", ["crash", "crash_leaving_child"])
async def test_a_crash_fails_one_call_and_the_next_restarts_the_server(connect, odd, tool):
    session = connect(s=odd())
    before = await session.specs()
    with pytest.raises(ToolError, match=r"(?s)may have taken effect.*code 1.*out of cheese"):
        await session.call(tool)
    assert all(map(gone, odd.heard("child")))
    assert await session.text("pid") == odd.heard("start")[1]
    assert odd.heard("call") == [tool, "pid"]
    assert session.states == ["starting", "ready", "failed", "starting", "ready"]
    assert await session.specs() == before


@pytest.fixture
def patience(monkeypatch):
    """A server's end is awaited for as long as it takes."""
    monkeypatch.setattr("lurus_server.mcp.process._GRACE_SECONDS", 60)


async def test_an_answer_just_before_an_exit_counts(connect, odd, patience):
    session = connect(s=odd())
    for _ in range(5):
        assert await session.text("last_words") == "goodbye"
        await until(lambda: session.states[-1] == "failed")


async def test_cancelling_or_overrunning_a_call_tells_the_server(connect, odd, mock_clock):
    async def overrun():
        with pytest.raises(ToolError, match="No answer came within 600 s"):
            await session.call("hang")

    mock_clock.rate = 1
    session = connect(s=odd())
    async with trio.open_nursery() as nursery:
        nursery.start_soon(session.call, "hang")
        await until(lambda: odd.heard("call"))
        nursery.cancel_scope.cancel()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(overrun)
        await until(lambda: len(odd.heard("call")) == 2)
        mock_clock.jump(calls.CALL_SECONDS)
    await until(lambda: len(odd.heard("cancelled")) == 2)
    assert session.states == ["starting", "ready"]


async def test_sessions_of_a_project_share_a_server_until_the_last_lets_go(
    connect, odd, tmp_path, patience
):
    first, second = connect(s=odd()), connect(s=odd())
    pid = await first.text("pid")
    late = connect(s=odd())
    assert late.states == ["ready"]
    assert await connect(root=tmp_path.parent, s=odd()).text("pid") != pid
    assert await connect(s=odd(OTHER="1")).text("pid") != pid

    for session in (first, first, late):
        session.servers.release()
    assert await second.text("pid") == pid
    second.servers.release()
    assert await connect(s=odd()).text("pid") != pid
    await until(lambda: gone(pid))
    assert odd.heard("end of input") == [""]


async def test_a_server_that_ignores_end_of_input_and_sigterm_is_killed(connect, odd):
    session = connect(s=odd("stubborn"))
    pid = await session.text("pid")
    session.servers.release()
    await until(lambda: gone(pid))


async def test_a_new_session_gives_a_failed_server_another_chance(connect, odd, monkeypatch):
    entry = odd("${MANNER}")
    assert "MANNER is not set" in await connect(s=entry).failure()
    monkeypatch.setenv("MANNER", "plain")
    assert [await connect(s=entry).text("pid")] == odd.heard("start")


async def test_a_server_is_not_restarted_from_a_changed_script(
    connect, odd, tmp_path, home, nursery
):
    script = tmp_path / "server.py"
    script.write_text(ODD_SERVER.read_text())
    entry = odd() | {"command": sys.executable, "args": ["-S", "server.py"]}

    async def open_session():
        workspace = Workspace(tmp_path, tmp_path, [], tmp_path, home.user_home, ())
        scripts = environment_of(workspace, home, nursery, mcpServers={"s": entry}).scripts
        await scripts.pin_all()
        return connect(scripts=scripts, s=entry)

    session = await open_session()
    with pytest.raises(ToolError, match="out of cheese"):
        await session.call("crash")
    script.write_text(f"{script.read_text()}\n# changed\n")
    with pytest.raises(ToolError, match=r"server\.py has changed"):
        await session.call("pid")
    assert len(odd.heard("start")) == 1
    assert await (await open_session()).text("pid") == odd.heard("start")[1]
