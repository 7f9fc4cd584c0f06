"""Files written for other coding agents, through the daemon."""

import subprocess

import pytest

from support.daemon import of_kind
from support.model_server import Call
from support.scratch import LURUS


def notices_of(daemon):
    return "\n".join(event["message"] for event in of_kind(daemon.events, "system/notice"))


def told(request):
    return "\n".join(request.user_texts)


def read(path):
    return Call("Read", {"file_path": path})


def test_every_kind_of_instruction_file_is_in_the_system_prompt(scratch, model):
    scratch.write(scratch.home / ".claude/CLAUDE.md", "MINE @~/style.md")
    scratch.write(scratch.home / "style.md", "STYLE")
    scratch.write(scratch.home / ".claude/rules/a.md", "MY-RULE")
    scratch.write("AGENTS.md", "ROOT")
    scratch.write(
        "CLAUDE.md",
        "@AGENTS.md\r\nSee @docs/my\\ rules.md. Not `@docs/no.md`, me@docs/no.md or @types/node\r\n"
        "<!-- ASIDE\r\n@docs/no.md -->\r\n```\r\n@docs/no.md\r\n```\r\n",
    )
    scratch.write("docs/my rules.md", "IMPORTED @deeper.md")
    scratch.write("docs/deeper.md", "DEEPER @../CLAUDE.md")
    scratch.write("docs/no.md", "UNWANTED")
    scratch.write(".claude/CLAUDE.md", "TUCKED")
    scratch.write(".claude/rules/web/general.md", "GENERAL")
    scratch.write("CLAUDE.local.md", "LOCAL")
    added = scratch.write(scratch.folder / "lib/AGENTS.md", "ADDED").parent
    daemon = scratch.daemon("--add-dir", str(added))
    daemon.prompt("Work.")
    system = model.requests[0].system
    words = [
        "MINE",
        "STYLE",
        "MY-RULE",
        "ROOT",
        "IMPORTED",
        "DEEPER",
        "TUCKED",
        "GENERAL",
        "LOCAL",
        "ADDED",
    ]
    assert [system.count(word) for word in words] == [1] * len(words)
    assert sorted(words, key=system.index) == words
    assert "UNWANTED" not in system and "ASIDE" not in system and not notices_of(daemon)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        (".env", "may hold secrets"),
        (".npmrc", "may hold secrets"),
        (".git/token", "may hold secrets"),
        ("../home/notes.md", "outside the project"),
        ("private/plan.md", "a rule restricts"),
    ],
)
def test_an_import_leads_to_nothing_private(scratch, model, name, cause):
    (scratch.project / "link.md").symlink_to(scratch.write(name, "UNWANTED"))
    scratch.write("CLAUDE.md", f"@{name} @link.md @gone.md")
    scratch.write(".claude/settings.json", {"permissions": {"deny": ["Read(./private/**)"]}})
    daemon = scratch.daemon()
    daemon.prompt("Work.")
    assert b"UNWANTED" not in model.requests[0].raw
    assert notices_of(daemon).count(cause) == 2 and "no such file" in notices_of(daemon)


def test_nested_instructions_come_once_and_follow_the_history(scratch, model):
    scratch.write("web/AGENTS.md", "WEB")
    scratch.write("api/CLAUDE.md", "API")
    scratch.write("node_modules/x/AGENTS.md", "UNWANTED")
    scratch.write(".claude/rules/ts.md", '---\npaths:\n  - "**/*.{ts,tsx}"\n---\nTYPED')
    for name in ("web/a.js", "web/deep/b.tsx", "api/c.py", "node_modules/x/d.js"):
        scratch.write(name, "code")
    listing = Call("Bash", {"command": "cat api/c.py node_modules/x/d.js"})
    model.play(read("web/a.js"), read("web/deep/b.tsx"), listing, "Done.")
    daemon = scratch.daemon()
    session = daemon.prompt("Work.", approve="allow_once")[-1]["sessionId"]

    def counts(request):
        return [told(request).count(word) for word in ("WEB", "TYPED", "API", "UNWANTED")]

    assert list(map(counts, model.requests)) == [[0] * 4, [1, 0, 0, 0], [1, 1, 0, 0], [1, 1, 1, 0]]
    assert "WEB" not in model.requests[-1].system + "".join(model.requests[-1].tool_results)
    daemon.finish()
    daemon = scratch.daemon("--resume", session)
    daemon.prompt("See @web/a.js")
    assert counts(model.requests[-1]) == [1, 1, 1, 0]
    daemon.request("rewind", promptNumber=1)
    daemon.prompt("See @web/a.js")
    assert counts(model.requests[-1]) == [1, 0, 0, 0]


def test_a_subfolder_gives_no_denied_file_and_names_what_is_unused(scratch, model):
    scratch.write(".claude/settings.json", {"permissions": {"deny": ["Read(./private/**)"]}})
    scratch.write("web/.claude/commands/go.md", "Go.")
    (scratch.project / "web/AGENTS.md").symlink_to(scratch.write("private/a.md", "UNWANTED"))
    model.play(read("web"), "Done.")
    daemon = scratch.daemon()
    daemon.prompt("Work.")
    assert b"UNWANTED" not in model.requests[-1].raw
    assert "a rule restricts" in notices_of(daemon) and "Skipped commands" in notices_of(daemon)


def test_nothing_is_taken_from_a_project_whose_configuration_is_off(scratch, model):
    scratch.write("web/AGENTS.md", "UNWANTED")
    scratch.write(".claude/commands/go.md", "UNWANTED")
    model.play(read("web"), "Done.")
    scratch.daemon("--no-project-config").prompt("/go")
    assert b"UNWANTED" not in model.requests[-1].raw


def test_skills_and_instructions_outlast_compactions_and_a_resume(scratch, model):
    body = "Do it this way. " * 320 + "LAST-LINE"
    scratch.write(".claude/skills/way/SKILL.md", body)
    scratch.write(".claude/skills/ship/SKILL.md", "SHIP $ARGUMENTS")
    scratch.write("web/AGENTS.md", "WEB")
    model.play(Call("Skill", {"skill": "way"}), read("web"), "Done.", "Notes.", "Yes.", "Notes.")
    daemon = scratch.daemon()
    session = daemon.prompt("/ship v2")[-1]["sessionId"]
    daemon.request("compact")
    daemon.prompt("More.")
    daemon.request("compact")
    daemon.finish()
    scratch.daemon("--resume", session).prompt("Go on.")
    last = model.requests[-1]
    assert [told(last).count(text) for text in (body, "SHIP v2", "WEB")] == [1, 1, 1]
    assert last.tool_results == []


@pytest.mark.parametrize(
    ("body", "typed", "sent"),
    [
        ("Triage $ARGUMENTS now.", "/go 12  $1", "Triage 12  $1 now."),
        ("$2 then $1, $3", '/go "a b" it\'s', "it's then a b, $3"),
        ("$0, $1, $ARGUMENTS[0], \\$1", "/go a b", "a, b, a, $1"),
        ("---\narguments: [from, to]\n---\n$from>$to.", "/go a", "a>."),
        (
            "\ufeff---\r\ndescription: d\r\n---\r\nPlain.\r\n",
            "/go x\ny",
            "Plain.\n\nARGUMENTS: x\ny",
        ),
        ('On !`echo "$ARGUMENTS"`.', "/go $(echo x)'; echo y", "On $(echo x)'; echo y."),
        ("!`echo '<$1>' \"'$1'\"`", '/go "it\'s;"', "<it's;> 'it's;'"),
        ("!`echo a b | awk '{print $2}'` $2", "/go x y", "b y"),
        ("Say $ARGUMENTS", "/go !`echo x`", "Say !`echo x`"),
        ("Unused.", "/etc/hosts is wrong", "/etc/hosts is wrong"),
        ("Unused.", " /go", " /go"),
    ],
)
def test_a_command_is_expanded(scratch, model, body, typed, sent):
    scratch.write(".claude/commands/go.md", body)
    daemon = scratch.daemon()
    daemon.prompt(typed, approve="allow_once")
    assert model.requests[0].user_texts[-1] == sent
    assert of_kind(daemon.request("session_history")["events"], "user_message")[0]["text"] == typed


def test_commands_are_listed_and_work_in_a_single_prompt(scratch, model):
    head = "---\ndescription: Sorts: an issue\nargument-hint: [number] [label]\nmodel: opus\n---\n"
    scratch.write(".claude/commands/gh/triage.md", head + "Triage $1 by @guide.md: !`cat .env`")
    scratch.write(scratch.home / ".claude/commands/mine.md", "# My own\nText.")
    scratch.write(".claude/skills/ship/SKILL.md", "---\ndisable-model-invocation: yes\n---\nShip.")
    scratch.write(".claude/skills/lore/SKILL.md", "---\nuser-invocable: false\n---\nLore.")
    scratch.write("guide.md", "GUIDE")
    scratch.write(".env", "A=UNWANTED")
    daemon = scratch.daemon()
    commands = daemon.request("commands")["commands"]
    assert commands.pop(2)["name"] == "review"
    assert commands == [
        {"name": "gh:triage", "description": "Sorts: an issue", "argumentHint": "[number] [label]"},
        {"name": "mine", "description": "My own", "argumentHint": ""},
        {"name": "ship", "description": "Ship.", "argumentHint": ""},
    ]
    daemon.prompt("/lore")
    assert "There is no command /lore" in notices_of(daemon)
    assert b"Lore." in model.requests[0].raw and b"Ship." not in model.requests[0].raw
    finished = scratch.run("chat", "--trust", "/triage 12")
    sent = told(model.requests[1])
    assert "Triage 12" in sent and "GUIDE" in sent and "Denied" in sent and "UNWANTED" not in sent
    assert "does not apply model" in finished.stderr


def test_agents_in_folders_with_other_tools(scratch, model):
    head = "---\ndescription: d\ntools: {}\n---\nWork."
    scratch.write(".claude/agents/web/deep/fixer.md", head.format("Read, MultiEdit, Teleport"))
    scratch.write(".claude/agents/empty.md", head.format("Teleport"))
    calls = [Call("Agent", {"subagent_type": name, "prompt": "Go."}) for name in ("fixer", "empty")]
    model.play(calls[0], "Fixed.", calls[1], "Done.")
    daemon = scratch.daemon()
    daemon.prompt("Work.")
    assert model.requests[1].tools == ["Read", "Edit"]
    assert "lists only tools" in model.requests[-1].tool_results[-1]
    assert "fixer runs without what lurus lacks: Teleport" in notices_of(daemon)


def test_explore_changes_nothing(scratch, model):
    explore = Call("Agent", {"subagent_type": "Explore", "prompt": "Look."})
    write = Call("Write", {"file_path": "b", "content": ""})
    model.play(explore, Call("Bash", {"command": "touch a"}), "Seen.", write, "Done.")
    scratch.daemon().prompt("Work.", approve="allow_once")
    assert sorted(model.requests[1].tools) == ["Bash", "Glob", "Grep", "Job", "Read"]
    assert [(scratch.project / name).exists() for name in "ab"] == [False, True]


@pytest.mark.parametrize(
    ("text", "lines", "wanted"),
    [
        ("See @calc.py:10-12.", {}, [10, 11, 12]),
        ("See @calc.py#L29-L99", {}, [29, 30]),
        ('See @"calc.py":7 and @calc.py:9:4', {}, [7, 9]),
        ("See", {"startLine": 2, "endLine": 3}, [2, 3]),
        ("See @calc.py:12-10", {}, []),
    ],
)
def test_a_range_of_lines_is_attached(scratch, model, text, lines, wanted):
    scratch.write("calc.py", "".join(f"<{n}>\n" for n in range(1, 31)))
    daemon = scratch.daemon()
    daemon.prompt(text, attachments=[{"type": "file", "path": "calc.py", **lines}] * bool(lines))
    assert [n for n in range(1, 31) if f"<{n}>" in told(model.requests[0])] == wanted
    assert bool(notices_of(daemon)) == (not wanted)


def test_a_schema_in_the_flag(scratch, model):
    model.play("[]", '{"a": 1}')
    finished = scratch.run("chat", "--trust", "Go.", "--json-schema", '{"type": "object"}')
    assert (finished.returncode, finished.stdout.replace(" ", "")) == (0, '{"a":1}\n')
    broken = scratch.run("chat", "--trust", "Go.", "--json-schema", '{"type"')
    assert broken.returncode and "in --json-schema: it is not valid JSON" in broken.stderr


def test_a_stdin_that_stays_open_gives_a_notice(scratch, model):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [LURUS, "chat", "--trust", "--timeout", "20"]
    with subprocess.Popen(command, cwd=scratch.project, env=scratch.env, **pipes) as process:
        process.stdin.write(b"One line.\n")
        process.stdin.flush()
        assert b"Stdin is still open" in process.stderr.readline()
        process.communicate(b"Another.\n")
    assert model.requests[0].user_texts[-1] == "One line.\nAnother."


def test_a_session_in_a_subfolder_has_its_commands_skills_and_agents(scratch, model):
    for folder in (".", "web", "api"):
        scratch.write(f"{folder}/.claude/commands/go.md", f"Command of {folder}")
        name = folder.replace(".", "top")
        scratch.write(f"{folder}/.claude/skills/{name}/SKILL.md", f"Skill of {name}")
        scratch.write(f"{folder}/.claude/agents/{name}.md", f"---\ndescription: By {name}\n---\n.")
    daemon = scratch.daemon(cwd=scratch.project / "web")
    daemon.prompt("/go")
    tools = str(model.requests[0].body["tools"])
    assert told(model.requests[0]) == "Command of web" and "Skipped" not in notices_of(daemon)
    assert all(text in tools for text in ("Skill of web", "Skill of top", "By web", "By top"))
    assert "of api" not in tools and "By api" not in tools


def test_links_and_imports_reach_no_restricted_file_and_no_secret(scratch, model):
    private = scratch.write("private/notes.txt", "---\ndescription: RESTRICTED\n---\nRESTRICTED")
    for name in ("skills/a/SKILL.md", "agents/a.md", "commands/b.md"):
        link = scratch.project / ".claude" / name
        link.parent.mkdir(parents=True)
        link.symlink_to(private)
    scratch.write(".env", "NAME=a\rAPI_KEY=Zk8fj3Kd92LmQp47xYw1\r")
    scratch.write("compose.yml", "key: Zk8fj3Kd92LmQp47xYw1")
    scratch.write("lib/.git/config", "RESTRICTED")
    scratch.write("AGENTS.md", "@compose.yml @lib/.git/config")
    daemon = scratch.daemon("--deny", "Read(private/**)")
    daemon.prompt("/b")
    assert b"RESTRICTED" not in model.requests[0].raw
    assert "key: [masked secret]" in model.requests[0].system
    assert notices_of(daemon).count("a rule restricts") == 3


def test_a_start_hook_sets_variables_for_commands(scratch, model):
    def hooks(line):
        hook = {"type": "command", "command": f"echo '{line}' >> \"$CLAUDE_ENV_FILE\""}
        return {"SessionStart": [{"hooks": [hook]}]}

    scratch.settings(hooks=hooks('export MINE="$HOME/x"\nexport API_TOKEN=Zk8fj3Kd92LmQp47xYw1'))
    scratch.write(".claude/settings.json", {"hooks": hooks("export THEIRS=yes")})
    command = {"command": 'echo "$MINE,$THEIRS,$API_TOKEN"; exit 3'}
    model.play(Call("Bash", command), Call("Bash", command | {"unsandboxed": True}))
    daemon = scratch.daemon(env={"LURUS_AUTO_CONSENT": "1"})
    inside, outside = of_kind(daemon.prompt("go", approve="allow_once"), "tool_use_end")
    assert inside["output"].startswith(f"{scratch.home}/x,yes,[masked secret]\n")
    assert outside["output"].startswith(f"{scratch.home}/x,,") and inside["exitCode"] == 3
