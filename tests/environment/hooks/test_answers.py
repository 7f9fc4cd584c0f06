"""What real hook commands can answer, and how answers combine."""

import json
import shlex

import pytest
import trio.testing

from lurus_protocol.errors import LurusError
from lurus_server.core.workspace import Workspace
from lurus_server.environment.hooks.output import NO_REASON, HookOutcome
from lurus_server.secrets.masking import MASK
from support.environment import Events, environment_of

TOKEN = "tok_9fK2mQ7xLp4Zr8Vw1Bn6"
GUARDS = ["PreToolUse", "PermissionRequest", "UserPromptSubmit"]


@pytest.fixture
def hooks(tmp_path, home, nursery, notices):
    def make(event, *commands, matcher="", timeout=20):
        entries = [{"type": "command", "command": c, "timeout": timeout} for c in commands]
        environment = environment_of(
            Workspace(tmp_path, tmp_path, [], tmp_path, tmp_path, ()),
            home,
            nursery,
            Events(notices),
            hooks={event: [{"matcher": matcher, "hooks": entries}]},
        )
        environment.secrets.add([TOKEN])
        return environment.hooks

    return make


def prints(**output):
    return f"echo {shlex.quote(json.dumps(output))}"


def specific(**fields):
    return prints(hookSpecificOutput=fields)


@pytest.mark.parametrize(
    ("event", "command", "expected"),
    [
        ("PreToolUse", "echo log >&2; echo", {}),
        ("PreToolUse", "echo '{ignored'; echo why >&2; exit 2", {"blocked": "why"}),
        ("PreToolUse", "exit 2", {"blocked": NO_REASON}),
        ("PreToolUse", prints(decision="approve", unknown=1), {"permission": "allow"}),
        ("PreToolUse", specific(permissionDecision="ask"), {"permission": "ask"}),
        ("PreToolUse", specific(updatedInput={}), {"updated_input": {}}),
        (
            "PreToolUse",
            specific(
                permissionDecision="deny", permissionDecisionReason="no", additionalContext="c"
            ),
            {"blocked": "no", "context": "c"},
        ),
        (
            "PreToolUse",
            r"""printf '\xef\xbb\xbf{"decision":"block"}\r\n'""",
            {"blocked": NO_REASON},
        ),
        (
            "PermissionRequest",
            specific(decision={"behavior": "allow", "updatedInput": {"a": 1}}),
            {"permission": "allow", "updated_input": {"a": 1}},
        ),
        (
            "PermissionRequest",
            specific(decision={"behavior": "deny", "message": "no", "interrupt": True}),
            {"blocked": "no", "stop": "no"},
        ),
        ("PermissionRequest", specific(permissionDecision="allow"), {"permission": "allow"}),
        ("UserPromptSubmit", "[[ -n bash ]] && echo '[branch] main'", {"context": "[branch] main"}),
        ("SessionStart", r"printf 'caf\xe9'", {"context": "caf\ufffd"}),
        ("PostToolUse", "echo 1 file reformatted", {}),
        ("PostToolUse", specific(permissionDecision="allow", updatedInput={}), {}),
        ("Stop", prints(decision="block", reason="test first"), {"blocked": "test first"}),
        ("PostToolUse", prints(stopReason="enough", **{"continue": False}), {"stop": "enough"}),
        ("Stop", prints(decision=None, stopReason="unused", **{"continue": True}), {}),
    ],
)
async def test_answers(hooks, notices, event, command, expected):
    assert await hooks(event, command).run(event) == HookOutcome(**expected)
    assert notices == []


FAILURES = [
    ("echo oops >&2; exit 1", "exited with code 1"),
    ("./missing.sh", "exited with code 127"),
    ("kill -9 $$", "killed by signal 9"),
    ("echo \0", "could not start"),
    ("echo '{\"decision\": '", "broken JSON"),
    ("echo '{}{}'", "broken JSON"),
    (prints(decision="deny"), "`decision` that is none of: block, approve"),
    (prints(hookSpecificOutput=[]), "`hookSpecificOutput` that is not an object"),
    (prints(**{"continue": "false"}), "`continue` that is not true or false"),
]


@pytest.mark.parametrize(("command", "cause"), FAILURES)
async def test_a_failure_blocks_in_a_guard_and_is_a_notice_elsewhere(
    hooks, notices, command, cause
):
    for event in GUARDS:
        assert cause in (await hooks(event, command).run(event)).blocked
    assert notices == []
    assert await hooks("Stop", command).run("Stop") == HookOutcome()
    [(code, message)] = notices
    assert code == "hook_failed" and cause in message


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (f"echo checking; {prints(decision='block')}", "not a JSON object"),
        ("echo '[]'", "not a JSON object"),
        (specific(permissionDecision="Deny"), "none of: allow, deny, ask"),
        (specific(decision={"message": "no"}), "without a `behavior`"),
        (specific(updatedInput="ls"), "not an object"),
        (specific(updatedInput=json.loads('{"a":' * 300 + "1" + "}" * 300)), "nests deeper"),
        ("head -c 17000000 /dev/zero", "printed too much"),
    ],
    ids=lambda value: value[:30],
)
async def test_nonsense_from_a_tool_guard_blocks(hooks, command, cause):
    assert cause in (await hooks("PreToolUse", command).run("PreToolUse")).blocked


async def test_a_guard_that_overruns_blocks(hooks):
    outcome = await hooks("PreToolUse", "sleep 600", timeout=0.05).run("PreToolUse")
    assert "still running after its timeout of 0.05 s" in outcome.blocked


async def test_unread_input_and_a_background_child_hold_nothing_up(hooks):
    outcome = await hooks("PreToolUse", "sleep 600 &").run("PreToolUse", tool_input="x" * 5_000_000)
    assert outcome == HookOutcome()


async def test_all_text_is_masked_even_across_a_cut(hooks, notices):
    answer = prints(
        decision="block",
        reason=TOKEN,
        stopReason=TOKEN,
        systemMessage=TOKEN,
        hookSpecificOutput={"additionalContext": "x" * 14_990 + TOKEN + "x" * 30_000},
        **{"continue": False},
    )
    outcome = await hooks("Stop", answer, f"echo {TOKEN} >&2; exit 1").run("Stop")
    assert (outcome.blocked, outcome.stop, notices[0]) == (MASK, MASK, ("hook_message", MASK))
    assert notices[-1][1].count(MASK) == 2
    assert "tok_" not in outcome.context and len(outcome.context) < 31_000


@pytest.mark.parametrize(
    ("matcher", "matched"),
    [
        ("", "Edit NotebookEdit Write mcp__my-db__query"),
        ("*", "Edit NotebookEdit Write mcp__my-db__query"),
        ("Edit", "Edit"),
        ("Edit|Write", "Edit Write"),
        (" Edit | Write ", "Edit Write"),
        ("edit", ""),
        ("Edit$", "Edit NotebookEdit"),
        ("mcp__my-db__.*", "mcp__my-db__query"),
    ],
)
async def test_matchers(hooks, matcher, matched):
    guard = hooks("PreToolUse", "exit 2", matcher=matcher)
    names = ["Edit", "NotebookEdit", "Write", "mcp__my-db__query"]
    assert [n for n in names if (await guard.run("PreToolUse", n)).blocked] == matched.split()


async def test_a_tools_name_in_the_wrong_case_is_told(hooks, notices):
    for matcher in ("Edit|bash", "bash|Bash", "mcp__files__(read|write)", "deploy"):
        hooks("PreToolUse", "exit 2", matcher=matcher)
    told = "These hooks will not run: PreToolUse for Bash (its matcher says `bash`)."
    assert notices == [("hook_skipped", told)]


async def test_an_event_without_a_subject_ignores_its_matcher(hooks):
    assert (await hooks("Stop", "exit 2", matcher="Bash").run("Stop")).blocked


async def test_no_match_is_no_checkpoint(hooks):
    with trio.testing.assert_no_checkpoints():
        assert await hooks("PreToolUse", "exit 2", matcher="Bash").run("PreToolUse", "Read") == (
            HookOutcome()
        )


@pytest.mark.parametrize("matcher", ["(Bash", "*.py", "a{99999999999}"])
async def test_a_bad_matcher_is_invalid_settings(hooks, matcher):
    with pytest.raises(LurusError, match="is a bad regex") as refusal:
        hooks("PreToolUse", "true", matcher=matcher)
    assert refusal.value.code == "invalid_settings"


async def test_hooks_run_in_order_once_each_and_the_strictest_wins(hooks, tmp_path):
    async def run(*commands):
        return await hooks("PreToolUse", *commands).run("PreToolUse", tool_input={"n": 1})

    allow, ask = specific(permissionDecision="allow"), specific(permissionDecision="ask")
    rewrite, record = specific(updatedInput={"n": 2}), "cat >> seen"
    assert (await run(ask, allow)).permission == (await run(allow, ask)).permission == "ask"
    assert (await run("echo a >&2; exit 2", allow, "echo b >&2; exit 2")).blocked == "a\nb"
    assert await run(rewrite, allow) == HookOutcome(permission="allow", updated_input={"n": 2})
    assert await run(allow, rewrite, record, record) == HookOutcome(updated_input={"n": 2})
    assert json.loads((tmp_path / "seen").read_text())["tool_input"] == {"n": 2}
