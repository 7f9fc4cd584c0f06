"""What a user does beside prompting: rules, added folders and commands of their own."""

import pytest

import lurus
from lurus_server.secrets.masking import MASK
from support.daemon import of_kind
from support.model_server import Call

SECRET = "tok_9fK2mQ7xLp4Zr8Vw1Bn6"


def bash(daemon, model, command, more=(), **options):
    model.play(Call("Bash", {"command": command, **dict(more)}), "Done.")
    return of_kind(daemon.prompt("Go.", **options), "tool_use_end")[0]


def rules(daemon, **change):
    listed = daemon.request("permissions", **change)["rules"]
    return [(each["effect"], each["rule"], each["source"]) for each in listed]


def test_rules_are_listed_changed_at_once_and_kept_by_a_resume(scratch, model):
    scratch.settings(permissions={"deny": ["Read(a)"]})
    daemon = scratch.daemon("--deny", "Read(b)", "--allow-host", "a.invalid")
    bash(daemon, model, "mkdir x", approve="allow_always")
    bash(daemon, model, "touch y", approve="allow_session")
    assert rules(daemon) == [
        ("deny", "Read(a)", "user"),
        ("deny", "Read(b)", "run"),
        ("allow", "Network(a.invalid)", "run"),
        ("allow", "Bash(mkdir *)", "always"),
        ("allow", "Bash(touch *)", "session"),
    ]
    for change, code in [
        ({"remove": ["Read(a)"]}, "invalid_request"),
        ({"remove": ["Read(b)"]}, "invalid_request"),
        ({"remove": ["Bash(mkdir *)", "Read(c)"]}, "not_found"),
        ({"add": {"deny": ["Bash(ls"]}}, "invalid_settings"),
    ]:
        assert daemon.request("permissions", **change)["code"] == code
    assert len(rules(daemon)) == 5
    changed = rules(daemon, remove=["Bash(mkdir *)", "Bash(touch *)"], add={"deny": ["Write"]})
    for _ in range(2):
        assert rules(daemon) == changed and changed[2] == ("deny", "Write", "session")
        for command in ("mkdir z", "touch z"):
            assert bash(daemon, model, command, approve="deny")["status"] == "denied"
        assert "Write" not in model.requests[-1].tools
        daemon.finish()
        daemon = scratch.daemon("--continue")
    assert rules(scratch.daemon()) == [("deny", "Read(a)", "user")]


def test_a_rule_that_closes_the_open_network_holds_for_the_next_command(scratch, model):
    daemon = scratch.daemon("--allow-host", "*", "--approvals", "sandboxed")
    if daemon.next("system/init")["sandbox"] == "none":
        pytest.skip("needs a sandbox")
    assert "proxy=[]" in bash(daemon, model, 'echo "proxy=[$HTTPS_PROXY]"')["output"]
    rules(daemon, add={"deny": ["Network(a.invalid)"]})
    assert "proxy=[http" in bash(daemon, model, 'echo "proxy=[$HTTPS_PROXY]"')["output"]


def test_an_added_folder_is_written_masked_and_obeyed_from_then_on(scratch, model):
    other = scratch.folder / "other"
    scratch.write(other / "AGENTS.md", "Use tabs.")
    scratch.write(other / ".env", f"API_TOKEN={SECRET}\n")
    scratch.write(other / "copy.txt", SECRET)
    daemon = scratch.daemon("--approvals", "sandboxed")
    assert bash(daemon, model, "touch ../other/a", approve="deny")["status"] == "denied"
    bash(daemon, model, "sleep 60", {"run_in_background": True})
    assert "stop job 1" in daemon.request("dir_add", path="../other")["message"]
    daemon.request("job_stop", job=1)
    assert daemon.request("dir_add", path="../none")["code"] == "not_found"
    for path in ("../other", str(other), "."):
        daemon.request("dir_add", path=path)
        assert daemon.events[-2]["addDirs"] == [str(other)]
    for name in "ab":
        end = bash(daemon, model, f"touch {name} ../other/{name} && cat ../other/copy.txt")
        assert (end["output"], (other / name).exists()) == (MASK, True)
        assert name in daemon.events[-1]["changedFiles"]
        assert "Use tabs." in str(model.requests[-1].system)
        daemon.finish()
        daemon = scratch.daemon("--continue")


def test_a_users_command_joins_the_conversation_masked_and_can_be_rewound(scratch, model):
    scratch.write(".env", f"API_TOKEN={SECRET}\n")
    daemon = scratch.daemon("--mode", "ask", "--deny", "Bash", env={"REGION": "north"})
    command = "cat .env; echo $REGION | tee made ../outside; exit 3"
    live = daemon.prompt(command, shell=True)
    [end], done = of_kind(live, "tool_use_end"), live[-1]
    assert (end["exitCode"], done["status"], done["changedFiles"]) == (3, "success", ["made"])
    assert (scratch.folder / "outside").exists() and not model.requests
    assert SECRET not in str(live) and end["output"].startswith(f"API_TOKEN={MASK}\nnorth")
    daemon.finish()
    daemon = scratch.daemon("--continue")
    replayed = daemon.request("session_history")["events"]
    assert replayed[1]["shell"] and of_kind(replayed, "tool_use_end") == [end]
    daemon.prompt("Why?")
    told = "".join(model.requests[-1].user_texts)
    assert f"<command>{command}</command>\n<output>\n{end['output']}" in told
    assert daemon.request("rewind", promptNumber=1)["restored"] == ["made"]
    refused = daemon.prompt("ls", shell=True, verify="true")[-1]
    assert refused["error"]["code"] == "invalid_request"


def test_a_cancelled_command_keeps_its_output_and_a_killed_one_never_becomes_a_prompt(
    scratch, model
):
    daemon = scratch.daemon()
    daemon.send("prompt", text="echo $((6*7)); sleep 60", shell=True)
    daemon.next("tool_output")
    daemon.send("cancel")
    assert daemon.next("done")["status"] == "cancelled"
    daemon.send("prompt", text="echo second; sleep 60", shell=True)
    daemon.next("tool_output")
    daemon.process.kill()
    daemon.wait()
    scratch.daemon("--continue").prompt("Why?")
    told = "".join(model.requests[-1].user_texts)
    assert "42\n[The user stopped it.]" in told and "second" not in told


async def test_the_python_api_reaches_all_of_it(scratch, model):
    (other := scratch.folder / "other").mkdir()
    async with lurus.connect(env=scratch.env) as client:
        session = await client.start_session(cwd=scratch.project, trust=True, save=False)
        await session.prompt("echo $((6*7))", shell=True)
        assert session.state["title"] == "!echo $((6*7))"
        await session.rename("Mine")
        await session.add_dir(other)
        assert (session.state["title"], session.state["addDirs"]) == ("Mine", [str(other)])
        [rule] = await session.permissions(add={"deny": ("Bash",)})
        await session.prompt("two")
        fork = await client.start_session(fork=session.id, fork_before=2, trust=True, save=False)
        await fork.prompt("three")
        assert await fork.permissions() == [rule] and "Bash" not in model.requests[-1].tools
        told = "".join(model.requests[-1].user_texts)
        assert "42" in told and "two" not in told
        assert await client.sessions(scratch.project, query="three") == []
