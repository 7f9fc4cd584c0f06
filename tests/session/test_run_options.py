"""What one run is given holds for that session, also when resumed, and for no other."""

import json

import pytest

import lurus
from lurus_protocol import flags as table
from lurus_server.daemon.flags import default_options
from support.daemon import of_kind
from support.model_server import Call
from support.scratch import API_KEY


def system_of(request):
    return request.body["messages"][0]["content"]


def offered(request):
    return [tool["function"]["name"] for tool in request.body.get("tools", ())]


def outcome(daemon, model, call, **options):
    model.play(call, "Done.")
    return of_kind(daemon.prompt("Go.", **options), "tool_use_end")[0]


def test_a_system_prompt_replaces_ours_and_keeps_the_projects_instructions(scratch, model):
    scratch.write("AGENTS.md", "Use tabs.")
    extra = scratch.write("extra.txt", b"\xef\xbb\xbfOne.\r\nTwo.\r\n\r\n")
    done = scratch.run(
        "chat",
        "--trust",
        "--system-prompt",
        "Be a poet.",
        "--append-system-prompt-file",
        extra,
        "Hi",
    )
    assert done.returncode == 0, done.stderr
    system = system_of(model.requests[-1])
    assert system.startswith("Be a poet.") and system.endswith("One.\nTwo.")
    assert "Use tabs." in system and "You are lurus" not in system


def test_only_the_named_tools_are_offered_or_run(scratch, model):
    daemon = scratch.daemon("--tools", "Read, Bash")
    end = outcome(daemon, model, Call("Write", {"file_path": "a", "content": ""}))
    assert offered(model.requests[-1]) == ["Read", "Bash", "Job"]
    assert end["status"] == "error" and not (scratch.project / "a").exists()
    other = daemon.request("session_start", builtinTools=[])["sessionId"]
    daemon.prompt("Go.", sessionId=other)
    assert offered(model.requests[-1]) == []


def test_a_tool_that_a_rule_forbids_is_not_offered(scratch, model):
    daemon = scratch.daemon("--deny", "Bash", "--deny", "Read(secret/**)")
    tools = daemon.next("system/init")["tools"]
    assert "Read" in tools and "Bash" not in tools and "Job" not in tools
    assert outcome(daemon, model, Call("Bash", {"command": "ls"}))["status"] == "denied"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--tools", "Reed"], "Read"),
        (["--allow", "Bash(ls"], "closing parenthesis"),
        (["--system-prompt-file", "none.txt"], "No such file"),
        (["--system-prompt", "a", "--system-prompt-file", "README"], "Give one"),
        (["--mcp-config", "list.json"], "not of the form"),
        (["--no-save", "--continue"], "--no-save"),
    ],
)
def test_mistakes_are_named(scratch, flags, words):
    scratch.write("list.json", "[1]")
    done = scratch.run("chat", "--trust", *flags, "Hi")
    assert done.returncode == 1 and words in done.stderr, done.stderr


def test_all_survives_a_resume_and_a_fork_and_none_becomes_a_default(scratch, model, odd):
    (added := scratch.folder / "added").mkdir()
    servers = scratch.write(scratch.folder / "m.json", {"s": odd(TOKEN="tok_9fK2mQ7xLp4Zr8Vw1Bn6")})
    first = scratch.daemon(
        *("--system-prompt", "Be a poet.", "--tools", "Read,Bash", "--mcp-config", servers),
        *("--allow", "Bash(touch a)", "--deny", "Bash(touch b)", "--add-dir", "../added"),
    )
    outcome(first, model, Call("Bash", {"command": "mkdir c"}), approve="allow_session")
    before = model.requests[-1]
    assert any(name.startswith("mcp__s__") for name in offered(before))
    id_ = of_kind(first.events, "system/init")[0]["sessionId"]
    assert "tok_9fK2" not in first.request("session_export", format="jsonl")["text"]
    first.finish()

    daemon = scratch.daemon("--no-session")
    for how in ("fork", "resume"):
        session = {"sessionId": daemon.request("session_start", **{how: id_})["sessionId"]}
        for command, status in (
            ("touch a", "success"),
            ("mkdir -p d", "success"),
            ("touch b", "denied"),
        ):
            end = outcome(daemon, model, Call("Bash", {"command": command}), **session)
            assert end["status"] == status
        assert system_of(model.requests[-1]) == system_of(before) and str(added) in system_of(
            before
        )
        assert offered(model.requests[-1]) == offered(before)

    daemon.prompt("Go.", sessionId=daemon.request("session_start")["sessionId"])
    assert "poet" not in system_of(model.requests[-1]) and "Write" in offered(model.requests[-1])
    assert not (scratch.state / "settings.json").exists()


def test_a_resume_replaces_only_what_it_gives(scratch, model):
    (added := scratch.folder / "added").mkdir()
    first = scratch.daemon("--deny", "Bash(touch b)", "--system-prompt", "Old.", "--add-dir", added)
    first.prompt("Go.")
    first.finish()
    added.rmdir()
    added.symlink_to(scratch.home)
    daemon = scratch.daemon("--continue", "--allow", "Bash", "--system-prompt", "New.")
    assert outcome(daemon, model, Call("Bash", {"command": "touch b"}))["status"] == "denied"
    system = system_of(model.requests[-1])
    assert system.startswith("New.") and "Also part" not in system
    assert "is gone" in of_kind(daemon.events, "system/notice")[0]["message"]


def test_the_python_api_takes_a_key_an_address_and_more_variables(scratch, model):
    bare = scratch.environment({"LURUS_API_KEY": None, "LURUS_BASE_URL": None, "LURUS_MODEL": None})
    lurus.run(
        "Hi",
        cwd=scratch.project,
        trust=True,
        env=bare,
        extra_env={"LURUS_MODEL": "openai-chat/other"},
        api_key=API_KEY,
        base_url=model.base_url,
        system_prompt="Be a poet.",
        builtin_tools=["Read"],
        permissions={"deny": ["Bash"]},
    )
    [request] = model.requests
    assert request.body["model"] == "other" and API_KEY in json.dumps(dict(request.headers))
    assert system_of(request).startswith("Be a poet.") and offered(request) == ["Read"]


def test_hosts_variables_approvals_and_search_survive_a_resume_too(scratch, model):
    flags = ("--allow-host", "a.invalid", "--pass-env", "REGION", "--approvals", "sandboxed")
    env = {"REGION": "north"}

    def standing(*flags):
        daemon = scratch.daemon(*flags, env=env)
        end = outcome(
            daemon, model, Call("Bash", {"command": "echo x$REGION"}), approve="allow_once"
        )
        found = (
            [each["rule"] for each in daemon.request("permissions")["rules"]],
            end["output"].split()[0],
            of_kind(daemon.events, "system/init")[0]["approvals"],
            "webSearch" in str(of_kind(daemon.events, "system/notice")),  # this provider has none
        )
        if "--continue" in flags:
            daemon.request("settings_update", settings={"approvals": "ask"})
        daemon.finish()
        return found

    given = (["Network(a.invalid)"], "xnorth", "sandboxed", True)
    assert standing(*flags, "--web-search") == standing("--continue") == given
    assert standing("--continue", "--no-web-search") == (*given[:2], "ask", False)
    assert standing() == ([], "x", "ask", False)


@pytest.mark.parametrize("ending", ["end", "cancel", "kill"])
def test_an_unsaved_session_leaves_nothing_on_disk(scratch, model, ending):
    scratch.write("old.txt", "private words")
    daemon = scratch.daemon("--no-save", "--approvals", "sandboxed")
    id_ = daemon.next("system/init")["sessionId"]
    daemon.request("session_rename", title="private title")
    long = "echo changed > old.txt; yes private | head -50000"
    calls = [Call("Write", {"file_path": "new.txt", "content": "private"})]
    calls += [Call("Bash", {"command": each}) for each in (long, "echo asleep; sleep 60")]
    model.play(*calls[: 2 if ending == "end" else 3])
    daemon.send("prompt", text="private prompt")

    def traces():
        # What the sandbox keeps of each project is not the session's, and must hold none of it.
        kept = (scratch.state / "cache", scratch.state / "writable-folders.v1", scratch.told_gaps)
        paths = [*scratch.state.rglob("*"), *(scratch.folder / "tmp").rglob("*")]
        return [
            path
            for path in paths
            if id_ in path.name
            or "lurus-tmp-" in path.name
            or (path.is_file() and b"private" in path.read_bytes())
            or (path.is_file() and not any(map(path.is_relative_to, kept)))
        ]

    daemon.next("done") if ending == "end" else daemon.next("tool_output", text="asleep\n")
    assert scratch.run("sessions", "--all").stdout == "" and len(traces()) > 5
    if ending == "kill":
        daemon.process.kill()
        daemon.wait()
        scratch.run("status")
    elif ending == "cancel":
        daemon.process.terminate()
        daemon.wait()
    else:
        fork = daemon.request("session_start", fork=id_)["sessionId"]
        daemon.prompt("More.", sessionId=fork)
        first, second, lost = model.requests[-1].user_texts
        assert (first, second) == ("private prompt", "More.") and "$TMPDIR are gone" in lost
        daemon.finish()
    assert traces() == []


def test_a_batchs_state_is_reused_only_under_the_same_options(scratch, model):
    scratch.write("prompts.txt", "Go.")
    role, servers = scratch.write("role.txt", "A poet."), scratch.write("m.json", {})

    def is_reused(*flags):
        before = len(model.requests)
        done = scratch.run("batch", "prompts.txt", "--trust", "--state", "../state", *flags)
        assert done.returncode == 0, done.stderr
        return len(model.requests) == before

    assert not is_reused()
    for flags in (["--deny", "Bash"], ["--tools", ""], ["--mcp-config", servers]):
        assert not is_reused(*flags)
    assert not is_reused("--system-prompt-file", role, "--no-save")
    assert system_of(model.requests[-1]).startswith("A poet.")
    role.write_bytes(b"\xef\xbb\xbfA poet.\r\n")
    assert is_reused("--system-prompt-file", role, "--no-save") and is_reused()
    role.write_text("A critic.")
    assert not is_reused("--system-prompt-file", role, "--no-save")


def test_an_unsaved_batch_applies_its_patch(scratch, model):
    scratch.write("prompts.txt", "Go.")
    scratch.git("add", "-A")
    scratch.git("commit", "-qm", "First")
    model.play(Call("Bash", {"command": "touch made; sleep 60 &"}))
    done = scratch.run("batch", "prompts.txt", "--trust", "--no-save", "--apply")
    assert done.returncode == 0 and (scratch.project / "made").exists(), done.stderr
    assert not list(scratch.state.rglob("*.jsonl"))


@pytest.mark.parametrize("flags", [[], ["--tools", "Read,Grep,Glob"], ["--deny", "ExitPlanMode"]])
def test_plan_mode_names_its_tool_only_if_that_is_on_offer(scratch, model, flags):
    scratch.daemon("--mode", "plan", *flags).prompt("Plan it.")
    assert (b"ExitPlanMode" in model.requests[0].raw) == (not flags)
    assert b"offer a concrete plan" in model.requests[0].raw


@pytest.mark.parametrize(("arguments", "expected"), [([], None), (["--motto=Be kind"], "Be kind")])
def test_an_option_that_no_resume_keeps_may_hold_a_value(monkeypatch, arguments, expected):
    motto = table.Option("--motto", "motto", table.Holds.EVERY)
    monkeypatch.setattr(table, "OPTIONS", (*table.OPTIONS, motto))
    monkeypatch.setitem(table.SESSION_FLAGS, motto.flag, motto.argument)
    parser = table.Parser()
    table.add_flags(parser, table.SESSION_FLAGS)
    defaults = default_options(parser.parse_args(arguments))
    assert (defaults.get("motto"), defaults["trust"]) == (expected, False)
