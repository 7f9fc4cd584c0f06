import pytest

from lurus_server.policy.access import Access


@pytest.mark.parametrize(
    ("call", "rules"),
    [
        ("pytest -x tests", ["Bash(pytest *)"]),
        ("npm test -- -u | tail", ["Bash(npm test *)"]),
        ("npm run build && git add -A", ["Bash(npm run build *)", "Bash(git add *)"]),
        ("timeout 9 cargo test", ["Bash(cargo test *)"]),
        ("uv run pytest -q", ["Bash(uv run pytest *)"]),
        ("uv run python -c 1", ["Bash(uv run python -c 1)"]),
        ("npx tsc --noEmit", ["Bash(npx tsc *)"]),
        ("python -m pytest -q", ["Bash(python -m pytest *)"]),
        ("python src/main.py 1", ["Bash(python src/main.py *)"]),
        ("python -c 'print(2*3)'", [r"Bash(python -c print\(2\*3\))"]),
        ("sh -c 'make check'", ["Bash(make check *)"]),
        ("make", ["Bash(make)"]),
        ("rm -rf build/*", [r"Bash(rm -rf build/\*)"]),
        ("A=1 pytest > log", ["Bash(A=1 pytest *)", "Edit(/log)"]),
        ("Read ../sibling/notes.txt", ["Read(/@ROOT@/sibling/**)"]),
        ("cat ~/notes.txt", ["Read(/@ROOT@/home/notes.txt)"]),
    ],
)
def test_the_narrowest_useful_rules_are_offered_and_work(shared_world, call, rules):
    policy, access = shared_world.policy(), shared_world.access(call)
    rules = [rule.replace("@ROOT@", str(shared_world.folder)) for rule in rules]
    offered = [
        (scope["decision"], scope["rules"]) for scope in policy.judge(access, "agent").scopes
    ]
    assert offered == [("allow_session", rules), ("allow_always", rules)]
    policy = shared_world.policy(allow=rules)
    assert policy.judge(access, "agent").outcome == "allow"


@pytest.mark.parametrize("call", ["echo 1 | python", "rm $(make)", "$TOOL a", "ls ~", "Glob /"])
def test_nothing_is_offered_where_a_rule_would_allow_too_much(shared_world, call):
    verdict = shared_world.judge(call)
    assert (verdict.outcome, verdict.scopes) == ("ask", ())


@pytest.mark.parametrize(
    ("granted", "later"),
    [
        ("rm '*'", "rm README.md"),
        ("'*' a", "make a"),
        ("rm -rf '$HOME'", "rm -rf $HOME"),
        ("rm 'a;sudo' id", "rm a;sudo id"),
        ("cd build && rm -rf .", "rm -rf ."),
        ("rm 'a:*'", "rm a b"),
        ("echo > '*'", "Write README.md"),
        ("Read ../*/a", "Read ../sibling/notes.txt"),
        ("git push", "git push -f"),
        ("Write README.md", "Write .mcp.json"),
        ("Write README.md", "Write links/away/a"),
    ],
)
def test_a_remembered_scope_allows_nothing_else(shared_world, granted, later):
    policy = shared_world.policy()
    policy = shared_world.policy(
        allow=policy.judge(shared_world.access(granted), "agent").scopes[0]["rules"]
    )
    assert policy.judge(shared_world.access(granted), "agent").outcome == "allow"
    assert policy.judge(shared_world.access(later), "agent").outcome == "ask"


def test_all_edits_can_be_allowed_for_the_session_only(shared_world):
    policy = shared_world.policy()
    (scope,) = policy.judge(shared_world.access("Edit README.md"), "agent").scopes
    assert scope["decision"] == "allow_session"
    policy = shared_world.policy(allow=scope["rules"])
    for call in ("Write src/a.py", "Write ../added/a.py"):
        assert policy.judge(shared_world.access(call), "agent")[:2] == ("allow", "edit")


def test_one_mcp_tool_is_offered(shared_world):
    verdict = shared_world.policy().judge(Access("mcp__db__get", "mcp", "mcp__db__get"), "agent")
    assert [scope["rules"] for scope in verdict.scopes] == [["mcp__db__get"]] * 2
