import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lurus_server.policy.access import Access

OPERATORS = "$( ${ $(( )) <( << <<- <<< && || ;; [[ ]] $' {a,b} .. -c -i -x -- -exec {} x= $x EOF"
WORDS = (
    "if then fi for in do done case esac while function cd eval sh env xargs git find sed awk rm "
    "cp ln tar echo printf read export python curl trap src .env a"
)
FRAGMENTS = (
    *"\n\t '\"`\\$(){}[]<>|&;*?~#=!,/",
    *OPERATORS.split(),
    *(f"{word} " for word in WORDS.split()),
)


@settings(max_examples=500)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=16).map("".join) | st.text())
def test_any_text_gets_a_verdict_that_a_later_line_cannot_soften(shared_world, text):
    policy = shared_world.policy()
    for kind in ("read", "write", "command"):
        verdict = policy.judge(Access("Tool", kind, text), "agent")
        assert verdict.outcome != "deny", verdict.reason  # only a fault denies without a rule
        assert verdict.reason.isprintable()
    assert shared_world.judge(f"sudo id\n{text}").category == "dangerous"


@pytest.mark.parametrize(
    ("command", "limit"),
    [
        ("echo " + "a" * 1_000_000, "longer than 1,000,000 characters"),
        ("echo a;" * 20_000, "more than 20,000"),
        ("echo " + "$(" * 5000, "nested more than"),
        ("( " * 500 + "ls" + " )" * 500, "nested more than"),
        ("env " * 100 + "ls", "nested more than"),
        ("eval " * 100 + "ls", "nested more than"),
        ("echo " + "{a,b}" * 40, "more than 1,024 alternatives"),
        ("for a in 1 2 3 4 5 6; do " * 9 + "ls" + "; done" * 9, "steps"),
        ("echo \0", "NUL"),
        ("echo \ud800", "surrogate"),
    ],
    ids=range(10),
)
def test_what_is_past_a_limit_is_dangerous_and_says_why(shared_world, command, limit):
    verdict = shared_world.judge(command)
    assert verdict[:2] == ("ask", "dangerous")
    assert limit in verdict.reason


@pytest.mark.parametrize(
    "command",
    [
        "cat > big.py <<'EOF'\n" + "print('$(a)')\n" * 50_000 + "EOF",
        " && ".join(f"touch f{number}" for number in range(1000)),
        "x=a; " + "x=$x$x; " * 100 + "make $x",
        "; ".join(f"make && v{number}=1" for number in range(50)),
    ],
    ids=range(4),
)
def test_large_ordinary_commands_are_within_the_limits(shared_world, command):
    assert shared_world.judge(command)[:2] == ("ask", "command")


def test_a_secret_is_found_among_the_many_matches_of_a_glob(world):
    for number in range(300):
        world.write(f"data/{number:03}/a.txt", "")
    assert world.judge("for f in data/*/*; do cat $f; done").category is None
    (world.project / "data/299/b.txt").symlink_to(world.home / ".aws/credentials")
    assert world.judge("for f in data/*/*; do cat $f; done").category == "secret"


def test_a_glob_over_more_folders_than_are_read_is_not_dangerous(world):
    for number in range(15_000):
        (world.project / f"many/{number}").mkdir(parents=True)
    for command in ("ls many/*/", "ls many/*/src/*.py", "cd many && ls -d */*"):
        assert world.judge(command).category in (None, "command")
